"""From blocks of packets to one capture, without the packets that describe another channel."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from psan_flwr.csi.capture import Capture
from psan_flwr.csi.odd_packets import odd_doubt, odd_packets, shapes_of
from psan_flwr.csi.packets import Block, channel_names

MOST_CLIPPED = 0.02  # of the values: more distort a movement
_RARE = 0.05  # a smaller share of packets with another count of streams is set aside


def assemble(
    blocks: Sequence[Block], lost: int = 0, doubts: Sequence[str] = (), is_live: bool = False
) -> Capture:
    """Make a capture of the packets of the commonest sender and layout.

    Tones that are zero throughout hold no data, and are left out.
    """
    counts: Counter[object] = Counter()
    for block in blocks:
        counts[block.link] += len(block.times)
    commonest, doubts = counts.most_common(1)[0][0], list(doubts)
    kept = joined([block for block in blocks if block.link == commonest])
    if len(carriers := {block.layout.carrier for block in blocks} - {0}) > 1:
        used = channel_names({kept.layout.carrier})
        doubts.append(f"has packets on the channels {channel_names(carriers)}; only {used} is used")
    # Other radios' files must match what their own tools read, so recipes filter those later.
    is_filtered = is_live or kept.layout.radio == "ESP32"
    if is_filtered and (is_odd := odd_packets(shapes_of(kept.csi))).any():
        doubts.append(odd_doubt(int(is_odd.sum())))
        kept = kept.part(~is_odd)
    if (clipped := kept.clipped()) > MOST_CLIPPED:
        doubts.append(f"has {clipped:.0%} of its values clipped; move the radios apart")
    csi, frequencies = kept.csi, kept.layout.frequencies
    if not csi[0].any(axis=(1, 2)).all():
        has_data = np.asarray(csi.any(axis=0)).any(axis=(1, 2))
        if has_data.any():
            csi, frequencies = csi[:, has_data], frequencies[has_data]
    return Capture(
        csi,
        kept.times - kept.time,
        frequencies,
        radio=kept.layout.radio,
        carrier=kept.layout.carrier or None,
        lost=lost,
        set_aside=counts.total() - len(csi),
        doubts=doubts,
        sender=kept.sender,
    )


def joined(blocks: Sequence[Block]) -> Block:
    """Join one link's blocks.

    A sender changes its count of streams with its rate, so those that all packets have are kept.
    """
    if len(blocks) == 1:
        return blocks[0]
    counts: Counter[int] = Counter()
    for block in blocks:
        counts[block.csi.shape[3]] += len(block.times)
    streams, count = counts.most_common(1)[0]
    if count >= (1 - _RARE) * counts.total():
        blocks = [block for block in blocks if block.csi.shape[3] == streams]
    else:
        streams = min(counts)
    return Block(
        *blocks[0].link,
        np.concatenate([block.times for block in blocks]),
        np.concatenate([block.csi[..., :streams] for block in blocks]),
        np.concatenate([block.rssi for block in blocks]),
    )
