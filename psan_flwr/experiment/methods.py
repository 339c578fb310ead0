"""The methods that a run can use. All are the PSAN strategy, set up in different ways."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from psan_flwr.algorithm.distances import distances_to
from psan_flwr.data.recording import seeded
from psan_flwr.experiment.plan import Job
from psan_flwr.experiment.settings import MethodName, items
from psan_flwr.federation.messages import Member
from psan_flwr.federation.offers import Candidate, Offers
from psan_flwr.federation.strategy import PSAN


class _Uniform(PSAN):
    """Control: every target gets the plain mean of the sources' models."""

    def _candidates(self, offers: Offers, name: str, member: Member) -> list[Candidate]:
        return [offers.mean()]


class _Nearest(PSAN):
    """Control: a target gets the model of the one source whose semantics are nearest."""

    def _candidates(self, offers: Offers, name: str, member: Member) -> list[Candidate]:
        if offers.transfer is None:
            return [offers.mean()]
        distances = distances_to(offers.transfer.semantics, member.vector, offers.distance)
        return [offers.weighted("nearest", np.eye(len(distances))[distances.argmin()])]


class _Shuffled(PSAN):
    """Control: a target is taken for another target or, if it is the only one, for a source."""

    def _candidates(self, offers: Offers, name: str, member: Member) -> list[Candidate]:
        others = [m.vector for n, m in self._members.known.items() if n != name and not m.is_source]
        others = others or [vector for _, vector in sorted(offers.federation.semantics.items())]
        wrong = others[seeded("shuffled", self._seed, name).integers(len(others))]
        return super()._candidates(offers, name, Member(member.role, wrong, member.picks))


@dataclass(frozen=True)
class Method:
    """How sources train, and how targets get their models."""

    training: Literal["psan", "fedavg", "local"]
    """Methods with one training differ only at the targets, so a study trains once for all."""
    strategy: type[PSAN] = PSAN
    adapts: bool = False


METHODS: dict[MethodName, Method] = {
    "psan": Method("psan"),
    "fedavg": Method("fedavg"),
    "local": Method("local"),
    "uniform": Method("psan", _Uniform),
    "nearest": Method("psan", _Nearest),
    "shuffled": Method("psan", _Shuffled),
    "psan-adapt": Method("psan", adapts=True),
    "fedavg-adapt": Method("fedavg", adapts=True),
}


def build_strategy(job: Job, checkpoint: Path) -> PSAN:
    """Set the strategy up for the job's method."""
    settings = job.settings
    method = METHODS[settings.method]
    alone = method.training == "local"
    return method.strategy(
        distance=settings.distance,
        warmup={"psan": settings.warmup, "fedavg": 1, "local": 0}[method.training],
        self_weight=settings.self_weight,
        sigma=settings.sigma or None,
        step=0 if alone else settings.mixing_step or None,
        transfer_widths=[float(width) for width in items(settings.transfer_widths)],
        evaluate_every=settings.evaluate_every,
        compare_distances=settings.method == "psan",
        min_replies=settings.min_replies or max(2, len(job.plan.sources) // 2),
        min_available_nodes=1,  # the handshake has waited already
        checkpoint=checkpoint,
        query_config=job.record(),
        seed=settings.seed,
    )
