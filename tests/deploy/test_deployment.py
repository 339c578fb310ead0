"""Deployments as real processes: SuperLink, nginx and SuperNodes, with TLS and node keys."""

import http.client
import json
import shutil
import ssl
import subprocess
from contextlib import closing

import pandas as pd
import pytest

from psan_flwr.deploy.keys import make_node_key
from psan_flwr.experiment.in_process import run_in_process
from psan_flwr.experiment.local_flower import offline_environment
from psan_flwr.experiment.settings import parse_settings
from psan_flwr.federation.state import load_checkpoint
from tests.support.captures import read_manifest, write_manifest
from tests.support.compose import Machine, wait_until
from tests.support.places import ROOT
from tests.support.runs import as_argument, assert_same_models, edited_copy, models_in

SOURCES = ["rx0", "rx1", "rx2"]


class Fleet:
    """The folders of `psan deploy init`. Receivers beyond the sources have no labels."""

    def __init__(self, root, data, psan, environment):
        self.root, self.psan, self.environment = root, psan, environment
        self.data = edited_copy(
            data,
            root / "all",
            lambda rows: [[p, n, label * (n in SOURCES)] for p, n, label in rows if n != "rx3"],
        )
        self.ports, self.machines = {}, {}
        self.server = self.machine(root / "deployment/server")

    def machine(self, folder):
        scratch = self.root / "machines" / folder.name
        self.machines[folder.name] = Machine(folder, scratch, self.ports, self.environment)
        return self.machines[folder.name]

    def add(self, *names):
        init = ["deploy", "init", "--server", "127.0.0.1", "--receivers", ",".join(names)]
        assert self.psan(*init)[0] == 0
        for name in names:
            node = self.machine(self.root / "deployment/receivers" / name)
            shutil.copytree(self.data / name, node.folder / "data" / name)
            rows = [row for row in read_manifest(self.data) if row[1] == name]
            write_manifest(node.folder / "data", rows)
            node.run("keys")

    def start(self, *names):
        self.add(*names)
        self.server.start_server()
        for name in names:
            self.machines[name].start("node")

    def submit(self, name, **keys):
        keys = {key.replace("_", "-"): value for key, value in keys.items()}
        return self.server.start(
            "submit", "-c", as_argument({"output-dir": f"outputs/{name}"} | keys)
        )

    def finish(self, name):
        assert self.server.running["submit"].wait(900) == 0, self.server.log("submit")
        return self.server.volume("results") / name

    def simulate(self, rounds):
        keys = {"preset": "deployment", "dataset": "manifest", "data-dir": str(self.data)}
        return run_in_process(parse_settings(keys | {"num-server-rounds": rounds}))

    def status_of(self, route, port="8443"):
        trust = ssl.create_default_context(cafile=self.server.folder / "keys/ca.crt")
        link = http.client.HTTPSConnection("127.0.0.1", self.server.port(port), context=trust)
        with closing(link):
            link.request("POST", route, b"", {"content-type": "application/protobuf"})
            return link.getresponse().status


@pytest.fixture
def fleet(toy_data, tmp_path, psan):
    with offline_environment() as environment:
        fleet = Fleet(tmp_path, toy_data, psan, environment)
        try:
            yield fleet
        finally:
            for machine in fleet.machines.values():
                machine.kill()


def without(folder, *names):
    for name in names:
        (folder / f"models/{name}.safetensors").unlink()
    return folder


