"""Turning a round's replies into models, and rejecting malformed or diverged ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from flwr.app import Array, MetricRecord, RecordDict

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.models import Models
from psan_flwr.federation import messages, metrics
from psan_flwr.federation.arrays import ArrayLayout, as_array, values_of
from psan_flwr.federation.messages import BadReplyError
from psan_flwr.federation.state import Federation

_HUGE = 1e3  # times the peak of the median model, and also in itself
_FEWEST_TO_JUDGE = 3


@dataclass(frozen=True)
class Reply:
    """What a source returned from a round."""

    arrays: dict[str, Array]
    extras: dict[str, Array]
    metrics: MetricRecord
    count: float

    @classmethod
    def parse(cls, content: RecordDict, weight_key: str, layout: ArrayLayout | None) -> "Reply":
        """With a `layout`, arrays under other names are extras."""
        record = messages.only_arrays(content)
        figures = metrics.checked_metrics(content, weight_key)
        if not figures[weight_key]:
            raise BadReplyError("trained on no examples")
        extras = {n: a for n, a in record.items() if layout and n not in layout.shapes}
        arrays = {name: array for name, array in record.items() if name not in extras}
        return cls(arrays, extras, figures, cast(float, figures[weight_key]))


def following(state: Federation, replies: Mapping[str, Reply]) -> Federation:
    """Adopt the replies' names, shapes and types where FedAvg would."""
    records = [reply.arrays for reply in replies.values()]
    if records and not state.layout.slots:
        layout = ArrayLayout.of(records[0])
        models = Models.of_one(np.zeros(layout.size, layout.dtype))
        state = replace(state, layout=layout, models=models.with_vectors(state.models.vectors))
    returned = {frozenset(record) for record in records}
    if (
        not state.round
        and len(returned) == 1
        and set() < (names := min(returned)) < {*state.layout.shapes}
    ):
        state = state.with_layout(state.layout.narrowed(names))  # the others stay at the clients
    return state.with_layout(state.layout.widened(records))


def stacked(layout: ArrayLayout, replies: Mapping[str, Reply]) -> tuple[Real, dict[str, str]]:
    """Return the good models (K, d) in the order of `replies`, and the causes of the others."""
    models, names, problems = np.empty((len(replies), layout.size), layout.dtype), list[str](), {}
    for name, reply in replies.items():
        try:
            layout.flatten(reply.arrays, out=models[len(names)])
            names.append(name)
        except BadReplyError as error:
            problems[name] = str(error)
    models = models[: len(names)]
    if len(names) >= _FEWEST_TO_JUDGE:
        peaks = np.maximum(models.max(axis=1, initial=0), -models.min(axis=1, initial=0))
        usual = float(np.median(peaks))
        if (is_huge := peaks > _HUGE * max(usual, 1)).any():
            for place in np.flatnonzero(is_huge):
                sizes = f"{peaks[place]:.2g}, where most reach {usual:.2g}"
                problems[names[place]] = f"sent weights of up to {sizes}, and is left out"
            models = models[~is_huge]
    return models, problems


def mean_extras(replies: Mapping[str, Reply]) -> dict[str, Array]:
    """Average each extra array over the sources that sent it, as FedAvg would."""
    means = {}
    for name in dict.fromkeys(name for reply in replies.values() for name in reply.extras):
        having = [reply for reply in replies.values() if name in reply.extras]
        total = sum(reply.count for reply in having)
        mean = sum(values_of(reply.extras[name]) * (reply.count / total) for reply in having)
        means[name] = as_array(np.asarray(mean))
    return means
