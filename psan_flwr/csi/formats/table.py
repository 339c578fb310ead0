"""A plain table of amplitudes in a CSV, .npy or .mat file. It has no times of its own."""

import csv
import io
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Capture
from psan_flwr.errors import CaptureError, NoRateError
from psan_flwr.limits import LARGEST_SAMPLE

_NPY, _MATLAB = b"\x93NUMPY", b"MATLAB"
BINARY_OPENINGS = (_NPY, _MATLAB)
_FEWEST_TONES = 8
_ROW_OF_NUMBERS = re.compile(rb'(?:-?\d[\d.eE+-]*+[",;\t ]++){%d}' % (_FEWEST_TONES - 1))
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|", re.IGNORECASE)
_USUAL_TONES = (30, 52, 56, 64, 90, 114, 128, 168, 234, 242, 256, 270, 342)  # also x 3 antennas
_OPENING = 2**14  # bytes


def is_text_table(data: bytes) -> bool:
    """Return whether text opens with a long row of numbers."""
    return b"\0" not in data[:_OPENING] and bool(_ROW_OF_NUMBERS.search(data[:_OPENING]))


def read(data: bytes, packet_rate: float) -> Capture:
    """Read a table as a capture whose packets came evenly, `packet_rate` times a second."""
    values, doubts = read_array(data)
    values = values.squeeze()
    if values.ndim > 2:  # packets outnumber subcarriers, which outnumber antennas
        values = values.transpose(np.argsort(np.negative(values.shape), kind="stable"))
    elif values.ndim == 2 and _has_a_row_per_tone(*values.shape):
        values = values.T
    if values.ndim < 2 or values.shape[1] < _FEWEST_TONES:
        raise CaptureError(f"is a table of shape {values.shape}, and not (packets, subcarriers)")
    if not packet_rate:
        raise NoRateError("is a table without times, so it needs its packet rate")
    return Capture(values, np.arange(len(values)) / packet_rate, doubts=doubts)


def _has_a_row_per_tone(rows: int, columns: int) -> bool:
    return rows < columns and rows in _USUAL_TONES and columns not in _USUAL_TONES


def read_array(data: bytes) -> tuple[NDArray[Any], list[str]]:
    """Return a file's numbers in their own shape, and a remark on any that were left out."""
    try:
        if not data.startswith(BINARY_OPENINGS):
            return _from_text(data.decode("utf-8-sig"))
        values = _from_npy(data) if data.startswith(_NPY) else matlab_array(data)
    except Exception as error:  # SciPy and NumPy raise half a dozen kinds on damaged files
        raise CaptureError(f"is not a readable table ({error})") from error
    if values.dtype.kind not in "fiuc":
        raise CaptureError(f"holds values of type {values.dtype}, and not numbers")
    return values, []


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > LARGEST_SAMPLE:
        raise ValueError(f"its shape is {shape}, and the limit is {LARGEST_SAMPLE:,} numbers")


def _from_npy(data: bytes) -> NDArray[Any]:
    values: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=False)
    _check_size(values.shape)
    return values


def matlab_array(data: bytes, name: str = "") -> NDArray[Any]:
    """Read the variable `name` of a .mat file or, by default, its amplitudes or only matrix."""
    import scipy.io  # it is slow to import, and listening has no use for it

    shapes = {
        each: shape
        for each, shape, kind in scipy.io.whosmat(io.BytesIO(data))
        if kind not in ("cell", "struct", "object", "char") and sorted(shape)[-2] > 1
    }
    names = [name] if name else [each for each in shapes if "amp" in each.lower()] or [*shapes]
    if len(names) != 1:
        raise ValueError(f"it must hold one matrix, and has {', '.join(shapes) or 'none'}")
    _check_size(shapes[names[0]])
    values: NDArray[Any] = scipy.io.loadmat(io.BytesIO(data), variable_names=names)[names[0]]
    return values


def _from_text(text: str) -> tuple[NDArray[Any], list[str]]:
    """Leave out headers, and columns of text, row numbers or times."""
    lines = text.splitlines()
    longest = max(lines[:100], key=len)
    separator = next((each for each in "\t;," if each in longest), " ")
    cells = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {n: [c.strip() for c in row] for n, row in enumerate(cells, 1) if "".join(row).strip()}
    while rows and _is_header(rows[min(rows)]):
        del rows[min(rows)]
    if not rows:
        raise ValueError("it has no row of numbers")
    first = rows[min(rows)]
    columns = [place for place, cell in enumerate(first) if _NUMBER.fullmatch(cell)]
    values = np.empty((len(rows), len(columns)))
    for place, (line, row) in enumerate(rows.items()):
        if len(row) != len(first):
            raise ValueError(f"line {line} has {len(row)} cells, and the first row {len(first)}")
        try:
            values[place] = [float(row[column].replace(",", ".") or "nan") for column in columns]
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    values = values[:, ~np.isnan(values).all(axis=0)]  # such as after a trailing separator
    ignored = len(first) - len(columns)
    while _is_counter(values):
        ignored, values = ignored + (np.diff(values[:, 0]) != 1).any(), values[:, 1:]
    return values, [f"has {ignored} columns of text or times, which are ignored"] if ignored else []


def _is_header(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if cell and _NUMBER.fullmatch(cell)]
    is_numbered = any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))
    return is_numbered or 2 * len(numbers) <= len(cells)


def _is_counter(values: NDArray[Any]) -> bool:
    """Return whether the first column only ever rises, as no amplitude does for long."""
    if len(values) < 2 * _FEWEST_TONES or not values.shape[1]:
        return False
    steps = np.diff(values[:, 0])
    return bool((steps >= 0).all() and np.mean(steps > 0) > 0.5)
