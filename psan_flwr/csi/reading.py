"""From a file to a `Capture`. The format follows from the content, not from the name."""

from pathlib import Path

from psan_flwr.csi.capture import MAX_BYTES, Capture, CaptureError
from psan_flwr.csi.formats import atheros, esp32, intel, nexmon, npz

_READERS = (npz.read, nexmon.read, intel.read, atheros.read, esp32.read)

# What failed downloads and copies leave behind, by their first bytes.
_IMPOSTORS = {
    b"<": "is a web page, probably from a failed download",
    b"version https://git-lfs": "is a Git LFS pointer; fetch the file with `git lfs pull`",
    b"\x00\x05\x16\x07": "is a macOS '._' companion file, not a capture",
    b"\x0a\x0d\x0d\x0a": "is a pcapng file; convert it with `editcap -F pcap`",
    b"MATLAB": "is a MATLAB file; convert it to .npz",
    b"\xff\xfe": "is UTF-16 text; save it as UTF-8",
}


def read_bytes(path: Path) -> bytes:
    """Return a capture file's content, within the size limit."""
    try:
        if not path.is_file():
            raise CaptureError("is not a file" if path.exists() else "does not exist")
        if path.stat().st_size > MAX_BYTES:
            raise CaptureError(f"is larger than {MAX_BYTES >> 20} MiB; cut it into single gestures")
        return path.read_bytes()
    except OSError as error:
        raise CaptureError(f"can't be read ({error.strerror})") from error


def parse_capture(data: bytes) -> Capture:
    """Decode a capture of any supported radio."""
    if not data:
        raise CaptureError("is empty")
    for reader in _READERS:
        if capture := reader(data):
            return capture
    for opening, cause in _IMPOSTORS.items():
        if data.startswith(opening) or data[:256].lstrip().startswith(opening):
            raise CaptureError(cause)
    raise CaptureError("holds no Intel 5300, Atheros, Nexmon, ESP32 or .npz CSI")


def read_capture(path: Path) -> Capture:
    """Read and decode a capture file."""
    return parse_capture(read_bytes(path))
