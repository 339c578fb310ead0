"""`-c`, in the syntax of `flwr run`."""

import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from psan_flwr.errors import SettingsError
from psan_flwr.text import items

_PAIR = re.compile(r"""([^\s=]+)=('[^']*'|"[^"]*"|\S+)""")


def read_config(arguments: Iterable[str]) -> dict[str, object]:
    """Merge TOML files and `key=value` strings. Unlike Flower, refuse anything else."""
    config: dict[str, object] = {}
    for argument in arguments:
        if argument.lower().endswith(".toml"):
            try:
                config |= tomllib.loads(Path(argument).expanduser().read_text("utf-8-sig"))
            except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
                raise SettingsError(f"{argument} is not TOML in UTF-8: {error}") from error
            continue
        if leftover := _PAIR.sub("", argument).split():
            raise SettingsError(
                f"Can't read {leftover[0]!r}. Write key=value, with no spaces around =."
            )
        for key, value in _PAIR.findall(argument):
            try:
                config[key] = tomllib.loads(f"value = {value}")["value"]
            except tomllib.TOMLDecodeError as error:
                raise SettingsError(
                    f"Can't read {key}={value}. Text needs quotes: -c '{key}=\"...\"'"
                ) from error
    return config


def read_values(text: str) -> tuple[str, list[object]]:
    """Read `KEY=A,B`. Text needs no quotes, unless it holds a comma."""
    key, _, values = text.partition("=")
    if not values.strip():
        raise SettingsError(f"Can't read {text!r}. Write KEY=A,B, such as labels-per-class=1,3.")
    with suppress(tomllib.TOMLDecodeError):
        return key.strip(), list(tomllib.loads(f"values = [{values}]")["values"])
    return key.strip(), [*items(values)]
