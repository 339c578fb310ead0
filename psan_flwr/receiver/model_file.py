"""A model as a safetensors file, with all that is needed to use it."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.receiver import architecture

# The version stands for the network and the feature recipe too: a change to either needs a new one.
_FORMAT, _VERSION = "psan-model", 1
_KEY = "psan"  # one key, since safetensors writes several in a random order
_LONGEST_STEM = 200  # bytes


class ModelFileError(ValueError):
    """A file is not a model that this version can use."""


@dataclass(frozen=True)
class Model:
    """One receiver's gesture model."""

    receiver: str
    classes: tuple[str, ...]
    features: FeatureSpec
    weights: Real


def model_path(folder: Path, receiver: str) -> Path:
    """Give a receiver's file in `folder`. Characters that a path would act on are %-escaped."""
    stem = re.sub(
        r"[^\w .-]|^[ .-]", lambda m: "".join(f"%{b:02X}" for b in m[0].encode()), receiver
    )
    if len(stem.encode()) > _LONGEST_STEM:
        stem = f"{stem[:40]}~{hashlib.sha256(receiver.encode()).hexdigest()[:16]}"
    return folder / f"{stem}.safetensors"


def _checksum(weights: Real) -> str:
    return hashlib.sha256(weights.astype("<f4").tobytes()).hexdigest()


def save_model(model: Model, path: Path) -> None:
    """Write a model file. safetensors renames a finished file into place, so it is atomic."""
    classes = len(model.classes)
    parts = np.split(model.weights, np.cumsum(architecture.sizes(classes))[:-1])
    shapes = architecture.shapes(classes).items()
    arrays = {name: part.reshape(shape) for (name, shape), part in zip(shapes, parts, strict=True)}
    facts = {
        "format": _FORMAT,
        "version": _VERSION,
        "receiver": model.receiver,
        "classes": model.classes,
        "features": asdict(model.features),
        "sha256": _checksum(model.weights),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(arrays, path, {_KEY: json.dumps(facts)})
    path.chmod(0o644)  # it was written as a private temporary file


def load_model(path: Path) -> Model:
    """Read a model file."""
    if not path.is_file():
        raise ModelFileError(f"{path} is not a file. A run's models are in its models/ folder.")
    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {}).get(_KEY, "{}"))
            if facts.get("format") != _FORMAT:
                raise ModelFileError(f"{path} is a safetensors file, but not a psan-flwr model.")
            if facts["version"] > _VERSION:
                raise ModelFileError(f"{path} is from a newer psan-flwr; upgrade to open it.")
            classes = tuple(map(str, facts["classes"]))
            shapes = architecture.shapes(len(classes)).items()
            arrays = [file.get_tensor(name).reshape(shape) for name, shape in shapes]
        weights = np.concatenate(arrays, axis=None, dtype=np.float32)
        if _checksum(weights) != facts["sha256"]:
            raise ModelFileError(f"{path} is damaged: its weights don't match their checksum.")
        return Model(facts["receiver"], classes, FeatureSpec(**facts["features"]), weights)
    except ModelFileError:
        raise
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged, or is not a model file ({error}).") from error
