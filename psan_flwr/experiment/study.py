"""Methods x seeds on the same splits. Each training is one Ray task."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import ray

from psan_flwr.experiment import run_folder
from psan_flwr.experiment.local_flower import offline_environment
from psan_flwr.experiment.methods import METHODS
from psan_flwr.experiment.settings import MethodName, Settings, SettingsError
from psan_flwr.federation.messages import LOG
from psan_flwr.report import files

Texts = dict[str, str]  # a run's tables and summary, by file name


@dataclass(frozen=True)
class Training:
    """One seed's training, and the methods that differ only in what targets get from it."""

    settings: Settings
    methods: tuple[MethodName, ...]


def run_study(
    settings: Settings, seeds: int, methods: Sequence[MethodName], workers: int, address: str | None
) -> Path:
    """Run what is not yet done of a study, from `settings.seed` on. Returns its folder."""
    if settings.from_run:
        raise SettingsError("A study trains its own models, so it takes no from-run.")
    numbers = list(range(settings.seed, settings.seed + seeds))
    folder = _open(settings, numbers, methods)
    trainings = []
    for seed in numbers:
        due = [
            m for m in methods if not (files.study_run(folder, seed, m) / files.SUMMARY).exists()
        ]
        for kind in dict.fromkeys(METHODS[method].training for method in due):
            sharing = tuple(method for method in due if METHODS[method].training == kind)
            trainings.append(Training(settings.changed({"seed": seed}), sharing))
    total = len(numbers) * len(methods)
    done = total - sum(len(training.methods) for training in trainings)
    LOG.info("%d of %d runs done. Writing to %s", done, total, folder)

    for seed, method, texts in _execute(trainings, workers, address):
        for name in sorted(texts, key=lambda name: name == files.SUMMARY):  # it marks a run as done
            files.write_text(files.study_run(folder, seed, method) / name, texts[name])
        done += 1
        LOG.info("%d of %d: seed %d, %s", done, total, seed, method)
    results = files.load_results(folder).table("receivers")
    files.write_table(
        folder / files.RESULTS, results[["seed", "method", "receiver", "role", "accuracy"]]
    )
    return folder


def _open(settings: Settings, seeds: list[int], methods: Sequence[MethodName]) -> Path:
    """Find the study to go on with, or start one."""
    design = {
        "settings": settings.changed({"output-dir": ""}).model_dump(),
        "seeds": seeds,
        "methods": list(methods),
    }
    if not settings.output_dir:
        for path in sorted(run_folder.OUTPUTS.absolute().glob(f"*/{files.STUDY}"), reverse=True):
            if not (path.parent / files.RESULTS).exists() and files.read_json(path) == design:
                return path.parent
    folder = Path(settings.output_dir or run_folder.new_dated_folder("_study"))
    if (folder / files.STUDY).exists():
        stored = files.read_json(folder / files.STUDY)
        run_folder.check_unchanged(stored["settings"], settings)
        design["seeds"] = sorted({*stored["seeds"], *seeds})
        design["methods"] = list(dict.fromkeys([*stored["methods"], *methods]))
    else:
        run_folder.check_unused(folder, "Choose another output-dir.")
    files.write_json(folder / files.STUDY, design)
    return folder


def _execute(
    trainings: list[Training], workers: int, address: str | None
) -> Iterator[tuple[int, MethodName, Texts]]:
    """Yield each run as it ends."""
    if not trainings or (address is None and min(workers, len(trainings)) == 1):
        for training in trainings:
            yield from train_and_serve(training)
        return
    with _ray(min(workers, len(trainings)), address):
        task = ray.remote(train_and_serve)
        waiting = [task.remote(training) for training in trainings]
        while waiting:
            ready, waiting = ray.wait(waiting)
            try:
                yield from ray.get(ready[0])
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error


@contextmanager
def _ray(workers: int, address: str | None) -> Iterator[None]:
    """Join a cluster, or start a private one that contacts nothing off this machine."""
    with offline_environment() as offline, patch.dict(os.environ, {} if address else offline):
        if address:
            ray.init(address, logging_level=logging.ERROR)
        else:
            ray.init(
                "local",
                num_cpus=workers,
                include_dashboard=False,
                logging_level=logging.ERROR,
                _node_ip_address="127.0.0.1",
            )
        try:
            yield
        finally:
            ray.shutdown()


def train_and_serve(training: Training) -> list[tuple[int, MethodName, Texts]]:
    """Train once, and serve the targets by each method. Only text leaves the worker."""
    from psan_flwr.experiment.in_process import run_in_process  # the driver needs no torch

    first, *others = training.methods
    level = LOG.level
    LOG.setLevel(logging.WARNING)
    try:
        with TemporaryDirectory() as scratch:
            changes = {"method": first, "output-dir": f"{scratch}/{first}", "resume": False}
            trained = run_in_process(training.settings.changed(changes), all_cores=False)
            for method in others:
                changes = {
                    "method": method,
                    "output-dir": f"{scratch}/{method}",
                    "from-run": str(trained),
                }
                served = run_in_process(training.settings.changed(changes), all_cores=False)
                files.copy_source_rows(trained, served)
            return [
                (training.settings.seed, method, files.read_texts(Path(scratch, method)))
                for method in training.methods
            ]
    finally:
        LOG.setLevel(level)
