"""A Flower Grid whose nodes live in this process, which spares a run Ray's start and polling."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, groupby

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import ServerApp
from flwr.supercore.task_identity import TaskIdentity

from psan_flwr.federation.partial_grid import PartialGrid

TrainTogether = Callable[[Sequence[Message], Context], list[Message]]


class InProcessGrid(PartialGrid):
    """Hands each message straight to a ClientApp, and an exception back as an error reply."""

    def __init__(
        self,
        app: ClientApp,
        nodes: Mapping[int, UserConfig],
        train_together: TrainTogether | None = None,
    ) -> None:
        """`nodes` gives each node's config. `train_together` may take a node's whole round."""
        # A Message can't be built without these, which Flower's runtimes set.
        TaskIdentity.run_id = TaskIdentity.task_id = 1
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self.contexts = {n: Context(1, n, config, RecordDict(), {}) for n, config in nodes.items()}
        self._app, self._train_together = app, train_together
        self._replies: dict[str, Message] = {}
        self._ids = count()

    def get_node_ids(self) -> list[int]:
        """List the nodes."""
        return list(self.contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Have the messages answered, and return their ids."""
        messages = list(messages)
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(next(self._ids))  # as Flower's grids do
        for (node, kind), batch in groupby(
            messages, lambda message: (message.metadata.dst_node_id, message.metadata.message_type)
        ):
            for reply in self._answer(list(batch), kind, self.contexts[node]):
                self._replies[reply.metadata.reply_to_message_id] = reply
        return [message.metadata.message_id for message in messages]

    def _answer(self, batch: list[Message], kind: str, context: Context) -> list[Message]:
        try:
            if len(batch) == 1:
                return [self._app(batch[0], context)]
            if kind == "train" and self._train_together:
                return self._train_together(batch, context)
        except Exception as error:
            if len(batch) == 1:
                failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error) or repr(error))
                return [Message(failure, reply_to=batch[0])]
        # One at a time, so that a client that fails takes no other with it.
        return [reply for message in batch for reply in self._answer([message], kind, context)]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Collect the replies to these messages."""
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]


def simulate(
    server_app: ServerApp,
    client_app: ClientApp,
    num_nodes: int,
    run_config: UserConfig | None = None,
) -> None:
    """Run any Flower app in this process, with no Ray or SuperLink, so that a debugger works.

    As under `flwr run`, each node's config has `partition-id` and `num-partitions`.
    """
    nodes: dict[int, UserConfig] = {
        SUPERLINK_NODE_ID + 1 + n: {"partition-id": n, "num-partitions": num_nodes}
        for n in range(num_nodes)
    }
    grid = InProcessGrid(client_app, nodes)
    for context in grid.contexts.values():
        context.run_config.update(run_config or {})
    server_app(grid, Context(1, SUPERLINK_NODE_ID, {}, RecordDict(), dict(run_config or {})))
