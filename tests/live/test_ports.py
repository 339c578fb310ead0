import os
import pty
from pathlib import Path

import pytest

from psan_flwr.live.ports import serial_reads
from psan_flwr.log import Once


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


def heard(reads, board, text):
    for _ in range(50):
        os.write(board, text)
        if text in next(reads):
            return True
    return False


@pytest.mark.parametrize("has_serial_number", [False, True])
def test_a_board_is_waited_for_and_found_again_under_another_number(has_serial_number, tmp_path):
    (tmp_path / "serial/by-id").mkdir(parents=True)
    alias = tmp_path / "serial/by-id/usb-board_02:00:00:00:00:01" if has_serial_number else None
    plug("ttyUSB7")  # some other device, which is never taken for it
    reads = serial_reads(str(tmp_path / "ttyUSB0"), 921_600, True, Once())
    assert next(reads) == b""
    board = plug("ttyUSB0", alias)
    assert heard(reads, board, b"first")
    unplug(board, "ttyUSB0", alias)
    assert next(reads) == b""
    if has_serial_number:
        plug("ttyUSB0")  # another board takes its number
    assert heard(reads, plug("ttyUSB1", alias), b"again")
    reads.close()
