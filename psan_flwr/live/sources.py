"""Where a stream's bytes come from: a file, a FIFO, standard input, a serial port or UDP."""

import os
import re
import select
import socket
import sys
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, Full, Queue
from threading import Event, Thread
from typing import NamedTuple
from urllib.parse import urlsplit

import serial

from psan_flwr.csi.formats import nexmon
from psan_flwr.errors import StreamError
from psan_flwr.log import Once

_WAIT = 0.1  # seconds: the longest that any read blocks
_BLOCK = 2**16  # bytes
_QUEUED = 2048  # reads that may wait for the listener
_LIVE_BLOCK = 2**11  # bytes, so that a writer that outruns the listener queues only 4 MB
_STDIN = ("-", "/dev/stdin")

Reads = Generator[bytes, None, None]
"""Gives b"" whenever nothing has come for a moment."""


class Chunk(NamedTuple):
    """Some bytes, perhaps none."""

    data: bytes
    arrival: float | None
    """Seconds since 1970. A finished file has none."""


@dataclass(frozen=True)
class StreamSource:
    """A stream, as a user names it."""

    name: str
    follow: bool = False
    """Whether to wait for more at the end of a file or FIFO, and for a path to appear."""
    sender: str | None = None
    baud: int = 921_600

    @property
    def is_stdin(self) -> bool:
        """Whether it is standard input."""
        return self.name in _STDIN

    @property
    def is_finished(self) -> bool:
        """Whether it is a file that is read once."""
        return not (self.follow or self.is_stdin) and os.path.isfile(os.path.expanduser(self.name))

    def chunks(self, troubles: Once) -> Generator[Chunk, None, None]:
        """Read to the end, if there is one."""
        path = Path(self.name).expanduser()
        try:
            if self.is_finished:
                with path.open("rb") as file:
                    yield from (Chunk(data, None) for data in iter(partial(file.read, _BLOCK), b""))
            else:
                yield from _in_background(self._reads(path, troubles))
        except OSError as error:
            raise StreamError(f"{self.name} can't be read: {error.strerror or error}.") from error

    def _reads(self, path: Path, troubles: Once) -> Reads:
        if self.is_stdin:
            yield from _pipe(sys.stdin.fileno(), waits_for_writers=False)
            return
        if "://" in self.name:
            yield from _udp(self.name, troubles)
            return
        while self.follow and not path.exists():
            time.sleep(_WAIT)
            yield b""
        if path.is_char_device() or re.fullmatch(r"COM\d+", self.name):
            yield from _serial(str(path), self.baud, troubles)
        elif path.is_fifo():
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as fifo:
                yield from _pipe(fifo.fileno(), waits_for_writers=self.follow)
        else:
            yield from _growing(path)


def _in_background(reads: Reads) -> Generator[Chunk, None, None]:
    """Read in a thread, since a serial port's buffer overflows while a movement is judged."""
    queue: Queue[Chunk | Exception | None] = Queue(_QUEUED)
    is_closed = Event()

    def hand_over(item: Chunk | Exception | None) -> None:
        while not is_closed.is_set():
            with suppress(Full):
                queue.put(item, timeout=_WAIT)
                break

    def read() -> None:
        try:
            with closing(reads):
                for data in reads:
                    hand_over(Chunk(data, time.time()))
                    if is_closed.is_set():
                        break
            hand_over(None)
        except Exception as error:
            hand_over(error)

    thread = Thread(target=read, daemon=True)
    thread.start()
    try:
        while True:
            with suppress(Empty):
                item = queue.get(timeout=_WAIT)
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        is_closed.set()
        thread.join(10 * _WAIT)  # so that a port is free again


def _pipe(descriptor: int, waits_for_writers: bool) -> Reads:
    while True:
        if not select.select([descriptor], [], [], _WAIT)[0]:
            yield b""
        elif data := os.read(descriptor, _LIVE_BLOCK):
            yield data
        elif waits_for_writers:
            time.sleep(_WAIT)
            yield b""
        else:
            return


def _growing(path: Path) -> Reads:
    """Follow a file, and start again when a logger replaces or empties it."""
    while True:
        with path.open("rb", buffering=0) as file:
            while True:
                data = file.read(_LIVE_BLOCK)
                yield data
                if not data:
                    time.sleep(_WAIT)
                    with suppress(FileNotFoundError):
                        now, ours = path.stat(), os.fstat(file.fileno())
                        if now.st_ino != ours.st_ino or now.st_size < file.tell():
                            break


def _serial(port: str, baud: int, troubles: Once) -> Reads:
    has_worked = False
    while True:
        try:
            with serial.Serial(port, baud, timeout=_WAIT / 2) as line:
                has_worked = True
                while True:
                    yield line.read(_BLOCK)
        except (OSError, ValueError) as error:
            if not has_worked:
                raise StreamError(f"{port} can't be opened as a serial port: {error}") from error
            troubles.warn("the port is gone; is the cable pulled? Waiting for it", "stopped")
            time.sleep(5 * _WAIT)
            yield b""


def _udp(url: str, troubles: Once) -> Reads:
    """Give Nexmon's datagrams as a pcap stream. They hold no time, so their arrival is taken."""
    try:
        parts = urlsplit(url)
        if parts.scheme != "udp" or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise StreamError(
            f"{url} is not udp://HOST:PORT. Nexmon broadcasts, so it needs udp://0.0.0.0:5500."
        ) from None
    family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        listener.bind((parts.hostname, parts.port))
        listener.settimeout(_WAIT)
        yield nexmon.PCAP_OPENING
        while True:
            try:
                datagram = listener.recv(_BLOCK)
            except TimeoutError:
                yield b""
                continue
            if datagram.startswith(nexmon.DATAGRAM_OPENING):
                yield nexmon.pcap_record(datagram, *divmod(time.monotonic_ns() // 1000, 10**6))
            else:
                troubles.warn("datagrams that are not Nexmon's are passed over", "rubbish")
                yield b""
