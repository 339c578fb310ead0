"""Measure how a new board learns from one taught neighbour, for docs/results.md.

    python benchmarks/neighbours.py FOLDER

FOLDER holds three-radios (see CONTRIBUTING.md). Its captures are real. Their start times are real
within a loop, but the pauses between loops and an error of up to 0.4 s are made up.
"""

import argparse
import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from figures import interval
from joblib import Parallel, delayed

import psan_flwr as psan
from psan_flwr.data.features import load_features
from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.log import LOG
from psan_flwr.report.tables import markdown

LABELLED_LOOPS, TEST_LOOPS = 4, 6  # of 20. A loop is one movement of each of four classes


@dataclass(frozen=True)
class Condition:
    """What the two boards record together."""

    loops: int = 10
    gestures: int = 4
    """The classes that the neighbour is taught. The others stand for everyday movements."""
    clock_error: float = 0.0
    missed: float = 0.0
    """The share of the movements that each board misses."""
    rare: float = 1.0
    """The share of two classes' movements that happen at all."""
    is_shuffled: bool = False


USUAL = Condition()
CONDITIONS = {
    **{f"{4 * loops} shared movements": Condition(loops) for loops in (3, 4, 6, 10)},
    "Each board misses a fifth": replace(USUAL, missed=0.2),
    "Two classes are a third as common": replace(USUAL, rare=0.34),
    "Half are no gesture": replace(USUAL, gestures=2),
    "A clock is off by a minute": replace(USUAL, clock_error=60.0),
    "The neighbour's labels are shuffled": replace(USUAL, is_shuffled=True),
}


def read_rows(data: Path) -> pd.DataFrame:
    """Return the manifest, with each capture's loop and its start within that."""
    rows = pd.read_csv(data / "manifest.csv")
    rows["path"] = [str(data / path) for path in rows["path"]]
    rows["loop"] = rows["instance"].str.extract(r"-(.*)-")[0]
    return rows.assign(start=[np.load(path)["timestamps"][0] for path in rows["path"]])


def write(folder: Path, rows: pd.DataFrame, columns: list[str]) -> Path:
    """Write a manifest into a new folder."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    rows[["path", "receiver", "label", *columns]].to_csv(folder / "manifest.csv", index=False)
    return folder


def scores(model: psan.Model, rows: pd.DataFrame, gestures: list[str], scratch: Path) -> list:
    """Return the share of gestures that are right, and of other movements that get a label."""
    (recordings,) = open_manifest(write(scratch / "test", rows, [])).receivers.values()
    usable = load_features(recordings, model.recipe, model.spec).under(()).usable
    features = np.array([each.values for _, each in usable])
    truth = np.array([recording.label for recording, _ in usable])
    answers = np.array(model.classes)[model.log_probabilities(features).argmax(axis=1)]
    is_gesture, is_labelled = np.isin(truth, gestures), model.tolerance_needed(features) <= 1
    false = is_labelled[~is_gesture].mean() if not is_gesture.all() else np.nan
    return [(answers == truth)[is_gesture].mean(), false]


def teach_new_board(rows: pd.DataFrame, condition: Condition, seed: int, position: int) -> list:
    """Teach the radio at one position from another, which the seeds take in turn."""
    LOG.setLevel(logging.ERROR)
    rng = np.random.default_rng([seed, position])
    room, later = ("plain", "corridor") if seed % 2 else ("corridor", "plain")
    new, old = (
        f"{room}-radio{position + 1}",
        f"{room}-radio{(position + 1 + seed // 2 % 2) % 3 + 1}",
    )
    loops, classes = (rng.permutation(rows[name].unique()) for name in ("loop", "label"))
    tested, labelled, shared = np.split(loops, [TEST_LOOPS, TEST_LOOPS + LABELLED_LOOPS])
    gestures = list(classes[: condition.gestures])

    def part(receivers: list[str], loops: np.ndarray) -> pd.DataFrame:
        return rows[rows["receiver"].isin(receivers) & rows["loop"].isin(loops)].copy()

    tuning = part([old], labelled).query("label in @gestures")
    if condition.is_shuffled:
        tuning["label"] = rng.permutation(tuning["label"])
    day = part([old, new], shared[: condition.loops])
    day = day[
        ~day["label"].isin(classes[:2]) | day["loop"].isin(shared[:: round(1 / condition.rare)])
    ]
    day = day[rng.random(len(day)) >= condition.missed]
    began = dict(zip(loops, 1.8e9 + np.cumsum(rng.uniform(25, 90, len(loops))), strict=True))
    day["time"] = day["loop"].map(began) + day["start"] + rng.uniform(-0.4, 0.4, len(day))
    day["time"] += condition.clock_error * (day["receiver"] == new)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        neighbour = psan.teach(None, write(scratch / "lesson", tuning, []), seed=seed)
        own = scores(neighbour, part([old], tested), gestures, scratch)
        folder = write(scratch / "day", day.assign(label=""), ["time"])
        try:
            model = psan.teach(None, folder, receiver=new, neighbours=[neighbour], seed=seed)
        except psan.PSANError:
            return [seed, 1, np.nan, np.nan, np.nan, *own]
        same = scores(model, part([new], tested), gestures, scratch)
        other = scores(model, part([new.replace(room, later)], tested), gestures, scratch)
    return [seed, 0, same[0], other[0], same[1], *own]


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    rows, table = read_rows(options.folder.absolute() / "three-radios"), {}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    columns = ["refused", "right", "other condition", "false", "neighbour right", "neighbour false"]
    for name, condition in CONDITIONS.items():
        found = Parallel(options.workers)(
            delayed(teach_new_board)(rows, condition, seed, position)
            for seed in seeds
            for position in range(3)
        )
        means = pd.DataFrame(found, columns=["seed", *columns]).groupby("seed").mean()
        table[name] = {c: interval(means[c].dropna()) for c in columns if means[c].notna().any()}
    print(markdown(pd.DataFrame(table).T.fillna("").rename_axis("condition").reset_index()))


if __name__ == "__main__":
    main()
