import io
import tracemalloc
import zipfile
from contextlib import suppress

import csiread
import numpy as np
import pytest

from psan_flwr.csi import doppler
from psan_flwr.csi.capture import MAX_BYTES, MAX_PACKETS
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.reading import parse_capture, read_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import CaptureError
from tests.support import logs
from tests.support.captures import RECORD, as_dat, as_npz, changed, planted

CAPTURE = planted()
LOG = as_dat(CAPTURE)
CSI = np.rint(CAPTURE.csi)


def patched(offset, replacement, record=7):
    start = record * RECORD + offset
    return LOG[:start] + replacement + LOG[start + len(replacement) :]


def test_csiread_reads_what_we_write(tmp_path):
    (tmp_path / "log.dat").write_bytes(LOG)
    theirs = csiread.Intel("log.dat", 3, 1, if_report=False)
    theirs.read()
    assert np.array_equal(theirs.csi, CSI)
    assert parse_capture(LOG).times == pytest.approx(CAPTURE.times)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(patched(0, b"\xff\xff"), id="length 0xFFFF"),
        pytest.param(patched(0, b"\0\0"), id="length 0"),
        pytest.param(patched(19, b"\x10\x01"), id="wrong matrix size"),
        pytest.param(patched(11, b"\x09"), id="nine antennas"),
        pytest.param(patched(18, b"\xff"), id="impossible antenna order"),
        pytest.param(LOG[: 7 * RECORD + 100] + LOG[8 * RECORD :], id="half a record"),
    ],
)
def test_one_damaged_record_costs_one_packet(data):
    capture = parse_capture(data)
    assert capture.lost == 1
    assert np.array_equal(capture.csi, np.delete(CSI, 7, axis=0))


def test_a_cut_last_record_costs_one_packet():
    capture = parse_capture(LOG[:-9])
    assert capture.lost == 1
    assert np.array_equal(capture.csi, CSI[:-1])


def test_records_that_are_not_csi_are_no_loss():
    capture = parse_capture(LOG[:RECORD] + b"\0\5\xc1data" + LOG[RECORD:])
    assert capture.lost == 0
    assert np.array_equal(capture.csi, CSI)


@pytest.mark.parametrize("odd", [CAPTURE.csi[:5, :, :2], CAPTURE.csi[:5].repeat(3, axis=3)])
def test_packets_with_other_antennas_or_streams_are_counted_and_set_aside(odd):
    capture = parse_capture(
        as_dat(changed(CAPTURE, csi=odd, times=CAPTURE.times[:5])) + as_dat(CAPTURE, 50_000)
    )
    assert (capture.set_aside, capture.lost) == (5, 0)
    assert np.array_equal(capture.csi, CSI)


def test_a_changing_antenna_order_is_undone():
    csi = CAPTURE.csi.copy()
    csi[7] = csi[7][:, [2, 0, 1]]
    data = bytearray(as_dat(changed(CAPTURE, csi=csi)))
    data[7 * RECORD + 18] = 0b01_00_10  # the chains hear antennas C, A and B
    assert np.array_equal(parse_capture(bytes(data)).csi, CSI)


def test_a_clock_that_wraps_keeps_counting():
    assert parse_capture(as_dat(CAPTURE, 2**32 - 500_000)).times == pytest.approx(CAPTURE.times)


@pytest.mark.parametrize(
    ("data", "column"),
    [
        (logs.atheros("<"), lambda tones: np.arange(56)),
        (logs.atheros(">"), lambda tones: np.arange(56)),
        (logs.nexmon(), lambda tones: tones),
        (logs.esp32(), lambda tones: tones),
        (b"\xef\xbb\xbf" + logs.esp32().replace(b"\n", b"\r\n"), lambda tones: tones),
    ],
    ids=["atheros", "big-endian atheros", "nexmon", "esp32", "esp32 from Windows"],
)
def test_other_radios_give_the_planted_values(data, column):
    capture = parse_capture(data)
    tones = np.rint(capture.frequencies / 312_500).astype(int)
    assert np.array_equal(capture.csi[:, :, 0, 0], logs.VALUES[:, column(tones)] @ [1, 1j])
    assert capture.times == pytest.approx(np.arange(40) / 100)


def test_an_npz_keeps_its_finite_packets():
    csi = CAPTURE.csi[..., 0].copy()
    csi[3, 0, 0] = np.nan
    capture = parse_capture(as_npz(csi=csi, timestamps=CAPTURE.times))
    assert capture.lost == 1
    assert np.array_equal(capture.csi, np.delete(CAPTURE.csi, 3, axis=0))


UNUSABLE = {
    "is empty": b"",
    "is a web page": b"\n<!DOCTYPE html><title>404</title>",
    "is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "is a macOS '._' companion": b"\0\5\x16\7\0\2\0\0Mac OS X" + bytes(99),
    "holds no Intel 5300": b"shopping list",
    "unknown Nexmon chip": logs.nexmon(chip=0x1234),
    "no Nexmon CSI in it": logs.nexmon()[:24],
    "without the arrays": as_npz(data=CSI),
    "must be complex": as_npz(csi=CSI.real, timestamps=CAPTURE.times),
    "must be 140 numbers": as_npz(csi=CSI, timestamps=CAPTURE.times[1:]),
    "allow_pickle=False": as_npz(csi=np.array([{}]), timestamps=CAPTURE.times),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_what_is_no_capture_is_refused_with_the_cause(cause):
    with pytest.raises(CaptureError, match=cause):
        parse_capture(UNUSABLE[cause])


def test_huge_files_are_refused_without_filling_memory(tmp_path):
    with (tmp_path / "huge.dat").open("wb") as file:
        file.truncate(100 * MAX_BYTES)
    bomb = io.BytesIO()
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("csi.npy", bytes(MAX_BYTES + 1))
    (tmp_path / "bomb.npz").write_bytes(bomb.getvalue())
    tracemalloc.start()
    for name in ("huge.dat", "bomb.npz"):
        with pytest.raises(CaptureError, match="than 64 MiB"):
            read_capture(tmp_path / name)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_too_many_packets_are_refused():
    with pytest.raises(CaptureError, match="more than 100,000 packets"):
        parse_capture(LOG[:RECORD] * (MAX_PACKETS + 1))


@pytest.mark.parametrize(
    "sound",
    [LOG, logs.atheros(), logs.nexmon(), logs.esp32(), as_npz(csi=CSI, timestamps=CAPTURE.times)],
    ids=["intel", "atheros", "nexmon", "esp32", "npz"],
)
def test_fuzzed_logs_give_finite_features_or_a_message(sound):
    rng, survivors = np.random.default_rng(0), 0
    for _ in range(250):
        data = bytearray(sound)
        for _ in range(rng.integers(1, 12)):
            start = rng.integers(rng.choice([64, len(data)]))
            size = rng.choice([1, 2, 4, 300])
            data[start : start + size] = rng.choice(
                np.array([rng.bytes(size), b"\xff" * size, b"\0" * size, b""], object)
            )
        with suppress(CaptureError):
            capture = parse_capture(bytes(data))
            survivors += 1
            spec = FeatureSpec.for_receivers([Radio.of(capture)])
            assert np.isfinite(doppler.spectrogram(doppler.clean_for(capture, spec), spec)).all()
    assert survivors or sound.startswith(b"PK")  # a zip file's checksums catch all damage
