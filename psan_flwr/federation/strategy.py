"""The pSAN strategy.

Zhu, Xiao, Li, Shi and Saad, "Physical-Layer Semantic-Aware Network for Zero-Shot Wireless
Sensing", ICNP Workshops 2023, arXiv 2312.05043.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from psan_flwr.algorithm.distances import Distance, Real
from psan_flwr.algorithm.mixing import MixingRule, combine, mix
from psan_flwr.federation import messages, state
from psan_flwr.federation.arrays import Layout
from psan_flwr.federation.ledger import Ledger
from psan_flwr.federation.members import Members, checked_metrics
from psan_flwr.federation.messages import LOG, BadReplyError, FederationError, Member, listed
from psan_flwr.federation.offers import Candidate, Offers
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.state import Federation

_CHECKPOINT_SECONDS = 2.0  # rounds that are quicker than this share a checkpoint and a log line


class PSAN(FedAvg):
    """Personalised models for clients with labels, and zero-shot models for those without.

    Sources train as under `FedAvg`, but after a warm-up each keeps a model of its own, which is
    pulled toward similar models (eq. 13-14). A target gets a mixture of the sources' models,
    weighted by how close their vectors are to its own (eq. 12 and 15). Clients need
    `add_handlers`.

    Parameters
    ----------
    distance : "cosine" or "euclidean"
        How vectors and models are compared for the transfer.
    warmup : float
        The share of the rounds that average plainly. Lower it when sources have many labels.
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
    checkpoint : path, optional
        A file that holds the federation. If it exists, `start` carries on from it.
    query_config : ConfigRecord, optional
        Sent with every query.
    seed : int
        For client sampling.
    **fedavg_options
        Any argument of `FedAvg`. `fraction_train` is a share of the sources.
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
        checkpoint: str | PathLike[str] | None = None,
        query_config: ConfigRecord | None = None,
        seed: int = 0,
        **fedavg_options: Any,
    ) -> None:
        super().__init__(**fedavg_options)
        for demand, is_met in {
            "distance must be 'cosine' or 'euclidean'": distance in get_args(Distance),
            "warmup must be from 0 to 1": 0 <= warmup <= 1,
            "self_weight must be from 0 to 1": 0 <= self_weight <= 1,
            "sigma must be above 0": sigma is None or 0 < sigma < math.inf,
            "step must be 0 or more": step is None or 0 <= step < math.inf,
            "transfer_widths must be above 0": all(width > 0 for width in transfer_widths),
            "exclude_from_distance must be a list": not isinstance(exclude_from_distance, str),
            "evaluate_every and seed must be 0 or more": evaluate_every >= 0 and seed >= 0,
            "min_replies must be 1 or more": min_replies >= 1,
        }.items():
            if not is_met:
                raise ValueError(demand)
        self._distance, self._warmup, self._seed = distance, warmup, seed
        self._rule = MixingRule(self_weight, sigma, step)
        self._widths, self._excluded = list(transfer_widths), list(exclude_from_distance)
        self._evaluate_every, self._min_replies = evaluate_every, min_replies
        self._compare_distances = compare_distances
        self._checkpoint = None if checkpoint is None else Path(checkpoint)
        self._query_config = query_config or ConfigRecord()
        self._warned_of_step = False

    def summary(self) -> None:
        """Log the configuration."""
        LOG.info(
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
        federation = self._new_or_resumed(initial_arrays, num_rounds, train_config)
        self._attach(grid, federation, timeout)
        self._members.gather(self.min_available_nodes)
        if not federation.semantics:
            raise FederationError(f"No client is a source.{listed(self._members.problems)}")

        result = PSANResult()
        arrays = federation.layout.restore(self._offers().mean().model)

        def evaluate_centrally() -> None:
            if evaluate_fn and (metrics := evaluate_fn(federation.round, arrays)) is not None:
                result.evaluate_metrics_serverapp[federation.round] = metrics

        evaluate_centrally()
        saved = -math.inf
        for number in range(federation.round + 1, num_rounds + 1):
            sent = self.configure_train(number, arrays, train_config, grid)
            arrays, metrics = self.aggregate_train(number, self._members.exchange(sent))
            result.train_metrics_clientapp[number] = metrics
            if self._evaluate_every and number % self._evaluate_every == 0 and number < num_rounds:
                sent = self.configure_evaluate(number, arrays, evaluate_config, grid)
                self._collect_evaluation(sent, evaluate_config, result)
            evaluate_centrally()
            if time.monotonic() - saved > _CHECKPOINT_SECONDS or number == num_rounds:
                if self._checkpoint:
                    state.save_checkpoint(federation, self._checkpoint)
                LOG.info("Round %d/%d%s", number, num_rounds, _brief(metrics))
                saved = time.monotonic()
        self._members.refresh(retry=True)
        return self._finish({*self._members.known, *federation.semantics}, evaluate_config, result)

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
            raise ValueError("serve needs PSAN(checkpoint=...)")
        federation = state.load_finished(self._checkpoint)
        self._attach(grid, federation, timeout)
        self._members.gather(1)
        if names is None:
            names = [name for name, member in self._members.online.items() if not member.is_source]
        return self._finish(names, evaluate_config or ConfigRecord(), PSANResult())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled source its own mixture of the sources' models (eq. 13-14)."""
        federation = self._federation
        self._members.refresh(sources=self._min_replies)
        mixed, mixing = mix(federation.models, self._rule, self._columns)
        if mixing.scaled_down and not self._warned_of_step:
            LOG.warning("The fixed step is too large for convex mixing, and is scaled down.")
            self._warned_of_step = True
        own = dict(zip(federation.sources, mixed, strict=True))
        shared = federation.layout.restore(federation.shared)
        fewest = max(self.min_train_nodes, self._min_replies)
        models = {
            name: federation.layout.restore(own[name]) if name in own else shared
            for name in self._sample(self._members.sources, self.fraction_train, fewest)
        }
        return self._ledger.instruct("train", server_round, models, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Average the good replies during the warm-up, and afterwards keep each one apart."""
        federation = self._federation

        def parse(content: RecordDict) -> tuple[Real, MetricRecord]:
            model = federation.layout.flatten(messages.only_arrays(content))
            metrics = checked_metrics(content, self.weighted_by_key)
            if not metrics[self.weighted_by_key]:
                raise BadReplyError("trained on no examples")
            return model, metrics

        good, problems = messages.read_replies(self._ledger.sent, replies, parse)
        if len(good) < self._min_replies:
            away = dict.fromkeys(
                federation.semantics.keys() - self._members.online.keys(), "is offline"
            )
            raise FederationError(
                f"Round {server_round} had {len(good)} good replies and needs {self._min_replies}."
                + listed(away | self._members.problems | problems)
            )
        models = {name: model for name, (model, _) in good.items()}
        metrics = {name: record for name, (_, record) in good.items()}
        if server_round <= federation.settings["warmup_rounds"]:
            counts = np.array([record[self.weighted_by_key] for record in metrics.values()], float)
            federation.shared = combine(counts / counts.sum(), np.stack(list(models.values())))
        else:
            federation.keep(models)
        federation.round = server_round
        mean = federation.layout.restore(self._offers().mean().model)
        return mean, self._ledger.record("train", server_round, metrics, problems)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled client its own model, which for a target is a trial transfer."""
        online = list(self._members.online)
        names = self._sample(online, self.fraction_evaluate, self.min_evaluate_nodes)
        models, _ = self._models_for(names, self._offers())
        return self._ledger.instruct("evaluate", server_round, models, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Average the metrics of the clients that had something to evaluate on."""
        return self._ledger.record_replies("evaluate", server_round, replies) or None

    def _candidates(self, offers: Offers, name: str, member: Member) -> list[Candidate]:
        """List the models that a target may have. A study's controls override this."""
        return offers.for_vector(member.vector, self._widths, member.picks)

    def _new_or_resumed(self, arrays: ArrayRecord, rounds: int, config: ConfigRecord) -> Federation:
        layout = Layout.of(arrays)
        shared = layout.flatten(arrays)
        settings = {
            "num_rounds": rounds,
            "warmup_rounds": round(self._warmup * rounds),
            **vars(self._rule),
            "exclude_from_distance": self._excluded,
            "fraction_train": self.fraction_train,
            "seed": self._seed,
            **{f"train_config[{k!r}]": repr(v) for k, v in config.items() if type(v) is not bytes},
        }
        if self._checkpoint and self._checkpoint.exists():
            return state.resume(self._checkpoint, layout, settings)
        return Federation(layout, settings, shared, np.empty((0, len(shared)), shared.dtype))

    def _attach(self, grid: Grid, federation: Federation, timeout: float) -> None:
        self._federation = federation
        self._columns = federation.layout.distance_columns(self._excluded)
        self._members = Members(
            grid, federation, timeout, self._query_config, self.configrecord_key
        )
        self._ledger = Ledger(federation, self._members, self)

    def _offers(self) -> Offers:
        return Offers(self._federation, self._distance, self._columns)

    def _sample(self, names: list[str], fraction: float, fewest: int) -> list[str]:
        count = max(int(len(names) * fraction), fewest) if fraction else 0
        order = np.random.default_rng([self._seed, self._federation.round]).permutation(len(names))
        return [names[index] for index in sorted(order[:count])]

    def _collect_evaluation(
        self, sent: list[Message], config: ConfigRecord, result: PSANResult
    ) -> None:
        number, members = self._federation.round, self._members
        if metrics := self.aggregate_evaluate(number, members.exchange(sent)):
            result.evaluate_metrics_clientapp[number] = metrics
            LOG.info("Evaluated round %d%s", number, _brief(metrics))
        if self._compare_distances and self._federation.sources:
            other: Distance = "euclidean" if self._distance == "cosine" else "cosine"
            targets = [name for name in self._ledger.sent if not members.known[name].is_source]
            models, _ = self._models_for(targets, replace(self._offers(), distance=other))
            replies = members.exchange(self._ledger.instruct("evaluate", number, models, config))
            self._ledger.record_replies("other-distance", number, replies)

    def _models_for(
        self, names: Collection[str], offers: Offers
    ) -> tuple[dict[str, ArrayRecord], dict[str, Candidate]]:
        """Give the clients' models, and the candidates that the targets among them chose."""
        federation, known = self._federation, self._members.known
        targets = [name for name in names if name in known and not known[name].is_source]
        chosen = self._members.let_choose(
            {name: self._candidates(offers, name, known[name]) for name in targets}
        )
        vectors = {n: federation.model_of(n) for n in names if n in federation.semantics}
        vectors |= {name: candidate.model for name, candidate in chosen.items()}
        return {name: federation.layout.restore(vectors[name]) for name in sorted(vectors)}, chosen

    def _finish(
        self, names: Collection[str], config: ConfigRecord, result: PSANResult
    ) -> PSANResult:
        """Deliver the final models, and evaluate them where they arrived."""
        federation, members, offers = self._federation, self._members, self._offers()
        models, chosen = self._models_for(sorted(names), offers)
        result.models, result.undelivered = members.deliver(models)
        for name in sorted(set(names) - models.keys()):
            cause = "chose no model" if name in members.online else "is offline"
            result.undelivered[name] = members.problems.get(name, cause)
        for name, cause in sorted(result.undelivered.items()):
            LOG.warning("Not delivered: %s %s", name, cause)
        arrived = {n: model for n, model in result.models.items() if n not in result.undelivered}
        LOG.info("Delivered %d models", len(arrived))
        if self.fraction_evaluate:
            sent = self._ledger.instruct("evaluate", federation.round, arrived, config)
            self._collect_evaluation(sent, config, result)
        result.arrays = federation.layout.restore(offers.mean().model)
        result.mixing_weights, result.mapping = offers.mixing_weights(self._rule), offers.mapping()
        result.transfer_weights = {name: candidate.weights for name, candidate in chosen.items()}
        result.choices = {name: candidate.kind for name, candidate in chosen.items()}
        result.history = federation.history
        return result


def _brief(metrics: MetricRecord) -> str:
    return "".join(f", {k} {v:.3g}" for k, v in metrics.items() if not isinstance(v, list))
