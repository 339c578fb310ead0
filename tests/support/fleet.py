"""A deployment's machines, as real processes on loopback."""

import http.client
import json
import shutil
import ssl
from contextlib import closing, contextmanager

from psan_flwr.deploy.folders import write_deployment
from psan_flwr.runs.in_process import run_in_process
from psan_flwr.runs.local_flower import offline_environment
from tests.support.captures import read_manifest, write_manifest
from tests.support.compose import Machine
from tests.support.runs import as_argument, edited_copy

SOURCES = ["rx0", "rx1", "rx2"]


class Fleet:
    """The folders of `psan deploy init`. Receivers beyond the sources have no labels."""

    def __init__(self, root, data, environment):
        self.root, self.environment = root, environment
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
        write_deployment(self.root / "deployment", "127.0.0.1", names, None)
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

    def simulate(self, rounds, **more):
        keys = {"preset": "deployment", "dataset": "manifest", "data-dir": str(self.data)}
        return run_in_process(keys | {"num-server-rounds": rounds} | more)

    def status_of(self, route, port="8443"):
        trust = ssl.create_default_context(cafile=self.server.folder / "keys/ca.crt")
        link = http.client.HTTPSConnection("127.0.0.1", self.server.port(port), context=trust)
        with closing(link):
            link.request("POST", route, b"", {"content-type": "application/protobuf"})
            return link.getresponse().status

    def status(self):
        status = json.JSONDecoder().raw_decode(self.server.operate("status", "--json"))[0]
        receivers = {each["name"]: each["status"] for each in status["receivers"]}
        return receivers, [run["status"] for run in status["runs"]]


@contextmanager
def fleet_in(root, data):
    with offline_environment() as environment:
        fleet = Fleet(root, data, environment)
        try:
            yield fleet
        finally:
            for machine in fleet.machines.values():
                machine.kill()
