"""From a stream's bytes to packets, with the decoders that read files."""

from psan_flwr.csi.formats import npz
from psan_flwr.csi.formats.decoder import LONGEST_RECORD, Decoder
from psan_flwr.csi.packets import Block
from psan_flwr.csi.reading import find_decoder, find_other_format, why_unknown
from psan_flwr.errors import CaptureError
from psan_flwr.log import WarnOnce

_LARGEST_ARCHIVE = 2**30  # bytes
_MOST_UNREAD = 2**12  # bytes without a packet, after which another format is looked for
_MANY_LOST = 10  # packets, with none that is sound


class StreamDecoder:
    """Finds out a stream's format, decodes it, and says what it skips."""

    def __init__(self, warnings: WarnOnce) -> None:
        self._warnings = warnings
        self._decoder: Decoder | None = None
        self._unread = bytearray()  # since the start of the last bytes that gave packets
        self.has_packets = False
        self.bytes_fed = self.bytes_without_packets = 0

    @property
    def lost(self) -> int:
        """Damaged packets so far."""
        return self._decoder.lost if self._decoder else 0

    def feed(self, data: bytes, is_last: bool) -> list[Block]:
        """Return the packets that `data` completes. Raises if the stream ends without any."""
        self._unread += data
        self.bytes_fed += len(data)
        self.bytes_without_packets += len(data)
        if self._decoder is None and self._unread.startswith(npz.OPENING):
            return self._archive(is_last)
        blocks = self._decode(data, is_last)
        if blocks:
            self.has_packets, self.bytes_without_packets = True, 0
            self._unread = bytearray(data)
        elif len(self._unread) > 2 * LONGEST_RECORD:
            del self._unread[:-LONGEST_RECORD]
        if is_last and not self.has_packets:
            raise CaptureError(self.why_empty())
        if self.bytes_without_packets > (_MOST_UNREAD if is_last else LONGEST_RECORD):
            cause = (
                "its later bytes hold no packets" if self.has_packets else f"it {self.why_empty()}"
            )
            self._warnings.warn(cause, "unreadable")
        self._mention_damage()
        return blocks

    def why_empty(self) -> str:
        """Say why no packet has come, as text to follow the stream's name."""
        return self._decoder.why_empty() if self._decoder else why_unknown(bytes(self._unread))

    def _decode(self, data: bytes, is_last: bool) -> list[Block]:
        if self._decoder is None:
            self._decoder = find_decoder(data := bytes(self._unread))
        if self._decoder is None:
            return []
        blocks = self._decoder.feed(data, is_last)
        is_unreadable = not blocks and self.bytes_without_packets > _MOST_UNREAD and bool(data)
        if (is_last or is_unreadable) and (
            other := find_other_format(bytes(self._unread), self._decoder)
        ):
            start, decoder = other
            self._warnings.warn(f"its format changes from {self._decoder.radio} to {decoder.radio}")
            blocks += self._decoder.feed(b"", is_last=True) if not is_last else []
            blocks += decoder.feed(bytes(self._unread[start:]), is_last)
            self._decoder, self._unread = decoder, bytearray()
        return blocks

    def _mention_damage(self) -> None:
        if self._decoder is None:
            return
        if self._decoder.wraps:
            self._warnings.warn("the radio's clock wrapped, which does no harm")
        if not self.has_packets and self.lost > _MANY_LOST:
            self._warnings.warn(f"it {self.why_empty()}", "unreadable")
        elif self.has_packets and self.lost:
            self._warnings.warn("damaged packets are skipped")
        if self._decoder.chatter:
            self._warnings.warn("stray lines of text are skipped")

    def _archive(self, is_last: bool) -> list[Block]:
        """Read an archive, which can only be done whole."""
        if len(self._unread) > _LARGEST_ARCHIVE:
            raise CaptureError("is an archive of over 1 GiB; split it")
        parts = list(npz.read_in_parts(bytes(self._unread), _LARGEST_ARCHIVE)) if is_last else []
        if any(part.lost for part in parts):
            self._warnings.warn("packets whose values are not finite are skipped")
        return [Block.of(part) for part in parts]
