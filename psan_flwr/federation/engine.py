"""The engine under every strategy: members, rounds, evaluation, checkpoints and delivery.

It knows no algorithm. It calls its strategy's public methods, which consult their `Algorithm`.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from psan_flwr.algorithm.averaging import Fit, Round
from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.models import Models
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.errors import FederationError
from psan_flwr.federation import delivery, messages, metrics
from psan_flwr.federation.arrays import as_record
from psan_flwr.federation.exchange import is_absence
from psan_flwr.federation.members import Members
from psan_flwr.federation.messages import blamed, listed
from psan_flwr.federation.metrics import Report, RoundReport, Stage
from psan_flwr.federation.replies import Reply, following, stacked
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG

if TYPE_CHECKING:
    from psan_flwr.federation.averaging import Averaging

_CHECKPOINT_SECONDS = 2.0  # rounds that are quicker than this share a checkpoint and a log line

Evaluate = Callable[[int, ArrayRecord], MetricRecord | None]


class StopTraining(Exception):  # noqa: N818
    """Raised by a strategy that can train no further. The models so far are delivered."""


@dataclass(frozen=True)
class Options:
    """How the engine works, whatever the algorithm. `PSAN` describes each option."""

    evaluate_every: int = 1
    min_replies: int = 1
    rejoin_timeout: float = 0.0
    checkpoint: Path | None = None
    query_config: ConfigRecord = field(default_factory=ConfigRecord)
    seed: int = 0
    on_round: Callable[[RoundReport], object] | None = None
    exclude_from_distance: Sequence[str] = ()
    carries_extras: bool = False
    """Whether sources may return more than their model, and are told what a resume needs."""
    saves_every_round: bool = False


class Engine:
    """One run of a strategy."""

    def __init__(
        self, strategy: "Averaging", grid: Grid, state: Federation, timeout: float
    ) -> None:
        self._strategy, self._options, self._grid = strategy, strategy.engine_options, grid
        length = max(map(len, state.models.vectors.values()), default=0)
        config, key = self._options.query_config, strategy.configrecord_key
        self.state, self.members = state, Members(grid, timeout, config, key, length)
        self.delivered: dict[str, ArrayRecord] | None = None
        """The models that arrived, once the last round is over."""
        self._result, self._saved_round = PSANResult(), state.round

    def gather(self, nodes: int) -> None:
        """Wait until so many nodes have described their clients."""
        self.members.gather(nodes)
        self._admit_sources()

    def train(
        self, config: ConfigRecord, evaluate_config: ConfigRecord, evaluate_fn: Evaluate | None
    ) -> None:
        """Run the rounds that are left."""
        if not self.state.models.vectors:
            raise FederationError(f"No client is a source.{listed(self.members.problems)}")
        rounds, every = self.state.settings["num_rounds"], self._options.evaluate_every
        self._evaluate_centrally(evaluate_fn)
        saved = -math.inf
        while (number := self.state.round + 1) <= rounds:
            try:
                trained = self._train_round(number, config)
            except StopTraining as reason:
                FLOWER_LOG.warning("Training ends after round %d: %s", number - 1, reason)
                self.state = replace(self.state, round=rounds)
                self.save()
                break
            if self._options.saves_every_round:  # before anyone is sent the round's model
                self.save()
            if every and number % every == 0 and number < rounds:
                self._evaluate(evaluate_config)
            self._evaluate_centrally(evaluate_fn)
            if time.monotonic() - saved > _CHECKPOINT_SECONDS or number == rounds:
                self.save()
                FLOWER_LOG.info("Round %d/%d%s", number, rounds, metrics.brief(trained))
                saved = time.monotonic()
            if number < rounds:
                self._report_round()
        self.members.ask_again()
        self._admit_sources()

    def finish(self, names: Collection[str], config: ConfigRecord) -> PSANResult:
        """Deliver the final models, and evaluate them where they arrived."""
        result, state, members = self._result, self.state, self.members
        offers, patience = self._strategy.make_offers(state), self._options.rejoin_timeout
        result.models, chosen = self.models_for(sorted(names), state, offers)
        result.undelivered = delivery.deliver(names, result.models, members)
        away = [name for name, cause in result.undelivered.items() if is_absence(cause)]
        if away and patience and (back := members.wait_for(away, patience)):
            models, picked = self.models_for(back, state, offers)
            result.models, chosen = dict(sorted((result.models | models).items())), chosen | picked
            waiting = {n: cause for n, cause in result.undelivered.items() if n not in back}
            result.undelivered = waiting | delivery.deliver(back, models, members)
        result.left_out = {n: why for n, why in members.problems.items() if n not in result.models}
        self.delivered = {n: m for n, m in result.models.items() if n not in result.undelivered}
        self._evaluate(config)
        self._report_round()

        result.arrays, result.mapping = state.layout.restore(state.models.shared), offers.mapping()
        result.transfer_weights = {name: offers.shares_in(each) for name, each in chosen.items()}
        result.choices = {name: candidate.name for name, candidate in chosen.items()}
        result.vectors = {name: each.vector for name, each in members.known.items()}
        result.vectors |= state.models.vectors
        result.history = list(self.state.history)
        self._strategy.complete_result(result, state)
        return result

    def save(self) -> None:
        """Write the checkpoint, if there is to be one."""
        self._strategy.save_checkpoint(self.state)
        self._saved_round = self.state.round

    def round(self, number: int) -> Round:
        """Describe a round for the algorithm."""
        scorers = sum(each.trains and each.scores for each in self.members.known.values())
        columns = self.state.layout.distance_columns(self._options.exclude_from_distance)
        return Round(number, columns, scorers, self._scores)

    def mean(self) -> ArrayRecord:
        """Return the mean of the sources' models, as a record that the caller may change."""
        return as_record({name: copy(each) for name, each in self.state.mean_arrays.items()})

    def set_models(self, models: Models) -> None:
        """Take on the models that the algorithm returned."""
        if models is not self.state.models:
            self.state = replace(self.state, models=models)

    def moved_to(self, arrays: ArrayRecord, method: str) -> Federation:
        """Return the state as it is or, if an override has changed its mean, moved to `arrays`."""
        if dict(arrays) == self.state.mean_arrays:
            return self.state
        with blamed(f"arrays of {method}"):
            state = self.state.with_layout(self.state.layout.widened([arrays]))
            return replace(state, models=state.models.with_mean(state.layout.flatten(arrays)))

    def instruct(
        self, kind: str, number: int, models: Mapping[str, ArrayRecord], config: ConfigRecord
    ) -> list[Message]:
        """Build a message with its model for each client."""
        config = messages.copied(config, **{"server-round": number})
        key = self._strategy.arrayrecord_key
        return [
            self.members.address(name, kind, {key: each}, config) for name, each in models.items()
        ]

    def read_round(
        self, number: int, answers: Iterable[Message], needed: int
    ) -> tuple[dict[str, Reply], Real]:
        """Record a round's replies. Return the good ones by source, and their models (K, d)."""
        layout, members = self.state.layout if self._options.carries_extras else None, self.members
        good, problems = members.read(
            answers, lambda content: Reply.parse(content, self._strategy.weighted_by_key, layout)
        )
        self.state = following(self.state, good)
        models, unusable = stacked(self.state.layout, good)
        good, problems = {n: r for n, r in good.items() if n not in unusable}, problems | unusable
        if len(good) < needed:
            away = self.state.models.vectors.keys() - members.online.keys()
            raise FederationError(
                f"Round {number} had {len(good)} good replies and needs {needed}."
                + listed(dict.fromkeys(away, "is offline") | members.problems | problems)
            )
        self.record("train", number, {name: each.metrics for name, each in good.items()}, problems)
        return good, models

    def models_for(
        self, names: Collection[str], state: Federation, offers: Offers
    ) -> tuple[dict[str, ArrayRecord], dict[str, Candidate]]:
        """Return the clients' models, and the candidates that the targets among them chose."""
        known, vectors = self.members.known, state.models.vectors

        def offers_for(name: str) -> list[delivery.Offer]:
            client = (
                self.members.profile(name)
                if name in known
                else Profile(name, "source", vectors[name])
            )
            return self._strategy.offers_to(client, state, offers)

        clients = sorted(name for name in names if name in known or name in vectors)
        chosen = delivery.choose(clients, self.members, offers_for)
        models = {name: model for name, (_, model) in chosen.items()}
        return models, {name: each for name, (each, _) in chosen.items() if name not in vectors}

    def record(
        self,
        stage: Stage,
        number: int,
        records: Mapping[str, MetricRecord],
        problems: Mapping[str, str],
    ) -> list[Report]:
        """Log who sat out, and add the others' metrics to the history."""
        for name, cause in problems.items():
            FLOWER_LOG.warning("Round %d, %s: %s %s", number, stage, name, cause)
        known, traffic = self.members.known, self.members.traffic
        reports = [
            Report(number, stage, name, known[name].role, dict(record), *traffic[name])
            for name, record in records.items()
        ]
        if reports:
            self.state = replace(self.state, history=(*self.state.history, *reports))
        return reports

    def reports(self, number: int, stage: Stage | None = None) -> list[Report]:
        """Return the reports of the latest round, which must be `number`."""
        latest = takewhile(lambda report: report.round == number, reversed(self.state.history))
        return [report for report in latest if stage in (None, report.stage)][::-1]

    def _admit_sources(self) -> None:
        vectors = {name: self.members.online[name].vector for name in self.members.sources}
        self.set_models(self.state.models.with_vectors(vectors))

    def _train_round(self, number: int, config: ConfigRecord) -> MetricRecord:
        """Run a round through the strategy's public methods, so that their overrides count."""
        strategy = self._strategy
        if not strategy.fraction_train:
            self.state = replace(self.state, round=number)
            return MetricRecord()
        self.members.wait_for_sources(self._options.min_replies)
        self._admit_sources()
        told = {messages.SAVED_ROUND: self._saved_round} if self._options.carries_extras else {}
        config = messages.copied(config, **told)
        sent = strategy.configure_train(number, self.mean(), config, self._grid)
        before, (answers, silent) = self.state, self.members.exchange(sent)
        del sent  # as large as all the models
        try:
            arrays, averages = strategy.aggregate_train(number, answers)
        except FederationError as error:
            raise FederationError(f"{error}{listed(silent)}") from None
        self.record("train", number, {}, silent)
        state = before if arrays is None else self.moved_to(arrays, "aggregate_train")
        self.state = replace(state, round=number, history=self.state.history)
        self.set_models(strategy.algorithm.end_round(self.state.models, self.round(number)))
        if averages is not None:
            self._result.train_metrics_clientapp[number] = averages
        return averages or MetricRecord()

    def _scores(self, models: Mapping[str, Real]) -> dict[str, Fit]:
        known, restore = self.members.known, self.state.layout.restore
        offers = {
            n: {"arrays": restore(m)} for n, m in models.items() if n in known and known[n].scores
        }
        scores, problems = self.members.query(messages.SCORE, offers, messages.score_in)
        for name, cause in problems.items():
            FLOWER_LOG.warning("No score: %s %s", name, cause)
        return scores

    def _evaluate(self, config: ConfigRecord) -> None:
        strategy, number = self._strategy, self.state.round
        sent = strategy.configure_evaluate(number, self.mean(), messages.copied(config), self._grid)
        answers, silent = self.members.exchange(sent)
        self.record("evaluate", number, {}, silent)
        if averages := strategy.aggregate_evaluate(number, answers):
            self._result.evaluate_metrics_clientapp[number] = averages
        average, key = strategy.evaluate_metrics_aggr_fn, strategy.weighted_by_key
        for role in ("source", "target"):
            reports = [each for each in self.reports(number, "evaluate") if each.role == role]
            if averages := metrics.averaged(reports, average, key):
                self._result.evaluate_metrics_by_role.setdefault(number, {})[role] = averages
                FLOWER_LOG.info("Round %d at the %ss%s", number, role, metrics.brief(averages))

    def _evaluate_centrally(self, evaluate_fn: Evaluate | None) -> None:
        if evaluate_fn and (found := evaluate_fn(self.state.round, self.mean())) is not None:
            self._result.evaluate_metrics_serverapp[self.state.round] = found

    def _report_round(self) -> None:
        if on_round := self._options.on_round:
            result, number = self._result, self.state.round
            trained = result.train_metrics_clientapp.get(number, MetricRecord())
            evaluated = result.evaluate_metrics_by_role.get(number, {})
            on_round(
                RoundReport(number, self.reports(number), trained, evaluated, self._options.seed)
            )
