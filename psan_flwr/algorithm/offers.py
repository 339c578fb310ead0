"""The models that a target can be offered, and the figures behind them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.distances import Distance, Real
from psan_flwr.algorithm.mixing import combine
from psan_flwr.algorithm.models import Models
from psan_flwr.algorithm.transfer import Transfer, fit_transfer
from psan_flwr.errors import FederationError


@dataclass(frozen=True)
class Candidate:
    """A model for a target, as a mixture of the sources' models (eq. 6).

    Attributes
    ----------
    name : str
        What `PSANResult.choices` calls it.
    weights : mapping of str to float, or None
        Shares by source, which sum to 1. Sources that are left out get none. None stands for the
        warm-up's averaged model.
    """

    name: str
    weights: Mapping[str, float] | None


class Offers:
    """The sources' current models, from which `PSAN.candidates` builds a target's candidates.

    Attributes
    ----------
    sources : tuple of str
        The sources that have a model of their own, except any whose labels contradict those of
        similar sources. During a plain warm-up there are none.
    targets : list of Profile
        All targets that have answered, sorted by name.
    """

    def __init__(
        self,
        models: Models,
        targets: list[Profile],
        distance: Distance = "cosine",
        columns: NDArray[np.bool_] | None = None,
        suspects: Collection[str] = (),
    ) -> None:
        self._all, self._models, self._suspects = models, models.without(suspects), suspects
        self._distance, self._columns = distance, columns
        self.sources, self.targets = self._models.sources, targets

    def vector_of(self, source: str) -> Real:
        """Return a source's vector."""
        return self._models.vectors[source]

    def distances(self, vector: ArrayLike) -> dict[str, float]:
        """Return the distance `S` from `vector` to each of `sources`.

        Returns
        -------
        dict[str, float]
            By source.
        """
        if self._transfer is None:
            return dict.fromkeys(self.sources, 0.0)
        return self._by_source(self._transfer.semantic_distances(np.asarray(vector, float)))

    def shared(self) -> Candidate:
        """Offer the warm-up's averaged model.

        Returns
        -------
        Candidate
            Named "shared".
        """
        return Candidate("shared", None)

    def mean(self) -> Candidate:
        """Offer the plain mean of the sources' models or, until there are any, the shared one.

        Returns
        -------
        Candidate
            Named "mean" or "shared".
        """
        if not self.sources:
            return self.shared()
        return Candidate("mean", dict.fromkeys(self.sources, 1 / len(self.sources)))

    def nearest(self, vector: ArrayLike) -> Candidate:
        """Offer the model of the one source whose vector is nearest.

        Returns
        -------
        Candidate
            Named "nearest" or "shared".
        """
        distances = self.distances(vector)
        if not distances:
            return self.shared()
        return Candidate("nearest", {min(distances, key=distances.__getitem__): 1.0})

    def transfer(self, vector: ArrayLike, width: float | None) -> Candidate:
        """Offer eq. 15 for `vector`. `width` is the bandwidth, and None is the paper's.

        Returns
        -------
        Candidate
            Named after its bandwidth.
        """
        if self._transfer is None:
            return self.mean()
        weights = self._transfer.weights(np.asarray(vector, float), width)
        return Candidate("paper" if width is None else f"width {width:g}", self._by_source(weights))

    def mapping(self) -> list[tuple[str, str, float, float, float]]:
        """List G's training pairs: two sources, `S`, `M` and `G(S)`."""
        if self._transfer is None:
            return []
        semantic, model = self._transfer.semantic_pairs, self._transfer.model_pairs
        rows = np.column_stack([semantic, model, self._transfer.mapping(semantic)]).tolist()
        names = combinations(self.sources, 2)
        return [(a, b, s, m, g) for (a, b), (s, m, g) in zip(names, rows, strict=True)]

    @cached_property
    def _transfer(self) -> Transfer | None:
        """G and its training pairs, or None until two sources have models of their own."""
        if len(self.sources) < 2:
            return None
        semantics = np.array([self.vector_of(name) for name in self.sources])
        return fit_transfer(semantics, self._models.personal, self._distance, self._columns)

    def _by_source(self, values: Real) -> dict[str, float]:
        return dict(zip(self.sources, values.tolist(), strict=True))

    def model_of(self, candidate: Candidate) -> Real:
        """Eq. 6: return a candidate's model (d,), if its weights are a convex combination."""
        if candidate.weights is None:
            return self._all.shared
        weights = np.array([candidate.weights.get(name, 0.0) for name in self._all.sources])
        is_known = candidate.weights.keys() <= self._all.by_source.keys()
        if not (is_known and (weights >= 0).all() and abs(weights.sum() - 1) < 1e-6):
            raise FederationError(
                f"The candidate {candidate.name!r} needs weights of 0 or more that sum to 1, over "
                "`offers.sources`. While that is empty, offer `offers.shared()`."
            )
        return combine(weights, self._all.personal)

    def shares_in(self, candidate: Candidate) -> dict[str, float]:
        """Return each source's share. The shared model's are nominal: it averages earlier ones."""
        if candidate.weights is None:
            trusted = self._all.vectors.keys() - set(self._suspects)
            return {name: (name in trusted) / len(trusted) for name in sorted(self._all.vectors)}
        return {name: candidate.weights.get(name, 0.0) for name in self._all.sources}
