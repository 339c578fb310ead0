"""The pSAN strategy.

Zhu, Xiao, Li, Shi and Saad, "Physical-Layer Semantic-Aware Network for Zero-Shot Wireless
Sensing", ICNP Workshops 2023, arXiv 2312.05043.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray

from psan_flwr.algorithm import validation as trial
from psan_flwr.algorithm.distances import Distance, Real, pairwise_distances
from psan_flwr.algorithm.mixing import LARGEST_STEP, MixingRule, combine, mix, mixing_weights
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.algorithm.sharing import context_weights
from psan_flwr.errors import SettingsError
from psan_flwr.federation import metrics
from psan_flwr.federation.engine import Engine
from psan_flwr.federation.messages import Profile
from psan_flwr.federation.replies import mean_extras
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.sampling import take_turns
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG


class PSAN(Engine):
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
    context_widths : sequence of float
        If clients can `score`, the warm-up has a trial that finds out whether sources do better
        to share with those whose vectors are near, at one of these widths. Empty means no trial.
    exclude_from_distance : sequence of str
        Names of arrays, or patterns such as "*.running_var", that are mixed but not compared.
    evaluate_every : int
        Rounds between evaluations, each with a trial transfer. 0 means only at the end.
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
    **options
        Any argument of `FedAvg`. `fraction_train` is a share of the sources, which take turns.
        By default each metric is averaged over the clients that report it.

    Examples
    --------
    >>> result = psan.PSAN(warmup=0.5).start(grid, initial_arrays, num_rounds=20)
    >>> result.models["kitchen"].to_torch_state_dict()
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
        context_widths: Sequence[float] = (0.25, 0.1),
        exclude_from_distance: Sequence[str] = (),
        **options: Any,
    ) -> None:
        parents, before = type(self).__mro__, set(vars(self))
        later = parents[parents.index(Engine) + 1 :]
        if idle := [each.__name__ for each in later if issubclass(each, FedAvg)][:-1]:
            raise SettingsError(
                f"{idle[0]} would never run, since PSAN aggregates by itself. Put it first: "
                f"class {parents[0].__name__}({idle[0]}, PSAN)."
            )
        super().__init__(**options)
        for demand, is_met in {
            "distance must be 'cosine' or 'euclidean'": distance in get_args(Distance),
            "warmup must be from 0 to 1": 0 <= warmup <= 1,
            "self_weight must be from 0 to 1": 0 <= self_weight <= 1,
            "sigma must be above 0": sigma is None or 0 < sigma < math.inf,
            "step must be from 0 to 1e100": step is None or 0 <= step <= LARGEST_STEP,
            "transfer_widths must be above 0": all(width > 0 for width in transfer_widths),
            "context_widths must be above 0": all(width > 0 for width in context_widths),
            "exclude_from_distance must be a list": not isinstance(exclude_from_distance, str),
        }.items():
            if not is_met:
                raise SettingsError(demand)
        self._distance, self._warmup = distance, warmup
        self._rule = MixingRule(self_weight, sigma, step)
        self._widths, self._excluded = list(transfer_widths), list(exclude_from_distance)
        self._context_widths = list(context_widths)
        self._warned_of_step = False
        self._ours = {*vars(self), "_ours"} - before

    def summary(self) -> None:
        """Log the configuration."""
        share = 100 * self._warmup
        FLOWER_LOG.info(
            "PSAN: %s distance, warm-up for %.0f%% of the rounds", self._distance, share
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled source its own mixture of the sources' models (eq. 13-14).

        `arrays` is the mean of their models. If an override passes another, all move with it.
        """
        state = self._moved_to(arrays, "configure_train")
        names = take_turns(
            self._run.members.sources,
            self.fraction_train,
            self.min_train_nodes,
            server_round,
            self._seed,
        )
        models = dict.fromkeys(names, arrays)  # as in FedAvg, all get the same
        if state.sources:
            own = dict(zip(state.sources, self._mixed(state), strict=True))
            models = {name: state.layout.restore(own.get(name, state.shared)) for name in names}
        if state.extras:
            models = {name: ArrayRecord({**each, **state.extras}) for name, each in models.items()}
        return self._instruct("train", server_round, models, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Average the good replies during the warm-up, and afterwards keep each one apart.

        It returns the mean of the sources' models. If an override returns other arrays, they
        become the shared model during the warm-up. Afterwards all models move alike, so that
        they become the mean. With None for the arrays, the round changes no model.
        """
        run, (good, models) = self._run, self._read_round(server_round, replies)
        state, is_early = run.state, server_round <= run.state.warmup_rounds
        counts = np.array(
            [r.count * (name not in state.suspects) for name, r in good.items()], float
        )
        if is_early and counts.any():
            state = state.with_average(models, counts)
        if not is_early or state.width or self._is_trial(server_round):
            state = state.with_models(list(good), models)
        run.state = replace(state, extras=mean_extras(good))
        reports, average = self._reports(server_round, "train"), self.train_metrics_aggr_fn
        return self._mean(), metrics.averaged(reports, average, self.weighted_by_key)

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """List the models that a target may have. Override this to try another transfer.

        A target that can't pick gets the first. By default that is eq. 15 at the middle width,
        and one that can pick is offered the models that ignore its vector and then every width.

        Returns
        -------
        list of Candidate
            At least one.
        """
        if len(offers.sources) < 2 or not self._widths:
            return [offers.transfer(target.vector, None)]
        if not can_pick:
            return [offers.transfer(target.vector, self._widths[len(self._widths) // 2])]
        shared = [offers.shared()] if self._run.state.warmup_rounds else []
        return [*shared, offers.mean(), *(offers.transfer(target.vector, w) for w in self._widths)]

    def _mixed(self, state: Federation) -> Real:
        """Give the models (K, d) that the sources start the next round from."""
        if self._is_trial(state.round + 1):
            return state.models
        if state.width and state.round <= state.warmup_rounds:
            distances = trial.context_distances(state, self._distance)
            weights = context_weights(distances, state.width, _is_trusted(state), with_own=True)
            return combine(weights, state.models)
        mixed, mixing = mix(state.models, self._rule, self._columns(state), _is_trusted(state))
        if mixing.scaled_down and not self._warned_of_step:
            FLOWER_LOG.warning("The fixed step is too large for convex mixing, and is scaled down.")
            self._warned_of_step = True
        return mixed

    def _is_trial(self, number: int) -> bool:
        run = self._run
        first, last = run.state.settings.get("trial") or (1, 0)
        scoring = sum(member.is_source and member.scores for member in run.members.known.values())
        return bool(first <= number <= last and scoring >= trial.FEWEST_SOURCES)

    def _train(self, number: int, config: ConfigRecord) -> MetricRecord:
        run, trained = self._run, super()._train(number, config)
        state = run.state
        if (
            state.sources
            and number <= state.warmup_rounds
            and not (state.width or self._is_trial(number + 1))
        ):
            if len(state.sources) >= trial.FEWEST_SOURCES:
                columns = self._columns(state)
                state = trial.judged(
                    state, run.members, self._context_widths, self._distance, columns
                )
            state = replace(state, shared=state.trusted().mean)
            run.state = (
                state if state.width else replace(state, sources=(), models=state.models[:0].copy())
            )
        return trained

    def _settings(self, rounds: int) -> dict[str, Any]:
        warmup_rounds = round(self._warmup * rounds)
        return super()._settings(rounds) | {
            "warmup": self._warmup,
            "warmup_rounds": warmup_rounds,
            "context_widths": self._context_widths,
            "trial": trial.trial_rounds(rounds, warmup_rounds) if self._context_widths else [],
            **vars(self._rule),
            "exclude_from_distance": self._excluded,
        }

    def _own_attributes(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in self._ours}

    def _check(self, state: Federation) -> None:
        super()._check(state)
        self._columns(state)

    def _columns(self, state: Federation) -> NDArray[np.bool_]:
        return state.layout.distance_columns(self._excluded)

    def _offers(self, state: Federation, distance: Distance | None = None) -> Offers:
        members = self._run.members.known
        return Offers(state, members, distance or self._distance, self._columns(state))

    def _finish(self, names: Collection[str], config: ConfigRecord) -> PSANResult:
        state, result = self._run.state, super()._finish(names, config)
        if state.round > state.warmup_rounds and self.fraction_train:
            result.untrained = sorted(state.semantics.keys() - state.own_models.keys())
        if result.untrained:
            FLOWER_LOG.warning(
                "%s never trained after the warm-up, and keep its model. Targets like them may "
                "get poor models. Raise fraction_train or num_rounds, or lower warmup.",
                ", ".join(result.untrained),
            )
        squared = pairwise_distances(state.models, "euclidean", self._columns(state))
        weights = mixing_weights(squared, self._rule, _is_trusted(state)).weights
        result.context_width, result.suspects = state.width, state.suspects
        rows = zip(state.sources, weights.tolist(), strict=True)
        result.mixing_weights = {n: dict(zip(state.sources, row, strict=True)) for n, row in rows}
        return result


def _is_trusted(state: Federation) -> NDArray[np.bool_]:
    return np.array([name not in state.suspects for name in state.sources], bool)
