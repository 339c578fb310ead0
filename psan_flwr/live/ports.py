"""Bytes from a serial port or a socket."""

import errno
import math
import re
import select
import socket
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import serial

from psan_flwr.csi.formats import esp32, nexmon
from psan_flwr.errors import StreamError
from psan_flwr.log import WarnOnce

_TERMINAL_ERRORS: tuple[type[Exception], ...] = ()
if sys.platform != "win32":
    import termios

    _TERMINAL_ERRORS = (termios.error,)  # which pyserial lets through, and which is no OSError
_PORT_ERRORS: tuple[type[Exception], ...] = (OSError, ValueError, *_TERMINAL_ERRORS)

PACE = 0.1  # seconds for which bytes gather before they are decoded, which saves most of the work
BLOCK = 2**16  # bytes
_GONE = 5.0  # seconds of silence, after which another board may take a port
_RETRY = 0.25  # seconds
_NUMBERED_PORT = re.compile(r"(tty(?:USB|ACM))\d+")
_PORT_NAME = re.compile(r"COM\d+|(/host)?/dev/.*|(.*/)?(tty|cu\.)[^/]*")

Reads = Generator[bytes, None, None]
"""Yields b"" whenever nothing has come for a moment."""


def is_port_name(name: str) -> bool:
    """Return whether a path that isn't there is meant to be a serial port."""
    return bool(_PORT_NAME.fullmatch(name))


def serial_reads(port: str, baud: int, waits: bool, warnings: WarnOnce) -> Reads:
    """Read a port for ever. Unless it `waits`, one that can't be opened at first is an error."""
    board, has_worked, is_settling = _Board(Path(port)), False, False
    while True:
        path = board.find()
        try:
            if path is None:
                raise FileNotFoundError(errno.ENOENT, port)
            # Two readers of one port would each get a part of the bytes.
            with serial.Serial(str(path), baud, timeout=PACE, exclusive=True) as line:
                has_worked = True
                board.found_at(path)
                with suppress(OSError):  # a pseudo-terminal has no such lines
                    line.rts = False  # in this order, or some boards restart or stay in reset
                    line.dtr = False
                while True:
                    yield line.read(BLOCK)
        except _PORT_ERRORS as error:
            code = getattr(error, "errno", None)
            # A new port gets its permissions, and its driver answers, a moment after it appears.
            is_settling |= not Path(port).exists() or isinstance(error, _TERMINAL_ERRORS)
            cause = _why_not(Path(port), code, error)
            if has_worked:
                board.lost()
                warnings.warn("the port is gone; is the cable pulled? Waiting for it", "stopped")
            elif waits and is_settling:
                warnings.warn(
                    f"the port {cause}. Waiting for it", "stopped" if code == errno.ENOENT else None
                )
            else:
                raise StreamError(f"The serial port {port} {cause}.") from error
            time.sleep(_RETRY)
            yield b""


class _Board:
    """Follows one board, which may get another number when it is plugged in again."""

    def __init__(self, port: Path) -> None:
        self._port = self._device = port
        self._link: Path | None = None
        self._others: set[Path] | None = None  # the ports that have stayed since ours went

    def found_at(self, path: Path) -> None:
        """Note the device, and the link by which Linux names the board, if it has one."""
        self._device, self._others = _device_of(path), None
        links = sorted(self._port.parent.glob("serial/by-id/*"))
        links = [self._port] if self._port != _device_of(self._port) else links
        self._link = next((link for link in links if _device_of(link) == self._device), None)

    def lost(self) -> None:
        """Note the other boards, none of which may be taken for this one."""
        if self._others is None:
            self._others = _siblings(self._device) - {self._device}

    def find(self) -> Path | None:
        """Return the port to open, or None while the board is away."""
        if self._others is None:
            return self._port
        present = _siblings(self._device)
        self._others &= present
        # Boards without a serial number share one link, which passes to the one that stays.
        if self._link and _device_of(self._link) not in self._others:
            return self._link
        new = present - self._others
        if not self._link and (self._device in new or not present):
            return self._device
        return new.pop() if len(new) == 1 else None


