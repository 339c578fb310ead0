"""`psan simulate`."""

from argparse import Namespace

from rich.progress import track

from psan_flwr.cli.config import read_config
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.simulator.dataset import ROOM_DATES
from psan_flwr.experiment.settings import SettingsError, parse_settings


def simulate(options: Namespace) -> None:
    """Write the simulated captures as Intel 5300 logs, in Widar3's folders."""
    settings = parse_settings(read_config(options.config))
    if settings.dataset != "simulated" or settings.simulation_rooms > len(ROOM_DATES):
        raise SettingsError('psan simulate writes dataset="simulated", with at most 3 rooms.')
    if options.folder.exists() and any(options.folder.iterdir()):
        raise SettingsError(f"{options.folder} is not empty. Choose a new folder.")
    recordings = [r for each in open_catalog(settings.data).receivers.values() for r in each]
    for recording in track(recordings, "Simulating"):
        path = options.folder / recording.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(recording.read())
    print(f'Wrote {len(recordings)} captures to {options.folder}. Read them as dataset="widar3".')
