"""A study's unit of work: train once, and serve the targets by each method."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from psan_flwr.app.settings import DEFAULTS
from psan_flwr.data.cache import own_cache
from psan_flwr.errors import InapplicableError, PSANError
from psan_flwr.federation.metrics import RoundReport
from psan_flwr.log import filtered
from psan_flwr.methods.method import as_key
from psan_flwr.methods.registry import open_method
from psan_flwr.report import files
from psan_flwr.user_code import providing

Texts = dict[str, str]  # a run's tables and JSON files, by their paths within its folder


class Work(NamedTuple):
    """One seed's training, and the methods that differ only in what targets get from it."""

    overrides: Mapping[str, object]
    methods: Sequence[str]
    optional: Collection[str]
    """Those that are left out, with a warning, if this data doesn't allow them."""
    things: Mapping[str, object]
    """The user's own objects, by name."""
    cache: Path | None
    """For the features of their recipe."""
    is_watched: bool = False


class Done(NamedTuple):
    """The results that a worker returns."""

    runs: dict[str, Texts]
    """By method."""
    failures: dict[str, str]
    """The error of each method that failed."""
    warnings: list[str]
    rounds: list[RoundReport]


def train_and_serve(work: Work) -> Done:
    """Train for the first method, and serve the targets from that under each of the others."""
    from psan_flwr.app.node import Memory  # the driver needs no torch
    from psan_flwr.runs.in_process import run_in_process

    done, memory, trained = Done({}, {}, [], []), Memory(), None
    run = partial(
        run_in_process,
        memory=memory,
        in_study=True,
        on_round=done.rounds.append if work.is_watched else None,
    )

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            done.warnings.append(record.getMessage())
        return False

    with (
        filtered(collect),
        threadpool_limits(1),
        providing(work.things),
        own_cache(work.cache),
        TemporaryDirectory() as scratch,
    ):
        for place, method in enumerate(work.methods):
            own = {"method": method, "output-dir": f"{scratch}/{place}", "resume": False}
            params = set(map(as_key, open_method(method).params))
            own |= {key: value for key, value in work.overrides.items() if key in params}
            settings = {key: value for key, value in work.overrides.items() if key in DEFAULTS}
            try:
                if trained is None:
                    folder = trained = run({**settings, **own})
                elif files.read_json(trained / files.RUN)["plan"]["targets"]:
                    own |= {
                        key: work.overrides[key]
                        for key in ("recipe", "network")
                        if key in work.overrides
                    }
                    folder = run(own | {"from-run": str(trained)})
                    files.copy_source_rows(trained, folder)
                else:  # without targets, the methods have nothing to differ in
                    folder = trained
                done.runs[method] = files.read_texts(folder)
            except PSANError as error:
                if isinstance(error, InapplicableError) and method in work.optional:
                    done.warnings.append(f"Skipped the method {method}. {error}")
                else:
                    done.failures[method] = str(error)
    return done
