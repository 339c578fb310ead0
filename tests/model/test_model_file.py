import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save

from psan_flwr import Model, PSANError, load_model
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.model_file import model_path
from tests.support.runs import flipped

WEIGHTS = Cnn(2).initial_weights(np.random.default_rng(0))
MODEL = Model("küche", ("1", "NA"), FeatureSpec(100, 1.41, use_phase=True), Cnn(2), WEIGHTS)


def test_a_model_comes_back_whole(tmp_path):
    MODEL.save(tmp_path / "model")
    loaded = load_model(str(tmp_path / "model"))
    assert (loaded.receiver, loaded.classes, loaded.spec) == ("küche", ("1", "NA"), MODEL.spec)
    assert np.array_equal(loaded.weights, WEIGHTS)


def test_any_flipped_bit_of_the_header_is_noticed(tmp_path):
    MODEL.save(path := tmp_path / "model")
    data = path.read_bytes()
    for place in range(8 + int.from_bytes(data[:8], "little")):
        path.write_bytes(flipped(data, place))
        with pytest.raises(PSANError):
            load_model(path)


@pytest.mark.parametrize("factor", [np.nan, 1e4, 1e30])
def test_a_diverged_model_never_replaces_a_good_one(factor, tmp_path):
    MODEL.save(tmp_path / "model")
    with pytest.raises(PSANError, match="diverged"):
        replace(MODEL, weights=WEIGHTS * np.float32(factor)).save(tmp_path / "model")
    assert np.array_equal(load_model(tmp_path / "model").weights, WEIGHTS)


def test_a_file_is_synced_before_it_takes_its_name(tmp_path, monkeypatch):
    names_when_synced = []
    monkeypatch.setattr(os, "fsync", lambda _: names_when_synced.append(os.listdir(tmp_path)))
    MODEL.save(tmp_path / "model")
    assert ["model" in names for names in names_when_synced] == [False, True]


def test_a_failed_write_is_a_message_and_leaves_nothing(tmp_path):
    (tmp_path / "taken/inside").mkdir(parents=True)
    with pytest.raises(PSANError, match="taken can't be written"):
        MODEL.save(tmp_path / "taken")
    assert os.listdir(tmp_path) == ["taken"]


def test_any_name_gives_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../x", "..%2Fx", "/etc/x", "a\\b", ".", "-rf", "é" * 300, "é" * 301, "<script>"]
    paths = {model_path(tmp_path, name) for name in names}
    for path in paths:
        path.touch()
    assert len(list(tmp_path.iterdir())) == len(names)


SPOILT = {
    "cut": (lambda data: data[:-9], "damaged"),
    "flipped bit": (flipped, "checksum"),
    "empty": (lambda data: b"", "not a model file"),
    "pickle": (lambda data: pickle.dumps(WEIGHTS), "not a model file"),
    "foreign": (lambda data: save({"w": WEIGHTS}), "not a psan-flwr model"),
    "newer": (lambda data: data.replace(b'version\\": 5', b'version\\": 6'), "newer psan-flwr"),
}


@pytest.mark.parametrize("way", SPOILT)
def test_a_damaged_foreign_or_newer_file_is_refused(way, tmp_path):
    (spoil, cause), path = SPOILT[way], tmp_path / "model"
    MODEL.save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(PSANError, match=f"{path}.*{cause}"):
        load_model(path)
