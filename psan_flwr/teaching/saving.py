"""Replacing a receiver's model file without losing the demonstrations in it."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.errors import ModelError
from psan_flwr.log import LOG
from psan_flwr.model import model_file
from psan_flwr.seeds import seeded
from psan_flwr.storage import write_file
from psan_flwr.teaching.demonstrations import with_demonstrations
from psan_flwr.teaching.fine_tuning import teach
from psan_flwr.teaching.references import Recut
from psan_flwr.trained.loading import demonstrations_in
from psan_flwr.trained.model import Model
from psan_flwr.training.devices import Device


def keep(model: Model, folder: Path, unlabelled: Real, device: Device, recut: Recut) -> None:
    """Teach a receiver's new model any earlier demonstrations, and save it unless it diverged."""
    if len(unlabelled) > 1 and np.ptp(model.log_probabilities(unlabelled), axis=0).max() < 1e-6:
        raise ModelError(
            "its model gives every capture the same answer, so training has diverged; lower the "
            "learning-rate"
        )
    path = model_file.model_path(folder, model.receiver)
    if model_file.holds(path, model_file.DEMONSTRATIONS):
        model = _with_earlier_demonstrations(model, path, unlabelled, device, recut)
    model.save(path)


def _with_earlier_demonstrations(
    model: Model, path: Path, unlabelled: Real, device: Device, recut: Recut
) -> Model:
    arrays, facts = model_file.read(path)
    features = facts["recipe"], facts.get("recipe-code", ""), FeatureSpec(**facts["features"])
    if features != (model.recipe.name, model.recipe.code, model.spec):
        _set_aside(path, model, "has other features than")
        return model
    earlier = [d for d in demonstrations_in(arrays, facts) if not model.was_taught(d.features)]
    if not earlier:
        return model
    rng, still = seeded("keep", model.receiver), tuple({*model.still, *facts.get("still", ())})
    shown = with_demonstrations(model, earlier, rng)
    shown = replace(shown, other=facts["other"] or shown.other, still=tuple(sorted(still)))
    tuning = teach(shown, unlabelled, rng, device, len(model.classes), recut=recut)
    if tuning.declined:
        _set_aside(path, model, "has too few captures to learn the demonstrations of")
        return model
    return tuning.model


def replace_model(model: Model, path: Path) -> Path | None:
    """Save a model in one step. Return the name under which the one that was there is kept."""
    kept = _copy_beside(path, "before") if path.exists() else None
    model.save(path)
    return kept


def _copy_beside(path: Path, kind: str) -> Path:
    content = path.read_bytes()
    kept = path.with_stem(f"{path.stem}.{kind}-{hashlib.sha256(content).hexdigest()[:8]}")
    write_file(kept, content)
    kept.chmod(path.stat().st_mode)
    return kept


def _set_aside(path: Path, model: Model, cause: str) -> None:
    kept = _copy_beside(path, "taught")
    LOG.warning(
        "The new model of %s %s the taught one, which is now %s. Run `psan teach` on the new one.",
        model.receiver,
        cause,
        kept,
    )
