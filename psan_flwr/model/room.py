"""One answer from several receivers that recorded the same movement."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.reading import AnyPath
from psan_flwr.errors import CaptureError, ModelError, SettingsError
from psan_flwr.log import LOG
from psan_flwr.model.classifier import Classifier, Prediction
from psan_flwr.text import find_name

_FLOOR = -10.0  # of a log-probability, so that no one receiver has a veto


def shared_classes(models: Sequence[Classifier]) -> list[str]:
    """Return the classes that all models know, and name those that only some do."""
    shared = [n for n in models[0].classes if all(find_name(n, m.classes) for m in models)]
    if len(shared) < 2:
        raise ModelError("These models have fewer than two classes in common.")
    if private := {n for model in models for n in model.classes if not find_name(n, shared)}:
        LOG.warning("Left out, since only some models know them: %s", ", ".join(sorted(private)))
    return shared


def as_votes(log_probabilities: Real) -> Real:
    """Return what a receiver adds to a room's answer, from the probabilities that it states."""
    return np.maximum(log_probabilities, _FLOOR)


def pooled(totals: Real, voters: ArrayLike) -> Real:
    """Return a room's probabilities (..., classes), from the sums of `voters` (...) votes."""
    probabilities: Real = softmax(totals / np.asarray(voters)[..., None], axis=-1)
    return probabilities


def pooled_by_name(answers: Sequence[dict[str, float]], classes: Sequence[str]) -> dict[str, float]:
    """Return `pooled` for receivers' stated probabilities, over `classes`."""
    table = np.array([[each[str(find_name(name, each))] for name in classes] for each in answers])
    totals = as_votes(np.log(table + 1e-300)).sum(axis=0)
    return dict(zip(classes, pooled(totals, len(answers)).tolist(), strict=True))


def predict_room(models: Sequence[Classifier], captures: Sequence[Capture | AnyPath]) -> Prediction:
    """Return one answer from each receiver's model and its capture of the same movement.

    An unusable capture is left out with a warning, unless all are.

    Returns
    -------
    Prediction
        Over the classes that all models know.
    """
    if len(models) != len(captures) or not models:
        raise SettingsError(f"{len(models)} models need as many captures, not {len(captures)}.")
    classes = shared_classes(models)
    answers, warnings = [], []
    for model, capture in zip(models, captures, strict=True):
        try:
            answer = model.predict(capture)
        except CaptureError as error:
            LOG.warning("Left out at %s: %s", model.receiver, error)
            warnings.append(f"{model.receiver}: {error}")
        else:
            answers.append(answer.probabilities)
            warnings += [f"{model.receiver}: its capture {each}" for each in answer.warnings]
    if not answers:
        raise CaptureError("None of the captures can be used.")
    return Prediction(pooled_by_name(answers, classes), tuple(warnings))
