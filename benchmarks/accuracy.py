"""Repeat the studies of docs/results.md, and print its tables.

    python benchmarks/accuracy.py FOLDER

FOLDER holds the real recordings (see CONTRIBUTING.md). An interrupted run goes on where it stopped.
"""

import argparse
import csv
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import everyday
import numpy as np
import pandas as pd
from figures import interval, means_by_seed
from torch import nn

from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.data.splits import draw_targets
from psan_flwr.log import FLOWER_LOG, LOG
from psan_flwr.report.files import Results, load_results
from psan_flwr.report.tables import markdown
from psan_flwr.runs.study import Study, run_study

Keys = dict[str, object]
Row = tuple[str, ...]  # of a manifest: path, receiver, label and perhaps split
Edit = Callable[[list[Row], list[str], int], list[Row]]

TARGETS = {"five-people": 1, "two-rooms": 3, "six-placements": 2, "esp32-people": 4}
HELPED = ["psan", "fedavg", "psan-adapt", "fedavg-adapt", "psan-demo"]
HELPED += ["psan-neighbours", "fedavg-neighbours"]
PEERS = ["psan", "fedavg", "shuffled", "fedavg-finetune", "ditto", "local", "still-room"]
RIVALS = ["shot", "ifca", "hypernetwork"]
BEFORE_AND_AFTER = ["psan", "psan-adapt"]
LARGE_LOSS, GOOD_ACCURACY = 0.15, 0.7


def one_hidden_layer(classes: int) -> nn.Module:
    """The network for body-sensors."""
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, classes))


@dataclass(frozen=True)
class Bench:
    """Where the data and the results lie."""

    data: Path
    output: Path
    seeds: int
    workers: int | None
    chosen: Sequence[str] = ()
    first_seed: int = 0

    @property
    def sets(self) -> dict[str, Keys]:
        """The keys of each column."""
        walks = {"labels_per_class": 1, "split": "stratified", "test_fraction": 0.5}
        walks |= {"feature_seconds": 12.0}
        own: dict[str, Keys] = {name: {"num_targets": count} for name, count in TARGETS.items()} | {
            "two-radios": walks | {"hold_out": "room"},
            "body-sensors": {
                "dataset": "arrays",
                "num_server_rounds": 40,
                "network": "accuracy:one_hidden_layer",
            },
            "three-radars": {"dataset": "arrays", "num_server_rounds": 40},
            "widar3-bvp": {"dataset": "widar3-bvp"},
        }
        usual = {"dataset": "manifest", "split": "random", "labels_per_class": 3}
        real = {
            name: usual | {"data_dir": str(self.data / name)} | keys for name, keys in own.items()
        }
        real["two-radios-paired"] = real["two-radios"] | {"hold_out": "receiver"}
        for n in (1, 2, 3):  # no source stands where the targets do
            real[f"three-radios-{n}"] = {
                "dataset": "manifest",
                "labels_per_class": 3,
                "data_dir": str(self.data / "three-radios"),
                "targets": f"plain-radio{n},corridor-radio{n}",
            }
        everything = real | {"simulated": {}}
        return {name: everything[name] for name in self.chosen or everything}

    def study(
        self, name: str, part: str, methods: Sequence[str], grid: dict | None = None, **keys: object
    ) -> Results:
        """Run methods on a set. two-radios is tiny, and gets three times the seeds."""
        given = (
            self.sets[name]
            | {"seed": self.first_seed}
            | keys
            | {"evaluate_every": 0, "output_dir": str(self.output / name / part)}
        )
        overrides = {
            key.replace("_", "-"): value for key, value in given.items() if value is not None
        }
        seeds = self.seeds * (3 if name == "two-radios" else 1)
        return load_results(run_study(Study(overrides, seeds, methods, grid or {}), self.workers))

    def edited(self, name: str, part: str, edit: Edit) -> list[Results]:
        """Run each seed on the manifest that `edit(rows, sources, seed)` returns."""
        seeds = range(self.first_seed, self.first_seed + self.seeds)
        with ProcessPoolExecutor(self.workers) as pool:
            return list(pool.map(partial(self._run_edited, name, part, edit), seeds))

    def _run_edited(self, name: str, part: str, edit: Edit, seed: int) -> Results:
        receivers = open_manifest(self.data / name).receivers
        rows = [(str(r.origin), n, r.label) for n, own in receivers.items() for r in own]
        targets = draw_targets(receivers, TARGETS[name], seed)
        rows = edit(rows, sorted(receivers.keys() - {*targets}), seed)
        folder = self.output / name / f"{part}-{seed}"
        folder.mkdir(parents=True, exist_ok=True)
        columns = ("path", "receiver", "label", "split")[: len(rows[0])]
        with (folder / "manifest.csv").open("w", newline="") as file:
            csv.writer(file).writerows([columns, *rows])
        keys = {"data_dir": str(folder), "targets": ",".join(targets), "num_targets": None}
        keys["split"] = "manifest" if "split" in columns else "random"
        one = replace(self, seeds=1, workers=1, first_seed=seed)
        return one.study(name, f"{folder.name}/study", BEFORE_AND_AFTER, **keys)


