"""Methods x seeds on the same splits, and perhaps x the values of one key."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from joblib import cpu_count

from psan_flwr.app import run_folder
from psan_flwr.app.idle_keys import warn_of_idle_keys
from psan_flwr.app.settings import Settings, parse_settings, with_absolute_paths
from psan_flwr.app.tasks import own_code_of
from psan_flwr.data.cache import own_cache, own_cache_folder
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.identity import fingerprint
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.log import FLOWER_LOG, LOG, Once
from psan_flwr.methods import METHODS
from psan_flwr.own_code import provided
from psan_flwr.report import files
from psan_flwr.runs.training_task import Done, Texts, train_and_serve
from psan_flwr.storage import write_file

_MOST_SEEDS = 10_000
_NEVER_VARIED = ("seed", "method", "output-dir", "resume", "from-run")


@dataclass(frozen=True)
class Study:
    """What to run."""

    typed: Mapping[str, object]
    seeds: int
    """How many, from the key `seed` on."""
    methods: Sequence[str]
    varied: str | None = None
    values: Sequence[object] = ()


@dataclass
class _Part:
    """The runs with one value of the varied key, or all runs. Each part is a study's folder."""

    typed: dict[str, object]
    settings: Settings
    fingerprints: dict[str, str]
    folder: Path = Path()


@dataclass(frozen=True)
class _Training:
    """One seed's training, and the methods that differ only in what targets get from it."""

    part: _Part
    seed: int
    methods: list[str]


def run_study(study: Study, workers: int | None = None, address: str | None = None) -> Path:
    """Run what is not yet done of a study, and give its folder."""
    study = _with_stored_recipe(study)
    parts = _parts(study, is_remote=bool(address))
    settings = parts[0].settings
    seeds = list(range(settings.seed, settings.seed + study.seeds))
    code = {name: digest for part in parts for name, digest in own_code_of(part.settings).items()}
    design = {"seeds": seeds, "methods": list(study.methods), "code": code, **_identity(parts[0])}
    if study.varied:
        values = [part.settings.model_dump()[study.varied] for part in parts]
        design |= {"varied": study.varied, "values": values}
    with (
        run_folder.claimed(settings.output_dir or _unfinished(study), "_study") as folder,
        own_cache(),
    ):
        _open(folder, parts, design)
        trainings = [t for part in parts for t in _due(part, seeds, study.methods)]
        total = len(parts) * len(seeds) * len(study.methods)
        finished, warnings = total - sum(len(t.methods) for t in trainings), Once()
        FLOWER_LOG.info("%d of %d runs done. Writing to %s", finished, total, folder)
        for training, done in _execute(trainings, workers, address):
            for warning in done.warnings:
                warnings.warn(warning, topic=warning)
            for method, texts in done.runs.items():
                _store(training, method, texts)
                finished += 1
                FLOWER_LOG.info("%d of %d: seed %d, %s", finished, total, training.seed, method)
        for each in {folder, *(part.folder for part in parts)}:
            _write_results(each)
    return folder


def _with_stored_recipe(study: Study) -> Study:
    """Let a stored study go on with its own built-in recipe, unless the user has named one."""
    if "recipe" in study.typed or study.varied == "recipe":
        return study
    first = replace(study, typed={**study.typed, "recipe": 1})
    if folder := parse_settings(study.typed).output_dir:
        path = Path(folder, files.STUDY)
        is_stored = path.exists() and run_folder.holds_work(path.parent)
        is_first = is_stored and files.read_json(path, "settings")["settings"].get("recipe", 1) == 1
    else:
        is_first = bool(_unfinished(first))
    return first if is_first else study


def _parts(study: Study, is_remote: bool) -> list[_Part]:
    """Check all that can be checked before anything is written."""
    if not study.methods or not set(study.methods) <= set(METHODS):
        raise SettingsError(
            f"A study takes some of {', '.join(METHODS)}, not {','.join(study.methods)!r}."
        )
    if not 1 <= study.seeds <= _MOST_SEEDS:
        raise SettingsError(f"A study takes 1 to {_MOST_SEEDS:,} seeds, not {study.seeds}.")
    if study.varied and (study.varied in _NEVER_VARIED or not study.values):
        raise SettingsError(f"Vary a key over some values, but not {', '.join(_NEVER_VARIED)}.")
    if study.typed.get("from-run"):
        raise SettingsError("A study trains its own models, so it takes no from-run.")
    if study.typed.get("method", "psan") != "psan":
        LOG.warning("method has no effect in a study, which takes --methods")
    if study.varied in study.typed:
        LOG.warning("The value of %s has no effect, since the study varies it", study.varied)
    parts: list[_Part] = []
    for change in [{study.varied: v} for v in study.values] if study.varied else [{}]:
        typed = with_absolute_paths({**study.typed, **change, "method": "psan"})
        settings = parse_settings(typed)
        if all(settings != part.settings for part in parts):
            parts.append(_Part(typed, settings, _fingerprints(settings, is_remote)))
    warn_of_idle_keys(parts[-1].settings, parts[-1].typed, study.methods, has_nodes=False)
    return parts


