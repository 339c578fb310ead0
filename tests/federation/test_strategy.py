import inspect

import numpy as np
import pytest
from flwr.app import ConfigRecord, MetricRecord
from flwr.clientapp.mod import LocalDpMod, arrays_size_mod
from flwr.serverapp.strategy import FedAvg, Result
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

from psan_flwr import PSAN, Profile
from tests.support.toy_app import Toy, record, reply, two_groups, vector


def start(toy, rounds=9, **options):
    return PSAN(**options).start(toy.grid(), record([0, 0, 0]), rounds)


def test_start_keeps_flowers_signature():
    ours, flowers = (inspect.signature(kind.start).parameters for kind in (PSAN, FedAvg))
    assert [(p.name, p.default) for p in ours.values()] == [
        (p.name, p.default) for p in flowers.values()
    ]


def test_the_result_has_flowers_fields_and_every_model():
    toy = two_groups()
    result = PSAN().start(
        toy.grid(),
        record([0, 0, 0]),
        3,
        evaluate_fn=lambda number, arrays: MetricRecord({"x": float(vector(arrays)[0])}),
    )
    assert isinstance(result, Result)
    assert list(result.evaluate_metrics_serverapp) == [0, 1, 2, 3]
    assert list(result.evaluate_metrics_clientapp) == [1, 2, 3]
    assert result.models.keys() == toy.received.keys() == toy.optima.keys()
    assert not result.undelivered
    for target, shares in result.transfer_weights.items():
        mixture = sum(share * vector(result.models[source]) for source, share in shares.items())
        assert toy.received[target] == pytest.approx(mixture)
    assert list(result.transfer_weights) == ["ta0", "tb0"]


def test_the_warm_up_equals_flowers_fedavg():
    toy = Toy({"a": [1, 2, 3], "b": [0, -4, 2], "c": [5, 5, 5]})
    toy.misbehave = lambda name, message: (
        name == "c" and reply(message, record([1, 1, 1]), **{"num-examples": 7})
    )
    stock = FedAvg().start(toy.grid(), record([0, 0, 0]), 4)
    assert vector(start(toy, 4, warmup=1).arrays) == pytest.approx(vector(stock.arrays))


def test_rounds_settle_near_the_minimum_of_eq_7():
    """Theorem 1, with gamma = alpha lambda / (2 eta steps)."""
    optima = np.random.default_rng(0).normal(size=(4, 3))
    sigma, step, rate, steps = 6.0, 0.03, 0.01, 2
    gamma = step / (2 * rate * steps)

    def objective(flat):
        models = flat.reshape(optima.shape)
        penalty = 2 * (1 - np.exp(-pdist(models, "sqeuclidean") / sigma)).sum()  # each pair twice
        return ((models - optima) ** 2).sum() / 2 + gamma * penalty

    best = minimize(objective, np.zeros(optima.size)).x.reshape(optima.shape)
    toy = Toy({f"s{k}": optimum for k, optimum in enumerate(optima)}, rate, steps)
    result = start(toy, 400, warmup=0, sigma=sigma, step=step, evaluate_every=0)
    settled = np.array([vector(model) for model in result.models.values()])
    assert np.linalg.norm(settled - best) < 0.03 * np.linalg.norm(optima - best)


@pytest.mark.parametrize(("step", "spreads"), [(None, True), (0, False)])
def test_one_sources_data_reaches_another_only_through_mixing(step, spreads):
    moved = two_groups()
    moved.optima["sa1"] += 0.5
    before, after = (start(toy, warmup=0, step=step).models["sa2"] for toy in (two_groups(), moved))
    assert (np.abs(vector(before) - vector(after)).max() > 1e-4) == spreads


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_a_target_draws_on_its_own_group(distance):
    result = start(two_groups(), distance=distance)
    for target, shares in result.transfer_weights.items():
        assert sum(share for source, share in shares.items() if source[1] == target[1]) > 0.95


def test_node_ids_and_their_order_change_no_bit():
    backwards = two_groups()
    backwards.optima = dict(reversed(backwards.optima.items()))
    ours = start(two_groups(), fraction_train=0.5)
    theirs = PSAN(fraction_train=0.5).start(backwards.grid(500), record([0, 0, 0]), 9)
    for name, model in ours.models.items():
        assert vector(model).tobytes() == vector(theirs.models[name]).tobytes()


def test_a_target_that_picks_gets_the_candidate_it_chose():
    toy = two_groups(picks=True)
    toy.optima["tb0"] = np.zeros(3)  # between the groups, though its vector says otherwise
    toy.profiles["tb0"] = Profile("tb0", "target", toy.optima["sb1"])
    result = start(toy)
    assert result.choices["ta0"].startswith("width")
    assert result.choices["tb0"] in ("shared", "mean")


def test_a_target_that_does_not_pick_is_sent_one_model():
    grid = two_groups().grid()
    result = PSAN().start(grid, record([0, 0, 0]), 3)
    assert set(result.choices.values()) == {"width 0.5"}
    assert max(len(message.content.array_records) for message in grid.carried) == 1


def test_with_no_targets_it_personalises():
    toy = two_groups()
    del toy.optima["ta0"], toy.optima["tb0"]
    personal, shared = (start(toy, warmup=warmup) for warmup in (0.5, 1))
    assert not personal.transfer_weights
    losses = [result.evaluate_metrics_clientapp[9]["loss"] for result in (personal, shared)]
    assert losses[0] < 0.05 * losses[1]


def test_sampling_trains_a_changing_share_of_the_sources():
    result = start(two_groups(), 12, fraction_train=0.5, fraction_evaluate=0.5)
    trained = [
        {r.client for r in result.history if (r.round, r.stage) == (number, "train")}
        for number in range(1, 13)
    ]
    assert {len(names) for names in trained} == {3}
    assert len(set().union(*trained)) == 6
    assert sum((r.round, r.stage) == (1, "evaluate") for r in result.history) == 4


def test_flowers_client_mods_apply():
    private = two_groups(mods=[arrays_size_mod, LocalDpMod(0.01, 1e-6, 1.0, 0.1)])
    result = start(private, 4, warmup=0)
    assert 0.02 < np.linalg.norm(vector(result.models["sa1"])) < 0.041  # four clipped updates


def test_record_keys_and_the_train_config_are_the_apps_own():
    grid = two_groups().grid()
    PSAN(configrecord_key="options").start(grid, record([0, 0, 0]), 1, 5, ConfigRecord({"lr": 0.1}))
    sent = next(m for m in grid.carried if m.metadata.message_type == "train")
    assert dict(sent.content["options"]) == {"lr": 0.1, "server-round": 1, "client-name": "sa1"}


def test_too_large_a_step_is_warned_of_once(caplog):
    start(two_groups(), warmup=0, sigma=100, step=1e4)
    assert caplog.text.count("scaled down") == 1


@pytest.mark.parametrize(
    "option",
    [{"distance": "l1"}, {"warmup": 2}, {"sigma": 0}, {"exclude_from_distance": "w"}],
)
def test_a_bad_argument_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        PSAN(**option)
