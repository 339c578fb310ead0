"""`psan teach`."""

from argparse import Namespace
from collections import Counter
from datetime import datetime

from psan_flwr.cli.labelling import label
from psan_flwr.errors import SettingsError
from psan_flwr.model import model_file
from psan_flwr.model.model import Model, Prediction
from psan_flwr.recipes.registry import DEFAULT_RECIPE, open_recipe
from psan_flwr.teaching.folder import teach_material
from psan_flwr.teaching.from_neighbours import label_by_neighbours
from psan_flwr.teaching.keeping import replace_model
from psan_flwr.teaching.material import Material, read_material
from psan_flwr.training.loading import load_model


def model_and_material(options: Namespace) -> tuple[Model | None, Material]:
    """Open the model that the flags name, if any, and read the captures to teach it."""
    model = load_model(options.model, options.network, options.recipe) if options.model else None
    recipe = model.recipe if model else open_recipe(options.recipe or DEFAULT_RECIPE)
    if paths := options.neighbours:
        neighbours = [load_model(path, options.network, options.recipe) for path in paths]
        return label_by_neighbours(
            options.data, options.receiver, model, neighbours, recipe, options.other, options.seed
        )
    return model, read_material(options.data, options.receiver, model, recipe, options.seed)


def teach(options: Namespace) -> None:
    """Improve a model from its receiver's captures, or make a first one."""
    if (options.new and options.model) or not (options.new or options.model or options.neighbours):
        raise SettingsError("Give a model to improve, or --new to make a first one.")
    if options.out.exists():
        model_file.read(options.out)  # only a model is ever replaced
    model, material = model_and_material(options)
    lesson = teach_material(model, material, options.other, options.network, options.seed)
    kept = replace_model(lesson.model, options.out)
    unlabelled = material.unlabelled.captures
    inherited = Counter(r.label for r, _ in material.captures if r.name in material.pseudo_labelled)
    labelled = len(material.demonstrations) - inherited.total()
    print(
        f"Taught {material.receiver} from {labelled} labelled and "
        f"{len(material.captures) - labelled} unlabelled captures. "
        f"Classes: {', '.join(lesson.model.classes)}"
    )
    if inherited:
        print("Its neighbours labelled", ", ".join(f"{n} {c}" for c, n in inherited.most_common()))
    print(f"Wrote {options.out}" + (f". The old one is now {kept}" if kept else ""))
    if lesson.worth_labelling:
        print("Most worth labelling next:")
    for recording, features in (unlabelled[place] for place in lesson.worth_labelling):
        guess = Prediction(
            lesson.model.stated(lesson.model.outputs(features.values[None]).logits[0])
        )
        when = (
            f"{datetime.fromtimestamp(recording.time):%Y-%m-%d %H:%M:%S}"
            if recording.time
            else "no time"
        )
        print(f"  {recording.name}\t{when}\tperhaps {guess.label} ({guess.probability:.0%})")
    if labelled:
        print("`psan validate` says how good such a model is.")


def correct(options: Namespace) -> None:
    """Relabel captures, and put the model that is taught so in the old one's place."""
    model = load_model(options.model, options.network, options.recipe)  # before anything changes
    label(options, model.receiver)
    options.out = options.model
    teach(options)
