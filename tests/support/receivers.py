"""A Receiver on the toy captures, set up as a default run would. Nothing here imports Flower."""

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.data.manifest import manifest_catalog
from psan_flwr.model.cnn import Cnn
from psan_flwr.receiver.local_data import Selection
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.receiver.task import Task
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.training.settings import Sgd


def receiver_at(data, name, **selection):
    recipe = RECIPES[2]
    chosen = Selection(("pull", "push", "wave"), FeatureSpec(100, 1.41, True), recipe, **selection)
    task = Task(chosen, Cnn(3), Sgd(2, 0.05, 6, recipe.augment_with_noise), is_self_training=True)
    return Receiver(name, manifest_catalog(data).receivers[name], task)
