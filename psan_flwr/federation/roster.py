"""Who is online, by name. Node ids are random, and may change when a node restarts."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from psan_flwr.errors import FederationError
from psan_flwr.federation.exchange import OFFLINE, ask
from psan_flwr.federation.messages import CLIENT_NAME, PROBLEM, BadReplyError, Parsed, copied
from psan_flwr.log import FLOWER_LOG

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class _Failure:
    """A node that gave no answer, and when to ask again, counted in refreshes."""

    cause: str
    pause: int
    retry_at: int


class Roster(Generic[Parsed]):
    """Asks each node one query, and keeps the answers of the clients that it hosts."""

    def __init__(
        self,
        action: str,
        config: ConfigRecord,
        parse: Callable[[ConfigRecord], Parsed],
        config_key: str = "config",
    ) -> None:
        self._query = f"query.{action}"
        self._config, self._config_key, self._parse = config, config_key, parse
        self._claims: dict[int, dict[str, Parsed | BadReplyError]] = {}
        self._failures: dict[int, _Failure] = {}
        self._refreshes = 0
        self.nodes: dict[str, int] = {}
        """The node of each client that is online and gave a good answer."""
        self.answers: dict[str, Parsed] = {}
        """Those clients' answers, sorted by name."""
        self.problems: dict[str, str] = {}
        """Why each other client or node is left out."""

    def refresh(self, grid: Grid, timeout: float, retry: bool = False) -> None:
        """Ask the nodes that are new, and drop those that left.

        A node that failed is asked again after ever longer pauses, or at once with `retry`.
        """
        self._refreshes += 1
        asked: set[int] = set()
        while True:  # nodes may connect while others are answering
            online = {node.node_id: node.name for node in grid.get_nodes()}
            self._claims = {node: c for node, c in self._claims.items() if node in online}
            self._failures = {node: f for node, f in self._failures.items() if node in online}
            new = [node for node in online if node not in asked and self._is_due(node, retry)]
            if not new:
                break
            self._ask(grid, new, timeout)
            asked.update(new)
        self._bind(online)

    def ask_everyone_again(
        self, grid: Grid, timeout: float, config: ConfigRecord | None = None
    ) -> None:
        """Forget the answers, and get new ones, from now on under `config` if that is given."""
        self._claims, self._config = {}, config or self._config
        self.refresh(grid, timeout)

    def wait(self, grid: Grid, timeout: float, patience: float, ready: Callable[[], bool]) -> None:
        """Refresh until `ready()`, for at most `patience` seconds."""
        deadline = time.monotonic() + patience
        self.refresh(grid, timeout)
        while not ready() and time.monotonic() < deadline:
            time.sleep(min(0.5, patience))
            self.refresh(grid, timeout)

    def address(
        self,
        name: str,
        kind: str,
        arrays: Mapping[str, ArrayRecord | ConfigRecord],
        config: ConfigRecord,
        timeout: float,
    ) -> Message:
        """Build a message. It expires with the timeout, so a slow node never works off a queue."""
        content = RecordDict({**arrays, self._config_key: copied(config, **{CLIENT_NAME: name})})
        return Message(content, self.nodes[name], kind, ttl=timeout)

    def query(
        self,
        grid: Grid,
        timeout: float,
        action: str,
        arrays: Mapping[str, Mapping[str, ArrayRecord | ConfigRecord]],
        config: ConfigRecord,
        parse: Callable[[RecordDict], Answer],
    ) -> tuple[dict[str, Answer], dict[str, str]]:
        """Send each named client its arrays. Return the valid answers and the errors."""
        sent = {
            name: self.address(name, f"query.{action}", arrays[name], config, timeout)
            for name in sorted(arrays.keys() & self.nodes.keys())
        }
        answers, problems = ask(grid, sent, timeout, parse)
        return answers, problems | dict.fromkeys(arrays.keys() - sent.keys(), OFFLINE)

    @property
    def heard(self) -> int:
        """How many nodes have been asked, whatever they answered."""
        return len(self._claims.keys() | self._failures.keys())

    def _is_due(self, node: int, retry: bool) -> bool:
        if node in self._failures:
            return retry or self._failures[node].retry_at <= self._refreshes
        if node in self._claims:
            return retry and any(isinstance(c, BadReplyError) for c in self._claims[node].values())
        return True

    def _ask(self, grid: Grid, nodes: list[int], timeout: float) -> None:
        contents = {node: RecordDict({self._config_key: copied(self._config)}) for node in nodes}
        sent = {node: Message(contents[node], node, self._query, ttl=timeout) for node in nodes}
        claims, causes = ask(grid, sent, timeout, self._read)
        self._claims |= claims
        for node in claims:
            self._failures.pop(node, None)
        for node, cause in causes.items():
            pause = 2 * self._failures[node].pause if node in self._failures else 2
            self._failures[node] = _Failure(cause, pause, self._refreshes + pause)

    def _read(self, content: RecordDict) -> dict[str, Parsed | BadReplyError]:
        claims: dict[str, Parsed | BadReplyError] = {}
        for name, record in content.config_records.items():
            try:
                if PROBLEM in record:
                    raise BadReplyError(record[PROBLEM])
                claims[name] = self._parse(record)
            except BadReplyError as error:
                claims[name] = error
        return claims

    def _bind(self, online: dict[int, str]) -> None:
        """Give each name to one node. `online` maps nodes to the names of their keys."""
        problems = {online[n] or f"node {n}": f.cause for n, f in self._failures.items()}
        registered_names = set(online.values())
        claimants: dict[str, list[int]] = {}
        for node, claims in sorted(self._claims.items()):
            for name in claims:
                registered = online[node]
                if registered != name and (registered or name in registered_names):
                    cause = f"claims to be {name!r}, but its key is not registered under that name"
                    problems[registered or f"node {node}"] = cause
                else:
                    claimants.setdefault(name, []).append(node)

        nodes, answers = {}, {}
        for name, rivals in sorted(claimants.items()):
            holder = self.nodes[name] if self.nodes.get(name) in rivals else rivals[0]
            if all(isinstance(self._claims[rival][name], BadReplyError) for rival in rivals):
                rivals = [holder]  # such as all nodes of a simulation, whose data is missing
            if len(rivals) > 1 and self._refreshes == 1:
                raise FederationError(
                    f"The name {name!r} is used twice, by nodes {rivals[0]} and {rivals[1]}. "
                    "Give each client a name of its own."
                )
            # Later on, a rival is usually the same client restarted: it waits for its old self
            # to time out.
            for rival in set(rivals) - {holder}:
                problems[f"node {rival}"] = f"claims the name {name!r}, which is in use"
            answer = self._claims[holder][name]
            if isinstance(answer, BadReplyError):
                problems[name] = str(answer)
            else:
                nodes[name], answers[name] = holder, answer
        for name, cause in sorted(problems.items() - self.problems.items()):
            FLOWER_LOG.warning("Left out: %s %s", name, cause)
        self.nodes, self.answers, self.problems = nodes, answers, problems
