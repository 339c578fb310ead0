"""`psan teach` and `psan correct`."""

from argparse import Namespace
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial

from psan_flwr.cli.command import (
    DATA_DIR,
    MODEL,
    SEED,
    USER_CODE,
    argument,
    as_path,
    command,
    switch,
)
from psan_flwr.cli.feedback import state_folder
from psan_flwr.cli.labelling import LABELS, planned, print_changes
from psan_flwr.data.labelling import set_labels
from psan_flwr.data.manifest_file import FILE_NAME
from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.data.recording import Recording
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.model import model_file
from psan_flwr.model.classifier import Prediction
from psan_flwr.recipes.registry import DEFAULT_RECIPE, open_recipe
from psan_flwr.storage import file_lock
from psan_flwr.teaching.correction import corrected
from psan_flwr.teaching.folder import teach_material
from psan_flwr.teaching.from_neighbours import label_by_neighbours
from psan_flwr.teaching.material import Material, read_material
from psan_flwr.teaching.saving import replace_model
from psan_flwr.text import find_name
from psan_flwr.trained.loading import load_model
from psan_flwr.trained.model import Model


def _model_and_material(options: Namespace) -> tuple[Model | None, Material]:
    """Open the model that the flags name, if any, and read the captures to teach it."""
    model = load_model(options.model, options.network, options.recipe) if options.model else None
    recipe = model.recipe if model else open_recipe(options.recipe or DEFAULT_RECIPE)
    if paths := options.neighbours:
        neighbours = [load_model(path, options.network, options.recipe) for path in paths]
        return label_by_neighbours(
            options.data, options.receiver, model, neighbours, recipe, options.other, options.seed
        )
    feedback = partial(_with_feedback, options)
    return model, read_material(
        options.data, options.receiver, model, recipe, options.seed, feedback
    )


@command(
    argument("model", "the model to improve", nargs="?", type=as_path),
    DATA_DIR,
    switch("--new", "make a first model, in place of MODEL"),
    argument("--out", "where to write the model", type=as_path, required=True, metavar="FILE"),
    argument("--receiver", "use this receiver's rows (default: those of the model's receiver)"),
    argument(
        "--neighbour",
        "learn from this model's predictions for the same movements; can be repeated",
        dest="neighbours",
        action="append",
        type=as_path,
        metavar="MODEL",
    ),
    argument(
        "--other", "the label of movements that are no gesture (default: other)", metavar="LABEL"
    ),
    SEED,
    *USER_CODE,
    example="psan teach --new recordings --out hall.safetensors",
)
def teach(options: Namespace) -> None:
    """Improve a model from its receiver's captures, labelled or not, or make a first model."""
    if (options.new and options.model) or not (options.new or options.model or options.neighbours):
        raise SettingsError("Give a model to improve, or --new to make a first one.")
    if options.out.exists():
        model_file.read(options.out)  # only a model is ever replaced
    with file_lock(options.out) if options.out.exists() else nullcontext():
        model, material = _model_and_material(options)
        tuning = teach_material(model, material, options.other, options.network, options.seed)
        kept = replace_model(tuning.model, options.out)
    unlabelled = material.unlabelled.captures
    inherited = Counter(r.label for r, _ in material.captures if r.name in material.pseudo_labelled)
    labelled = len(material.demonstrations) - inherited.total()
    print(
        f"Taught {material.receiver} from {labelled} labelled and "
        f"{len(material.captures) - labelled} unlabelled captures. "
        f"Classes: {', '.join(tuning.model.classes)}"
    )
    if inherited:
        print("Its neighbours labelled", ", ".join(f"{n} {c}" for c, n in inherited.most_common()))
    print(f"Wrote {options.out}" + (f". The old one is now {kept}" if kept else ""))
    if tuning.worth_labelling:
        print("Most worth labelling next:")
    for recording, features in (unlabelled[place] for place in tuning.worth_labelling):
        logits = tuning.model.outputs(features.values[None]).logits[0]
        prediction = Prediction(tuning.model.calibrated_probabilities(logits))
        when = (
            f"{datetime.fromtimestamp(recording.time):%Y-%m-%d %H:%M:%S}"
            if recording.time
            else "no time"
        )
        print(
            f"  {recording.name}\t{when}\tperhaps {prediction.label} ({prediction.probability:.0%})"
        )
    if labelled:
        print("`psan validate` says how good such a model is.")


@command(
    MODEL, *LABELS, *USER_CODE, example="psan correct hall.safetensors recordings --last other"
)
def correct(options: Namespace) -> None:
    """Relabel recorded events and update the model in place. Both change, or neither does."""
    receiver = model_file.read(options.model)[1]["receiver"]
    changes = planned(options, receiver)  # at once, since further events may come
    labels = {each.row.path: each.label for each in changes}

    def relabelled(name: str, rows: list[Recording]) -> list[Recording]:
        if missing := labels.keys() - {row.name for row in rows}:
            raise DataError(
                f"{min(missing)} is a copy, or marked as test. Use `psan label` for it."
            )
        rows = [replace(r, label=labels.get(r.name, r.label) or None) for r in rows]
        return _with_feedback(options, name, rows)

    with file_lock(options.model):
        model = load_model(options.model, options.network, options.recipe)
        material = read_material(options.data, receiver, model, model.recipe, 0, relabelled, labels)
        taught = corrected(
            model,
            material,
            labels,
            lambda: teach_material(model, material, None, options.network, 0).model,
        )
        set_labels(options.data, labels)
        try:
            kept = replace_model(taught, options.model)
        except BaseException:
            set_labels(options.data, {each.row.path: each.row["label"] for each in changes})
            raise
    print_changes(changes)
    print(f"Wrote {options.model}. The old one is now {kept}")


def _with_feedback(options: Namespace, receiver: str, rows: list[Recording]) -> list[Recording]:
    """Add what a listener without --record was told through its controls."""
    folder = state_folder(options.model or options.out)
    if not (folder / FILE_NAME).exists() or folder.resolve() == options.data.resolve():
        return rows
    own = (
        own for name, own in open_manifest(folder).receivers.items() if find_name(name, [receiver])
    )
    added = [replace(r, name=str(r.origin)) for each in own for r in each if r.label]
    if added:
        print(f"Also using {len(added)} labelled captures from {folder}")
    return rows + added
