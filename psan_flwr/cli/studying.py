"""`psan study` and `psan report`."""

import os
from argparse import Namespace

from psan_flwr.cli.command import (
    CONFIG,
    argument,
    as_path,
    command,
    limited_count,
    positive_integer,
)
from psan_flwr.cli.config import read_config, read_values
from psan_flwr.errors import FederationError, SettingsError
from psan_flwr.methods.registry import METHODS, USUAL_METHODS
from psan_flwr.report.files import load_results
from psan_flwr.report.page import write_report
from psan_flwr.report.statistics import check_against
from psan_flwr.report.text import describe_results
from psan_flwr.runs.feature_map import write_feature_map
from psan_flwr.runs.study import Study, run_study
from psan_flwr.text import items

_AGAINST = argument("--against", "compare with this method (default: fedavg)", metavar="METHOD")


@command(
    CONFIG,
    argument(
        "--seeds",
        "the number of seeds, from `seed` on (default: 10)",
        type=positive_integer,
        default=10,
    ),
    argument(
        "--methods", "names or MODULE:NAME with commas, or all (default: the 13 main methods)"
    ),
    argument(
        "--vary",
        "repeat the study for each value of a setting; give it twice for a grid",
        action="append",
        default=[],
        metavar="KEY=A,B",
    ),
    argument("--workers", "runs at a time (default: one per core)", type=limited_count),
    argument("--address", "a Ray cluster to run on (default: RAY_ADDRESS, if it is set)"),
    _AGAINST,
    example="psan study --methods psan,fedavg --vary labels-per-class=1,3",
)
def study(options: Namespace) -> None:
    """Compare methods over several seeds, on the same splits and with the same budget."""
    named = USUAL_METHODS if options.methods is None else items(options.methods)
    methods = [method for method in dict.fromkeys([*METHODS, *named]) if method in named]
    grid = dict(map(read_values, options.vary))
    if len(grid) < len(options.vary):
        raise SettingsError("--vary names one key twice.")
    design = Study(read_config(options.config), options.seeds, methods, grid)
    check_against(options.against, design.labels)
    address = options.address or os.environ.get("RAY_ADDRESS")
    options.folder = run_study(design, options.workers, address)
    write_feature_map(options.folder, design.overrides.get("recipe"))
    _show(options)
    if failures := load_results(options.folder).failures:
        raise FederationError(f"{len(failures)} runs failed. The same command tries them again.")


@command(argument("folder", "the output folder", type=as_path), _AGAINST)
def report(options: Namespace) -> None:
    """Draw the report of a run or a study again, from the files in its folder."""
    if options.against and not load_results(options.folder).is_study:
        raise SettingsError("--against is for a study, and this is a single run.")
    write_feature_map(options.folder)
    _show(options)


def _show(options: Namespace) -> None:
    page = write_report(options.folder, options.against)
    print(describe_results(options.folder, options.against))
    print(f"Report:  {page.absolute()}")
