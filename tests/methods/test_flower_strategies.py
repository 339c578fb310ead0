"""Flower's own strategies and privacy wrappers, as a method's strategy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr import serverapp
from flwr.serverapp import PrivacyConfig, PrivacySpent, strategy

import psan_flwr
from networks import batch_norm
from psan_flwr import Method, PSANError
from psan_flwr.federation.checkpoint import load_checkpoint, save_checkpoint
from psan_flwr.federation.strategy_state import StrategyState
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.network import as_arrays
from psan_flwr.seeds import seeded
from tests.support.optional import importable
from tests.support.runs import config, summary_in

INITIAL = Cnn(3).initial_weights(seeded("model", 0))
BUDGET = {
    "target_delta": 1e-5,
    "population_size": 4,
    "neighboring_relation": serverapp.NeighboringRelation.ADD_OR_REMOVE_ONE,
    "sampling_method": serverapp.SamplingMethod.NO_AMPLIFICATION,
}


def run(data, made, folder="run", rounds=2, on_round=None, **keys):
    keys = config(data, folder, num_server_rounds=rounds, **keys)
    return psan_flwr.run(**keys, on_round=on_round, method=Method(made, name="it"))


@pytest.mark.parametrize("side", ["Client", "Server"])
@pytest.mark.parametrize("kind", ["Fixed", "Adaptive"])
def test_each_privacy_wrapper_clips(side, kind, toy_data):
    wrapper = getattr(strategy, f"DifferentialPrivacy{side}Side{kind}Clipping")
    norm = {"clipping_norm" if kind == "Fixed" else "initial_clipping_norm": 0.01}
    made = wrapper(strategy.FedAvg(), noise_multiplier=0.0, num_sampled_clients=4, **norm)
    change = np.linalg.norm(run(toy_data, made, rounds=1).models["rx0"].weights - INITIAL)
    assert 0.003 < change <= 0.0101


def test_the_noise_does_not_follow_the_seed_and_too_few_replies_are_refused(toy_data):
    made = strategy.DifferentialPrivacyClientSideFixedClipping(strategy.FedAvg(), 1.0, 0.01, 4)
    first, second = (run(toy_data, made, name, 1).models["rx0"].weights for name in "ab")
    assert np.std(first - second) == pytest.approx(np.sqrt(2) * 0.01 / 4, rel=0.05)
    made.num_sampled_clients = 5
    with pytest.raises(PSANError, match="noise is sized for num_sampled_clients=5"):
        run(toy_data, made)
    with pytest.raises(PSANError, match="network that has buffers"):
        run(toy_data, made, "buffers", network=batch_norm.build)


class Counting:
    """An accountant under which each release costs 1."""

    def __init__(self, max_epsilon):
        self.config, self.releases = PrivacyConfig(**BUDGET, max_epsilon=max_epsilon), 0

    def compose(self, event, count=1):
        self.releases += count

    def would_exceed(self, event):
        return self.releases + 1 > self.config.max_epsilon

    def get_privacy_spent(self):
        return PrivacySpent(float(self.releases), 1e-5, self.releases, "counting", None)

    def state_dict(self):
        return {"releases": self.releases}

    def load_state_dict(self, state):
        self.releases = state["releases"]


def flowers(max_epsilon):
    with importable("dp_accounting"):
        return serverapp.RdpAccountant(PrivacyConfig(**BUDGET, max_epsilon=max_epsilon))


@pytest.mark.parametrize(
    ("accountant", "limit", "epsilon"),
    # Two Gaussian releases with a multiplier of 1 cost about 7.1, and three 9.0.
    [(Counting, 2.5, 2.0), pytest.param(flowers, 8.0, 7.08, marks=pytest.mark.slow)],
)
def test_the_budget_holds_across_resumes_and_is_reported(accountant, limit, epsilon, toy_data):
    made = strategy.DifferentialPrivacyServerSideFixedClipping(
        strategy.FedAvg(), 1.0, 0.01, 4, accountant=accountant(limit)
    )

    def stop(report):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(toy_data, made, rounds=4, on_round=stop)
    before = run(toy_data, made, rounds=4, resume=True).models["rx0"].weights
    assert np.array_equal(run(toy_data, made, rounds=6, resume=True).models["rx0"].weights, before)
    spent = {"epsilon": pytest.approx(epsilon, abs=0.01), "delta": 1e-5, "releases": 2}
    assert summary_in(Path("run"))["privacy"] == spent
    assert set(pd.read_csv("run/history.csv").query("stage == 'train'")["round"]) == {1, 2}
    assert f"epsilon={epsilon:.3g}" in Path("run/report.html").read_text()


def test_a_checkpoint_that_kept_no_account_is_charged_for_its_rounds(toy_data):
    accountant = Counting(2.5)
    options = {"noise_multiplier": 1.0, "clipping_norm": 0.01, "num_sampled_clients": 4}
    method = Method(
        strategy.DifferentialPrivacyServerSideFixedClipping,
        options | {"strategy": strategy.FedAvg(), "accountant": accountant},
    )
    psan_flwr.run(**config(toy_data, "run", num_server_rounds=1), method=method)
    path = Path("run/checkpoint.safetensors")
    as_in_format_3 = StrategyState(attributes={"clipping_norm": ["plain", 0.01]})
    save_checkpoint(replace(load_checkpoint(path), strategy_state=as_in_format_3), path)
    psan_flwr.run(**config(toy_data, "run", num_server_rounds=5, resume=True), method=method)
    assert max(each.round for each in load_checkpoint(path).history if each.stage == "train") == 2
    assert (summary_in(Path("run"))["privacy"]["releases"], accountant.releases) == (2, 0)


def test_a_strategy_may_sample_few_and_a_setting_that_cannot_apply_is_refused(toy_data):
    run(toy_data, strategy.FedMedian(fraction_train=0.34), targets="", num_targets=0)
    history = pd.read_csv("run/history.csv").query("stage == 'train'")
    assert set(history.groupby("round").size()) == {2}
    with pytest.raises(PSANError, match="fraction-train needs its class"):
        run(toy_data, strategy.FedMedian(), "refused", fraction_train=0.4)


def test_qfedavg_learns_and_a_run_without_any_aggregation_fails(toy_data):
    learned = run(toy_data, strategy.QFedAvg(client_learning_rate=0.05, q=0.001), rounds=12)
    assert learned.receivers["accuracy"].mean() > 0.7
    with pytest.raises(PSANError, match="Bulyan aggregated nothing in any round"):
        run(toy_data, strategy.Bulyan(num_malicious_nodes=2), "bulyan")


@pytest.mark.parametrize("made", [strategy.FedAvgM(server_momentum=0.9), strategy.FedYogi(eta=0.3)])
def test_a_server_optimiser_leaves_batch_norms_variances_positive(made, toy_data):
    model = run(toy_data, made, rounds=10, network=batch_norm.build).models["rx0"]
    assert as_arrays(model.weights, model.network.shapes)["1.running_var"].min() > 0


def test_fedbn_keeps_a_subclass_local_and_gives_targets_the_sources_mean(toy_data):
    class Normalisation(torch.nn.BatchNorm1d):
        pass

    def build(classes):
        nn = torch.nn
        return nn.Sequential(
            nn.Flatten(), nn.Linear(1024, 4), Normalisation(4), nn.Linear(4, classes)
        )

    keys = config(toy_data, "run", num_server_rounds=3, labels_per_class=2)
    models = psan_flwr.run(**keys, method="fedbn", network=build).models
    scales = np.array([as_arrays(m.weights, m.network.shapes)["2.weight"] for m in models.values()])
    assert np.ptp(scales[:4], axis=0).min() > 1e-4
    counts = [(pd.read_csv(f"run/captures/rx{n}.csv")["use"] == "trained").sum() for n in range(4)]
    np.testing.assert_allclose(scales[4], np.average(scales[:4], 0, counts), atol=1e-5)
