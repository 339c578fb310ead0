"""Giving clients their models: a target picks among its candidates, and everyone confirms."""

from collections.abc import Callable, Collection, Mapping, Sequence

from flwr.app import ArrayRecord, RecordDict

from psan_flwr.algorithm.offers import Candidate
from psan_flwr.federation import messages
from psan_flwr.federation.members import Members
from psan_flwr.federation.messages import BadReplyError
from psan_flwr.log import FLOWER_LOG

_TARGETS_AT_ONCE = 500  # each is sent several models, which would add up to gigabytes


Offer = tuple[Candidate, ArrayRecord]


def choose(
    names: Sequence[str], members: Members, offers_for: Callable[[str], list[Offer]]
) -> dict[str, Offer]:
    """Return what each client chose among its offers. One that fails to pick is left out."""
    chosen: dict[str, Offer] = {}
    for start in range(0, len(names), _TARGETS_AT_ONCE):
        offers = {name: offers_for(name) for name in names[start : start + _TARGETS_AT_ONCE]}
        models = {name: [model for _, model in each] for name, each in offers.items()}
        chosen |= {name: offers[name][index] for name, index in _picks(members, models).items()}
    return chosen


def _picks(members: Members, offers: Mapping[str, list[ArrayRecord]]) -> dict[str, int]:
    asked = {
        name: {str(index): model for index, model in enumerate(models)}
        for name, models in offers.items()
        if len(models) > 1 and name in members.known and members.known[name].picks
    }
    indices, problems = members.query(messages.CHOOSE, asked, messages.chosen_index)
    picks = {}
    for name, models in offers.items():
        index = indices.get(name) if name in asked else 0
        if index is not None and 0 <= index < len(models):
            picks[name] = index
        else:
            cause = problems.get(name, f"chose candidate {index} of {len(models)}")
            FLOWER_LOG.warning("No choice: %s %s", name, cause)
    return picks


def deliver(
    names: Collection[str], models: Mapping[str, ArrayRecord], members: Members
) -> dict[str, str]:
    """Deliver `models`. Give each of `names` that did not confirm one, with the cause."""

    def confirm(content: RecordDict) -> None:
        if not messages.is_receipt(content):
            raise BadReplyError("did not confirm its model")

    parcels = {name: {"arrays": model} for name, model in models.items()}
    _, undelivered = members.query(messages.DELIVER, parcels, confirm)
    for name in set(names) - models.keys():
        cause = "chose no model" if name in members.online else "is offline"
        undelivered[name] = members.problems.get(name, cause)
    for name, cause in sorted(undelivered.items()):
        FLOWER_LOG.warning("Not delivered: %s %s", name, cause)
    FLOWER_LOG.info("Delivered %d models", len(models.keys() - undelivered.keys()))
    return dict(sorted(undelivered.items()))
