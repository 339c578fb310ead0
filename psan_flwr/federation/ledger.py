"""A round's train or evaluate messages, and the metrics that come back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from psan_flwr.federation import messages
from psan_flwr.federation.members import Members, checked_metrics
from psan_flwr.federation.messages import LOG
from psan_flwr.federation.state import Federation, Report, Stage


@dataclass
class Ledger:
    """Remembers who was asked, and enters their answers in the federation's history."""

    federation: Federation
    members: Members
    options: FedAvg
    """Gives the record keys and the functions that average metrics."""
    sent: dict[str, Message] = field(default_factory=dict)
    """The latest instructions, by client name."""

    def instruct(
        self, kind: str, number: int, models: Mapping[str, ArrayRecord], config: ConfigRecord
    ) -> list[Message]:
        """Address a "train" or "evaluate" message of round `number` to each model's client."""
        config = ConfigRecord({**config, "server-round": number})
        self.sent = {
            name: self.members.address(name, kind, {self.options.arrayrecord_key: model}, config)
            for name, model in models.items()
        }
        return list(self.sent.values())

    def record(
        self,
        stage: Stage,
        number: int,
        metrics: Mapping[str, MetricRecord],
        problems: Mapping[str, str],
    ) -> MetricRecord:
        """Log who sat out, add the others' metrics to the history, and average them."""
        for name, cause in problems.items():
            LOG.warning("Round %d, %s: %s %s", number, stage, name, cause)
        self.federation.history += [
            Report(number, stage, name, self.members.known[name].role, dict(record))
            for name, record in metrics.items()
        ]
        options, weight = self.options, self.options.weighted_by_key
        average = (
            options.train_metrics_aggr_fn if stage == "train" else options.evaluate_metrics_aggr_fn
        )
        contents = [RecordDict({"metrics": m}) for m in metrics.values() if m[weight]]
        try:
            return average(contents, weight) if contents else MetricRecord()
        except (TypeError, ValueError) as error:  # one client's odd metric must not end the run
            LOG.warning("Round %d, %s: the metrics can't be averaged: %s", number, stage, error)
            return MetricRecord()

    def record_replies(self, stage: Stage, number: int, replies: Iterable[Message]) -> MetricRecord:
        """Record replies that hold only metrics."""
        parse = partial(checked_metrics, weight_key=self.options.weighted_by_key)
        return self.record(stage, number, *messages.read_replies(self.sent, replies, parse))
