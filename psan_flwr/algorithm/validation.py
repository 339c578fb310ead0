"""Leave-one-client-out validation: each source scores the model that the others would give it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from psan_flwr.algorithm import sharing
from psan_flwr.algorithm.averaging import Round
from psan_flwr.algorithm.distances import Distance, Real, pairs, pairwise_distances
from psan_flwr.algorithm.mixing import combine
from psan_flwr.algorithm.models import Models
from psan_flwr.algorithm.similar_clients import similar_sources
from psan_flwr.log import FLOWER_LOG

FEWEST_SOURCES = 3
_BEGINS, _ENDS = 0.1, 0.2  # shares of the rounds
_LEAST_AGREEMENT = 0.4  # the score that peers must give each other, to judge a source
_CONTRADICTION = 0.55  # the share of that score below which labels disagree


def rounds_for(rounds: int, warmup_rounds: int) -> list[int]:
    """Return the first and the last round in which sources train alone, if the warm-up has room."""
    first, last = round(_BEGINS * rounds) + 1, round(_ENDS * rounds)
    return [first, last] if first <= last < warmup_rounds < rounds else []


def context_distances(models: Models, distance: Distance) -> Real:
    """Return `S` (K, K) among the sources with models. Squared distances are over their mean."""
    distances = pairwise_distances(np.array([models.vectors[n] for n in models.sources]), distance)
    return distances / (pairs(distances).mean() or 1) if distance == "euclidean" else distances


def validate(
    models: Models, current: Round, bandwidths: Sequence[float], distance: Distance
) -> tuple[float | None, dict[str, str]]:
    """Return the best bandwidth, if any beats the plain mean, and the sources to exclude."""
    suspects = _contradicting(models, current)
    for name, cause in suspects.items():
        FLOWER_LOG.warning("%s %s. No other model draws on it", name, cause)
    is_trusted = np.array([name not in suspects for name in models.sources])
    distances = context_distances(models, distance)
    bandwidths = [math.inf, *sorted(bandwidths)[::-1]]
    weights = (
        sharing.context_weights(distances, w, is_trusted, with_own=False) for w in bandwidths
    )
    scores = np.column_stack([_scores(models, current, each) for each in weights])
    scores = scores[is_trusted & np.isfinite(scores).all(axis=1)]
    bandwidth = (
        bandwidths[sharing.best_bandwidth(scores)] if len(scores) >= FEWEST_SOURCES else math.inf
    )
    if bandwidth == math.inf:
        FLOWER_LOG.info("Sources share by plain averaging")
        return None, suspects
    FLOWER_LOG.info("Sources share by context, with the bandwidth %g", bandwidth)
    return bandwidth, suspects


def _contradicting(models: Models, current: Round) -> dict[str, str]:
    """Find the sources whose labels contradict those of sources with a similar context.

    The evidence must run both ways: their models fail on its labels, and its model fails on
    theirs, while they agree with each other. A source without such peers is never suspected.
    """
    own, suspects = models.by_source, {}
    peers = similar_sources({name: models.vectors[name] for name in models.sources})
    scores: dict[str, list[float]] = {}
    for rank in range(max(map(len, peers.values()))):
        offered = {name: own[each[rank]] for name, each in peers.items() if rank < len(each)}
        for name, score in current.score(offered).items():
            scores.setdefault(name, []).append(score.on_shared_classes)
    agreement = {name: _median(each) for name, each in scores.items()}
    for name, theirs_here in agreement.items():
        usual = _median(agreement.get(peer, math.nan) for peer in peers[name])
        if usual >= _LEAST_AGREEMENT and theirs_here < _CONTRADICTION * usual:
            returned = current.score(dict.fromkeys(peers[name], own[name])).values()
            if _median(score.on_shared_classes for score in returned) < _CONTRADICTION * usual:
                suspects[name] = (
                    f"has labels that disagree with those of {', '.join(peers[name])}, whose "
                    f"context is similar: their models score {theirs_here:.2f} on them, where "
                    f"{usual:.2f} is usual"
                )
    return suspects


def _median(scores: Iterable[float]) -> float:
    """Return the median of the scores that are not NaN, or NaN unless there are two."""
    known = [score for score in scores if not math.isnan(score)]
    return float(np.median(known)) if len(known) >= 2 else math.nan


def _scores(models: Models, current: Round, weights: Real) -> list[float]:
    """Have each source score its row of `weights` (K, K). NaN stands for no answer."""
    rows = zip(models.sources, weights, strict=True)
    scores = current.score({name: combine(row, models.personal) for name, row in rows})
    return [scores[name].overall if name in scores else math.nan for name in models.sources]
