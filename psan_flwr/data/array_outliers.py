"""Finding duplicates and outliers among array samples, in one pass."""

import hashlib

import numpy as np

from psan_flwr.data.digests import Listing, copies_among, without
from psan_flwr.data.recording import Catalog, Sample

_FEWEST_VALUES = 8  # in a sample: smaller ones can be equal by chance
_USUAL = 0.8  # the quantile of the samples' largest deviations from the median
_FAR = 30.0  # times that quantile, above which a sample is an outlier


def screened(catalog: Catalog) -> Catalog:
    """Drop duplicate samples, and outliers that would dominate a receiver's scale."""
    alike: dict[bytes, list[Listing]] = {}
    ranges: dict[str, dict[str, tuple[float, float]]] = {}
    for receiver, recordings in catalog.receivers.items():
        for recording in recordings:
            assert isinstance(recording.origin, Sample)
            values = np.ascontiguousarray(recording.origin.load())
            low, high = float(values.min()), float(values.max())
            if np.isfinite([low, high]).all():  # the others are named when they are used
                group = "" if catalog.is_partitioned else receiver
                ranges.setdefault(group, {})[recording.name] = low, high
            if values.size >= _FEWEST_VALUES:
                content = hashlib.sha256(values.data).digest()
                alike.setdefault(content, []).append((receiver, recording))
    causes = copies_among([group for group in alike.values() if len(group) > 1])
    for own in ranges.values():
        causes |= _outliers({name: each for name, each in own.items() if name not in causes})
    return without(catalog, causes)


def _outliers(ranges: dict[str, tuple[float, float]]) -> dict[str, str]:
    if not ranges:
        return {}
    ends = np.array(list(ranges.values()))
    reaches = np.abs(ends - np.median(ends.mean(axis=1)))
    usual = np.quantile(reaches.max(axis=1), _USUAL, method="lower")
    return {
        name: f"has the value {own[reach.argmax()]:g}, far beyond those of the other samples"
        for name, own, reach in zip(ranges, ends, reaches, strict=True)
        if usual and reach.max() > _FAR * usual
    }
