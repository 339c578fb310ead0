"""CSI from any radio as a NumPy archive, with the arguments of `Capture` as its arrays."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import MAX_BYTES, MAX_PACKETS, UNKNOWN_RADIO, Capture
from psan_flwr.errors import CaptureError

OPENING = b"PK\x03\x04"


def read(data: bytes) -> Capture:
    """Read an archive."""
    return _capture(_unpack(data, MAX_BYTES), slice(None))


def read_in_parts(data: bytes, limit: int) -> Iterator[Capture]:
    """Read an archive of up to `limit` bytes that may be too long for one capture."""
    arrays = _unpack(data, limit)
    csi, times = arrays["csi"], arrays["timestamps"]
    if times.ndim != 1 or csi.shape[:1] != times.shape or not len(times):
        yield _capture(arrays, slice(None))  # which says what is wrong
    for start in range(0, len(times), MAX_PACKETS):
        yield _capture(arrays, slice(start, start + MAX_PACKETS))


def _capture(arrays: dict[str, NDArray[Any]], part: slice) -> Capture:
    radio = arrays.get("radio")
    name = str(radio)[:40] if radio is not None and radio.shape == () else UNKNOWN_RADIO
    csi, times = (np.atleast_1d(arrays[key])[part] for key in ("csi", "timestamps"))
    carrier = arrays.get("carrier", np.array(0))
    if carrier.shape or carrier.dtype.kind not in "fiu" or not (carrier == 0 or carrier > 1e8):
        raise CaptureError("has a 'carrier' that is not one frequency in Hz, such as 2.437e9")
    hertz = arrays.get("frequencies")
    return Capture(csi, times, hertz, radio=name, carrier=float(carrier) or None)


def write(capture: Capture) -> bytes:
    """Return the archive that `read` turns back into `capture`."""
    file = io.BytesIO()
    np.savez_compressed(
        file,
        csi=capture.csi,
        timestamps=capture.times,
        frequencies=capture.frequencies,
        radio=capture.radio,
        carrier=capture.carrier or 0.0,
    )
    return file.getvalue()


def _unpack(data: bytes, limit: int) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        with np.load(io.BytesIO(data), allow_pickle=False) as stored:
            names = {"csi", "timestamps", "frequencies", "radio", "carrier"} & set(stored)
            arrays = {name: np.asarray(stored[name]) for name in names if size <= limit}
    except Exception as error:  # zipfile, zlib and NumPy each raise their own kinds
        raise CaptureError(f"is not a readable .npz file ({error})") from error
    if size > limit:
        raise CaptureError(f"unpacks to more than {limit >> 20} MiB; cut it into shorter pieces")
    if not {"csi", "timestamps"} <= arrays.keys():
        raise CaptureError("is a zip file without the arrays 'csi' and 'timestamps'")
    return arrays
