import numpy as np
import pytest

from psan_flwr.csi import doppler
from psan_flwr.csi.paths import AMPLITUDE, estimate_paths
from psan_flwr.recipes.semantics import embed
from tests.support.captures import GESTURES, changed, path, planted

SPEC = doppler.FeatureSpec(100, 1.4, use_phase=True)


def paths_of(capture):
    return estimate_paths(doppler.clean_for(capture, SPEC), use_phase=True)


def phi(captures, parts="both"):
    images = [doppler.spectrogram(doppler.clean_for(c, SPEC), SPEC) for c in captures]
    return embed(np.array(images), [paths_of(capture) for capture in captures], parts)


def room(**paths):
    return [planted(shifts, seed, **paths) for seed in range(2) for shifts in GESTURES.values()]


def test_static_paths_are_recovered_relative_to_the_strongest():
    static = path(1, 40e-9, 0.5) + path(0.5, 160e-9, 2.0) + path(0.25, 290e-9, -1.0)
    amplitudes, delays, angles = paths_of(planted(static=static))[0].T
    assert amplitudes / amplitudes[0] == pytest.approx([1, 0.5, 0.25], abs=0.05)
    assert delays * 1e9 == pytest.approx([0, 120, 250], abs=10)
    assert angles == pytest.approx([0, 1.5, -1.5], abs=0.2)


@pytest.mark.parametrize(("delay", "angle", "shift"), [(60, -2.0, 14), (150, 1.2, -25)])
def test_a_moving_path_is_recovered(delay, angle, shift):
    moving = path(0.1, delay * 1e-9, angle)
    found = paths_of(planted((shift,), static=path(1, 0, 0), moving=moving))[1]
    strongest = found[found[:, AMPLITUDE].argmax()] * [1, 1e9, 1, 1]
    assert (np.abs(strongest - [0.1, delay, angle, shift]) < [0.015, 10, 0.15, 1]).all()


@pytest.mark.parametrize("parts", ["static", "moving"])
def test_phi_ignores_antenna_offsets_and_delay_but_not_the_room(parts):
    rng, captures = np.random.default_rng(0), room()

    def rebooted(capture):
        offsets = np.exp(6j * rng.random(3)) * path(1, 100e-9, 0)
        return changed(capture, csi=(capture.csi * offsets[..., None]).astype(np.complex64))

    elsewhere = room(static=path(1, 0, 0) + path(0.3, 200e-9, -2), moving=path(0.1, 0, 1.5))
    here = phi(captures, parts)
    drift = np.linalg.norm(phi([rebooted(capture) for capture in captures], parts) - here)
    assert drift < 0.02 * np.linalg.norm(phi(elsewhere, parts) - here)


def test_phi_does_not_depend_on_the_order_of_captures():
    assert phi(room()[::-1]) == pytest.approx(phi(room()), abs=1e-9)
