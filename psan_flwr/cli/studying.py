"""`psan study` and `psan report`."""

import os
from argparse import Namespace

from joblib import cpu_count

from psan_flwr.cli.config import read_config
from psan_flwr.experiment.feature_map import write_feature_map
from psan_flwr.experiment.methods import METHODS
from psan_flwr.experiment.settings import SettingsError, items, parse_settings
from psan_flwr.experiment.study import run_study
from psan_flwr.report.page import write_report
from psan_flwr.report.text import describe_results


def study(options: Namespace) -> None:
    """Run methods x seeds."""
    settings = parse_settings(read_config(options.config))
    named = list(METHODS) if options.methods == "all" else items(options.methods)
    if not named or not set(named) <= set(METHODS):
        raise SettingsError(
            f"--methods takes some of {', '.join(METHODS)}, not {options.methods!r}."
        )
    methods = [method for method in METHODS if method in named]
    address = options.address or os.environ.get("RAY_ADDRESS")
    options.folder = run_study(
        settings, options.seeds, methods, options.workers or cpu_count(), address
    )
    report(options)


def report(options: Namespace) -> None:
    """Draw the report from the files in a folder."""
    write_feature_map(options.folder)
    page = write_report(options.folder)
    print(describe_results(options.folder))
    print(f"Report:  {page.absolute()}")
