"""From recordings to features, through the cache."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median_low

from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track
from threadpoolctl import ThreadpoolController

from psan_flwr.csi import timing
from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.paths import estimate_paths
from psan_flwr.csi.timing import Radio
from psan_flwr.data import bvp
from psan_flwr.data.cache import Entry, cache_folder, cached, entry_path, own_cache_folder
from psan_flwr.data.recording import Recording, Sample
from psan_flwr.data.splits import shuffled
from psan_flwr.data.widar3_facts import PACKET_RATE
from psan_flwr.errors import CaptureError, DataError, NoRateError, RecipeError, StillError
from psan_flwr.recipes.arrays import ARRAY_RADIO, ARRAYS, as_sample
from psan_flwr.recipes.pipeline import Paths, Pipeline

_SURVEYED = 7  # captures that stand for a receiver at the handshake
_WORTH_PROCESSES = 400  # captures: fewer are done before more processes have started
_TASK = 32  # captures that a process is given at a time


@dataclass(frozen=True)
class Features:
    """All that a run uses of one capture."""

    held: Real | Callable[[], Real]
    """The values or, in a set too large for memory, the way to read them."""
    paths: Paths | None
    radio: Radio
    doubts: list[str]
    is_still: bool = False
    sender: str = ""

    @property
    def values(self) -> Real:
        """Of the recipe's shape, and not yet on the receiver's scale."""
        return self.held() if callable(self.held) else self.held


@dataclass(frozen=True)
class Loaded:
    """The outcome for some recordings, in their order."""

    usable: list[tuple[Recording, Features]]
    unusable: dict[str, CaptureError]
    """The cause, by the recording's name."""

    def under(self, still: Collection[str]) -> "Loaded":
        """Refuse the captures that show no movement, unless some classes are `still`."""
        refused = {
            r.name: StillError("shows no motion")
            for r, f in self.usable
            if f.is_still and not still
        }
        return Loaded(
            [(r, f) for r, f in self.usable if r.name not in refused], self.unusable | refused
        )


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def survey(recordings: Sequence[Recording], count: int = _SURVEYED) -> Radio:
    """Measure `count` of a receiver's captures, the same ones for every seed."""
    if recordings and isinstance(recordings[0].origin, Sample):
        return ARRAY_RADIO
    radios, causes = [], []
    for recording in shuffled(recordings, "survey"):
        try:
            path = entry_path(cache_folder(), recording, "radio")
            radios.append(Radio(**cached(path, partial(_measure, recording))[1]))
        except CaptureError as error:
            advice = f". {error.advice}" if isinstance(error, NoRateError) else ""
            causes.append(f"{recording.name} {error}{advice}")
        if len(radios) == count:
            break
    if not causes and not radios:
        raise DataError("has only copies of other receivers' captures")
    if not radios:
        raise DataError(f"has no readable capture among {len(causes)}: {causes[0]}")
    return typical(radios)


def typical(radios: Sequence[Radio]) -> Radio:
    """Return the median of each figure, and the commonest name."""
    return Radio(
        median_low(radio.rate for radio in radios),
        median_low(radio.seconds for radio in radios),
        median_low(radio.antennas for radio in radios),
        median_low(radio.subcarriers for radio in radios),
        Counter(radio.name for radio in radios).most_common(1)[0][0],
        median_low(radio.carrier for radio in radios),
        sorted(radio.rate for radio in radios)[(len(radios) + 5) // 10],
        median_low(radio.only_amplitudes for radio in radios),
    )


def _measure(recording: Recording) -> Entry:
    if recording.projection is None:
        return {}, asdict(Radio.of(recording.capture()))
    return {}, asdict(_profile_radio(bvp.parse_profile(recording.read())))


def _profile_radio(power: Real) -> Radio:
    return Radio(PACKET_RATE, power.shape[1] / bvp.FRAME_RATE, 3, 30, "velocity profile")


def load_features(recordings: Sequence[Recording], recipe: Pipeline, spec: FeatureSpec) -> Loaded:
    """Make each recording's features, or find them in the cache. Still captures are among them."""
    return _load(recordings, recipe, spec, own_cache_folder() if recipe.code else cache_folder())


def _load(
    recordings: Sequence[Recording], recipe: Pipeline, spec: FeatureSpec, folder: Path | None
) -> Loaded:
    loaded = Loaded([], {})
    with _thread_pools().limit(limits=1):  # the same bits on any number of cores
        for recording in recordings:
            try:
                loaded.usable.append((recording, _features(recording, recipe, spec, folder)))
            except CaptureError as error:
                loaded.unusable[recording.name] = error.with_traceback(None)
            except RecipeError as error:
                raise RecipeError(f"{recording.name}: {error}.") from error.__cause__
    return loaded


def _features(
    recording: Recording, recipe: Pipeline, spec: FeatureSpec, folder: Path | None
) -> Features:
    if isinstance(sample := recording.origin, Sample):
        read = partial(_of_sample, sample, recipe)
        values = read()  # so that a bad one shows now, even if it isn't held
        return Features(read if sample.is_one_of_many else values, None, ARRAY_RADIO, [])
    compute = partial(_extract, recording, recipe, spec)
    path = folder and entry_path(folder, recording, (recipe.name, spec))
    arrays, facts = cached(path, compute) if path else compute()
    paths = (arrays["static"], arrays["moving"]) if "static" in arrays else None
    return Features(
        arrays["values"],
        paths,
        Radio(**facts["radio"]),
        facts["doubts"],
        facts["still"],
        facts["sender"],
    )


def _of_sample(sample: Sample, recipe: Pipeline) -> Real:
    return recipe.of_sample(as_sample(sample.load()))


def _extract(recording: Recording, recipe: Pipeline, spec: FeatureSpec) -> Entry:
    if recording.projection is not None:
        power = bvp.parse_profile(recording.read())
        shifts = bvp.doppler_shifts(recording.projection)
        arrays = {"values": recipe.of_profile(power, shifts, bvp.FRAME_RATE, spec)}
        radio = _profile_radio(power)
        return arrays, {"radio": asdict(radio), "doubts": [], "still": False, "sender": ""}
    capture = recording.capture()
    radio, analysis = Radio.of(capture), recipe.analyse(capture, spec, accepts_still=True)
    arrays = {"values": analysis.features}
    if analysis.channel:
        arrays["static"], arrays["moving"] = estimate_paths(analysis.channel, spec.use_phase)
    doubts = [*timing.doubts(capture), *analysis.doubts]
    facts = {"doubts": doubts, "still": analysis.is_still(), "sender": capture.sender}
    return arrays, {"radio": asdict(radio), **facts}


def warm_cache(recordings: Sequence[Recording], recipe: Pipeline, spec: FeatureSpec) -> None:
    """Compute a built-in recipe's features that are not in the cache yet, on all cores."""
    if recipe.code or recipe.name == ARRAYS:
        return
    folder = cache_folder()
    missing = [r for r in recordings if not entry_path(folder, r, (recipe.name, spec)).exists()]
    if len(missing) < _WORTH_PROCESSES:
        return
    tasks = [missing[start : start + _TASK] for start in range(0, len(missing), _TASK)]
    pool = Parallel(n_jobs=-1, return_as="generator", inner_max_num_threads=1, backend="loky")
    outcomes = pool(delayed(_load)(task, recipe, spec, folder) for task in tasks)
    console = Console(stderr=True)
    bar = track(
        outcomes, "Making features", len(tasks), console=console, disable=not console.is_terminal
    )
    for _ in bar:
        pass
