"""Repeat the studies of docs/results.md on one data set, and print its tables.

    python benchmarks/accuracy.py -c 'dataset="widar3" data-dir="FOLDER"'

An interrupted run goes on where it stopped.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
from joblib import cpu_count

from psan_flwr.cli.config import read_config
from psan_flwr.experiment.feature_map import write_feature_map
from psan_flwr.experiment.methods import METHODS
from psan_flwr.experiment.server import USER_ERRORS
from psan_flwr.experiment.settings import MethodName, Settings, parse_settings
from psan_flwr.experiment.study import run_study
from psan_flwr.report.files import Results, load_results
from psan_flwr.report.page import write_report
from psan_flwr.report.statistics import agreement, interval, means_by_seed, method_table, verdict

# Each variant's keys, and its methods. FedAvg is run again only where the keys change it.
VARIANTS: dict[str, tuple[dict[str, object], list[MethodName]]] = {
    "default": ({}, list(METHODS)),
    "paper": ({"preset": "paper"}, ["psan", "fedavg", "local"]),
    "deployment": ({"preset": "deployment"}, ["psan", "fedavg"]),
    "euclidean": ({"distance": "euclidean"}, ["psan"]),
    "only-p-semantics": ({"semantics": "static"}, ["psan"]),
    "only-g-semantics": ({"semantics": "moving"}, ["psan"]),
    "no-warmup": ({"warmup": 0.0}, ["psan"]),
    "no-picking": ({"pick": False}, ["psan"]),
    "all-poses": ({"locations": "all", "orientations": "all"}, ["psan", "fedavg", "local"]),
    "six-labels": ({"labels-per-class": 6}, ["psan", "fedavg", "local"]),
}
NOT_FOR = {"manifest": {"all-poses"}, "widar3-bvp": {"only-p-semantics", "only-g-semantics"}}


def markdown(table: pd.DataFrame) -> str:
    """Set a table of text in Markdown."""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def variant_table(studies: dict[str, Results]) -> pd.DataFrame:
    """Compare each variant's `psan` with the default's and with the baselines, seed by seed."""
    rows = []
    for role in ("target", "source"):
        means = {n: means_by_seed(study.table("receivers"), role) for n, study in studies.items()}
        for name, own in means.items():
            fedavg = own["fedavg"] if "fedavg" in own else means["default"]["fedavg"]
            rows.append(
                {
                    "role": role,
                    "variant": name,
                    "psan": interval(own["psan"]),
                    "psan - default": interval(own["psan"] - means["default"]["psan"], "+"),
                    "psan - fedavg": interval(own["psan"] - fedavg, "+"),
                    "psan - local": interval(own["psan"] - own["local"], "+")
                    if "local" in own
                    else "",
                }
            )
    return pd.DataFrame(rows)


def folder_for(settings: Settings) -> Path:
    """Name the studies' folder after the data, so that the same command finds it again."""
    name = Path(settings.data_dir).name or settings.dataset
    return Path(settings.output_dir or f"outputs/results-{name}")


def main() -> None:
    """Run every variant that applies to the data."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-c", dest="config", action="append", default=[], help="as for psan run")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int, default=cpu_count())
    options = parser.parse_args()
    config = read_config(options.config)
    base = parse_settings(config)

    studies = {}
    for name, (keys, methods) in VARIANTS.items():
        if name not in NOT_FOR.get(base.dataset, ()):
            settings = parse_settings(config | keys | {"output-dir": str(folder_for(base) / name)})
            if name != "default":  # the curves steer nothing, and only one report shows them
                settings = settings.changed({"evaluate-every": 0})
            folder = run_study(settings, options.seeds, methods, options.workers, None)
            studies[name] = load_results(folder)

    default = studies["default"]
    write_feature_map(default.folder)
    print(markdown(method_table(default.table("receivers"))))
    print(markdown(variant_table(studies)))
    print(verdict([agreement(run.table("mapping")) for run in default.of_main_method().runs]))
    print(f"Report: {write_report(default.folder)}")


if __name__ == "__main__":
    try:
        main()
    except USER_ERRORS as error:
        sys.exit(str(error))
