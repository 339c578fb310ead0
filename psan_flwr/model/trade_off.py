"""The trade-off between missed gestures and false events, with and without a wake gesture."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.model.classifier import Classifier
from psan_flwr.model.novelty import TOLERANCES, WAKE_LENIENCY

PAUSE = 3.0
"""Seconds between two captures' worth of movement, in what counts as constant activity."""

Row = dict[str, float | None]


class Answer(NamedTuple):
    """What a model made of one labelled movement."""

    truth: str
    is_gesture: bool
    predicted: str
    tolerance_needed: float


def answers(model: Classifier, features: Real, truths: Sequence[str]) -> list[Answer]:
    """Ask a model about movements (captures, ...) whose true labels are known."""
    predicted = np.array(model.classes)[model.log_probabilities(features).argmax(axis=1)]
    return [
        Answer(truth, truth in model.gestures, str(name), float(needed))
        for truth, name, needed in zip(
            truths, predicted, model.tolerance_needed(features), strict=True
        )
    ]


def trade_off(given: Sequence[Answer], refused: int, seconds: float, wake: str = "") -> list[Row]:
    """Return, for each tolerance, what `psan listen` would make of these movements.

    `refused` gestures count as missed. A capture lasts `seconds`. The figures for a wake gesture
    are estimates for two independent movements in a row. Without a `wake`, they are the mean over
    all choices of one.
    """
    gestures = [each for each in given if each.is_gesture]
    others = [each for each in given if not each.is_gesture]
    usable, per_hour = len(gestures) / max(1, len(gestures) + refused), 3600 / (seconds + PAUSE)
    names = sorted({each.truth for each in gestures})
    wakes = ([wake] if wake else names) if len(names) > 1 else []

    def row(tolerance: float) -> Row:
        false = _share_labelled(others, tolerance) if others else None
        woken = WAKE_LENIENCY * tolerance
        through = [
            _share_right([g for g in gestures if g.truth == name], woken)
            * _share_right([g for g in gestures if g.truth != name], woken)
            for name in wakes
        ]
        triggered = [_share_triggering(others, name, woken) for name in wakes if others]
        return {
            "tolerance": tolerance,
            "right": usable * _share_right(gestures, tolerance) if gestures else None,
            "false": false,
            "false_per_hour": false and per_hour * false,
            "wake_right": usable**2 * fmean(through) if through else None,
            "wake_false_per_hour": per_hour * fmean(triggered) if triggered else None,
        }

    return list(map(row, TOLERANCES))


def _share_right(gestures: Sequence[Answer], tolerance: float) -> float:
    is_right = (g.predicted == g.truth and g.tolerance_needed <= tolerance for g in gestures)
    return sum(is_right) / max(1, len(gestures))


def _share_labelled(others: Sequence[Answer], tolerance: float) -> float:
    return fmean(each.tolerance_needed <= tolerance for each in others)


def _share_triggering(others: Sequence[Answer], wake: str, tolerance: float) -> float:
    """Return the chance that one movement passes for `wake`, and the next for a command."""
    passing = Counter(
        each.predicted == wake for each in others if each.tolerance_needed <= tolerance
    )
    return passing[True] * passing[False] / len(others) ** 2