def show(title: str, columns: dict[str, pd.DataFrame], role: str = "target") -> None:
    """Print a row for each method, and a column for each table of receivers."""
    cells = {
        name: {method: interval(values) for method, values in means_by_seed(table, role).items()}
        for name, table in columns.items()
    }
    print(markdown(pd.DataFrame(cells).fillna("").rename_axis(title).reset_index()), flush=True)


def headline(bench: Bench) -> None:
    """Each kind of help, for pSAN and FedAvg."""
    studies = {name: bench.study(name, "usual", HELPED) for name in bench.sets}
    for role in ("target", "source"):
        show(f"{role}s", {name: study.table("receivers") for name, study in studies.items()}, role)
    for name, study in studies.items():
        runs = [run.summary for run in study.of_main_method().runs]
        narrow, named = (
            sum(bool(run[key]) for run in runs) for key in ("context-width", "suspects")
        )
        print(f"{name}: of {len(runs)} runs, {narrow} share by context, and {named} name a source")
    targets = pd.concat({name: study.table("receivers") for name, study in studies.items()})
    targets = targets[(targets["role"] == "target") & (targets["method"] == "psan-adapt")]
    is_flagged, is_good = targets["doubt"] != "", targets["accuracy"] > GOOD_ACCURACY
    print(f"Flagged of the good targets: {is_flagged[is_good].mean():.1%} of {is_good.sum()}")
    print(f"Flagged of the others: {is_flagged[~is_good].mean():.1%} of {(~is_good).sum()}")
    print(is_flagged.groupby(level=0).agg(["sum", "size"]).to_string(), flush=True)


def _everyday_rows(condition: str, rows: list[Row], sources: list[str], seed: int) -> list[Row]:
    rng, captures = np.random.default_rng(seed), {}
    for place in rng.permutation(len(rows)):
        path, receiver, label = rows[place]
        captures.setdefault(receiver, {}).setdefault(label, []).append(path)
    classes = everyday.gestures_among(sorted(captures[sources[0]]), condition, rng)
    return [
        (path, receiver, label, split)
        for receiver, own in sorted(captures.items())
        for path, label, split in (
            everyday.source(own, classes)
            if receiver in sources
            else everyday.CONDITIONS[condition](own, classes, rng)
        )
    ]


def _accuracy_in_use(study: Results) -> pd.DataFrame:
    """Weigh each class's recall by how often the target uses it. Methods are the columns."""
    manifest = pd.read_csv(Path(study.runs[0].settings["data-dir"], "manifest.csv"))
    use = manifest[manifest["split"] == "train"].groupby(["receiver", "label"]).size()
    counts = study.table("confusion").rename(columns={"target": "receiver"})
    counts["right"] = counts["count"] * (counts["label"] == counts["predicted_label"])
    sums = counts.groupby(["receiver", "label", "method"])[["right", "count"]].sum()
    recalls = (sums["right"] / sums["count"]).unstack().dropna()
    use = use.reindex(recalls.index)
    return recalls.mul(use / use.groupby("receiver").sum(), axis=0).groupby("receiver").sum()


