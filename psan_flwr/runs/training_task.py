"""A study's unit of work: train once, and serve the targets by each method."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from psan_flwr import __version__
from psan_flwr.data.cache import own_cache
from psan_flwr.log import filtered
from psan_flwr.own_code import providing
from psan_flwr.report import files

Texts = dict[str, str]  # a run's tables and JSON files, by their paths within its folder


class Done(NamedTuple):
    """What leaves a worker. It is only text."""

    runs: dict[str, Texts]
    """By method."""
    warnings: list[str]


def code_identity() -> str:
    """Give the version and a digest of the source, which a cluster's machines must share."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{__version__} ({digest[:8]})"


def train_and_serve(
    typed: Mapping[str, object],
    methods: Sequence[str],
    things: Mapping[str, object],
    cache: Path | None,
) -> Done:
    """Run `methods`, which differ only in what targets get from one training.

    `things` are the user's own objects by name, and `cache` is for their recipe's features.
    """
    from psan_flwr.app.node import Memory  # the driver needs no torch
    from psan_flwr.runs.in_process import run_in_process

    done, memory = Done({}, []), Memory()

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            done.warnings.append(record.getMessage())
        return False

    first, *others = methods
    named = {key: typed[key] for key in ("recipe", "network") if key in typed}
    with (
        filtered(collect),
        threadpool_limits(1),
        providing(things),
        own_cache(cache),
        TemporaryDirectory() as scratch,
    ):
        own = {"method": first, "output-dir": f"{scratch}/{first}", "resume": False}
        trained = run_in_process({**typed, **own}, memory, in_study=True)
        done.runs[first] = files.read_texts(trained)
        has_targets = files.read_json(trained / files.RUN)["plan"]["targets"]
        for method in others:
            if not has_targets:  # and so nothing for the methods to differ in
                done.runs[method] = _under_method(done.runs[first], method)
                continue
            own = {"method": method, "output-dir": f"{scratch}/{method}", "from-run": str(trained)}
            served = run_in_process(named | own, memory, True)
            files.copy_source_rows(trained, served)
            done.runs[method] = files.read_texts(served)
    return done


def _under_method(texts: Texts, method: str) -> Texts:
    renamed = dict(texts)
    for name in (files.RUN, files.SUMMARY):
        content = json.loads(texts[name])
        content["settings"]["method"] = method
        renamed[name] = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    return renamed