def _fingerprints(settings: Settings, is_remote: bool) -> dict[str, str]:
    try:
        receivers = open_catalog(settings.data).receivers
    except DataError:
        if is_remote:  # only the workers may have the data
            return {}
        raise
    return {name: fingerprint(recordings) for name, recordings in receivers.items()}


def _identity(part: _Part) -> dict[str, Any]:
    settings = part.settings.changed({"output-dir": "", "resume": False})
    return {"settings": settings.model_dump(), "fingerprints": part.fingerprints}


def _unfinished(study: Study) -> str:
    """Find the dated folder in which this very study was interrupted, or give ""."""
    first = {study.varied: study.values[0]} if study.varied and study.values else {}
    settings = parse_settings({**study.typed, **first, "method": "psan"})
    seeds = list(range(settings.seed, settings.seed + min(study.seeds, _MOST_SEEDS)))
    design = settings.model_dump(), seeds, list(study.methods), study.varied
    for path in sorted(run_folder.OUTPUTS.absolute().glob(f"*/{files.STUDY}"), reverse=True):
        if not (path.parent / files.RESULTS).exists():
            stored = files.read_json(path, "settings", "seeds", "methods")
            keys = run_folder.RELEASED_DEFAULTS | stored["settings"]
            if (keys, stored["seeds"], stored["methods"], stored.get("varied")) == design:
                return str(path.parent)
    return ""


def _open(folder: Path, parts: list[_Part], design: dict[str, Any]) -> None:
    """Start the study in `folder`, or add to the one that is there if it fits."""
    varied = design.get("varied")
    designs = {folder: design}
    for part in parts:
        part.folder = folder
        if varied:
            part.folder = files.part_of_study(folder, varied, part.settings.model_dump()[varied])
            designs[part.folder] = {k: design[k] for k in ("seeds", "methods", "code")} | _identity(
                part
            )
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
    stored = files.read_json(folder / files.STUDY, "settings", "seeds", "methods")
    varied = design.get("varied")
    if stored.get("varied") != varied:
        raise SettingsError(f"{folder} holds a study that varies {stored.get('varied', 'no key')}.")
    settings = Settings().changed(design["settings"])
    free = {key: design["settings"][key] for key in ("method", "seed", varied) if key}
    run_folder.check_unchanged(stored["settings"] | free, settings)
    if design["fingerprints"] and not varied:
        run_folder.check_same_data(stored.get("fingerprints", {}), design["fingerprints"], True)
    run_folder.check_same_code(stored.get("code", {}), design["code"])
    lists = [key for key in ("seeds", "methods", "values") if key in design]
    return (
        design
        | {"code": design["code"] | stored.get("code", {})}
        | {"fingerprints": design["fingerprints"] or stored.get("fingerprints", {})}
        | {key: list(dict.fromkeys([*stored[key], *design[key]])) for key in lists}
    )


def _due(part: _Part, seeds: list[int], methods: Sequence[str]) -> Iterator[_Training]:
    for seed in seeds:
        sharing: dict[str, list[str]] = {}
        for method in methods:
            if not (files.study_run(part.folder, seed, method) / files.SUMMARY).exists():
                sharing.setdefault(METHODS[method].training.name, []).append(method)
        yield from (_Training(part, seed, group) for group in sharing.values())


def _execute(
    trainings: list[_Training], workers: int | None, address: str | None
) -> Iterator[tuple[_Training, Done]]:
    cache = None if address else own_cache_folder()
    work = [({**t.part.typed, "seed": t.seed}, t.methods, provided(), cache) for t in trainings]
    if not address:
        workers = min(workers or cpu_count(), len(work))
    if not work or (workers == 1 and not address):
        for training, arguments in zip(trainings, work, strict=True):
            yield training, train_and_serve(*arguments)
        return
    from psan_flwr.runs.cluster import run_on_ray  # Ray is slow to import

    for place, done in run_on_ray(work, workers, address):
        yield trainings[place], done


def _store(training: _Training, method: str, texts: Texts) -> None:
    """Keep a finished run, unless its worker saw other data than the study has."""
    part, seen = training.part, json.loads(texts[files.RUN])["fingerprints"]
    if not part.fingerprints:
        part.fingerprints, path = seen, part.folder / files.STUDY
        files.write_json(path, files.read_json(path) | {"fingerprints": seen})
    run_folder.check_same_data(part.fingerprints, seen, is_all=False)
    for name in sorted(texts, key=lambda name: name == files.SUMMARY):  # it marks a run as done
        path = files.study_run(part.folder, training.seed, method) / name
        write_file(path, texts[name])


def _write_results(folder: Path) -> None:
    results = files.load_results(folder)
    figures = [column for column in files.COLUMNS["receivers"] if column != "test_examples"]
    columns = ["seed", "method", *figures, *filter(None, [results.varied])]
    files.write_table(folder / files.RESULTS, results.table("receivers")[columns])
