"""The command's entry point. A command's module is imported only when it runs."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from psan_flwr.cli.arguments import build_parser
from psan_flwr.errors import PSANError
from psan_flwr.log import LOG


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gets a message, and a defect of ours a traceback."""
    _replace_closed_streams()
    options = build_parser().parse_args(arguments)
    if hasattr(options, "baud") and "numpy" not in sys.modules:  # a command that reads a stream
        # Its products are small, and idle threads that spin would nearly double its cost.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not have a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clean-up runs
    LOG.addHandler(to_stderr := logging.StreamHandler(sys.stderr))
    try:
        getattr(import_module(f"psan_flwr.cli.{options.module}"), options.function)(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("psan: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # whoever read our output has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (PSANError, OSError) as error:
        print(f"psan: {error}", file=sys.stderr)
        return 1
    except UnicodeEncodeError as error:
        print(f"psan: {error.object!a:.200} is not UTF-8 text. Rename it.", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"psan: this needs {error.name}, which the full installation has.", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, before)
        LOG.removeHandler(to_stderr)
    return 0


def _replace_closed_streams() -> None:
    """A service manager may start us without them, which Python marks by None."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
