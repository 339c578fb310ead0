"""A running SuperLink's receivers and runs.

This uses Flower's control client, since `flwr supernode list` shows neither names nor keys.
`python -m` on this module starts a SuperLink, and takes the flags of `flower-superlink`.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
import httpx
from flwr.cli.utils import flwr_cli_exc_handler
from flwr.common.serde import user_config_from_proto
from flwr.proto import control_pb2 as control
from flwr.proto.transport_pb2 import Scalar
from flwr.supercore.control.control_http_client import ControlHttpClient

from psan_flwr.deploy.flower_internals import run_superlink, status_of
from psan_flwr.deploy.revoked import admitted_keys, revoked_keys
from psan_flwr.errors import DeployError

_PAUSE = 0.5  # seconds


@dataclass(frozen=True)
class ReceiverState:
    """A receiver, as the SuperLink knows it."""

    name: str
    online: bool
    status: str
    """"online", "offline", "never connected" or "revoked"."""
    since: str


@dataclass(frozen=True)
class RunState:
    """A run, as the SuperLink knows it."""

    id: str
    status: str
    """"pending", "starting", "running", "completed", "stopped" or "failed"."""
    submitted: str
    output_dir: str
    details: str
    config: dict[str, object]
    """The keys that it was submitted with."""

    @property
    def is_active(self) -> bool:
        """Whether it may still write anything."""
        return self.status in ("pending", "starting", "running")


class SuperLink:
    """The control routes of one SuperLink."""

    def __init__(self, client: ControlHttpClient) -> None:
        self._client = client

    def register(self, public_keys: Path, revoke: Collection[str] = ()) -> list[str]:
        """Register each new `NAME.pub` under its name, and return all the registered names.

        The strategy lets a node use only the name of its key. Flower would let names repeat, so a
        new key for a name takes the place of the old one. A revoked key never works again.
        """
        keys, revoked = admitted_keys(public_keys), revoked_keys(public_keys)
        nodes = self._client.ListNodes(control.ListNodesRequest()).nodes_info
        seen = {node.public_key for node in nodes}
        new = {name: key for name, key in keys.items() if key not in seen and name not in revoke}
        names = set(new)
        for node in (node for node in nodes if node.status != "unregistered"):
            if node.name in new or node.name in revoke or node.public_key in revoked:
                self._client.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))
                print(f"Revoked the key of {node.name}")
            else:
                names.add(node.name)
        for name, key in new.items():
            self._client.RegisterNode(control.RegisterNodeRequest(public_key=key, name=name))
            print(f"Registered {name}")
        return sorted(names - {""})

    def receivers(self) -> list[ReceiverState]:
        """List the receivers by name, each with its latest key."""
        nodes = self._client.ListNodes(control.ListNodesRequest()).nodes_info
        states = {}
        for node in sorted(nodes, key=lambda n: (n.status != "unregistered", n.registered_at)):
            status, since = {
                "online": ("online", node.last_activated_at),
                "offline": ("offline", node.last_deactivated_at),
                "unregistered": ("revoked", node.unregistered_at),
            }.get(node.status, ("never connected", node.registered_at))
            name = node.name or f"node {node.node_id}"
            states[name] = ReceiverState(name, status == "online", status, since)
        return [states[name] for name in sorted(states)]

    def runs(self) -> list[RunState]:
        """List the runs, the latest last."""
        runs = self._client.ListRuns(control.ListRunsRequest()).run_dict.values()
        return [
            RunState(
                str(run.run_id),
                run.status.sub_status or run.status.status,
                run.pending_at,
                run.override_config.get("output-dir", Scalar()).string,
                run.status.details,
                dict(user_config_from_proto(run.override_config)),
            )
            for run in sorted(runs, key=lambda run: run.pending_at)
        ]

    def stop(self, run: RunState) -> None:
        """End a run. Its checkpoint stays."""
        self._client.StopRun(control.StopRunRequest(run_id=int(run.id)))

    def log(self, run: RunState) -> Iterator[str]:
        """Yield a run's log from its beginning, until the run ends.

        A busy server breaks the log off, and is asked again. One that is gone refuses the call.
        """
        request = control.StreamLogsRequest(run_id=int(run.id), after_timestamp=0)
        while True:
            try:
                was_active = any(each.is_active for each in self.runs() if each.id == run.id)
                for reply in self._client.StreamLogs(request):
                    yield reply.log_output
                    request.after_timestamp = reply.latest_timestamp
                if not was_active:
                    return
            except (httpx.ConnectError, httpx.ConnectTimeout):
                raise
            except httpx.HTTPError as error:
                if status_of(error) not in (None, httpx.codes.SERVICE_UNAVAILABLE):
                    raise
            time.sleep(_PAUSE)


@contextmanager
def connected(address: str, authority: Path) -> Iterator[SuperLink]:
    """Reach the SuperLink at HOST:PORT, whose certificate `authority` has signed."""
    if not authority.is_file():
        raise DeployError(
            f"{authority} does not exist. In the server's folder, use `docker compose run --rm "
            "deploy ...`. Elsewhere, give --superlink and --authority."
        )
    try:
        client = ControlHttpClient.from_server_address(address, False, authority.read_bytes(), [])
        with closing(client), flwr_cli_exc_handler():
            yield SuperLink(client)
    except (click.ClickException, httpx.InvalidURL) as error:
        if isinstance(error.__cause__ or error.__context__, httpx.TransportError):
            raise DeployError(f"The SuperLink at {address} can't be reached.") from error
        raise DeployError(f"The SuperLink at {address} reported an error: {error}") from error


if __name__ == "__main__":
    run_superlink()
