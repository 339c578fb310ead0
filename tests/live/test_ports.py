import os
import pty
import termios
from pathlib import Path

import pytest

from psan_flwr.live.ports import serial_reads
from psan_flwr.log import WarnOnce


def plug(name, alias=None):
    board, port = pty.openpty()
    Path(name).symlink_to(os.ttyname(port))
    if alias:
        alias.symlink_to(Path(name).absolute())
    return board


def unplug(board, *links):
    os.close(board)
    for link in filter(None, links):
        Path(link).unlink()


def heard(reads, board, text, attempts=50):
    for _ in range(attempts):
        os.write(board, text)
        if text in next(reads):
            return True
    return False


@pytest.mark.parametrize("has_serial_number", [False, True])
def test_a_board_is_waited_for_and_found_again_under_another_number(has_serial_number, tmp_path):
    (tmp_path / "serial/by-id").mkdir(parents=True)
    alias = tmp_path / "serial/by-id/usb-board_02:00:00:00:00:01" if has_serial_number else None
    plug("ttyUSB7")  # some other device, which is never taken for it
    reads = serial_reads(str(tmp_path / "ttyUSB0"), 921_600, True, WarnOnce())
    assert next(reads) == b""
    board = plug("ttyUSB0", alias)
    assert heard(reads, board, b"first")
    unplug(board, "ttyUSB0", alias)
    assert next(reads) == b""
    if has_serial_number:
        plug("ttyUSB0")  # another board takes its number
    assert heard(reads, plug("ttyUSB1", alias), b"again")
    reads.close()


@pytest.mark.parametrize("named", ["ttyUSB0", "serial/by-id/usb-1a86_USB_Serial"])
def test_another_board_that_inherits_a_shared_link_is_not_read(named, tmp_path):
    (tmp_path / "serial/by-id").mkdir(parents=True)
    link = tmp_path / "serial/by-id/usb-1a86_USB_Serial"
    other, board = plug("ttyUSB1"), plug("ttyUSB0", link)
    reads = serial_reads(str(tmp_path / named), 921_600, True, WarnOnce())
    assert heard(reads, board, b"first")
    unplug(board, "ttyUSB0", link)
    link.symlink_to("../../ttyUSB1")
    assert not heard(reads, other, b"other", attempts=5)
    assert heard(reads, plug("ttyUSB2"), b"again")
    reads.close()


def test_a_port_that_fails_while_it_opens_is_waited_for(tmp_path, monkeypatch):
    def fail(*_):
        raise termios.error(5, "Input/output error")

    board, reads = (
        plug("ttyUSB0"),
        serial_reads(str(tmp_path / "ttyUSB0"), 921_600, True, WarnOnce()),
    )
    with monkeypatch.context() as patch:
        patch.setattr(termios, "tcflush", fail)
        assert next(reads) == b""
    assert heard(reads, board, b"first")
    reads.close()
