"""Putting a delivered model in the place of the last, without losing what that one was shown."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from psan_flwr.errors import ModelError
from psan_flwr.log import LOG
from psan_flwr.model import model_file
from psan_flwr.model.model import Model
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.seeds import seeded
from psan_flwr.storage import write_file
from psan_flwr.teaching import lesson as teaching
from psan_flwr.training.devices import select_device


def keep(model: Model, folder: Path, receiver: Receiver) -> None:
    """Save a receiver's new model, unless it is useless, after teaching it earlier lessons."""
    sample = receiver.local_data.sample.spectrograms
    if len(sample) > 1 and np.ptp(model.log_probabilities(sample), axis=0).max() < 1e-6:
        raise ModelError(
            "its model gives every capture the same answer, so training has diverged; lower the "
            "learning-rate"
        )
    path = model_file.model_path(folder, model.receiver)
    if model_file.holds(path, model_file.SHOWN):
        model = _with_earlier_lessons(model, path, receiver)
    model.save(path)


def _with_earlier_lessons(model: Model, path: Path, receiver: Receiver) -> Model:
    arrays, facts = model_file.read(path)
    if (facts["recipe"], facts["features"]) != (model.recipe, asdict(model.spec)):
        content = path.read_bytes()
        kept = path.with_stem(f"{path.stem}.taught-{hashlib.sha256(content).hexdigest()[:8]}")
        write_file(kept, content)
        LOG.warning(
            "The new model of %s has other features than the taught one, which is now %s. Run "
            "`psan teach` on the new one.",
            model.receiver,
            kept,
        )
        return model
    earlier = [
        (spectrogram, facts["classes"][label])
        for spectrogram, label in zip(arrays[model_file.SHOWN], facts["shown"], strict=True)
        if not model.shown.holds(spectrogram)
    ]
    if not earlier:
        return model
    rng = seeded("keep", model.receiver)
    shown = teaching.with_demonstrations(replace(model, other=facts["other"]), earlier, rng)
    unlabelled = receiver.local_data.sample.spectrograms
    device = select_device(receiver.task.device)
    return teaching.teach(shown, unlabelled, rng, device, len(model.classes)).model
