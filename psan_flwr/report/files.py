"""Reading and writing result files: versioned JSON, and CSV that a spreadsheet keeps as text."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

RUN, STUDY, SUMMARY, RESULTS = "run.json", "study.json", "summary.json", "results.csv"

_VERSION = 1  # of a results folder as a whole
_TEXT_COLUMNS = ("receiver", "source", "target", "peer", "label", "predicted_label")
_FORMULA = re.compile(r"^(?=[=+\-@\t\r'])")


class ResultsError(ValueError):
    """A results folder can't be read."""


def write_text(path: Path, text: str) -> None:
    """Write a file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8", newline="")
    partial.replace(path)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write JSON with the format's version."""
    versioned = {"format-version": _VERSION, **content}
    write_text(path, json.dumps(versioned, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    try:
        content = dict(json.loads(path.read_bytes()))
        is_newer = content.pop("format-version") > _VERSION
    except FileNotFoundError as error:
        raise ResultsError(
            f"{path.parent} holds no finished run: {path.name} is missing."
        ) from error
    except (ValueError, TypeError, KeyError) as error:
        raise ResultsError(f"{path} is damaged, or was not written by psan-flwr.") from error
    if is_newer:
        raise ResultsError(f"{path} is from a newer psan-flwr; upgrade to open it.")
    return content


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write CSV. A name that a spreadsheet would take for a formula gets an apostrophe."""
    names = {c: [_FORMULA.sub("'", cell) for cell in table[c]] for c in _TEXT_COLUMNS if c in table}
    write_text(path, table.assign(**names).to_csv(index=False, lineterminator="\n"))


def read_table(path: Path) -> pd.DataFrame:
    """Read what `write_table` wrote. Names such as 1 or NA stay text."""
    try:
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(_TEXT_COLUMNS, str),
            keep_default_na=False,
            na_values={"accuracy": "", "loss": ""},
        )
    except (OSError, ValueError) as error:
        raise ResultsError(f"{path} can't be read: {error}") from error
    return table.assign(**{c: table[c].str.removeprefix("'") for c in _TEXT_COLUMNS if c in table})


def read_texts(folder: Path) -> dict[str, str]:
    """Give a run's tables and JSON files by name."""
    paths = [*folder.glob("*.csv"), *folder.glob("*.json")]
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def copy_source_rows(trained: Path, served: Path) -> None:
    """Add the sources' results to a run that only served targets from the same models."""
    ours, theirs = (read_table(folder / "receivers.csv") for folder in (served, trained))
    both = pd.concat([ours, theirs[theirs["role"] == "source"]]).sort_values("receiver")
    write_table(served / "receivers.csv", both)


def study_run(study: Path, seed: int, method: str) -> Path:
    """Give the folder of one of a study's runs."""
    return study / "runs" / f"seed-{seed}" / method


@dataclass(frozen=True)
class Run:
    """One finished run."""

    folder: Path
    summary: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        """The run's settings by key."""
        return dict(self.summary["settings"])

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the run's tables."""
        return read_table(self.folder / f"{name}.csv")


@dataclass(frozen=True)
class Results:
    """A run, or the finished runs of a study."""

    folder: Path
    runs: list[Run]

    @property
    def is_study(self) -> bool:
        """Whether this is a study."""
        return self.runs[0].folder != self.folder

    def table(self, name: str) -> pd.DataFrame:
        """Join the runs' tables, with a column each for the seed and the method."""
        tables = [
            run.table(name).assign(seed=run.settings["seed"], method=run.settings["method"])
            for run in self.runs
        ]
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)

    def of_main_method(self) -> "Results":
        """Keep the runs of `psan` or, if there are none, of the first method."""
        methods = [run.settings["method"] for run in self.runs]
        main = "psan" if "psan" in methods else methods[0]
        return Results(self.folder, [run for run in self.runs if run.settings["method"] == main])


def load_results(folder: Path) -> Results:
    """Open the folder of a run or of a study."""
    folders = [folder]
    if (folder / STUDY).exists():
        design = read_json(folder / STUDY)
        planned = [study_run(folder, s, m) for s in design["seeds"] for m in design["methods"]]
        folders = [run for run in planned if (run / SUMMARY).exists()] or planned[:1]
    return Results(folder, [Run(run, read_json(run / SUMMARY)) for run in folders])
