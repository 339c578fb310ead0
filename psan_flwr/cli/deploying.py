"""`psan deploy`."""

from argparse import Namespace

from psan_flwr.cli.config import read_config
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.deploy import folders
from psan_flwr.deploy.superlink import register_keys
from psan_flwr.experiment.control import Control
from psan_flwr.experiment.local_flower import offline_environment
from psan_flwr.experiment.settings import items, parse_settings


def init(options: Namespace) -> None:
    """Write a deployment's folders."""
    names = items(options.receivers)
    written = folders.write_deployment(options.folder, options.server, names, options.dataset)
    print("Copy each folder to its machine, and there run `docker compose up -d --build`:")
    print("\n".join(f"  {folder}" for folder in written))
    if moved := set(names) - {folder.name for folder in written[1:]}:
        print(f"Left as they are, since their keys have moved: {', '.join(sorted(moved))}")
    print(f"Keep {options.folder / 'authority.key'} here. It signs the server's certificate.")


def keys(options: Namespace) -> None:
    """Make keys for the simulated receivers."""
    receivers = list(open_catalog(DataSpec("simulated")).receivers)
    folders.write_one_machine_keys(options.server_folder, options.node_folder, receivers)


def register(options: Namespace) -> None:
    """Register the receivers' keys."""
    register_keys(options.superlink, options.authority, options.public_keys, items(options.revoke))


def submit(options: Namespace) -> None:
    """Start a run that waits for every registered receiver, and follow it to its end."""
    config = read_config(options.config)
    parse_settings(config)
    names = register_keys(options.superlink, options.authority, options.public_keys)
    with offline_environment() as offline:
        control = Control.connect(offline, options.superlink, options.authority)
        control.run(options.app, {"wait-for": ",".join(names), **config})
