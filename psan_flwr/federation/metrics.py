"""Clients' metrics: checking them, and averaging them over everyone or by role."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, MetricRecordValues, RecordDict

from psan_flwr.algorithm.context import Role
from psan_flwr.federation.messages import BadReplyError, records_in
from psan_flwr.log import FLOWER_LOG

Stage = Literal["train", "evaluate"]
Average = Callable[[list[RecordDict], str], MetricRecord]


@dataclass(frozen=True)
class Report:
    """The metrics that one client returned in one round."""

    round: int
    stage: Stage
    client: str
    role: Role
    metrics: dict[str, MetricRecordValues]
    bytes_to: int = 0
    """Of the arrays that it was sent."""
    bytes_from: int = 0


@dataclass(frozen=True)
class RoundReport:
    """The argument of `on_round`, which is called after each round.

    Attributes
    ----------
    round : int
    reports : list of Report
        Each reply, with the attributes `round`, `stage`, `client`, `role` and `metrics`.
    train : MetricRecord
        The average of the sources' training metrics.
    evaluate : dict[str, MetricRecord]
        The average for "source" and for "target". It is empty in a round without evaluation.
    seed : int
    method : str
        Under `run` and `study`, the method's name.
    varied : dict
        In a study, this run's value of each key that the study varies.
    """

    round: int
    reports: list[Report]
    train: MetricRecord
    evaluate: dict[str, MetricRecord]
    seed: int = 0
    method: str = ""
    varied: dict[str, object] = field(default_factory=dict)


def checked_metrics(content: RecordDict, weight_key: str) -> MetricRecord:
    """Return a reply's one MetricRecord, if it has a weight."""
    records = records_in(content, MetricRecord)
    if len(records) != 1:
        raise BadReplyError(f"sent {len(records)} MetricRecords instead of one")
    weight = records[0].get(weight_key)
    if not isinstance(weight, int | float) or not 0 <= weight < np.inf:
        raise BadReplyError(f"reported no count of examples under {weight_key!r}")
    return records[0]


def averaged(reports: Iterable[Report], average: Average, weight_key: str) -> MetricRecord:
    """Apply `average` to the reports that have examples. Each comes with its name and role."""
    reports = [report for report in reports if report.metrics[weight_key]]
    if average is mean_where_reported:  # which needs none of Flower's slow records
        return _weighted_means([report.metrics for report in reports], weight_key)
    contents = [
        RecordDict(
            {
                "metrics": MetricRecord(report.metrics),
                "client": ConfigRecord({"name": report.client, "role": report.role}),
            }
        )
        for report in reports
    ]
    return average(contents, weight_key) if contents else MetricRecord()


def mean_where_reported(contents: list[RecordDict], weight_key: str) -> MetricRecord:
    """Weigh each metric over the clients that report a number. Flower counts the others as 0."""
    records = [record for content in contents for record in records_in(content, MetricRecord)]
    return _weighted_means(records, weight_key)


def _weighted_means(records: Sequence[Mapping[str, Any]], weight_key: str) -> MetricRecord:
    means = MetricRecord()
    for key in dict.fromkeys(key for record in records for key in record if key != weight_key):
        having = [record for record in records if key in record]
        having = [record for record in having if not np.isnan(record[key]).any()] or having
        values, weights = ([record[name] for record in having] for name in (key, weight_key))
        if len({np.shape(value) for value in values}) > 1:
            FLOWER_LOG.warning("The metric %r is not averaged: its lengths differ", key)
        else:
            with np.errstate(invalid="ignore"):  # infinities of both signs
                means[key] = np.average(np.array(values), 0, np.array(weights)).tolist()
    return means


def brief(metrics: MetricRecord) -> str:
    """Format the scalar `metrics` for the end of a log line."""
    return "".join(f", {k} {v:.3g}" for k, v in metrics.items() if not isinstance(v, list))
