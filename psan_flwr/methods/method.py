"""What a method is made of."""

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
        It sees arrays under their layers' names, and a checkpoint holds its attributes. Any other
        than a PSAN sees the sources as its nodes, and everyone gets the arrays that it returns.
    options : mapping
        The strategy's arguments, in place of the settings'.
    loss : callable, optional
        From `(module, inputs, labels, start)` to a scalar, in place of the cross-entropy. `start`
        lists the round's first parameters, in the order of `module.parameters()`.
    optimizer : callable, optional
        From the parameters to a `torch.optim.Optimizer`. It is called anew in each round.
    keys : mapping
        Values for `adapt`, `target-labels` or `neighbours`.
    local_update : callable, optional
        Is given a `Local`, in place of a source's epochs. It may return its loss.
    personalise : callable, optional
        `personalise(module, state, inputs)` turns the model that a receiver was sent into the one
        that it is scored with and keeps. `inputs` are its unlabelled captures, and `state` is
        empty if it never trained. The server gets no copy of such a model.
    trained_as : str, optional
        A built-in method whose training this one shares, since only its targets fare otherwise.
    learners : "sources", "everyone" or "pooled"
        Who trains: the sources; targets too, on labels of their own; or one for all sources.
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
    local_update: Callable[[Any], object] | None = None
    personalise: Callable[[Any, Any, Any], object] | None = None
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
                "A method's strategy is a Flower strategy or a subclass of PSAN, not "
                f"{self.strategy!r}."
            )
        if self.options and kind is not self.strategy:
            raise SettingsError("A method's options need the strategy's class, and no instance.")
        for name in ("loss", "optimizer", "local_update", "personalise"):
            if not ((part := getattr(self, name)) is None or callable(part)):
                raise SettingsError(f"A method's {name} is a function, not {part!r}.")
        if ignored := sorted(self.keys.keys() - TEACHING_KEYS):
            raise SettingsError(
                f"A method's keys can set {', '.join(TEACHING_KEYS)}, but not "
                f"{', '.join(ignored)}. Use its options or its optimizer, or a study's --vary."
            )

    @property
    def is_psan(self) -> bool:
        """Whether its strategy takes the settings of mixing and transfer."""
        return isinstance(self.strategy, type) and issubclass(self.strategy, PSAN)
