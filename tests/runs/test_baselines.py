import numpy as np
import pytest
import torch

from psan_flwr import PSANError
from psan_flwr.app.handshake import check_deployable
from psan_flwr.app.settings import parse_settings
from psan_flwr.model.examples import Examples
from psan_flwr.seeds import seeded
from psan_flwr.training import sgd as training
from tests.support.receivers import receiver_at
from tests.support.runs import assert_same_models, models_in, run, summary_in

SOURCES = ["rx0", "rx1", "rx2", "rx3"]


def test_fedprox_without_its_term_is_fedavg(toy_data):
    fedavg = run(toy_data, "fedavg", method="fedavg")
    assert_same_models(run(toy_data, "zero", method="fedprox", proximal_mu=0.0), fedavg)
    with pytest.raises(AssertionError):
        assert_same_models(run(toy_data, "some", method="fedprox"), fedavg, 1e-5)


def test_finetuning_is_fedavg_and_then_each_source_alone(toy_data):
    tuned = models_in(run(toy_data, "tuned", method="fedavg-finetune") / "models")
    shared = models_in(run(toy_data, "fedavg", method="fedavg", num_server_rounds=6) / "models")
    assert np.array_equal(tuned["rx4"], shared["rx4"])
    source, weights = receiver_at(toy_data, "rx1"), shared["rx1"]
    for number in (7, 8, 9):
        weights = source.train(weights, number).weights
    np.testing.assert_allclose(tuned["rx1"], weights, atol=1e-4)


def test_central_is_plain_sgd_on_the_pooled_labels_and_is_never_deployed(toy_data):
    central = models_in(run(toy_data, "central", method="central", num_server_rounds=2) / "models")
    sources = [receiver_at(toy_data, name) for name in SOURCES]
    pooled, task = Examples.joined([source.examples for source in sources]), sources[0].task
    weights, cpu = task.network.initial_weights(seeded("model", 0))[None], torch.device("cpu")
    for number in (1, 2):
        generators = [seeded("train", 0, "rx0", number)]
        weights, _ = training.train(task.network, weights, [pooled], generators, task.sgd, cpu)
    assert len(pooled) > 30
    for model in central.values():
        np.testing.assert_allclose(model, weights[0], atol=1e-5)
    with pytest.raises(PSANError, match="pools the labelled captures"):
        check_deployable(parse_settings({"method": "central"}))


@pytest.mark.parametrize(("group", "count"), [("room", 6), ("position", 2)])
def test_a_whole_room_or_position_is_held_out(group, count):
    few = {"simulation_rooms": 2, "users": "1,5", "gestures": "clap,slide", "test_fraction": 0.0}
    keys = {"dataset": "simulated", "targets": "", "num_server_rounds": 1, "semantic_captures": 1}
    folder = run("", "run", hold_out=group, labels_per_class=1, **few, **keys)
    targets = summary_in(folder)["plan"]["targets"]
    assert len(targets) == count
    assert len({name.split("-")[group == "position"] for name in targets}) == 1
