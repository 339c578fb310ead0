"""How a model does on labelled captures."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real

_FEWEST_TESTED = 5  # captures
_MOST_UNTESTED = 0.1  # of the captures: only classes this rare in all may lack a test capture


@dataclass(frozen=True)
class Score:
    """A model's results on captures with labels. Accuracies are from 0 to 1."""

    count: int
    accuracy: float
    balanced_accuracy: float
    """The mean over the classes that occur of the accuracy within each."""
    loss: float
    confusion: list[list[int]]
    """Counts, with a row for each true class and a column for each predicted one."""
    macro_f1: float
    """The mean of F1 over the classes that occur or are predicted."""

    def with_refused(self, refused: int) -> "Score":
        """Count captures that got no answer as wrong. The other figures are of the answered."""
        count = self.count + refused
        return replace(self, count=count, accuracy=self.accuracy * self.count / count)


def score(probabilities: Real, labels: NDArray[np.int64], shares: Real | None = None) -> Score:
    """Score `probabilities` (captures, classes). `shares` (classes,) weigh the accuracy."""
    count, classes = probabilities.shape
    predicted = probabilities.argmax(axis=1)
    confusion = np.zeros((classes, classes), int)
    np.add.at(confusion, (labels, predicted), 1)
    totals = confusion.sum(axis=1)
    either = totals + confusion.sum(axis=0)
    return Score(
        count,
        float(np.average(predicted == labels, weights=None if shares is None else shares[labels])),
        float(np.mean(confusion.diagonal()[totals > 0] / totals[totals > 0])),
        float(-np.log(probabilities[np.arange(count), labels] + 1e-12).mean()),
        confusion.tolist(),
        float(np.mean(2 * confusion.diagonal()[either > 0] / either[either > 0])),
    )


def shortfall(tested: Counter[str], labelled: Counter[str]) -> str:
    """Say why the `tested` captures give no accuracy for the `labelled` ones, or return ""."""
    untested = sorted(labelled.keys() - tested.keys())
    if not tested:
        return "none of its labelled captures is in the test split"
    if sum(labelled[name] for name in untested) > _MOST_UNTESTED * labelled.total():
        return f"it has no test capture of {', '.join(map(repr, untested))}"
    if tested.total() < _FEWEST_TESTED:
        return f"it needs {_FEWEST_TESTED} test captures, and has {tested.total()}"
    return ""
