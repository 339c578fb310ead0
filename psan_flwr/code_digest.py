"""Noticing that a user's code has changed since a run or a model was made with it."""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

from psan_flwr import __version__

PACKAGE = Path(__file__).parent
_PYTHON = "{}.{}-".format(*sys.version_info)  # bytecode differs between versions
_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
)
# A list or dict counts as it was first seen, since code may log or count in it as it runs.
_FIRST_SEEN: dict[int, tuple[object, list[object]]] = {}


@cache
def code_identity() -> str:
    """Give this package's version and a digest of its source."""
    sources = sorted(PACKAGE.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{__version__} ({digest[:8]})"


def code_digest(thing: object) -> str:
    """Sum up an object, and all of its author's code and constants that it refers to.

    Comments, unrelated code in the same file, libraries and data files don't count.
    """
    parts = thing, *getattr(thing, "__dict__", {}).values()
    homes = {_package(part) for part in parts if isinstance(part, FunctionType | type)}
    facts = list(_Walk(homes - {"psan_flwr", "torch"}).facts(thing))
    return _PYTHON + hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def has_changed(stored: str, now: str) -> bool:
    """Tell whether two digests are known to be of different code."""
    return stored.startswith(_PYTHON) and stored != now


def _package(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return str(name).partition(".")[0]


class _Walk:
    """Follows references, but not into libraries other than the packages `homes`."""

    def __init__(self, homes: set[str]) -> None:
        self._homes = homes
        self._visited: dict[int, object] = {}

    def facts(self, thing: object, names: tuple[str, ...] = ()) -> Iterator[object]:
        """`names` are those that the referring code uses, which picks a module's attributes."""
        if thing is None or isinstance(thing, str | bytes | int | float | complex | PurePath):
            yield thing
        elif isinstance(thing, ModuleType):
            for name in names if self._is_own(thing) else ():
                rest = tuple(other for other in names if other != name)
                yield from self.facts(vars(thing).get(name), rest)
        elif isinstance(thing, set | frozenset):
            yield sorted(repr(list(self.facts(item))) for item in thing)
        elif isinstance(thing, tuple):
            yield [fact for item in thing for fact in self.facts(item)]
        elif id(thing) not in self._visited:
            self._visited[id(thing)] = thing
            yield from self._facts_of_object(thing)

    def _facts_of_object(self, thing: object) -> Iterator[object]:
        if isinstance(thing, list | Mapping):
            content = tuple(thing.items() if isinstance(thing, Mapping) else thing)
            first = _FIRST_SEEN.setdefault(id(thing), (thing, list(content)))[1]
            yield from self.facts(tuple(first))
        elif isinstance(thing, FunctionType | type) and not self._is_own(thing):
            yield thing.__qualname__
        elif isinstance(thing, FunctionType):
            yield from self._facts_of_code(thing.__code__, thing.__globals__)
            cells = tuple(cell.cell_contents for cell in thing.__closure__ or ())
            yield from self.facts((cells, thing.__defaults__, thing.__kwdefaults__))
        elif isinstance(thing, type):
            members = [value for name, value in vars(thing).items() if name != "__module__"]
            yield from self.facts((thing.__bases__, *members))
        elif isinstance(thing, partial):
            yield from self.facts((thing.func, thing.args, thing.keywords))
        elif isinstance(thing, MethodType):
            yield from self.facts((thing.__func__, thing.__self__))
        elif isinstance(thing, property) or hasattr(thing, "__wrapped__"):
            yield from self.facts(getattr(thing, "fget", None) or getattr(thing, "__wrapped__", 0))
        elif hasattr(thing, "tolist"):  # an array or a tensor
            yield thing.tolist()
        elif is_dataclass(thing) or self._is_own(type(thing)):
            yield from self.facts((type(thing), *getattr(thing, "__dict__", {}).items()))
        else:
            yield getattr(thing, "__name__", type(thing).__name__)

    def _facts_of_code(self, code: CodeType, scope: Mapping[str, object]) -> Iterator[object]:
        yield code.co_code, code.co_names
        for constant in code.co_consts:
            is_code = isinstance(constant, CodeType)
            yield from self._facts_of_code(constant, scope) if is_code else self.facts(constant)
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                yield from self.facts(scope.get(step.argval), code.co_names)
            elif step.opname == "IMPORT_NAME":  # within a function, so perhaps not yet imported
                beside = [str(Path(code.co_filename).parent)]
                if (spec := PathFinder.find_spec(step.argval, beside)) and spec.origin:
                    yield Path(spec.origin).read_bytes()

    def _is_own(self, thing: FunctionType | type | ModuleType) -> bool:
        package = _package(thing)
        if package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._homes or not file.startswith(_LIBRARIES)
