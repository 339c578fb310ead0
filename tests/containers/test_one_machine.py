"""The guide's first example, on 20 real containers."""

import json
import shutil
import subprocess

import pytest

from tests.support.docker import ERRORS, Stack, docker, read_until
from tests.support.guides import blocks
from tests.support.places import ROOT

pytestmark = pytest.mark.containers
UP, SUBMIT, COPY = blocks("docs/deployment.md", "sh")[0].splitlines()


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).exists(), listed.decode().splitlines()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    stack = Stack(folder, "one").override()
    try:
        stack.sh(UP)
        yield stack
    finally:
        stack.remove()


def test_a_run_says_what_it_waits_for_and_ends_with_no_lost_reply_and_no_error(stack):
    submit = stack.start(SUBMIT)
    printed = read_until(submit, "Waiting for 18 receivers")
    printed += read_until(submit, "Round 1/24")
    assert stack.status()["runs"][-1]["status"] == "running"  # so each line came as it happened
    printed += submit.stdout.read()
    assert submit.wait() == 0, printed
    assert "WARNING" not in printed
    stack.sh(COPY)
    (summary,) = stack.folder.glob("outputs/*/summary.json")
    assert not json.loads(summary.read_text())["undelivered"]
    assert len(list(summary.parent.glob("models/*"))) == 18
    assert not [line for line in stack.logs().splitlines() if ERRORS.search(line)]
    assert stack.state("room1-rx1")["State"]["Health"]["Status"] == "healthy"


def test_a_node_can_read_its_own_key_alone(stack):
    search = "grep -rls 'PRIVATE KEY' /keys /node-keys /private /state/*.key /models /data; true"
    assert docker("exec", stack.container("room2-rx3"), "sh", "-c", search) == "/keys/node.key\n"
    keys = {
        docker("exec", stack.container(name), "sha256sum", "/keys/node.key")
        for name in ("room2-rx3", "room2-rx4")
    }
    assert len(keys) == 2


def test_a_change_of_code_installs_no_dependency(stack):
    with (stack.folder / "psan_flwr/errors.py").open("a") as file:
        file.write(f"# {stack.folder}\n")
    printed = stack.sh("docker compose --progress plain build")
    assert "Successfully installed psan-flwr" in printed
    assert "Collecting" not in printed
