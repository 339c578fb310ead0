"""The pSAN strategy.

Zhu, Xiao, Li, Shi and Saad, "Physical-Layer Semantic-Aware Network for Zero-Shot Wireless
Sensing", ICNP Workshops 2023, arXiv 2312.05043.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray

from psan_flwr.algorithm.distances import Distance, Real, pairwise_distances
from psan_flwr.algorithm.mixing import LARGEST_STEP, MixingRule, mix, mixing_weights
from psan_flwr.errors import FederationError, SettingsError
from psan_flwr.federation import checkpoint, delivery, messages, metrics
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.exchange import is_absence
from psan_flwr.federation.members import Members
from psan_flwr.federation.messages import BadReplyError, Profile, listed
from psan_flwr.federation.metrics import Report, RoundReport, Stage
from psan_flwr.federation.offers import Candidate, Offers, shares_in
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.sampling import take_turns
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG

_CHECKPOINT_SECONDS = 2.0  # rounds that are quicker than this share a checkpoint and a log line


@dataclass
class _Run:
    """What lasts for one call of `start` or `serve`. Only the strategy assigns to it."""

    state: Federation
    grid: Grid
    members: Members
    columns: NDArray[np.bool_]
    """The places in a model that count toward distances."""
    result: PSANResult = field(default_factory=PSANResult)
    delivered: dict[str, ArrayRecord] | None = None
    """The models that arrived, once the last round is over."""
    warned_of_step: bool = False


class PSAN(FedAvg):
    """Personalised models for clients with labels, and zero-shot models for those without.

    Sources train as under `FedAvg`, but after a warm-up each keeps a model of its own, which is
    pulled toward similar models (eq. 13-14). A target gets a mixture of the sources' models,
    weighted by how close their vectors are to its own (eq. 12 and 15). Clients need
    `add_handlers`.

    Parameters
    ----------
    distance : "cosine" or "euclidean"
        How vectors and models are compared for the transfer. Euclidean suits vectors of one or
        two numbers.
    warmup : float
        The share of the rounds that average plainly. Lower it when sources have many labels.
        With 1 this is FedAvg.
    self_weight : float
        The least share of its own model that a source keeps in each later round.
    sigma, step : float, optional
        Fixed values of sigma and `alpha lambda` in eq. 14. By default they follow each round's
        distances. A step that would break convexity is scaled down, with a warning.
    transfer_widths : sequence of float
        Sigmas of eq. 15, in units of G's spread; smaller is sharper. A target that picks is
        offered all, and any other gets the middle one. Empty means the paper's sigma.
    exclude_from_distance : sequence of str
        Names of arrays, or patterns such as "*.running_var", that are mixed but not compared.
    evaluate_every : int
        Rounds between evaluations, each with a trial transfer. 0 means only at the end.
    compare_distances : bool
        Also score the targets under the other distance, for the history. It costs them a
        second evaluation, and changes no model.
    min_replies : int
        The run fails if a round has fewer good replies.
    rejoin_timeout : float
        Seconds for which the delivery waits for a client that has gone away.
    checkpoint : path, optional
        A file that holds the federation. If it exists, `start` carries on from it, with as many
        rounds as before or more. All else must be the same, the train config too, but for bytes.
    query_config : ConfigRecord, optional
        Sent with every query. The callbacks of `add_handlers` find it in their context.
    seed : int
        For client sampling.
    on_round : callable, optional
        Is given a `RoundReport` after each round, with every client's name, role and metrics.
    **fedavg_options
        Any argument of `FedAvg`. `fraction_train` is a share of the sources, which take turns.
        By default each metric is averaged over the clients that report it.
    """

    def __init__(
        self,
        *,
        distance: Distance = "cosine",
        warmup: float = 2 / 3,
        self_weight: float = 0.97,
        sigma: float | None = None,
        step: float | None = None,
        transfer_widths: Sequence[float] = (1.0, 0.5, 0.25),
        exclude_from_distance: Sequence[str] = (),
        evaluate_every: int = 1,
        compare_distances: bool = False,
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
        for demand, is_met in {
            "distance must be 'cosine' or 'euclidean'": distance in get_args(Distance),
            "warmup must be from 0 to 1": 0 <= warmup <= 1,
            "self_weight must be from 0 to 1": 0 <= self_weight <= 1,
            "sigma must be above 0": sigma is None or 0 < sigma < math.inf,
            "step must be from 0 to 1e100": step is None or 0 <= step <= LARGEST_STEP,
            "transfer_widths must be above 0": all(width > 0 for width in transfer_widths),
            "exclude_from_distance must be a list": not isinstance(exclude_from_distance, str),
            "evaluate_every and seed must be 0 or more": evaluate_every >= 0 and seed >= 0,
            "min_replies must be 1 or more": min_replies >= 1,
        }.items():
            if not is_met:
                raise SettingsError(demand)
        self._distance, self._warmup, self._seed = distance, warmup, seed
        self._rule = MixingRule(self_weight, sigma, step)
        self._widths, self._excluded = list(transfer_widths), list(exclude_from_distance)
        self._evaluate_every, self._min_replies = evaluate_every, min_replies
        self._compare_distances, self._rejoin_timeout = compare_distances, rejoin_timeout
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._query_config = query_config or ConfigRecord()
        self._on_round = on_round
        self._current: _Run | None = None

    def summary(self) -> None:
        """Log the configuration."""
        FLOWER_LOG.info(
            "PSAN: %s distance, warm-up for %.0f%% of the rounds",
            self._distance,
            100 * self._warmup,
        )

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
        """
        train_config = train_config or ConfigRecord()
        evaluate_config = evaluate_config or ConfigRecord()
        self.summary()
        state = self._new_or_resumed(initial_arrays, num_rounds, train_config)
        with self._running(grid, state, timeout, self.min_available_nodes) as run:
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
                    if self._checkpoint:
                        checkpoint.save_checkpoint(run.state, self._checkpoint)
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
        """
        if self._checkpoint is None:
            raise SettingsError("serve needs PSAN(checkpoint=...)")
        with self._running(grid, checkpoint.load_finished(self._checkpoint), timeout, 1) as run:
            if names is None:
                names = [name for name, m in run.members.online.items() if not m.is_source]
            return self._finish(names, evaluate_config or ConfigRecord())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled source its own mixture of the sources' models (eq. 13-14).

        `arrays` is the mean of their models. If an override passes another, all move with it.
        """
        run = self._run
        run.members.wait_for_sources(self._min_replies)
        self._admit_sources()
        state = self._moved_to(arrays, "configure_train")
        mixed, mixing = mix(state.models, self._rule, run.columns)
        if mixing.scaled_down and not run.warned_of_step:
            FLOWER_LOG.warning("The fixed step is too large for convex mixing, and is scaled down.")
            run.warned_of_step = True
        own = dict(zip(state.sources, mixed, strict=True))
        fewest = max(self.min_train_nodes, self._min_replies)
        names = take_turns(
            run.members.sources, self.fraction_train, fewest, server_round, self._seed
        )
        if state.sources:
            models = {name: state.layout.restore(own.get(name, state.shared)) for name in names}
        else:  # as in FedAvg, all get the same
            models = dict.fromkeys(names, arrays)
        return self._instruct("train", server_round, models, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Average the good replies during the warm-up, and afterwards keep each one apart.

        It returns the mean of the sources' models. If an override returns other arrays, they
        become the shared model during the warm-up. Afterwards all models move alike, so that
        they become the mean. With None for the arrays, the round changes no model.
        """
        run, weight_key = self._run, self.weighted_by_key

        def parse(content: RecordDict) -> tuple[Real, MetricRecord]:
            model = run.state.layout.flatten(messages.only_arrays(content))
            record = metrics.checked_metrics(content, weight_key)
            if not record[weight_key]:
                raise BadReplyError("trained on no examples")
            return model, record

        good, problems = run.members.read(replies, parse)
        if len(good) < self._min_replies:
            away = run.state.semantics.keys() - run.members.online.keys()
            raise FederationError(
                f"Round {server_round} had {len(good)} good replies and needs {self._min_replies}."
                + listed(dict.fromkeys(away, "is offline") | run.members.problems | problems)
            )
        models = {name: model for name, (model, _) in good.items()}
        records = {name: record for name, (_, record) in good.items()}
        if server_round <= run.state.warmup_rounds:
            counts = [cast(float, record[weight_key]) for record in records.values()]
            run.state = run.state.with_average(models, counts)
        else:
            run.state = run.state.with_models(models)
        reports = self._record("train", server_round, records, problems)
        return self._mean(), metrics.averaged(reports, self.train_metrics_aggr_fn, weight_key)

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
            models, _ = self._models_for(names, state, self._offers(state, self._distance))
        return self._instruct("evaluate", server_round, models, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Average the metrics of the clients that had something to evaluate on."""
        reports = self._record_replies("evaluate", server_round, replies)
        return self._evaluation_average(reports) or None

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """List the models that a target may have. Override this to try another transfer.

        A target that can't pick gets the first. By default that is eq. 15 at the middle width,
        and one that can pick is offered the models that ignore its vector and then every width.
        """
        if len(offers.sources) < 2 or not self._widths:
            return [offers.transfer(target.vector, None)]
        if not can_pick:
            return [offers.transfer(target.vector, self._widths[len(self._widths) // 2])]
        shared = [offers.shared()] if self._run.state.warmup_rounds else []
        return [*shared, offers.mean(), *(offers.transfer(target.vector, w) for w in self._widths)]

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
        self._current = _Run(state, grid, members, state.layout.distance_columns(self._excluded))
        try:
            members.gather(nodes)
            self._admit_sources()
            yield self._current
        finally:
            self._current = None

    def _new_or_resumed(self, arrays: ArrayRecord, rounds: int, config: ConfigRecord) -> Federation:
        layout = ArrayLayout.of(arrays)
        shared = _flattened(layout, arrays, "start")
        settings = {
            "num_rounds": rounds,
            "warmup": self._warmup,
            "warmup_rounds": round(self._warmup * rounds),
            **vars(self._rule),
            "exclude_from_distance": self._excluded,
            "fraction_train": self.fraction_train,
            "seed": self._seed,
        }
        for key, value in config.items():
            if not isinstance(value, bytes):
                settings[checkpoint.config_setting(key)] = repr(value)
        if self._checkpoint and self._checkpoint.exists():
            state = checkpoint.resume(self._checkpoint, layout, settings)
            FLOWER_LOG.info("Resuming after round %d", state.round)
            return state
        return Federation(layout, settings, shared, np.empty((0, len(shared)), shared.dtype))

    def _admit_sources(self) -> None:
        run = self._run
        vectors = {name: run.members.online[name].vector for name in run.members.sources}
        run.state = run.state.with_sources(vectors)

    def _mean(self) -> ArrayRecord:
        return ArrayRecord(
            {name: copy(array) for name, array in self._run.state.mean_arrays.items()}
        )

    def _moved_to(self, arrays: ArrayRecord, method: str) -> Federation:
        """Give the state as it is or, if an override has changed its mean, moved to `arrays`."""
        state = self._run.state
        if dict(arrays) == state.mean_arrays:
            return state
        return state.with_mean(_flattened(state.layout, arrays, method))

    def _train(self, number: int, config: ConfigRecord) -> MetricRecord:
        """Run a round through the public methods, so that their overrides count."""
        run = self._run
        sent = self.configure_train(number, self._mean(), messages.copied(config), run.grid)
        before = run.state
        replies, silent = run.members.exchange(sent)
        try:
            arrays, averages = self.aggregate_train(number, replies)
        except FederationError as error:
            raise FederationError(f"{error}{listed(silent)}") from None
        self._record("train", number, {}, silent)
        state = before if arrays is None else self._moved_to(arrays, "aggregate_train")
        run.state = replace(state, round=number, history=run.state.history)
        if averages is not None:
            run.result.train_metrics_clientapp[number] = averages
        return averages or MetricRecord()

    def _evaluate(self, config: ConfigRecord) -> None:
        run, number = self._run, self._run.state.round
        sent = self.configure_evaluate(number, self._mean(), messages.copied(config), run.grid)
        replies, silent = run.members.exchange(sent)
        self._record("evaluate", number, {}, silent)
        if averages := self.aggregate_evaluate(number, replies):
            run.result.evaluate_metrics_clientapp[number] = averages
        reports = [report for report in self._reports_of_round() if report.stage == "evaluate"]
        for role in ("source", "target"):
            if averages := self._evaluation_average(r for r in reports if r.role == role):
                run.result.evaluate_metrics_by_role.setdefault(number, {})[role] = averages
                FLOWER_LOG.info("Round %d at the %ss%s", number, role, metrics.brief(averages))
        if self._compare_distances and run.state.sources:
            offers = self._offers(
                run.state, "euclidean" if self._distance == "cosine" else "cosine"
            )
            targets = [report.client for report in reports if report.role == "target"]
            models, _ = self._models_for(targets, run.state, offers)
            replies, _ = run.members.exchange(self._instruct("evaluate", number, models, config))
            self._record_replies("other-distance", number, replies)

    def _finish(self, names: Collection[str], config: ConfigRecord) -> PSANResult:
        """Deliver the final models, and evaluate them where they arrived."""
        run, result, state = self._run, self._run.result, self._run.state
        if state.round > state.warmup_rounds:
            result.untrained = sorted(state.semantics.keys() - state.own_models.keys())
        if result.untrained:
            FLOWER_LOG.warning(
                "%s never trained after the warm-up, and keep its model. Targets like them may "
                "get poor models. Raise fraction_train or num_rounds, or lower warmup.",
                ", ".join(result.untrained),
            )
        offers = self._offers(state, self._distance)
        result.models, chosen = self._models_for(sorted(names), state, offers)
        result.undelivered = delivery.deliver(names, result.models, run.members)
        if result.undelivered and self._rejoin_timeout:
            away = [name for name, cause in result.undelivered.items() if is_absence(cause)]
            if back := away and run.members.wait_for(away, self._rejoin_timeout):
                models, picked = self._models_for(back, state, offers)
                result.models, chosen = (
                    dict(sorted((result.models | models).items())),
                    chosen | picked,
                )
                waiting = {n: why for n, why in result.undelivered.items() if n not in back}
                result.undelivered = waiting | delivery.deliver(back, models, run.members)
        run.delivered = {n: m for n, m in result.models.items() if n not in result.undelivered}
        self._evaluate(config)
        self._tell_of_round()

        squared = pairwise_distances(state.models, "euclidean", run.columns)
        rows = zip(state.sources, mixing_weights(squared, self._rule).weights.tolist(), strict=True)
        result.mixing_weights = {n: dict(zip(state.sources, row, strict=True)) for n, row in rows}
        result.arrays, result.mapping = self._mean(), offers.mapping()
        result.transfer_weights = {name: shares_in(state, c) for name, c in chosen.items()}
        result.choices = {name: candidate.name for name, candidate in chosen.items()}
        result.vectors = {name: m.vector for name, m in run.members.known.items()} | state.semantics
        result.history = list(run.state.history)
        return result

    def _offers(self, state: Federation, distance: Distance) -> Offers:
        return Offers(state, self._run.members.known, distance, self._run.columns)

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
        run = self._run
        for name, cause in problems.items():
            FLOWER_LOG.warning("Round %d, %s: %s %s", number, stage, name, cause)
        reports = [
            Report(number, stage, name, run.members.known[name].role, dict(record))
            for name, record in records.items()
        ]
        if reports:
            run.state = run.state.with_reports(reports)
        return reports

    def _record_replies(
        self, stage: Stage, number: int, replies: Iterable[Message]
    ) -> list[Report]:
        records, problems = self._run.members.read(
            replies, lambda content: metrics.checked_metrics(content, self.weighted_by_key)
        )
        return self._record(stage, number, records, problems)

    def _evaluation_average(self, reports: Iterable[Report]) -> MetricRecord:
        return metrics.averaged(reports, self.evaluate_metrics_aggr_fn, self.weighted_by_key)

    def _reports_of_round(self) -> list[Report]:
        state = self._run.state
        return [report for report in state.history if report.round == state.round]

    def _tell_of_round(self) -> None:
        if self._on_round:
            result, number = self._run.result, self._run.state.round
            trained = result.train_metrics_clientapp.get(number, MetricRecord())
            evaluated = result.evaluate_metrics_by_role.get(number, {})
            self._on_round(RoundReport(number, self._reports_of_round(), trained, evaluated))


def _flattened(layout: ArrayLayout, arrays: ArrayRecord, method: str) -> Real:
    try:
        return layout.flatten(arrays)
    except BadReplyError as error:
        cause = str(error).removeprefix("sent ")
        which = "initial arrays" if method == "start" else f"arrays of {method}"
        raise FederationError(f"The {which} can't be used: they hold {cause}.") from None
