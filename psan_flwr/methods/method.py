"""What a method is made of."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from psan_flwr.errors import SettingsError
from psan_flwr.federation.strategy import PSAN
from psan_flwr.training.updates import LocalUpdate

MIXING_KEYS = ("self-weight", "sigma", "mixing-step")
TRANSFER_KEYS = ("transfer-widths", "pick")
TEACHING_KEYS = ("adapt", "target-labels", "neighbours")
_PLAIN_SGD = LocalUpdate()


@dataclass(frozen=True, eq=False)
class Method:
    """A federated method of your own. Pass it, or "module:NAME", as `method` or in `methods`.

    Parameters
    ----------
    strategy : subclass of PSAN
    options : mapping
        The strategy's arguments, in place of the settings'. `{"warmup": 1}` makes it FedAvg.
    loss : callable, optional
        From `(module, inputs, labels, start)` to a scalar, in place of the cross-entropy. `start`
        lists the round's first parameters, in the order of `module.parameters()`.
    optimizer : callable, optional
        From the parameters to a `torch.optim.Optimizer`. It is called anew in each round.
    keys : mapping
        Values for `adapt`, `target-labels` or `neighbours`. Its other attributes are internal.
    """

    strategy: type[PSAN] = PSAN
    options: Mapping[str, Any] = field(default_factory=dict)
    loss: Callable[..., Any] | None = None
    optimizer: Callable[..., Any] | None = None
    keys: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    update: LocalUpdate = _PLAIN_SGD
    proximal_key: str = ""
    """The setting that weighs its proximal term, if it has one."""
    learners: Literal["sources", "everyone", "pooled"] = "sources"
    """Who trains: the sources; targets too, on labels of their own; or one for all sources."""
    recipe: str = ""
    """In place of the settings'."""
    forgets: bool = False
    """Whether a target learns from random weights instead of the delivered ones."""
    unused_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.strategy, type) and issubclass(self.strategy, PSAN)):
            raise SettingsError(
                f"A method's strategy is a subclass of PSAN, not {self.strategy!r}."
            )
        for name, part in (("loss", self.loss), ("optimizer", self.optimizer)):
            if not (part is None or callable(part)):
                raise SettingsError(f"A method's {name} is a function, not {part!r}.")
        if ignored := sorted(self.keys.keys() - TEACHING_KEYS):
            raise SettingsError(
                f"A method's keys can set {', '.join(TEACHING_KEYS)}, but not "
                f"{', '.join(ignored)}. "
                "Use its options or its optimizer, or a study's --vary."
            )

    @property
    def training(self) -> Hashable:
        """Equal for methods that train alike, and differ only in what targets get from that."""
        parents = self.strategy.__mro__[: self.strategy.__mro__.index(PSAN)]
        trainers = tuple(
            parent
            for parent in parents
            if any(
                name == "__init__" or name[:2] != "__"
                for name in vars(parent).keys() - {"candidates", "_abc_impl"}
            )
        )
        local = (
            self.loss,
            self.optimizer,
            self.update,
            self.proximal_key,
            self.learners,
            self.recipe,
        )
        return trainers, repr(sorted(self.options.items())), *local
