"""Teaching a model from its receiver's rows of a manifest, outside any federation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.reading import AnyPath
from psan_flwr.csi.timing import Radio
from psan_flwr.data.features import Features, load_features, survey, warm_cache
from psan_flwr.data.listing import open_manifest, rows_of
from psan_flwr.data.recording import Recording
from psan_flwr.data.splits import shuffled
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.log import LOG
from psan_flwr.model.examples import stacked
from psan_flwr.model.model import Model
from psan_flwr.recipes import RECIPES
from psan_flwr.seeds import seeded
from psan_flwr.teaching import confidence
from psan_flwr.teaching import lesson as teaching
from psan_flwr.training.devices import select_device
from psan_flwr.training.loading import Builder, open_network


@dataclass(frozen=True)
class Taught:
    """A taught model, and what its teacher should hear."""

    model: Model
    labelled: int
    unlabelled: int
    worth_labelling: list[str]
    """Captures by name, the most useful first."""


def teach(
    model: Model | None,
    data_dir: AnyPath,
    *,
    receiver: str | None = None,
    other: str | None = None,
    network: str | Builder | None = None,
    seed: int = 0,
) -> Model:
    """Give a better model, from a receiver's rows of a manifest, labelled or not.

    Parameters
    ----------
    model : Model or None
        It is left as it is. With None, a first model is made from the labelled rows.
    data_dir : path
        A folder with a `manifest.csv`. A label that the model doesn't know becomes a new class.
    receiver : str, optional
        Whose rows to use. By default the model's receiver's, or those of the only one listed.
    other : str, optional
        The label of movements that are no gesture. `listen` gives them no label.
    network : str or callable, optional
        For a first model, a network of your own.
    seed : int
    """
    return teach_from_folder(model, Path(data_dir), receiver, other, network, seed).model


def teach_from_folder(
    model: Model | None,
    folder: Path,
    receiver: str | None,
    other: str | None,
    network: str | Builder | None,
    seed: int,
) -> Taught:
    """Do `teach`, and keep what the command reports."""
    if model is not None and not isinstance(model, Model):
        raise SettingsError("teach takes a model from load_model, or None for a first model.")
    name, recordings = rows_of(open_manifest(folder), receiver, model.receiver if model else None)
    rng, radio, known = (
        seeded("teach", seed),
        survey(recordings),
        len(model.classes) if model else 0,
    )
    recipe = model.recipe if model else 1
    spec = model.spec if model else FeatureSpec.for_receivers([radio])
    usable = _usable(_within_limit(recordings, seed), recipe, spec)
    shown = [(features.spectrogram, r.label) for r, features in usable if r.label is not None]
    unlabelled = [(r.name, features.spectrogram) for r, features in usable if r.label is None]
    if model is None:
        classes = sorted({label for _, label in shown})
        model = _untrained(name, classes, spec, radio, network or RECIPES[recipe].network, rng)
    elif network:
        LOG.warning("network has no effect, since the model has one")
    for mismatch in model.mismatches(radio):
        LOG.warning("A typical capture of %s %s", name, mismatch)
    _announce_new_classes(model, [label for _, label in shown])

    model = replace(model, receiver=name, radio=radio, other=other or model.other)
    model = teaching.with_demonstrations(model, shown, rng)
    if other and other not in model.classes:
        raise SettingsError(f"No usable capture of {name} has the label {other!r}.")
    images = stacked(image for _, image in unlabelled)
    lesson = teaching.teach(model, images, rng, select_device("auto"), known)
    if lesson.declined:
        raise DataError(f"The model can't be taught: {lesson.declined}. Record or label more.")
    if flag := confidence.doubt(lesson.model.probabilities(images)):
        LOG.warning("The taught model is %s on %s's captures. %s", flag, name, confidence.ADVICE)
    suggested = [unlabelled[place][0] for place in lesson.worth_labelling]
    return Taught(lesson.model, len(shown), len(unlabelled), suggested)


def _within_limit(recordings: Sequence[Recording], seed: int) -> list[Recording]:
    mixed = shuffled(recordings, "teach", seed)
    unlabelled = [recording for recording in mixed if recording.label is None]
    if len(unlabelled) > teaching.MOST_CAPTURES:
        LOG.warning(
            "Using %d of the %d unlabelled captures", teaching.MOST_CAPTURES, len(unlabelled)
        )
    return [r for r in mixed if r.label is not None] + unlabelled[: teaching.MOST_CAPTURES]


def _usable(
    recordings: list[Recording], recipe: int, spec: FeatureSpec
) -> list[tuple[Recording, Features]]:
    warm_cache(recordings, recipe, spec)
    loaded = load_features(recordings, recipe, spec)
    if not loaded.usable:
        name, cause = next(iter(loaded.unusable.items()))
        raise DataError(f"None of the {len(recordings)} captures is usable: {name} {cause}")
    for name, cause in sorted(loaded.unusable.items()):
        LOG.warning("Skipped: %s %s", name, cause)
    for recording, features in loaded.usable:
        for doubt in features.doubts:
            LOG.warning("%s %s", recording.name, doubt)
    return loaded.usable


def _untrained(
    name: str,
    classes: list[str],
    spec: FeatureSpec,
    radio: Radio,
    network: str | Builder,
    rng: np.random.Generator,
) -> Model:
    if len(classes) < 2:
        raise DataError(
            f"A first model needs usable labelled captures of two classes, and {name} has "
            f"{len(classes)}. `psan record --labels` makes some."
        )
    built = open_network(network, len(classes))
    return Model(name, tuple(classes), spec, built, built.initial_weights(rng), radio=radio)


def _announce_new_classes(model: Model, labels: list[str]) -> None:
    known = {name.casefold(): name for name in model.classes}
    for label, count in sorted(Counter(labels).items()):
        if label not in model.classes:
            alike = get_close_matches(label.casefold(), known, n=1, cutoff=0.8)
            hint = f". Was it meant to be {known[alike[0]]!r}?" if alike else ""
            LOG.warning("%r becomes a new class, from %d labelled captures%s", label, count, hint)
