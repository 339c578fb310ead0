"""The guide's server and receivers, through a deployment's life. Each test builds on the last.

It trains on five-people if `PSAN_TEST_DATA` has it, and else on planted gestures.
"""

import json
import os
import pty
import shutil
import signal
import time
from types import SimpleNamespace

import pytest

from tests.support.captures import as_dat, planted_stream
from tests.support.compose import wait_until
from tests.support.docker import (
    ERRORS,
    RELEASE_IMAGE,
    WAN,
    Stack,
    assign_receivers,
    build,
    docker,
    machines,
    psan_of,
    read_until,
    read_until_round,
    unpack_release,
)
from tests.support.guides import blocks
from tests.support.places import REAL, ROOT
from tests.support.runs import assert_same_models

pytestmark = pytest.mark.containers
GUIDE = (ROOT / "docs/deployment.md").read_text()
NAMES = ["kitchen", "hall", "study", "garage"]
SUBMIT = "docker compose run --rm submit -c "
# Holds the database's write lock for longer than the SuperLink waits for it.
LOCK = (
    "import sqlite3, time; db = sqlite3.connect('/state/superlink.db', timeout=30); "
    "db.execute('BEGIN IMMEDIATE'); time.sleep(25)"
)


def guide(words):
    """Return the guide's first block of commands that holds `words`."""
    return "set -e\n" + next(b for b in blocks("docs/deployment.md", "sh") if words in b)


