"""Building the recipe, the network and the training settings that a job names."""

from collections.abc import Mapping

from psan_flwr.app.protocol import Job
from psan_flwr.app.settings import Settings
from psan_flwr.code_digest import code_digest, code_identity, method_digest
from psan_flwr.methods.registry import open_method
from psan_flwr.receiver.local_data import Selection
from psan_flwr.receiver.task import Task
from psan_flwr.recipes.arrays import ArrayPipeline
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.recipes.registry import open_recipe
from psan_flwr.recipes.still_room import STILL_ROOM
from psan_flwr.seeds import stable_hash
from psan_flwr.text import find_name
from psan_flwr.trained.loading import open_network
from psan_flwr.training.settings import Sgd
from psan_flwr.user_code import is_user_code, resolve


def recipe_of(settings: Settings, shape: tuple[int, ...] = ()) -> Pipeline:
    """Return the recipe of a run. `shape` is that of its samples, if they are arrays."""
    recipe = open_method(settings.method).recipe or settings.recipe
    if settings.dataset != "arrays":
        return open_recipe(recipe)
    return (
        ArrayPipeline(shape)
        if isinstance(recipe, int)
        else open_recipe(recipe, ArrayPipeline(shape))
    )


def task_of(job: Job) -> Task:
    """Return what all receivers of a job agree on."""
    settings, plan, method = job.settings, job.plan, job.method
    recipe = recipe_of(settings, plan.shape)
    selection = Selection(
        plan.classes,
        plan.features,
        recipe,
        settings.rule(job.division),
        settings.semantic_captures,
        settings.class_ratio,
        plan.still,
        find_name(settings.other, plan.classes),
    )
    augment = recipe.augment_with_noise if settings.self_training else recipe.augment
    sgd = Sgd(
        settings.local_epochs,
        settings.learning_rate,
        settings.batch_size,
        augment if settings.augment else None,
        settings.model_dump().get(method.proximal_key, 0.0),
        settings.momentum,
        method.optimizer or settings.optimizer,
        method.loss,
    )
    network = open_network(
        None if method.recipe == STILL_ROOM else settings.network, len(plan.classes), recipe
    )
    return Task(
        selection,
        network,
        sgd,
        settings.labels_per_class,
        settings.semantics,
        settings.device,
        plan.sources,
        settings.self_training,
        settings.other,
    )


def user_code_of(settings: Settings) -> dict[str, str]:
    """Return a digest of each piece of the user's code that a run's settings name."""
    names = {key: str(getattr(settings, key)) for key in ("recipe", "network")}
    digests = {n: code_digest(resolve(n, key), n) for key, n in names.items() if is_user_code(n)}
    if is_user_code(settings.method):
        digests[settings.method] = method_digest(
            vars(open_method(settings.method)), settings.method
        )
    return digests


def app_digest(own_code: Mapping[str, str]) -> str:
    """Return a digest of all the code of a run, which the server and the receivers must share."""
    return f"{stable_hash(code_identity(), sorted(own_code.items())):016x}"
