"""What receivers tell each other of performances that they all heard."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.model.room import as_votes, pooled

_FEWEST_SHARED = 8  # performances to judge agreement by
_BEYOND_CHANCE = 2.0  # standard errors
_OF_THE_BEST_LAG = 0.7


@dataclass(frozen=True)
class Votes:
    """One or more receivers' opinions of some performances."""

    ids: NDArray[np.int64]
    """(performances,) times in milliseconds, or opaque numbers, in ascending order."""
    totals: Real
    """(performances, classes): the sums of the receivers' log-probabilities."""
    voters: NDArray[np.int64]
    """(performances,) how many receivers heard each."""

    @classmethod
    def of_one_receiver(cls, ids: NDArray[np.int64], log_probabilities: Real) -> "Votes":
        """Cast one vote on each performance, in the order of their ids."""
        distinct, first = np.unique(ids, return_index=True)
        opinions = as_votes(log_probabilities[first])
        return cls(distinct, opinions, np.ones(len(distinct), np.int64))

    def on(self, ids: NDArray[np.int64]) -> "Votes":
        """Give the votes on these performances, with no voters for those that are missing."""
        places = np.searchsorted(self.ids, ids)
        is_known = places < len(self.ids)
        is_known[is_known] = self.ids[places[is_known]] == ids[is_known]
        totals, voters = np.zeros((len(ids), self.totals.shape[1])), np.zeros(len(ids), np.int64)
        totals[is_known] = self.totals[places[is_known]]
        voters[is_known] = self.voters[places[is_known]]
        return Votes(ids, totals, voters)

    def without(self, own: "Votes") -> "Votes":
        """Give the others' votes on the performances of `own`, which is among these."""
        everyone = self.on(own.ids)
        return Votes(own.ids, everyone.totals - own.totals, everyone.voters - own.voters)

    def pooled_with(self, own: Real) -> Real:
        """Give probabilities: the geometric mean of these votes and `own` log-probabilities."""
        return pooled(self.totals + as_votes(own), self.voters + 1)


def gathered(ballots: Collection[Votes]) -> Votes:
    """Add up one or more receivers' votes."""
    ids, places = np.unique(np.concatenate([each.ids for each in ballots]), return_inverse=True)
    opinions = np.concatenate([each.totals for each in ballots])
    totals = np.zeros((len(ids), opinions.shape[1]))
    np.add.at(totals, places, opinions)
    return Votes(ids, totals, np.bincount(places, minlength=len(ids)))


def disagreeing(ballots: Mapping[str, Votes]) -> list[str]:
    """Name the receivers whose votes, under times as ids, seem to be of other performances.

    Where performances come at a steady pace, a clock that is off by whole paces still makes them
    coincide. It shows only in the votes: they agree no better than chance, or better if moved.
    """
    trusted, named = dict(ballots), []
    while len(trusted) > 1:
        everyone = gathered(trusted.values())
        scores = {name: _agreement(own, everyone.without(own)) for name, own in trusted.items()}
        worst = min(scores, key=scores.__getitem__)
        if scores[worst] >= _BEYOND_CHANCE:
            break
        named += list(trusted) if len(trusted) == 2 else [worst]  # of two, either may be wrong
        del trusted[worst]
    return named


def _agreement(own: Votes, others: Votes) -> float:
    """Give how many standard errors above chance they agree, or 0 if a lag does much better."""
    shared = others.voters > 0
    if shared.sum() < _FEWEST_SHARED:
        return np.inf if not shared.any() else 0.0
    ours = np.exp(own.totals[shared])
    theirs = pooled(others.totals[shared], others.voters[shared])
    products = (ours - ours.mean(axis=0)) @ (theirs - theirs.mean(axis=0)).T
    count = len(products)
    by_lag = np.array([products.trace(lag) for lag in range(1 - count, count)])
    if products.trace() < _OF_THE_BEST_LAG * by_lag.max():
        return 0.0
    return float(products.trace() / (products.std() * np.sqrt(count) + 1e-12))
