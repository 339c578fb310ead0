"""What `init` remembers of a deployment, in `deployment.json`. Version 1 had no such file."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from psan_flwr.errors import DeployError, StorageError
from psan_flwr.recipes.registry import DEFAULT_RECIPE
from psan_flwr.storage import check_not_newer, write_file

SERVER_PROJECT = "psan-server"
LOCAL_NAMES = (
    "A container can't look up a .local name by mDNS. Unless your DNS has it, give the server's "
    "IP address to `psan deploy init --server`"
)

_FILE, _VERSION = "deployment.json", 3
_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:\d+)?")


@dataclass(frozen=True)
class Record:
    """A deployment's choices, which running `init` again keeps."""

    host: str = ""
    port: int = 8443
    dataset: str = "manifest"
    projects: dict[str, str] = field(default_factory=dict)
    """Each receiver's compose project. It names the volumes, so it must not change."""
    recipe: int = 1
    """The default recipe of its runs. Before version 3 there was only recipe 1."""

    @property
    def address(self) -> str:
        """The server, as receivers reach it."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def at(self, address: str) -> "Record":
        """Move the server to HOST or HOST:PORT."""
        try:
            parts = urlsplit(f"//{address}")
            if _ADDRESS.fullmatch(address) and parts.hostname:
                return replace(self, host=parts.hostname, port=parts.port or self.port)
        except ValueError:
            pass
        raise DeployError(
            f"{address!r} is not an address. Give HOST or HOST:PORT, without https://."
        )

    def with_receivers(self, names: Iterable[str]) -> "Record":
        """Give each new receiver a project that no other has."""
        projects = dict(self.projects)
        for name in sorted(set(names) - projects.keys(), key=lambda name: ("." in name, name)):
            project = f"psan-{name.lower().replace('.', '-')}"
            if project in (SERVER_PROJECT, *projects.values()):
                project += f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            projects[name] = project
        return replace(self, projects=projects)

    def save(self, root: Path) -> None:
        """Write it into the deployment's folder."""
        content = {"format-version": _VERSION, **asdict(self)}
        write_file(root / _FILE, json.dumps(content, indent=2) + "\n")


def is_local_name(address: str) -> bool:
    """Return whether HOST:PORT has the kind of name that machines announce by themselves."""
    return address.lower().rpartition(":")[0].endswith(".local")


def load_record(root: Path) -> Record:
    """Read a deployment of any version so far, or return a blank record."""
    registered = [path.stem for path in root.glob("server/receivers/*.pub")]
    if not (root / _FILE).exists():
        is_new = not (root / "server").exists()
        record = Record(recipe=DEFAULT_RECIPE) if is_new else _from_compose_files(root)
        return record.with_receivers(registered)
    try:
        content = json.loads((root / _FILE).read_bytes())
        check_not_newer(root, content.pop("format-version"), _VERSION, StorageError)
        return Record(**content).with_receivers(registered)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DeployError(f"{root / _FILE} is damaged ({error}). Restore it.") from error


def _from_compose_files(root: Path) -> Record:
    def found(pattern: str, files: str) -> str:
        texts = (path.read_text("utf-8") for path in sorted(root.glob(files)))
        return next((match[1] for text in texts if (match := re.search(pattern, text))), "")

    record = Record(
        port=int(found(r"(\d+):8443\b", "server/docker-compose.yml") or Record.port),
        dataset=found(r'dataset="([\w-]+)"', "server/docker-compose.yml") or Record.dataset,
    )
    address = found(r"--superlink (\S+)", "receivers/*/docker-compose.yml")
    return record.at(address) if address else record
