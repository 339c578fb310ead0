"""Repeat the studies of docs/results.md, and print its tables.

    python benchmarks/accuracy.py --data FOLDER
    python benchmarks/accuracy.py -c 'dataset="widar3" data-dir="FOLDER"'

With --data, FOLDER holds the real recordings (see CONTRIBUTING.md), and each set is a column.
Otherwise the one column is the set that -c names. An interrupted run goes on where it stopped.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from figures import interval, means_by_seed

from psan_flwr.app.settings import Settings, parse_settings
from psan_flwr.cli.config import read_config
from psan_flwr.data.catalog import open_catalog
from psan_flwr.errors import PSANError
from psan_flwr.report.files import load_results
from psan_flwr.report.statistics import agreement, summary, verdict
from psan_flwr.report.tables import markdown
from psan_flwr.runs.study import Study, run_study

Keys = dict[str, object]
Studies = dict[str, dict[str, pd.DataFrame]]  # each variant's receivers.csv, for each set

TARGETS = {"five-people": 1, "two-rooms": 3, "six-placements": 2, "esp32-people": 4}
PEERS = ["psan", "fedavg", "fedavg-finetune", "fedprox", "fedamp", "ditto", "fedrep", "central"]
PEERS += ["local", "still-room"]
TAUGHT = ["psan-adapt", "psan-neighbours", "psan-demo", "fedavg-demo", "scratch-demo"]
CONTROLS = ["uniform", "nearest", "shuffled"]
HELD_OUT = ["psan", "fedavg", "psan-demo"]
SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Variant:
    """One study of a set."""

    keys: Keys
    methods: Sequence[str] = field(default_factory=lambda: ["psan"])


USUAL = {
    "random": Variant({}, PEERS + TAUGHT + CONTROLS),
    "recipe-1": Variant({"recipe": 1}, ["psan", "psan-demo"]),
    "time": Variant({"split": "time"}, [*PEERS, "psan-demo"]),
    "room": Variant({"hold-out": "room", "num-targets": -1}, HELD_OUT),
    "no-mixing": Variant({"self-weight": 1.0}),
}
VARIANTS = USUAL | {
    "position": Variant({"hold-out": "position", "num-targets": -1}, HELD_OUT),
    "uneven": Variant({"class-ratio": 0.55}, ["psan", *TAUGHT[:3]]),
    "only-paths": Variant({"semantics": "paths"}),
    "only-doppler": Variant({"semantics": "doppler"}),
    "short-warmup": Variant({"warmup": 0.2}),
    "six-labels": Variant({"labels-per-class": 6}),
    "deployment": Variant({"preset": "deployment"}),
    "paper": Variant({"preset": "paper"}),
}


def sets_in(folder: Path) -> dict[str, Keys]:
    """Give the keys of each column."""
    real: dict[str, Keys] = {
        name: {"dataset": "manifest", "data-dir": str(folder / name), "num-targets": count}
        for name, count in TARGETS.items()
    }
    projected: Keys = {"dataset": "widar3-bvp", "data-dir": str(folder / "widar3-bvp")}
    return real | {"widar3-bvp": projected, "simulated": {}}


def applicable(settings: Settings, is_alone: bool) -> Iterator[tuple[str, Variant]]:
    """Leave out what this data can't have. Beside real sets, made-up ones get the least."""
    places = open_catalog(settings.data).places.values()
    is_brief = not is_alone and settings.dataset != "manifest"
    left_out = {
        "room": is_brief or len({place.room for place in places}) < 2,
        "position": not all(place.position for place in places),
        "only-paths": settings.dataset == "widar3-bvp",
        "only-doppler": settings.dataset == "widar3-bvp",
        "psan-neighbours": not any(place.names_performances for place in places),
        **dict.fromkeys(["time", "no-mixing", *PEERS[2:]], is_brief),
    }
    for name, variant in VARIANTS.items():
        if not left_out.get(name):
            yield name, Variant(variant.keys, [m for m in variant.methods if not left_out.get(m)])


def accuracies(sets: dict[str, pd.DataFrame], role: str) -> pd.DataFrame:
    """Give a row for each method. A star marks one that differs from `psan`, after Holm."""
    columns = {}
    for name, receivers in sets.items():
        means = means_by_seed(receivers, role)
        peers = receivers[receivers["method"].isin(PEERS)]
        p_values = summary(peers, "psan").set_index("method")[f"{role}s - psan p"]
        columns[name] = {
            method: interval(values) + "*" * bool(p_values.get(method, 1) < SIGNIFICANT)
            for method, values in means.items()
        }
    return pd.DataFrame(columns).fillna("").rename_axis(f"{role}s").reset_index()


def differences(studies: Studies, role: str) -> pd.DataFrame:
    """Compare each variant with the default, seed by seed."""
    rows = {
        f"{name}, {method}": {
            column: interval(
                means_by_seed(own, role)[method]
                - means_by_seed(studies["random"][column], role)[method],
                "+",
            )
            for column, own in sets.items()
        }
        for name, sets in studies.items()
        for method in ("psan", "psan-demo")
        if name != "random" and method in VARIANTS[name].methods
    }
    return pd.DataFrame(rows).T.fillna("").rename_axis(f"{role}s, less the default").reset_index()


def main() -> None:
    """Run every variant that applies to the data."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path)
    parser.add_argument("-c", dest="config", action="append", default=[], help="as for psan run")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(USUAL))
    options = parser.parse_args()
    config = read_config(options.config)
    given = parse_settings(config)
    sets = sets_in(options.data) if options.data else {Path(given.data_dir).name or "simulated": {}}

    studies: Studies = {name: {} for name in ["random", *options.only]}
    for column, keys in sets.items():
        root = Path(given.output_dir or "outputs/results", column)
        for name, variant in applicable(parse_settings(config | keys), len(sets) == 1):
            if name in studies:
                typed = {"evaluate-every": 0} | config | keys | variant.keys
                study = Study(
                    typed | {"output-dir": str(root / name)}, options.seeds, variant.methods
                )
                folder = run_study(study, options.workers)
                studies[name][column] = load_results(folder).table("receivers")
        runs = load_results(root / "random").of_main_method().runs
        print(f"{column}: {verdict([agreement(run.table('mapping')) for run in runs])}")
    for role in ("target", "source"):
        for name, columns in studies.items():
            if columns and len(VARIANTS[name].methods) > 1:
                print(name, markdown(accuracies(columns, role)), sep="\n\n")
        print(markdown(differences(studies, role)))


if __name__ == "__main__":
    try:
        main()
    except PSANError as error:
        sys.exit(str(error))
