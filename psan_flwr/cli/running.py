"""`psan run` and `psan flwr-run`."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from psan_flwr.cli.config import read_config
from psan_flwr.experiment import run_folder
from psan_flwr.experiment.feature_map import write_feature_map
from psan_flwr.experiment.local_flower import flwr_run as run_on_flower
from psan_flwr.experiment.settings import SettingsError, overrides, parse_settings
from psan_flwr.report.page import write_report
from psan_flwr.report.text import describe_results


def run(options: Namespace) -> None:
    """Run in this process."""
    settings = parse_settings(read_config(options.config))
    from psan_flwr.experiment.in_process import run_in_process  # torch can wait for good settings

    folder = run_in_process(settings)
    write_feature_map(folder)
    write_report(folder)
    print(describe_results(folder))


def flwr_run(options: Namespace) -> None:
    """Run on Flower's simulation runtime."""
    settings = parse_settings(read_config(options.config))
    if not (options.app / "pyproject.toml").exists():
        raise SettingsError(f"{options.app.absolute()} is not a checkout. `psan run` needs none.")
    run_folder.resumed_job(settings)  # refuse a used folder before Ray starts
    # The SuperLink works in a folder of its own, so it is given absolute paths.
    folder = Path(settings.output_dir or run_folder.new_dated_folder())
    try:
        config = overrides(settings) | {"output-dir": str(folder)}
        run_on_flower(options.app.absolute(), config, options.nodes)
    finally:
        if not settings.output_dir:
            with suppress(OSError):
                folder.rmdir()  # only if the run wrote nothing
    write_feature_map(folder)
    write_report(folder)
