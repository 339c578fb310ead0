"""A model's safetensors file: arrays, and facts as JSON.

Version 2 adds the recipe, the network's name, the radio and what the model was taught, and has a
checksum of the whole file where version 1 had one of the weights. Version 3 adds the receiver's
scale, the still classes, where demonstrations came from, and a user's recipe. Version 4 adds the
captures that a federation trained on, a probe of the network, and a novelty detector. Version 5
adds the detector's spectrograms and counterexamples.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from psan_flwr import storage
from psan_flwr.errors import ModelError
from psan_flwr.model.cnn import Cnn
from psan_flwr.storage import Arrays
from psan_flwr.text import as_file_stem, find_name

_FORMAT, _VERSION = "psan-model", 5
_KEY = "psan"  # one key, since safetensors writes several in a random order
# What it was taught from, under names that no layer has.
OURS = "psan/"
DEMONSTRATIONS, STREAMED, TRAINED_ON = "psan/shown", "psan/heard", "psan/trained-on"
LIMITS = "psan/seen-limits"
REFERENCES, COUNTEREXAMPLES = (
    [f"psan/{kind}{part}" for part in ("", "-profiles", "-images", "-logits")]
    for kind in ("seen", "rejected")
)
_LARGEST = 2**31  # bytes


def model_path(folder: Path, receiver: str) -> Path:
    """Return a receiver's file in `folder`."""
    return folder / f"{as_file_stem(receiver)}.safetensors"


def write(path: Path, arrays: Arrays, facts: dict[str, Any]) -> None:
    """Write a model file, whole or not at all."""
    facts = {"seal": storage.BLANK_CHECKSUM, "format": _FORMAT, "version": _VERSION, **facts}
    storage.write_file(path, storage.with_checksum(arrays, {_KEY: json.dumps(facts)}))


def read(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """Read a model file of any version so far, and return it as the newest would hold it."""
    if not path.is_file():
        raise ModelError(f"{path} is not a model file. A run's models are in its models/ folder.")
    if path.stat().st_size > _LARGEST:
        raise ModelError(f"{path} is not a model file: the limit for one is {_LARGEST >> 30} GiB.")
    try:
        with safe_open(path, "numpy") as file:  # which reads the header alone
            facts = json.loads((file.metadata() or {}).get(_KEY, "{}"))
        if facts.get("format") != _FORMAT:
            raise ModelError(f"{path} is a safetensors file, but not a psan-flwr model.")
        arrays, header = storage.unpack(data := path.read_bytes())
        facts = json.loads(header[_KEY])  # of these very bytes, should the file have been replaced
        storage.check_not_newer(path, facts["version"], _VERSION, ModelError)
        if facts["version"] == 1 and "seal" not in facts:
            is_intact = _weights_checksum(arrays, len(facts["classes"])) == facts["sha256"]
            facts |= {"recipe": 1, "network": "cnn"}
        else:
            is_intact = storage.is_intact(data)
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror or error}.") from error
    except (AttributeError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise ModelError(f"{path} is damaged, or is not a model file ({error}).") from error
    if not is_intact:
        raise ModelError(f"{path} is damaged: it doesn't match its checksum.")
    if facts["version"] < 3:
        facts |= {"inherited": facts["classes"], "lessons": [""] * len(facts.get("shown", ()))}
        facts["other"] = facts.get("other") or find_name("other", facts["classes"])
    return arrays, facts


def holds(path: Path, array: str) -> bool:
    """Return whether `path` is a sound model file with this array, such as `DEMONSTRATIONS`."""
    try:
        return array in read(path)[0]
    except ModelError:
        return False


def _weights_checksum(arrays: Arrays, classes: int) -> str:
    weights = np.concatenate([arrays[name] for name in Cnn(classes).shapes], axis=None)
    return hashlib.sha256(weights.astype("<f4").tobytes()).hexdigest()
