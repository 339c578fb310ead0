"""What a pSAN run returns."""

from dataclasses import dataclass, field

from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Result

from psan_flwr.federation.state import Report


@dataclass(repr=False)
class PSANResult(Result):
    """Flower's `Result`, whose `arrays` is the mean of the sources' models, and more.

    Attributes
    ----------
    models : dict[str, ArrayRecord]
        Each client's final model, by name.
    transfer_weights : dict[str, dict[str, float]]
        For each target, each source's share in its model. The shares sum to 1.
    choices : dict[str, str]
        The candidate that each target got: "shared", "mean", "width 0.5", ... or "paper".
    undelivered : dict[str, str]
        The clients that did not confirm their model, each with the cause.
    mixing_weights : dict[str, dict[str, float]]
        For each source, each source's share in its next model, were there another round.
    mapping : list of tuple
        For each pair of sources: both names, the distance of their vectors, the distance of
        their models, and G's prediction of it.
    history : list
        One entry for each client's reply in each round, with the attributes `round`, `stage`
        ("train", "evaluate" or "other-distance"), `client`, `role` and `metrics`.
    """

    models: dict[str, ArrayRecord] = field(default_factory=dict)
    transfer_weights: dict[str, dict[str, float]] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    undelivered: dict[str, str] = field(default_factory=dict)
    mixing_weights: dict[str, dict[str, float]] = field(default_factory=dict)
    mapping: list[tuple[str, str, float, float, float]] = field(default_factory=list)
    history: list[Report] = field(default_factory=list)
