"""Compose folders on real containers, under names that leave a user's own alone."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import httpx
import yaml

from psan_flwr.data.manifest_file import read_sheet
from tests.support.compose import wait_until
from tests.support.places import ROOT

RELEASE = "27db9e3"
IMAGE, RELEASE_IMAGE, WAN = "psan-test", "psan-test-release", "psan-test-wan"
ERRORS = re.compile(r"ERROR|Traceback|\[(error|crit|alert|emerg)]")


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpack_release(folder):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def psan_of(checkout, *arguments):
    """Run the `psan` command of a checkout."""
    code = "import sys; from psan_flwr.cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=checkout, check=True)


def build(context, image):
    index = ["--build-arg", "TORCH_INDEX"] * ("TORCH_INDEX" in os.environ)
    return docker("build", *index, "-t", image, context)


@dataclass
class Stack:
    """One compose folder, which stands for one machine."""

    folder: Path
    name: str
    image: str = IMAGE

    def override(self, **services):
        """Use the tests' image, and reach the server as psan.test, with no published port."""
        content = yaml.safe_load((self.folder / "docker-compose.yml").read_text())
        own = {n: {"image": self.image} for n in content["services"] if n != "proxy"}
        networks = {}
        if "ports" in content["services"].get("proxy", {}):
            aliased = {"default": {}, "wan": {"aliases": ["psan.test"]}}
            own["proxy"] = {"ports": "NONE", "networks": aliased}
            networks = {"wan": {"name": WAN, "external": True}}
        elif "node" in own:
            networks = {"default": {"name": WAN, "external": True}}
        own |= {name: own[name] | more for name, more in services.items()}
        text = yaml.safe_dump({"services": own, "networks": networks}).replace("NONE", "!reset []")
        (self.folder / "docker-compose.override.yml").write_text(text)
        return self

    def start(self, command):
        """Begin a shell command, as the guide has it, with no terminal."""
        return subprocess.Popen(
            command,
            shell=True,
            cwd=self.folder,
            env={**os.environ, "COMPOSE_PROJECT_NAME": f"psan-test-{self.name}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def sh(self, command, status=0):
        process = self.start(command)
        printed = process.communicate(timeout=3000)[0]
        assert process.returncode == status, printed
        return printed

    def container(self, service):
        return f"psan-test-{self.name}-{service}-1"

    def state(self, service):
        return json.loads(docker("inspect", self.container(service)))[0]

    def logs(self, service=""):
        return self.sh(f"docker compose --profile listen logs --no-color {service}")

    def status(self):
        printed = self.sh("docker compose run --rm deploy status --json")
        return json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]

    def wait_until_online(self, count):
        wait_until(lambda: sum(each["online"] for each in self.status()["receivers"]) >= count)

    def remove(self):
        self.sh("docker compose --profile listen --profile submit down -v -t 1 --remove-orphans")


def read_until(process, text):
    """Return what a command prints, up to and with the first line that holds `text`."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"It ended without {text!r}:\n{''.join(lines)}")


def read_until_round(process, least):
    """Read up to that round or a later one, since quick rounds don't each get a line."""
    printed = ""
    while max(map(int, re.findall(r"Round (\d+)/", printed)), default=0) < least:
        printed += read_until(process, "Round ")
    return printed


def assign_receivers(data, name, folder, new_name, is_labelled):
    """Return one receiver of a manifest folder a data folder of its own."""
    lines = ["path,receiver,label"]
    rows = [row for row in read_sheet(data / "manifest.csv").rows if row["receiver"] == name]
    for number, row in enumerate(rows, 1):
        path = f"{number:04}{Path(row.path).suffix}"
        shutil.copyfile(data / row.path, folder / path)
        lines.append(f"{path},{new_name},{row['label'] * is_labelled}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return [row["label"] for row in rows]


@contextmanager
def machines():
    """Return a dict for stacks on one closed network, and remove them all afterwards."""
    docker("network", "create", "--internal", WAN)
    stacks = {}
    try:
        yield stacks
    finally:
        for stack in stacks.values():
            stack.remove()
        docker("network", "rm", WAN)


def usage(prefix):
    """Return the CPU seconds so far, and the anonymous memory in MB, of containers by name."""
    host = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
    found, socket = {}, host.removeprefix("unix://")
    for name in docker("ps", "--filter", f"name={prefix}", "--format", "{{.Names}}").split():
        with httpx.Client(transport=httpx.HTTPTransport(uds=socket.strip())) as daemon:
            url = f"http://localhost/containers/{name}/stats?stream=false&one-shot=true"
            stats = daemon.get(url).json()
        memory = stats["memory_stats"]["stats"]
        seconds = stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
        found[name] = seconds, memory.get("anon", memory.get("rss")) / 1e6
    return found
