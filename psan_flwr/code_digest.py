"""Digests of source code, to detect changes since a run or a model was made."""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import FunctionType

from psan_flwr import __version__

PACKAGE = Path(__file__).parent
_KIND = "source-"  # earlier releases summed up bytecode, which this can't be compared with
_LIBRARIES = {"psan_flwr", "flwr", "torch", "numpy", "scipy", *sys.stdlib_module_names}
_DEEPEST = 4  # steps from an object to its parts
_STARTS_WORK = re.compile(r"\b(run|study|teach)\(")


@cache
def code_identity() -> str:
    """Return this package's version and a digest of its source."""
    sources = sorted(PACKAGE.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{__version__} ({digest[:8]})"


def code_digest(thing: object, name: str = "") -> str:
    """Return a digest of the user's source files behind an object called `name`.

    Comments, libraries and data files don't count. Values that it was built with do.
    """
    modules, sources = {name.partition(":")[0]}, dict[Path, str]()
    facts = list(_facts(thing, modules, _DEEPEST))
    for module in modules:
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        if file.suffix == ".py" and file.is_file() and module.partition(".")[0] not in _LIBRARIES:
            root = file.parents[module.count(".") + (file.stem == "__init__")]
            _read(file, root, module.partition(".")[0], sources)
    text = repr((facts, sorted(sources.values())))
    return _KIND + hashlib.sha256(text.encode()).hexdigest()[:16]


def has_changed(stored: str, now: str) -> bool:
    """Return whether two digests are known to be of different code."""
    return is_comparable(stored, now) and stored != now


def is_comparable(stored: str, now: str) -> bool:
    """Return whether two digests were made in the same way."""
    kind, dash, _ = stored.partition("-")
    return bool(dash) and (not now or now.startswith(kind + dash))


def method_digest(parts: Mapping[str, object], name: str) -> str:
    """Return a digest of a method's `parts`: its values, and the source files of its code."""
    code: list[object] = []

    def describe(thing: object) -> object:
        if isinstance(thing, Mapping):
            return {str(key): value for key, value in thing.items()}
        if isinstance(thing, set | frozenset):
            return sorted(map(repr, thing))
        if hasattr(thing, "tolist") and not isinstance(thing, type):
            return thing.tolist()
        code.append(thing)
        if hasattr(thing, "configure_train") and not isinstance(thing, type):  # a strategy
            return {key: value for key, value in vars(thing).items() if key[0] != "_"}
        return getattr(thing, "__qualname__", type(thing).__qualname__)

    values = json.dumps(parts, default=describe, skipkeys=True)
    digests = [code_digest(each, name) for each in (None, *code)]
    return "method-" + hashlib.sha256(repr((values, digests)).encode()).hexdigest()[:16]


def _facts(thing: object, modules: set[str], depth: int) -> Iterator[object]:
    """Yield an object's plain values, and note the modules of its functions and classes."""
    parts: list[object] = []
    if thing is None or isinstance(thing, str | int | float | slice):
        yield thing
    elif isinstance(thing, tuple):
        parts = list(thing)
    elif isinstance(thing, partial):
        parts = [thing.func, *thing.args, *thing.keywords.values()]
    elif isinstance(thing, FunctionType | type):
        modules.add(thing.__module__)
        yield thing.__qualname__
        parts = [cell.cell_contents for cell in getattr(thing, "__closure__", None) or ()]
        if thing.__module__ == "__main__" and isinstance(thing, FunctionType):  # as in a notebook
            yield (code := thing.__code__).co_code
            parts += [*code.co_consts, *map(thing.__globals__.get, code.co_names)]
        elif thing.__module__ == "__main__":
            parts += [each for each in vars(thing).values() if callable(each)]
    elif hasattr(thing, "__dict__") and not isinstance(thing, type(sys)):
        fields = [value for key, value in vars(thing).items() if key[0] != "_"]
        parts = [type(thing), *(tuple(f.items()) if isinstance(f, dict) else f for f in fields)]
    for part in parts if depth else ():
        yield from _facts(part, modules, depth - 1)


def _read(file: Path, root: Path, package: str, sources: dict[Path, str]) -> None:
    """Add a file, and those under `root` that it imports, unless they are installed libraries."""
    tree = ast.parse(file.read_bytes())
    statements = [ast.unparse(statement) for statement in tree.body]
    # A script that asks for more seeds has the same method.
    kept = (s for s in statements if package != "__main__" or not _STARTS_WORK.search(s))
    sources[file] = "\n".join(kept)
    has_libraries = any(root.glob("*.dist-info"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, within = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for name in (within, *(f"{within}.{alias.name}".strip(".") for alias in node.names)):
                top = package if level else name.partition(".")[0]
                path = (file.parents[level - 1] if level else root).joinpath(*name.split("."))
                for found in (Path(f"{path}.py"), path / "__init__.py"):
                    is_user_code = top not in _LIBRARIES and (top == package or not has_libraries)
                    if is_user_code and found not in sources and found.is_file():
                        _read(found, root, package, sources)
