"""`psan study` and `psan report`."""

import os
from argparse import Namespace

from psan_flwr.cli.config import read_config, read_values
from psan_flwr.errors import SettingsError
from psan_flwr.methods import METHODS, USUAL_METHODS
from psan_flwr.report.files import load_results
from psan_flwr.report.page import write_report
from psan_flwr.report.statistics import check_against
from psan_flwr.report.text import describe_results
from psan_flwr.runs.feature_map import write_feature_map
from psan_flwr.runs.study import Study, run_study
from psan_flwr.text import items


def study(options: Namespace) -> None:
    """Run methods x seeds."""
    named = USUAL_METHODS if options.methods == "all" else items(options.methods)
    methods = [method for method in dict.fromkeys([*METHODS, *named]) if method in named]
    check_against(options.against, methods)
    if len(options.vary) > 1:
        raise SettingsError("A study varies one key.")
    varied, values = read_values(options.vary[0]) if options.vary else (None, [])
    design = Study(read_config(options.config), options.seeds, methods, varied, values)
    address = options.address or os.environ.get("RAY_ADDRESS")
    options.folder = run_study(design, options.workers, address)
    write_feature_map(options.folder, design.typed.get("recipe"))
    _show(options)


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
