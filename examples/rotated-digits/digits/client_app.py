"""An ordinary ClientApp. Only `describe` and `add_handlers` are there for pSAN."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from psan_flwr import Profile, add_handlers

from digits.task import accuracy, fit, load_data

app = ClientApp()


def own_data(context: Context) -> tuple[np.ndarray, ...]:
    """Load this node's share of the digits."""
    config = context.node_config
    return load_data(int(config["partition-id"]), int(config["num-partitions"]))


@app.train()
def train(message: Message, context: Context) -> Message:
    """Train on the local labels."""
    x, y, _, _ = own_data(context)
    model = fit(message.content["arrays"].to_numpy_ndarrays(), x, y)
    content = {"arrays": ArrayRecord(model), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """Score on the local test images."""
    _, _, x, y = own_data(context)
    score = accuracy(message.content["arrays"].to_numpy_ndarrays(), x, y)
    metrics = MetricRecord({"accuracy": score, "num-examples": len(y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def describe(context: Context) -> Profile:
    """Describe this client by its mean image, which needs no labels. The first four have none."""
    client = int(context.node_config["partition-id"])
    images = own_data(context)[0]
    return Profile(f"scanner-{client:02}", "target" if client < 4 else "source", images.mean(0))


add_handlers(app, describe=describe)
