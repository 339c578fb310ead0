"""Finding the classes without movement, and reporting unusable captures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.data.features import Features, Loaded, load_features
from psan_flwr.data.recording import Recording
from psan_flwr.errors import CaptureError
from psan_flwr.recipes.pipeline import Pipeline

_NAMED = 10  # captures that are named one by one
_MANY, _MANY_OF_ALL = 3, 0.1  # captures, and their share: more are worth advice

Stillness = Mapping[str, tuple[int, int]]
"""By class, how many of its captures show no movement, and of how many."""
_MOST_TRIED = 24  # labelled captures by which a class is judged still
_OFTEN_STILL, _STILLER = 0.25, 5  # a share of a class, and times the other classes' share


def first_of_each_class(
    recordings: Sequence[Recording], per_class: int, recipe: Pipeline, spec: FeatureSpec
) -> Loaded:
    """Read captures of each class until enough are usable, but no more than `per_class`."""
    labels = sorted({recording.label for recording in recordings if recording.label})
    tried, may_be_still = Loaded([], {}), labels if recipe.has_still_classes else ()
    for label in labels:
        wanted = len(tried.usable) + min(per_class or _MOST_TRIED, _MOST_TRIED)
        for recording in (each for each in recordings if each.label == label):
            loaded = load_features([recording], recipe, spec).under(may_be_still)
            tried = Loaded(tried.usable + loaded.usable, tried.unusable | loaded.unusable)
            if len(tried.usable) == wanted:
                break
    return tried


def stillness(loaded: Loaded) -> dict[str, tuple[int, int]]:
    """Count the still captures of each class."""
    labelled = [(r.label, features.is_still) for r, features in loaded.usable if r.label]
    counts, totals = Counter(labelled), Counter(label for label, _ in labelled)
    return {label: (counts[label, True], total) for label, total in totals.items()}


def still_classes(receivers: Iterable[Stillness], recipe: Pipeline) -> tuple[str, ...]:
    """Return the classes that show no movement, if the recipe allows any.

    Half of such a class's captures are still or, since somebody who waits often fidgets, a quarter
    and far more than in the other classes.
    """
    still, totals = Counter[str](), Counter[str]()
    for counts in receivers if recipe.has_still_classes else ():
        for label, (count, total) in counts.items():
            still[label], totals[label] = still[label] + count, totals[label] + total

    def is_still(label: str) -> bool:
        share = still[label] / totals[label]
        elsewhere = (still.total() - still[label]) / max(1, totals.total() - totals[label])
        is_stiller = still[label] > 1 and share >= max(_OFTEN_STILL, _STILLER * elsewhere)
        return share >= 0.5 or is_stiller

    return tuple(sorted(filter(is_still, totals)))


def lost_classes(
    recordings: Sequence[Recording], unusable: Mapping[str, CaptureError]
) -> dict[str, str]:
    """Return the classes whose captures are all unusable, each with the commonest cause."""
    kept = {recording.label for recording in recordings if recording.name not in unusable}
    lost: dict[str, dict[str, CaptureError]] = {}
    for recording in recordings:
        if recording.label and recording.label not in kept:
            lost.setdefault(recording.label, {})[recording.name] = unusable[recording.name]
    return {label: _example(_by_kind(causes)[0]) for label, causes in sorted(lost.items())}


def losses(
    receiver: str, recordings: Sequence[Recording], unusable: Mapping[str, CaptureError]
) -> Iterator[str]:
    """Name a receiver's unusable captures and lost classes. If they are many, say what to do."""
    yield from first_few(
        [f"Skipped at {receiver}: {n} {why}" for n, why in sorted(unusable.items())]
    )
    if len(unusable) >= max(_MANY, _MANY_OF_ALL * len(recordings)):
        for alike in _by_kind(unusable):
            advice = next(iter(alike.values())).advice
            yield (
                f"{len(alike)} of {receiver}'s {len(recordings)} captures are unusable, as "
                f"{_example(alike)}. {advice}"
            )
    for label, cause in lost_classes(recordings, unusable).items():
        yield f"{receiver} has no usable capture of the class {label!r}: {cause}"


def mixed_senders(receiver: str, captures: Iterable[Features]) -> Iterator[str]:
    """Name the senders if a receiver's captures are not all of one link."""
    counts = Counter(each.sender for each in captures if each.sender)
    if len(counts) > 1:
        mixture = ", ".join(f"{count} from {sender}" for sender, count in counts.most_common(5))
        yield (
            f"The captures of {receiver} mix {len(counts)} senders ({mixture}). Each file gives "
            "its most frequent sender, and a movement looks different on each link. Keep one "
            "sender's packets, as `psan record --sender` does"
        )


def first_few(remarks: Sequence[str]) -> list[str]:
    """Keep only the first few warnings about single captures."""
    more = [f"... and {len(remarks) - _NAMED} more like those, which `psan inspect` names"]
    return [*remarks[:_NAMED], *more * (len(remarks) > _NAMED)]


def _by_kind(causes: Mapping[str, CaptureError]) -> list[dict[str, CaptureError]]:
    kinds: dict[type, dict[str, CaptureError]] = {}
    for name, cause in sorted(causes.items()):
        kinds.setdefault(type(cause), {})[name] = cause
    return sorted(kinds.values(), key=len, reverse=True)


def _example(causes: Mapping[str, CaptureError]) -> str:
    name, cause = next(iter(causes.items()))
    return f"{name} {cause}"
