"""Studies: every method under every seed, optionally for each value of some settings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from psan_flwr.app import run_folder
from psan_flwr.app.settings import DEFAULTS, Settings, parse_settings, with_absolute_paths
from psan_flwr.app.strategies import Watcher
from psan_flwr.app.tasks import user_code_of
from psan_flwr.app.unused_settings import warn_of_unused_settings
from psan_flwr.data.cache import own_cache, own_cache_folder
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.digests import fingerprint
from psan_flwr.errors import DataError, FederationError, SettingsError
from psan_flwr.log import FLOWER_LOG, LOG, WarnOnce
from psan_flwr.methods.method import as_key
from psan_flwr.methods.params import unpack_params
from psan_flwr.methods.registry import METHODS, label_of, training_of
from psan_flwr.report import files
from psan_flwr.runs.training_task import Texts, Work
from psan_flwr.runs.workers import execute
from psan_flwr.storage import write_file
from psan_flwr.user_code import is_user_code, provided

_MOST_SEEDS, _MOST_VARIED = 10_000, 2
_NEVER_VARIED = ("seed", "method", "output-dir", "resume", "from-run")


@dataclass(frozen=True)
class Study:
    """What to run."""

    overrides: Mapping[str, object]
    seeds: int
    """How many, from the key `seed` on."""
    methods: Sequence[str]
    """Among them, "all" stands for every built-in one that this data allows."""
    grid: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """The values of each key that it varies."""

    @property
    def names(self) -> list[str]:
        """The methods one by one."""
        names = (each for name in self.methods for each in (METHODS if name == "all" else [name]))
        return list(dict.fromkeys(names))

    @property
    def labels(self) -> list[str]:
        """What the tables call those methods."""
        return [label_of(name) if is_user_code(name) else name for name in self.names]


@dataclass
class _Part:
    """The runs with one value of each varied key, or all runs. Each part is a study's folder."""

    overrides: dict[str, object]
    settings: Settings
    fingerprints: dict[str, str]
    folder: Path = Path()


def run_study(
    study: Study,
    workers: int | None = None,
    address: str | None = None,
    on_round: Watcher | None = None,
) -> Path:
    """Run what is not yet done of a study, and return its folder.

    A run that fails is recorded, and the others go on. The study fails only if none finishes.
    """
    _check(study)
    grid_keys = {as_key(key): values for key, values in study.grid.items()}
    study = replace(study, overrides=unpack_params(study.overrides), grid=grid_keys)
    study = _as_stored(study)
    parts, methods = _parts(study, is_remote=bool(address)), study.names
    settings = parts[0].settings
    code: dict[str, str] = {}
    for each in [p.settings for p in parts] + [settings.changed({"method": m}) for m in methods]:
        code |= user_code_of(each)
    seeds = list(range(settings.seed, settings.seed + study.seeds))
    grid = {
        key: list(dict.fromkeys(p.settings.model_dump()[key] for p in parts)) for key in study.grid
    }
    design = {"seeds": seeds, "methods": methods, "code": code, "grid": grid, **_identity(parts[0])}
    with run_folder.claimed(settings.output_dir, "_study") as folder, own_cache():
        _open(folder, parts, design)
        due = [
            (part, seed, group)
            for part in parts
            for seed in seeds
            for group in _due(part, seed, methods)
        ]
        total = len(parts) * len(seeds) * len(methods)
        finished, warnings = total - sum(len(group) for *_, group in due), WarnOnce()
        FLOWER_LOG.info("%d of %d runs done. Writing to %s", finished, total, folder)
        if not settings.output_dir:
            FLOWER_LOG.info("To continue it later, give that folder as output-dir")
        optional, cache = set(methods) - set(study.methods), None if address else own_cache_folder()
        work = [
            Work({**p.overrides, "seed": s}, group, optional, provided(), cache, bool(on_round))
            for p, s, group in due
        ]
        failures: list[dict[str, Any]] = []
        for place, done in execute(work, workers, address):
            part, seed, _ = due[place]
            for warning in done.warnings:
                warnings.warn(warning, topic=warning)
            varied = {key: part.settings.model_dump()[key] for key in grid}
            while on_round and done.rounds:
                on_round(replace(done.rounds.pop(0), varied=varied))
            for method, cause in done.failures.items():
                failure = {"seed": seed, "method": label_of(method), **varied, "cause": cause}
                files.write_json(
                    files.study_run(part.folder, seed, method) / files.FAILURE, failure
                )
                failures.append(failure)
                FLOWER_LOG.info("%s", files.describe_failure(failure))
            for method, texts in done.runs.items():
                _store(part, seed, method, texts)
                finished += 1
                FLOWER_LOG.info("%d of %d: seed %d, %s", finished, total, seed, method)
        if failures and not finished:
            raise FederationError(f"No run finished. {files.describe_failure(failures[0])}")
        finished_parts = [
            p.folder for p in parts if any(p.folder.glob(f"runs/*/*/{files.SUMMARY}"))
        ]
        for path in {folder, *finished_parts}:
            _write_results(path)
    return folder


