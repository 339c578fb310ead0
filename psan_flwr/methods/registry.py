"""The methods by name."""

from dataclasses import replace

from psan_flwr import user_code
from psan_flwr.errors import SettingsError
from psan_flwr.methods import baselines, controls, personalised
from psan_flwr.methods.baselines import FEDAVG
from psan_flwr.methods.fedadam import FEDADAM
from psan_flwr.methods.fedbn import FEDBN
from psan_flwr.methods.hypernetwork import HYPERNETWORK
from psan_flwr.methods.ifca import IFCA
from psan_flwr.methods.method import Method
from psan_flwr.methods.scaffold import SCAFFOLD
from psan_flwr.methods.shot import SHOT

_BEST_HELP = {"neighbours": True, "adapt": True}  # a target without neighbours adapts alone

METHODS: dict[str, Method] = {
    "psan": Method(),
    "fedavg": FEDAVG,
    "local": baselines.LOCAL,
    "uniform": controls.UNIFORM,
    "nearest": controls.NEAREST,
    "shuffled": controls.SHUFFLED,
    "psan-adapt": Method(keys={"adapt": True}, trained_as="psan"),
    "fedavg-adapt": replace(FEDAVG, keys={"adapt": True}, trained_as="fedavg"),
    "psan-demo": Method(keys={"target-labels": 1}, trained_as="psan"),
    "fedavg-demo": replace(FEDAVG, keys={"target-labels": 1}, trained_as="fedavg"),
    "scratch-demo": Method(keys={"target-labels": 1}, trained_as="psan", forgets=True),
    "psan-neighbours": Method(keys=_BEST_HELP, trained_as="psan"),
    "fedavg-neighbours": replace(FEDAVG, keys=_BEST_HELP, trained_as="fedavg"),
    "fedavg-finetune": baselines.FINETUNE,
    "fedprox": baselines.FEDPROX,
    "central": baselines.CENTRAL,
    "fedamp": personalised.FEDAMP,
    "ditto": personalised.DITTO,
    "fedrep": personalised.FEDREP,
    "scaffold": SCAFFOLD,
    "fedbn": FEDBN,
    "fedadam": FEDADAM,
    "shot": SHOT,
    "ifca": IFCA,
    "hypernetwork": HYPERNETWORK,
    "still-room": controls.STILL_ROOM,
}
USUAL_METHODS = (*tuple(METHODS)[:10], "psan-neighbours", "fedavg-neighbours", "fedavg-finetune")
"""What a study runs unless it is told otherwise."""


def open_method(name: str) -> Method:
    """Return a built-in method, or the user's own that "module:NAME" stands for."""
    found = user_code.resolve(name, "method") if user_code.is_user_code(name) else METHODS[name]
    if not isinstance(found, Method):
        raise SettingsError(f"{name} is a {type(found).__name__}, not a psan_flwr.Method.")
    return found


def label_of(name: str) -> str:
    """Return what tables call a method."""
    return open_method(name).name or name


def training_of(name: str) -> str:
    """Return a key that is equal for methods with the same training, so that they can share it."""
    return open_method(name).trained_as or name
