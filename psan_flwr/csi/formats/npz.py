"""CSI from any radio as a NumPy archive with `csi`, `timestamps` and maybe `frequencies`."""

import io
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import (
    MAX_BYTES,
    SUBCARRIER_SPACING,
    Capture,
    CaptureError,
    check_packet_count,
)

_MAX_ANTENNAS = 16


def read(data: bytes) -> Capture | None:
    """Read an archive, or return None if `data` isn't a zip file."""
    if not data.startswith(b"PK\x03\x04"):
        return None
    arrays = _unpack(data)
    if not {"csi", "timestamps"} <= arrays.keys():
        raise CaptureError("is a zip file without the arrays 'csi' and 'timestamps'")
    csi = arrays["csi"]
    if csi.dtype.kind != "c" or not 2 <= csi.ndim <= 4 or csi.size == 0:
        raise CaptureError(
            f"has a 'csi' of type {csi.dtype} and shape {csi.shape}; it must be complex, "
            "of shape (packets, subcarriers[, antennas[, streams]])"
        )
    csi = csi.reshape(csi.shape + (1,) * (4 - csi.ndim))
    packets, subcarriers, antennas = (np.size(csi, axis) for axis in range(3))
    check_packet_count(packets)
    if antennas > _MAX_ANTENNAS:
        raise CaptureError(f"has {antennas} antennas; put subcarriers before antennas in 'csi'")
    arrays.setdefault("frequencies", np.linspace(-28, 28, subcarriers) * SUBCARRIER_SPACING)
    for name, count in (("timestamps", packets), ("frequencies", subcarriers)):
        values = arrays[name]
        if values.dtype.kind not in "fiu" or values.shape != (count,):
            raise CaptureError(f"has '{name}' of shape {values.shape}; it must be {count} numbers")
    times, frequencies = (arrays[name].astype(float) for name in ("timestamps", "frequencies"))
    sound = np.isfinite(times) & (np.abs(csi) < np.finfo(np.float32).max).all(axis=(1, 2, 3))
    if not sound.any() or not np.isfinite(frequencies).all():
        raise CaptureError("has no packet whose values are all finite")
    order = np.argsort(frequencies)
    csi, count = csi[sound].take(order, axis=1).astype(np.complex64), int(sound.sum())
    return Capture("NumPy archive", csi, times[sound], frequencies[order], count, packets - count)


def _unpack(data: bytes) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                names = {"csi", "timestamps", "frequencies"} & set(arrays)
                return {name: np.asarray(arrays[name]) for name in names}
    except Exception as error:  # zipfile, zlib and NumPy each raise their own kinds
        raise CaptureError(f"is not a readable .npz file ({error})") from error
    raise CaptureError(f"unpacks to more than {MAX_BYTES >> 20} MiB; cut it into single gestures")
