"""Any ArrayRecord as one vector for the maths, and back."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Real
from psan_flwr.errors import FederationError
from psan_flwr.federation.messages import BadReplyError


@dataclass(frozen=True)
class Slot:
    """One array of a model."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def kind(self) -> str:
        """NumPy's letter for the type: float, complex, integer, unsigned or boolean."""
        return np.dtype(self.dtype).kind

    @property
    def size(self) -> int:
        """Places taken in the vector. A complex number takes two."""
        return math.prod(self.shape) * (2 if self.kind == "c" else 1)

    def can_hold(self, values: NDArray[Any]) -> bool:
        """Tell whether finite `values` survive the cast to this array's type."""
        if values.dtype == self.dtype or not values.size or self.kind == "b":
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

    @classmethod
    def of(cls, record: ArrayRecord) -> "ArrayLayout":
        """Take the layout of `record`."""
        return cls(tuple(Slot(name, tuple(a.shape), a.dtype) for name, a in record.items()))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The vector's type: single precision, unless some array needs more."""
        widest = np.result_type(np.float32, *(slot.dtype for slot in self.slots))
        return np.finfo(widest).dtype

    def _places(self) -> Iterator[tuple[Slot, slice]]:
        start = 0
        for slot in self.slots:
            yield slot, slice(start, start + slot.size)
            start += slot.size

    def flatten(self, record: ArrayRecord) -> Real:
        """Check `record` against the layout, and lay its arrays end to end."""
        if odd := set(record) ^ {slot.name for slot in self.slots}:
            raise BadReplyError(f"sent other arrays than it was given: {', '.join(sorted(odd))}")
        parts = []
        for slot in self.slots:
            try:
                values = record[slot.name].numpy()
            except (TypeError, ValueError, EOFError) as error:
                raise BadReplyError(f"sent an unreadable array {slot.name!r}") from error
            if values.shape != slot.shape:
                raise BadReplyError(f"sent {slot.name!r} in shape {values.shape}, not {slot.shape}")
            if values.dtype.kind not in ("fiubc" if slot.kind == "c" else "fiub"):
                raise BadReplyError(f"sent {slot.name!r} as {values.dtype}, not {slot.dtype}")
            if np.isfinite(values).all() and not slot.can_hold(values):
                raise BadReplyError(f"sent {slot.name!r} with values beyond {slot.dtype}'s range")
            parts += [values.real, values.imag] if slot.kind == "c" else [values]
        with np.errstate(over="ignore"):
            vector: Real = np.concatenate(parts, axis=None, dtype=self.dtype)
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
            arrays[slot.name] = Array(values.astype(slot.dtype).reshape(slot.shape))
        return ArrayRecord(arrays)

    def distance_columns(self, excluded: Sequence[str]) -> NDArray[np.bool_]:
        """Mark what counts toward distances: not counters, nor names that match `excluded`."""
        for pattern in excluded:
            if not any(fnmatchcase(slot.name, pattern) for slot in self.slots):
                names = ", ".join(slot.name for slot in self.slots)
                raise FederationError(f"{pattern!r} matches none of the arrays: {names}")
        counts = [
            slot.kind in "fc" and not any(fnmatchcase(slot.name, p) for p in excluded)
            for slot in self.slots
        ]
        return np.repeat(counts, [slot.size for slot in self.slots])
