"""Teach a first model in one session, and test it in the others: the table of docs/results.md.

    python benchmarks/sessions.py FOLDER

FOLDER holds esp32-chairs and esp32-days (see CONTRIBUTING.md). A refused capture counts as wrong.
"""

import argparse
import csv
import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from figures import interval

import psan_flwr as psan
from psan_flwr.data.features import load_features
from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.data.recording import Recording
from psan_flwr.data.splits import shuffled
from psan_flwr.log import LOG
from psan_flwr.report.tables import markdown

# Each set's labels a class, and the sessions that are taught in.
SETS = {
    "esp32-chairs": (1, ["min00"]),
    "esp32-days": (3, ["day1-take1", "day1-take2", "day2-take1", "day2-take2"]),
}


def write_manifest(folder: Path, rows: Sequence[tuple[Recording, str | None]]) -> Path:
    """List recordings with the labels that a model may see."""
    with (folder / "manifest.csv").open("w", newline="") as file:
        lines = [(r.origin, "r", label, r.session) for r, label in rows]
        csv.writer(file).writerows([("path", "receiver", "label", "session"), *lines])
    return folder


def accuracy(model: psan.Model, recordings: Sequence[Recording]) -> float:
    """Return the share of `recordings` that get their own label."""
    loaded = load_features(recordings, model.recipe, model.spec)
    usable = loaded.under(model.still).usable
    predicted = [model.probabilities(features.values[None]).argmax() for _, features in usable]
    right = sum(model.classes[g] == r.label for g, (r, _) in zip(predicted, usable, strict=True))
    return right / len(recordings)


def taught_and_tested(
    recordings: list[Recording], session: str, count: int, recipe: int, seed: int
) -> dict:
    """Teach `count` labels a class, beside two in three of the session's other captures."""
    own = shuffled([r for r in recordings if r.session == session], "sessions", seed)
    labels = sorted({r.label for r in own})
    shown = [r for label in labels for r in [each for each in own if each.label == label][:count]]
    rest = [r for r in own if r not in shown]
    unlabelled = [r for r in rest if r not in rest[::3]]
    with TemporaryDirectory() as scratch:
        rows = [(r, r.label) for r in shown] + [(r, None) for r in unlabelled]
        model = psan.teach(None, write_manifest(Path(scratch), rows), recipe=recipe, seed=seed)
    later = [r for r in recordings if r.session != session]
    same_day = [r for r in later if not session.startswith("day") or r.session[:4] == session[:4]]
    parts = {
        "the same session": rest[::3],
        "later that day": same_day,
        "another day": [r for r in later if r not in same_day],
    }
    return {name: accuracy(model, part) if part else np.nan for name, part in parts.items()}


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="the first of ten")
    parser.add_argument("--recipes", type=int, nargs="+", default=[1, 2])
    options, rows = parser.parse_args(), []
    LOG.setLevel(logging.ERROR)
    for name, (count, sessions) in SETS.items():
        (recordings,) = open_manifest(options.folder.absolute() / name).receivers.values()
        for recipe in options.recipes:
            by_seed = pd.DataFrame(
                pd.DataFrame(
                    taught_and_tested(recordings, s, count, recipe, seed) for s in sessions
                ).mean()
                for seed in range(options.seed, options.seed + 10)
            )
            figures = {part: interval(values) for part, values in by_seed.items()}
            rows.append({"set": name, "recipe": str(recipe), **figures})
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
