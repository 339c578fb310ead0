import pickle

import numpy as np
import pytest
from safetensors.numpy import save

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.receiver.architecture import initial_weights
from psan_flwr.receiver.model_file import Model, ModelFileError, load_model, model_path, save_model

WEIGHTS = initial_weights(2, np.random.default_rng(0))
MODEL = Model("küche", ("1", "NA"), FeatureSpec(100, 1.41, use_phase=True), WEIGHTS)


def test_a_model_comes_back_whole(tmp_path):
    save_model(MODEL, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert (loaded.receiver, loaded.classes, loaded.features) == (
        "küche",
        ("1", "NA"),
        MODEL.features,
    )
    assert np.array_equal(loaded.weights, WEIGHTS)


def test_any_name_gives_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["../x", "..%2Fx", "/etc/x", "a\\b", ".", "-rf", "é" * 300, "é" * 301, "<script>"]
    paths = {model_path(tmp_path, name) for name in names}
    for path in paths:
        path.touch()
    assert len(list(tmp_path.iterdir())) == len(names)


SPOILT = {
    "cut": (lambda data: data[:-9], "damaged"),
    "flipped bit": (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
    "empty": (lambda data: b"", "not a model file"),
    "pickle": (lambda data: pickle.dumps(WEIGHTS), "not a model file"),
    "foreign": (lambda data: save({"w": WEIGHTS}), "not a psan-flwr model"),
    "newer": (lambda data: data.replace(b'version\\": 1', b'version\\": 2'), "newer psan-flwr"),
}


@pytest.mark.parametrize("way", SPOILT)
def test_a_damaged_foreign_or_newer_file_is_refused(way, tmp_path):
    (spoil, cause), path = SPOILT[way], tmp_path / "model"
    save_model(MODEL, path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ModelFileError, match=f"{path}.*{cause}"):
        load_model(path)
