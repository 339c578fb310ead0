"""Models and data in the forms that PyTorch users expect."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import psan_flwr
from networks import batch_norm
from psan_flwr import PSANError
from tests.support.guides import blocks
from tests.support.optional import importable
from tests.support.runs import config

MODULE, ONNX, ARRAYS, PARTITIONS, TENSORBOARD = blocks("docs/pytorch.md", "python")


def test_the_default_network_has_ordinary_layers_and_gives_predicts_probabilities(model, toy_data):
    module, heard, capture = model.to_torch(), [], toy_data / "rx4/push-0.dat"
    layers = [each for each in module.modules() if list(each.parameters(recurse=False))]
    assert list(map(type, layers)) == [nn.Conv1d, nn.Conv1d, nn.Linear]
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: heard.append(layer))
    found = module(torch.tensor(model.features(capture))[None]).softmax(dim=1)[0]
    assert heard == layers
    assert found.tolist() == pytest.approx(
        [*model.predict(capture).probabilities.values()], abs=1e-5
    )


@pytest.mark.parametrize("network", [None, batch_norm.build])
def test_onnx_runtime_gives_the_probabilities_of_psan_predict(network, toy_data, psan):
    model = psan_flwr.run(**config(toy_data, "run", num_server_rounds=1), network=network).models[
        "rx4"
    ]
    flags = ("--network", "networks.batch_norm:build") if network else ()
    path, captures = "run/models/rx4.safetensors", sorted(toy_data.glob("rx4/*-0.dat"))
    assert psan("export", path, "model.onnx", *flags)[0] == 0
    assert psan("export", path, path, *flags)[0] == 1
    session = onnxruntime.InferenceSession("model.onnx")
    (found,) = session.run(None, {"features": np.stack(list(map(model.features, captures)))})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    answers = json.loads(psan("predict", "--json", path, *captures, *flags)[1])
    expected = [[answer["probabilities"][name] for name in classes] for answer in answers]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert str(Path(psan_flwr.__file__).parent).encode() not in Path("model.onnx").read_bytes()


def test_the_guides_examples_run(model, toy_data, capsys):
    model.save("hall.safetensors")
    Path("push.dat").write_bytes((toy_data / "rx4/push-0.dat").read_bytes())
    names = {}
    exec(MODULE + ONNX, names)
    assert capsys.readouterr().out.split() == ["push", "push"]
    exec(ARRAYS + TENSORBOARD, names)
    assert names["result"].receivers["accuracy"].mean() > 0.7
    points = EventAccumulator("tensorboard").Reload().Scalars("target/accuracy")
    assert [point.step for point in points] == [10, 20]


@pytest.mark.slow
def test_the_guides_partitioner_gives_each_receiver_its_samples():
    names = {}
    with importable("flwr_datasets"):
        exec(ARRAYS + PARTITIONS, names)
    assert len(names["result"].receivers) == 6
    assert pd.crosstab(names["receiver"], names["y"]).std(axis=None) > 15


def test_data_in_memory_gives_the_models_of_the_same_data_in_a_file():
    rng = np.random.default_rng(0)
    y, receiver = np.arange(120) % 2, np.repeat(list("abcd"), 30)
    x = (y[:, None] + rng.normal(size=(120, 8))).astype(np.float32)
    labels = np.where(receiver == "d", "", y.astype(str))
    np.savez("data.npz", x=x, y=labels, receiver=receiver)
    stored = psan_flwr.run(dataset="arrays", data_dir=".", num_server_rounds=2)
    data = {"x": torch.tensor(x), "y": [c or None for c in labels], "receiver": pd.Series(receiver)}
    given = psan_flwr.run(data=data, num_server_rounds=2)
    assert np.array_equal(given.models["d"].weights, stored.models["d"].weights)
    with pytest.raises(PSANError, match="needs the arrays 'x' and 'y'"):
        psan_flwr.run(data={"x": x})
