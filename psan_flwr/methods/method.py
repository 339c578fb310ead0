"""What a method is made of."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from flwr.serverapp.strategy import Strategy

from psan_flwr.errors import SettingsError
from psan_flwr.federation.averaging import Averaging
from psan_flwr.federation.strategy import PSAN

MIXING_KEYS = ("context-widths", "self-weight", "sigma", "mixing-step")
TRANSFER_KEYS = ("transfer-widths", "pick")
TEACHING_KEYS = ("adapt", "target-labels", "neighbours")


@dataclass(frozen=True, eq=False)
class Method:
    """A federated method. Pass it, or "module:NAME", as `method` or in `methods`.

    Parameters
    ----------
    strategy : a Flower strategy or its class, or a subclass of PSAN
        It sees arrays under their layers' names, and saves any state through `state_dict` and
        `load_state_dict`. Unless it is a PSAN or an Averaging, it sees the sources as its nodes,
        and everyone gets the arrays that it returns or, if it has that method, `model_for(client,
        arrays)`.
    options : mapping
        The strategy's arguments, in place of the settings'.
    loss : callable, optional
        From `(module, inputs, labels, start)` to a scalar, in place of the cross-entropy. `start`
        lists the round's first parameters, in the order of `module.parameters()`.
    optimizer : callable, optional
        From the parameters to a `torch.optim.Optimizer`. It is called anew in each round.
    keys : mapping
        Values for `adapt`, `target-labels` or `neighbours`.
    name : str, optional
        What tables and plots call it.
    params : mapping of str to number, text or bool
        Its own parameters with their defaults. A run can set them and a study can vary them, like
        settings. They are in `Local.params` and in the strategy's train config, and the strategy's
        constructor gets those that it names.
    local_update : callable, optional
        Called with a `Local` in place of a source's epochs. It may return its loss, or a dict of
        metrics, which become columns of `history.csv`.
    targets_train : bool
        Whether targets run `local_update` too, without labels. The strategy treats their replies
        like the sources'. They weigh as many examples as they have unlabelled captures, unless the
        metrics have "num-examples".
    personalise : callable, optional
        Called with a `Local`. It turns its module into the model that the receiver is scored with
        and keeps. It may train. The server gets no copy of such a model.
    trained_as : str, optional
        A built-in method with the same training, so that `from-run` can serve one from the other.
    learners : "sources", "everyone" or "pooled"
        Who trains: the sources, also the targets on their own labels, or one client on all labels.
    proximal_key : str, optional
        The setting that weighs its proximal term.
    recipe : str, optional
        In place of the settings'.
    forgets : bool
        Whether a target is taught from random weights instead of the delivered ones.
    unused_keys : tuple of str
        Settings that it ignores, so that a user who sets one is told.

    Examples
    --------
    >>> from flwr.serverapp.strategy import FedMedian
    >>> psan.study(methods=["psan", psan.Method(strategy=FedMedian)])
    """

    strategy: type[Strategy] | Strategy = PSAN
    options: Mapping[str, Any] = field(default_factory=dict)
    loss: Callable[..., Any] | None = None
    optimizer: Callable[..., Any] | None = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    name: str = ""
    params: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    local_update: Callable[[Any], object] | None = None
    targets_train: bool = False
    personalise: Callable[[Any], object] | None = None
    trained_as: str = ""
    learners: Literal["sources", "everyone", "pooled"] = "sources"
    proximal_key: str = ""
    recipe: str = ""
    forgets: bool = False
    unused_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        kind = self.strategy if isinstance(self.strategy, type) else type(self.strategy)
        if not issubclass(kind, Strategy) or isinstance(self.strategy, Averaging):
            raise SettingsError(
                "A method's strategy must be a Flower strategy or a subclass of PSAN, not "
                f"{self.strategy!r}."
            )
        if self.options and kind is not self.strategy:
            raise SettingsError("A method's options need the strategy's class, and no instance.")
        for name in ("loss", "optimizer", "local_update", "personalise"):
            if not ((part := getattr(self, name)) is None or callable(part)):
                raise SettingsError(f"A method's {name} must be a function, not {part!r}.")
        if self.personalise and not _takes_one_argument(self.personalise):
            raise SettingsError(
                "A method's personalise takes one argument, a Local. Use its module, its state "
                "and its method unlabelled()."
            )
        if self.learners not in ("sources", "everyone", "pooled"):
            raise SettingsError(
                f'learners must be "sources", "everyone" or "pooled", not {self.learners!r}.'
            )
        if self.targets_train and not self.local_update:
            raise SettingsError("targets_train needs a local_update, since targets have no labels.")
        for name, value in self.params.items():
            if not isinstance(value, int | float | str):
                raise SettingsError(f"The parameter {name} must be a number, text or a bool.")
        if ignored := sorted(self.keys.keys() - TEACHING_KEYS):
            raise SettingsError(
                f"A method's keys can set {', '.join(TEACHING_KEYS)}, but not "
                f"{', '.join(ignored)}. Use its options or its optimizer, or a study's --vary."
            )

    def params_under(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return its parameters, with the values that `settings` has for them."""
        return {name: settings.get(as_key(name), value) for name, value in self.params.items()}

    @property
    def is_psan(self) -> bool:
        """Whether its strategy takes the settings of mixing and transfer."""
        return isinstance(self.strategy, type) and issubclass(self.strategy, PSAN)


def as_key(name: str) -> str:
    """Spell a parameter as a setting."""
    return name.replace("_", "-")


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True