def test_a_deployment_equals_its_simulation_and_admits_only_its_own(fleet, psan):
    fleet.start(*SOURCES, "rx4")
    fleet.submit("run", num_server_rounds=2)
    results = fleet.finish("run")
    assert_same_models(results, without(fleet.simulate(2), "rx5"), tolerance=1e-4)

    control = "/v1/control/list-nodes"
    assert fleet.status_of(control, port="8000") == 200
    for route in (control, "/v1/fleet/../control/list-nodes", "/v1/runtime/", "/health"):
        assert fleet.status_of(route) == 403, route

    target = fleet.machines["rx4"]
    assert target.is_healthy("node")
    target.kill()
    assert not target.is_healthy("node")
    model = target.volume("models") / "rx4.safetensors"
    assert model.read_bytes() == (results / "models/rx4.safetensors").read_bytes()
    assert "\tpush\t" in psan("predict", model, target.folder / "data/rx4/push-0.dat")[1]

    (target.volume("keys") / "node.key").unlink()
    make_node_key(target.volume("keys") / "node.key", fleet.root / "stranger.pub")
    assert target.start("node").wait(90) != 0
    assert "activat" in target.log("node").lower()


@pytest.mark.slow
def test_a_node_killed_in_mid_round_sits_out_and_comes_back(fleet):
    fleet.start(*SOURCES, "rx4")
    node = fleet.machines["rx1"]
    fleet.submit("run", num_server_rounds=10, round_timeout=60.0)
    wait_until(lambda: node.log("node").count("Receiving: train message") >= 2)
    node.kill()
    wait_until(
        lambda: node.keep_up("node") or fleet.server.running["submit"].poll() is not None, 900
    )
    results = fleet.finish("run")
    assert "Round 2, train: rx1 " in fleet.server.log("submit")
    trained = list(pd.read_csv(results / "history.csv").query("stage == 'train'")["receivers"])
    assert (trained[0], trained[1], trained[-1]) == (3, 2, 3)
    assert list(models_in(node.volume("models"))) == ["rx1"]


@pytest.mark.slow
def test_a_killed_server_resumes_and_later_serves_a_new_target_alone(fleet):
    fleet.start(*SOURCES, "rx4")
    checkpoint = fleet.server.volume("results") / "run/checkpoint.safetensors"
    fleet.submit("run", num_server_rounds=5)
    wait_until(lambda: checkpoint.exists() and load_checkpoint(checkpoint).round >= 2)
    fleet.server.kill("superlink", "submit")
    fleet.server.start_server()
    submit = fleet.submit("run", num_server_rounds=5, resume=True)
    nodes = [fleet.machines[name] for name in (*SOURCES, "rx4")]
    wait_until(lambda: any(n.keep_up("node") for n in nodes) or submit.poll() is not None, 900)
    results, unbroken = fleet.finish("run"), fleet.simulate(5)
    assert "Resuming after round 2" in fleet.server.log("submit")

    for node in nodes:
        node.kill()
    fleet.add("rx5")
    fleet.server.run("register")
    late = fleet.machines["rx5"]
    late.start("node")
    fleet.submit("late", from_run="outputs/run", targets="rx5")
    fleet.finish("late")
    shutil.copy(late.volume("models") / "rx5.safetensors", results / "models")
    assert_same_models(results, unbroken, tolerance=1e-3)

    late.kill()
    wait_until(lambda: late.keep_up("node") or late.is_healthy("node"))
    assert list(models_in(late.volume("models"))) == ["rx5"]


@pytest.mark.slow
def test_all_18_nodes_of_the_one_machine_file(fleet):
    machine = fleet.machine(ROOT)
    machine.start_server()
    nodes = [name for name in machine.services if name.startswith("room")]
    for name in nodes:
        machine.start(name)
    machine.run("submit", "-c", "num-server-rounds=2", seconds=1500)
    (summary,) = machine.volume("results").glob("*/summary.json")
    assert not json.loads(summary.read_text())["undelivered"]
    assert list(models_in(machine.volume("models"))) == nodes
    assert len(nodes) == 18


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_docker_compose_accepts_every_file(fleet):
    fleet.add("rx0")
    for folder in (ROOT, fleet.server.folder, fleet.machines["rx0"].folder):
        check = ["docker-compose", "--profile", "submit", "config", "--quiet"]
        assert subprocess.run(check, cwd=folder).returncode == 0
