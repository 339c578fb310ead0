"""What the log formats share: finding whole records, one layout, and a wrapping clock."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from psan_flwr.csi.capture import MAX_PACKETS, Real, check_packet_count

Span = tuple[int, int]


def whole_records(
    data: bytes, spans: Iterable[Span], is_other_record: Callable[[bytes], bool]
) -> tuple[list[bytes], int]:
    """Return the CSI records that are whole, and how many were lost.

    `spans` holds the start and the claimed end of everything that looks like a CSI header.
    Searching for headers, instead of trusting each length to lead to the next, is what lets
    a reader carry on after damage. Bytes between records count as lost unless
    `is_other_record` accepts them.
    """
    found = list(islice(spans, MAX_PACKETS + 1))
    check_packet_count(len(found))
    limits = [start for start, _ in found[1:]] + [len(data)]
    whole = [span for span, limit in zip(found, limits, strict=False) if span[1] <= limit]
    if not whole:
        return [], 0
    size = whole[0][1] - whole[0][0]
    gaps = zip([0] + [end for _, end in whole], [s for s, _ in whole] + [len(data)], strict=True)
    lost = sum(
        max(1, round((end - start) / size))
        for start, end in gaps
        if start < end and not is_other_record(data[start:end])
    )
    return [data[start:end] for start, end in whole], lost


def is_tiled(data: bytes, record_size: Callable[[bytes], int]) -> bool:
    """Tell whether records fill `data` exactly. `record_size` gives 0 for a bad header."""
    position = 0
    for _ in range(MAX_PACKETS):
        size = record_size(data[position : position + 64])
        position += size
        if size == 0 or position >= len(data):
            break
    return position == len(data)


def commonest(layouts: Sequence[Hashable]) -> list[int]:
    """Index the packets of the commonest layout; the others describe a different channel."""
    winner = Counter(layouts).most_common(1)[0][0]
    return [index for index, layout in enumerate(layouts) if layout == winner]


def clock_seconds(microseconds: ArrayLike) -> Real:
    """Turn a 32-bit microsecond counter, which wraps every 72 minutes, into seconds."""
    steps = np.diff(np.asarray(microseconds).astype(np.uint32)).astype(np.int32)
    return np.concatenate([[0.0], np.cumsum(steps, dtype=np.float64) / 1e6])
