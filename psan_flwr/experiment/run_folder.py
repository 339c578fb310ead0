"""A run's folder, and its `run.json`: the job, which resuming and serving start from."""

import json
from collections.abc import Mapping
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from psan_flwr.experiment.methods import METHODS
from psan_flwr.experiment.plan import Job
from psan_flwr.experiment.settings import DEFAULTS, PRESETS, Settings, SettingsError, overrides
from psan_flwr.federation.state import check_same_settings
from psan_flwr.report.files import RUN, STUDY, read_json, write_json

CHECKPOINT = "checkpoint.safetensors"
OUTPUTS = Path("outputs")

# These change where and how patiently a run works, and never a model.
_OPERATING = {
    "output-dir",
    "resume",
    "data-dir",
    "device",
    "evaluate-every",
    "wait-for",
    "connect-timeout",
    "round-timeout",
    "min-replies",
}
# The stored models and semantics were made with these.
_SETTLED = {
    "seed",
    "signal",
    "packet-rate",
    "feature-seconds",
    "semantics",
    "num-server-rounds",
    "local-epochs",
    "learning-rate",
    "batch-size",
    "augment",
    "warmup",
    "self-weight",
    "sigma",
    "mixing-step",
}


def new_dated_folder(suffix: str = "") -> Path:
    """Create a folder under `outputs/` that nothing else has used."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S") + suffix
    for attempt in count(1):
        folder = OUTPUTS.absolute() / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def check_unused(folder: Path, advice: str) -> None:
    """Refuse a folder that holds results."""
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"output-dir is not a folder: {folder}")
    if any(
        (folder / name).exists() for name in (RUN, STUDY, CHECKPOINT, "receivers.csv", "models")
    ):
        raise SettingsError(f"{folder} already holds a run. {advice}")


def check_unchanged(stored: Mapping[str, Any], current: Settings) -> None:
    """Refuse to carry on under settings that would give other models."""
    kept = {key: value for key, value in stored.items() if key not in _OPERATING}
    check_same_settings(kept, current.model_dump())


def save_job(job: Job) -> None:
    """Record the job in its output folder."""
    write_json(Path(job.settings.output_dir) / RUN, job.model_dump(mode="json"))


def load_job(folder: Path) -> Job:
    """Read the job of an earlier run."""
    try:
        return Job.model_validate_json(json.dumps(read_json(folder / RUN)))
    except ValidationError as error:
        raise SettingsError(f"{folder / RUN} is damaged: {error.errors()[0]['msg']}") from error


def resumed_job(settings: Settings) -> Job | None:
    """Give the job to carry on with, or None if this is a new run in a folder that is free."""
    folder = Path(settings.output_dir)
    if settings.resume and (folder / RUN).exists():
        stored = load_job(folder)
        check_unchanged(stored.settings.model_dump(), settings)
        return Job(settings=settings, plan=stored.plan)
    if settings.output_dir:
        check_unused(folder, "Choose another output-dir, or set resume=true to carry it on.")
    return None


def serving_job(settings: Settings) -> Job:
    """Give the job that `from-run` names, with the keys that this run sets laid over it."""
    stored = load_job(Path(settings.from_run))
    before, preset = stored.settings.model_dump(), PRESETS[settings.preset]
    changes = {key: value for key, value in overrides(settings).items() if value != preset.get(key)}
    if clashes := [key for key in changes if key in _SETTLED and changes[key] != before[key]]:
        raise SettingsError(f"from-run trains nothing, so it can't change {', '.join(clashes)}.")
    fresh = {key: DEFAULTS[key] for key in ("output-dir", "resume", "targets", "wait-for")}
    merged = stored.settings.changed(fresh | changes)
    training = METHODS[stored.settings.method].training
    if training == "local":
        raise SettingsError('A run of method="local" has nothing to give a target.')
    if METHODS[merged.method].training != training:
        raise SettingsError(f"That run was trained for {training}, not for {merged.method}.")
    return Job(settings=merged, plan=stored.plan)
