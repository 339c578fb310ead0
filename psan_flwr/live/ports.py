"""Bytes from a serial port or a socket."""

import errno
import math
import re
import select
import socket
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import serial

from psan_flwr.csi.formats import esp32, nexmon
from psan_flwr.errors import StreamError
from psan_flwr.log import Once

PACE = 0.1  # seconds for which bytes gather before they are decoded, which saves most of the work
BLOCK = 2**16  # bytes
_GONE = 5.0  # seconds of silence, after which another board may take a port
_RETRY = 0.25  # seconds
_PORT_NAME = re.compile(r"COM\d+|(/host)?/dev/.*|(.*/)?(tty|cu\.)[^/]*")

Reads = Generator[bytes, None, None]
"""Gives b"" whenever nothing has come for a moment."""


def is_port_name(name: str) -> bool:
    """Tell whether a path that isn't there is meant to be a serial port."""
    return bool(_PORT_NAME.fullmatch(name))


def serial_reads(port: str, baud: int, waits: bool, troubles: Once) -> Reads:
    """Read a port for ever. Unless it `waits`, one that can't be opened at first is an error."""
    has_worked = was_missing = False
    alias: Path | None = None
    others: set[Path] | None = None  # the ports that were there when ours went
    while True:
        path = Path(port) if others is None else _found_again(Path(port), alias, others)
        try:
            # Two readers of one port would each get a part of the bytes.
            with serial.Serial(str(path), baud, timeout=PACE, exclusive=True) as line:
                has_worked, alias, others = True, _alias_of(path), None
                with suppress(OSError):  # a pseudo-terminal has no such lines
                    line.rts = False  # in this order, or some boards restart or stay in reset
                    line.dtr = False
                while True:
                    yield line.read(BLOCK)
        except (OSError, ValueError) as error:
            code = getattr(error, "errno", None)
            was_missing |= not path.exists()
            cause = _why_not(path, code, error)
            if has_worked:
                others = _siblings(Path(port)) - {path} if others is None else others
                troubles.warn("the port is gone; is the cable pulled? Waiting for it", "stopped")
            elif waits and was_missing:  # a new port gets its permissions a moment later
                troubles.warn(
                    f"the port {cause}. Waiting for it", "stopped" if code == errno.ENOENT else None
                )
            else:
                raise StreamError(f"The serial port {port} {cause}.") from error
            time.sleep(_RETRY)
            yield b""


def _alias_of(port: Path) -> Path | None:
    """Find the name that Linux gives a board by its serial number, if it has one."""
    links = sorted(port.parent.glob("serial/by-id/*"))
    return next((link for link in links if link.resolve() == port.resolve()), None)


def _siblings(port: Path) -> set[Path]:
    family = re.fullmatch(r"(tty(?:USB|ACM))\d+", port.name)
    return set(port.parent.glob(f"{family[1]}*")) if family else set()


def _found_again(port: Path, alias: Path | None, others: set[Path]) -> Path:
    """A board that is plugged in again may get another number, and another board its old one."""
    if alias or port.exists():
        return alias or port
    new = _siblings(port) - others
    return new.pop() if len(new) == 1 else port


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


def socket_reads(url: str, troubles: Once) -> Reads:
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
            yield from _tcp_reads(server, troubles)
    else:
        with socket.socket(family, socket.SOCK_DGRAM) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
            listener.bind(address)
            yield from _udp_reads(listener, troubles)


class _OneBoard:
    """Keeps to one board while it sends, since two boards' rows describe different rooms."""

    def __init__(self, troubles: Once) -> None:
        self._troubles, self._host, self._heard = troubles, "", -math.inf

    def admits(self, host: str) -> bool:
        if host != self._host and time.monotonic() - self._heard < _GONE:
            self._troubles.warn(
                f"{host} is passed over; give each board a port of its own", "boards"
            )
            return False
        self._host, self._heard = host, time.monotonic()
        return True


def _tcp_reads(server: socket.socket, troubles: Once) -> Reads:
    """A board that restarts never closes its old connection, so a new one takes its place."""
    board, lines, host = _OneBoard(troubles), list[socket.socket](), ""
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


def _udp_reads(listener: socket.socket, troubles: Once) -> Reads:
    """Nexmon's datagrams become a pcap stream. They hold no time, so their arrival is taken."""
    board, opening, has_rows = _OneBoard(troubles), nexmon.PCAP_OPENING, False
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
                    troubles.warn("datagrams that are not Nexmon's or a board's are passed over")
                elif board.admits(host):
                    records.append(datagram)
        yield b"".join(records)
