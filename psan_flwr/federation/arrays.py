"""Any ArrayRecord as one vector for the maths, and back."""

import io
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Real
from psan_flwr.errors import FederationError
from psan_flwr.federation.messages import BadReplyError

_NUMPY = "numpy.ndarray"  # Flower's name for an array in NumPy's format
_MASKING = 1e4  # an array with such values is an attention mask, and would swamp distances


@lru_cache(maxsize=2**12)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    file = io.BytesIO()
    facts = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, facts)
    return file.getvalue()


def as_array(values: NDArray[Any]) -> Array:
    """Return `Array(values)`. Building these the usual way would take a third of a quick round."""
    empty, array = _empty_array(values.dtype, values.shape), Array.__new__(Array)
    data = empty.data + values.astype(empty.dtype, copy=False).tobytes()
    vars(array).update(vars(empty), data=data)
    return array


@lru_cache(maxsize=2**12)
def _empty_array(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return Array(dtype.name, shape, _NUMPY, _header(dtype.name, shape))


def as_record(arrays: Mapping[str, Array]) -> ArrayRecord:
    """Return `ArrayRecord(arrays)`, without building and checking each array a second time."""
    record = ArrayRecord()
    vars(record)["_data"].update(arrays)
    return record


def values_of(array: Array) -> NDArray[Any]:
    """Return `array.numpy()`, but read-only and mostly without a copy."""
    if array.data.startswith(header := _header(array.dtype, tuple(array.shape))):
        return np.frombuffer(array.data, array.dtype, offset=len(header)).reshape(array.shape)
    return array.numpy()


@dataclass(frozen=True)
class Slot:
    """One array of a model."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @cached_property
    def _numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    @cached_property
    def kind(self) -> str:
        """NumPy's letter for the type: float, complex, integer, unsigned or boolean."""
        return self._numpy_dtype.kind

    @cached_property
    def size(self) -> int:
        """Places taken in the vector. A complex number takes two."""
        return math.prod(self.shape) * (2 if self.kind == "c" else 1)

    def read(self, array: Array) -> NDArray[Any]:
        """Return a client's values, if they can stand for this array."""
        try:
            values = values_of(array)
        except (TypeError, ValueError, EOFError) as error:
            raise BadReplyError(f"sent an unreadable array {self.name!r}") from error
        if values.shape != self.shape:
            raise BadReplyError(f"sent {self.name!r} in shape {values.shape}, not {self.shape}")
        if values.dtype == self._numpy_dtype:
            return values
        if values.dtype.kind not in ("fiubc" if self.kind == "c" else "fiub"):
            raise BadReplyError(f"sent {self.name!r} as {values.dtype}, not {self.dtype}")
        if np.isfinite(values).all() and not self._can_hold(values):
            raise BadReplyError(f"sent {self.name!r} with values beyond {self.dtype}'s range")
        return values

    def _can_hold(self, values: NDArray[Any]) -> bool:
        if not values.size or self.kind == "b":
            return True
        if self.kind in "iu":
            limits = np.iinfo(self.dtype)
            return bool(limits.min <= float(values.min()) and float(values.max()) <= limits.max)
        with np.errstate(over="ignore"):
            return bool(np.isfinite(values.astype(self.dtype)).all())


@dataclass(frozen=True)
class ArrayLayout:
    """The names, shapes, types and order of a model's arrays."""

    slots: tuple[Slot, ...]
    constants: Mapping[str, Array] = field(default_factory=dict, compare=False, repr=False)
    """Masks that no client has changed. They stay as they are, and are zeros in the vector."""

    @classmethod
    def of(cls, record: Mapping[str, Array]) -> "ArrayLayout":
        """Take the layout of `record`."""
        slots = tuple(Slot(name, tuple(a.shape), a.dtype) for name, a in record.items())
        floats = (slot.name for slot in slots if slot.kind == "f" and slot.size)
        sizes = {name: float(np.abs(values_of(record[name])).max()) for name in floats}
        return cls(slots, {name: copy(record[name]) for name in sizes if sizes[name] >= _MASKING})

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """By name."""
        return {slot.name: slot.shape for slot in self.slots}

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The vector's type: single precision, unless some array needs more."""
        widest = np.result_type(np.float32, *(slot.dtype for slot in self.slots))
        return np.finfo(widest).dtype

    @cached_property
    def size(self) -> int:
        """The vector's length."""
        return sum(slot.size for slot in self.slots)

    def _places(self) -> Iterator[tuple[Slot, slice]]:
        start = 0
        for slot in self.slots:
            yield slot, slice(start, start + slot.size)
            start += slot.size

    def widened(self, replies: Collection[Mapping[str, Array]]) -> "ArrayLayout":
        """Adapt to clients that train an array taken for a mask, or return floats for integers."""
        slots, constants = list(self.slots), dict(self.constants)
        for place, slot in enumerate(slots):
            if slot.kind in "fc" and slot.name not in constants:
                continue
            for array in (reply[slot.name] for reply in replies if slot.name in reply):
                if array.dtype.startswith("float") and slot.kind != "f":
                    slots[place] = replace(slot, dtype=array.dtype)
                if slot.name in constants and not self._is_constant(slot, array):
                    del constants[slot.name]
        is_same = (tuple(slots), constants.keys()) == (self.slots, self.constants.keys())
        return self if is_same else ArrayLayout(tuple(slots), constants)

    def _is_constant(self, slot: Slot, array: Array) -> bool:
        """Return whether a reply leaves a mask unchanged. An unusable reply counts as doing so."""
        try:
            values = slot.read(array)
        except BadReplyError:
            return True
        is_same = np.array_equal(values, values_of(self.constants[slot.name]))
        return is_same or not np.isfinite(values).all()

    def flatten(self, record: Mapping[str, Array], out: Real | None = None) -> Real:
        """Check `record` against the layout, and lay its arrays end to end, in `out` if given."""
        if odd := record.keys() ^ self.shapes.keys():
            raise BadReplyError(f"sent other arrays than it was given: {', '.join(sorted(odd))}")
        vector = np.empty(self.size, self.dtype) if out is None else out
        with np.errstate(over="ignore"):
            for slot, place in self._places():
                values = slot.read(record[slot.name])
                if slot.name in self.constants and np.array_equal(
                    values, values_of(self.constants[slot.name])
                ):
                    vector[place] = 0
                elif slot.kind == "c":
                    vector[place] = np.concatenate([values.real, values.imag], axis=None)
                else:
                    vector[place] = values.ravel()
        if not np.isfinite(vector).all():
            raise BadReplyError("sent a model that is not finite")
        return vector

    def restore(self, vector: Real) -> ArrayRecord:
        """Undo `flatten`. Whole-number arrays, such as BatchNorm's counter, are rounded."""
        arrays = {}
        for slot, place in self._places():
            values: NDArray[Any] = vector[place]
            if slot.kind == "c":
                values = values[: slot.size // 2] + 1j * values[slot.size // 2 :]
            elif slot.kind != "f":
                values = np.rint(values)
            arrays[slot.name] = as_array(values.astype(slot.dtype, copy=False).reshape(slot.shape))
        return as_record(arrays | {name: copy(each) for name, each in self.constants.items()})

    def narrowed(self, names: Collection[str]) -> "ArrayLayout":
        """Keep only these arrays."""
        constants = {name: each for name, each in self.constants.items() if name in names}
        return ArrayLayout(tuple(slot for slot in self.slots if slot.name in names), constants)

    def converted(self, vectors: Real, new: "ArrayLayout") -> Real:
        """Return `vectors` (..., d) in a layout that `widened` or `narrowed` returned."""
        vectors = vectors.astype(new.dtype)
        for slot, place in self._places():
            if slot.name in self.constants.keys() - new.constants.keys():
                values = values_of(self.constants[slot.name]).ravel()
                vectors[..., place] = np.nan_to_num(values, posinf=0, neginf=0)
        if new.size == self.size:
            return vectors
        return vectors[..., self._columns([slot.name in new.shapes for slot in self.slots])]

    def check_patterns(self, patterns: Sequence[str]) -> None:
        """Refuse a pattern that matches no array's name."""
        for pattern in patterns if self.slots else ():
            if not any(fnmatchcase(slot.name, pattern) for slot in self.slots):
                names = ", ".join(slot.name for slot in self.slots)
                raise FederationError(f"{pattern!r} matches none of the arrays: {names}")

    def distance_columns(self, excluded: Sequence[str]) -> NDArray[np.bool_]:
        """Return a mask of what counts toward distances: all but counters and `excluded`."""
        return self._columns(
            [
                slot.kind in "fc" and not any(fnmatchcase(slot.name, p) for p in excluded)
                for slot in self.slots
            ]
        )

    def _columns(self, of_slots: list[bool]) -> NDArray[np.bool_]:
        return np.repeat(np.array(of_slots, bool), [slot.size for slot in self.slots])
