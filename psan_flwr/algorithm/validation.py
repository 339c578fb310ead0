"""Leave-one-client-out validation: each source scores the model that the others would give it."""

import math
from collections.abc import Sequence

import numpy as np

from psan_flwr.algorithm import sharing
from psan_flwr.algorithm.averaging import Round
from psan_flwr.algorithm.distances import Distance, Real, pairs, pairwise_distances
from psan_flwr.algorithm.mixing import combine
from psan_flwr.algorithm.models import Models
from psan_flwr.log import FLOWER_LOG

FEWEST_SOURCES = 3
_BEGINS, _ENDS = 0.1, 0.2  # shares of the rounds


def rounds_for(rounds: int, warmup_rounds: int) -> list[int]:
    """Give the first and the last round in which sources train alone, if the warm-up has room."""
    first, last = round(_BEGINS * rounds) + 1, round(_ENDS * rounds)
    return [first, last] if first <= last < warmup_rounds < rounds else []


def context_distances(models: Models, distance: Distance) -> Real:
    """Give `S` (K, K) among the sources with models. Squared distances are over their mean."""
    distances = pairwise_distances(np.array([models.vectors[n] for n in models.sources]), distance)
    return distances / (pairs(distances).mean() or 1) if distance == "euclidean" else distances


def validate(
    models: Models, current: Round, widths: Sequence[float], distance: Distance
) -> tuple[float | None, dict[str, str]]:
    """Return the best bandwidth, if any beats the plain mean, and the sources to exclude."""
    names, distances = np.array(models.sources), context_distances(models, distance)
    personal, columns = models.personal, current.columns
    energies = np.array([np.square(model[columns], dtype=float).sum() for model in personal])
    is_far = sharing.outlying(pairwise_distances(personal, "euclidean", columns), energies)
    suspects = dict.fromkeys(names[is_far].tolist(), "has a model far from all the others'")
    widths = [math.inf, *sorted(widths, reverse=True)]

    def scores_without(is_out: sharing.Marks) -> Real:
        weights = (sharing.context_weights(distances, w, ~is_out, with_own=False) for w in widths)
        return np.column_stack([_scores(models, current, each) for each in weights])

    scores = scores_without(is_far)
    width, is_heard = math.inf, ~is_far & np.isfinite(scores).all(axis=1)
    if is_heard.sum() >= FEWEST_SOURCES:
        scores, is_out = scores[is_heard], is_far.copy()
        is_out[is_heard] = sharing.below(scores, sharing.DOUBTFUL)
        # A source with wrong labels lowers the others' scores too, and so hides among them.
        again = scores_without(is_out)[is_heard] if is_out[is_heard].any() else scores
        is_odd = sharing.below(again, sharing.disagreeing_share(len(again))) & is_out[is_heard]
        bests = again.max(axis=1)
        for name, best in zip(names[is_heard][is_odd].tolist(), bests[is_odd], strict=True):
            suspects[name] = (
                f"has labels that disagree with the others': their models score {best:.2f} on "
                f"them, and {np.median(bests):.2f} at most sources"
            )
        width = widths[sharing.best_width(again[~is_odd] if is_odd.any() else scores)]
    for name, cause in suspects.items():
        FLOWER_LOG.warning("%s %s. No other model draws on it", name, cause)
    FLOWER_LOG.info(
        "Sources share %s", "alike" if width == math.inf else f"by context, at width {width:g}"
    )
    return None if width == math.inf else width, suspects


def _scores(models: Models, current: Round, weights: Real) -> list[float]:
    """Have each source score its row of `weights` (K, K). NaN stands for no answer."""
    rows = zip(models.sources, weights, strict=True)
    scores = current.score({name: combine(row, models.personal) for name, row in rows})
    return [scores.get(name, math.nan) for name in models.sources]
