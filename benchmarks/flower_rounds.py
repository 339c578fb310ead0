"""A Flower app that times rounds of PSAN and of stock FedAvg, on the same 18 clients."""

import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from psan_flwr import PSAN
from psan_flwr.app import client
from psan_flwr.app.run_folder import load_run
from psan_flwr.app.server import run_federation
from psan_flwr.app.settings import Settings
from psan_flwr.data.catalog import open_catalog
from psan_flwr.federation.messages import CLIENT_NAME
from psan_flwr.model.cnn import Cnn
from psan_flwr.report.files import write_json

ROUNDS, TURNS = 20, 2
NAMES = sorted(open_catalog(Settings().data).receivers)


class NamedClient(ClientApp):
    """The project's client. FedAvg's messages name no receiver, so the node's own is filled in."""

    def __call__(self, message: Message, context: Context) -> Message:
        """Answer a message. An idle client sends its model back, which times Flower alone."""
        if message.content["config"].get("idle"):
            metrics = MetricRecord({"num-examples": 1})
            content = RecordDict({"arrays": message.content["arrays"], "metrics": metrics})
            return Message(content, reply_to=message)
        name = NAMES[int(context.node_config["partition-id"])]
        message.content["config"].setdefault(CLIENT_NAME, name)
        return client.app(message, context)


client_app = NamedClient()
server_app = ServerApp()


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    """Write each strategy's mean seconds a round to `rounds.json` in the output folder."""
    # A short run first, so that every client has its features and torch is loaded.
    short = {"num-targets": 0, "num-server-rounds": 2}
    job = load_run(run_federation(grid, {**context.run_config, **short}))
    weights = Cnn(len(job.plan.classes)).initial_weights(np.random.default_rng(0))
    seconds: dict[str, list[float]] = {"psan": [], "fedavg": [], "idle psan": [], "idle fedavg": []}
    for name in list(seconds) * TURNS:
        strategy = (
            PSAN(warmup=0, fraction_evaluate=0, query_config=job.for_nodes())
            if name.endswith("psan")
            else FedAvg(fraction_evaluate=0)
        )
        ends: list[float] = []
        strategy.start(
            grid,
            ArrayRecord({"weights": Array(weights)}),
            ROUNDS,
            train_config=ConfigRecord({**job.for_nodes(), "idle": name.startswith("idle")}),
            evaluate_fn=lambda *_, ends=ends: ends.append(time.perf_counter()),
        )
        seconds[name] += np.diff(ends).tolist()
    means = {name: float(np.mean(each)) for name, each in seconds.items()}
    write_json(Path(job.settings.output_dir) / "rounds.json", means)
