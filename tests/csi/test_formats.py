"""Each radio's habits, with the right values planted, and seeded properties of every parser."""

import itertools
from contextlib import suppress

import numpy as np
import pytest

from psan_flwr import Capture, PSANError
from psan_flwr.csi import timing
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.formats import intel, npz
from psan_flwr.csi.reading import find_decoder, parse_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.recipes.registry import RECIPES
from tests.support import logs
from tests.support.captures import as_dat, as_npz, changed, planted

BINS = logs.bins_of(planted(seconds=1.5))


def tones_of(capture):
    return np.rint(capture.frequencies / 312_500).astype(int)


def image_of(capture):
    return RECIPES[1].analyse(capture, FeatureSpec.for_receivers([Radio.of(capture)]))[0]


def summary(capture):
    radio = Radio.of(capture)
    return (
        len(capture.csi),
        capture.lost,
        capture.set_aside,
        round(radio.rate),
        round(radio.seconds, 2),
    )


def written(radio, rng):
    """Return a random log, and a function from its capture to the values that went in."""
    packets, antennas, streams = rng.integers([33, 1, 1], [60, 3, 3])

    def draw(*shape):
        return rng.integers(1, 120, (packets, *shape, 2)) * rng.choice(
            [-1, 1], (packets, *shape, 2)
        )

    if radio in ("intel", "npz"):
        csi, ticks = draw(30, antennas, streams) @ [1, 1j], 10_000 * np.arange(packets)
        log = intel.write(csi, ticks + rng.integers(2**32))
        return log if radio == "intel" else npz.write(Capture(csi, ticks / 1e6)), lambda _: csi
    if radio in ("atheros", "feitcsi"):
        values = draw(56, antennas, streams)
        log = logs.feitcsi(values) if radio == "feitcsi" else logs.atheros(values=values)
        pilots = [7, 21, 34, 48] if radio == "feitcsi" else []
        return log, lambda _: np.delete(values @ [1, 1j], pilots, axis=1)
    values = draw(53 if radio == "esp-csi 15" else 64)
    if radio == "nexmon":
        log = logs.nexmon(values, rng.choice([1, 113, 276]), rng.integers(5))
    else:
        log = logs.esp32(values, int(radio[-2:]), 2**31 - 200_000)
    return log, lambda capture: (values @ [1, 1j])[:, tones_of(capture), None, None]


RADIOS = ["intel", "atheros", "feitcsi", "nexmon", "esp32 26", "esp-csi 25", "esp-csi 15", "npz"]


@pytest.mark.parametrize("radio", RADIOS)
def test_what_was_written_is_read_back_exactly(radio):
    for seed in range(8):
        log, expected = written(radio, np.random.default_rng(seed))
        capture = parse_capture(log)
        assert np.array_equal(capture.csi, expected(capture))
        assert capture.times == pytest.approx(np.arange(len(capture.times)) / 100)
        assert capture.csi.shape[1] >= 30
        assert capture.lost == capture.set_aside == 0


@pytest.mark.parametrize("radio", RADIOS)
def test_a_cut_costs_the_packets_that_it_touches_and_spoils_few(radio):
    survivors = 0
    for seed in range(25):
        log, expected = written(radio, rng := np.random.default_rng(seed))
        start = rng.integers(100, len(log))
        with suppress(PSANError):
            capture = parse_capture(log[:start] + log[start + rng.integers(1, 100) :])
            true = {packet.astype(np.complex64).tobytes() for packet in expected(capture)}
            # Text has no lengths, so a lost digit can't be seen.
            spoilt = sum(packet.tobytes() not in true for packet in capture.csi)
            assert spoilt <= radio.startswith("esp")
            assert len(capture.csi) >= len(true) - 3
            survivors += 1
    assert survivors == 25 or radio == "npz"  # whose checksums refuse all damage


@pytest.mark.parametrize("radio", RADIOS[:-1])
def test_chopping_a_damaged_log_changes_no_packet(radio):
    log, _ = written(radio, rng := np.random.default_rng(0))
    log = log[:3000] + rng.bytes(50) + log[3100:]
    decoder, cuts = find_decoder(log), [0, *sorted(rng.integers(len(log), size=200)), len(log)]
    chopped = [p for a, b in itertools.pairwise(cuts) for p in decoder.feed(log[a:b])]
    chopped += decoder.feed(b"", is_last=True)
    whole = find_decoder(log).feed(log, is_last=True)
    ours, expected = (
        [(time, csi.tobytes()) for b in blocks for time, csi in zip(b.times, b.csi, strict=True)]
        for blocks in (chopped, whole)
    )
    assert len(expected) > 30
    assert ours == expected


