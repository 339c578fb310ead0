"""`psan deploy init` and `psan deploy keys`."""

from argparse import Namespace
from pathlib import Path

from psan_flwr.cli.command import argument, as_path, command
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.deploy import folders
from psan_flwr.text import items


@command(
    argument(
        "folder",
        "where to write them (default: deployment)",
        nargs="?",
        type=as_path,
        default=Path("deployment"),
    ),
    argument("--server", "the server's HOST or HOST:PORT, as the receivers reach it"),
    argument("--receivers", "the receivers to add, separated by commas", default=""),
    argument("--dataset", "the kind of data (default: manifest)", choices=["manifest", "widar3"]),
    example="psan deploy init --server psan.example.org --receivers kitchen,hall,study",
)
def init(options: Namespace) -> None:
    """Write or refresh a folder for the server and one for each receiver."""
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


@command(
    argument("server_folder", "for the server's certificate and key", type=as_path),
    argument("node_folder", "for the receivers' public keys", type=as_path),
    argument("private_folder", "holds a volume for each receiver's private key", type=as_path),
)
def keys(options: Namespace) -> None:
    """Make the keys for the one-machine compose file."""
    receivers = list(open_catalog(DataSpec("simulated")).receivers)
    folders.write_one_machine_keys(
        options.server_folder, options.node_folder, options.private_folder, receivers
    )
