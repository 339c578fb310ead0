"""A method's own parameters, which a user sets beside the run's settings."""

import difflib
import tomllib
from collections.abc import Collection, Mapping, Sequence

import tomli_w

from psan_flwr.errors import SettingsError
from psan_flwr.methods.method import as_key
from psan_flwr.methods.registry import open_method


def check_params(
    overrides: Mapping[str, object], methods: Sequence[str], settings: Collection[str]
) -> None:
    """Refuse a key that is neither one of the `settings` nor a parameter of one of `methods`."""
    unknown = {key: value for key, value in overrides.items() if key not in settings}
    params = {as_key(n): v for m in methods if unknown for n, v in open_method(m).params.items()}
    lines = []
    for key, value in unknown.items():
        if key not in params:
            matches = difflib.get_close_matches(key, [*settings, *params], n=1)
            hint = f"Did you mean {matches[0]}?" if matches else "See docs/settings.md."
            lines.append(f"{key} is not a setting. {hint}")
        elif type(value) not in (
            (int, float) if type(params[key]) is float else (type(params[key]),)
        ):
            lines.append(f"{key} is {value!r}: should be of the same type as {params[key]!r}.")
    if lines:
        raise SettingsError("\n".join(lines))


def pack_params(overrides: Mapping[str, object], settings: Collection[str]) -> dict[str, object]:
    """Put a method's parameters into the key `params`, since Flower refuses unknown keys."""
    overrides = unpack_params(overrides)
    own = tomli_w.dumps({key: value for key, value in overrides.items() if key not in settings})
    known = {key: value for key, value in overrides.items() if key in settings}
    return known | ({"params": ", ".join(own.splitlines())} if own else {})


def unpack_params(overrides: Mapping[str, object]) -> dict[str, object]:
    """Undo `pack_params`."""
    try:
        own = tomllib.loads(f"own = {{{overrides.get('params', '')}}}")["own"]
    except tomllib.TOMLDecodeError:
        raise SettingsError('params takes pairs with commas, such as "gain=2, steps=5".') from None
    known = {key: value for key, value in overrides.items() if key != "params"}
    return {as_key(name): value for name, value in own.items()} | known
