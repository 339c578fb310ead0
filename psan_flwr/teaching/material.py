"""A receiver's rows of a manifest, read for teaching, with a warning for each problem."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.timing import Radio
from psan_flwr.data import usability
from psan_flwr.data.features import Features, load_features, survey, warm_cache
from psan_flwr.data.manifest_rows import open_manifest, rows_of, without_test_rows
from psan_flwr.data.recording import Recording
from psan_flwr.data.splits import shuffled
from psan_flwr.errors import CaptureError, DataError
from psan_flwr.log import LOG
from psan_flwr.model.examples import FROM_NEIGHBOURS, Demonstration, stacked
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.seeds import stable_hash
from psan_flwr.teaching.fine_tuning import MOST_CAPTURES
from psan_flwr.teaching.references import Recut, as_streamed, recutter
from psan_flwr.trained.model import Model

_SURVEYED = 60  # captures, enough to tell the slowest rate that a link usually has


@dataclass(frozen=True)
class Material:
    """One receiver's usable captures."""

    receiver: str
    manifest_id: str
    """Stands for their manifest."""
    recipe: Pipeline
    spec: FeatureSpec
    radio: Radio
    captures: list[tuple[Recording, Features]]
    still: tuple[str, ...]
    """The labels that show no movement."""
    refused: dict[str, CaptureError]
    """The cause for each labelled capture that is unusable."""
    heard: dict[str, Real]
    """The features of labelled captures as a listener would have cut them, by name."""
    pseudo_labelled: frozenset[str] = frozenset()
    """The names of the captures whose labels are a neighbour's predictions."""

    @property
    def labelled(self) -> "Material":
        """The captures that have a label."""
        return replace(self, captures=[(r, f) for r, f in self.captures if r.label])

    @property
    def unlabelled(self) -> "Material":
        """The captures that have none."""
        return replace(self, captures=[(r, f) for r, f in self.captures if not r.label])

    @property
    def features(self) -> Real:
        """(captures, ...)"""
        return stacked((features.values for _, features in self.captures), self.recipe.shape)

    @property
    def recut(self) -> Recut:
        """Cuts its captures as a listener would."""
        return recutter(self.captures, self.recipe, self.spec, self.radio.seconds)

    @property
    def demonstrations(self) -> list[Demonstration]:
        """The labelled captures, as a model keeps them."""
        return [
            Demonstration(
                f.values,
                r.label,
                FROM_NEIGHBOURS if r.name in self.pseudo_labelled else self.manifest_id,
                self.heard.get(r.name),
            )
            for r, f in self.captures
            if r.label
        ]


def read_material(
    folder: Path,
    receiver: str | None,
    model: Model | None,
    recipe: Pipeline,
    seed: int,
    edit: Callable[[str, list[Recording]], list[Recording]] | None = None,
    needed: Collection[str] = (),
) -> Material:
    """Read a receiver's captures as `model` needs them or, without one, as suits them.

    `edit` may change the receiver's rows first. Captures whose names are `needed` are read
    however many there are.
    """
    catalog = without_test_rows(open_manifest(folder))
    name, recordings = rows_of(catalog, receiver, model.receiver if model else None)
    recordings = edit(name, recordings) if edit else recordings
    radio = radio_of(name, recordings)
    return material_of(folder, name, _within_limit(recordings, seed, needed), radio, model, recipe)


def radio_of(name: str, recordings: Sequence[Recording]) -> Radio:
    """Return what a receiver's captures are usually like."""
    try:
        return survey(recordings, _SURVEYED)
    except DataError as error:
        raise DataError(f"{name} {error}") from None


def material_of(
    folder: Path,
    name: str,
    recordings: Sequence[Recording],
    radio: Radio,
    model: Model | None,
    recipe: Pipeline,
) -> Material:
    """Read these `recordings` of the receiver `name`, which the manifest in `folder` lists."""
    spec = model.spec if model else recipe.spec_for([radio])
    warm_cache(recordings, recipe, spec)
    loaded = load_features(recordings, recipe, spec)
    still = usability.still_classes([usability.stillness(loaded)], recipe)
    loaded = loaded.under([*still, *(model.still if model else ())])
    if not loaded.usable:
        path, cause = next(iter(loaded.unusable.items()))
        raise DataError(
            f"None of the {len(recordings)} captures is usable: {path} {cause}. {cause.advice}."
        )
    doubts = [f"{r.name} {doubt}" for r, features in loaded.usable for doubt in features.doubts]
    for remark in (
        *usability.first_few(doubts),
        *usability.losses(name, recordings, loaded.unusable),
    ):
        LOG.warning("%s", remark)
    _warn_of_other_radios(loaded.usable, radio)
    for remark in usability.mixed_senders(name, (features for _, features in loaded.usable)):
        LOG.warning("%s", remark)
    sheet = folder.expanduser().resolve()
    manifest_id = f"{stable_hash(str(sheet.parent if sheet.is_file() else sheet)):016x}"
    refused = {
        r.name: loaded.unusable[r.name] for r in recordings if r.label and r.name in loaded.unusable
    }
    cuts = {
        r.name: as_streamed(r, recipe, spec, radio.seconds) for r, _ in loaded.usable if r.label
    }
    heard = {name: features for name, features in cuts.items() if features is not None}
    return Material(name, manifest_id, recipe, spec, radio, loaded.usable, still, refused, heard)


def _within_limit(
    recordings: Sequence[Recording], seed: int, needed: Collection[str]
) -> list[Recording]:
    mixed = shuffled(recordings, "teach", seed)
    unlabelled = [recording for recording in mixed if recording.label is None]
    unlabelled.sort(key=lambda recording: recording.name not in needed)
    if len(unlabelled) > MOST_CAPTURES:
        LOG.warning("Using %d of the %d unlabelled captures", MOST_CAPTURES, len(unlabelled))
    return [r for r in mixed if r.label is not None] + unlabelled[:MOST_CAPTURES]


def _warn_of_other_radios(captures: list[tuple[Recording, Features]], usual: Radio) -> None:
    odd = [f"{r.name} {how}" for r, f in captures for how in f.radio.unlike(usual, "its receiver")]
    for remark in usability.first_few(odd):
        LOG.warning("%s", remark)