def _check(study: Study) -> None:
    if not study.names or not all(name in METHODS or is_user_code(name) for name in study.names):
        raise SettingsError(
            f'A study takes some of {", ".join(METHODS)}, "all" or "module:NAME", not '
            f"{','.join(study.methods)!r}."
        )
    if twice := [label for label in study.labels if study.labels.count(label) > 1]:
        raise SettingsError(f"Two methods are called {twice[0]!r}. Give each a name of its own.")
    if not 1 <= study.seeds <= _MOST_SEEDS:
        raise SettingsError(f"A study takes 1 to {_MOST_SEEDS:,} seeds, not {study.seeds}.")
    if len(study.grid) > _MOST_VARIED:
        raise SettingsError("A study can vary at most two keys.")
    if any(key in _NEVER_VARIED or not values for key, values in study.grid.items()):
        raise SettingsError(
            "Each varied key needs at least one value. These keys can't be varied: "
            f"{', '.join(_NEVER_VARIED)}."
        )
    if study.overrides.get("from-run"):
        raise SettingsError("A study trains its own models, so it takes no from-run.")
    if study.overrides.get("method", "psan") not in ("psan", DEFAULTS["method"]):
        LOG.warning("method has no effect in a study, which takes --methods")
    for key in study.grid.keys() & study.overrides.keys():
        LOG.warning("The value of %s has no effect, since the study varies it", key)


def _as_stored(study: Study) -> Study:
    """Let a stored study go on with the defaults that it began with."""
    folder = Path(
        parse_settings({**study.overrides, **files.cells_of(study.grid)[0]}, study.names).output_dir
    )
    if not (
        folder.is_absolute() and (folder / files.STUDY).exists() and run_folder.holds_work(folder)
    ):
        return study
    kept = run_folder.kept_defaults(
        files.read_design(folder)["settings"], {*study.overrides, *study.grid}
    )
    return replace(study, overrides={**kept, **study.overrides})


def _parts(study: Study, is_remote: bool) -> list[_Part]:
    """Check all that can be checked before anything is written."""
    parts: list[_Part] = []
    for cell in files.cells_of(study.grid):
        overrides = with_absolute_paths({**study.overrides, **cell, "method": "psan"})
        settings = parse_settings(overrides, study.names)
        if all(settings != part.settings for part in parts):
            parts.append(_Part(overrides, settings, _fingerprints(settings, is_remote)))
    warn_of_unused_settings(parts[-1].settings, parts[-1].overrides, study.names, has_nodes=False)
    return parts


def _fingerprints(settings: Settings, is_remote: bool) -> dict[str, str]:
    try:
        receivers = open_catalog(settings.data).receivers
    except DataError:
        if is_remote:  # only the workers may have the data
            return {}
        raise
    return {name: fingerprint(recordings, settings.split) for name, recordings in receivers.items()}


