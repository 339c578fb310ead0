"""pSAN's server step, as a sequence of named phases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psan_flwr.algorithm import validation
from psan_flwr.algorithm.averaging import Algorithm, Round
from psan_flwr.algorithm.distances import Distance, Real, pairwise_distances
from psan_flwr.algorithm.mixing import MixingRule, combine, mix, mixing_weights
from psan_flwr.algorithm.models import Models
from psan_flwr.algorithm.sharing import context_weights
from psan_flwr.log import FLOWER_LOG

# pSAN's defaults, for the strategy's arguments and for the settings of a run.
WARMUP, SELF_WEIGHT = 2 / 3, 0.97
CONTEXT_BANDWIDTHS, TRANSFER_BANDWIDTHS = (0.25, 0.1), (1.0, 0.5, 0.25)


class Phase(Enum):
    """What happens in a round. All but the last are part of the warm-up."""

    AVERAGING = "the sources train one shared model"
    VALIDATION = "the sources train alone, and then score each other's models"
    CONTEXT_SHARING = "each source starts from a mean that is weighted by context"
    PERSONALISATION = "each source keeps its own model, drawn toward similar ones (eq. 13-14)"


@dataclass(frozen=True)
class Findings:
    """What the validation phase found. Together with the models, it is all of pSAN's state."""

    bandwidth: float | None = None
    """The bandwidth at which sources share by context. None means plain averaging."""
    suspects: dict[str, str] = field(default_factory=dict)
    """The sources that no other model draws on, each with the cause."""


@dataclass
class PhasedMixing(Algorithm):
    """Averages during a warm-up, and then mixes personal models."""

    distance: Distance
    warmup: float
    rule: MixingRule
    context_widths: list[float]
    findings: Findings = field(default_factory=Findings)
    warmup_rounds: int = 0
    validation_rounds: Sequence[int] = ()
    """The first and the last, or none."""
    _has_warned: bool = False

    def phase(self, number: int, scorers: int) -> Phase:
        """Return the phase of a round, given how many sources can score models."""
        first, last = self.validation_rounds or (1, 0)
        if number > self.warmup_rounds:
            return Phase.PERSONALISATION
        if first <= number <= last and scorers >= validation.FEWEST_SOURCES:
            return Phase.VALIDATION
        return Phase.CONTEXT_SHARING if self.findings.bandwidth else Phase.AVERAGING

    def schedule(self, rounds: int) -> dict[str, Any]:
        """Divide the rounds among the phases."""
        self.findings, self.warmup_rounds = Findings(), round(self.warmup * rounds)
        self.validation_rounds = (
            validation.rounds_for(rounds, self.warmup_rounds) if self.context_widths else []
        )
        return {
            "warmup": self.warmup,
            "warmup_rounds": self.warmup_rounds,
            "context_widths": self.context_widths,
            "trial": self.validation_rounds,
            **vars(self.rule),
        }

    def resume(self, stored: Mapping[str, Any], finished: int) -> dict[str, Any]:
        """Keep the stored schedule. More rounds lengthen the warm-up only if it has not ended."""
        self.validation_rounds = stored.get("trial") or []
        warmup_rounds = stored["warmup_rounds"]
        # Format 1 holds the warm-up only as a count of rounds.
        is_as_then = round(self.warmup * stored["num_rounds"]) == warmup_rounds
        if not (is_as_then or stored.get("warmup") == self.warmup):
            return {"trial": self.validation_rounds}
        if finished > warmup_rounds:
            self.warmup_rounds = warmup_rounds
        schedule = {"warmup": self.warmup, "warmup_rounds": self.warmup_rounds}
        return schedule | {"trial": self.validation_rounds}

    def state_dict(self) -> dict[str, Any]:
        """Return the findings."""
        return {"width": self.findings.bandwidth, "suspects": self.findings.suspects}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the findings."""
        self.findings = Findings(state.get("width"), state.get("suspects", {}))

    def starting_models(self, models: Models, current: Round) -> dict[str, Real]:
        """Mix the models as the phase that trained them prescribes."""
        if not models.sources or self.phase(current.number, current.scorers) is Phase.VALIDATION:
            return models.by_source
        is_trusted = self._is_trusted(models)
        if self.findings.bandwidth and current.number - 1 <= self.warmup_rounds:
            distances = validation.context_distances(models, self.distance)
            weights = context_weights(distances, self.findings.bandwidth, is_trusted, with_own=True)
            mixed = combine(weights, models.personal)
        else:
            mixed, mixing = mix(models.personal, self.rule, current.columns, is_trusted)
            if mixing.scaled_down and not self._has_warned:
                FLOWER_LOG.warning(
                    "The fixed step is too large for convex mixing, and is scaled down."
                )
                self._has_warned = True
        return dict(zip(models.sources, mixed, strict=True))

    def aggregate(
        self, models: Models, current: Round, names: Sequence[str], returned: Real, counts: Real
    ) -> Models:
        """Average during the warm-up. Keep each source's model unless all share one."""
        phase = self.phase(current.number, current.scorers)
        counts = counts * [name not in self.findings.suspects for name in names]
        if phase is not Phase.PERSONALISATION and counts.any():
            models = super().aggregate(models, current, names, returned, counts)
        return models if phase is Phase.AVERAGING else models.with_personal(names, returned)

    def end_round(self, models: Models, current: Round) -> Models:
        """When the validation phase ends, decide how the warm-up goes on."""
        now, then = (self.phase(current.number + step, current.scorers) for step in (0, 1))
        is_undecided = now in (Phase.VALIDATION, Phase.AVERAGING) and then is not Phase.VALIDATION
        if not (models.sources and is_undecided):
            return models
        if len(models.sources) >= validation.FEWEST_SOURCES:
            found = validation.validate(models, current, self.context_widths, self.distance)
            self.findings = Findings(*found)
        models = replace(models, shared=models.without(self.findings.suspects).mean)
        return models if self.findings.bandwidth else models.without(models.sources)

    def next_weights(self, models: Models, columns: NDArray[np.bool_]) -> Real:
        """Return `xi` (K, K) of eq. 14 for these models."""
        squared = pairwise_distances(models.personal, "euclidean", columns)
        return mixing_weights(squared, self.rule, self._is_trusted(models)).weights

    def _is_trusted(self, models: Models) -> NDArray[np.bool_]:
        return np.array([name not in self.findings.suspects for name in models.sources], bool)
