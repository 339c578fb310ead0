"""From a file to a `Capture`. The format follows from the content, not from the name."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from psan_flwr.csi.assembly import assemble
from psan_flwr.csi.capture import MAX_BYTES, Capture, check_packet_count
from psan_flwr.csi.formats import npz, table
from psan_flwr.csi.formats.atheros import AtherosDecoder
from psan_flwr.csi.formats.decoder import Decoder
from psan_flwr.csi.formats.esp32 import Esp32Decoder
from psan_flwr.csi.formats.feitcsi import FeitDecoder
from psan_flwr.csi.formats.intel import IntelDecoder
from psan_flwr.csi.formats.nexmon import PCAP_KINDS, NexmonDecoder
from psan_flwr.csi.packets import Block
from psan_flwr.errors import CaptureError, RecipeError, SettingsError

AnyPath = str | PathLike[str]

_DECODERS: tuple[type[Decoder], ...] = (
    NexmonDecoder,
    IntelDecoder,
    AtherosDecoder,
    FeitDecoder,
    Esp32Decoder,
)
_FIRST_LOOK = 2**9  # bytes
_BLOCK = 2**20  # bytes decoded at a time, so that too many packets are noticed early

# What failed downloads and copies leave behind, by their first bytes.
_IMPOSTORS = {
    b"<": "is a web page, probably from a failed download",
    b"version https://git-lfs": "is a Git LFS pointer; fetch the file with `git lfs pull`",
    b"\x00\x05\x16\x07": "is a macOS '._' companion file, not a capture",
    b"\x0a\x0d\x0d\x0a": "is a pcapng file; convert it with `editcap -F pcap`",
    b"MATLAB": "is a MATLAB file, which can be a capture but not a stream",
    b"\xff\xfe": "is UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "is UTF-16 text; save it as UTF-8",
    b"\x1f\x8b": "is compressed with gzip; unpack it",
}


def read_capture(path: AnyPath, packet_rate: float | None = None) -> Capture:
    """Read a capture of any supported radio. Raises `PSANError` with the file and the cause.

    Parameters
    ----------
    path : path
        The capture's file.
    packet_rate : float, optional
        Packets per second, for a plain table of amplitudes, which has no times.

    Returns
    -------
    Capture
        Its usable packets.
    """
    if packet_rate is not None and not packet_rate > 0:
        raise SettingsError(f"packet_rate is {packet_rate!r}, and must be above 0.")
    with naming(path):
        return parse_capture(read_bytes(Path(path).expanduser()), packet_rate or 0.0)


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Complete the sentence of an error with the file that it is about."""
    try:
        yield
    except CaptureError as error:
        raise type(error)(f"{subject} {error}") from None
    except RecipeError as error:
        raise RecipeError(f"{subject}: {error}.") from error.__cause__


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


def parse_capture(data: bytes, packet_rate: float = 0.0) -> Capture:
    """Decode the content of a capture file. Only a plain table needs the `packet_rate`."""
    if data.startswith(npz.OPENING):
        return npz.read(data)
    if data.startswith(table.BINARY_OPENINGS):
        return table.read(data, packet_rate)
    decoder = find_decoder(data)
    if decoder is None:
        if table.is_text_table(data) and not data.lstrip().startswith(b"<"):
            return table.read(data, packet_rate)
        raise CaptureError(why_unknown(data))
    blocks: list[Block] = []
    count = 0
    for start in range(0, len(data), _BLOCK):
        blocks += (more := decoder.feed(data[start : start + _BLOCK], start + _BLOCK >= len(data)))
        check_packet_count(count := count + sum(len(block.times) for block in more))
    if not blocks:
        raise CaptureError(decoder.why_empty())
    other = find_other_format(data, decoder) if decoder.lost or decoder.chatter else None
    doubts = [f"also holds {other[1].radio} packets, which are left out"] if other else []
    return assemble(blocks, decoder.lost, doubts)


def find_decoder(opening: bytes) -> Decoder | None:
    """Return a decoder for a file or stream that starts with these bytes, if one fits."""
    if opening.startswith(b"\x0a\x0d\x0d\x0a"):
        return None
    size = _FIRST_LOOK
    while True:  # so that the format that comes first wins, and little is searched
        found = next(filter(None, (kind.recognise(opening[:size]) for kind in _DECODERS)), None)
        if found or size >= len(opening):
            return found
        size *= 2


def find_other_format(data: bytes, decoder: Decoder) -> tuple[int, Decoder] | None:
    """Look for another format than `decoder`'s. Return where to read it from, and its decoder."""
    for kind in _DECODERS:
        start = max(0, *map(data.find, PCAP_KINDS)) if kind is NexmonDecoder else 0
        if not isinstance(decoder, kind) and (other := kind.recognise(data[start:])):
            return start, other
    return None


def why_unknown(opening: bytes) -> str:
    """Say what a file is that no decoder recognises."""
    if not opening:
        return "is empty"
    for start, cause in _IMPOSTORS.items():
        if opening.startswith(start) or opening[:256].lstrip().startswith(start):
            return cause
    return "holds no Intel 5300, Atheros, Nexmon, ESP32, FeitCSI or .npz CSI"
