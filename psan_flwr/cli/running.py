"""`psan run` and `psan flwr-run`."""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from psan_flwr.app import run_folder
from psan_flwr.app.settings import DEFAULTS, parse_settings, with_absolute_paths
from psan_flwr.cli.command import CONFIG, argument, as_path, command, limited_count
from psan_flwr.cli.config import read_config
from psan_flwr.errors import SettingsError
from psan_flwr.methods.params import pack_params, unpack_params
from psan_flwr.report.page import write_report
from psan_flwr.report.text import describe_results
from psan_flwr.runs.feature_map import write_feature_map
from psan_flwr.runs.local_flower import flwr_run as run_on_flower


@command(CONFIG, example='psan run -c \'dataset="manifest" data-dir="recordings"\'')
def run(options: Namespace) -> None:
    """Train a federation in this process, and write its models and a report."""
    overrides = read_config(options.config)
    parse_settings(overrides)
    from psan_flwr.runs.in_process import run_in_process  # torch can wait for good settings

    folder = run_in_process(overrides)
    write_feature_map(folder, overrides.get("recipe"))
    write_report(folder)
    print(describe_results(folder))


@command(
    argument("app", "the checkout (default: .)", nargs="?", type=as_path, default=Path()),
    CONFIG,
    argument("--nodes", "the number of SuperNodes (default: 18)", type=limited_count, default=18),
)
def flwr_run(options: Namespace) -> None:
    """Run `flwr run` on a private SuperLink, which ends with the run."""
    overrides = with_absolute_paths(read_config(options.config))  # the SuperLink works elsewhere
    overrides = unpack_params(overrides)
    settings = parse_settings(overrides)
    if not (options.app / "pyproject.toml").exists():
        raise SettingsError(f"{options.app.absolute()} is not a checkout. `psan run` needs none.")
    run_folder.earlier_run(settings, overrides)  # refuse a used folder before Ray starts
    folder = Path(settings.output_dir or run_folder.new_dated_folder())
    try:
        run_on_flower(
            options.app.absolute(),
            pack_params(overrides, DEFAULTS) | {"output-dir": str(folder)},
            options.nodes,
        )
    finally:
        if not settings.output_dir:
            with suppress(OSError):
                folder.rmdir()  # only if the run wrote nothing
    write_feature_map(folder, overrides.get("recipe"))
    write_report(folder)
