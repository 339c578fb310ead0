"""From a job's names and numbers to the recipe, network and training that they stand for."""

from psan_flwr.app.settings import Settings
from psan_flwr.app.wire import Job
from psan_flwr.code_digest import code_digest
from psan_flwr.own_code import OWN_CODE_KEYS, is_own, resolve
from psan_flwr.receiver.local_data import Selection
from psan_flwr.receiver.task import Task
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.recipes.registry import open_recipe
from psan_flwr.text import spelled_as
from psan_flwr.training.loading import open_network
from psan_flwr.training.settings import Sgd


def recipe_of(settings: Settings) -> Pipeline:
    """Give the recipe of a run."""
    return open_recipe(settings.recipe)


def task_of(job: Job) -> Task:
    """Give what all receivers of a job agree on."""
    settings, plan, recipe = job.settings, job.plan, recipe_of(job.settings)
    selection = Selection(
        plan.classes,
        plan.features,
        recipe,
        settings.seed,
        settings.test_fraction,
        settings.semantic_captures,
        settings.class_ratio,
        plan.still,
        spelled_as(settings.other, plan.classes),
    )
    sgd = Sgd(
        settings.local_epochs,
        settings.learning_rate,
        settings.batch_size,
        recipe.augment if settings.augment else None,
        settings.proximal_mu if job.method.training.is_proximal else 0.0,
    )
    network = open_network(settings.network, len(plan.classes), recipe)
    return Task(
        selection, network, sgd, settings.labels_per_class, settings.semantics, settings.device
    )


def own_code_of(settings: Settings) -> dict[str, str]:
    """Give a digest of each piece of the user's code that a run's settings name."""
    names = {key: str(getattr(settings, key)) for key in OWN_CODE_KEYS}
    return {name: code_digest(resolve(name, key)) for key, name in names.items() if is_own(name)}
