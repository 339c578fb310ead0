"""The usual baselines. Each sees as many labelled examples per source as pSAN does."""

from dataclasses import replace

from psan_flwr.federation.messages import Profile
from psan_flwr.federation.offers import Candidate, Offers
from psan_flwr.federation.strategy import PSAN
from psan_flwr.methods.method import AVERAGED, MIXING_KEYS, TRANSFER_KEYS, Method, Training


class _SharedOnly(PSAN):
    """A target has nothing to fine-tune on, and gets the last averaged model."""

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        return [offers.shared()]


LOCAL = Method(
    Training("local", {"warmup": 0, "step": 0}, "everyone", unused_keys=AVERAGED.unused_keys),
    unused_keys=("adapt", "target-labels", "neighbours"),
)
FINETUNE = Method(
    Training("fedavg-finetune", {"step": 0}, unused_keys=(*MIXING_KEYS, *TRANSFER_KEYS)),
    _SharedOnly,
)
FEDPROX = Method(replace(AVERAGED, name="fedprox", is_proximal=True))
CENTRAL = Method(
    replace(AVERAGED, name="central", options={"warmup": 1, "min_replies": 1}, learners="pooled"),
    unused_keys=("min-replies",),
)
