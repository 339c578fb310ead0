"""The file that holds a federation, and the rules for carrying on from it.

Version 2 adds a checksum of the whole file. Version 3 adds masks, the arrays that travel beside the
model, the attributes of a user's strategy, and how the sources share. Version 4 has the
algorithm's and the strategy's `state_dict` in place of those attributes.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array

from psan_flwr import storage
from psan_flwr.algorithm.averaging import Algorithm
from psan_flwr.algorithm.models import Models
from psan_flwr.errors import FederationError
from psan_flwr.federation.arrays import ArrayLayout, Slot
from psan_flwr.federation.metrics import Report
from psan_flwr.federation.state import Federation
from psan_flwr.federation.strategy_state import ARRAY_PREFIX, StrategyState

_FORMAT, _VERSION = "psan-checkpoint", 4
_CONFIG = "train_config"


def config_setting(key: str) -> str:
    """Return the name under which a key of the train config is among a federation's settings."""
    return f"{_CONFIG}[{key!r}]"


def save_checkpoint(federation: Federation, path: Path) -> None:
    """Write a checkpoint, whole or not at all."""
    models, strategy = federation.models, federation.strategy_state
    described = sorted(models.vectors)
    facts = {
        "layout": [asdict(slot) for slot in federation.layout.slots],
        "settings": federation.settings,
        "sources": models.sources,
        "described": described,
        "round": federation.round,
        "algorithm": federation.algorithm_state,
        "strategy": {key: value for key, value in vars(strategy).items() if key != "arrays"},
    }
    history = json.dumps([vars(report) for report in federation.history])
    arrays: storage.Arrays = {
        "shared": models.shared,
        "models": models.personal,
        "semantics": np.array([models.vectors[name] for name in described]),
        "history": np.frombuffer(history.encode(), np.uint8),  # too long for the header
        **{f"constants/{n}": array.numpy() for n, array in federation.layout.constants.items()},
        **{f"extras/{name}": array.numpy() for name, array in federation.extras.items()},
        **strategy.arrays,
    }
    header = {
        "format": _FORMAT,
        "version": str(_VERSION),
        "facts": json.dumps({"seal": storage.BLANK_CHECKSUM, **facts}),
    }
    storage.write_file(path, storage.with_checksum(arrays, header))


def load_checkpoint(path: Path) -> Federation:
    """Read a checkpoint of any version so far."""
    try:
        data = path.read_bytes()
        arrays, header = storage.unpack(data)
        if header.get("format") != _FORMAT:
            raise FederationError(f"{path} is not a pSAN checkpoint.")
        storage.check_not_newer(path, int(header["version"]), _VERSION, FederationError)
        facts = json.loads(header["facts"])
        if (header["version"] != "1" or "seal" in facts) and not storage.is_intact(data):
            raise ValueError("it is damaged, and doesn't match its checksum")
        if not all(np.isfinite(array).all() for array in (arrays["shared"], arrays["models"])):
            raise ValueError("its models are not finite")
        slots = (Slot(s["name"], tuple(s["shape"]), s["dtype"]) for s in facts["layout"])
        vectors = dict(zip(facts["described"], arrays["semantics"], strict=True))
        strategy = facts.get("strategy", {"attributes": facts.get("memory", {})})
        its_arrays = {name: each for name, each in arrays.items() if name.startswith(ARRAY_PREFIX)}
        findings = {key: facts[key] for key in ("width", "suspects") if key in facts}
        return Federation(
            ArrayLayout(tuple(slots), _under("constants/", arrays)),
            facts["settings"],
            Models(arrays["shared"], arrays["models"], tuple(facts["sources"]), vectors),
            facts["round"],
            tuple(Report(**row) for row in json.loads(arrays["history"].tobytes())),
            _under("extras/", arrays),
            facts.get("algorithm", findings),
            StrategyState(arrays=its_arrays, **strategy),
        )
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise FederationError(f"The checkpoint {path} can't be read: {error}") from error


def _under(prefix: str, arrays: storage.Arrays) -> dict[str, Array]:
    names = sorted(name for name in arrays if name.startswith(prefix))
    return {name.removeprefix(prefix): Array(arrays[name]) for name in names}


def resumed(federation: Federation, new: Federation, algorithm: Algorithm) -> Federation:
    """Return a stored federation to continue from, if it has a `new` one's arrays and settings.

    It may be given more rounds.
    """
    stored, settings = dict(federation.settings), dict(new.settings)
    if settings["num_rounds"] >= stored["num_rounds"]:
        renewed = algorithm.resume(stored, federation.round)
        renewed["num_rounds"] = settings["num_rounds"]
        stored, settings = stored | renewed, settings | renewed
    added = {key: None for key in settings if key.startswith(_CONFIG) and key not in stored}
    shapes, now = federation.layout.shapes, new.layout.shapes
    is_covered = not now or shapes.items() <= now.items()  # clients may return only some layers
    check_same_settings(
        stored | added | ({} if is_covered else {"arrays": shapes}), settings | {"arrays": now}
    )
    return replace(federation, settings=stored)


def check_same_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Refuse to resume under other settings, and name each one."""
    changes = [
        f"\n  {key} was {stored[key]!r} and is now {current.get(key)!r}"
        for key in stored  # a key that a later release adds has a default that changes nothing
        if stored[key] != current.get(key)
    ]
    if changes:
        raise FederationError("Can't resume with other settings:" + "".join(changes))
