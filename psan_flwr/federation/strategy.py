"""The pSAN strategy.

Zhu, Xiao, Li, Shi and Saad, "Physical-Layer Semantic-Aware Network for Zero-Shot Wireless
Sensing", ICNP Workshops 2023, arXiv 2312.05043.
"""

import math
from collections.abc import Sequence
from typing import Any, get_args

from flwr.serverapp.strategy import FedAvg

from psan_flwr.algorithm import phases
from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.distances import Distance
from psan_flwr.algorithm.mixing import LARGEST_STEP, MixingRule
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.algorithm.phases import PhasedMixing
from psan_flwr.errors import SettingsError
from psan_flwr.federation.averaging import Averaging
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG


class PSAN(Averaging):
    """Personalised models for clients with labels, and zero-shot models for those without.

    Sources train as under `FedAvg`, but after a warm-up each keeps a model of its own, which is
    pulled toward similar models (eq. 13-14). A target gets a mixture of the sources' models,
    weighted by how close their vectors are to its own (eq. 12 and 15). Clients need
    `add_handlers`.

    Parameters
    ----------
    distance : "cosine" or "euclidean"
        How vectors and models are compared for the transfer. Euclidean suits vectors of one or
        two numbers.
    warmup : float
        The share of the rounds that average plainly. Lower it when sources have many labels.
        With 1 this is FedAvg.
    self_weight : float
        The least share of its own model that a source keeps in each later round.
    sigma, step : float, optional
        Fixed values of sigma and `alpha lambda` in eq. 14. By default they follow each round's
        distances. A step that would break convexity is scaled down, with a warning.
    transfer_widths : sequence of float
        Bandwidths of eq. 15, in standard deviations of G; smaller is sharper. A target that picks
        is offered all, and any other gets the middle one. Empty means the paper's sigma.
    context_widths : sequence of float
        Bandwidths for sharing by context. If clients can `score`, leave-one-client-out validation
        during the warm-up picks one of them or plain averaging. Empty means plain averaging.
    exclude_from_distance : sequence of str
        Names of arrays, or patterns such as "*.running_var", that are mixed but not compared.
    evaluate_every : int
        Rounds between evaluations, which include the targets. 0 means only at the end.
    min_replies : int
        The run fails if a round has fewer good replies.
    rejoin_timeout : float
        Seconds for which the delivery waits for a client that has gone away.
    checkpoint : path, optional
        A file that holds the federation. If it exists, `start` carries on from it, with as many
        rounds as before or more. All other arguments and the train config must be unchanged.
        Values of the type bytes in the config are not compared.
    query_config : ConfigRecord, optional
        Sent with every query. The callbacks of `add_handlers` find it in their context.
    seed : int
        For client sampling.
    on_round : callable, optional
        Called with a `RoundReport` after each round, with every client's name, role and metrics.
    **options
        Any argument of `FedAvg`. `fraction_train` is a share of the sources, which take turns.
        By default each metric is averaged over the clients that report it.

    Examples
    --------
    >>> result = psan.PSAN(warmup=0.5).start(grid, initial_arrays, num_rounds=20)
    >>> result.models["kitchen"].to_torch_state_dict()
    """

    algorithm: PhasedMixing

    def __init__(
        self,
        *,
        distance: Distance = "cosine",
        warmup: float = phases.WARMUP,
        self_weight: float = phases.SELF_WEIGHT,
        sigma: float | None = None,
        step: float | None = None,
        transfer_widths: Sequence[float] = phases.TRANSFER_BANDWIDTHS,
        context_widths: Sequence[float] = phases.CONTEXT_BANDWIDTHS,
        **options: Any,
    ) -> None:
        parents = type(self).__mro__
        later = parents[parents.index(Averaging) + 1 :]
        if skipped := [each.__name__ for each in later if issubclass(each, FedAvg)][:-1]:
            raise SettingsError(
                f"{skipped[0]} would never run, since PSAN aggregates by itself. Put it first: "
                f"class {parents[0].__name__}({skipped[0]}, PSAN)."
            )
        super().__init__(**options)
        for demand, is_met in {
            "distance must be 'cosine' or 'euclidean'": distance in get_args(Distance),
            "warmup must be from 0 to 1": 0 <= warmup <= 1,
            "self_weight must be from 0 to 1": 0 <= self_weight <= 1,
            "sigma must be above 0": sigma is None or 0 < sigma < math.inf,
            "step must be from 0 to 1e100": step is None or 0 <= step <= LARGEST_STEP,
            "transfer_widths must be above 0": all(width > 0 for width in transfer_widths),
            "context_widths must be above 0": all(width > 0 for width in context_widths),
        }.items():
            if not is_met:
                raise SettingsError(demand)
        rule = MixingRule(self_weight, sigma, step)
        self.algorithm = PhasedMixing(distance, warmup, rule, list(context_widths))
        self._transfer_bandwidths = list(transfer_widths)

    def summary(self) -> None:
        """Log the configuration."""
        distance, share = self.algorithm.distance, 100 * self.algorithm.warmup
        FLOWER_LOG.info("PSAN: %s distance, warm-up for %.0f%% of the rounds", distance, share)

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """List the models that a target may have. Override this to try another transfer.

        A target that can't pick gets the first. By default that is eq. 15 at the middle bandwidth.
        One that can pick is offered the shared model, the mean, and eq. 15 at every bandwidth.

        Returns
        -------
        list of Candidate
            At least one.
        """
        bandwidths = self._transfer_bandwidths
        if len(offers.sources) < 2 or not bandwidths:
            return [offers.transfer(target.vector, None)]
        if not can_pick:
            return [offers.transfer(target.vector, bandwidths[len(bandwidths) // 2])]
        shared = [offers.shared()] if self.engine.state.settings["warmup_rounds"] else []
        return [*shared, offers.mean(), *(offers.transfer(target.vector, w) for w in bandwidths)]

    def make_offers(self, state: Federation) -> Offers:
        """Return the models of the sources that are not suspected of wrong labels."""
        algorithm, columns = self.algorithm, self.engine.round(state.round).columns
        targets, suspects = self.engine.members.targets, algorithm.findings.suspects
        return Offers(state.models, targets, algorithm.distance, columns, suspects)

    def complete_result(self, result: PSANResult, state: Federation) -> None:
        """Add the mixing weights, and what the validation found."""
        models, warmup_rounds = state.models, state.settings["warmup_rounds"]
        if not warmup_rounds:
            result.arrays = state.layout.restore(models.mean)
        if state.round > warmup_rounds and self.fraction_train:
            result.untrained = sorted(models.vectors.keys() - set(models.sources))
        if result.untrained:
            FLOWER_LOG.warning(
                "%s never trained after the warm-up, and keep its model. Targets like them may "
                "get poor models. Raise fraction_train or num_rounds, or lower warmup.",
                ", ".join(result.untrained),
            )
        findings = self.algorithm.findings
        result.context_width, result.suspects = findings.bandwidth, findings.suspects
        weights = self.algorithm.next_weights(models, self.engine.round(state.round).columns)
        for name, row in zip(models.sources, weights.tolist(), strict=True):
            result.mixing_weights[name] = dict(zip(models.sources, row, strict=True))