def _identity(part: _Part) -> dict[str, Any]:
    settings = part.settings.changed({"output-dir": "", "resume": False})
    return {"settings": settings.model_dump(), "fingerprints": part.fingerprints}


def _open(folder: Path, parts: list[_Part], design: dict[str, Any]) -> None:
    """Start the study in `folder`, or add to the one that is there if it fits."""
    designs = {folder: design}
    for part in parts:
        values = part.settings.model_dump()
        part.folder = files.part_of_study(folder, {key: values[key] for key in design["grid"]})
        designs[part.folder] = design | {"grid": {}} | _identity(part)
    merged = {path: _merged(path, each) for path, each in designs.items()}
    for path, each in merged.items():
        (path / files.RUN).unlink(missing_ok=True)  # of a run that failed in its first round
        files.write_json(path / files.STUDY, each)
    for part in parts:
        part.fingerprints = merged[part.folder]["fingerprints"]


def _merged(folder: Path, design: dict[str, Any]) -> dict[str, Any]:
    if not run_folder.holds_work(folder):
        return design
    if not (folder / files.STUDY).exists():
        raise SettingsError(f"{folder} already holds a run. Choose another output-dir.")
    stored, grid = files.read_design(folder), design["grid"]
    if list(stored["grid"]) != list(grid):
        varied = " and then ".join(stored["grid"]) or "no key"
        raise SettingsError(f"{folder} holds a study that varies {varied}.")
    free = {key: design["settings"][key] for key in ("method", "seed", *grid)}
    run_folder.check_unchanged(stored["settings"] | free, Settings().changed(design["settings"]))
    if design["fingerprints"] and not grid:
        run_folder.check_same_data(stored["fingerprints"], design["fingerprints"], True)
    run_folder.check_same_code(stored["code"], design["code"])
    return design | {
        "code": design["code"] | stored["code"],
        "fingerprints": design["fingerprints"] or stored["fingerprints"],
        "grid": {key: list(dict.fromkeys([*stored["grid"][key], *grid[key]])) for key in grid},
        **{key: list(dict.fromkeys([*stored[key], *design[key]])) for key in ("seeds", "methods")},
    }


def _due(part: _Part, seed: int, methods: Sequence[str]) -> Iterator[list[str]]:
    """Group the methods that are still to run by their training. A user's own shares none."""
    sharing: dict[str, list[str]] = {}
    for name in methods:
        if not (files.study_run(part.folder, seed, name) / files.SUMMARY).exists():
            sharing.setdefault(name if is_user_code(name) else training_of(name), []).append(name)
    return iter(sharing.values())


def _store(part: _Part, seed: int, method: str, texts: Texts) -> None:
    """Keep a finished run, unless its worker saw other data than the study has."""
    seen = json.loads(texts[files.RUN])["fingerprints"]
    folder = files.study_run(part.folder, seed, method)
    if not part.fingerprints:
        part.fingerprints, path = seen, part.folder / files.STUDY
        files.write_json(path, files.read_json(path) | {"fingerprints": seen})
    run_folder.check_same_data(part.fingerprints, seen, is_all=False)
    (folder / files.FAILURE).unlink(missing_ok=True)
    for name in sorted(texts, key=lambda name: name == files.SUMMARY):  # it marks a run as done
        if name in (files.RUN, files.SUMMARY):  # as if it had run alone, and here
            content = json.loads(texts[name])
            content["settings"] |= {"method": method, "output-dir": str(folder), "from-run": ""}
            content["settings"] |= part.settings.model_extra or {}  # so that each run has its cell
            content |= {"method-name": label_of(method)} if name == files.SUMMARY else {}
            files.write_json(folder / name, content)
        else:
            write_file(folder / name, texts[name])


def _write_results(folder: Path) -> None:
    results = files.load_results(folder)
    figures = [column for column in files.COLUMNS["receivers"] if column != "test_examples"]
    columns = ["seed", "method", *figures, *results.varied]
    files.write_table(folder / files.RESULTS, results.table("receivers")[columns], results.varied)
