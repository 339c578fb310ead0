"""The trial in which each source stands in for a target, and scores what the others would give."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from psan_flwr.algorithm import sharing
from psan_flwr.algorithm.distances import Distance, Real, pairs, pairwise_distances
from psan_flwr.algorithm.mixing import combine
from psan_flwr.federation import messages
from psan_flwr.federation.members import Members
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG

FEWEST_SOURCES = 3
_BEGINS, _ENDS = 0.1, 0.2  # shares of the rounds


def trial_rounds(rounds: int, warmup_rounds: int) -> list[int]:
    """Give the first and the last round in which sources train alone, if the warm-up has room."""
    first, last = round(_BEGINS * rounds) + 1, round(_ENDS * rounds)
    return [first, last] if first <= last < warmup_rounds < rounds else []


def context_distances(state: Federation, distance: Distance) -> Real:
    """Give `S` (K, K) among the sources with models. Squared distances are over their mean."""
    distances = pairwise_distances(np.array([state.semantics[n] for n in state.sources]), distance)
    return distances / (pairs(distances).mean() or 1) if distance == "euclidean" else distances


def judged(
    state: Federation,
    members: Members,
    widths: Sequence[float],
    distance: Distance,
    columns: NDArray[np.bool_],
) -> Federation:
    """End the trial: find the width, and the sources that the others must not draw on."""
    names, distances = np.array(state.sources), context_distances(state, distance)
    energies = np.array([np.square(model[columns], dtype=float).sum() for model in state.models])
    is_far = sharing.outlying(pairwise_distances(state.models, "euclidean", columns), energies)
    suspects = dict.fromkeys(names[is_far].tolist(), "has a model far from all the others'")
    widths = [math.inf, *sorted(widths, reverse=True)]

    def scores_without(is_out: sharing.Marks) -> Real:
        weights = (sharing.context_weights(distances, w, ~is_out, with_own=False) for w in widths)
        return np.column_stack([_scores(state, members, each) for each in weights])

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
    return replace(state, width=None if width == math.inf else width, suspects=suspects)


def _scores(state: Federation, members: Members, weights: Real) -> list[float]:
    """Have each source score its row of `weights` (K, K). NaN stands for no answer."""
    offers = {
        name: {"arrays": state.layout.restore(combine(row, state.models))}
        for name, row in zip(state.sources, weights, strict=True)
    }
    scores, problems = members.query(messages.SCORE, offers, messages.score_in)
    for name, cause in problems.items():
        FLOWER_LOG.warning("No score: %s %s", name, cause)
    return [scores.get(name, math.nan) for name in state.sources]
