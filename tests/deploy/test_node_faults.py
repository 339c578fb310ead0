"""A node and its SuperLink, under faults that once passed in silence."""

import logging
from threading import Thread

import pytest
import yaml
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.common import serde
from flwr.common.constant import NOOP_FLWR_AID
from flwr.proto import fleet_pb2, node_pb2
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import NOOP_FEDERATION_ID
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.servicer.fleet import fleet_handlers

from psan_flwr.deploy import flower_internals, supernode
from psan_flwr.deploy.folders import write_deployment
from psan_flwr.deploy.worker import Worker
from tests.deploy.test_supernode import APP, PROJECT
from tests.support.compose import wait_until


@pytest.fixture
def worker(tmp_path, monkeypatch):
    (app := tmp_path / "counting").mkdir()
    (app / "pyproject.toml").write_text(PROJECT)
    (app / "counting.py").write_text(APP.replace("os._exit(1)", "time.sleep(3600)"))
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "state/flwr"))
    context = serde.context_to_proto(Context(1, 7, {}, RecordDict(), {})).SerializeToString()
    yield (worker := Worker(1, build_fab_from_disk(app), context))
    worker.rest()


def step(name, node=7, run=1, ttl=120):
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run, 1
    message = Message(RecordDict({"step": ConfigRecord({"name": name})}), node, "query", ttl=ttl)
    message.metadata.__dict__["_message_id"] = message.object_id
    return message


def test_an_app_that_hangs_is_replaced_when_its_message_expires(worker):
    first = worker.answer(step("first")).content["seen"]
    assert "did not answer within 1 s" in worker.answer(step("die", ttl=1)).error.reason
    second = worker.answer(step("second")).content["seen"]
    assert (second["count"], second["pid"] != first["pid"]) == (2, True)


def test_a_state_folder_that_cannot_be_written_is_named(worker, tmp_path):
    (tmp_path / "state").touch()
    reason = worker.answer(step("first")).error.reason
    assert ("state/flwr" in reason, "memory" in reason) == (True, False)


def test_the_heartbeat_goes_on_if_the_pulse_cannot_be_written(tmp_path, monkeypatch, caplog):
    _, receiver = write_deployment(tmp_path / "d", "127.0.0.1", ["rx0"], None)
    keys, beats = receiver / "keys", []
    node = supernode.SuperNode("127.0.0.1:1", keys / "ca.crt", keys / "node.key", {}, keys / "x/y")
    monkeypatch.setattr(supernode, "_BEAT_EVERY", 0.01)
    monkeypatch.setattr(node._fleet, "beat", lambda: beats.append(True))
    node._is_in.set()
    Thread(target=node._beat, daemon=True).start()
    wait_until(lambda: len(beats) > 3, 10)
    node._is_in.clear()
    assert caplog.text.count("x/y can't be written") == 1


def test_the_listener_may_open_no_console(tmp_path):
    _, receiver = write_deployment(tmp_path / "d", "127.0.0.1", ["rx0"], None)
    listen = yaml.safe_load((receiver / "docker-compose.yml").read_text())["services"]["listen"]
    minors = [rule[4:-3] for rule in listen["device_cgroup_rules"] if rule.startswith("c 4:")]
    assert min(map(int, minors)) == 64


def test_a_message_is_not_lost_if_the_database_fails_half_way(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.ERROR)
    database = str(tmp_path / "link.db")
    stores = ObjectStoreFactory(database)
    state = LinkStateFactory(database, NoOpFederationManager(), stores).state()
    node = state.create_node(NOOP_FLWR_AID, "owner", b"key", 30)
    state.activate_node(node, 30)
    run = state.create_run(
        "", "", "", {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, "flwr-serverapp"
    )
    message = step("first", node, run)
    stores.store().preregister(run, get_object_tree(message))
    assert state.store_message_ins(message)
    pull = flower_internals.in_one_transaction(fleet_handlers.pull_messages)
    request = fleet_pb2.PullMessagesRequest(node=node_pb2.Node(node_id=node))
    with monkeypatch.context() as patch:
        patch.setattr(state, "store_traffic", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pull(request, state, stores.store())
    assert [len(pull(request, state, stores.store()).messages_list) for _ in range(2)] == [1, 0]
