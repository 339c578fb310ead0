import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord
from flwr.clientapp import ClientApp

from psan_flwr import PSAN, FederationError, Profile, add_handlers
from tests.support.toy_app import UnrulyGrid, reply


def layout(arrays):
    return [(name, tuple(array.shape), array.dtype) for name, array in arrays.items()]


def grid_of(change):
    """Three sources and a target, whose training is `change(name, array, node)`."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        arrays = message.content["arrays"].items()
        changed = {name: change(name, array.numpy(), context.node_id) for name, array in arrays}
        return reply(message, ArrayRecord({n: Array(np.asarray(a)) for n, a in changed.items()}))

    def describe(context):
        role = "target" if context.node_id == 5 else "source"
        return Profile(f"c{context.node_id}", role, [context.node_id, 1])

    add_handlers(app, describe=describe)
    return UnrulyGrid(app, {node: {} for node in (2, 3, 4, 5)})


def batch_norm():
    return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))


MODELS = {
    "batch norm": lambda: ArrayRecord(batch_norm().state_dict()),
    "half precision": lambda: ArrayRecord(batch_norm().half().state_dict()),
    "numpy": lambda: ArrayRecord(
        [np.ones((2, 3)), np.zeros(0), np.array([1 + 2j]), np.arange(3, dtype=np.uint8)] * 3
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_names_shapes_types_and_order_are_kept_on_the_wire(kind):
    initial, grid = MODELS[kind](), grid_of(lambda name, array, node: array + array.dtype.type(1))
    result = PSAN(fraction_evaluate=0).start(grid, initial, 6)
    carried = [a for message in grid.carried for a in message.content.array_records.values()]
    assert len(carried) > 36
    for arrays in [*carried, result.arrays, *result.models.values()]:
        assert layout(arrays) == layout(initial)
    delivered = grid.contexts[5].state["psan-model"]
    for name, array in initial.items():
        assert delivered[name].numpy() == pytest.approx(array.numpy() + 6, abs=0.02)


@pytest.mark.parametrize(("excluded", "nearest"), [((), "c4"), (["noise*"], "c3")])
def test_excluded_arrays_are_mixed_but_not_compared(excluded, nearest):
    def change(name, array, node):
        return [{"w": {2: 0.0, 3: 1.0, 4: 3.0}, "noise.a": {2: 0.0, 3: 50.0, 4: 1.0}}[name][node]]

    initial = ArrayRecord({name: Array(np.zeros(1)) for name in ("w", "noise.a")})
    grid = grid_of(change)
    strategy = PSAN(warmup=0, exclude_from_distance=excluded, fraction_evaluate=0)
    peers = strategy.start(grid, initial, 2).mixing_weights["c2"]
    assert max(("c3", "c4"), key=peers.get) == nearest
    to_c2 = [m for m in grid.carried if m.metadata.dst_node_id == 2]
    assert to_c2[2].content["arrays"]["noise.a"].numpy() > 0


def test_a_pattern_that_matches_no_array_is_refused():
    with pytest.raises(FederationError, match=r"'bn\*' matches none of the arrays: 0.weight"):
        PSAN(exclude_from_distance=["bn*"]).start(grid_of(None), MODELS["batch norm"]())
