"""Our node against a real SuperLink, with faults put between the two."""

import os
import signal
import sqlite3
from threading import Lock, Thread, Timer

import httpx
import psutil
import pytest
from flwr.supernode.fleet_http_client import FleetHttpClient

from psan_flwr.deploy import flower_internals, supernode
from psan_flwr.runs.flwr_command import Control
from tests.support.compose import wait_until
from tests.support.fleet import fleet_in

STEPS = ("first", "second", "die", "third")
BUSY = 'push-object HTTP/1.1" 503'
PROJECT = """
[project]
name = "counting"
version = "1.0.0"
[tool.flwr.app]
publisher = "test"
[tool.flwr.app.components]
serverapp = "counting:server"
clientapp = "counting:client"
"""
APP = """
import os, time
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()

@client.query()
def count(message, context):
    if message.content["step"]["name"] == "die":
        os._exit(1)
    seen = context.state.config_records.get("seen", {"count": 0})
    context.state["seen"] = ConfigRecord({"count": seen["count"] + 1, "pid": os.getpid()})
    return Message(RecordDict({"seen": context.state["seen"]}), reply_to=message)

@server.main()
def main(grid, context):
    (node,) = grid.get_node_ids()
    for step in ("first", "second", "die", "third"):
        content = RecordDict({"step": ConfigRecord({"name": step})})
        sent = list(grid.push_messages([Message(content, node, "query")]))
        while not (replies := list(grid.pull_messages(sent))):
            time.sleep(0.1)
        (reply,) = replies
        said = [reply.error.reason] if reply.has_error() else reply.content["seen"].values()
        print(step, *said)
"""


def failing_once(monkeypatch, name, after_it_took_effect):
    call, failures = getattr(FleetHttpClient, name), []

    def fail(client, request):
        if failures:
            return call(client, request)
        if after_it_took_effect:
            call(client, request)
        failures.append(name)
        raise httpx.HTTPStatusError("locked", request=None, response=httpx.Response(500))

    monkeypatch.setattr(FleetHttpClient, name, fail)
    return failures


def locking_once(monkeypatch, database):
    """Hold the database from the first upload of a part on, for longer than the SuperLink waits."""
    call, locks, first = FleetHttpClient.PushObject, [], Lock()

    def lock(client, request):
        if first.acquire(blocking=False):  # parts go up in several threads
            locks.append(sqlite3.connect(database, timeout=30, check_same_thread=False))
            locks[0].execute("BEGIN IMMEDIATE")
            Timer(flower_internals._BUSY_MILLISECONDS / 1000 + 2, locks[0].close).start()
        return call(client, request)

    monkeypatch.setattr(FleetHttpClient, "PushObject", lock)
    return locks


def test_one_worker_serves_a_run_through_faults_and_then_rests(toy_data, tmp_path, monkeypatch):
    (app := tmp_path / "counting").mkdir()
    (app / "pyproject.toml").write_text(PROJECT)
    (app / "counting.py").write_text(APP)
    failures = [
        failing_once(monkeypatch, "GetFab", False),
        failing_once(monkeypatch, "PushMessages", True),
        failing_once(monkeypatch, "PushObject", False),
        failing_once(monkeypatch, "PushObject", True),
    ]
    printed = []
    with fleet_in(tmp_path, toy_data) as fleet:
        fleet.add("rx0")
        fleet.server.start_server()
        failures.append(locking_once(monkeypatch, fleet.server.volume("state") / "superlink.db"))
        monkeypatch.setenv("FLWR_HOME", fleet.environment["FLWR_HOME"])
        keys, pulse = fleet.machines["rx0"].folder / "keys", tmp_path / "pulse"
        proxy, link = (f"127.0.0.1:{fleet.server.port(port)}" for port in ("8443", "8000"))

        def operate():
            try:
                wait_until(pulse.exists, 60)
                Control.connect(fleet.environment, link, keys / "ca.crt").submit(app, {})
                # Not before the lock is nearly over, which would break the log off with an error.
                wait_until(lambda: BUSY in fleet.server.log("superlink"), 120)
                lines = fleet.server.operate("logs").splitlines()
                printed.extend(line for line in lines if line.startswith(STEPS))
                monkeypatch.setattr(supernode, "_REST_AFTER", 0)
                worker = int(printed[-1].split()[-1])
                wait_until(lambda: not psutil.pid_exists(worker), 30)
                printed.append("rested")
            finally:
                os.kill(os.getpid(), signal.SIGINT)

        Thread(target=operate, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            supernode.SuperNode(proxy, keys / "ca.crt", keys / "node.key", {}, pulse).run()
        assert fleet.status()[0] == {"rx0": "offline"}
        assert BUSY in fleet.server.log("superlink")
        assert "ERROR" not in fleet.server.log("superlink")

    first, second, death, third, rest = (line.split() for line in printed)
    assert [first[1], second[1], third[1]] == ["1", "2", "3"]
    assert first[2] == second[2] != third[2]
    assert "died," in death
    assert rest == ["rested"]
    assert all(failures)
