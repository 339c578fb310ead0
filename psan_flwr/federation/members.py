"""The server's view of its clients: their checked profiles, and messages to them by name."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from psan_flwr.federation import messages
from psan_flwr.federation.messages import LOG, BadReplyError, Member, Parsed
from psan_flwr.federation.offers import Candidate
from psan_flwr.federation.roster import Roster
from psan_flwr.federation.state import Federation


class Members:
    """The clients of one federation, reached through one grid."""

    def __init__(
        self, grid: Grid, federation: Federation, timeout: float, config: ConfigRecord, key: str
    ) -> None:
        """`config` goes out with every query, and `key` is its place in a message."""
        self._grid, self._federation, self._timeout = grid, federation, timeout
        self._config, self._config_key = config, key
        self._roster = Roster(messages.DESCRIBE, config, messages.parse_profile)
        self.known: dict[str, Member] = {}
        """Everyone who has answered during this run."""
        self.online: dict[str, Member] = {}
        self.problems: dict[str, str] = {}

    @property
    def sources(self) -> list[str]:
        """The sources that are online, sorted."""
        return [name for name, member in self.online.items() if member.is_source]

    def gather(self, nodes: int) -> None:
        """Wait until `nodes` nodes have been heard, or the timeout has passed."""
        roster = self._roster
        roster.wait(self._grid, self._timeout, self._timeout, lambda: roster.heard >= nodes)
        self._admit()
        if roster.heard < nodes:
            raise messages.FederationError(
                f"Only {roster.heard} of {nodes} nodes connected within {self._timeout:g} s. "
                f"Present: {', '.join(self.online) or 'nobody'}.{messages.listed(self.problems)}"
            )

    def refresh(self, sources: int = 0, retry: bool = False) -> None:
        """Note who came and who left, waiting up to the timeout for `sources` sources."""
        roster = self._roster
        if retry:
            roster.refresh(self._grid, self._timeout, retry=True)
        else:

            def enough() -> bool:
                return sum(member.is_source for member in roster.answers.values()) >= sources

            roster.wait(self._grid, self._timeout, self._timeout, enough)
        self._admit()

    def _admit(self) -> None:
        """Take in the clients whose vectors have the federation's length."""
        answers, semantics = self._roster.answers, self._federation.semantics
        vectors = list(semantics.values()) or [member.vector for member in answers.values()]
        lengths = Counter(map(len, vectors))
        length = max(lengths, key=lengths.__getitem__, default=0)
        misfits = {
            name: f"sent a vector of length {len(member.vector)}; the others' have length {length}"
            for name, member in answers.items()
            if len(member.vector) != length
        }
        for name in sorted(misfits.keys() - self.problems.keys()):
            LOG.warning("Left out: %s %s", name, misfits[name])
        online = {name: member for name, member in answers.items() if name not in misfits}
        for name in sorted(self.online.keys() - online.keys()):
            LOG.warning("%s is offline", name)
        for name in sorted(online.keys() & self.known.keys() - self.online.keys()):
            LOG.info("%s is back", name)
        self.online, self.problems = online, self._roster.problems | misfits
        self.known = dict(sorted((self.known | online).items()))
        for name in self.sources:
            semantics.setdefault(name, online[name].vector)

    def address(
        self, name: str, message_type: str, arrays: Mapping[str, ArrayRecord], config: ConfigRecord
    ) -> Message:
        """Build a message. It expires with the timeout, so a slow node never works off a queue."""
        named = ConfigRecord({**config, messages.CLIENT_NAME: name})
        content = RecordDict({**arrays, self._config_key: named})
        return Message(content, self._roster.nodes[name], message_type, ttl=self._timeout)

    def exchange(self, sent: Iterable[Message]) -> list[Message]:
        """Send messages, and wait for their replies up to the timeout."""
        return messages.exchange(self._grid, sent, self._timeout)

    def _query(
        self,
        action: str,
        arrays: Mapping[str, Mapping[str, ArrayRecord]],
        parse: Callable[[RecordDict], Parsed],
    ) -> tuple[dict[str, Parsed], dict[str, str]]:
        sent = {
            name: self.address(name, f"query.{action}", records, self._config)
            for name, records in arrays.items()
            if name in self.online
        }
        answers, problems = messages.read_replies(sent, self.exchange(sent.values()), parse)
        return answers, problems | dict.fromkeys(arrays.keys() - sent.keys(), "is offline")

    def let_choose(self, offers: Mapping[str, list[Candidate]]) -> dict[str, Candidate]:
        """Have each target pick one of its candidates. Those that fail to are left out."""
        restore = self._federation.layout.restore
        asked = {
            name: {str(index): restore(c.model) for index, c in enumerate(candidates)}
            for name, candidates in offers.items()
            if len(candidates) > 1
        }
        indices, problems = self._query(messages.CHOOSE, asked, _chosen_index)
        chosen = {}
        for name, candidates in offers.items():
            index = indices.get(name) if name in asked else 0
            if index is not None and 0 <= index < len(candidates):
                chosen[name] = candidates[index]
            else:
                cause = problems.get(name, f"chose candidate {index} of {len(candidates)}")
                LOG.warning("No choice: %s %s", name, cause)
        return chosen

    def deliver(
        self, models: Mapping[str, ArrayRecord]
    ) -> tuple[dict[str, ArrayRecord], dict[str, str]]:
        """Deliver models. Give each client's model as it now stands, and the failures."""
        layout = self._federation.layout

        def kept(content: RecordDict) -> ArrayRecord | None:
            if not content.config_records.get("receipt", ConfigRecord()).get("received"):
                raise BadReplyError("did not confirm its model")
            if not content.array_records:
                return None
            return layout.restore(layout.flatten(messages.only_arrays(content)))

        parcels = {name: {"arrays": model} for name, model in models.items()}
        changed, problems = self._query(messages.DELIVER, parcels, kept)
        return {name: changed.get(name) or model for name, model in models.items()}, problems


def _chosen_index(content: RecordDict) -> int:
    index = content.config_records.get("choice", ConfigRecord()).get("index")
    if not isinstance(index, int):
        raise BadReplyError("sent no choice")
    return index


def checked_metrics(content: RecordDict, weight_key: str) -> MetricRecord:
    """Give a reply's one MetricRecord, if its values are finite and it has a weight."""
    records = list(content.metric_records.values())
    if len(records) != 1:
        raise BadReplyError(f"sent {len(records)} MetricRecords instead of one")
    for key, value in records[0].items():
        if not np.isfinite(value).all():
            raise BadReplyError(f"reported a {key!r} that is not finite")
    weight = records[0].get(weight_key)
    if not isinstance(weight, int | float) or weight < 0:
        raise BadReplyError(f"reported no count of examples under {weight_key!r}")
    return records[0]
