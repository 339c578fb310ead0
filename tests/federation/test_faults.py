import re
from threading import Timer
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from psan_flwr import PSAN, FederationError, Profile
from tests.support.toy_app import UnrulyGrid, record, reply, two_groups, vector


def start(grid, rounds=6, **options):
    return PSAN(**{"warmup": 0, **options}).start(grid, record([0, 0, 0]), rounds, timeout=0.05)


def rounds_of(result, client):
    return [r.round for r in result.history if (r.client, r.stage) == (client, "train")]


def number(message):
    return message.content["config"].get("server-round")


def crash(message):
    raise RuntimeError("the disk is full")


BAD_REPLIES = {
    "failed: the disk is full": crash,
    "sent a model that is not finite": lambda m: reply(m, record([0, np.nan, 0])),
    "sent 'w' in shape (2,), not (3,)": lambda m: reply(m, record([0, 0])),
    "sent other arrays than it was given: 0, w": lambda m: reply(m, ArrayRecord([np.zeros(3)])),
    "sent 'w' as <U1": lambda m: reply(m, ArrayRecord({"w": Array(np.array(list("abc")))})),
    "sent 0 ArrayRecords": reply,
    "sent weights of up to 1e+06": lambda m: reply(m, record([0, 1e6, 0])),
    "trained on no examples": lambda m: reply(m, record([0, 0, 0]), **{"num-examples": 0}),
}


@pytest.mark.parametrize("cause", BAD_REPLIES)
def test_a_bad_reply_is_named_and_sits_the_round_out(cause, caplog):
    toy = two_groups()
    toy.misbehave = lambda name, m: (name, number(m)) == ("sa2", 3) and BAD_REPLIES[cause](m)
    result = start(toy.grid())
    assert f"Round 3, train: sa2 {cause}" in caplog.text
    assert rounds_of(result, "sa2") == [1, 2, 4, 5, 6]
    assert vector(result.models["sa2"]) == pytest.approx(toy.optima["sa2"], abs=0.2)


def test_a_slow_source_is_named_and_keeps_its_last_model(caplog):
    grid = two_groups().grid()
    grid.is_lost = lambda m: m.metadata.dst_node_id == 10 and number(m) in (3, 4)
    result = start(grid, 4)
    assert "Round 3, train: sa1 did not reply within 0.05 s" in caplog.text
    unbroken = start(two_groups().grid(), 2)
    assert vector(result.models["sa1"]) == pytest.approx(vector(unbroken.models["sa1"]))


def test_a_dead_source_rejoins_by_name_under_a_new_node_id():
    toy = two_groups()
    grid, away = toy.grid(), []

    def come_and_go(name, message):
        if (name, number(message)) == ("sb3", 2):
            away.append(grid.contexts.pop(10))
        if (name, number(message)) == ("sb3", 4):
            grid.contexts[99] = away.pop()

    toy.misbehave = come_and_go
    result = start(grid, evaluate_every=0, step=0)
    assert rounds_of(result, "sa1") == [1, 2, 5, 6]
    assert vector(result.models["sa1"]) == pytest.approx(toy.optima["sa1"] * (1 - 0.5**4))


def test_too_few_good_replies_fail_the_run_and_name_the_rest():
    toy = two_groups(misbehave=lambda name, message: name != "sa1" and crash(message))
    with pytest.raises(FederationError, match="1 good replies and needs 2") as failure:
        start(toy.grid(), min_replies=2)
    assert "sb3 failed: the disk is full" in str(failure.value)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        (Profile("sa1", "source", [1, 2]), "sent a vector of length 2; the others' have length 3"),
        (Profile("sa1", "source", [1, 2, np.nan]), "sent a vector that is not finite"),
        (Profile("sa1", "teacher", [1, 2, 3]), "has the role 'teacher'"),
    ],
)
def test_a_bad_profile_is_named_and_left_out(profile, cause, caplog):
    result = start(two_groups(profiles={"sa1": profile}).grid())
    assert f"sa1 {cause}" in caplog.text
    assert "sa1" not in result.models
    assert len(result.models) == 7


def test_a_name_used_twice_is_refused():
    toy = two_groups(profiles={"sa2": Profile("sa1", "source", [1, 2, 3])})
    with pytest.raises(FederationError, match="'sa1' is used twice, by nodes 10 and 11"):
        start(toy.grid())


def test_a_node_cannot_take_the_name_of_anothers_key(caplog):
    toy = two_groups(profiles={"sa1": Profile("sb1", "source", [1, 2, 3])})
    grid = toy.grid()
    grid.get_nodes = lambda: [
        SimpleNamespace(node_id=node, name=context.node_config["name"])
        for node, context in grid.contexts.items()
    ]
    result = start(grid)
    assert "sa1 claims to be 'sb1', but its key is not registered under that name" in caplog.text
    assert vector(result.models["sb1"]) == pytest.approx(toy.optima["sb1"], abs=0.2)


def test_a_client_without_the_handlers_is_told_what_to_call():
    with pytest.raises(FederationError, match=r"node 7 has no pSAN query handler.*add_handlers"):
        start(UnrulyGrid(ClientApp(), {7: {}, 8: {}}))


def test_the_wait_for_nodes_has_a_limit():
    with pytest.raises(FederationError, match=r"Only 8 of 9 nodes connected.*Present: sa1, sa2"):
        start(two_groups().grid(), min_available_nodes=9)


def test_a_target_that_does_not_confirm_is_listed():
    grid = two_groups().grid()
    grid.is_lost = lambda m: m.metadata.dst_node_id == 13 and "deliver" in m.metadata.message_type
    assert start(grid).undelivered == {"ta0": "did not reply within 0.05 s"}


@pytest.mark.parametrize("name", ["sa1", "ta0"])
def test_a_client_that_is_briefly_away_at_the_end_gets_its_model(name):
    toy = two_groups(picks=True)
    grid = toy.grid()
    node = next(n for n, context in grid.contexts.items() if context.node_config["name"] == name)
    context = grid.contexts[node]

    def leave(report):
        if report.round == 5:
            del grid.contexts[node]
            Timer(0.3, grid.contexts.update, [{node: context}]).start()

    result = start(grid, on_round=leave, rejoin_timeout=60)
    assert not result.undelivered
    assert toy.received[name] == pytest.approx(vector(result.models[name]))


def test_a_reply_that_flower_gives_up_on_is_blamed_for_the_time_that_it_took(caplog):
    lost = Error(ErrorCode.REPLY_MESSAGE_UNAVAILABLE, "expired")
    toy = two_groups(misbehave=lambda name, m: name == "sa1" and Message(lost, reply_to=m))
    PSAN().start(toy.grid(), record([0, 0, 0]), 1, timeout=600)
    assert float(re.search(r"sa1 did not reply within (\S+) s", caplog.text)[1]) < 600
