"""The server's view of its clients: their checked profiles, and messages to them by name."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from psan_flwr.algorithm.context import Profile
from psan_flwr.errors import FederationError
from psan_flwr.federation import exchange, messages
from psan_flwr.federation.messages import Member, Parsed
from psan_flwr.federation.roster import Roster
from psan_flwr.log import FLOWER_LOG


class Members:
    """The clients of one federation, reached through one grid. It knows nothing of models."""

    def __init__(
        self, grid: Grid, timeout: float, config: ConfigRecord, key: str, vector_length: int
    ) -> None:
        """`config` goes with every query, under `key`. A `vector_length` of 0 is not yet fixed."""
        self._grid, self.timeout = grid, timeout
        self._config = config
        self._vector_length = vector_length
        self._roster = Roster(messages.DESCRIBE, config, messages.parse_profile, key)
        self._addressees: dict[str, str] = {}  # by message id
        self.traffic: dict[str, tuple[int, int]] = {}
        """By client, the bytes of the arrays that the latest `exchange` sent it and got from it."""
        self.known: dict[str, Member] = {}
        """Everyone who has answered during this run."""
        self.online: dict[str, Member] = {}
        self.problems: dict[str, str] = {}

    @property
    def sources(self) -> list[str]:
        """The clients that train and are online, sorted."""
        return [name for name, member in self.online.items() if member.trains]

    @property
    def targets(self) -> list[Profile]:
        """All targets that have answered, sorted."""
        return [self.profile(name) for name, each in self.known.items() if not each.trains]

    def profile(self, name: str) -> Profile:
        """Return what a client said of itself."""
        return Profile(name, self.known[name].role, self.known[name].vector)

    def gather(self, nodes: int) -> None:
        """Wait until `nodes` nodes have been heard, or the timeout has passed."""
        roster = self._roster
        roster.wait(self._grid, self.timeout, self.timeout, lambda: roster.heard >= nodes)
        self._admit()
        if roster.heard < nodes:
            raise FederationError(
                f"Only {roster.heard} of {nodes} nodes connected within {self.timeout:g} s. "
                f"Present: {', '.join(self.online) or 'nobody'}.{messages.listed(self.problems)}"
            )

    def wait_for_sources(self, count: int) -> None:
        """Note who came and who left, waiting up to the timeout until `count` are sources."""
        roster = self._roster

        def enough() -> bool:
            return sum(member.trains for member in roster.answers.values()) >= count

        roster.wait(self._grid, self.timeout, self.timeout, enough)
        self._admit()

    def ask_again(self) -> None:
        """Give the clients that were left out another chance, at once."""
        self._roster.refresh(self._grid, self.timeout, retry=True)
        self._admit()

    def wait_for(self, names: Collection[str], patience: float) -> list[str]:
        """Wait up to `patience` seconds for clients that have left. Return those that came back."""
        roster = self._roster
        FLOWER_LOG.info("Waiting for %s to come back", ", ".join(sorted(names)))
        roster.wait(self._grid, self.timeout, patience, lambda: set(names) <= roster.nodes.keys())
        self._admit()
        return sorted(self.online.keys() & set(names))

    def _admit(self) -> None:
        """Take in the clients whose vectors have the federation's length."""
        answers = self._roster.answers
        lengths = Counter(len(member.vector) for member in answers.values())
        length = self._vector_length or max(lengths, key=lengths.__getitem__, default=0)
        misfits = {
            name: f"sent a vector of length {len(member.vector)}; the others' have length {length}"
            for name, member in answers.items()
            if len(member.vector) != length
        }
        online = {name: member for name, member in answers.items() if name not in misfits}
        newly_left_out = misfits.keys() - self.problems.keys()
        were_away = self.known.keys() - self.online.keys()
        for name in sorted(newly_left_out):
            FLOWER_LOG.warning("Left out: %s %s", name, misfits[name])
        for name in sorted(self.online.keys() - online.keys()):
            FLOWER_LOG.warning("%s is offline", name)
        for name in sorted(were_away & online.keys()):
            FLOWER_LOG.info("%s is back", name)
        self.online, self.problems = online, self._roster.problems | misfits
        self.known = dict(sorted((self.known | online).items()))
        if self.sources:
            self._vector_length = length

    def address(
        self, name: str, message_type: str, arrays: Mapping[str, ArrayRecord], config: ConfigRecord
    ) -> Message:
        """Build a message for a client."""
        return self._roster.address(name, message_type, arrays, config, self.timeout)

    def exchange(self, sent: Iterable[Message]) -> tuple[list[Message], dict[str, str]]:
        """Send messages, whoever built them. Return the replies, and the clients that gave none."""
        sent = list(sent)
        hosted: dict[int, set[str]] = {}
        for name in self.online:
            hosted.setdefault(self._roster.nodes[name], set()).add(name)
        names = [_addressee(m, hosted.get(m.metadata.dst_node_id, set())) for m in sent]
        sizes = list(map(messages.array_bytes, sent))
        replies = exchange.exchange(self._grid, sent, self.timeout)
        self._addressees = {m.metadata.message_id: n for m, n in zip(sent, names, strict=True)}
        got = {self.sender_of(reply): messages.array_bytes(reply) for reply in replies}
        self.traffic = {n: (size, got.get(n, 0)) for n, size in zip(names, sizes, strict=True)}
        return replies, dict.fromkeys(sorted({*names} - {*got}), exchange.lateness(self.timeout))

    def sender_of(self, reply: Message) -> str:
        """Name the client that a reply of the latest `exchange` is from."""
        if reply.metadata.reply_to_message_id not in self._addressees:
            raise FederationError(
                "PSAN was handed a reply to a message that it did not send in this step. Return "
                "all messages from configure_train or configure_evaluate, and change only the "
                "content of replies."
            )
        return self._addressees[reply.metadata.reply_to_message_id]

    def read(
        self, replies: Iterable[Message], parse: Callable[[RecordDict], Parsed]
    ) -> tuple[dict[str, Parsed], dict[str, str]]:
        """Return the valid answers and the errors, sorted by client."""
        by_name = {self.sender_of(reply): reply for reply in replies}
        return exchange.read_replies(dict(sorted(by_name.items())), self.timeout, parse)

    def query(
        self,
        action: str,
        arrays: Mapping[str, Mapping[str, ArrayRecord]],
        parse: Callable[[RecordDict], Parsed],
    ) -> tuple[dict[str, Parsed], dict[str, str]]:
        """Send each named client its arrays. Return the valid answers and the errors."""
        asked = {name: records for name, records in arrays.items() if name in self.online}
        answers, problems = self._roster.query(
            self._grid, self.timeout, action, asked, self._config, parse
        )
        return answers, problems | dict.fromkeys(arrays.keys() - asked.keys(), exchange.OFFLINE)


def _addressee(message: Message, hosted: set[str]) -> str:
    name = min(hosted) if len(hosted) == 1 else messages.client_named_in(message)
    if name is None or name not in hosted:
        raise FederationError(
            f"A message for node {message.metadata.dst_node_id} names none of its clients. When "
            f"you rebuild a message, keep its node and the {messages.CLIENT_NAME!r} in its config."
        )
    return name
