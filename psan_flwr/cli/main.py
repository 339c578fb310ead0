"""Argument parsing. A command's module is imported only when it runs, so that help is instant."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from psan_flwr import __version__


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _command(
    group: "argparse._SubParsersAction[argparse.ArgumentParser]",
    name: str,
    module: str,
    summary: str,
    config: bool = False,
) -> argparse.ArgumentParser:
    parser = group.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(module=module, function=name.replace("-", "_"))
    if config:
        parser.add_argument(
            "-c",
            "--run-config",
            dest="config",
            action="append",
            default=[],
            help="""settings, as 'key=1 other="text"' or a .toml file; later ones win""",
        )
    return parser


def build_parser() -> argparse.ArgumentParser:
    """Describe every command."""
    parser = argparse.ArgumentParser(
        "psan", description="Zero-shot Wi-Fi gesture models on Flower."
    )
    parser.add_argument("--version", action="version", version=f"psan-flwr {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    _command(commands, "run", "running", "train and deliver, in this process", config=True)

    flower = _command(
        commands, "flwr-run", "running", "run `flwr run` on a private SuperLink", config=True
    )
    flower.add_argument(
        "app", nargs="?", type=Path, default=Path(), help="the checkout (default: .)"
    )
    flower.add_argument("--nodes", type=_positive, default=18, help="SuperNodes (default: 18)")

    study = _command(commands, "study", "studying", "compare methods over seeds", config=True)
    study.add_argument(
        "--seeds", type=_positive, default=10, help="how many, from `seed` (default: 10)"
    )
    study.add_argument("--methods", default="all", help="names with commas (default: all)")
    study.add_argument("--workers", type=_positive, help="runs at a time (default: one per core)")
    study.add_argument("--address", help="a Ray cluster to run on (default: RAY_ADDRESS, or none)")

    report = _command(commands, "report", "studying", "draw a run's or a study's report again")
    report.add_argument("folder", type=Path)

    inspect = _command(
        commands,
        "inspect",
        "inspecting",
        "show what is in a capture, a data folder or a model",
        config=True,
    )
    inspect.add_argument("path", type=Path)
    inspect.add_argument(
        "--plot", nargs="?", const="", metavar="PNG", help="draw a capture's spectrogram and paths"
    )

    simulate = _command(
        commands,
        "simulate",
        "simulating",
        "write the simulated captures as a Widar3 folder",
        config=True,
    )
    simulate.add_argument("folder", type=Path)

    predict = _command(commands, "predict", "predicting", "name the gesture in each capture")
    predict.add_argument("model", type=Path)
    predict.add_argument("captures", nargs="+", type=Path, metavar="capture")
    predict.add_argument(
        "--json", action="store_true", help="print a JSON list, with all probabilities"
    )

    deploy = commands.add_parser("deploy", help="keys, certificates and files for a deployment")
    _add_deploy_commands(deploy.add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _add_deploy_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    init = _command(
        commands, "init", "deploying", "write a folder for the server and each receiver"
    )
    init.add_argument(
        "folder", nargs="?", type=Path, default=Path("deployment"), help="default: deployment"
    )
    init.add_argument(
        "--server", required=True, help="HOST or HOST:PORT, as the receivers reach it"
    )
    init.add_argument("--receivers", required=True, help="names with commas")
    init.add_argument(
        "--dataset", choices=["manifest", "widar3"], default="manifest", help="default: manifest"
    )

    keys = _command(commands, "keys", "deploying", "make the keys of the one-machine compose file")
    keys.add_argument("server_folder", type=Path)
    keys.add_argument("node_folder", type=Path)

    register = _command(
        commands, "register", "deploying", "register receivers' keys with a SuperLink"
    )
    register.add_argument(
        "--revoke", default="", metavar="NAMES", help="shut these keys out for good"
    )
    submit = _command(
        commands, "submit", "deploying", "start a run on a SuperLink and follow it", config=True
    )
    submit.add_argument("--app", type=Path, required=True, help="the Flower app's folder")
    for parser in (register, submit):
        parser.add_argument("public_keys", type=Path, help="a folder of NAME.pub files")
        parser.add_argument("--superlink", required=True, help="HOST:PORT of the control routes")
        parser.add_argument("--authority", type=Path, required=True, help="ca.crt")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets a message, and a defect of ours a traceback."""
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not have a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up runs
    try:
        getattr(import_module(f"psan_flwr.cli.{options.module}"), options.function)(options)
    except KeyboardInterrupt:
        print("psan: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith("psan_flwr."):
            raise
        print(f"psan: {error}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
