"""The ESP32 chips' habits, and FeitCSI's pilots, with the right values planted."""

import base64

import numpy as np
import pytest

from psan_flwr import Capture, PSANError
from psan_flwr.csi import timing
from psan_flwr.csi.reading import parse_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.recipes.registry import RECIPES
from tests.support import logs
from tests.support.captures import as_dat, as_npz, changed, planted

BINS = logs.bins_of(planted(seconds=1.5))


def smooth(count, size):
    """Return 40 packets of a channel with one echo, as (packets, tones, 2)."""
    turns = np.linspace(0, 1, count)
    channel = size * (1 + 0.4 * np.exp(5j * turns)) * np.exp(1j * (turns + np.arange(40)[:, None]))
    return np.rint(np.stack([channel.real, channel.imag], axis=-1)).astype(int)


def c5(values):
    return parse_capture(logs.esp32(values, 15))


def tones_of(capture):
    return np.rint(capture.frequencies / 312_500).astype(int).tolist()


@pytest.mark.parametrize("size", [30, 300, 1400])
@pytest.mark.parametrize("mask", [0x0FFF, 0xFFFF], ids=["bare", "sign-extended"])
def test_a_c5s_twelve_bit_values_are_unpacked(size, mask):
    values = smooth(26, size)
    words = (values[..., ::-1] & mask).astype("<u2").reshape(40, -1)
    pairs = np.pad(words, ((0, 0), (0, 1))).view(np.int8).reshape(40, -1, 2)
    for capture in (c5(pairs[..., ::-1]), c5(values)):  # the second as CSI_FORCE_LLTF prints them
        assert np.array_equal(capture.csi[:, :, 0, 0], values @ [1, 1j])
        assert tones_of(capture) == list(range(-25, 26, 2))


@pytest.mark.parametrize(
    ("count", "fields", "size"), [(53, 1, 5), (57, 1, 40), (57, 2, 40), (117, 2, 40)]
)
def test_a_c5s_rows_ascend_and_stbc_gives_its_first_field(count, fields, size):
    values = smooth(count, size)
    values[:, count // 2] = 0
    capture = c5(np.hstack([values, -2 * values][:fields]))
    assert np.array_equal(capture.csi[:, :, 0, 0], np.delete(values @ [1, 1j], count // 2, axis=1))
    assert tones_of(capture)[-1] == count // 2


def test_narrow_frames_on_a_c5s_wide_channel_are_set_aside():
    values = smooth(117, 40)
    values[::8, 58:] = 0
    assert (len(c5(values).csi), c5(values).set_aside) == (35, 5)


def test_esp_radar_needs_no_header_in_numbers_or_in_base64():
    values = smooth(52, 40)
    rows = [logs.esp32_row(packet, 10_000 * i, 30) for i, packet in enumerate(values)]
    encoded = [
        row.split(b'"')[0] + base64.b64encode(packet[:, ::-1].astype(np.int8).tobytes()) + b"\r\n"
        for row, packet in zip(rows, values, strict=True)
    ]
    for log in (rows, encoded):
        assert np.array_equal(parse_capture(b"".join(log)).csi[:, :, 0, 0], values @ [1, 1j])


def test_packets_from_another_antenna_are_left_out():
    bins = BINS.copy()
    odd = [9, 50, 51, 52, 120]
    bins[odd] = bins[odd, ::-1] * np.linspace(0.4, 1.6, 64)[:, None]
    capture = parse_capture(logs.esp32(bins, 25))
    assert np.array_equal(capture.csi, np.delete(parse_capture(logs.esp32(BINS, 25)).csi, odd, 0))
    assert "5 packets set aside" in capture.doubts[0]


def test_recipe_2_leaves_out_any_radios_odd_packets_and_recipe_1_says_so():
    capture = planted()
    csi = capture.csi.copy()
    csi[10::40] *= np.linspace(0.3, 1.7, 30)[:, None, None]
    spec = RECIPES[2].spec_for([Radio.of(capture)])
    clean, odd = (RECIPES[2].analyse(each, spec) for each in (capture, changed(capture, csi)))
    assert np.corrcoef(clean.features.flat, odd.features.flat)[0, 1] > 0.95
    assert "4 packets" in odd.doubts[0]
    assert "4 packets" in RECIPES[1].analyse(changed(capture, csi), spec).doubts[0]


def test_channels_clipping_and_a_second_format_are_named():
    hopping = (
        logs.esp32_row(b, 10_000 * i, 25, channel=1 + 5 * (i % 3)) for i, b in enumerate(BINS)
    )
    capture = parse_capture(b"".join(hopping))
    assert (len(capture.csi), capture.carrier) == (50, 2.412e9)
    assert "channels 1, 6, 11" in timing.doubts(capture)[0]
    assert "clipped" in parse_capture(logs.esp32((4 * BINS).clip(-128, 127))).doubts[0]
    assert "also holds Intel" in parse_capture(logs.esp32(BINS) + as_dat(planted())).doubts[0]


def test_feitcsis_pilots_are_left_out_whatever_they_hold():
    tones = tones_of(parse_capture(logs.feitcsi(logs.ONE_CHAIN)))
    assert set(range(-28, 29)) - set(tones) == {-21, -7, 0, 7, 21}


@pytest.mark.parametrize("kind", [np.float32, np.complex64, np.uint8])
def test_amplitudes_are_read_and_never_taken_for_phase(kind, model):
    made = planted()
    capture = parse_capture(as_npz(csi=np.abs(made.csi).astype(kind), timestamps=made.times))
    assert not RECIPES[2].spec_for([Radio.of(capture)]).use_phase
    with pytest.raises(PSANError, match="only amplitudes"):
        model.predict(capture)
    assert Capture(made.csi, made.times).has_phase
