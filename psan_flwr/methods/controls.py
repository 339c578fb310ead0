"""Controls: pSAN's training, with a part of the transfer taken out."""

from bisect import bisect_left

from psan_flwr.federation.messages import Profile
from psan_flwr.federation.offers import Candidate, Offers
from psan_flwr.federation.strategy import PSAN
from psan_flwr.methods.method import PERSONAL, TRANSFER_KEYS, Method
from psan_flwr.seeds import seeded


class _Uniform(PSAN):
    """Every target gets the plain mean of the sources' models."""

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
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
        rng, targets = seeded("shuffled", self._seed, target.name), offers.targets
        if len(targets) > 1:
            own = bisect_left(targets, target.name, key=lambda profile: profile.name)
            other = int(rng.integers(len(targets) - 1))
            vector = targets[other if other < own else other + 1].vector
        else:
            vector = offers.vector_of(offers.sources[rng.integers(len(offers.sources))])
        return super().candidates(Profile(target.name, "target", vector), offers, can_pick)


UNIFORM = Method(PERSONAL, _Uniform, unused_keys=TRANSFER_KEYS)
NEAREST = Method(PERSONAL, _Nearest, unused_keys=TRANSFER_KEYS)
SHUFFLED = Method(PERSONAL, _Shuffled)
