"""One folder for the server and one for each receiver, ready for `docker compose up`."""

import re
import shutil
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

import tomli_w
from jinja2 import StrictUndefined, Template
from packaging.requirements import Requirement

from psan_flwr import __version__
from psan_flwr.deploy.keys import DeployError, make_node_key, make_server_keys
from psan_flwr.experiment.settings import DEFAULTS

_PACKAGE = Path(__file__).parent.parent
_TEMPLATES = _PACKAGE / "deploy" / "templates"
_DEFAULT_PORT = 8443
# Names go into file names, YAML and command lines, so they are held to what is plain in all.
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:\d+)?")


def write_deployment(
    root: Path, address: str, receivers: Sequence[str], dataset: str
) -> list[Path]:
    """Write or refresh the folders under `root`, and return them. Existing keys stay."""
    host, port = _host_and_port(address)
    server = root / "server"
    _check_names(receivers, [path.stem for path in server.glob("receivers/*.pub")])
    make_server_keys(root / "authority.key", server / "keys", [host])
    (root / ".gitignore").write_text("*\n")
    _write_compose(server, "server.yml", port=port, dataset=dataset)
    shutil.copyfile(_TEMPLATES / "nginx.conf", server / "nginx.conf")

    folders = [server]
    for name in receivers:
        folder = root / "receivers" / name
        make_node_key(folder / "keys" / "node.key", server / "receivers" / f"{name}.pub")
        if (folder / "keys" / "node.key").exists():  # or else it has moved to its receiver
            shutil.copyfile(server / "keys" / "ca.crt", folder / "keys" / "ca.crt")
            (folder / "data").mkdir(exist_ok=True)
            _write_compose(
                folder,
                "receiver.yml",
                name=name,
                project=name.lower().replace(".", "-"),
                address=f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            )
            folders.append(folder)
    return folders


def write_one_machine_keys(server: Path, nodes: Path, receivers: Sequence[str]) -> None:
    """Make the keys of the repository's own compose file, whose nodes reach the service `proxy`."""
    make_server_keys(server / "authority.key", server, ["proxy"])
    for name in receivers:
        make_node_key(nodes / f"{name}.key", nodes / f"{name}.pub")
    shutil.copyfile(server / "ca.crt", nodes / "ca.crt")


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if _ADDRESS.fullmatch(address) and parts.hostname:
            return parts.hostname, parts.port or _DEFAULT_PORT
    except ValueError:
        pass
    raise DeployError(f"{address!r} is not an address. Give HOST or HOST:PORT, without https://.")


def _check_names(receivers: Sequence[str], existing: Sequence[str]) -> None:
    if not receivers:
        raise DeployError("Name at least one receiver.")
    spellings = {name.lower(): name for name in existing}
    for name in receivers:
        if not _PLAIN.fullmatch(name):
            raise DeployError(
                f"{name!r} can't name a deployed receiver. Start with a letter or digit, and use "
                "only those and - _ . (63 at most)."
            )
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise DeployError(f"{other!r} and {name!r} would share a folder on some systems.")


def _write_compose(folder: Path, template: str, **values: object) -> None:
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    rendered = Template(text, undefined=StrictUndefined, keep_trailing_newline=True).render(values)
    (folder / "docker-compose.yml").write_text(rendered, encoding="utf-8")
    _write_build_context(folder / "app")


def _write_build_context(app: Path) -> None:
    """Write this very installation out as a Flower app, with its dependencies' versions."""
    shutil.rmtree(app / _PACKAGE.name, ignore_errors=True)
    shutil.copytree(_PACKAGE, app / _PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copyfile(_TEMPLATES / "Dockerfile", app / "Dockerfile")
    needs = [r for r in map(Requirement, metadata.requires("psan-flwr") or []) if not r.marker]
    pins = (f"{need.name}=={metadata.version(need.name).partition('+')[0]}\n" for need in needs)
    (app / "constraints.txt").write_text("".join(pins), encoding="utf-8")
    project = {
        "build-system": {"requires": ["hatchling"], "build-backend": "hatchling.build"},
        "project": {
            "name": "psan-flwr",
            "version": __version__,
            "description": metadata.metadata("psan-flwr")["Summary"],
            "license": "Apache-2.0",
            "dependencies": [str(need) for need in needs],
            "scripts": {"psan": "psan_flwr.cli.main:main"},
        },
        "tool": {
            "flwr": {
                "app": {
                    "publisher": "psan",
                    "fab-include": ["psan_flwr/**/*.py"],
                    "components": {
                        "serverapp": "psan_flwr.experiment.server:app",
                        "clientapp": "psan_flwr.experiment.client:app",
                    },
                    "config": DEFAULTS,
                }
            }
        },
    }
    (app / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