def in_use(bench: Bench) -> None:
    """Adaptation under everyday conditions. A case is one target under one seed."""
    rows = []
    for condition in everyday.CONDITIONS:
        part, edit = condition.replace(" ", "-"), partial(_everyday_rows, condition)
        studies = [study for name in TARGETS for study in bench.edited(name, part, edit)]
        cases = pd.concat(map(_accuracy_in_use, studies))
        gains = cases["psan-adapt"] - cases["psan"]
        rows.append(
            {
                "condition": condition,
                "cases": len(cases),
                "as delivered": f"{100 * cases['psan'].mean():.1f}",
                "adapted": f"{100 * cases['psan-adapt'].mean():.1f}",
                "gain": interval(gains, "+"),
                "lose 15 points": (gains.round(6) <= -LARGE_LOSS).sum(),
                "gain 15 points": (gains.round(6) >= LARGE_LOSS).sum(),
            }
        )
    print(markdown(pd.DataFrame(rows).astype(str)), flush=True)


def _wrong_source(sources: Sequence[str], seed: int) -> str:
    return sorted(sources)[seed % len(sources)]


def _rotated_rows(rows: list[Row], sources: list[str], seed: int) -> list[Row]:
    classes, wrong = sorted({label for *_, label in rows}), _wrong_source(sources, seed)
    return [(p, n, classes[classes.index(c) - 1] if n == wrong else c) for p, n, c in rows]


def rotated(bench: Bench) -> None:
    """One source's labels are rotated by one."""
    for name in TARGETS:
        found = others = 0
        for study in bench.edited(name, "rotated", _rotated_rows):
            run = study.runs[0]
            wrong = _wrong_source(run.summary["plan"]["sources"], run.settings["seed"])
            named = {*run.summary["suspects"]}
            found, others = found + (wrong in named), others + bool(named - {wrong})
        print(f"{name}: the source is named in {found} runs, and another in {others}", flush=True)


def growth(bench: Bench) -> None:
    """More unlabelled captures. five-people has only 50 outside its test split."""
    for name, counts, share in (("five-people", [25, 50], 0.4), ("simulated", [25, 50, 100], 0.15)):
        keys = {"grid": {"semantic-captures": counts}, "test_fraction": share}
        table = bench.study(name, "growth", BEFORE_AND_AFTER, **keys).table("receivers")
        show(name, {str(count): part for count, part in table.groupby("semantic-captures")})


def room(bench: Bench) -> None:
    """No source shares a target's room."""
    study = bench.study("two-rooms", "room", HELPED, hold_out="room", num_targets=None)
    show("a room held out", {"two-rooms": study.table("receivers")})


def peers(bench: Bench) -> None:
    """Other personalised methods, and the control for leaks."""
    tables = {name: bench.study(name, "usual", PEERS).table("receivers") for name in TARGETS}
    for role in ("source", "target"):
        show(f"{role}s", {n: t[t["method"].isin(PEERS)] for n, t in tables.items()}, role)


def rivals(bench: Bench) -> None:
    """Published methods for unlabelled new clients."""
    names = bench.chosen or [*TARGETS, "two-radios"]
    show("targets", {n: bench.study(n, "rivals", RIVALS).table("receivers") for n in names})


def main() -> None:
    """Run the parts."""
    parts = {f.__name__: f for f in (headline, in_use, rotated, room, growth, peers, rivals)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, default=Path("outputs/results"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0, help="100 or more, to choose defaults")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--sets", nargs="+", default=(), help="for `headline` and `rivals`")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for log in (LOG, FLOWER_LOG):
        log.setLevel(logging.ERROR)
    bench = Bench(
        options.folder.absolute(),
        options.output.absolute(),
        options.seeds,
        options.workers,
        options.sets,
        options.first_seed,
    )
    for name in options.only:
        parts[name](bench)


if __name__ == "__main__":
    main()
