"""A SuperLink's control routes, through the `flwr` command, which exits 0 even on failure."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from psan_flwr.errors import FederationError


@dataclass(frozen=True)
class Control:
    """A connection to one SuperLink."""

    environment: Mapping[str, str]

    @classmethod
    def connect(cls, offline: Mapping[str, str], address: str, authority: Path | None) -> "Control":
        """Make `address` the default SuperLink of a private Flower home. No `authority`, no TLS."""
        security = (
            {"root-certificates": str(authority.absolute())} if authority else {"insecure": True}
        )
        config = {"superlink": {"default": "psan", "psan": {"address": address, **security}}}
        Path(offline["FLWR_HOME"], "config.toml").write_text(tomli_w.dumps(config), "utf-8")
        return cls({**os.environ, **offline, "PYTHONUNBUFFERED": "1"})

    def ask(self, *arguments: str | Path) -> dict[str, Any]:
        """Run a `flwr` command, and return its JSON answer."""
        command = ["flwr", *map(str, arguments), "--format", "json"]
        done = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False
        )
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
        except json.JSONDecodeError:
            answer = {"error-message": done.stdout + done.stderr}
        if not answer.get("success"):
            raise FederationError(f"`flwr {arguments[0]}` failed: {answer.get('error-message')}")
        return answer

    def submit(self, app: Path, config: Mapping[str, object], *options: str) -> str:
        """Start an app, and return the run's id."""
        overrides = Path(self.environment["FLWR_HOME"], "run.toml")
        overrides.write_text(tomli_w.dumps(config), "utf-8")
        return str(self.ask("run", app, "--run-config", overrides, *options)["run-id"])

    def run(self, app: Path, config: Mapping[str, object], *options: str) -> None:
        """Run an app and stream its log. Fail unless the run ends well."""
        run_id = self.submit(app, config, *options)
        subprocess.run(["flwr", "log", run_id, "--stream"], env=self.environment, check=False)
        status = self.ask("ls", "--run-id", run_id)["runs"][0]["status"]
        if status != "finished:completed":
            raise FederationError(f"The run did not complete ({status}). Its log is above.")
