"""From a stream's bytes to packets, with the decoders that read files."""

from collections.abc import Iterable, Iterator

from psan_flwr.csi.formats import npz
from psan_flwr.csi.formats.decoder import LONGEST_RECORD, Decoder
from psan_flwr.csi.packets import Layout, Packet
from psan_flwr.csi.reading import find_decoder, why_unknown
from psan_flwr.errors import CaptureError
from psan_flwr.log import Once

_LARGEST_ARCHIVE = 2**30  # bytes


class StreamDecoder:
    """Finds out a stream's format, decodes it, and says what it passes over."""

    def __init__(self, troubles: Once) -> None:
        self._troubles = troubles
        self._opening = bytearray()
        self._decoder: Decoder | None = None
        self._has_packets = False

    def feed(self, data: bytes, is_last: bool) -> Iterable[Packet]:
        """Give the packets that `data` completes. Raises if the stream ends without any."""
        if self._decoder is None:
            self._opening += data
            if self._opening.startswith(npz.OPENING):  # which can only be read whole
                if len(self._opening) > _LARGEST_ARCHIVE:
                    raise CaptureError("is an archive of over 1 GiB; split it")
                return _archived(bytes(self._opening), self._troubles) if is_last else ()
            data = bytes(self._opening)
            self._decoder = find_decoder(data)
        if self._decoder is None:
            if is_last:
                raise CaptureError(why_unknown(data))
            if len(data) > LONGEST_RECORD:
                self._troubles.warn(f"what came so far {why_unknown(data)}", "unknown")
                del self._opening[: -LONGEST_RECORD // 2]
            return ()

        packets = self._decoder.feed(data, is_last)
        if is_last and not (packets or self._has_packets):
            raise CaptureError(self._decoder.why_empty())
        self._mention_damage(self._decoder, bool(packets))
        return packets

    def _mention_damage(self, decoder: Decoder, has_packets: bool) -> None:
        if decoder.wraps:
            self._troubles.warn("the radio's clock wrapped, which does no harm")
        if not (has_packets or self._has_packets) and decoder.lost > 10:
            self._troubles.warn(f"it {decoder.why_empty()}", "rubbish")
        elif decoder.lost or decoder.chatter:
            self._troubles.warn("damaged packets or stray lines are passed over", "rubbish")
        self._has_packets |= has_packets


def _archived(data: bytes, troubles: Once) -> Iterator[Packet]:
    for part in npz.read_in_parts(data, _LARGEST_ARCHIVE):
        if part.lost:
            troubles.warn("packets whose values are not finite are passed over", "rubbish")
        antennas = tuple(range(part.csi.shape[2]))
        layout = Layout(part.radio, tuple(part.frequencies.tolist()), antennas, spacing=1.0)
        for time, csi in zip(part.times.tolist(), part.csi, strict=True):
            yield Packet(time, "", layout, csi)
