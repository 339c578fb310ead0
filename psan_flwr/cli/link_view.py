"""The live view of `psan check` on a terminal."""

import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.live import Live
from rich.table import Table
from rich.text import Text

from psan_flwr.csi.assembly import MOST_CLIPPED
from psan_flwr.live.health import Health
from psan_flwr.log import LOG

_BARS = "▁▂▃▄▅▆▇█"
_SHOWN = 30  # seconds
_LOUDEST = 300.0  # the level at which its bar is full


@contextmanager
def live_view() -> Iterator[Callable[[Sequence[Health]], None]]:
    """Return a function that draws the seconds so far in the place of the last drawing."""
    handlers = [each for each in LOG.handlers if type(each) is logging.StreamHandler]
    with Live(Text("Waiting for packets. Ctrl-C ends the check."), auto_refresh=False) as live:
        before = [handler.setStream(sys.stderr) for handler in handlers]  # so warnings go above it
        try:
            live.refresh()
            yield lambda seconds: live.update(_table(seconds), refresh=True)
        finally:
            for handler, stream in zip(handlers, before, strict=True):
                handler.setStream(stream or sys.stderr)


def _table(seconds: Sequence[Health]) -> Table:
    now, recent = seconds[-1], seconds[-_SHOWN:]
    rates, levels, highest = Text(), Text(), max(each.rate for each in recent) or 1
    for each in recent:
        rates.append(_bar(each.rate / highest), "red" if 2 * each.rate < highest else "blue")
        loudness = math.log(max(each.level, 1)) / math.log(_LOUDEST)
        levels.append(_bar(loudness), "green" if each.level > each.threshold else "dim")
    state = "moving" if now.level > now.threshold else "still"
    table = Table(
        show_header=False,
        box=None,
        caption=f"{now.time:.0f} s. Stand still, then wave. Ctrl-C gives the verdict.",
        caption_justify="left",
    )
    table.add_column(style="bold")
    table.add_column(min_width=28)
    table.add_column(min_width=_SHOWN)
    table.add_row(
        "Packets/s", f"{now.rate:.0f}, lowest {min(each.rate for each in seconds):.0f}", rates
    )
    table.add_row("Level", f"{now.level:.1f}, threshold {now.threshold:g}: {state}", levels)
    table.add_row("Lost", f"{now.lost}, total {sum(each.lost for each in seconds)}")
    table.add_row("Senders", str(now.senders))
    table.add_row("Signal", "not logged" if now.rssi is None else f"{now.rssi:.0f} dBm")
    table.add_row(
        "Clipped", Text(f"{now.clipped:.0%}", "red" if now.clipped > MOST_CLIPPED else "")
    )
    return table


def _bar(share: float) -> str:
    return _BARS[round(min(share, 1) * (len(_BARS) - 1))]
