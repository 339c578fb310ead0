"""What the receivers of a federation agree on."""

from dataclasses import dataclass

from psan_flwr.csi.capture import Real
from psan_flwr.csi.timing import Radio
from psan_flwr.model.network import Network
from psan_flwr.receiver.local_data import Selection
from psan_flwr.recipes.scale import Scale
from psan_flwr.recipes.semantics import Parts
from psan_flwr.trained.model import Model
from psan_flwr.training.settings import Sgd


@dataclass(frozen=True)
class Task:
    """All that the receivers of a federation must agree on."""

    selection: Selection
    network: Network
    sgd: Sgd
    labels_per_class: int = 3
    semantics: Parts = "both"
    device: str = "cpu"
    sources: tuple[str, ...] = ()
    is_self_training: bool = False
    """Whether a source also trains on pseudo-labels for its unlabelled captures."""
    other: str = "other"
    """The label of movements that are no gesture, even if no source has it."""

    def model(self, receiver: str, weights: Real, radio: Radio | None, scale: Scale) -> Model:
        """Return these weights as a receiver's model."""
        chosen, recipe = self.selection, self.selection.recipe
        is_source = receiver in self.sources
        return Model(
            receiver,
            chosen.classes,
            chosen.spec,
            self.network,
            weights,
            recipe,
            radio,
            scale,
            chosen.still,
            chosen.other,
            inherited=chosen.classes,
            temperature=recipe.temperature if is_source else recipe.zero_shot_temperature,
        )
