"""The data sets by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from psan_flwr.data.arrays import array_catalog
from psan_flwr.data.digests import without_copies
from psan_flwr.data.manifest import manifest_catalog
from psan_flwr.data.partitions import Partition
from psan_flwr.data.recording import Catalog, Filters
from psan_flwr.data.simulator.dataset import Simulation, simulated_catalog
from psan_flwr.data.widar3 import widar3_catalog
from psan_flwr.errors import DataError


@dataclass(frozen=True)
class DataSpec:
    """Which captures a run is about."""

    dataset: str
    folder: str = ""
    filters: Filters = field(default_factory=Filters)
    simulation: Simulation = field(default_factory=Simulation)
    partition: Partition = field(default_factory=Partition)
    links_receivers: bool = True
    packet_rate: float = 0.0
    """Of plain tables whose rows in the manifest give none."""

    @property
    def existing_folder(self) -> Path:
        """The data folder, which must be there."""
        if not self.folder:
            raise DataError(f'dataset="{self.dataset}" needs data-dir, the folder of the data.')
        if not Path(self.folder).is_dir():
            raise DataError(f"data-dir is not a folder: {self.folder}")
        return Path(self.folder)


DATASETS: dict[str, Callable[[DataSpec], Catalog]] = {
    "simulated": lambda spec: simulated_catalog(spec.simulation, spec.filters),
    "widar3": lambda spec: widar3_catalog(spec.existing_folder, spec.filters, profiles=False),
    "widar3-bvp": lambda spec: widar3_catalog(spec.existing_folder, spec.filters, profiles=True),
    "arrays": lambda spec: array_catalog(
        spec.existing_folder, spec.filters.gestures, spec.partition, spec.links_receivers
    ),
    "manifest": lambda spec: manifest_catalog(
        spec.existing_folder, spec.filters.gestures, packet_rate=spec.packet_rate
    ),
}


def open_catalog(spec: DataSpec) -> Catalog:
    """List a data set's recordings, with equal files counted once. None is decoded."""
    catalog = DATASETS[spec.dataset](spec)
    if not catalog.receivers:
        raise DataError('The filters leave no captures. Widen them, such as with users="all".')
    return without_copies(catalog)
