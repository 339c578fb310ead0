"""Where a stream's bytes come from: a file, a FIFO, standard input, a serial port or a socket."""

import os
import select
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

from psan_flwr.errors import StreamError
from psan_flwr.live import ports
from psan_flwr.live.ports import BLOCK, PACE, Reads
from psan_flwr.log import WarnOnce

_WAIT = 0.1  # seconds: the longest that any read blocks
_MOST_QUEUED = 2**22  # bytes that may wait for the listener
_FULL_READ = 2**15  # bytes: after so many the writer is ahead, and isn't kept waiting
_STDIN = ("-", "/dev/stdin")


class Chunk(NamedTuple):
    """Some bytes, perhaps none."""

    data: bytes
    arrival: float | None
    """Seconds since 1970. A finished file has none."""
    is_backlog: bool = False
    """Whether a followed file held them before it was opened. They arrived at its last change."""


Chunks = Generator[Chunk, None, None]


@dataclass(frozen=True)
class StreamSource:
    """A stream, as a user names it."""

    name: str
    follow: bool = False
    """Whether to wait for more at the end of a file or FIFO, and for a path to appear."""
    sender: str | None = None
    baud: int = 921_600
    waits: bool = False
    """Whether to wait for a serial port to appear, as a service that starts at boot must."""

    @property
    def path(self) -> Path:
        """Its name as a path."""
        return Path(os.path.expanduser(self.name))

    @property
    def is_stdin(self) -> bool:
        """Whether it is standard input."""
        return self.name in _STDIN

    @property
    def is_finished(self) -> bool:
        """Whether it is a file that is read once."""
        return not (self.follow or self.is_stdin) and os.path.isfile(self.path)

    @property
    def is_pipe(self) -> bool:
        """Whether it ends with its writer."""
        return self.is_stdin or (not self.follow and self.path.is_fifo())

    @property
    def advice_on_unreadable_bytes(self) -> str:
        """Advice for a stream whose bytes hold no packets."""
        if self.path.is_char_device() and not self.is_stdin:
            return f"Is the board's rate {self.baud}? If not, set --baud. Is the sender on?"
        return "If they come from a serial port, check its baud rate, as --baud would set it."

    @property
    def hint(self) -> str:
        """Advice to add to the warning that no packets are coming."""
        return (
            ". With rp_filter on, Linux drops Nexmon's datagrams" if "udp://" in self.name else ""
        )

    def chunks(self, warnings: WarnOnce) -> Chunks:
        """Read to the end, if there is one."""
        try:
            if self.is_finished:
                with self.path.open("rb") as file:
                    yield from (Chunk(data, None) for data in iter(partial(file.read, BLOCK), b""))
            else:
                yield from _in_background(self._live_chunks(warnings))
        except OSError as error:
            raise StreamError(f"{self.name} can't be read: {error.strerror or error}.") from error

    def _live_chunks(self, warnings: WarnOnce) -> Chunks:
        path = self.path
        if self.is_stdin:
            yield from _timed(_pipe(sys.stdin.fileno(), waits_for_writers=False))
        elif "://" in self.name:
            yield from _timed(ports.socket_reads(self.name, warnings))
        elif path.is_char_device() or (not path.exists() and ports.is_port_name(self.name)):
            yield from _timed(
                ports.serial_reads(str(path), self.baud, self.waits or self.follow, warnings)
            )
        elif self.follow and not path.exists():
            warnings.warn("it is not there; waiting for it", "stopped")
            while not path.exists():
                time.sleep(_WAIT)
                yield Chunk(b"", time.time())
            yield from self._live_chunks(warnings)
        elif path.is_fifo():
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
                yield from _timed(_pipe(fifo.fileno(), waits_for_writers=self.follow))
        else:
            yield from _growing(path)


def _timed(reads: Reads) -> Chunks:
    with closing(reads):
        for data in reads:
            yield Chunk(data, time.time())


def _in_background(chunks: Chunks) -> Chunks:
    """Read in a thread, since a serial port's buffer overflows while a movement is judged."""
    queue: SimpleQueue[Chunk | Exception | None] = SimpleQueue()
    is_closed, taken = Event(), 0

    def read() -> None:
        given = 0
        try:
            with closing(chunks):
                for chunk in chunks:
                    queue.put(chunk)
                    given += len(chunk.data)
                    while given - taken > _MOST_QUEUED and not is_closed.wait(PACE):
                        pass
                    if is_closed.is_set():
                        break
            queue.put(None)
        except Exception as error:
            queue.put(error)

    thread = Thread(target=read, daemon=True)
    thread.start()
    try:
        while True:
            with suppress(Empty):
                item = queue.get(timeout=10 * _WAIT)
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise item
                taken += len(item.data)
                yield item
    finally:
        is_closed.set()
        thread.join(10 * _WAIT)  # so that a port is free again


def _pipe(descriptor: int, waits_for_writers: bool) -> Reads:
    while True:
        if not select.select([descriptor], [], [], _WAIT)[0]:
            yield b""
        elif data := os.read(descriptor, BLOCK):
            yield data
            if len(data) < _FULL_READ:
                time.sleep(PACE)
        elif waits_for_writers:
            time.sleep(_WAIT)
            yield b""
        else:
            return


def _growing(path: Path) -> Chunks:
    """Follow a file, and start again when a logger replaces or empties it."""
    while True:
        with path.open("rb", buffering=0) as file:
            opened = os.fstat(file.fileno())
            while data := file.read(min(BLOCK, max(0, opened.st_size - file.tell()))):
                yield Chunk(data, opened.st_mtime, is_backlog=True)
            yield Chunk(b"", time.time())
            while not _is_replaced(path, opened.st_ino, file.tell()):
                while data := file.read(BLOCK):
                    yield Chunk(data, time.time())
                yield Chunk(b"", time.time())
                time.sleep(_WAIT)
            yield Chunk(file.read(), time.time())


def _is_replaced(path: Path, inode: int, position: int) -> bool:
    with suppress(FileNotFoundError):
        now = path.stat()
        return now.st_ino != inode or now.st_size < position
    return False