@pytest.fixture(scope="module")
def fleet(toy_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("fleet")
    data = REAL / "five-people" if (REAL / "five-people").is_dir() else toy_data
    people = sorted(path.name for path in data.iterdir() if path.is_dir())
    with machines() as stacks:

        def add(name, person, **more):
            folder = root / "deployment/receivers" / name
            stacks[name] = Stack(folder, name, **more).override()
            return assign_receivers(
                data, people[person], folder / "data", name, is_labelled=person < 3
            )

        yield SimpleNamespace(root=root, stacks=stacks, add=add, labels={})


def results(fleet, name):
    server = fleet.stacks["server"]
    shutil.rmtree(server.folder / name, ignore_errors=True)
    server.sh(f"docker compose cp superlink:/work/outputs/{name} .")
    return server.folder / name


def models_at(stack):
    return stack.sh("docker compose exec node sh -c 'sha256sum /models/*.safetensors'")


def test_folders_and_volumes_of_the_last_release_are_upgraded(fleet):
    release, folder, stacks = (
        unpack_release(fleet.root / "release"),
        fleet.root / "deployment",
        fleet.stacks,
    )
    psan_of(
        release, "deploy", "init", folder, "--server", "psan.test", "--receivers", ",".join(NAMES)
    )
    build(folder / "server/app", RELEASE_IMAGE)
    stacks["server"] = server = Stack(folder / "server", "server", RELEASE_IMAGE).override()
    for person, name in enumerate(NAMES):
        fleet.labels[name] = fleet.add(name, person, image=RELEASE_IMAGE)
    for stack in stacks.values():
        stack.sh("docker compose up -d --no-build")
    server.sh(SUBMIT + """'output-dir="outputs/old" num-server-rounds=1'""")
    before = models_at(stacks["garage"])

    psan_of(ROOT, "deploy", "init", folder)
    upgrade = "docker compose up -d --build --force-recreate"
    assert upgrade in GUIDE
    for name, stack in stacks.items():
        stacks[name] = Stack(stack.folder, name).override()
        stacks[name].sh(upgrade)
    assert models_at(stacks["garage"]) == before
    assert [run["status"] for run in stacks["server"].status()["runs"]] == ["completed"]
    more = """'output-dir="outputs/old" num-server-rounds=2 resume=true'"""
    assert "Resuming after round 1" in stacks["server"].sh(SUBMIT + more)


def test_the_guide_gives_an_unlabelled_receiver_a_model_that_it_predicts_with(fleet):
    server, garage = fleet.stacks["server"], fleet.stacks["garage"]
    assert "ok: data" in garage.sh(guide("run --rm check"))
    assert "Delivered 4 models" in server.sh(guide('output-dir="outputs/first"'))
    assert json.loads((server.folder / "first/summary.json").read_text())["plan"]["targets"] == [
        "garage"
    ]
    assert "0001.dat\t" in garage.sh(guide("psan predict"))
    printed = garage.sh(
        "docker compose run --rm node psan predict /models/garage.safetensors /data"
    )
    answers = [line.split("\t")[1] for line in printed.splitlines() if ".dat\t" in line]
    labels = fleet.labels["garage"]
    right = sum(answer == label for answer, label in zip(answers, labels, strict=True))
    print(f"garage, without labels, names {right} of its {len(labels)} captures")
    assert right > 1.5 * len(labels) / len(set(labels))
    logs = (line for stack in fleet.stacks.values() for line in stack.logs().splitlines())
    assert not list(filter(ERRORS.search, logs))


def test_a_wrong_setting_gives_its_message_alone(fleet):
    wrong = """'from-run="outputs/first" targets="hall"'"""
    printed = fleet.stacks["server"].sh(SUBMIT + wrong, status=1)
    assert "which was a source of that run" in printed
    assert "Traceback" not in printed
    assert "Exit Code" not in printed


def test_a_busy_database_a_stop_and_a_killed_superlink_lose_no_work(fleet):
    server = fleet.stacks["server"]
    submit = server.start(SUBMIT + """'output-dir="outputs/broken"'""")
    printed = read_until_round(submit, 2)
    docker("exec", server.container("superlink"), "python", "-c", LOCK)
    printed += read_until_round(submit, 7)
    assert 'HTTP/1.1" 503' in server.logs("superlink")
    assert all("retrying" in line for line in printed.splitlines() if "WARNING" in line), printed

    advice = server.sh("docker compose run --rm deploy stop").splitlines()[-1]
    assert advice in submit.stdout.read()
    assert submit.wait() == 1
    submit = server.start(advice)
    read_until(submit, "Resuming after round")
    read_until(submit, "Round ")
    os.kill(server.state("superlink")["State"]["Pid"], signal.SIGKILL)
    advice = submit.stdout.read().strip().splitlines()[-1]
    assert submit.wait() == 1
    wait_until(lambda: server.state("superlink")["State"]["Health"]["Status"] == "healthy")
    assert "Resuming after round" in server.sh(advice)
    assert_same_models(results(fleet, "broken"), results(fleet, "first"), tolerance=1e-6)


def test_a_crashed_node_comes_back_and_one_cut_off_at_the_end_gets_its_model(fleet):
    server, hall, study = (fleet.stacks[name] for name in ("server", "hall", "study"))
    before = models_at(study)
    keys = """'output-dir="outputs/rough" seed=1 num-server-rounds=12 round-timeout=90.0'"""
    submit = server.start(SUBMIT + keys)
    read_until(submit, "Round 1/")
    os.kill(hall.state("node")["State"]["Pid"], signal.SIGKILL)
    read_until(submit, "hall is back")
    read_until_round(submit, 10)
    docker("network", "disconnect", WAN, study.container("node"))
    read_until(submit, "Waiting for study to come back")
    docker("network", "connect", WAN, study.container("node"))
    printed = submit.stdout.read()
    assert submit.wait() == 0, printed
    assert not json.loads((results(fleet, "rough") / "summary.json").read_text())["undelivered"]
    assert models_at(study) != before
    assert hall.state("node")["RestartCount"] == 1


def test_for_one_that_stays_away_the_last_line_delivers_its_model(fleet):
    server, study = fleet.stacks["server"], fleet.stacks["study"]
    before = models_at(study)
    keys = """'output-dir="outputs/away" seed=2 num-server-rounds=4 connect-timeout=10.0'"""
    submit = server.start(SUBMIT + keys[:-1] + " round-timeout=25.0'")
    read_until(submit, "Round 1/")
    study.sh("docker compose stop node")
    lines = [line for line in submit.stdout.read().splitlines() if line.strip()]
    assert submit.wait() == 0
    study.sh("docker compose start node")
    server.wait_until_online(4)
    assert models_at(study) == before
    assert lines[-1].startswith(SUBMIT)
    server.sh(lines[-1])
    assert models_at(study) != before


def test_listening_names_what_it_lacks_and_follows_its_board(fleet):
    garage = fleet.stacks["garage"]
    garage.sh("docker compose up -d listen")
    wait_until(lambda: "Set SERIAL or SOURCE" in garage.logs("listen"), 30)
    assert garage.state("listen")["RestartCount"] == 0

    board = "serial/by-id/usb-Espressif_USB_JTAG_serial_debug_unit_02:00:00:00:00:01-if00"
    (garage.folder / ".env").write_text(f'SERIAL=/dev/{board}\nLISTEN_FLAGS="--record /recordings"')
    (garage.folder / "keys/mqtt-password").write_text(password := "ab$cd#e'\\ \"f")
    (garage.folder / "data").chmod(0o555)
    assert "chown -R 1000 data" in garage.sh("docker compose run --rm check", status=1)
    (garage.folder / "data").chmod(0o777)
    garage.sh("docker compose run --rm check")

    devices = fleet.root / "dev"
    for name in ("pts", "shm", "serial/by-id"):
        (devices / name).mkdir(parents=True)
    garage.override(listen={"volumes": [f"{devices}:/host/dev:ro", "/dev/pts:/terminals"]})
    garage.sh("docker compose up -d listen")
    wait_until(lambda: "Waiting for it" in garage.logs("listen"), 60)
    assert garage.sh("docker compose exec listen cat /secrets/mqtt-password") == password
    for events in (1, 2):  # plugged in, and again under another number
        radio, port = pty.openpty()
        os.chmod(os.ttyname(port), 0o666)
        (devices / board).symlink_to(os.ttyname(port).replace("/dev/pts", "/terminals"))
        time.sleep(2)
        with open(radio, "wb") as line:
            line.write(as_dat(planted_stream(["wave"])))
            line.flush()
            wait_until(lambda n=events: garage.logs("listen").count('"label"') >= n, 60)
        (devices / board).unlink()
    assert list(garage.folder.glob("data/garage/unlabelled-*"))
    garage.sh("docker compose stop listen")


def test_a_revoked_node_is_told_what_works_and_a_restored_server_serves_a_late_target(fleet):
    server, kitchen, folder = (
        fleet.stacks["server"],
        fleet.stacks["kitchen"],
        fleet.root / "deployment",
    )
    server.sh("docker compose run --rm deploy revoke kitchen")
    wait_until(lambda: "A revoked key never works again" in kitchen.logs("node"), 60)
    assert kitchen.state("node")["RestartCount"] == 0

    psan_of(ROOT, "deploy", "init", folder, "--receivers", "attic")
    server.sh(guide("tar czf"))
    server.remove()
    (new := fleet.root / "new").mkdir()
    shutil.copy(folder / "server-backup.tgz", new)
    fleet.stacks["server"] = server = Stack(new, "server")
    server.sh(guide("tar xzpf"))
    fleet.add("attic", 4)
    fleet.stacks["attic"].sh("docker compose up -d --build")
    assert "Delivered 1 models" in server.sh(guide("from-run"))
    assert "attic.safetensors" in models_at(fleet.stacks["attic"])
    server.wait_until_online(4)
    assert "kitchen" not in [each["name"] for each in server.status()["receivers"]]

    kitchen.sh("docker compose down")  # and now as its log advises
    shutil.rmtree(kitchen.folder)
    (folder / "server/receivers/kitchen.pub").unlink()
    psan_of(ROOT, "deploy", "init", folder, "--receivers", "kitchen")
    shutil.copy(folder / "server/receivers/kitchen.pub", new / "receivers")
    server.sh("docker compose run --rm register")
    kitchen.override().sh("docker compose up -d --build")
    server.wait_until_online(5)
