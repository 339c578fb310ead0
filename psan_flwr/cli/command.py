"""Declaring a command's arguments beside its function, and the arguments that commands share."""

import math
import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LARGEST_COUNT = 10_000

Argument = tuple[tuple[str, ...], dict[str, Any]]


@dataclass(frozen=True)
class Command:
    """A function of the parsed options, with what `--help` says about it."""

    run: Callable[[Namespace], None]
    arguments: Sequence[Argument]
    example: str


def command(
    *arguments: Argument, example: str = ""
) -> Callable[[Callable[[Namespace], None]], Command]:
    """Make a function into a command. Its docstring becomes the description in `--help`."""
    return lambda run: Command(run, arguments, example)


def argument(names: str, description: str, **options: Any) -> Argument:
    """Describe one argument. The `options` are those of argparse's `add_argument`."""
    return tuple(names.split()), {"help": description, **options}


def switch(name: str, description: str) -> Argument:
    """Describe a flag that takes no value."""
    return argument(name, description, action="store_true")


def as_path(text: str) -> Path:
    """Expand `~`, which a shell leaves alone in `--out=~/FILE` and within quotes."""
    return Path(os.path.expanduser(text))


def positive_integer(text: str) -> int:
    """Parse a whole number above 0."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def limited_count(text: str) -> int:
    """Parse a number of processes or repetitions."""
    if positive_integer(text) > _LARGEST_COUNT:
        raise ArgumentTypeError(f"{text} is above the limit of {_LARGEST_COUNT:,}")
    return int(text)


def positive_number(text: str) -> float:
    """Parse a finite number above 0."""
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number above 0")


MODEL = argument("model", "a model file", type=as_path)
DATA_DIR = argument("data", "a folder with a manifest.csv", type=as_path, metavar="data_dir")
JSON = switch("--json", "print JSON instead of text")
SEED = argument("--seed", "the random seed (default: 0)", type=int, default=0)
CONFIG = argument(
    "-c --run-config",
    """settings, as 'key=1 other="text"' or as a .toml file; later ones take precedence""",
    dest="config",
    action="append",
    default=[],
)
PACKET_RATE = argument(
    "--packet-rate",
    "packets per second, for plain tables of amplitudes (CSV, .npy or .mat)",
    type=positive_number,
    default=0.0,
    metavar="HZ",
)
USER_CODE = (
    argument("--network", "your own network", metavar="MODULE:FUNCTION"),
    argument("--recipe", "your own recipe or, for a new model, 1 or 2", metavar="MODULE:NAME"),
)
