from pathlib import Path

import numpy as np
import pytest

from psan_flwr.app.settings import parse_settings
from psan_flwr.csi import doppler
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.reading import parse_capture, read_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.data.cache import CACHE_VARIABLE
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.features import load_features
from psan_flwr.data.recording import Recording
from psan_flwr.recipes.registry import RECIPES
from tests.support.captures import as_dat, planted
from tests.support.places import REAL, needs_real_data
from tests.support.runs import as_argument, flipped

SPEC = FeatureSpec(100, 1.4, use_phase=True)


@pytest.fixture
def parsed(tmp_path, monkeypatch):
    """Start with an empty cache, and list what gets parsed."""
    seen = []
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    parse = Recording.capture
    monkeypatch.setattr(Recording, "capture", lambda *given: seen.append(given) or parse(*given))
    return seen


def load(name, seed, spec=SPEC):
    Path(name).write_bytes(as_dat(planted(seed=seed)))
    ((_, loaded),) = load_features(
        [Recording(name, name, None, Path(name))], RECIPES[1], spec
    ).usable
    return loaded.values


def test_the_cache_goes_by_content_and_settings(parsed):
    assert np.array_equal(load("a", 0), load("renamed", 0))
    assert len(parsed) == 1
    assert not np.array_equal(load("a", 0), load("a", 1))
    assert not np.array_equal(load("a", 0), load("a", 0, FeatureSpec(100, 1, True)))


@pytest.mark.parametrize("damage", [lambda data: data[:100], flipped])
def test_a_damaged_cache_entry_is_computed_again(damage, parsed, tmp_path):
    first = load("a", 0)
    (entry,) = (tmp_path / "cache").glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert np.array_equal(load("a", 0), first)
    assert len(parsed) == 2


def test_simulated_files_read_as_widar3_give_the_same_features(psan, tmp_path):
    few = {"simulation-repetitions": 1, "users": "1,5,9", "gestures": "clap,slide"}
    assert psan("simulate", tmp_path / "data", "-c", as_argument(few))[0] == 0
    direct, from_files = (
        open_catalog(parse_settings(keys).data).receivers
        for keys in (few, {"dataset": "widar3", "data-dir": str(tmp_path / "data")})
    )
    assert len(direct) == 18
    for name, ours in direct.items():
        theirs = from_files[name]
        assert [(r.instance, r.label) for r in ours] == [(r.instance, r.label) for r in theirs]
        both = (load_features(each, RECIPES[1], SPEC).usable for each in (ours, theirs))
        for (_, one), (_, other) in zip(*both, strict=True):
            assert np.array_equal(one.values, other.values)
            assert all(map(np.array_equal, one.paths, other.paths))


def measures(capture):
    """Return the packet rate, the mean magnitude, and the motion's and noise's power in dB."""
    radio = Radio.of(capture)
    motion = doppler.clean_for(capture, FeatureSpec.for_receivers([radio])).motion
    spectrum = np.mean(np.abs(np.fft.fft(motion, axis=0)) ** 2, axis=(1, 2, 3)) / len(motion)
    levels = 10 * np.log10([spectrum.mean(), np.median(spectrum)])
    return [radio.rate, np.abs(capture.csi).mean(), *levels]


@needs_real_data
def test_the_simulator_resembles_raw_widar3():
    pose = {"users": "1", "gestures": "push-pull", "locations": "1", "orientations": "1"}
    receivers = open_catalog(parse_settings(pose).data).receivers.values()
    simulated = [measures(parse_capture(each[0].read())) for each in receivers]
    real = [measures(read_capture(path)) for path in (REAL / "widar3-raw").glob("userA*")]
    gaps = np.abs(np.median(simulated, axis=0) - np.median(real, axis=0))
    assert (gaps < [70, 6, 5, 4]).all(), gaps
