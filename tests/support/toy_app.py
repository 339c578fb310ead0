"""A Flower app with no Wi-Fi in it: each client's loss is half the squared way to its optimum."""

from dataclasses import dataclass, field

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from psan_flwr import Profile, add_handlers
from psan_flwr.federation.in_process import InProcessGrid


def record(values):
    return ArrayRecord({"w": Array(np.array(values, float))})


def vector(arrays):
    return arrays["w"].numpy()


def reply(message, arrays=None, **metrics):
    content = RecordDict({"metrics": MetricRecord({"num-examples": 1, **metrics})})
    if arrays is not None:
        content["arrays"] = arrays
    return Message(content, reply_to=message)


class UnrulyGrid(InProcessGrid):
    """Returns replies backwards, keeps what it carried, and loses what `is_lost` names."""

    def __init__(self, app, nodes):
        super().__init__(app, nodes)
        self.carried = []
        self.is_lost = lambda message: False

    def push_messages(self, messages):
        messages = list(messages)
        self.carried += messages
        ids = super().push_messages(messages)
        for message in filter(self.is_lost, messages):
            super().pull_messages([message.metadata.message_id])
        return ids

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        self.carried += replies
        return replies[::-1]


@dataclass
class Toy:
    """Clients by name, each with its optimum, which also describes it. Targets start with t."""

    optima: dict
    rate: float = 0.5
    steps: int = 1
    picks: bool = False
    scores: bool = False
    mods: list = field(default_factory=list)
    misbehave: object = lambda name, message: None
    """May return a train reply of its own, or raise."""
    profiles: dict = field(default_factory=dict)
    received: dict = field(default_factory=dict)

    def grid(self, first_node=10):
        app = ClientApp()

        def loss(arrays, context):
            return float(np.sum((vector(arrays) - self.optima[_name(context)]) ** 2) / 2)

        @app.train(mods=self.mods)
        def train(message, context):
            if odd := self.misbehave(_name(context), message):
                return odd
            optimum, start = self.optima[_name(context)], vector(message.content["arrays"])
            return reply(
                message, record(optimum + (start - optimum) * (1 - self.rate) ** self.steps)
            )

        @app.evaluate()
        def evaluate(message, context):
            return reply(message, loss=loss(message.content["arrays"], context))

        def describe(context):
            name = _name(context)
            role = "target" if name.startswith("t") else "source"
            return self.profiles.get(name, Profile(name, role, self.optima[name]))

        def choose(models, context):
            return np.argmin([loss(model, context) for model in models])

        def receive(model, context):
            self.received[_name(context)] = vector(model)

        add_handlers(
            app,
            describe=describe,
            receive=receive,
            choose=choose if self.picks else None,
            score=(lambda *both: 1 / (1 + loss(*both))) if self.scores else None,
        )
        return UnrulyGrid(
            app, {n: {"name": name} for n, name in enumerate(self.optima, first_node)}
        )


def _name(context):
    return context.node_config["name"]


def two_groups(**options):
    """Three sources and a target near each of two points."""
    rng = np.random.default_rng(0)
    centres = {"a": np.array([3.0, 0, 1]), "b": np.array([-3.0, 1, 0])}
    names = [prefix + group + n for group in "ab" for prefix, n in zip("ssst", "1230", strict=True)]
    return Toy({name: centres[name[1]] + rng.normal(0, 0.2, 3) for name in names}, **options)