def _device_of(port: Path) -> Path:
    """Follow a link, such as one in /dev/serial, to the numbered port that it stands for."""
    if port.is_symlink() and not _NUMBERED_PORT.fullmatch(port.name):
        with suppress(OSError):
            return (target := port.parent / port.readlink()).parent.resolve() / target.name
    return port


def _siblings(port: Path) -> set[Path]:
    family = _NUMBERED_PORT.fullmatch(port.name)
    return set(port.parent.glob(f"{family[1]}*")) if family else set()


def _why_not(port: Path, code: int | None, error: Exception) -> str:
    if code == errno.ENOENT:
        return "is not there; a board appears as /dev/ttyUSB0 or /dev/ttyACM0"
    if code in (errno.EWOULDBLOCK, errno.EBUSY):
        return "is in use by another program; `psan listen --record` both listens and records"
    if code == errno.EACCES and port.exists():
        return (
            "may not be opened by this user, who needs its group, usually dialout. Under Compose, "
            f"set SERIAL_GROUP={port.stat().st_gid} in .env"
        )
    return f"can't be opened ({error})"


def socket_reads(url: str, warnings: WarnOnce) -> Reads:
    """Listen for a board's rows over TCP or UDP, or for Nexmon's datagrams."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("udp", "tcp") or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise StreamError(
            f"{url} is not udp://HOST:PORT or tcp://HOST:PORT. Nexmon broadcasts, so it needs "
            "udp://0.0.0.0:5500."
        ) from None
    family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
    address = parts.hostname, parts.port
    if parts.scheme == "tcp":
        with socket.create_server(address, family=family) as server:
            yield from _tcp_reads(server, warnings)
    else:
        with socket.socket(family, socket.SOCK_DGRAM) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
            listener.bind(address)
            yield from _udp_reads(listener, warnings)


class _OneBoard:
    """Keeps to one board while it sends, since two boards' rows describe different rooms."""

    def __init__(self, warnings: WarnOnce) -> None:
        self._warnings, self._host, self._heard = warnings, "", -math.inf

    def admits(self, host: str) -> bool:
        if host != self._host and time.monotonic() - self._heard < _GONE:
            self._warnings.warn(f"{host} is skipped; give each board a port of its own", "boards")
            return False
        self._host, self._heard = host, time.monotonic()
        return True


def _tcp_reads(server: socket.socket, warnings: WarnOnce) -> Reads:
    """A board that restarts never closes its old connection, so a new one takes its place."""
    board, lines, host = _OneBoard(warnings), list[socket.socket](), ""
    with ExitStack() as stack:
        while True:
            data, ready = b"", select.select([server, *lines], [], [], PACE)[0]
            if lines and lines[0] in ready:
                with suppress(OSError):
                    data = lines[0].recv(BLOCK)
                if not (data and board.admits(host)):
                    lines.pop().close()
                time.sleep(PACE if len(data) < BLOCK else 0)
            elif server in ready:
                line, (caller, *_) = server.accept()
                if board.admits(caller):
                    stack.close()
                    data, lines, host = b"\n", [stack.enter_context(line)], caller
                else:
                    line.close()
            yield data


def _udp_reads(listener: socket.socket, warnings: WarnOnce) -> Reads:
    """Nexmon's datagrams become a pcap stream. They hold no time, so their arrival is taken."""
    board, opening, has_rows = _OneBoard(warnings), nexmon.PCAP_OPENING, False
    listener.settimeout(PACE)
    while True:
        records, due = [], time.monotonic() + PACE
        with suppress(TimeoutError):
            while time.monotonic() < due:
                datagram, (host, *_) = listener.recvfrom(BLOCK)
                has_rows |= bool(opening) and esp32.ROW_WORD in datagram  # the first kind stays
                if not has_rows and datagram.startswith(nexmon.DATAGRAM_OPENING):
                    now = divmod(time.monotonic_ns() // 1000, 10**6)
                    records.append(opening + nexmon.pcap_record(datagram, *now))
                    opening = b""
                elif not (has_rows and datagram.isascii()):
                    warnings.warn("datagrams that are not Nexmon's or a board's are skipped")
                elif board.admits(host):
                    records.append(datagram)
        yield b"".join(records)
