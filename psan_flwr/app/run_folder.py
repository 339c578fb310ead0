"""A run's folder, and its `run.json`, which resuming and serving start from."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import AliasChoices, Field, ValidationError

from psan_flwr.app.protocol import Job
from psan_flwr.app.rooms import TimeAlignment
from psan_flwr.app.settings import DEFAULTS, Settings, Use, use_of, without_switched_off
from psan_flwr.app.tasks import user_code_of
from psan_flwr.code_digest import has_changed, is_comparable
from psan_flwr.errors import DataError, SettingsError, StorageError
from psan_flwr.federation.checkpoint import check_same_settings, config_setting
from psan_flwr.federation.state import Federation
from psan_flwr.log import LOG
from psan_flwr.methods.registry import open_method, training_of
from psan_flwr.report.files import RUN, STUDY, read_json, write_json
from psan_flwr.seeds import stable_hash
from psan_flwr.storage import locked
from psan_flwr.text import find_name, items
from psan_flwr.user_code import USER_CODE_KEYS, is_user_code

CHECKPOINT = "checkpoint.safetensors"
OUTPUTS = Path("outputs")
RUN_ID = "run-id"  # in the train config, by which it gets into the checkpoint

_EARLIER_DEFAULTS = {
    "recipe": 1,
    "method": "psan",
    "context-widths": "",
    "split": "random",
    "in-turn": False,
    "link-receivers": False,
    "self-training": False,
    "labels-per-class": 3,
    "warmup": 0.67,
}
RELEASED_DEFAULTS = DEFAULTS | _EARLIER_DEFAULTS
"""The value of each key in a stored run that was made before that key existed."""


class RunRecord(Job):
    """A job, and what it was made from. Version 1 stored only the job."""

    fingerprints: dict[str, str] = Field(default_factory=dict)
    """Of each receiver's data."""
    sizes: dict[str, int] = Field(default_factory=dict)
    """How many captures each had."""
    trained_on: tuple[int, ...] = ()
    """The IDs of all captures whose labels went into a model."""
    sketches: dict[str, list[str]] = Field(default_factory=dict)
    """Of each source's files."""
    time_alignment: TimeAlignment = Field(
        default=TimeAlignment(), validation_alias=AliasChoices("time_alignment", "ties")
    )
    code: dict[str, str] = Field(default_factory=dict)
    """A digest of each piece of the user's own code."""

    def identified(self) -> "RunRecord":
        """Give a new run its id."""
        settings = {
            k: v for k, v in self.settings.model_dump().items() if use_of(k) != Use.OPERATING
        }
        identity = stable_hash(settings, self.plan.model_dump(), self.fingerprints)
        return self.model_copy(update={"id": f"{identity:016x}"})

    def check_owns(self, federation: Federation, path: Path) -> None:
        """Refuse the checkpoint of another run."""
        stored = federation.settings
        if (
            stored.get(config_setting(RUN_ID)) != (repr(self.id) if self.id else None)
            or stored["seed"] != self.settings.seed
            or not federation.models.vectors.keys() <= {*self.plan.sources, *self.plan.targets}
        ):
            raise StorageError(f"{path} is the checkpoint of another run than the {RUN} beside it.")


def resuming_command(overrides: Mapping[str, object]) -> str:
    """Return the command that carries a deployed run on, and delivers its models again."""
    keys = dict(overrides) if overrides.get("from-run") else {**overrides, "resume": True}
    if overrides.get("from-run"):  # which trained nothing, and begins anew
        keys.pop("output-dir", None)
    pairs = (line.replace(" = ", "=", 1) for line in sorted(tomli_w.dumps(keys).splitlines()))
    return f"docker compose run --rm submit -c {shlex.quote(' '.join(pairs))}"


def dated_folder() -> Path:
    """Name a folder under `outputs/` after this second."""
    return OUTPUTS / datetime.now().strftime("%Y-%m-%d_%H-%M-%S")


def new_dated_folder(suffix: str = "") -> Path:
    """Create a folder under `outputs/` that nothing else has used."""
    stamp = dated_folder().name + suffix
    for attempt in count(1):
        folder = OUTPUTS.absolute() / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        with suppress(FileExistsError):
            OUTPUTS.mkdir(exist_ok=True)
            folder.mkdir()
            break
        if not OUTPUTS.is_dir():
            raise SettingsError(f"{OUTPUTS.absolute()} is not a folder. Set output-dir.")
    return folder


@contextmanager
def claimed(output_dir: str, suffix: str = "") -> Iterator[Path]:
    """Lock the output folder, or a new dated one. A new folder that stays empty is removed."""
    if output_dir and Path(output_dir).exists() and not Path(output_dir).is_dir():
        raise SettingsError(f"output-dir is not a folder: {output_dir}")
    is_new = not output_dir or not Path(output_dir).exists()
    try:
        folder = Path(output_dir or new_dated_folder(suffix))
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"{error.filename} can't be made: {error.strerror}.") from error
    with locked(folder, f"{folder} is in use by another run. Wait, or choose another output-dir."):
        try:
            yield folder
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()


def holds_work(folder: Path) -> bool:
    """Return whether a folder holds results. A run that failed in round 1 leaves none."""
    patterns = (
        CHECKPOINT,
        "receivers.csv",
        "models/*",
        "runs/*",
        "*/runs/*/*/receivers.csv",
        "*/*/runs/*/*/receivers.csv",
    )
    return any(any(folder.glob(pattern)) for pattern in patterns)


