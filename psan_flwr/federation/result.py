"""What a pSAN run returns."""

from dataclasses import dataclass, field

from flwr.app import ArrayRecord, MetricRecord
from flwr.serverapp.strategy import Result

from psan_flwr.algorithm.distances import Real
from psan_flwr.federation.metrics import Report


@dataclass(repr=False)
class PSANResult(Result):
    """Flower's `Result` with further fields. The models to save are in `models`.

    Attributes
    ----------
    arrays : ArrayRecord
        One model for a client that took no part: the warm-up's average or, without a warm-up,
        the mean of the sources' models.
    models : dict[str, ArrayRecord]
        Each client's final model, by name.
    transfer_weights : dict[str, dict[str, float]]
        For each target, each source's share in its model. The shares sum to 1.
    choices : dict[str, str]
        The candidate that each target got: "shared", "mean", "width 0.5", ... or "paper".
    undelivered : dict[str, str]
        The clients that did not confirm their model, each with the cause.
    left_out : dict[str, str]
        The clients that could not take part, each with the cause.
    mixing_weights : dict[str, dict[str, float]]
        For each source, each source's share in its next model, were there another round.
    mapping : list of tuple
        For each pair of sources: both names, the distance `S` of their vectors, the distance `M`
        of their models, and the prediction `G(S)`.
    history : list of Report
        Each client's reply in each round, with the attributes `round`, `stage` ("train" or
        "evaluate"), `client`, `role`, `metrics`, and `bytes_to` and
        `bytes_from` for the arrays that it was sent and that it returned.
    evaluate_metrics_by_role : dict[int, dict[str, MetricRecord]]
        By round, the average for "source" and for "target". Flower's
        `evaluate_metrics_clientapp` pools the two.
    untrained : list of str
        Sources that never trained after the warm-up. They have its model, and no target draws
        on them.
    context_width : float or None
        How narrowly the sources shared during the warm-up. None means that they averaged plainly.
    suspects : dict[str, str]
        Sources whose labels contradict those of sources with a similar vector, each with the
        cause. No other model draws on them.
    privacy : dict[str, float]
        Under a privacy wrapper with an accountant, the "epsilon" at "delta" that its "releases"
        have spent.
    vectors : dict[str, ndarray]
        Each client's vector.
    """

    models: dict[str, ArrayRecord] = field(default_factory=dict)
    transfer_weights: dict[str, dict[str, float]] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    undelivered: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    mixing_weights: dict[str, dict[str, float]] = field(default_factory=dict)
    mapping: list[tuple[str, str, float, float, float]] = field(default_factory=list)
    history: list[Report] = field(default_factory=list)
    evaluate_metrics_by_role: dict[int, dict[str, MetricRecord]] = field(default_factory=dict)
    untrained: list[str] = field(default_factory=list)
    context_width: float | None = None
    suspects: dict[str, str] = field(default_factory=dict)
    privacy: dict[str, float] = field(default_factory=dict)
    vectors: dict[str, Real] = field(default_factory=dict)
