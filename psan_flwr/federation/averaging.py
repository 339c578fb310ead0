"""A Flower strategy that joins an algorithm to the engine. Its own algorithm is FedAvg."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from psan_flwr.algorithm.averaging import Algorithm
from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.errors import FederationError, SettingsError
from psan_flwr.federation import checkpoint, messages, metrics, strategy_state
from psan_flwr.federation.delivery import Offer
from psan_flwr.federation.engine import Engine, Evaluate, Options
from psan_flwr.federation.metrics import RoundReport
from psan_flwr.federation.replies import mean_extras
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.sampling import take_turns
from psan_flwr.federation.state import Federation
from psan_flwr.federation.strategy_state import AttributeWatch, StrategyState
from psan_flwr.log import FLOWER_LOG
from psan_flwr.storage import Arrays


class Averaging(FedAvg):
    """FedAvg with sources and targets, checkpoints and delivery: everyone gets the mean model.

    It takes the arguments of `PSAN` from `evaluate_every` on, and has the same methods.
    """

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
        exclude_from_distance: Sequence[str] = (),
        **fedavg_options: Any,
    ) -> None:
        for average in ("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"):
            fedavg_options[average] = fedavg_options.get(average) or metrics.mean_where_reported
        super().__init__(**fedavg_options)
        if min(evaluate_every, seed) < 0 or min_replies < 1:
            raise SettingsError("evaluate_every and seed must be 0 or more, and min_replies 1")
        if isinstance(exclude_from_distance, str):
            raise SettingsError("exclude_from_distance must be a list")
        self.engine_options = Options(
            evaluate_every,
            min_replies,
            rejoin_timeout,
            None if checkpoint is None else Path(checkpoint),
            query_config or ConfigRecord(),
            seed,
            on_round,
            list(exclude_from_distance),
        )
        self.algorithm = Algorithm()
        self.stored: Federation | None = None
        """Used in place of what `checkpoint` holds."""
        self._engine: Engine | None = None
        self._watch = AttributeWatch({})

    def summary(self) -> None:
        """Log the configuration."""
        FLOWER_LOG.info("FedAvg: every client gets the sources' mean model")

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Evaluate | None = None,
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
        self._watch = AttributeWatch(self._attributes())
        first = self._new_or_resumed(initial_arrays, num_rounds, train_config)
        with self._running(Engine(self, grid, first, timeout)) as engine:
            del first  # whose models would be held to the end
            engine.gather(self.min_available_nodes)
            engine.train(train_config, evaluate_config, evaluate_fn)
            everyone = {*engine.members.known, *engine.state.models.vectors}
            return engine.finish(everyone, evaluate_config)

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
        if (path := self.engine_options.checkpoint) is None:
            raise SettingsError("serve needs PSAN(checkpoint=...)")
        state = self.stored or checkpoint.load_checkpoint(path)
        if state.round < (rounds := state.settings["num_rounds"]):
            raise FederationError(
                f"{path} stops at round {state.round} of {rounds}. Resume it first."
            )
        self._restore(state, trains=False)
        with self._running(Engine(self, grid, replace(state, history=()), timeout)) as engine:
            engine.gather(1)
            if names is None:
                names = [name for name, m in engine.members.online.items() if m.role == "target"]
            return engine.finish(names, evaluate_config or ConfigRecord())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled source the model that the algorithm has for it.

        `arrays` is the mean of their models. If an override passes another, all move with it.
        """
        engine, fewest = self.engine, self.min_train_nodes
        state, sources = engine.moved_to(arrays, "configure_train"), engine.members.sources
        names = take_turns(
            sources, self.fraction_train, fewest, server_round, self.engine_options.seed
        )
        models = dict.fromkeys(names, arrays)
        if own := self.algorithm.starting_models(state.models, engine.round(server_round)):
            models = {n: state.layout.restore(own.get(n, state.models.shared)) for n in names}
        if state.extras:
            models = {name: ArrayRecord({**each, **state.extras}) for name, each in models.items()}
        return engine.instruct("train", server_round, models, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Hand the good replies to the algorithm, and return the mean of the sources' models.

        If an override returns other arrays, all models move alike, so that those become their
        mean. With None for the arrays, the round changes no model.
        """
        engine = self.engine
        good, returned = engine.read_round(server_round, replies, self.engine_options.min_replies)
        counts = np.array([reply.count for reply in good.values()], float)
        models = self.algorithm.aggregate(
            engine.state.models, engine.round(server_round), list(good), returned, counts
        )
        engine.state = replace(engine.state, models=models, extras=mean_extras(good))
        reports, average = engine.reports(server_round, "train"), self.train_metrics_aggr_fn
        return engine.mean(), metrics.averaged(reports, average, self.weighted_by_key)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send each sampled client the model that it would get if the run ended now.

        After the last round, every client is sent the model that was delivered to it.
        """
        engine, options = self.engine, self.engine_options
        if engine.delivered is not None:
            models = engine.delivered if self.fraction_evaluate else {}
        else:
            online = list(engine.members.online)
            turn = server_round // (options.evaluate_every or 1)
            names = take_turns(
                online, self.fraction_evaluate, self.min_evaluate_nodes, turn, options.seed
            )
            state = engine.moved_to(arrays, "configure_evaluate")
            models, _ = engine.models_for(names, state, self.make_offers(state))
        return engine.instruct("evaluate", server_round, models, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Average the metrics of the clients that had something to evaluate on."""
        key = self.weighted_by_key
        read = self.engine.members.read(replies, lambda each: metrics.checked_metrics(each, key))
        reports = self.engine.record("evaluate", server_round, *read)
        return metrics.averaged(reports, self.evaluate_metrics_aggr_fn, key) or None

    def candidates(self, target: Profile, offers: Offers, can_pick: bool) -> list[Candidate]:
        """Offer a target the shared model."""
        return [offers.shared()]

    def state_dict(self) -> dict[str, Any]:
        """Return a subclass's own state, for the checkpoint. A subclass with state overrides this.

        Returns
        -------
        dict
            Of numbers, text, arrays and tensors, which may be nested in lists and dicts.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned, when a run is resumed or served from.

        Returns
        -------
        None
            It changes the strategy.
        """

    def offers_to(self, client: Profile, state: Federation, offers: Offers) -> list[Offer]:
        """Return the models that a client may have. One that has trained gets its own."""
        if client.name in state.models.vectors:
            return [(Candidate("own", None), state.model_of(client.name))]
        candidates = self.candidates(client, offers, self.engine.members.known[client.name].picks)
        return [(each, state.layout.restore(offers.model_of(each))) for each in candidates]

    def make_offers(self, state: Federation) -> Offers:
        """Return what `candidates` can draw on."""
        return Offers(state.models, self.engine.members.targets)

    def complete_result(self, result: PSANResult, state: Federation) -> None:
        """Add to the result what only this strategy knows."""

    def save_checkpoint(self, state: Federation) -> None:
        """Write the checkpoint, if there is to be one."""
        if not self.engine_options.checkpoint:
            return
        attributes, arrays = self._attributes(), Arrays()
        changed = self._watch.changed(attributes)
        own = StrategyState(
            strategy_state.encode(self.state_dict(), arrays),
            arrays,
            {n: v for n, v in attributes.items() if n not in changed and _is_plain(v)},
            [name for name in changed if not self._saves(name)],
        )
        state = replace(state, algorithm_state=self.algorithm.state_dict(), strategy_state=own)
        checkpoint.save_checkpoint(state, self.engine_options.checkpoint)

    @property
    def engine(self) -> Engine:
        """The run that is under way."""
        if self._engine is None:
            raise FederationError(
                "PSAN works only under its own start(): it keeps a model for each source, and a "
                "wrapper such as DifferentialPrivacyServerSideFixedClipping would clip and noise "
                "only their mean. For privacy, put LocalDpMod on the train handler. To change a "
                "step, subclass PSAN."
            )
        return self._engine

    @contextmanager
    def _running(self, engine: Engine) -> Iterator[Engine]:
        self._engine, self.stored = engine, None
        try:
            yield engine
        finally:
            self._engine = None

    @property
    def _users_strategy(self) -> object:
        return self

    def _attributes(self) -> dict[str, object]:
        """Return the attributes that a user's code has given the strategy."""
        return {name: value for name, value in vars(self).items() if name not in _OURS}

    def _saves(self, attribute: str) -> bool:
        """Return whether an attribute that changes is taken care of."""
        return type(self).state_dict is not Averaging.state_dict

    def _restore(self, state: Federation, trains: bool) -> None:
        stored, strategy = state.strategy_state, self._users_strategy
        decides_models = strategy is self or hasattr(strategy, "model_for")
        if stored.unsaved and (trains or decides_models):
            raise FederationError(
                f"The checkpoint lacks the state of {type(strategy).__name__}, which changed "
                f"{', '.join(stored.unsaved)} during the run. Give it the methods state_dict and "
                "load_state_dict, and start again."
            )
        checkpoint.check_same_settings(stored.arguments, self._attributes())
        self.algorithm.load_state_dict(state.algorithm_state)
        strategy_state.restore_attributes(strategy, stored.attributes, stored.arrays)
        if stored.encoded:
            self.load_state_dict(strategy_state.decode(stored.encoded, stored.arrays))

    def _new_or_resumed(self, arrays: ArrayRecord, rounds: int, config: ConfigRecord) -> Federation:
        options = self.engine_options
        settings = {
            "num_rounds": rounds,
            "fraction_train": self.fraction_train,
            "seed": options.seed,
            "exclude_from_distance": options.exclude_from_distance,
            **self.algorithm.schedule(rounds),
        }
        for key, value in config.items():
            if not isinstance(value, bytes):
                settings[checkpoint.config_setting(key)] = repr(value)
        with messages.blamed("initial arrays"):
            new = Federation.begun(arrays, settings)
        if not new.layout.slots and not self.fraction_train:
            raise FederationError("The initial arrays are empty, and no client is to train.")
        new.layout.check_patterns(options.exclude_from_distance)
        if not (options.checkpoint and options.checkpoint.exists()):
            return new
        stored = self.stored or checkpoint.load_checkpoint(options.checkpoint)
        state = checkpoint.resumed(stored, new, self.algorithm)
        self._restore(state, trains=True)
        FLOWER_LOG.info("Resuming after round %d", state.round)
        return state


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float) and value == value  # NaN would never match


_OURS = {*vars(Averaging()), "_transfer_bandwidths"}  # attributes that are no subclass's state
