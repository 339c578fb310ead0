"""Any Flower strategy on the engine. It sees each source as a node, and no target."""

import logging
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from psan_flwr.errors import FederationError
from psan_flwr.federation.averaging import Averaging
from psan_flwr.federation.members import Members
from psan_flwr.federation.messages import EXTRA, listed
from psan_flwr.federation.partial_grid import PartialGrid
from psan_flwr.log import filtered
from psan_flwr.seeds import stable_hash


class Hosted(Averaging):
    """Lets a guest strategy configure and aggregate the training. Everyone gets its last arrays."""

    def __init__(self, guest: Strategy, **options: Any) -> None:
        super().__init__(**options)
        self._guest = guest
        self._asked: dict[str, Message] = {}

    def summary(self) -> None:
        """Log the guest's configuration."""
        self._guest.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Pass the guest's messages on to the sources that their nodes stand for."""
        members, everything = (
            self.engine.members,
            ArrayRecord({**arrays, **self.engine.state.extras}),
        )
        with self._as_guest("configure", server_round):
            own_config = ConfigRecord(dict(config))
            sent = self._guest.configure_train(
                server_round, everything, own_config, _Sources(members)
            )
            names = {_node_of(name): name for name in members.sources}
            self._asked = dict(sorted((names[m.metadata.dst_node_id], m) for m in sent))
        addressed = []
        for name, message in self._asked.items():
            content = message.content
            first, *others = content.array_records.values()
            arrays = ArrayRecord(dict(first))
            for key, array in (item for record in others for item in record.items()):
                arrays[EXTRA * (key in first) + key] = array
            told = {k: v for record in content.config_records.values() for k, v in record.items()}
            addressed += self.engine.instruct(
                "train", server_round, {name: arrays}, ConfigRecord({**config, **told})
            )
        return addressed

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Hand the guest the good replies. What it returns beyond the model goes out again."""
        run = self.engine
        good, _ = run.read_round(server_round, replies, self.engine_options.min_replies)
        key, answers = getattr(self._guest, "arrayrecord_key", "arrays"), []
        for name, reply in good.items():
            arrays = ArrayRecord({n: copy(a) for n, a in (reply.arrays | reply.extras).items()})
            content = RecordDict({key: arrays, "metrics": reply.metrics})
            answers.append(Message(content, reply_to=self._asked[name]))
        with self._as_guest("aggregate", server_round):
            mean, metrics = self._guest.aggregate_train(server_round, answers)
        if mean is None:
            return None, metrics
        layers = run.state.layout.shapes
        run.state = replace(run.state, extras={n: a for n, a in mean.items() if n not in layers})
        return ArrayRecord({name: array for name, array in mean.items() if name in layers}), metrics

    def _stateful(self) -> object:
        return self._guest

    @contextmanager
    def _as_guest(self, step: str, number: int) -> Iterator[None]:
        """Seed the generator that Flower samples with, and spare the log five lines a round."""
        before = random.getstate()
        random.seed(stable_hash(step, self.engine_options.seed, number))
        try:
            with filtered(lambda record: record.levelno > logging.INFO):
                yield
        finally:
            random.setstate(before)


def _node_of(name: str) -> int:
    return stable_hash("node", name) >> 2


class _Sources(PartialGrid):
    """Lists the sources that are online. Flower would wait for more of them for ever."""

    def __init__(self, members: Members) -> None:
        self._members, self._began = members, time.monotonic()

    def get_node_ids(self) -> list[int]:
        members = self._members
        if (waited := time.monotonic() - self._began) > max(members.timeout, 1):
            raise FederationError(
                f"The strategy waits for more than the {len(members.sources)} sources that are "
                f"online. Lower its min_train_nodes.{listed(members.problems)}"
            )
        if waited >= 1:  # Flower's pause between two looks
            members.wait_for_sources(0)
        return list(map(_node_of, members.sources))

    def push_messages(self, messages: Iterable[object]) -> NoReturn:
        raise FederationError("A method's strategy sends messages only from configure_train.")

    pull_messages = push_messages  # type: ignore[assignment]
