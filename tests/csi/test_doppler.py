from dataclasses import replace

import numpy as np
import pytest

from psan_flwr.csi import cleaning
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.errors import CaptureError
from psan_flwr.recipes.registry import RECIPES
from tests.support.captures import changed, planted

SPEC = FeatureSpec(100, 1.4, use_phase=True)
CAPTURE = planted((12, -20))


def image(capture, spec=SPEC):
    return RECIPES[1].analyse(capture, spec)[0]


def likeness(capture, other=CAPTURE):
    return np.mean(image(capture) * image(other))


def kept(capture, packets):
    return changed(capture, csi=capture.csi[packets], times=capture.times[packets])


@pytest.mark.parametrize("rate", [100, 1000])
def test_the_ridge_follows_the_planted_shift_and_its_sign(rate):
    ridge = SPEC.shifts[image(planted((12, -20), rate=rate)).argmax(axis=0)]
    assert np.median(ridge[3:12]) == pytest.approx(12, rel=0.15)
    assert np.median(ridge[20:29]) == pytest.approx(-20, rel=0.15)


def test_one_antenna_gives_the_size_of_the_shift():
    picture = image(planted((12, -30), antennas=1), replace(SPEC, use_phase=False))
    ridge = np.abs(SPEC.shifts[picture.argmax(axis=0)])
    assert [np.median(ridge[3:12]), np.median(ridge[20:29])] == pytest.approx([12, 30], rel=0.15)


def test_the_motion_is_centred():
    early, late = (planted(s, seconds=2.1) for s in ((0, 5, -5, 0, 0, 0), (0, 0, 0, 5, -5, 0)))
    assert likeness(early, late) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_quarter_turns_gain_steps_and_antenna_offsets_change_nothing(seed):
    rng, packets = np.random.default_rng(seed), len(CAPTURE.csi)
    faults = 1j ** rng.integers(4, size=(packets, 1, 3, 1)) * np.exp(6j * rng.random((3, 1)))
    faults *= rng.uniform(0.5, 2, (packets, 1, 1, 1))
    faulty = changed(CAPTURE, csi=(CAPTURE.csi * faults).astype(np.complex64))
    assert image(faulty) == pytest.approx(image(CAPTURE), abs=0.01)


def test_uneven_packets_are_placed_by_their_timestamps():
    dense = planted((12, -20), rate=1000)
    thinning = np.random.default_rng(0).random(1400) < np.linspace(0.9, 0.3, 1400)
    assert likeness(kept(dense, thinning), dense) > 0.97


def test_exact_zeros_do_no_harm():
    csi = CAPTURE.csi.copy()
    csi[30], csi[:, 4] = 0, 0
    assert likeness(changed(CAPTURE, csi=csi)) > 0.95


@pytest.mark.parametrize("leap", [3600, -50])
def test_a_clock_that_leaps_gives_the_clean_result(leap):
    leaping = changed(CAPTURE, times=CAPTURE.times + leap * (CAPTURE.times > 0.5))
    assert image(leaping) == pytest.approx(image(CAPTURE), abs=1e-3)


def test_resampling_averages_surplus_packets_instead_of_aliasing():
    times = np.arange(2000) / 1000
    slow, fast = (np.exp(2j * np.pi * hertz * times)[:, None] for hertz in (5, 205))
    resampled = cleaning.resample(slow + fast, times, 200)
    assert resampled[1:-1] == pytest.approx(slow[::5][1:-1], abs=0.04)


UNUSABLE = {
    "only 20 usable packets": kept(CAPTURE, slice(20)),
    "clock that stands still": changed(CAPTURE, times=np.zeros(140)),
    "limit is 600 s": planted(rate=5, seconds=700),
    "only zeros": changed(CAPTURE, csi=0 * CAPTURE.csi),
    "shows no motion": planted((0,)),
    "has one antenna": planted(antennas=1),
    "30 packets/s, too few": planted(rate=30),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_capture_gets_its_cause(cause):
    with pytest.raises(CaptureError, match=cause):
        image(UNUSABLE[cause])
