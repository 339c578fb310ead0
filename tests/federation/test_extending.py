"""The strategy, as a developer wraps, subclasses and watches it."""

import time
from threading import Event

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping

from psan_flwr import PSAN, Candidate, FederationError, Profile, add_handlers
from psan_flwr.federation import exchange
from tests.support.runs import flipped
from tests.support.toy_app import Toy, UnrulyGrid, record, reply, two_groups, vector


def start(strategy, toy=None, rounds=6, **options):
    return strategy.start((toy or two_groups()).grid(), record([0, 0, 0]), rounds, **options)


def test_a_wrapper_that_would_drop_its_noise_is_refused():
    private = DifferentialPrivacyServerSideFixedClipping(PSAN(), 1.0, 1.0, 6)
    with pytest.raises(FederationError, match="put LocalDpMod on the train handler"):
        start(private)


@pytest.mark.parametrize("warmup", [0, 1])
def test_arrays_from_an_overridden_aggregate_train_count_and_metrics_may_be_none(warmup):
    class Shifting(PSAN):
        def aggregate_train(self, server_round, replies):
            arrays, _ = super().aggregate_train(server_round, replies)
            return record(vector(arrays) + 100 * (server_round == 6)), None

    plain, shifted = start(PSAN(warmup=warmup)), start(Shifting(warmup=warmup))
    for name, model in plain.models.items():
        assert vector(shifted.models[name]) == pytest.approx(vector(model) + 100)


def test_rebuilt_messages_keep_their_replies_and_every_evaluation_is_configured():
    evaluated = []

    class Rebuilding(PSAN):
        def configure_train(self, *arguments):
            sent = super().configure_train(*arguments)
            return [Message(m.content, m.metadata.dst_node_id, "train") for m in sent]

        def configure_evaluate(self, server_round, *arguments):
            evaluated.append(server_round)
            return super().configure_evaluate(server_round, *arguments)

    assert start(Rebuilding(evaluate_every=4)).history == start(PSAN(evaluate_every=4)).history
    assert evaluated == [4, 6]


def test_a_metric_is_averaged_over_those_who_report_it_and_an_aggregators_error_is_raised():
    toy = Toy({name: [0, 0, 0] for name in "abc"})
    toy.misbehave = lambda name, m: name == "a" and reply(m, record([0, 0, 0]), acc=0.9)
    assert start(PSAN(), toy, 1).train_metrics_clientapp[1]["acc"] == pytest.approx(0.9)
    with pytest.raises(ZeroDivisionError):
        start(PSAN(train_metrics_aggr_fn=lambda *_: 1 / 0), toy)


def test_the_hook_sees_every_round_with_names_and_roles():
    toy, seen = two_groups(), []
    toy.profiles["ta0"] = Profile("ta0", "target", toy.optima["sb1"])  # and so gets a poor model
    start(PSAN(on_round=seen.append), toy)
    assert [each.round for each in seen] == [1, 2, 3, 4, 5, 6]
    losses = {
        (r.client, r.role): r.metrics["loss"] for r in seen[-1].reports if "loss" in r.metrics
    }
    assert max(losses, key=losses.get) == ("ta0", "target")
    assert seen[-1].evaluate["target"]["loss"] > 3 * seen[-1].evaluate["source"]["loss"]


def test_sampled_sources_take_turns_and_those_left_out_are_named(caplog):
    toy = Toy({f"s{number}": [number, 0, 0] for number in range(7)})
    assert not start(PSAN(fraction_train=0.3), toy, 12).untrained
    left_out = start(PSAN(fraction_train=0.3), toy, 6).untrained
    assert len(left_out) == 3
    assert f"{', '.join(left_out)} never trained after the warm-up" in caplog.text


def test_no_list_in_the_train_config_is_shared():
    config, lengths = ConfigRecord({"steps": [1]}), []

    def grow(name, message):
        lengths.append(len(message.content["config"]["steps"]))
        message.content["config"]["steps"].append(2)

    start(PSAN(), two_groups(misbehave=grow), train_config=config)
    assert set(lengths) == {1}
    assert config["steps"] == [1]


def test_the_query_config_reaches_the_callbacks_under_the_apps_key():
    app, seen = ClientApp(), []
    app.train()(lambda message, context: reply(message, message.content["arrays"]))

    def describe(context):
        seen.append(context.state["psan-query-config"]["size"])
        return Profile(str(context.node_id), "source", [1.0])

    add_handlers(app, describe=describe)
    grid, config = UnrulyGrid(app, {2: {}, 3: {}}), ConfigRecord({"size": 7})
    PSAN(query_config=config, configrecord_key="options").start(grid, record([0]), 1)
    assert seen == [7, 7]
    assert list(grid.carried[0].content) == ["options"]


def test_a_reply_beyond_half_precision_sits_out(caplog):
    toy = two_groups(misbehave=lambda name, m: name == "sa1" and reply(m, record([1e5, 0, 0])))
    result = PSAN().start(toy.grid(), ArrayRecord({"w": Array(np.zeros(3, np.float16))}), 3)
    assert "sa1 sent 'w' with values beyond float16's range" in caplog.text
    assert all(np.isfinite(vector(model)).all() for model in result.models.values())


def test_initial_arrays_that_are_not_finite_are_named():
    with pytest.raises(FederationError, match=r"initial arrays can't be used.*not finite"):
        PSAN().start(two_groups().grid(), record([np.nan, 0, 0]))


def test_a_finished_checkpoint_takes_more_rounds_but_no_new_key_or_flipped_bit(tmp_path):
    def resume(rounds, **options):
        return start(PSAN(warmup=0, checkpoint=tmp_path / "state"), None, rounds, **options)

    resume(3)
    with pytest.raises(FederationError, match=r"'lr'\] was None and is now '0.1'"):
        resume(3, train_config=ConfigRecord({"lr": 0.1}))
    assert resume(6).models == start(PSAN(warmup=0)).models
    (tmp_path / "state").write_bytes(flipped((tmp_path / "state").read_bytes()))
    with pytest.raises(FederationError, match="doesn't match its checksum"):
        resume(6)


def test_a_subclass_can_offer_candidates_of_its_own():
    class Farthest(PSAN):
        share = 1.0

        def candidates(self, target, offers, can_pick):
            distances = offers.distances(target.vector)
            return [Candidate("farthest", {max(distances, key=distances.get): self.share})]

    result = start(Farthest(warmup=0))
    assert result.choices == {"ta0": "farthest", "tb0": "farthest"}
    assert result.models["ta0"] in [result.models[f"sb{number}"] for number in (1, 2, 3)]
    Farthest.share = 2.0
    with pytest.raises(FederationError, match="sum to 1"):
        start(Farthest(warmup=0))


def test_a_pull_that_blocks_holds_up_no_other_reply(monkeypatch):
    monkeypatch.setattr(exchange, "_PATIENCE", 0.02)
    grid, release = two_groups().grid(), Event()
    pull, late = grid.pull_messages, iter([True])

    def pull_slowly(ids):
        if next(late, False):  # no deployed node replies at once
            time.sleep(0.03)
            return []
        if "0" in ids:
            release.wait(60)
        return pull(ids)

    grid.pull_messages = pull_slowly
    sent = {n: Message(RecordDict(), n, "query.psan_describe") for n in grid.get_node_ids()}
    answers, problems = exchange.ask(grid, sent, 1.0, list)
    release.set()
    assert (len(answers), problems) == (7, {10: "did not reply within 1 s"})
