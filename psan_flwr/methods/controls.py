"""Controls: pSAN with a part of its transfer taken out, and a test for a leaking split."""

from bisect import bisect_left
from dataclasses import replace
from typing import TYPE_CHECKING

from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.federation.strategy import PSAN
from psan_flwr.methods.baselines import LOCAL
from psan_flwr.methods.method import TRANSFER_KEYS, Method
from psan_flwr.recipes import still_room
from psan_flwr.seeds import seeded

if TYPE_CHECKING:
    from psan_flwr import Local


class Uniform(PSAN):
    """Every target gets the plain mean of the sources' models."""

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """Offer that model alone."""
        return [offers.mean()]


class _Nearest(PSAN):
    """A target gets the model of the one source whose semantics are nearest."""

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        return [offers.nearest(target.vector)]


class _Shuffled(PSAN):
    """A target is taken for another target or, if it is the only one, for a source."""

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        if not offers.sources:
            return [offers.shared()]
        rng, targets = seeded("shuffled", self.engine_options.seed, target.name), offers.targets
        if len(targets) > 1:
            own = bisect_left(targets, target.name, key=lambda profile: profile.name)
            other = int(rng.integers(len(targets) - 1))
            vector = targets[other if other < own else other + 1].vector
        else:
            vector = offers.vector_of(offers.sources[rng.integers(len(offers.sources))])
        return super().candidates(Profile(target.name, "target", vector), offers, can_pick)


def _ridge(local: "Local") -> float:
    weight, bias = local.module.parameters()
    inputs, labels = local.inputs.cpu().numpy(), local.labels.cpu().numpy()
    fitted = weight.new_tensor(still_room.ridge_weights(inputs, labels, len(bias)))
    weight.data, bias.data = fitted[: -len(bias)].view_as(weight), fitted[-len(bias) :]
    return 0.0


UNIFORM = Method(Uniform, trained_as="psan", unused_keys=TRANSFER_KEYS)
NEAREST = Method(_Nearest, trained_as="psan", unused_keys=TRANSFER_KEYS)
SHUFFLED = Method(_Shuffled, trained_as="psan")
STILL_ROOM = replace(LOCAL, local_update=_ridge, recipe=still_room.STILL_ROOM)
