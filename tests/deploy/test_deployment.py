"""Deployments as real processes: SuperLink, nginx and SuperNodes, with TLS and node keys."""

import shutil
import subprocess

import pytest

from psan_flwr import load_model
from psan_flwr.deploy.keys import make_node_key
from tests.support.captures import as_dat, planted_stream
from tests.support.compose import wait_until
from tests.support.fleet import SOURCES, fleet_in
from tests.support.places import ROOT
from tests.support.runs import assert_same_models


@pytest.fixture
def fleet(toy_data, tmp_path):
    with fleet_in(tmp_path, toy_data) as fleet:
        yield fleet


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
    for route in (control, "/v1/fleet/../control/list-nodes", "/v1/fleet/a%0Ab", "/health"):
        assert fleet.status_of(route) == 403, route

    target = fleet.machines["rx4"]
    assert target.is_healthy("node")
    assert fleet.status() == (dict.fromkeys([*SOURCES, "rx4"], "online"), ["completed"])
    assert "ok: data, 24 captures of rx4 with 0 labels" in target.run("check")
    errors_of_healthy_run = fleet.server.log("superlink") + target.log("node")
    target.kill()
    model = target.volume("models") / "rx4.safetensors"
    own, copy = map(load_model, (model, results / "models/rx4.safetensors"))
    assert (own.weights == copy.weights).all()
    assert (own.scale, own.trained_on) == (copy.scale, copy.trained_on)
    assert own.detector
    assert copy.detector is None  # the embeddings of its captures stay at the receiver
    assert "\tpush\t" in psan("predict", model, target.folder / "data/rx4/push-0.dat")[1]

    (fleet.root / "radio.dat").write_bytes(as_dat(planted_stream(["wave"])))
    target.dotenv = {
        "SOURCE": str(fleet.root / "radio.dat"),
        "LISTEN_FLAGS": "--record /recordings",
    }
    target.start("listen")
    wait_until(lambda: '"label": "wave"' in target.log("listen"), 60)
    assert list(target.folder.glob("data/rx4/unlabelled-*"))

    (target.volume("keys") / "node.key").unlink()
    make_node_key(target.volume("keys") / "node.key", fleet.root / "stranger.pub")
    target.start("node")
    wait_until(lambda: "A revoked key never works again" in target.log("node"), 90)
    assert "ERROR" not in errors_of_healthy_run


def has_compose_2():
    version = ["docker", "compose", "version"]
    return shutil.which("docker") and subprocess.run(version, capture_output=True).returncode == 0


@pytest.mark.skipif(not has_compose_2(), reason="Docker Compose 2 or later is not installed")
def test_docker_compose_accepts_every_file(fleet):
    fleet.add("rx0")
    by_id = "/dev/serial/by-id/usb-Espressif_USB_JTAG_serial_debug_unit_02:00:00:00:00:01-if00"
    (fleet.machines["rx0"].folder / ".env").write_text(f"SERIAL={by_id}\n")
    for folder in (ROOT, fleet.server.folder, fleet.machines["rx0"].folder):
        check = ["docker", "compose", "--profile", "submit", "--profile", "listen", "config", "-q"]
        assert subprocess.run(check, cwd=folder).returncode == 0
