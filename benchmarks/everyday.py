"""Edit a balanced set so that its targets' captures are like those of everyday use.

Every target keeps enough unlabelled captures to adapt to, and at least ten to be tested on.
"""

from collections.abc import Callable, Mapping
from math import ceil

import numpy as np

from psan_flwr.teaching.fine_tuning import FEWEST_PER_CLASS

Captures = Mapping[str, list[str]]
"""One receiver's paths by class, shuffled."""
Row = tuple[str, str, str]
"""A path, its label or "", and "train" or "test"."""

_TRAIN_SHARE = 0.6
_FEWEST_TESTED, _FEWEST_TESTED_PER_CLASS = 10, 3
_CLASS_RATIO = 0.55


def _rows(captures: Captures, trained: Mapping[str, int]) -> list[Row]:
    """Train on the first captures of the classes in `trained`, and test on their others."""
    return [
        (path, label, "train" if place < count else "test")
        for label, count in trained.items()
        for place, path in enumerate(captures[label])
    ]


def _as_non_gestures(captures: Captures, classes: list[str]) -> list[Row]:
    return [
        (path, "", "train") for name in captures if name not in classes for path in captures[name]
    ]


def source(captures: Captures, classes: list[str]) -> list[Row]:
    """Split evenly. Captures of any other class stay, without a label."""
    trained = {name: round(_TRAIN_SHARE * len(captures[name])) for name in classes}
    return _rows(captures, trained) + _as_non_gestures(captures, classes)


def unused(captures: Captures, classes: list[str], rng: np.random.Generator) -> list[Row]:
    """Leave out at least one class and at most half of them."""
    size, needed = min(map(len, captures.values())), FEWEST_PER_CLASS * len(classes)
    fewest = max(len(classes) // 2, ceil((needed + _FEWEST_TESTED) / size))
    used = rng.permutation(classes)[: rng.integers(min(fewest, len(classes) - 1), len(classes))]
    count = max(round(_TRAIN_SHARE * size), ceil(needed / len(used)))
    return _rows(captures, dict.fromkeys(used, count))


def unbalanced(captures: Captures, classes: list[str], rng: np.random.Generator) -> list[Row]:
    """Make each class 0.55 times as common as the last, or as near that as the captures allow."""
    most, ratio = min(map(len, captures.values())) - _FEWEST_TESTED_PER_CLASS, _CLASS_RATIO
    while (counts := np.ceil(most * ratio ** np.arange(len(classes)))).sum() < (
        FEWEST_PER_CLASS * len(classes)
    ):
        ratio += 0.01
    return _rows(captures, dict(zip(rng.permutation(classes), counts, strict=True)))


def non_gestures(captures: Captures, classes: list[str], rng: np.random.Generator) -> list[Row]:
    """Make at least half of the unlabelled captures movements that no source has a label for."""
    others = _as_non_gestures(captures, classes)
    count = max(len(others) // len(classes) - rng.integers(2), FEWEST_PER_CLASS // 2)
    return _rows(captures, dict.fromkeys(classes, count)) + others


CONDITIONS: dict[str, Callable[[Captures, list[str], np.random.Generator], list[Row]]] = {
    "unused classes": unused,
    "unbalanced": unbalanced,
    "non-gestures": non_gestures,
}


def gestures_among(classes: list[str], condition: str, rng: np.random.Generator) -> list[str]:
    """Return the classes that are gestures. Under "non-gestures", one or two are not."""
    if condition != "non-gestures":
        return classes
    count = max(3, min(len(classes) - rng.integers(1, 3), 5))
    return sorted(rng.permutation(classes)[:count].tolist())