def check_unchanged(stored: Mapping[str, Any], current: Settings) -> None:
    """Refuse to resume under settings that would give other models."""
    kept = {
        key: value
        for key, value in {**RELEASED_DEFAULTS, **stored}.items()
        if use_of(key) != Use.OPERATING
    }
    check_same_settings(dict.fromkeys(current.model_extra or ()) | kept, current.model_dump())


def kept_defaults(stored: Mapping[str, Any], overrides: Collection[str]) -> dict[str, Any]:
    """Return a stored run's values for the keys whose defaults have changed since, unless set."""
    values = {key: {**RELEASED_DEFAULTS, **stored}[key] for key in _EARLIER_DEFAULTS}
    return {
        key: value
        for key, value in values.items()
        if key not in overrides and not is_user_code(value)
    }


def check_same_code(stored: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Refuse to resume if the user's own code has changed."""
    if unknown := [
        name for name in now.keys() & stored.keys() if not is_comparable(stored[name], now[name])
    ]:
        LOG.warning(
            "An earlier release began this, so %s can't be checked", ", ".join(sorted(unknown))
        )
    if changed := [name for name in now if has_changed(stored.get(name, ""), now[name])]:
        raise SettingsError(
            f"The code of {', '.join(changed)} has changed since this began. Restore it, or start "
            "again in another output-dir."
        )


def check_same_data(stored: Mapping[str, str], now: Mapping[str, str], is_all: bool) -> None:
    """Refuse to resume with other data. If `is_all`, the set of receivers must be the same too."""
    if not stored:
        LOG.warning(
            "An earlier release began this, so it can't be checked that the data is the same"
        )
        return
    names = stored.keys() | now.keys() if is_all else stored.keys() & now.keys()
    if changed := sorted(name for name in names if stored.get(name) != now.get(name)):
        raise DataError(
            f"The data of {', '.join(changed)} has changed since this began: its files, labels or "
            "times have another fingerprint. Restore it, or start again in another output-dir."
        )


def save_run(run: RunRecord) -> None:
    """Record a run in its output folder."""
    folder = Path(run.settings.output_dir)
    (folder / STUDY).unlink(missing_ok=True)  # of a study that failed before its first result
    write_json(folder / RUN, run.model_dump(mode="json"))


def load_run(folder: Path) -> RunRecord:
    """Read the record of an earlier run."""
    try:
        stored = read_json(folder / RUN, "settings")
        stored["settings"] = RELEASED_DEFAULTS | stored["settings"]
        return RunRecord.model_validate_json(json.dumps(stored))
    except ValidationError as error:
        raise StorageError(f"{folder / RUN} is damaged: {error.errors()[0]['msg']}") from error


def earlier_run(settings: Settings, overrides: Mapping[str, object]) -> RunRecord | None:
    """Return the run to carry on or to serve from, under these settings, or None for a new one."""
    folder = Path(settings.output_dir)
    has_work = bool(settings.output_dir) and holds_work(folder)
    if settings.resume and has_work:
        stored = load_run(folder)
        settings = settings.changed(kept_defaults(stored.settings.model_dump(), overrides))
        rounds = max(stored.settings.num_server_rounds, settings.num_server_rounds)
        check_unchanged(stored.settings.model_dump() | {"num-server-rounds": rounds}, settings)
        check_same_code(stored.code, user_code_of(settings))
        return stored.model_copy(update={"settings": settings})
    if has_work:
        raise SettingsError(
            f"{folder} already holds a run. Choose another output-dir, or set resume=true to "
            "resume it."
        )
    return _served(load_run(Path(settings.from_run)), overrides) if settings.from_run else None


def _served(stored: RunRecord, overrides: Mapping[str, object]) -> RunRecord:
    """Apply the user's overrides to the settings of the run that `from-run` names."""
    fresh = {key: DEFAULTS[key] for key in ("output-dir", "resume", "targets", "wait-for")}
    settings = stored.settings.changed({**fresh, **overrides, "preset": stored.settings.preset})
    settings = without_switched_off(settings, overrides)
    before, after = stored.settings.model_dump(), settings.model_dump()
    for key in USER_CODE_KEYS:
        if is_user_code(before[key]) and overrides.get(key) != before[key]:
            raise SettingsError(
                "That run used custom code, which is imported only if you name it. Set "
                f'{key}="{before[key]}" if you trust that code.'
            )
    changed = [key for key in after if after[key] != before.get(key)]
    if open_method(settings.method).trained_as:  # so its parameters play no part in the training
        changed = [key for key in changed if key in DEFAULTS]
    if clashes := [key for key in changed if use_of(key) == Use.TRAINING]:
        raise SettingsError(f"from-run trains nothing, so it can't change {', '.join(clashes)}.")
    if clashes := [key for key in changed if use_of(key) == Use.SPLIT]:
        raise SettingsError(
            f"from-run can't change {', '.join(clashes)}: that would change the split, and could "
            "score captures that were trained on."
        )
    check_same_code(stored.code, user_code_of(settings))
    trained = stored.settings.method
    if stored.method.learners == "everyone":
        raise SettingsError(
            f'A run of method="{trained}" has no model for a new target. Use another run.'
        )
    if training_of(settings.method) != training_of(trained):
        raise SettingsError(f"That run was trained for {trained}, not for {settings.method}.")
    if sources := [
        name for name in items(settings.targets) if find_name(name, stored.plan.sources)
    ]:
        raise SettingsError(
            f"targets names {', '.join(sources)}, which was a source of that run. To deliver its "
            "model again, repeat that run with its output-dir and resume=true."
        )
    return stored.model_copy(update={"settings": settings, "grown": {}})
