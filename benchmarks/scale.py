"""Measure the server's side of a federation, and print the table of docs/performance.md.

The clients are stand-ins in this process, with a model and a `phi` of the real sizes. Their own
time is left out, and no network or SuperLink is involved.
"""

import logging
import resource
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from threadpoolctl import threadpool_limits

from psan_flwr import PSAN, Profile, add_handlers
from psan_flwr.federation.in_process import InProcessGrid
from psan_flwr.log import FLOWER_LOG

PARAMETERS, PHI, ROUNDS = 15_062, 1_552, 4
# Sources, targets, and the share of the sources that train in a round.
SIZES = [(100, 100, 1), (100, 1000, 1), (100, 10_000, 1), (1000, 100, 1), (1000, 100, 0.25)]
SIZES += [(1000, 10_000, 1)]


class MeteredGrid(InProcessGrid):
    """Counts the bytes by kind of message, and keeps a clock that stands while clients work."""

    def __init__(self, app: ClientApp, nodes: int) -> None:
        super().__init__(app, {node: {} for node in range(2, nodes + 2)})
        self.bytes: Counter[str] = Counter()
        self._clients_seconds = 0.0

    def clock(self) -> float:
        """Return the server's seconds of CPU."""
        return time.process_time() - self._clients_seconds

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Count, and have the clients answer."""
        messages, started = list(messages), time.process_time()
        ids = super().push_messages(messages)
        for message in (*messages, *(self._replies[each] for each in ids)):
            size = sum(record.count_bytes() for record in message.content.values())
            self.bytes[message.metadata.message_type] += size
        self._clients_seconds += time.process_time() - started
        return ids


def stand_ins(sources: int) -> ClientApp:
    """Make clients that answer with noise."""
    app, rng = ClientApp(), np.random.default_rng(0)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays = ArrayRecord([rng.standard_normal(PARAMETERS, np.float32)])
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 18})})
        return Message(content, reply_to=message)

    def describe(context: Context) -> Profile:
        role = "source" if context.node_id < sources + 2 else "target"
        return Profile(f"rx{context.node_id}", role, rng.random(PHI))

    add_handlers(app, describe=describe, receive=lambda *_: None)
    return app


def measure(sources: int, targets: int, share: float) -> str:
    """Run a few rounds after the warm-up and a delivery, and return the table's row."""
    FLOWER_LOG.setLevel(logging.ERROR)
    threadpool_limits(1)
    grid, ends = MeteredGrid(stand_ins(sources), sources + targets), []
    rounds = round(ROUNDS - 1 + 1 / share)  # until every source has a model of its own
    with TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        PSAN(warmup=0, fraction_train=share, fraction_evaluate=0, checkpoint=checkpoint).start(
            grid,
            ArrayRecord([np.zeros(PARAMETERS, np.float32)]),
            rounds,
            evaluate_fn=lambda *_: ends.append(grid.clock()),
        )
    figures = [
        f"{sources:,}" + (f", {share:.0%} a round" if share < 1 else ""),
        f"{targets:,}",
        f"{np.median([b - a for a, b in pairwise(ends[-ROUNDS:])]):.2f} s",
        f"{grid.bytes['train'] / rounds / 1e6:.0f} MB",
        f"{grid.clock() - ends[-1]:.1f} s",
        f"{(grid.bytes.total() - grid.bytes['train']) / 1e6:.0f} MB",
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB",
    ]
    return f"| {' | '.join(figures)} |"


if __name__ == "__main__":
    print("| Sources | Targets | A round | Its traffic | Delivery | Traffic, once | Peak memory |")
    print("|---" * 7 + "|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_processes:
        for row in fresh_processes.map(measure, *zip(*SIZES, strict=True)):
            print(row, flush=True)
