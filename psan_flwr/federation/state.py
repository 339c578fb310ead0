"""All that the server knows after a round, and the checkpoint file that holds it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from flwr.app import MetricRecordValues
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from psan_flwr.algorithm.distances import Real
from psan_flwr.federation.arrays import Layout, Slot
from psan_flwr.federation.messages import LOG, FederationError, Role

_FORMAT, _VERSION = "psan-checkpoint", 1

Stage = Literal["train", "evaluate", "other-distance"]


@dataclass(frozen=True)
class Report:
    """The metrics that one client returned in one round."""

    round: int
    stage: Stage
    client: str
    role: Role
    metrics: dict[str, MetricRecordValues]


@dataclass
class Federation:
    """A federation, keyed by client name throughout."""

    layout: Layout
    settings: dict[str, Any]
    """What a resumed run must agree on."""
    shared: Real
    """(d,) the averaged model. It stops changing when the warm-up ends."""
    models: Real
    """(K, d) the last model of each source that has trained since the warm-up."""
    sources: list[str] = field(default_factory=list)
    """The sorted names of those K sources."""
    semantics: dict[str, Real] = field(default_factory=dict)
    """The vector of every source that ever answered."""
    round: int = 0
    history: list[Report] = field(default_factory=list)

    def model_of(self, source: str) -> Real:
        """Give a source's own model, or the shared one until it has its own."""
        return self.models[self.sources.index(source)] if source in self.sources else self.shared

    def keep(self, returned: Mapping[str, Real]) -> None:
        """Store the models that sources returned. Sources that sat out keep theirs."""
        if not returned.keys() <= set(self.sources):
            latest = dict(zip(self.sources, self.models, strict=True)) | dict(returned)
            self.sources = sorted(latest)
            self.models = np.stack([latest[name] for name in self.sources])
            return
        for row, name in enumerate(self.sources):
            if name in returned:
                self.models[row] = returned[name]


def save_checkpoint(federation: Federation, path: Path) -> None:
    """Write a checkpoint. safetensors renames a finished file into place, so it is atomic."""
    described = sorted(federation.semantics)
    facts = {
        "layout": [asdict(slot) for slot in federation.layout.slots],
        "settings": federation.settings,
        "sources": federation.sources,
        "described": described,
        "round": federation.round,
    }
    history = json.dumps([vars(report) for report in federation.history])
    arrays: dict[str, Any] = {
        "shared": federation.shared,
        "models": federation.models,
        "semantics": np.array([federation.semantics[name] for name in described]),
        "history": np.frombuffer(history.encode(), np.uint8),  # too long for the header
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(
        arrays, path, {"format": _FORMAT, "version": str(_VERSION), "facts": json.dumps(facts)}
    )


def load_checkpoint(path: Path) -> Federation:
    """Read a checkpoint."""
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != _FORMAT:
                raise FederationError(f"{path} is not a pSAN checkpoint.")
            if int(header["version"]) > _VERSION:
                raise FederationError(f"{path} is from a newer psan-flwr; upgrade to open it.")
            facts = json.loads(header["facts"])
            slots = (Slot(s["name"], tuple(s["shape"]), s["dtype"]) for s in facts["layout"])
            return Federation(
                Layout(tuple(slots)),
                facts["settings"],
                file.get_tensor("shared"),
                file.get_tensor("models"),
                facts["sources"],
                dict(zip(facts["described"], file.get_tensor("semantics"), strict=True)),
                facts["round"],
                [Report(**row) for row in json.loads(file.get_tensor("history").tobytes())],
            )
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise FederationError(f"The checkpoint {path} can't be read: {error}") from error


def resume(path: Path, layout: Layout, settings: Mapping[str, Any]) -> Federation:
    """Read a checkpoint to carry on from, if it has these arrays and settings."""
    federation = load_checkpoint(path)
    check_same_settings(
        federation.settings | {"arrays": federation.layout}, {**settings, "arrays": layout}
    )
    LOG.info("Resuming after round %d", federation.round)
    return federation


def load_finished(path: Path) -> Federation:
    """Read the checkpoint of a run that has ended, to serve from. Its history is left out."""
    federation = load_checkpoint(path)
    if federation.round < federation.settings["num_rounds"]:
        raise FederationError(
            f"{path} stops at round {federation.round} of "
            f"{federation.settings['num_rounds']}. Resume that run first."
        )
    federation.history = []
    return federation


def check_same_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Refuse to resume under other settings, and name each one."""
    changes = {
        key: f"\n  {key} was {stored[key]!r} and is now {current.get(key)!r}"
        for key in stored  # a key that a later release adds has a default that changes nothing
        if stored[key] != current.get(key)
    }
    if changes:
        raise FederationError("Can't resume with other settings:" + "".join(changes.values()))