def test_atheros_runs_over_antennas_within_each_stream():
    values = np.zeros((40, 56, 3, 2, 2), int)
    values[..., 0] = [[11, 12], [21, 22], [31, 32]]
    assert parse_capture(logs.atheros(values=values)).csi[0, 0].real.tolist() == [
        [11, 12],
        [21, 22],
        [31, 32],
    ]


def test_a_raspberry_pis_status_words_do_not_hide_the_motion():
    bins = BINS.copy()
    bins[:, 28:31] = np.random.default_rng(0).integers(-3000, 3000, (150, 3, 2))
    capture = parse_capture(logs.nexmon(bins))
    assert summary(capture) == (150, 0, 0, 100, 1.49)
    assert np.abs(tones_of(capture)).max() == 26
    assert np.array_equal(image_of(capture), image_of(parse_capture(logs.nexmon(BINS))))


def test_narrow_frames_on_a_wide_channel_are_set_aside_or_give_their_own_tones():
    wide = np.random.default_rng(0).integers(50, 100, (120, 256, 2))
    wide[5::10, 64:] //= 50
    assert summary(parse_capture(logs.nexmon(wide))) == (108, 0, 12, 89, 1.19)
    tones = tones_of(parse_capture(logs.nexmon(wide[5::10])))
    assert (tones.min(), tones.max()) == (6, 58)


def test_padded_frames_lose_nothing():
    assert summary(parse_capture(logs.nexmon(BINS[:60], padding=4))) == (60, 0, 0, 100, 0.59)


def test_a_packets_cores_become_its_antennas():
    datagrams = [
        (10_000 * index + 50 * core, logs.datagram(bins * (1 + core), index, core))
        for index, bins in enumerate(logs.VALUES)
        for core in (0, 1)
    ]
    capture = parse_capture(logs.pcap(datagrams))
    assert summary(capture) == (40, 0, 0, 100, 0.39)
    assert np.array_equal(capture.csi[:, :, 1], 2 * capture.csi[:, :, 0])


def test_an_unknown_nexmon_header_is_named():
    with pytest.raises(PSANError, match="has 40 Nexmon frames with an unknown layout"):
        parse_capture(logs.nexmon(extra=bytes(4)))


def test_repeated_esp32_rows_do_not_stretch_time():
    rows = [logs.esp32_row(bins, 10_000 * i) * (1 + i % 2) for i, bins in enumerate(BINS)]
    assert summary(parse_capture(b"".join(rows))) == (150, 0, 75, 100, 1.49)


def test_an_esp32_row_that_lost_a_value_is_dropped():
    rows = [logs.esp32_row(bins, 10_000 * index) for index, bins in enumerate(BINS[:50])]
    for index in (5, 20, 33):
        head, values = rows[index].split(b"[")
        rows[index] = head + b"[" + values.split(b" ", 1)[1]
    assert summary(parse_capture(b"".join(rows)))[:2] == (47, 3)


def test_when_the_count_of_streams_changes_the_common_one_is_kept():
    whole = planted(seconds=1.5)
    two = intel.write(whole.csi[:83].repeat(2, axis=3), 1e6 * whole.times[:83].round(2))
    capture = parse_capture(two + intel.write(whole.csi[83:], 1e6 * whole.times[83:].round(2)))
    assert summary(capture) == (150, 0, 0, 100, 1.49)
    assert np.array_equal(capture.csi, np.rint(whole.csi))


def test_bursts_are_refused():
    dense = planted(rate=1000)
    in_burst = np.arange(1400) % 200 < 30
    with pytest.raises(PSANError, match="comes in bursts, with gaps of 171 ms"):
        image_of(parse_capture(as_dat(changed(dense, dense.csi[in_burst], dense.times[in_burst]))))


def test_a_vanishing_packet_is_lost_and_spoils_nothing():
    capture = planted()
    csi = capture.csi.astype(complex)
    csi[9] *= 1e-42
    read = parse_capture(as_npz(csi=csi, timestamps=capture.times))
    assert timing.doubts(read) == ["lost 1 damaged packets"]
    assert np.mean(image_of(read) * image_of(capture)) > 0.98


@pytest.mark.parametrize(("shape", "rate"), [((64, 30, 3, 200), 100), ((300, 30, 16, 30), 0.51)])
def test_shapes_that_would_take_gigabytes_are_refused(shape, rate):
    archive = as_npz(csi=np.ones(shape, np.complex64), timestamps=np.arange(shape[0]) / rate)
    with pytest.raises(PSANError, match="streams, and the limits are 16 and 8"):
        parse_capture(archive)
