"""The methods by name."""

from psan_flwr.methods import baselines, controls
from psan_flwr.methods.method import AVERAGED, PERSONAL, Method

METHODS: dict[str, Method] = {
    "psan": Method(PERSONAL),
    "fedavg": Method(AVERAGED),
    "local": baselines.LOCAL,
    "uniform": controls.UNIFORM,
    "nearest": controls.NEAREST,
    "shuffled": controls.SHUFFLED,
    "psan-adapt": Method(PERSONAL, keys={"adapt": True}),
    "fedavg-adapt": Method(AVERAGED, keys={"adapt": True}),
    "psan-demo": Method(PERSONAL, keys={"target-labels": 1}),
    "fedavg-demo": Method(AVERAGED, keys={"target-labels": 1}),
    "scratch-demo": Method(PERSONAL, keys={"target-labels": 1}, forgets=True),
    "psan-neighbours": Method(PERSONAL, keys={"neighbours": True}),
    "fedavg-neighbours": Method(AVERAGED, keys={"neighbours": True}),
    "fedavg-finetune": baselines.FINETUNE,
    "fedprox": baselines.FEDPROX,
    "central": baselines.CENTRAL,
}
USUAL_METHODS = tuple(METHODS)[:8]
"""What a study runs unless it is told otherwise."""
