"""`run` and `study` for scripts and notebooks."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from psan_flwr.app.strategies import Watcher
from psan_flwr.data.arrays import write_arrays
from psan_flwr.errors import SettingsError
from psan_flwr.log import LOG, filtered
from psan_flwr.methods.method import Method
from psan_flwr.methods.registry import USUAL_METHODS, open_method
from psan_flwr.model.model_file import model_path
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.report import files, statistics
from psan_flwr.report.page import write_report
from psan_flwr.report.text import cautions
from psan_flwr.runs.feature_map import write_feature_map
from psan_flwr.runs.study import Study, run_study
from psan_flwr.text import items
from psan_flwr.trained.loading import load_model
from psan_flwr.trained.model import Model
from psan_flwr.user_code import USER_CODE_KEYS, is_user_code, name_of, providing


@dataclass(frozen=True)
class RunResult:
    """The result of `run`.

    Attributes
    ----------
    receivers : DataFrame
        A row for each receiver, with the columns of `receivers.csv`.
    models : dict[str, Model]
        By receiver.
    folder : Path
        Holds the models, the tables and `report.html`.
    """

    receivers: pd.DataFrame
    models: dict[str, Model]
    folder: Path


@dataclass(frozen=True)
class StudyResult:
    """The result of `study`.

    Attributes
    ----------
    results : DataFrame
        A row for each seed, method and receiver.
    summary : DataFrame
        A row for each method: means in percent, and the half-widths of their 95% intervals.
        If runs failed, they are logged, and the column `failed` counts them.
    folder : Path
        Holds the runs, the tables and `report.html`.
    """

    results: pd.DataFrame
    summary: pd.DataFrame
    folder: Path


def run(
    *, data: Mapping[str, ArrayLike] | None = None, on_round: Watcher | None = None, **settings: Any
) -> RunResult:
    """Train and deliver in this process, as `psan run` does. Only warnings are logged.

    Keywords are the keys of docs/settings.md with underscores, and take real lists and paths.
    The method's parameters are keywords too.
    `recipe`, `network` and `method` may be the objects themselves.

    Parameters
    ----------
    data : mapping of str to array, optional
        Arrays in memory, under the keys of `data.npz`, in place of `dataset` and `data_dir`.
    on_round : callable, optional
        Called with a `RoundReport` after each round.

    Returns
    -------
    RunResult
        With the models and the table of receivers.

    Examples
    --------
    >>> result = psan.run(dataset="manifest", data_dir="recordings", targets=["hall"])
    >>> result.models["hall"].save("hall.safetensors")
    """
    from psan_flwr.runs.in_process import run_in_process  # a study's driver needs no torch

    things: dict[str, object] = {}
    overrides = _as_overrides(settings, things)
    with filtered(_is_warning), providing(things), _with_data(overrides, data) as overrides:
        results = _reported(run_in_process(overrides, on_round=on_round), None, overrides)
        receivers = results.runs[0].table("receivers")
        paths = {
            name: model_path(results.folder / "models", name) for name in receivers["receiver"]
        }
        network, recipe = (
            str(overrides[k]) if is_user_code(overrides.get(k)) else None
            for k in ("network", "recipe")
        )
        if (
            overrides.get("method")
            and (own := open_method(str(overrides["method"])).recipe) not in RECIPES
        ):
            recipe = own or recipe
        models = {
            n: load_model(path, network, recipe) for n, path in paths.items() if path.exists()
        }
    return RunResult(receivers, models, results.folder)


def study(
    *,
    data: Mapping[str, ArrayLike] | None = None,
    seeds: int = 10,
    methods: Sequence[str | Method] = USUAL_METHODS,
    vary: Mapping[str, Iterable[Any]] | None = None,
    against: str | None = None,
    workers: int | None = None,
    address: str | None = None,
    on_round: Watcher | None = None,
    **settings: Any,
) -> StudyResult:
    """Compare methods over seeds, as `psan study` does. Other keywords are as for `run`.

    Parameters
    ----------
    seeds : int
        How many, from `seed` on.
    methods : sequence of str or Method
        Or "all".
    vary : mapping, optional
        One or two settings or parameters of a method, with their values, such as
        `{"labels_per_class": [1, 3, 6]}`.
    against : str, optional
        The method that differences are taken from. By default it is "fedavg".
    workers : int, optional
        Runs at a time. By default there is one for each core.
    address : str, optional
        A Ray cluster to run on.
    on_round : callable, optional
        Called with each `RoundReport` in this process, once its training has ended.

    Returns
    -------
    StudyResult
        With every figure and their summary.

    Examples
    --------
    >>> psan.study(methods=["psan", "fedavg"], vary={"labels_per_class": [1, 3]}).summary
    """
    things: dict[str, object] = {}
    overrides = _as_overrides(settings, things)
    if type(seeds) is not int or (workers is not None and workers < 1):
        raise SettingsError("seeds and workers must be counts. To set the first seed, use `seed`.")
    listed = items(methods) if isinstance(methods, str) else methods
    named = [str(_plain("method", method, things)) for method in listed]
    grid = {
        k.replace("_", "-"): [_plain(k, v, things) for v in each]
        for k, each in (vary or {}).items()
    }
    with filtered(_is_warning), providing(things), _with_data(overrides, data) as overrides:
        design = Study(overrides, seeds, named, grid)
        statistics.check_against(against, design.labels)
        results = _reported(run_study(design, workers, address, on_round), against, overrides)
    table = results.table("receivers")
    first = ["seed", "method", *results.varied]
    return StudyResult(
        table[[*first, *files.COLUMNS["receivers"]]],
        statistics.summary(table, against, results.varied, results.failures),
        results.folder,
    )


@contextmanager
def _with_data(
    overrides: dict[str, object], data: Mapping[str, ArrayLike] | None
) -> Iterator[dict[str, object]]:
    """Write `data` to a temporary folder, and yield the settings that read it from there."""
    if data is None:
        yield overrides
        return
    if "data-dir" in overrides or overrides.get("dataset", "arrays") != "arrays":
        raise SettingsError("Give either data, or dataset and data_dir.")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "arrays")
        write_arrays(folder, data)
        yield overrides | {"dataset": "arrays", "data-dir": str(folder)}


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _reported(folder: Path, against: str | None, overrides: Mapping[str, object]) -> files.Results:
    write_feature_map(folder, overrides.get("recipe"))
    write_report(folder, against)
    results = files.load_results(folder)
    for caution in cautions(results):
        LOG.warning("%s", caution)
    return results


def _as_overrides(keywords: Mapping[str, Any], things: dict[str, object]) -> dict[str, object]:
    """Convert keywords to settings. The user's own objects are added to `things` by name."""
    return {k.replace("_", "-"): _plain(k, v, things) for k, v in keywords.items() if v is not None}


def _plain(key: str, value: object, things: dict[str, object]) -> object:
    if key in USER_CODE_KEYS and not isinstance(value, str | int | np.generic):
        name = name_of(value)
        while things.setdefault(name, value) is not value:  # such as a second lambda
            name += "_"
        return name
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return value
    parts = [str(part) for part in value]
    if any("," in part for part in parts):
        raise SettingsError(f"No item of {key} can hold a comma.")
    return ",".join(sorted(parts) if isinstance(value, set | frozenset) else parts)
