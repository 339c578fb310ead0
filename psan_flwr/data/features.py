"""From recordings to features, through the cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from statistics import median_low

from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track
from threadpoolctl import ThreadpoolController

from psan_flwr.csi import timing
from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.paths import estimate_paths
from psan_flwr.csi.reading import parse_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.data import bvp
from psan_flwr.data.cache import Entry, cached, is_cached
from psan_flwr.data.recording import Recording
from psan_flwr.data.splits import shuffled
from psan_flwr.data.widar3_facts import PACKET_RATE
from psan_flwr.errors import CaptureError, DataError
from psan_flwr.recipes import RECIPES

_SURVEYED = 7  # captures that stand for a receiver at the handshake
_WORTH_PROCESSES = 200  # captures: fewer are done before more processes have started


@dataclass(frozen=True)
class Features:
    """All that a run uses of one capture."""

    spectrogram: Real
    paths: tuple[Real, Real] | None
    """The static and the moving paths. A velocity profile has none."""
    radio: Radio
    doubts: list[str]


@dataclass(frozen=True)
class Loaded:
    """The outcome for some recordings, in their order."""

    usable: list[tuple[Recording, Features]]
    unusable: dict[str, str]
    """The cause, by the recording's name."""


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def survey(recordings: Sequence[Recording]) -> Radio:
    """Measure a few of a receiver's captures, the same ones for every seed."""
    radios, causes = [], []
    for recording in shuffled(recordings, "survey"):
        try:
            radios.append(Radio(**cached(recording, "radio", partial(_measure, recording))[1]))
        except CaptureError as error:
            causes.append(f"{recording.name} {error}")
        if len(radios) == _SURVEYED:
            break
    if not causes and not radios:
        raise DataError("has only copies of other receivers' captures")
    if not radios:
        raise DataError(f"has no readable capture among {len(causes)}: {causes[0]}")
    return typical(radios)


def typical(radios: Sequence[Radio]) -> Radio:
    """Give the median of each figure, and the commonest name."""
    return Radio(
        median_low(radio.rate for radio in radios),
        median_low(radio.seconds for radio in radios),
        median_low(radio.antennas for radio in radios),
        median_low(radio.subcarriers for radio in radios),
        Counter(radio.name for radio in radios).most_common(1)[0][0],
    )


def _measure(recording: Recording) -> Entry:
    if recording.projection is None:
        return {}, asdict(Radio.of(parse_capture(recording.read())))
    return {}, asdict(_profile_radio(bvp.parse_profile(recording.read())))


def _profile_radio(power: Real) -> Radio:
    return Radio(PACKET_RATE, power.shape[1] / bvp.FRAME_RATE, 3, 30, "velocity profile")


def load_features(recordings: Sequence[Recording], recipe: int, spec: FeatureSpec) -> Loaded:
    """Make each recording's features, or find them in the cache."""
    loaded = Loaded([], {})
    with _thread_pools().limit(limits=1):  # the same bits on any number of cores
        for recording in recordings:
            try:
                compute = partial(_extract, recording, recipe, spec)
                arrays, facts = cached(recording, (recipe, spec), compute)
            except CaptureError as error:
                loaded.unusable[recording.name] = str(error)
                continue
            paths = (arrays["static"], arrays["moving"]) if "static" in arrays else None
            radio = Radio(**facts["radio"])
            loaded.usable.append(
                (recording, Features(arrays["spectrogram"], paths, radio, facts["doubts"]))
            )
    return loaded


def _extract(recording: Recording, recipe: int, spec: FeatureSpec) -> Entry:
    if recording.projection is not None:
        power, shifts = (
            bvp.parse_profile(recording.read()),
            bvp.doppler_shifts(recording.projection),
        )
        image = RECIPES[recipe].spectrogram_of_profile(power, shifts, bvp.FRAME_RATE, spec)
        return {"spectrogram": image}, {"radio": asdict(_profile_radio(power)), "doubts": []}
    capture = parse_capture(recording.read())
    image, channel = RECIPES[recipe].analyse(capture, spec)
    static, moving = estimate_paths(channel, spec.use_phase)
    facts = {"radio": asdict(Radio.of(capture)), "doubts": timing.doubts(capture)}
    return {"spectrogram": image, "static": static, "moving": moving}, facts


def warm_cache(recordings: Sequence[Recording], recipe: int, spec: FeatureSpec) -> None:
    """Compute the features that are not in the cache yet, on all cores."""
    missing = [recording for recording in recordings if not is_cached(recording, (recipe, spec))]
    if len(missing) < _WORTH_PROCESSES:
        return
    work = partial(load_features, recipe=recipe, spec=spec)
    pool = Parallel(n_jobs=-1, return_as="generator", inner_max_num_threads=1, backend="loky")
    outcomes = pool(delayed(work)([recording]) for recording in missing)
    console = Console(stderr=True)
    bar = track(
        outcomes, "Making features", len(missing), console=console, disable=not console.is_terminal
    )
    for _ in bar:
        pass
