"""Repeat the studies of docs/results.md on one data set, and print its figures.

    python benchmarks/accuracy.py -c 'dataset="widar3" data-dir="FOLDER"'

An interrupted run goes on where it stopped.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from psan_flwr.app.settings import Settings, parse_settings
from psan_flwr.cli.config import read_config
from psan_flwr.data.catalog import open_catalog
from psan_flwr.errors import PSANError
from psan_flwr.methods.registry import METHODS
from psan_flwr.report.files import load_results
from psan_flwr.report.page import write_report
from psan_flwr.report.statistics import agreement, interval, means_by_seed, method_table, verdict
from psan_flwr.report.tables import markdown
from psan_flwr.runs.feature_map import write_feature_map
from psan_flwr.runs.study import Study, run_study

HELD_OUT = ["psan", "fedavg", "psan-demo", "psan-neighbours"]
NO_MIXING = {"self-weight": 1.0}

# Each variant's keys, its methods, and the variant whose `psan` it is compared with.
VARIANTS: dict[str, tuple[dict[str, object], list[str], str]] = {
    "default": ({}, list(METHODS), "default"),
    "uneven": ({"class-ratio": 0.55}, ["psan", "psan-adapt", *HELD_OUT[2:]], "uneven"),
    "room": ({"hold-out": "room", "num-targets": -1}, HELD_OUT, "room"),
    "position": ({"hold-out": "position", "num-targets": -1}, HELD_OUT, "position"),
    "no-mixing": (NO_MIXING, ["psan"], "default"),
    "only-paths": ({"semantics": "paths"}, ["psan"], "default"),
    "only-doppler": ({"semantics": "doppler"}, ["psan"], "default"),
    "short-warmup": ({"warmup": 0.2}, ["psan"], "default"),
    "short-warmup-no-mixing": ({"warmup": 0.2, **NO_MIXING}, ["psan"], "short-warmup"),
    "six-labels": ({"labels-per-class": 6}, ["psan"], "default"),
    "six-labels-no-mixing": ({"labels-per-class": 6, **NO_MIXING}, ["psan"], "six-labels"),
    "more-sources": ({"simulation-rooms": 6, "num-targets": 6}, ["psan"], "more-sources"),
    "more-sources-no-mixing": (
        {"simulation-rooms": 6, "num-targets": 6, **NO_MIXING},
        ["psan"],
        "more-sources",
    ),
    "deployment": ({"preset": "deployment"}, ["psan"], "default"),
    "paper": ({"preset": "paper"}, ["psan"], "default"),
}
POOR = 0.6  # an accuracy that the flag of doubt should catch


def applicable(settings: Settings) -> dict[str, tuple[dict[str, object], list[str], str]]:
    """Leave out the variants and methods that this data can't have."""
    places = open_catalog(settings.data).places.values()
    has_neighbours = any(place.names_performances for place in places)
    impossible = {
        "room": len({place.room for place in places}) < 2,
        "position": not all(place.position for place in places),
        "only": settings.dataset == "widar3-bvp",
        "more": settings.dataset != "simulated",
    }
    return {
        name: (keys, [m for m in methods if has_neighbours or "neighbours" not in m], base)
        for name, (keys, methods, base) in VARIANTS.items()
        if not impossible.get(name.partition("-")[0])
    }


def variant_table(studies: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Compare each variant's `psan` with that of its base, seed by seed."""
    rows = []
    for name, receivers in studies.items():
        base = VARIANTS[name][2]
        row = {"variant": name, "against": base}
        for role in ("target", "source"):
            own = means_by_seed(receivers, role)["psan"]
            other = means_by_seed(studies.get(base, receivers.iloc[:0]), role).get("psan")
            row[f"{role}s"] = interval(own)
            row[f"{role}s, difference"] = "" if other is None else interval(own - other, "+")
        rows.append(row)
    return pd.DataFrame(rows)


def doubt_line(receivers: pd.DataFrame) -> str:
    """Say how often the flag of doubt is right about a zero-shot model."""
    targets = receivers.query("method == 'psan' and role == 'target'")
    is_poor, is_flagged = targets["accuracy"] < POOR, targets["doubt"] != ""
    return (
        f"Of {len(targets)} targets, {is_poor.sum()} are under {POOR:.0%}, {is_flagged.sum()} are "
        f"flagged, and {(is_poor & is_flagged).sum()} are both."
    )


def main() -> None:
    """Run every variant that applies to the data."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-c", dest="config", action="append", default=[], help="as for psan run")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args()
    config = read_config(options.config)
    base = parse_settings(config)
    root = Path(base.output_dir or f"outputs/results-{Path(base.data_dir).name or base.dataset}")

    studies = {}
    for name, (keys, methods, _) in applicable(base).items():
        if name in options.only:
            # The curves steer nothing, and only one report shows them.
            curves = {} if name == "default" else {"evaluate-every": 0}
            typed = config | curves | keys | {"output-dir": str(root / name)}
            folder = run_study(Study(typed, options.seeds, methods), options.workers)
            studies[name] = load_results(folder).table("receivers")
            if len(methods) > 1:
                print(name, markdown(method_table(studies[name], "psan")), sep="\n\n")
    if studies:
        print(markdown(variant_table(studies)))
    if "default" in studies:
        runs = load_results(root / "default").of_main_method().runs
        print(verdict([agreement(run.table("mapping")) for run in runs]))
        print(doubt_line(studies["default"]))
        write_feature_map(root / "default")
        print(f"Report: {write_report(root / 'default')}")


if __name__ == "__main__":
    try:
        main()
    except PSANError as error:
        sys.exit(str(error))
