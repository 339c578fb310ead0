"""Reading and writing result files: versioned JSON, and CSV that a spreadsheet keeps as text."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from psan_flwr.errors import StorageError
from psan_flwr.storage import check_not_newer, write_file
from psan_flwr.text import as_cell, as_file_stem

RUN, STUDY, SUMMARY, RESULTS = "run.json", "study.json", "summary.json", "results.csv"
FAILURE = "failure.json"  # in place of a study's run

COLUMNS = {
    "receivers": [
        *("receiver", "role", "accuracy", "test_examples"),
        *("balanced_accuracy", "room_accuracy", "doubt", "macro_f1"),
    ],
    "transfer": ["target", "source", "weight"],
    "mixing": ["source", "peer", "weight"],
    "mapping": ["source", "peer", "semantic_distance", "model_distance", "predicted"],
    "history": ["round", "stage", "role", "receiver", "loss", "accuracy", "bytes_to", "bytes_from"],
    "confusion": ["target", "label", "predicted_label", "count"],
    "distances": ["target", "source", "distance"],
}
"""A run's tables."""
FEATURE_COLUMNS = ["view", "receiver", "label", "x", "y"]

_VERSION = 5  # of a results folder as a whole
# By table, the columns that a version added, and what stands in for each before it.
_ADDED: dict[str, dict[str, tuple[int, Any]]] = {
    "receivers": {
        "balanced_accuracy": (2, math.nan),
        "room_accuracy": (2, math.nan),
        "doubt": (2, ""),
        "macro_f1": (3, math.nan),
    },
    "history": {"receiver": (4, ""), "bytes_to": (4, math.nan), "bytes_from": (4, math.nan)},
}
_NAMES = ("receiver", "source", "target", "peer", "label", "predicted_label")
_TEXT_COLUMNS = (*_NAMES, "role", "stage", "doubt", "view")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write JSON with the format's version."""
    versioned = {"format-version": _VERSION} | {**content, "format-version": _VERSION}
    write_file(path, json.dumps(versioned, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    """Read what `write_json` wrote, which must have `keys`. Its version stays in it."""
    try:
        content = dict(json.loads(path.read_bytes()))
        check_not_newer(path, content["format-version"], _VERSION, StorageError)
    except FileNotFoundError as error:
        raise StorageError(
            f"{path.parent} holds no finished run: {path.name} is missing."
        ) from error
    except (ValueError, TypeError, KeyError) as error:
        raise StorageError(f"{path} is damaged, or was not written by psan-flwr.") from error
    if missing := [key for key in keys if key not in content]:
        raise StorageError(f"{path} is damaged: it lacks {', '.join(missing)}.")
    return content


def write_table(path: Path, table: pd.DataFrame, texts: Sequence[str] = ()) -> None:
    """Write CSV. A name that a spreadsheet would take for a formula gets an apostrophe."""
    names = {
        column: [as_cell(cell) if isinstance(cell, str) else cell for cell in table[column]]
        for column in (*_NAMES, *texts)
        if column in table
    }
    write_file(path, table.assign(**names).to_csv(index=False, lineterminator="\n"))


def read_table(path: Path, columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read what `write_table` wrote, which must have `columns`. Names such as 1 or NA stay text."""
    numbers = [column for column in columns if column not in _TEXT_COLUMNS]
    try:
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(_TEXT_COLUMNS, str),
            keep_default_na=False,
            na_values=dict.fromkeys(numbers, ""),
        )
        if missing := [column for column in columns if column not in table]:
            raise ValueError(f"it lacks the column {', '.join(missing)}")
        table = table.assign(**{column: pd.to_numeric(table[column]) for column in numbers})
    except (OSError, ValueError) as error:
        raise StorageError(f"{path} can't be read: {error}") from error
    return table.assign(**{c: table[c].str.removeprefix("'") for c in _NAMES if c in table})


def read_texts(folder: Path) -> dict[str, str]:
    """Return a run's tables and JSON files, by their paths within its folder."""
    paths = [*folder.rglob("*.csv"), *folder.glob("*.json")]
    return {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in paths}


def copy_source_rows(trained: Path, served: Path) -> None:
    """Add the sources' results to a run that only served targets from the same models."""
    ours, theirs = (
        read_table(folder / "receivers.csv", COLUMNS["receivers"]) for folder in (served, trained)
    )
    both = pd.concat([ours, theirs[theirs["role"] == "source"]]).sort_values("receiver")
    write_table(served / "receivers.csv", both)


def study_run(study: Path, seed: int, method: str) -> Path:
    """Return the folder of one of a study's runs."""
    return study / "runs" / f"seed-{seed}" / as_file_stem(method)


@dataclass(frozen=True)
class Run:
    """One finished run."""

    folder: Path
    summary: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        """The run's settings by key, with the method's own name if it has one."""
        settings = dict(self.summary["settings"])
        return settings | {"method": self.summary.get("method-name", settings["method"])}

    @property
    def split(self) -> str:
        """What was held out."""
        return str(self.summary.get("split") or self.settings.get("split", "random"))

    @property
    def targets_use_labels(self) -> bool:
        """Whether targets learned from their own labels. Older runs say so only by their method."""
        method = self.settings["method"]
        by_name = method in ("local", "still-room") or method.endswith("-demo")
        by_settings = by_name or self.settings.get("target-labels")
        return bool(self.summary.get("targets-use-labels", by_settings))

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the run's tables. What an older version did not record is left empty."""
        path, columns = self.folder / f"{name}.csv", COLUMNS[name]
        version = self.summary["format-version"]
        if version == 1 and name == "distances":
            return pd.DataFrame(columns=columns)
        added = {c: blank for c, (since, blank) in _ADDED.get(name, {}).items() if version < since}
        return read_table(path, [c for c in columns if c not in added]).assign(**added)


@dataclass(frozen=True)
class Results:
    """A run, or the finished runs of a study."""

    folder: Path
    runs: list[Run]
    varied: tuple[str, ...] = ()
    """The keys whose values a study goes over."""
    failures: Sequence[Mapping[str, Any]] = ()
    """The seed, method, varied values and cause of each of a study's runs that failed."""

    @property
    def is_study(self) -> bool:
        """Whether this is a study."""
        return self.runs[0].folder != self.folder

    def table(self, name: str) -> pd.DataFrame:
        """Join the runs' tables, with a column each for the seed, the method and varied keys."""
        keys = ["seed", "method", *self.varied]
        tables = [
            run.table(name).assign(**{key: run.settings[key] for key in keys}) for run in self.runs
        ]
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)

    def of_main_method(self) -> "Results":
        """Keep the runs of `psan` or, if there are none, of the first method."""
        methods = [run.settings["method"] for run in self.runs]
        main = "psan" if "psan" in methods else methods[0]
        return replace(self, runs=[run for run in self.runs if run.settings["method"] == main])

    def of_first_value(self) -> "Results":
        """Keep the runs with the first value of each varied key."""
        first = [self.runs[0].settings[key] for key in self.varied]
        return Results(
            self.folder, [r for r in self.runs if [r.settings[k] for k in self.varied] == first]
        )


def describe_failure(failure: Mapping[str, Any]) -> str:
    """Name a run that failed, with the cause."""
    values = (
        f"{k}={v}" for k, v in failure.items() if k not in ("format-version", "method", "cause")
    )
    return f"{failure['method']} failed with {', '.join(values)}: {failure['cause']}"


def part_of_study(study: Path, values: Mapping[str, object]) -> Path:
    """Return the folder of the study that has one value of each varied key."""
    return study.joinpath(*(as_file_stem(f"{key}-{value}") for key, value in values.items()))


def cells_of(grid: Mapping[str, Sequence[object]]) -> list[dict[str, object]]:
    """List every combination of the keys' values."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def read_design(folder: Path) -> dict[str, Any]:
    """Read a study's design. Before version 3 it could vary only one key."""
    design = read_json(folder / STUDY, "settings", "seeds", "methods")
    if "varied" in design:
        design["grid"] = {design.pop("varied"): design.pop("values")}
    return {"grid": {}, "code": {}, "fingerprints": {}} | design


def load_results(folder: Path) -> Results:
    """Open the folder of a run or of a study."""
    folders, varied, failures = [folder], (), []
    if (folder / STUDY).exists():
        design = read_design(folder)
        varied = tuple(design["grid"])
        planned = [
            study_run(part_of_study(folder, cell), seed, method)
            for cell in cells_of(design["grid"])
            for seed in design["seeds"]
            for method in design["methods"]
        ]
        folders = [run for run in planned if (run / SUMMARY).exists()] or planned[:1]
        failures = [read_json(run / FAILURE) for run in planned if (run / FAILURE).exists()]
    keys = ("settings", "plan", "versions", "choices", "skipped-captures", "undelivered")
    runs = [Run(run, read_json(run / SUMMARY, "mean-accuracy", *keys)) for run in folders]
    return Results(folder, runs, varied, failures)
