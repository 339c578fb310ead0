"""A Flower Grid whose nodes live in this process, which spares a run Ray's start and polling."""

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count, groupby

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from psan_flwr.errors import PSANError
from psan_flwr.federation.exchange import is_missing_handler
from psan_flwr.federation.grids import PartialGrid
from psan_flwr.log import FLOWER_LOG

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
        if len(batch) > 1 and kind == "train" and self._train_together:
            with suppress(Exception):  # and then one at a time, so that it takes no other with it
                if replies := self._train_together(batch, context):
                    return replies
        return [self._answer_one(message, context) for message in batch]

    def _answer_one(self, message: Message, context: Context) -> Message:
        try:
            return self._app(message, context)
        except Exception as error:
            if not isinstance(error, PSANError) and not is_missing_handler(str(error)):
                FLOWER_LOG.error("The ClientApp raised:\n%s", traceback.format_exc().strip())
            reason = repr(error) if isinstance(error, KeyError) else str(error) or repr(error)
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Collect the replies to these messages."""
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]


class _SimulationGrid(InProcessGrid):
    """As in Flower's runtime, server and clients share no object, and there is a `run`."""

    def __init__(self, app: ClientApp, nodes: Mapping[int, UserConfig], config: UserConfig) -> None:
        super().__init__(app, nodes)
        self._run = replace(Run.create_empty(1), override_config=config)
        for context in self.contexts.values():
            context.run_config.update(config)

    @property
    def run(self) -> Run:
        return self._run

    def _answer_one(self, message: Message, context: Context) -> Message:
        return deepcopy(super()._answer_one(deepcopy(message), context))


def simulate(
    server_app: ServerApp,
    client_app: ClientApp,
    num_nodes: int,
    run_config: UserConfig | None = None,
) -> None:
    """Run any Flower app in this process, with no Ray or SuperLink, so that a debugger works.

    As under `flwr run`, each node's config has `partition-id` and `num-partitions`.

    Returns
    -------
    None
        What a ServerApp wants to keep, it saves.
    """
    nodes: dict[int, UserConfig] = {
        SUPERLINK_NODE_ID + 1 + n: {"partition-id": n, "num-partitions": num_nodes}
        for n in range(num_nodes)
    }
    grid = _SimulationGrid(client_app, nodes, dict(run_config or {}))
    server_app(grid, Context(1, SUPERLINK_NODE_ID, {}, RecordDict(), dict(run_config or {})))
