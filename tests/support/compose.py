"""Runs a compose file's services as real processes on loopback, since `make test` has no Docker.

Commands, flags, mounts and the proxy's config all come from the files. Only what a container
would supply changes: a mount becomes a folder, and each host and port a free loopback port.
"""

import os
import re
import shlex
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from psan_flwr.runs.local_flower import free_port, stop_tree, wait_for_port


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.2)


def nginx_command(config, prefix):
    """Return the command that runs nginx in the foreground, with all its files in `prefix`."""
    (prefix / "nginx.conf").write_text(re.sub(r"(pid|_temp_path) /tmp/", r"\1 ", config))
    program = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    assert program, "The deployment tests need nginx: apt-get install nginx-light"
    alone = "daemon off; master_process off;"
    return [program, "-p", str(prefix), "-c", "nginx.conf", "-e", "stderr", "-g", alone]


@dataclass
class Machine:
    """The services of the compose file in `folder`. `ports` is shared by all machines."""

    folder: Path
    scratch: Path
    ports: dict
    environment: dict
    running: dict = field(default_factory=dict)
    dotenv: dict = field(default_factory=dict)

    @property
    def services(self):
        return yaml.safe_load((self.folder / "docker-compose.yml").read_text())["services"]

    def volume(self, name):
        (self.scratch / name).mkdir(parents=True, exist_ok=True)
        return self.scratch / name

    def log(self, service):
        return (self.scratch / f"{service}.log").read_text()

    def _filled(self, text):
        """Fill in ${NAME:-DEFAULT}, as Compose does from a file .env."""
        return re.sub(r"(?<!\$)\$\{(\w+):-(.*?)}", lambda m: self.dotenv.get(m[1], m[2]), text)

    def _mounts(self, service):
        build = self.services["keys"]["build"]
        mounts = {
            "/app": self.folder / build["context"],
            "/tmp/pulse": self.volume("tmp") / "pulse",
        }
        mounts["/state"] = self.volume(f"state of {service}".replace(" ", "-"))
        for mount in self.services[service].get("volumes", []):
            mount = self._filled(mount)
            if ":" in mount and not mount.startswith("/dev"):
                source, target = mount.split(":")[:2]
                mounts[target] = self.folder / source if source[0] == "." else self.volume(source)
        return mounts

    def _localise(self, text, service):
        mounts = self._mounts(service)
        paths = "|".join(sorted(map(re.escape, mounts), key=len, reverse=True))
        text = re.sub(rf"(?<![\w/])({paths})(?![\w-])", lambda m: str(mounts[m[1]]), text)
        text = re.sub(r"(superlink|proxy)(?=:8)|0\.0\.0\.0", "127.0.0.1", text)
        return re.sub(r"\b(8000|8080|8443)\b", lambda m: str(self.port(m[1])), text)

    def port(self, inside):
        return self.ports.setdefault(inside, free_port())

    def _command(self, service):
        spec = self.services[service]
        if spec["image"].startswith("nginx"):
            return self._nginx(service)
        parts = [spec.get(key, []) for key in ("entrypoint", "command")]
        words = [
            w
            for part in parts
            for w in (shlex.split(self._filled(part)) if isinstance(part, str) else part)
        ]
        words = [self._filled(word).replace("-o psan", f"-o {os.getuid()}") for word in words]
        return [self._localise(word.replace("$$", "$"), service) for word in words]

    def _nginx(self, service):
        text = self._mounts(service)["/etc/nginx/nginx.conf"].read_text()
        text = re.sub(r"listen (?=\d+ )", "listen 127.0.0.1:", self._localise(text, service))
        return nginx_command(text, self.volume("nginx"))

    def start(self, service, *arguments):
        mounts, work = self._mounts(service), self.volume(f"work-{service}")
        if "/work/outputs" in mounts and not (work / "outputs").exists():
            (work / "outputs").symlink_to(mounts["/work/outputs"])
        own = {k: self._filled(v) for k, v in self.services[service].get("environment", {}).items()}
        own |= dict.fromkeys(("FLWR_HOME", "MPLCONFIGDIR", "PSAN_CACHE_DIR"), str(mounts["/state"]))
        with (self.scratch / f"{service}.log").open("wb") as log:
            self.running[service] = subprocess.Popen(
                [*self._command(service), *arguments],
                cwd=work,
                env={**os.environ, **self.environment, **own, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.running[service]

    def run(self, service, *arguments, seconds=900):
        status = self.start(service, *arguments).wait(seconds)
        assert status == 0, self.log(service)
        return self.log(service)

    def operate(self, verb, *arguments):
        """Run `docker compose run deploy VERB`. Its defaults are what only a container has."""
        defaults = "--superlink superlink:8000 --authority /keys/ca.crt"
        defaults += " --public-keys /node-keys" * (verb == "revoke")
        return self.run("deploy", verb, *arguments, *self._localise(defaults, "deploy").split())

    def is_healthy(self, service):
        _, *check = self.services[service]["healthcheck"]["test"]
        check = [self._localise(word, service) for word in check]
        environment = {**os.environ, **self.environment}
        return subprocess.run(check, env=environment, capture_output=True).returncode == 0

    def start_server(self):
        """Bring up the server's services, in the order of their `depends_on`."""
        self.run("keys")
        self.keep_up("superlink")
        wait_until(lambda: self.is_healthy("superlink"), 90)
        self.run("register")
        if "proxy" not in self.running:
            assert wait_for_port(self.port("8443"), self.start("proxy")), self.log("proxy")

    def keep_up(self, service):
        """Do what the service's restart policy would."""
        assert self.services[service]["restart"] == "unless-stopped"
        if service not in self.running or self.running[service].poll() is not None:
            self.start(service)

    def kill(self, *services):
        for service in services or list(self.running):
            stop_tree(self.running.pop(service), grace=0)
