"""The usual baselines. Each sees as many labelled examples per source as pSAN does."""

from dataclasses import replace

from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.federation.averaging import Averaging
from psan_flwr.federation.strategy import PSAN
from psan_flwr.methods.method import MIXING_KEYS, TEACHING_KEYS, TRANSFER_KEYS, Method


class SharedOnly(PSAN):
    """A target gets the last averaged model."""

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """Offer that model alone."""
        return [offers.shared()]


_UNUSED = (*MIXING_KEYS, *TRANSFER_KEYS)
FEDAVG = Method(Averaging)
LOCAL = Method(
    options={"warmup": 0, "step": 0}, learners="everyone", unused_keys=(*_UNUSED, *TEACHING_KEYS)
)
FINETUNE = Method(SharedOnly, {"step": 0, "context_widths": ()}, unused_keys=_UNUSED)
FEDPROX = replace(FEDAVG, proximal_key="proximal-mu")
CENTRAL = replace(FEDAVG, options={"min_replies": 1, "fraction_train": 1.0}, learners="pooled")
