"""`psan deploy check`."""

import socket
import time
from argparse import Namespace
from pathlib import Path

from psan_flwr.deploy.diagnosis import Finding, diagnose
from psan_flwr.errors import DeployError, PSANError
from psan_flwr.log import Once

_RETRY_SECONDS = 3


def check(options: Namespace) -> None:
    """Name what keeps this receiver from taking part, and fail if anything does."""
    waiting = Once("Waiting: ")
    while (finding := diagnose(options.server, options.authority, options.key)) and options.wait:
        if not finding.may_pass:
            break
        waiting.warn(finding.cause, finding.topic)
        time.sleep(_RETRY_SECONDS)
    if finding is None:
        print("ok: address, certificate, clock and key")
    findings = [
        finding,
        _node(options.node_port) if options.node_port else None,
        _data(options.data, options.dataset, options.name) if options.data else None,
    ]
    if wrong := [f"{each.topic}: {each.cause.rstrip('.')}." for each in findings if each]:
        raise DeployError("\n".join(wrong))


def _node(port: int) -> Finding | None:
    try:
        socket.create_connection(("127.0.0.1", port), timeout=5).close()
    except OSError:
        return Finding("node", "its SuperNode is not running")
    return None


def _data(folder: Path, dataset: str, name: str | None) -> Finding | None:
    # A health check comes here every minute, without --data, and should stay light.
    from psan_flwr.data.catalog import DataSpec, open_catalog
    from psan_flwr.data.features import load_features, survey
    from psan_flwr.data.listing import rows_of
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
