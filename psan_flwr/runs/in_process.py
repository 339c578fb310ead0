"""A whole Wi-Fi run in this process."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from flwr.app import UserConfig

from psan_flwr.app import client
from psan_flwr.app.node import Memory
from psan_flwr.app.server import run_federation
from psan_flwr.app.strategies import Watcher
from psan_flwr.federation.in_process import InProcessGrid


def run_in_process(
    overrides: Mapping[str, object],
    memory: Memory | None = None,
    in_study: bool = False,
    on_round: Watcher | None = None,
) -> Path:
    """Run with one node that hosts every receiver. A study's runs share a `memory` and a core."""
    memory = memory or Memory()
    node: UserConfig = {"partition-id": 0, "num-partitions": 1, "all-cores": not in_study}
    grid = InProcessGrid(client.build_app(memory), {2: node}, partial(client.train_batch, memory))
    return run_federation(
        grid, overrides, has_nodes=False, warns_of_unused=not in_study, on_round=on_round
    )
