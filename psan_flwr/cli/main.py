"""The entry point. Only the chosen command's module is imported, so that `psan` starts quickly."""

import io
import logging
import os
import signal
import sys
from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Mapping, Sequence
from importlib import import_module
from inspect import getdoc

from psan_flwr import __version__
from psan_flwr.cli.command import Command
from psan_flwr.errors import PSANError
from psan_flwr.log import LOG

Groups = Mapping[str, Mapping[str, tuple[str, str]]]
"""By task and by name, each command's module and summary."""

_LIVE = {
    "check": ("sensing", "show how good a radio link is"),
    "motion": ("sensing", "report when movement starts and stops"),
    "record": ("recording", "cut a stream into captures, and list them in a manifest"),
    "listen": ("listening", "recognise gestures in a stream"),
}
COMMANDS: Groups = {
    "prepare data": {
        "manifest": ("inspecting", "write a manifest for a folder of captures"),
        "inspect": ("inspecting", "describe a capture, a data folder or a model"),
        "label": ("labelling", "set, change or clear the labels of captures"),
        "simulate": ("simulating", "write simulated captures, or a simulated stream"),
    },
    "train a federation": {
        "run": ("running", "train and deliver models in this process"),
        "flwr-run": ("running", "do the same on Flower's simulation runtime"),
        "study": ("studying", "compare methods over several seeds"),
        "report": ("studying", "draw the report of a run or a study again"),
        "deploy": ("", "set up and operate a deployment on many machines"),
    },
    "teach one receiver": {
        "teach": ("teaching", "make or improve a model from a receiver's captures"),
        "validate": ("validating", "cross-validate teaching, and find wrong labels"),
        "correct": ("teaching", "relabel a recorded event, and update the model"),
    },
    "use a model": {
        "predict": ("predicting", "recognise the gesture in each capture"),
        "room": ("predicting", "combine several receivers' predictions for one movement"),
        "score": ("predicting", "measure a model's accuracy or its false events"),
        "export": ("predicting", "write a model's network as an ONNX file"),
    },
    "use a live radio": _LIVE,
}
DEPLOY_COMMANDS: Groups = {
    "set up": {
        "init": ("deploy_setup", "write or refresh the folders of the server and the receivers"),
        "keys": ("deploy_setup", "make the keys for the one-machine compose file"),
    },
    "on the server": {
        "register": ("deploy_server", "register the receivers' keys"),
        "submit": ("deploy_server", "start a run, and follow its log"),
        "status": ("deploy_server", "list the receivers and the runs"),
        "logs": ("deploy_server", "follow a run's log"),
        "stop": ("deploy_server", "stop a run, so that it can be resumed"),
        "revoke": ("deploy_server", "revoke receivers' keys permanently"),
    },
    "at a receiver": {
        "check": ("deploy_receiver", "diagnose the connection, the key and the data"),
        "node": ("deploy_receiver", "take part in the server's runs"),
    },
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets a message, and a bug gets a traceback."""
    _replace_closed_streams()
    words = sys.argv[1:] if arguments is None else arguments
    program, module, rest = _choose("psan", COMMANDS, [*words])
    if not module:
        program, module, rest = _choose(program, DEPLOY_COMMANDS, rest)
    if program.removeprefix("psan ") in _LIVE and "numpy" not in sys.modules:
        # Its matrix products are small, and spinning threads would nearly double their cost.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not have a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up runs
    LOG.addHandler(to_stderr := logging.StreamHandler(sys.stderr))
    try:
        _run(program, module, rest)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("psan: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader of our output has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (PSANError, OSError) as error:
        print(f"psan: {error}", file=sys.stderr)
        return 1
    except UnicodeEncodeError as error:
        print(f"psan: {error.object!a:.200} is not UTF-8 text. Rename it.", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(
            f"psan: `{program}` needs the full installation, since {error.name} is missing. Run "
            "`pip install .` in the checkout.",
            file=sys.stderr,
        )
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
        LOG.removeHandler(to_stderr)
    return 0


def _choose(program: str, groups: Groups, arguments: list[str]) -> tuple[str, str, list[str]]:
    """Return the full name of the chosen command, its module, and the remaining arguments."""
    modules = {name: module for group in groups.values() for name, (module, _) in group.items()}
    sections = (
        f"{task}:" + "".join(f"\n  {name:<10}{summary}" for name, (_, summary) in group.items())
        for task, group in groups.items()
    )
    parser = ArgumentParser(
        program,
        usage="%(prog)s COMMAND ...",
        description="\n\n".join(["Wi-Fi gesture sensing on Flower.", *sections]),
        epilog=f"`{program} COMMAND --help` describes one command.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"psan-flwr {__version__}")
    parser.add_argument("name", choices=modules, metavar="COMMAND", help=SUPPRESS)
    name = parser.parse_args(arguments[:1]).name
    return f"{program} {name}", modules[name], arguments[1:]


def _run(program: str, module: str, arguments: list[str]) -> None:
    function = program.rpartition(" ")[2].replace("-", "_")
    command: Command = getattr(import_module(f"psan_flwr.cli.{module}"), function)
    parser = ArgumentParser(
        program,
        description=getdoc(command.run),
        epilog=command.example and f"example:\n  {command.example}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    for names, options in command.arguments:
        parser.add_argument(*names, **options)
    command.run(parser.parse_args(arguments))


def _replace_closed_streams() -> None:
    """A service manager may start us without standard streams, which Python then sets to None."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
