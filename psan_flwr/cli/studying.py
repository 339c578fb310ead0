"""`psan study` and `psan report`."""

import os
from argparse import Namespace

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


def study(options: Namespace) -> None:
    """Run methods x seeds."""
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


def report(options: Namespace) -> None:
    """Draw the report from the files in a folder."""
    if options.against and not load_results(options.folder).is_study:
        raise SettingsError("--against is for a study, and this is a single run.")
    write_feature_map(options.folder)
    _show(options)


def _show(options: Namespace) -> None:
    page = write_report(options.folder, options.against)
    print(describe_results(options.folder, options.against))
    print(f"Report:  {page.absolute()}")
