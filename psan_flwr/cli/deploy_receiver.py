"""`psan deploy check` and `psan deploy node`, which run at a receiver."""

import os
import shlex
import stat
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from psan_flwr.cli.command import argument, as_path, command
from psan_flwr.cli.config import read_config
from psan_flwr.deploy.diagnosis import Finding, diagnose
from psan_flwr.deploy.supernode import SuperNode
from psan_flwr.errors import DeployError, PSANError

_CONNECTION = (
    argument("--server", "the server's HOST:PORT", required=True),
    argument(
        "--authority", "the certificate that signed the server's", type=as_path, required=True
    ),
    argument("--key", "the receiver's private key", type=as_path, required=True),
)


@command(
    *_CONNECTION,
    argument("--node-config", "the node's config, as 'key=value'", action="append", default=[]),
    argument(
        "--pulse", "a file that is touched while the server answers", type=as_path, required=True
    ),
)
def node(options: Namespace) -> None:
    """Take part in the server's runs until the process is stopped."""
    config: dict[str, Any] = read_config(options.node_config)
    with suppress(KeyboardInterrupt):
        SuperNode(options.server, options.authority, options.key, config, options.pulse).run()


@command(
    *_CONNECTION,
    argument("--name", "the receiver's name"),
    argument("--data", "its data folder", type=as_path),
    argument(
        "--dataset",
        "the kind of data (default: manifest)",
        choices=["manifest", "widar3"],
        default="manifest",
    ),
    argument("--listen-flags", "the flags that its `psan listen` gets", default=""),
)
def check(options: Namespace) -> None:
    """Diagnose this receiver's connection, key and data, and fail if any is wrong."""
    findings = [diagnose(options.server, options.authority, options.key)]
    if not findings[0]:
        print("ok: address, certificate, clock and key")
    if options.data:
        findings.append(_data(options.data, options.dataset, options.name))
        if any(flag.startswith("--record") for flag in shlex.split(options.listen_flags)):
            findings.append(_recording(options.data))
    if wrong := [f"{each.topic}: {each.cause.rstrip('.')}." for each in findings if each]:
        raise DeployError("\n".join(wrong))


def _recording(folder: Path) -> Finding | None:
    """Check the permission bits, since this service mounts the folder read-only."""
    for path in (folder, *folder.glob("*/")):
        status = path.stat()
        allowed = stat.S_IWOTH | stat.S_IWUSR * (status.st_uid == os.getuid())
        if not status.st_mode & (allowed | stat.S_IWGRP * (status.st_gid == os.getgid())):
            return Finding(
                "recording",
                f"user {os.getuid()} can't write to the data folder. In the receiver's folder, run "
                f"`sudo chown -R {os.getuid()} data`",
            )
    return None


def _data(folder: Path, dataset: str, name: str | None) -> Finding | None:
    # A node imports this module too, and should stay light.
    from psan_flwr.data.catalog import DataSpec, open_catalog
    from psan_flwr.data.features import load_features, survey
    from psan_flwr.data.manifest_rows import rows_of
    from psan_flwr.recipes.registry import DEFAULT_RECIPE, RECIPES

    try:
        name, recordings = rows_of(open_catalog(DataSpec(dataset, str(folder))), name, None)
        some = recordings[:: len(recordings) // 100 + 1]
        recipe = RECIPES[DEFAULT_RECIPE]
        loaded = load_features(some, recipe, recipe.spec_for([survey(recordings)]))
    except PSANError as error:
        return Finding("data", str(error))
    if len(loaded.unusable) >= len(loaded.usable):
        path, cause = next(iter(loaded.unusable.items()))
        return Finding("data", f"most captures are unusable, such as {path}, which {cause}")
    labelled = sum(recording.label is not None for recording in recordings)
    print(
        f"ok: data, {len(recordings)} captures of {name} with {labelled} labels; "
        f"{len(loaded.unusable)} of {len(some)} that were tried are unusable"
    )
    return None
