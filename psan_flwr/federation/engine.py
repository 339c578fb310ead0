"""The engine under every strategy: members, rounds, evaluation, checkpoints and delivery."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from psan_flwr.algorithm.distances import Real
from psan_flwr.algorithm.offers import Candidate, Offers, shares_in
from psan_flwr.errors import FederationError, SettingsError
from psan_flwr.federation import checkpoint, delivery, memory, messages, metrics
from psan_flwr.federation.exchange import is_absence
from psan_flwr.federation.members import Members
from psan_flwr.federation.messages import BadReplyError, Profile, listed
from psan_flwr.federation.metrics import Report, RoundReport, Stage
from psan_flwr.federation.replies import Reply, following, stacked
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.sampling import take_turns
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG
from psan_flwr.storage import Arrays

_CHECKPOINT_SECONDS = 2.0  # rounds that are quicker than this share a checkpoint and a log line


@dataclass
class _Run:
    """What lasts for one call of `start` or `serve`."""

    state: Federation
    grid: Grid
    members: Members
    result: PSANResult = field(default_factory=PSANResult)
    delivered: dict[str, ArrayRecord] | None = None
    """The models that arrived, once the last round is over."""
    saved_round: int = 0
    """That of the last checkpoint."""


class Engine(FedAvg):
    """Runs rounds through Flower's four methods. A subclass says how the sources train."""

    def __init__(
        self,
        *,
        evaluate_every: int = 1,
        min_replies: int = 1,
        rejoin_timeout: float = 0.0,
        checkpoint: str | PathLike[str] | None = None,
        query_config: ConfigRecord | None = None,
        seed: int = 0,
        on_round: Callable[[RoundReport], object] | None = None,
        **fedavg_options: Any,
    ) -> None:
        for average in ("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"):
            fedavg_options[average] = fedavg_options.get(average) or metrics.mean_where_reported
        super().__init__(**fedavg_options)
        if min(evaluate_every, seed) < 0 or min_replies < 1:
            raise SettingsError("evaluate_every and seed must be 0 or more, and min_replies 1")
        self._evaluate_every, self._min_replies, self._seed = evaluate_every, min_replies, seed
        self._rejoin_timeout, self._on_round = rejoin_timeout, on_round
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._query_config = query_config or ConfigRecord()
        self._current: _Run | None = None
        self.stored: Federation | None = None
        """In place of what `checkpoint` holds."""
        self.is_stateful = False
        """Whether sources may return more than their model, and are told what a resume needs."""

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> PSANResult:
        """Train the sources, then deliver a model to every client. Arguments are as in Flower.

        `timeout` limits every wait. `evaluate_fn` is given the mean of the sources' models.

        Returns
        -------
        PSANResult
            With each client's model.
        """
        train_config = train_config or ConfigRecord()
        evaluate_config = evaluate_config or ConfigRecord()
        self.summary()
        first = self._new_or_resumed(initial_arrays, num_rounds, train_config)
        with self._running(grid, first, timeout, self.min_available_nodes) as run:
            del first  # whose models would be held to the end
            if not run.state.semantics:
                raise FederationError(f"No client is a source.{listed(run.members.problems)}")

            def evaluate_centrally() -> None:
                number = run.state.round
                if evaluate_fn and (found := evaluate_fn(number, self._mean())) is not None:
                    run.result.evaluate_metrics_serverapp[number] = found

            evaluate_centrally()
            saved = -math.inf
            for number in range(run.state.round + 1, num_rounds + 1):
                trained = self._train(number, train_config)
                is_last = number == num_rounds
                if self._evaluate_every and number % self._evaluate_every == 0 and not is_last:
                    self._evaluate(evaluate_config)
                evaluate_centrally()
                if time.monotonic() - saved > _CHECKPOINT_SECONDS or is_last:
                    self._save()
                    FLOWER_LOG.info("Round %d/%d%s", number, num_rounds, metrics.brief(trained))
                    saved = time.monotonic()
                if not is_last:
                    self._tell_of_round()
            run.members.ask_again()
            self._admit_sources()
            return self._finish({*run.members.known, *run.state.semantics}, evaluate_config)

    def serve(
        self,
        grid: Grid,
        names: Collection[str] | None = None,
        timeout: float = 3600,
        evaluate_config: ConfigRecord | None = None,
    ) -> PSANResult:
        """Deliver from `checkpoint` to `names`, or to every target that is online.

        Nothing trains, no source has to be online, and the checkpoint is only read.

        Returns
        -------
        PSANResult
            With the models of those clients.
        """
        if self._checkpoint is None:
            raise SettingsError("serve needs PSAN(checkpoint=...)")
        state = self.stored or checkpoint.load_checkpoint(self._checkpoint)
        if state.round < (rounds := state.settings["num_rounds"]):
            raise FederationError(
                f"{self._checkpoint} stops at round {state.round} of {rounds}. Resume it first."
            )
        memory.restore(self._stateful(), *state.memory)
        with self._running(grid, replace(state, history=()), timeout, 1) as run:
            if names is None:
                names = [name for name, m in run.members.online.items() if not m.is_source]
            return self._finish(names, evaluate_config or ConfigRecord())

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled client its own model, which for a target is a trial transfer.

        After the last round, every client is sent the model that was delivered to it.
        """
        run = self._run
        if run.delivered is not None:
            models = run.delivered if self.fraction_evaluate else {}
        else:
            online, turn = list(run.members.online), server_round // (self._evaluate_every or 1)
            names = take_turns(
                online, self.fraction_evaluate, self.min_evaluate_nodes, turn, self._seed
            )
            state = self._moved_to(arrays, "configure_evaluate")
            models, _ = self._models_for(names, state, self._offers(state))
        return self._instruct("evaluate", server_round, models, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Average the metrics of the clients that had something to evaluate on."""
        reports = self._record_replies("evaluate", server_round, replies)
        return self._evaluation_average(reports) or None

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """Offer a target the shared model."""
        return [offers.shared()]

    def _settings(self, rounds: int) -> dict[str, Any]:
        """Give what a resumed run must agree on."""
        return {"num_rounds": rounds, "fraction_train": self.fraction_train, "seed": self._seed}

    def _stateful(self) -> object:
        """Give the strategy whose attributes a checkpoint holds."""
        return self

    def _own_attributes(self) -> dict[str, object]:
        """Give those attributes."""
        return vars(self._stateful())

    def _offers(self, state: Federation) -> Offers:
        return Offers(state, self._run.members.known)

    @property
    def _run(self) -> _Run:
        if self._current is None:
            raise FederationError(
                "PSAN works only under its own start(): it keeps a model for each source, and a "
                "wrapper such as DifferentialPrivacyServerSideFixedClipping would clip and noise "
                "only their mean. For privacy, put LocalDpMod on the train handler. To change a "
                "step, subclass PSAN."
            )
        return self._current

    @contextmanager
    def _running(self, grid: Grid, state: Federation, timeout: float, nodes: int) -> Iterator[_Run]:
        """Begin a run once `nodes` nodes have described their clients."""
        length = max(map(len, state.semantics.values()), default=0)
        members = Members(grid, timeout, self._query_config, self.configrecord_key, length)
        self._current, self.stored = _Run(state, grid, members, saved_round=state.round), None
        del state
        try:
            members.gather(nodes)
            self._admit_sources()
            yield self._current
        finally:
            self._current = None

    def _new_or_resumed(self, arrays: ArrayRecord, rounds: int, config: ConfigRecord) -> Federation:
        texts = {key: repr(value) for key, value in config.items() if not isinstance(value, bytes)}
        settings = {checkpoint.config_setting(key): text for key, text in texts.items()}
        with _blamed("initial arrays"):
            new = Federation.begun(arrays, self._settings(rounds) | settings)
        self._check(new)
        if not (self._checkpoint and self._checkpoint.exists()):
            return new
        state = checkpoint.resumed(self.stored or checkpoint.load_checkpoint(self._checkpoint), new)
        memory.restore(self._stateful(), *state.memory)
        FLOWER_LOG.info("Resuming after round %d", state.round)
        return state

    def _check(self, state: Federation) -> None:
        """Refuse a start that can't work."""
        if not state.layout.slots and not self.fraction_train:
            raise FederationError("The initial arrays are empty, and no client is to train.")

    def _save(self) -> None:
        run, arrays = self._run, Arrays()
        if self._checkpoint:
            described = memory.stored(self._own_attributes(), arrays)
            checkpoint.save_checkpoint(
                replace(run.state, memory=(described, arrays)), self._checkpoint
            )
        run.saved_round = run.state.round

    def _admit_sources(self) -> None:
        run = self._run
        vectors = {name: run.members.online[name].vector for name in run.members.sources}
        run.state = run.state.with_sources(vectors)

    def _mean(self) -> ArrayRecord:
        return ArrayRecord({name: copy(each) for name, each in self._run.state.mean_arrays.items()})

    def _moved_to(self, arrays: ArrayRecord, method: str) -> Federation:
        """Give the state as it is or, if an override has changed its mean, moved to `arrays`."""
        state = self._run.state
        if dict(arrays) == state.mean_arrays:
            return state
        with _blamed(f"arrays of {method}"):
            state = state.with_layout(state.layout.widened([arrays]))
            return state.with_mean(state.layout.flatten(arrays))

    def _train(self, number: int, config: ConfigRecord) -> MetricRecord:
        """Run a round through the public methods, so that their overrides count."""
        run = self._run
        if not self.fraction_train:
            run.state = replace(run.state, round=number)
            return MetricRecord()
        run.members.wait_for_sources(self._min_replies)
        self._admit_sources()
        told = {messages.SAVED_ROUND: run.saved_round} if self.is_stateful else {}
        sent = self.configure_train(number, self._mean(), messages.copied(config, **told), run.grid)
        before, (answers, silent) = run.state, run.members.exchange(sent)
        del sent  # as large as all the models
        try:
            arrays, averages = self.aggregate_train(number, answers)
        except FederationError as error:
            raise FederationError(f"{error}{listed(silent)}") from None
        self._record("train", number, {}, silent)
        state = before if arrays is None else self._moved_to(arrays, "aggregate_train")
        run.state = replace(state, round=number, history=run.state.history)
        if averages is not None:
            run.result.train_metrics_clientapp[number] = averages
        return averages or MetricRecord()

    def _read_round(self, number: int, answers: Iterable[Message]) -> tuple[dict[str, Reply], Real]:
        """Record a round's replies. Give the good ones by source, and their models (K, d)."""
        run = self._run
        layout = run.state.layout if self.is_stateful else None
        good, problems = run.members.read(
            answers, lambda content: Reply.parse(content, self.weighted_by_key, layout)
        )
        run.state = following(run.state, good)
        models, unusable = stacked(run.state.layout, good)
        good, problems = {n: r for n, r in good.items() if n not in unusable}, problems | unusable
        if len(good) < self._min_replies:
            away = run.state.semantics.keys() - run.members.online.keys()
            raise FederationError(
                f"Round {number} had {len(good)} good replies and needs {self._min_replies}."
                + listed(dict.fromkeys(away, "is offline") | run.members.problems | problems)
            )
        self._record("train", number, {name: each.metrics for name, each in good.items()}, problems)
        return good, models

    def _evaluate(self, config: ConfigRecord) -> None:
        run, number = self._run, self._run.state.round
        sent = self.configure_evaluate(number, self._mean(), messages.copied(config), run.grid)
        answers, silent = run.members.exchange(sent)
        self._record("evaluate", number, {}, silent)
        if averages := self.aggregate_evaluate(number, answers):
            run.result.evaluate_metrics_clientapp[number] = averages
        reports = self._reports(number, "evaluate")
        for role in ("source", "target"):
            if averages := self._evaluation_average(r for r in reports if r.role == role):
                run.result.evaluate_metrics_by_role.setdefault(number, {})[role] = averages
                FLOWER_LOG.info("Round %d at the %ss%s", number, role, metrics.brief(averages))

    def _finish(self, names: Collection[str], config: ConfigRecord) -> PSANResult:
        """Deliver the final models, and evaluate them where they arrived."""
        run, result, state = self._run, self._run.result, self._run.state
        offers = self._offers(state)
        result.models, chosen = self._models_for(sorted(names), state, offers)
        result.undelivered = delivery.deliver(names, result.models, run.members)
        away = [name for name, cause in result.undelivered.items() if is_absence(cause)]
        if (
            away
            and self._rejoin_timeout
            and (back := run.members.wait_for(away, self._rejoin_timeout))
        ):
            models, picked = self._models_for(back, state, offers)
            result.models, chosen = dict(sorted((result.models | models).items())), chosen | picked
            waiting = {n: cause for n, cause in result.undelivered.items() if n not in back}
            result.undelivered = waiting | delivery.deliver(back, models, run.members)
        run.delivered = {n: m for n, m in result.models.items() if n not in result.undelivered}
        self._evaluate(config)
        self._tell_of_round()

        result.arrays = state.layout.restore(state.shared if state.warmup_rounds else state.mean)
        result.mapping = offers.mapping()
        result.transfer_weights = {name: shares_in(state, c) for name, c in chosen.items()}
        result.choices = {name: candidate.name for name, candidate in chosen.items()}
        result.vectors = {name: m.vector for name, m in run.members.known.items()} | state.semantics
        result.history = list(run.state.history)
        return result

    def _models_for(
        self, names: Collection[str], state: Federation, offers: Offers
    ) -> tuple[dict[str, ArrayRecord], dict[str, Candidate]]:
        members = self._run.members

        def candidates_for(name: str) -> list[Candidate]:
            member = members.known[name]
            return self.candidates(Profile(name, "target", member.vector), offers, member.picks)

        return delivery.models_for(names, state, members, candidates_for)

    def _instruct(
        self, kind: str, number: int, models: Mapping[str, ArrayRecord], config: ConfigRecord
    ) -> list[Message]:
        config = messages.copied(config, **{"server-round": number})
        return [
            self._run.members.address(name, kind, {self.arrayrecord_key: model}, config)
            for name, model in models.items()
        ]

    def _record(
        self,
        stage: Stage,
        number: int,
        records: Mapping[str, MetricRecord],
        problems: Mapping[str, str],
    ) -> list[Report]:
        """Log who sat out, and add the others' metrics to the history."""
        run, members = self._run, self._run.members
        for name, cause in problems.items():
            FLOWER_LOG.warning("Round %d, %s: %s %s", number, stage, name, cause)
        reports = [
            Report(number, stage, n, members.known[n].role, dict(record), *members.traffic[n])
            for n, record in records.items()
        ]
        if reports:
            run.state = run.state.with_reports(reports)
        return reports

    def _record_replies(
        self, stage: Stage, number: int, answers: Iterable[Message]
    ) -> list[Report]:
        records, problems = self._run.members.read(
            answers, lambda content: metrics.checked_metrics(content, self.weighted_by_key)
        )
        return self._record(stage, number, records, problems)

    def _evaluation_average(self, reports: Iterable[Report]) -> MetricRecord:
        return metrics.averaged(reports, self.evaluate_metrics_aggr_fn, self.weighted_by_key)

    def _reports(self, number: int, stage: Stage | None = None) -> list[Report]:
        latest = takewhile(lambda report: report.round == number, self._run.state.history[::-1])
        return [report for report in latest if stage in (None, report.stage)][::-1]

    def _tell_of_round(self) -> None:
        if self._on_round:
            result, number = self._run.result, self._run.state.round
            trained = result.train_metrics_clientapp.get(number, MetricRecord())
            evaluated = result.evaluate_metrics_by_role.get(number, {})
            self._on_round(
                RoundReport(number, self._reports(number), trained, evaluated, self._seed)
            )


@contextmanager
def _blamed(which: str) -> Iterator[None]:
    try:
        yield
    except BadReplyError as error:
        cause = str(error).removeprefix("sent ")
        raise FederationError(f"The {which} can't be used: they hold {cause}.") from None
