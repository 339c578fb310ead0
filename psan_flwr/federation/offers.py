"""The models that a target is offered, and the figures behind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Distance, Real, pairwise_distances
from psan_flwr.algorithm.mixing import MixingRule, combine, mixing_weights
from psan_flwr.algorithm.transfer import Transfer, fit_transfer
from psan_flwr.federation.state import Federation


@dataclass(frozen=True)
class Candidate:
    """A model for a target, and each source's share in it."""

    kind: str
    model: Real
    weights: dict[str, float]


@dataclass(frozen=True)
class Offers:
    """Builds candidates from a federation as it stands. G is fitted on first use."""

    federation: Federation
    distance: Distance
    columns: NDArray[np.bool_]

    @cached_property
    def transfer(self) -> Transfer | None:
        """G and its training pairs, or None until two sources have models of their own."""
        sources = self.federation.sources
        if len(sources) < 2:
            return None
        semantics = np.array([self.federation.semantics[name] for name in sources])
        return fit_transfer(semantics, self.federation.models, self.distance, self.columns)

    def shared(self) -> Candidate:
        """Offer the warm-up's model. Its weights are nominal: it averages earlier models."""
        sources = sorted(self.federation.semantics)
        return Candidate("shared", self.federation.shared, dict.fromkeys(sources, 1 / len(sources)))

    def mean(self) -> Candidate:
        """Offer the plain mean of the sources' models."""
        count = len(self.federation.sources)
        return self.weighted("mean", np.full(count, 1 / count)) if count else self.shared()

    def weighted(self, kind: str, weights: Real) -> Candidate:
        """Offer the sources' models in the shares `weights` (K,), as in eq. 6."""
        shares = dict(zip(self.federation.sources, weights.tolist(), strict=True))
        return Candidate(kind, combine(weights, self.federation.models), shares)

    def for_vector(self, vector: Real, widths: Sequence[float], picks: bool) -> list[Candidate]:
        """Offer eq. 15 at the middle width or, to a target that picks, at every width.

        A target that picks is offered the models that ignore its vector first.
        """
        if self.transfer is None:
            return [self.mean()]
        if not widths:
            return [self.weighted("paper", self.transfer.weights(vector, None))]
        candidates = [
            self.weighted(f"width {width:g}", self.transfer.weights(vector, width))
            for width in (widths if picks else [widths[len(widths) // 2]])
        ]
        if not picks:
            return candidates
        warmed_up = self.federation.settings["warmup_rounds"] > 0
        return [*([self.shared()] if warmed_up else []), self.mean(), *candidates]

    def mixing_weights(self, rule: MixingRule) -> dict[str, dict[str, float]]:
        """Give `xi` of eq. 14 for the models as they stand, by source and peer."""
        sources = self.federation.sources
        squared = pairwise_distances(self.federation.models, "euclidean", self.columns)
        rows = zip(sources, mixing_weights(squared, rule).weights.tolist(), strict=True)
        return {name: dict(zip(sources, row, strict=True)) for name, row in rows}

    def mapping(self) -> list[tuple[str, str, float, float, float]]:
        """List G's training pairs: two sources, `S`, `M` and `G(S)`."""
        if self.transfer is None:
            return []
        semantic = self.transfer.semantic_pairs
        values = np.column_stack(
            [semantic, self.transfer.model_pairs, self.transfer.mapping(semantic)]
        )
        names = combinations(self.federation.sources, 2)
        return [(a, b, s, m, g) for (a, b), (s, m, g) in zip(names, values.tolist(), strict=True)]
