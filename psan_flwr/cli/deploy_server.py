"""The `psan deploy` commands that talk to a running SuperLink."""

import json
import re
from argparse import Namespace
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import httpx

from psan_flwr.app.handshake import check_deployable
from psan_flwr.app.run_folder import dated_folder, resuming_command
from psan_flwr.app.settings import DEFAULTS, parse_settings
from psan_flwr.cli.command import CONFIG, JSON, argument, as_path, command, positive_integer
from psan_flwr.cli.config import read_config
from psan_flwr.deploy.revoked import note_revoked
from psan_flwr.deploy.superlink import RunState, SuperLink, connected
from psan_flwr.errors import DeployError, FederationError, StorageError
from psan_flwr.log import LOG
from psan_flwr.methods.params import pack_params
from psan_flwr.runs.flwr_command import Control
from psan_flwr.runs.local_flower import offline_environment
from psan_flwr.text import items
from psan_flwr.user_code import is_user_code

_STOP = "docker compose run --rm deploy stop"
# Flower logs one after our last line.
_EMPTY_RECORD = re.compile(r"^\S*INFO \S*: *\n", re.MULTILINE)

_CONNECTION = (
    argument(
        "--superlink",
        "the SuperLink's HOST:PORT (default: superlink:8000)",
        default="superlink:8000",
    ),
    argument(
        "--authority",
        "the certificate that signed the server's (default: /keys/ca.crt)",
        type=as_path,
        default=Path("/keys/ca.crt"),
    ),
)
_PUBLIC_KEYS = argument("public_keys", "a folder of NAME.pub files", type=as_path)
_RUN = argument("run", "the run's ID (default: the latest)", nargs="?", type=positive_integer)


@command(_PUBLIC_KEYS, *_CONNECTION)
def register(options: Namespace) -> None:
    """Register the receivers' keys with the SuperLink."""
    _register(options, [])


@command(
    argument("names", "a receiver", nargs="+", metavar="name"),
    argument(
        "--public-keys",
        "the folder of NAME.pub files (default: /node-keys)",
        type=as_path,
        default=Path("/node-keys"),
    ),
    *_CONNECTION,
)
def revoke(options: Namespace) -> None:
    """Revoke receivers' keys permanently."""
    _register(options, [name for given in options.names for name in items(given)])


def _register(options: Namespace, revoked: Collection[str]) -> None:
    on_file = {path.stem for path in options.public_keys.glob("*.pub")}
    for name in on_file.intersection(revoked):  # first, so that it holds if the server is down
        try:
            note_revoked(options.public_keys, name)
            print(f"Noted in {options.public_keys / name}.revoked")
        except StorageError as error:
            LOG.warning("%s Delete %s.pub, or a new server would let it in again.", error, name)
    with connected(options.superlink, options.authority) as link:
        if unknown := set(revoked) - on_file - {each.name for each in link.receivers()}:
            raise DeployError(f"Can't revoke {', '.join(sorted(unknown))}: not registered.")
        link.register(options.public_keys, revoked)


@command(
    _PUBLIC_KEYS,
    CONFIG,
    argument("--app", "the folder of the Flower app", type=as_path, required=True),
    *_CONNECTION,
)
def submit(options: Namespace) -> None:
    """Start a run that waits for every registered receiver, and follow its log to the end."""
    config = read_config(options.config)
    # Only the app can import a user's method, so its parameters are checked there.
    if is_user_code(config.get("method")):
        parse_settings(
            {key: value for key, value in pack_params(config, DEFAULTS).items() if key != "params"}
        )
    else:
        check_deployable(parse_settings(config))
    config = {"output-dir": str(dated_folder()), **config}  # so that we can name it for resuming
    with connected(options.superlink, options.authority) as link, offline_environment() as offline:
        if active := [run for run in link.runs() if run.is_active]:
            raise DeployError(
                f"Run {active[0].id} is still going, and both would write the receivers' models. "
                f"Wait, or end it with `{_STOP}`."
            )
        names = link.register(options.public_keys)
        if not names:
            raise DeployError("Every receiver's key is revoked.")
        control = Control.connect(offline, options.superlink, options.authority)
        try:
            run_id = control.submit(
                options.app, {"wait-for": ",".join(names), **pack_params(config, DEFAULTS)}
            )
            print(f"Submitted run {run_id}. Waiting for the server to start it", flush=True)
            _follow(link, int(run_id))
        except KeyboardInterrupt:
            _stop(link, [run for run in link.runs() if run.is_active])
            raise


@command(JSON, *_CONNECTION)
def status(options: Namespace) -> None:
    """List the receivers, whether they are online, and the runs."""
    with connected(options.superlink, options.authority) as link:
        receivers, runs = link.receivers(), link.runs()
    if options.json:
        content = {"receivers": list(map(asdict, receivers)), "runs": list(map(asdict, runs))}
        print(json.dumps(content, indent=2))
        return
    print(f"{sum(each.online for each in receivers)} of {len(receivers)} receivers are online")
    for each in receivers:
        print(f"  {each.name:<20} {each.status:<16} since {each.since[:19]} UTC")
    print("Runs:" if runs else "No runs yet")
    for run in runs:
        print(f"  {run.id:<20} {run.status:<16} from {run.submitted[:19]} UTC  {run.output_dir}")


@command(_RUN, *_CONNECTION)
def stop(options: Namespace) -> None:
    """Stop a run, so that it can be resumed."""
    with connected(options.superlink, options.authority) as link:
        runs = [_chosen(link, options.run)] if options.run else link.runs()
        if not any(run.is_active for run in runs):
            print("No such run is going" if options.run else "No run is going")
        _stop(link, [run for run in runs if run.is_active])


@command(_RUN, *_CONNECTION)
def logs(options: Namespace) -> None:
    """Follow a run's log. Leaving it doesn't end the run."""
    with connected(options.superlink, options.authority) as link:
        _follow(link, options.run)


def _follow(link: SuperLink, run_id: int | None) -> None:
    run = _chosen(link, run_id)
    try:
        for text in link.log(run):
            print(_EMPTY_RECORD.sub("", text), end="", flush=True)
        ending = _chosen(link, int(run.id)).status
    except httpx.TransportError as error:
        raise DeployError(
            f"The SuperLink has gone. Once it is back, resume with:\n{_STOP}; {_resuming(run)}"
        ) from error
    if ending == "stopped":
        raise FederationError(f"The run was stopped. To resume it:\n{_resuming(run)}")
    if ending != "completed":
        raise FederationError("The run failed.")


def _chosen(link: SuperLink, run_id: int | None) -> RunState:
    runs = [run for run in link.runs() if run_id is None or run.id == str(run_id)]
    if not runs:
        raise DeployError("There is no such run. `psan deploy status` lists them.")
    return runs[-1]


def _stop(link: SuperLink, runs: list[RunState]) -> None:
    for run in runs:
        link.stop(run)
        print(f"Stopped run {run.id}. To resume it:\n{_resuming(run)}")


def _resuming(run: RunState) -> str:
    return resuming_command({k: v for k, v in run.config.items() if k != "wait-for"})
