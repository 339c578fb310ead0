"""`psan deploy init` and `psan deploy keys`."""

from argparse import Namespace

from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.deploy import folders
from psan_flwr.text import items


def init(options: Namespace) -> None:
    """Write a deployment's folders."""
    names = items(options.receivers)
    server, *receivers = folders.write_deployment(
        options.folder, options.server, names, options.dataset
    )
    print(
        "Copy each folder to its machine, and there run `docker compose up -d --build "
        "--force-recreate`. Where a receiver listens, put `--profile listen` before `up`."
    )
    print("\n".join(f"  {folder}" for folder in (server, *receivers)))
    if moved := [folder.name for folder in receivers if not (folder / "keys/node.key").exists()]:
        print(f"Copy these over the old ones, which have their keys: {', '.join(moved)}")
    print(
        f"Keep {options.folder / 'authority.key'} here, and off the server. It signs the server's "
        "certificate, and the receivers' neighbour key is derived from it."
    )


def keys(options: Namespace) -> None:
    """Make keys for the simulated receivers."""
    receivers = list(open_catalog(DataSpec("simulated")).receivers)
    folders.write_one_machine_keys(
        options.server_folder, options.node_folder, options.private_folder, receivers
    )
