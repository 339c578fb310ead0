from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

import psan_flwr
from psan_flwr import PSAN, Method, PSANError
from tests.support.guides import blocks
from tests.support.runs import config, run, summary_in

(MINE,) = blocks("docs/studies.md", "python")


def weights(data, folder, **keys):
    return psan_flwr.run(**config(data, folder, num_server_rounds=2), **keys).models["rx0"].weights


def test_the_guides_method_decides_what_targets_get_and_is_named_to_be_served(toy_data, own_file):
    assert len(MINE.splitlines()) < 30
    own_file("my_method", MINE)
    folder = run(toy_data, "run", method="my_method:METHOD")
    assert summary_in(folder)["choices"] == {"rx4": "two", "rx5": "two"}
    shares = pd.read_csv(folder / "transfer.csv").query("target == 'rx4' and weight > 0")
    assert list(shares["source"]) == ["rx0", "rx2"]  # which see the same shifts
    with pytest.raises(PSANError, match="never decides what is imported"):
        run(toy_data, "late", from_run="run")


def test_a_loss_an_optimizer_and_the_settings_for_them_agree(toy_data):
    def proximal(module, inputs, labels, start):
        pairs = zip(module.parameters(), start, strict=True)
        return functional.cross_entropy(module(inputs), labels) + sum(
            (a - b).square().sum() for a, b in pairs
        )

    own = Method(
        options={"warmup": 1}, loss=proximal, optimizer=lambda p: torch.optim.SGD(p, 0.05, 0.5)
    )
    built_in = weights(toy_data, "a", method="fedprox", proximal_mu=2.0, momentum=0.5)
    np.testing.assert_allclose(weights(toy_data, "b", method=own), built_in, atol=1e-5)
    assert not np.allclose(
        weights(toy_data, "c", method="fedavg", momentum=0.5), built_in, atol=1e-3
    )
    adam = Method(optimizer=torch.optim.Adam)
    assert np.array_equal(
        weights(toy_data, "d", method=adam), weights(toy_data, "e", optimizer="adam")
    )


def test_objects_in_a_parallel_study_each_get_their_own_training(toy_data):
    class Frozen(PSAN):
        def aggregate_train(self, server_round, replies):
            return None, super().aggregate_train(server_round, replies)[1]

    keys, methods = (
        config(toy_data, "study", num_server_rounds=6),
        ["psan", Method(), Method(Frozen)],
    )
    study = psan_flwr.study(**keys, seeds=1, methods=methods, workers=2)
    ours, same, frozen = study.summary["sources"]
    assert ours == same > frozen + 20
    for path in Path("study").glob("runs/*/*"):
        settings = summary_in(path)["settings"]
        assert (settings["output-dir"], settings["from-run"]) == (str(path.absolute()), "")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"keys": {"learning-rate": 1}}, "but not learning-rate"),
        ({"strategy": object}, "a subclass of PSAN"),
        ({"options": {"warm_up": 1}}, "can't take its options.*warm_up"),
        ({"loss": lambda *_: 0.5}, "`loss` failed with TypeError"),
        ({"optimizer": list}, "`optimizer` failed with TypeError"),
    ],
)
def test_a_faulty_method_is_a_message(parts, message, toy_data):
    with pytest.raises(PSANError, match=message):
        weights(toy_data, "run", method=Method(**parts))


def test_fraction_train_samples_the_sources(toy_data):
    history = pd.read_csv(run(toy_data, "run", fraction_train=0.5) / "history.csv")
    assert set(history.query("stage == 'train'")["receivers"]) == {2}
