"""One folder for the server and one for each receiver, ready for `docker compose up`."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import tomli_w
from jinja2 import StrictUndefined, Template
from packaging.requirements import Requirement

from psan_flwr import __version__
from psan_flwr.app.settings import DEFAULTS
from psan_flwr.deploy.keys import make_neighbour_key, make_node_key, make_server_keys
from psan_flwr.deploy.record import LOCAL_NAMES, Record, is_local_name, load_record
from psan_flwr.errors import DeployError
from psan_flwr.log import LOG
from psan_flwr.model.model_file import model_path

_PACKAGE = Path(__file__).parent.parent
_TEMPLATES = _PACKAGE / "deploy" / "templates"
_COMPOSE, _NEIGHBOUR_KEY = "docker-compose.yml", "neighbours.key"
# Names go into file names, YAML and command lines, so they are held to what is plain in all.
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def write_deployment(
    root: Path, address: str | None, receivers: Sequence[str], dataset: str | None
) -> list[Path]:
    """Write or refresh all folders under `root`, and return them. What is not given stays."""
    record = load_record(root)
    record = replace(record.at(address) if address else record, dataset=dataset or record.dataset)
    if not record.host:
        raise DeployError("Give --server, the address at which the receivers reach it.")
    _check_names([*record.projects, *receivers])
    if is_local_name(record.address):
        LOG.warning("%s", LOCAL_NAMES)
    record, server = record.with_receivers(receivers), root / "server"
    make_server_keys(root / "authority.key", server / "keys", [record.host])
    record.save(root)
    (root / ".gitignore").write_text("*\n")
    _write_compose(server, "server.yml", record.recipe, port=record.port, dataset=record.dataset)
    _copy_template("nginx.conf", server)
    # One that was deleted, key and all, comes back only if it is named.
    kept = [name for name in record.projects if (server / "receivers" / f"{name}.pub").exists()]
    folders = [_write_receiver(root, name, record) for name in sorted({*kept, *receivers})]
    _open_to_containers(server / "receivers")
    _open_to_containers(server / "nginx.conf")
    return [server, *folders]


def _write_receiver(root: Path, name: str, record: Record) -> Path:
    folder, project = root / "receivers" / name, record.projects[name]
    make_node_key(folder / "keys" / "node.key", root / "server" / "receivers" / f"{name}.pub")
    (folder / "keys").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(root / "server" / "keys" / "ca.crt", folder / "keys" / "ca.crt")
    if not (folder / "data").exists():
        (folder / "data").mkdir()
        _open_to_containers(folder / "data")
    if (folder / _COMPOSE).exists() and f"name: {project}\n" not in (folder / _COMPOSE).read_text():
        LOG.warning("%s shared its compose project, and now has volumes of its own", name)
    make_neighbour_key(root / "authority.key", folder / "keys" / _NEIGHBOUR_KEY)
    _write_compose(
        folder,
        "receiver.yml",
        record.recipe,
        name=name,
        model=model_path(folder, name).name,
        project=project,
        address=record.address,
        dataset=record.dataset,
    )
    return folder


def _open_to_containers(root: Path) -> None:
    """Let the image's user read what holds no secret, whatever the umask."""
    for path in (root, *root.rglob("*")):
        mode = 0o755 if path.is_dir() else 0o644
        if path.stat().st_mode & mode != mode:
            path.chmod(mode)


def write_one_machine_keys(
    server: Path, public: Path, private: Path, receivers: Sequence[str]
) -> None:
    """Make the keys of the repository's own compose file, whose nodes reach the service `proxy`.

    Each node's key, and the authority's, goes into a folder of its own under `private`.
    """
    homes = {server / "authority.key": private / "authority" / "authority.key"}
    homes |= {public / f"{name}.key": private / name / "node.key" for name in receivers}
    for old, new in homes.items():
        if old.exists():  # where 0.3.0 and earlier kept it
            shutil.move(old, new)
    make_server_keys(private / "authority" / "authority.key", server, ["proxy"])
    shutil.copyfile(server / "ca.crt", public / "ca.crt")
    for name in receivers:
        make_node_key(private / name / "node.key", public / f"{name}.pub")
        make_neighbour_key(private / "authority" / "authority.key", private / name / _NEIGHBOUR_KEY)
        shutil.copyfile(server / "ca.crt", private / name / "ca.crt")
    user = server.stat()  # this runs as root, and the volumes are the image's user's
    for folder in (server, public, private):
        for path in filter(Path.is_file, folder.rglob("*")):
            os.chown(path, user.st_uid, user.st_gid)


def _check_names(receivers: Sequence[str]) -> None:
    if not receivers:
        raise DeployError("Name at least one receiver.")
    spellings: dict[str, str] = {}
    for name in receivers:
        if not _PLAIN.fullmatch(name):
            raise DeployError(
                f"{name!r} can't name a deployed receiver. Start with a letter or digit, and use "
                "only those and - _ . (63 at most)."
            )
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise DeployError(f"{other!r} and {name!r} would share a folder on some systems.")


def _copy_template(name: str, folder: Path) -> None:
    # Flower's bundles take only a few kinds of file, so these go by the name of one.
    shutil.copyfile(_TEMPLATES / f"{name}.md", folder / name)


def _write_compose(folder: Path, template: str, recipe: int, **values: object) -> None:
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    rendered = Template(text, undefined=StrictUndefined, keep_trailing_newline=True).render(values)
    (folder / _COMPOSE).write_text(rendered, encoding="utf-8")
    _write_build_context(folder / "app", recipe)


def _write_build_context(app: Path, recipe: int) -> None:
    """Copy the installed package into a Flower app, with its dependencies' versions."""
    shutil.rmtree(app / _PACKAGE.name, ignore_errors=True)
    shutil.copytree(_PACKAGE, app / _PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    _copy_template("Dockerfile", app)
    needs = [r for r in map(Requirement, metadata.requires("psan-flwr") or []) if not r.marker]
    (app / "networks").mkdir(exist_ok=True)
    (app / "networks" / "__init__.py").touch()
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
                    "fab-include": ["psan_flwr/**/*.py", "networks/**/*.py"],
                    "components": {
                        "serverapp": "psan_flwr.app.server:app",
                        "clientapp": "psan_flwr.app.client:app",
                    },
                    "config": DEFAULTS | {"recipe": recipe},
                }
            }
        },
    }
    (app / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
    _open_to_containers(app)
