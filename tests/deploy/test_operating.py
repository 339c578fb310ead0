"""One fleet of real processes, through interruptions, dead nodes and a move to a new server."""

import shutil
import signal
import tarfile

import pandas as pd
import pytest

from psan_flwr.federation.checkpoint import load_checkpoint
from tests.support.compose import wait_until
from tests.support.fleet import SOURCES, fleet_in
from tests.support.runs import assert_same_models, models_in

pytestmark = pytest.mark.slow
NODES = [*SOURCES, "rx4"]

# Makes the node's next reply to a train message hang once it has been announced.
HANG_WHILE_UPLOADING = """
import sys, time
if "--node-config" in sys.argv:
    from flwr.supernode.fleet_http_client import FleetHttpClient as Client
    push = Client.PushMessages
    def announce(self, request):
        response = push(self, request)
        if request.messages_list[0].metadata.message_type == "train":
            print("Hanging while uploading", flush=True)
            time.sleep(999)
        return response
    Client.PushMessages = announce
"""

# Holds back one of the calls by which the node downloads a message, until a file `go` appears.
PAUSE_WHILE_DOWNLOADING = """
import pathlib, sys, time
if "--node-config" in sys.argv:
    from flwr.supernode.fleet_http_client import FleetHttpClient as Client
    call = Client.{call}
    def pause(self, request):
        while not pathlib.Path(__file__).with_name("go").exists():
            print("Paused while downloading", flush=True)
            time.sleep(1)
        return call(self, request)
    Client.{call} = pause
"""


@pytest.fixture(scope="module")
def fleet(toy_data, tmp_path_factory):
    with fleet_in(tmp_path_factory.mktemp("fleet"), toy_data) as fleet:
        fleet.start(*NODES)
        yield fleet


def has_reached(fleet, name, number):
    checkpoint = fleet.server.volume("results") / name / "checkpoint.safetensors"
    return checkpoint.exists() and load_checkpoint(checkpoint).round >= number


def finish(fleet, name, *nodes):
    submit = fleet.server.running["submit"]
    wait_until(lambda: fleet.keep_up(*nodes) or submit.poll() is not None, 900)
    return fleet.finish(name)


def restart_with(hook, fleet, name):
    node = fleet.machines[name]
    (node.volume("hook") / "sitecustomize.py").write_text(hook)
    wait_until(lambda: node.is_healthy("node"))
    node.running["node"].terminate()
    node.running["node"].wait(60)
    node.environment = fleet.environment | {"PYTHONPATH": str(node.volume("hook"))}
    node.start("node")
    node.environment = fleet.environment
    return node


def test_a_node_that_dies_while_uploading_takes_the_blame_alone_and_comes_back(fleet):
    node = restart_with(HANG_WHILE_UPLOADING, fleet, "rx1")
    fleet.submit("hang", num_server_rounds=4, round_timeout=60.0)
    wait_until(lambda: "Hanging while uploading" in node.log("node"))
    node.kill()
    results, log = finish(fleet, "hang", "rx1"), fleet.server.log("submit")
    assert "Round 1, train: rx1 did not reply within 60 s" in log
    assert not any(f"train: {name}" in log for name in ("rx0", "rx2"))
    trained = list(pd.read_csv(results / "history.csv").query("stage == 'train'")["receivers"])
    assert (trained[0], trained[-1]) == (2, 3)
    assert list(models_in(node.volume("models"))) == ["rx1"]


def test_nodes_that_were_downloading_when_a_run_was_stopped_answer_the_next_run(fleet):
    nodes = [
        restart_with(PAUSE_WHILE_DOWNLOADING.format(call=call), fleet, name)
        for name, call in {"rx0": "ConfirmMessageReceived", "rx4": "PullObject"}.items()
    ]
    fleet.submit("stopped")
    wait_until(lambda: all("Paused while downloading" in node.log("node") for node in nodes))
    fleet.server.operate("stop")
    for node in nodes:
        (node.volume("hook") / "go").touch()
    fleet.submit("next", num_server_rounds=1, round_timeout=60.0)
    results = finish(fleet, "next")
    assert "did not reply" not in fleet.server.log("submit")
    assert sorted(models_in(results / "models")) == NODES


def test_ctrl_c_stop_and_a_dead_server_each_leave_a_run_that_resumes(fleet):
    keys, server = {"num_server_rounds": 5, "adapt": True}, fleet.server
    first = fleet.submit("run", **keys)
    wait_until(lambda: has_reached(fleet, "run", 1))
    assert fleet.submit("second").wait(90) == 1
    assert "is still going" in server.log("submit")
    first.send_signal(signal.SIGINT)
    assert first.wait(90) == 130
    assert fleet.status()[1][-1] == "stopped"

    second = fleet.submit("run", resume=True, **keys)
    wait_until(lambda: has_reached(fleet, "run", 2))
    assert "resume=true" in server.operate("stop")
    assert second.wait(90) == 1

    fleet.submit("run", resume=True, **keys)
    wait_until(lambda: has_reached(fleet, "run", 3))
    server.kill("superlink", "submit")
    server.start_server()
    server.operate("stop")
    fleet.submit("run", resume=True, **keys)
    results, unbroken = finish(fleet, "run", *NODES), fleet.simulate(5, adapt=True)
    assert "Resuming after round 3" in server.operate("logs")
    (unbroken / "models/rx5.safetensors").unlink()
    assert_same_models(results, unbroken, tolerance=1e-2)


def test_a_new_server_from_the_backup_serves_a_late_target(fleet, tmp_path):
    old = fleet.server
    if not (old.volume("results") / "run/summary.json").exists():
        fleet.submit("run", num_server_rounds=5, resume=True)
        finish(fleet, "run", *NODES)
    old.operate("revoke", "rx2")
    fleet.add("rx5")
    shutil.copytree(old.volume("results"), old.folder / "outputs")  # `docker compose cp`
    with tarfile.open(tmp_path / "backup.tar", "w") as backup:
        backup.add(old.folder, "restored")
    for machine in fleet.machines.values():
        machine.kill()
    shutil.rmtree(old.scratch)

    with tarfile.open(tmp_path / "backup.tar") as backup:
        backup.extractall(tmp_path, filter="tar")
    fleet.server = fleet.machine(tmp_path / "restored")
    fleet.server.start_server()
    fleet.server.run("restore")
    assert "rx2" not in fleet.status()[0]
    fleet.submit("late", from_run="outputs/run", targets="rx5", adapt=False)
    finish(fleet, "late", "rx5")
    served = models_in(fleet.machines["rx5"].volume("models"))["rx5"]
    assert served == pytest.approx(models_in(fleet.simulate(5) / "models")["rx5"], abs=1e-3)
