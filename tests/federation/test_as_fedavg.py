"""The strategy accepts what Flower's FedAvg accepts, and gives the same in its warm-up."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAdam, FedAvg

from psan_flwr import PSAN, Profile, PSANError, add_handlers, simulate
from tests.support.toy_app import record, reply, two_groups, vector

MASKS = [-np.inf, np.finfo(np.float32).min, -1e9]


def result_of(strategy, initial, train, nodes=4, rounds=3, evaluate=lambda node: {}):
    client, server, results = ClientApp(), ServerApp(), []

    @client.train()
    def _train(message, context):
        return train(message, context.node_config["partition-id"])

    @client.evaluate()
    def _evaluate(message, context):
        return reply(message, **evaluate(context.node_config["partition-id"]))

    add_handlers(client, describe=lambda c: Profile(str(c.node_id), "source", [c.node_id, 1]))
    server.main()(lambda grid, _: results.append(strategy.start(grid, initial, rounds)))
    simulate(server, client, nodes)
    return results[0]


def random_app(seed):
    rng, arrays = np.random.default_rng(seed), {}
    for name in "abcd"[: rng.integers(1, 5)]:
        shape = tuple(rng.integers(0 if name == "d" else 1, 4, rng.integers(0, 3)))
        dtype = rng.choice(["float32", "float64", "float16", "int64", "uint8", "bool", "complex64"])
        arrays[name] = np.asarray(rng.integers(0, 3, shape)).astype(dtype)
    arrays["mask"] = np.triu(np.full((3, 3), rng.choice(MASKS), np.float32), 1)
    arrays["turned"] = rng.normal(size=(2, 3)).T
    keys = {"weighted_by_key": "n", "arrayrecord_key": "model"} if seed % 2 else {}
    odd = [np.nan, np.inf, 1, [0.5, 2.0]][rng.integers(4)]

    def train(message, node):
        (given,) = message.content.array_records.values()
        moved = {n: a.numpy() if n == "mask" else a.numpy() / 2 + node for n, a in given.items()}
        model = ArrayRecord({name: Array(np.asarray(each)) for name, each in moved.items()})
        figures = {
            keys.get("weighted_by_key", "num-examples"): node + 0.5,
            "loss": node,
            "odd": odd,
        }
        return Message(RecordDict({"w": model, "m": MetricRecord(figures)}), reply_to=message)

    initial = ArrayRecord({name: Array(each) for name, each in arrays.items()})
    return initial, train, keys | {"fraction_evaluate": 0.0}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Flower's own sums overflow
@pytest.mark.parametrize("seed", range(25))
def test_the_warm_up_equals_fedavg_over_types_masks_metrics_and_options(seed):
    initial, train, options = random_app(seed)
    stock = result_of(FedAvg(**options), initial, train)
    ours = result_of(PSAN(warmup=1, **options), initial, train)
    assert list(ours.arrays) == list(stock.arrays)
    assert ours.arrays["mask"] == initial["mask"]
    for name in stock.arrays.keys() - {"mask"}:
        np.testing.assert_allclose(ours.arrays[name].numpy(), stock.arrays[name].numpy(), rtol=4e-3)
    for key, value in stock.train_metrics_clientapp[3].items():
        np.testing.assert_allclose(ours.train_metrics_clientapp[3][key], value)


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_stays_through_mixing_and_a_checkpoint(mask, tmp_path):
    def train(message, node):
        message.content["arrays"]["w"] = Array(np.full(2, float(node)))
        return reply(message, message.content["arrays"])

    initial = ArrayRecord({"w": Array(np.zeros(2)), "mask": Array(np.array([0, mask], np.float32))})
    for rounds in (3, 5):
        result = result_of(PSAN(checkpoint=tmp_path / "state"), initial, train, rounds=rounds)
        assert [model["mask"] for model in result.models.values()] == [initial["mask"]] * 4


def add_one(message, node):
    message.content["arrays"] = record(vector(message.content["arrays"]) + 1)
    return reply(message, message.content["arrays"])


@pytest.mark.parametrize("strategy", [FedAvg, PSAN])
def test_under_simulate_each_client_has_its_own_copy(strategy):
    assert vector(result_of(strategy(), record([0]), add_one, 3, 1).arrays) == pytest.approx([1])


def test_under_simulate_an_error_has_its_traceback(caplog):
    result_of(PSAN(), record([0]), lambda m, node: add_one(m, node) if node else {}["k"])
    assert "failed: KeyError('k')" in caplog.text
    assert f'File "{__file__}"' in caplog.text


def test_a_metric_that_is_nan_takes_no_other_with_it():
    def figures(node):
        return {"accuracy": 0.3, "auc": np.nan} if node < 3 else {"accuracy": 0.9, "auc": 0.8}

    def train(message, node):
        return reply(message, record([node]), **figures(node))

    result = result_of(PSAN(warmup=1), record([0]), train, 6, 1, figures)
    assert vector(result.arrays) == pytest.approx([2.5])
    assert dict(result.evaluate_metrics_clientapp[1]) == pytest.approx(
        {"accuracy": 0.6, "auc": 0.8}
    )


def test_it_can_only_evaluate_or_start_from_the_clients_arrays():
    idle = result_of(PSAN(fraction_train=0.0), record([7]), None, evaluate=lambda _: {"x": 1})
    assert (vector(idle.arrays), list(idle.evaluate_metrics_clientapp)) == ([7], [1, 2, 3])
    begun = result_of(PSAN(warmup=1), ArrayRecord(), lambda m, node: reply(m, record([node])))
    assert vector(begun.arrays) == pytest.approx([1.5])


def test_clients_may_return_only_their_shared_layers(tmp_path):
    initial = ArrayRecord({"head": Array(np.ones(2)), "w": Array(np.zeros(1))})
    stock = result_of(FedAvg(), initial, lambda message, node: reply(message, record([node])))
    for rounds in (2, 3):
        ours = PSAN(warmup=1, checkpoint=tmp_path / "state")
        found = result_of(ours, initial, lambda m, node: reply(m, record([node])), rounds=rounds)
        assert found.arrays == stock.arrays


def test_another_strategy_as_a_parent_works_or_is_refused():
    class Idle(PSAN, FedAdam):
        pass

    class Both(FedAdam, PSAN):
        pass

    with pytest.raises(PSANError, match=r"Put it first: class Idle\(FedAdam, PSAN\)"):
        Idle()
    plain, adam = (each().start(two_groups().grid(), record([0, 0, 0]), 3) for each in (PSAN, Both))
    assert not np.allclose(vector(plain.arrays), vector(adam.arrays), atol=0.05)


def test_the_results_arrays_are_fedavgs_and_not_the_mean_of_personal_models():
    personal = PSAN(warmup=0.5).start(two_groups().grid(), record([0, 0, 0]), 4)
    shared = PSAN(warmup=1).start(two_groups().grid(), record([0, 0, 0]), 2)
    assert personal.arrays == shared.arrays
