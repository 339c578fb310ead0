"""Tell a running SuperLink the receivers' keys.

This uses Flower's control client, since `flwr supernode list` shows neither names nor keys.
"""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import click
from flwr.cli.supernode.register import try_load_public_key
from flwr.cli.typing import SuperLinkConnection
from flwr.cli.utils import flwr_cli_exc_handler, init_http_client_from_connection
from flwr.proto.control_pb2 import ListNodesRequest, RegisterNodeRequest, UnregisterNodeRequest

from psan_flwr.deploy.keys import DeployError


def register_keys(
    address: str, authority: Path, public_keys: Path, revoke: Collection[str] = ()
) -> list[str]:
    """Register each new `NAME.pub` under its name, and return all the registered names.

    The strategy lets a node use only the name of its key. Flower would let names repeat, so a
    new key for a name takes the place of the old one. A revoked key never works again.
    """
    connection = SuperLinkConnection("psan", address, str(authority.absolute()))
    try:
        keys = {path.stem: try_load_public_key(path) for path in sorted(public_keys.glob("*.pub"))}
        with closing(init_http_client_from_connection(connection)) as link, flwr_cli_exc_handler():
            nodes = link.ListNodes(ListNodesRequest()).nodes_info
            seen = {node.public_key for node in nodes}
            new = {name: key for name, key in keys.items() if key not in seen}
            active = {node.name: node.node_id for node in nodes if node.status != "unregistered"}
            if unknown := set(revoke) - active.keys():
                raise DeployError(f"Can't revoke {', '.join(sorted(unknown))}: not registered.")
            for name in sorted(active.keys() & {*new, *revoke}):
                link.UnregisterNode(UnregisterNodeRequest(node_id=active.pop(name)))
                print(f"Revoked the key of {name}")
            for name, key in new.items():
                link.RegisterNode(RegisterNodeRequest(public_key=key, name=name))
                print(f"Registered {name}")
    except click.ClickException as error:
        raise DeployError(f"Registering at {address} failed: {error.message}") from error
    return sorted({*active, *new} - {""})
