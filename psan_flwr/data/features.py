"""From recordings to features, through the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from statistics import median_low
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track
from threadpoolctl import ThreadpoolController

from psan_flwr.csi import cleaning, doppler
from psan_flwr.csi.capture import Capture, CaptureError, Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.paths import estimate_paths
from psan_flwr.csi.reading import parse_capture
from psan_flwr.data import bvp
from psan_flwr.data.cache import Arrays, cached, is_cached
from psan_flwr.data.recording import DataError, Recording
from psan_flwr.data.splits import shuffled
from psan_flwr.data.widar3_facts import PACKET_RATE

_SURVEYED = 7  # captures that stand for a receiver at the handshake
_WORTH_PROCESSES = 200  # captures: fewer are done before more processes have started
_THREADS = ThreadpoolController()

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Radio:
    """What captures are like, whatever they show."""

    rate: float
    """Packets per second."""
    seconds: float
    antennas: int

    def own_features(self) -> FeatureSpec:
        """Give the feature setting that suits such captures alone."""
        return FeatureSpec.for_packets(self.rate, self.seconds, self.antennas > 1)


@dataclass(frozen=True)
class Features:
    """All that a run uses of one capture."""

    spectrogram: Real
    paths: tuple[Real, Real] | None
    """The static and the moving paths. A velocity profile has none."""
    lost: int


def radio_of(capture: Capture) -> Radio:
    """Measure a capture."""
    times = cleaning.steady_times(capture.times)
    return Radio(cleaning.packet_rate(times), float(times[-1]), capture.csi.shape[2])


def survey(recordings: Sequence[Recording]) -> Radio:
    """Measure a few of a receiver's captures, the same ones for every seed."""
    radios, causes = [], []
    for recording in shuffled(recordings, "survey"):
        try:
            radios.append(cached(recording, "radio", partial(_measure, recording))["radio"])
        except CaptureError as error:
            causes.append(f"{recording.name} {error}")
        if len(radios) == _SURVEYED:
            break
    if not radios:
        raise DataError(f"has no readable capture among {len(causes)}: {causes[0]}")
    rate, seconds, antennas = map(median_low, np.transpose(radios).tolist())
    return Radio(rate, seconds, int(antennas))


def _measure(recording: Recording, content: bytes) -> Arrays:
    if recording.projection is None:
        radio = radio_of(parse_capture(content))
    else:
        radio = Radio(PACKET_RATE, bvp.parse_profile(content).shape[1] / bvp.FRAME_RATE, 3)
    return {"radio": np.array(astuple(radio))}


def load_features(recordings: Sequence[Recording], spec: FeatureSpec) -> list[Features | str]:
    """Give each recording's features or, if it is unusable, the cause."""
    with _THREADS.limit(limits=1):  # the same bits on any number of cores
        return [_load(spec, recording) for recording in recordings]


def _load(spec: FeatureSpec, recording: Recording) -> Features | str:
    try:
        arrays = cached(recording, spec, partial(_extract, recording, spec))
    except CaptureError as error:
        return str(error)
    paths = (arrays["static"], arrays["moving"]) if "static" in arrays else None
    return Features(arrays["spectrogram"], paths, int(arrays.get("lost", 0)))


def _extract(recording: Recording, spec: FeatureSpec, content: bytes) -> Arrays:
    if recording.projection is not None:
        power, shifts = bvp.parse_profile(content), bvp.doppler_shifts(recording.projection)
        return {"spectrogram": doppler.spectrogram_of_profile(power, shifts, bvp.FRAME_RATE, spec)}
    capture = parse_capture(content)
    channel = doppler.clean_for(capture, spec)
    image = doppler.spectrogram(channel, spec)
    static, moving = estimate_paths(channel, spec.use_phase)
    return {
        "spectrogram": image,
        "static": static,
        "moving": moving,
        "lost": np.array(capture.lost),
    }


def warm_cache(recordings: Sequence[Recording], spec: FeatureSpec) -> None:
    """Compute the features that are not in the cache yet, on all cores."""
    missing = []
    for recording in recordings:
        with suppress(CaptureError):  # whoever loads it will say so
            if not is_cached(recording, spec):
                missing.append(recording)
    if len(missing) >= _WORTH_PROCESSES:
        for _ in _on_all_cores(partial(_load, spec), missing, "Making features"):
            pass


def check_recordings(recordings: Sequence[Recording]) -> list[int | str]:
    """Give each recording's count of lost packets or, if it is unusable, the cause."""
    if len(recordings) < _WORTH_PROCESSES:
        return [_check(recording) for recording in recordings]
    return list(_on_all_cores(_check, recordings, "Reading"))


def _check(recording: Recording) -> int | str:
    try:
        if recording.projection is not None:
            bvp.parse_profile(recording.read())
            return 0
        capture = parse_capture(recording.read())
        spec = radio_of(capture).own_features()
        doppler.spectrogram(doppler.clean_for(capture, spec), spec)
    except CaptureError as error:
        return str(error)
    return capture.lost


def _on_all_cores(
    work: Callable[[Recording], Outcome], recordings: Sequence[Recording], title: str
) -> Iterator[Outcome]:
    pool = Parallel(n_jobs=-1, return_as="generator", inner_max_num_threads=1, backend="loky")
    outcomes = pool(delayed(work)(recording) for recording in recordings)
    yield from track(outcomes, title, total=len(recordings), console=Console(stderr=True))
