"""A user's own recipes, methods and networks, which settings and files know only by name."""

import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import invalidate_caches
from typing import Any

from psan_flwr.code_digest import code_digest
from psan_flwr.errors import ModelError, SettingsError

USER_CODE_KEYS = ("recipe", "network", "method")
"""The settings that can name a user's code."""

_PROVIDED: ContextVar[Mapping[str, object]] = ContextVar("provided")


def is_user_code(name: object) -> bool:
    """Tell "module:NAME" from the name of something built in."""
    return isinstance(name, str) and ":" in name


def name_of(thing: object) -> str:
    """Return the "module:NAME" under which runs and files record an object."""
    if hasattr(thing, "__qualname__"):
        return f"{thing.__module__}:{thing.__qualname__}"
    homes = [
        f"{module_name}:{name}"
        for module_name, module in list(sys.modules.items())
        for name, value in list(getattr(module, "__dict__", {}).items())
        if value is thing and not name.startswith("_") and module_name != "__mp_main__"
    ]
    # A module takes its place in sys.modules when its import ends, so its importers come later.
    homes.sort(key=lambda home: home.startswith("__main__:"))
    called = getattr(thing, "name", "") or f"{type(thing).__name__}-{code_digest(thing)[-6:]}"
    return homes[0] if homes else f"unnamed:{called}"


def provided() -> Mapping[str, object]:
    """Return the objects that the caller has passed in place of names."""
    return _PROVIDED.get({})


@contextmanager
def providing(things: Mapping[str, object]) -> Iterator[None]:
    """Temporarily resolve these names to these objects, even if they can't be imported."""
    token = _PROVIDED.set({**provided(), **things})
    try:
        yield
    finally:
        _PROVIDED.reset(token)


def resolve(name: str, kind: str) -> Any:
    """Import a "module:NAME" that the user gave. Never pass a name that came from a file."""
    if name in provided():
        return provided()[name]
    folder = os.getcwd()
    sys.path.append(folder)  # as under `python -m`, which a command's script leaves out
    try:
        invalidate_caches()
        return pkgutil.resolve_name(name)
    except Exception as error:  # the user's code may raise anything
        raise SettingsError(
            f"The {kind} {name} can't be imported ({error}). Its module must be in the working "
            "folder, installed, or in the Flower app's networks/ folder."
        ) from error
    finally:
        with suppress(StopIteration):  # the module may have added or removed entries
            del sys.path[next(i for i, entry in enumerate(sys.path) if entry is folder)]


@contextmanager
def blamed(part: str) -> Iterator[None]:
    """Name the part of a user's method whose code fails, and the line."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the user's code may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if "site-packages" not in frame.filename][-1:] or frames
        where = f"{os.path.basename(own[-1].filename)}, line {own[-1].lineno}"
        raise ModelError(
            f"the method's `{part}` failed with {type(error).__name__}: {error} ({where})"
        ) from error
