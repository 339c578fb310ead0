"""Any Flower strategy on the engine. It sees each client that trains as a node."""

import logging
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NoReturn

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import GaussianPrivacyEvent, Grid
from flwr.serverapp.exception import PrivacyBudgetExhausted
from flwr.serverapp.strategy import Strategy

from psan_flwr.algorithm.context import Profile
from psan_flwr.algorithm.offers import Candidate, Offers
from psan_flwr.errors import FederationError, PSANError
from psan_flwr.federation.averaging import Averaging
from psan_flwr.federation.delivery import Offer
from psan_flwr.federation.engine import StopTraining
from psan_flwr.federation.grids import PartialGrid
from psan_flwr.federation.members import Members
from psan_flwr.federation.messages import EXTRA, listed
from psan_flwr.federation.metrics import averaged, mean_where_reported
from psan_flwr.federation.replies import Reply
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.state import Federation
from psan_flwr.log import filtered
from psan_flwr.methods import flower_state
from psan_flwr.seeds import stable_hash


class Wrapped(Averaging):
    """Lets another strategy configure and aggregate the training.

    Every client gets the arrays that it returns, unless it has a method `model_for`.
    """

    def __init__(self, inner: Strategy, min_replies: int = 0, **options: Any) -> None:
        """With `min_replies=0`, a round needs half of the clients that `inner` asked."""
        super().__init__(min_replies=min_replies or 1, **options)
        self._inner, self._min_replies = inner, min_replies
        self._layers = list(flower_state.layers_of(inner))
        private = (each for each in self._layers if isinstance(each, flower_state.PRIVACY_WRAPPERS))
        self._private: Any = next(private, None)
        self._accountant = getattr(self._private, "accountant", None)
        if self._private and self.engine_options.exclude_from_distance:
            raise FederationError(
                "A privacy wrapper can't be used with a network that has buffers, such as "
                "BatchNorm's statistics, which noise would spoil. Use GroupNorm or LayerNorm."
            )
        # A release that the checkpoint lacks could be made again, and would never be counted.
        self.engine_options = replace(self.engine_options, saves_every_round=bool(self._accountant))
        self._asked: dict[str, Message] = {}
        self._aggregated, self._last_warning = False, ""

    def summary(self) -> None:
        """Log the inner strategy's configuration."""
        self._inner.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Pass the inner strategy's messages on to the clients that their nodes stand for."""
        engine = self.engine
        everything, rounds = ArrayRecord({**arrays, **engine.state.extras}), engine.state.settings
        own_config = ConfigRecord({**config, "num-server-rounds": rounds["num_rounds"]})
        with self._calling("configure", server_round):
            sent = self._inner.configure_train(
                server_round, everything, own_config, _Sources(engine.members)
            )
            names = {_node_of(name): name for name in engine.members.sources}
            self._asked = dict(sorted((names[m.metadata.dst_node_id], m) for m in sent))
        addressed = []
        for name, message in self._asked.items():
            content = message.content
            first, *others = content.array_records.values()
            own = self._models_for(engine.members.profile(name), first)[0]
            arrays = ArrayRecord({**first, **own})
            for key, array in (item for record in others for item in record.items()):
                arrays[EXTRA * (key in first) + key] = array
            told = {k: v for record in content.config_records.values() for k, v in record.items()}
            addressed += engine.instruct(
                "train", server_round, {name: arrays}, ConfigRecord({**config, **told})
            )
        return addressed

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Hand the inner strategy the good replies. What it adds to the model goes out again."""
        engine, asked = self.engine, len(self._asked)
        needed = self._min_replies or min(max(2, asked // 2), asked)
        good, _ = engine.read_round(server_round, replies, needed)
        # Flower's strategies want the same metrics from all, and a target may have no loss.
        blank = {key: np.nan for reply in good.values() for key in reply.metrics}
        answers = [self._answer(name, reply, blank) for name, reply in good.items()]
        if self._private and len(answers) < self._private.num_sampled_clients:
            raise FederationError(
                f"Round {server_round} had {len(answers)} good replies, but the privacy wrapper's "
                f"noise is sized for num_sampled_clients={self._private.num_sampled_clients}."
            )
        with self._calling("aggregate", server_round):
            mean, metrics = self._inner.aggregate_train(server_round, answers)
        if metrics and any(len(reply.metrics) < len(blank) for reply in good.values()):
            reports = engine.reports(server_round, "train")
            metrics.update(averaged(reports, mean_where_reported, self.weighted_by_key))
        self._aggregated |= mean is not None
        if server_round == engine.state.settings["num_rounds"]:
            self._check_aggregated()
        if mean is None:
            return None, metrics
        layers = engine.state.layout.shapes
        engine.state = replace(
            engine.state, extras={name: each for name, each in mean.items() if name not in layers}
        )
        model = ArrayRecord({name: array for name, array in mean.items() if name in layers})
        return self._with_sound_buffers(model, list(good.values())), metrics

    def offers_to(self, client: Profile, state: Federation, offers: Offers) -> list[Offer]:
        """Offer what `model_for` returns. Only a target picks among several."""
        if not hasattr(self._inner, "model_for"):
            return super().offers_to(client, state, offers)
        models = self._models_for(client, ArrayRecord({**state.mean_arrays, **state.extras}))
        layers = state.layout.shapes
        return [
            (Candidate(f"model {number}", None), ArrayRecord({n: model[n] for n in layers}))
            for number, model in enumerate(models if client.role == "target" else models[:1])
        ]

    def complete_result(self, result: PSANResult, state: Federation) -> None:
        """Add the privacy budget that is spent."""
        if hasattr(self._inner, "model_for"):  # whose models are no mixtures of the sources'
            result.transfer_weights = {}
        if self._accountant:
            spent = self._accountant.get_privacy_spent()
            result.privacy = {
                "epsilon": spent.epsilon,
                "delta": spent.delta,
                "releases": spent.num_releases,
            }

    def state_dict(self) -> dict[str, Any]:
        """Return the inner strategy's state."""
        return {"layers": flower_state.state_of(self._inner), "aggregated": self._aggregated}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the inner strategy's state."""
        self._aggregated = state["aggregated"]
        with self._calling("load_state_dict", 0):
            flower_state.load_state(self._inner, state["layers"])

    @property
    def _users_strategy(self) -> object:
        return self._inner

    def _attributes(self) -> dict[str, object]:
        return flower_state.attributes_of(self._inner)

    def _saves(self, attribute: str) -> bool:
        return flower_state.is_saved(self._inner, attribute)

    def _restore(self, state: Federation, trains: bool) -> None:
        super()._restore(state, trains)
        if self._accountant and not state.strategy_state.encoded:  # format 3 kept no account
            private, population = self._private, self._accountant.config.population_size
            event = GaussianPrivacyEvent(
                private.noise_multiplier, private.num_sampled_clients, population
            )
            self._accountant.compose(event, state.round)

    def _models_for(self, client: Profile, arrays: ArrayRecord) -> list[ArrayRecord]:
        if not hasattr(self._inner, "model_for"):
            return [arrays]
        with self._calling("model_for", 0):
            found = self._inner.model_for(client, ArrayRecord(dict(arrays)))
            models = found if isinstance(found, list) else [found]
            return [ArrayRecord({**arrays, **model}) for model in models]

    def _answer(self, name: str, reply: Reply, blank: dict[str, float]) -> Message:
        """Rebuild a client's reply as the inner strategy expects it."""
        innermost, client = self._layers[-1], self.engine.members.known[name]
        arrays = ArrayRecord({n: copy(a) for n, a in (reply.arrays | reply.extras).items()})
        metrics = MetricRecord({**blank, **reply.metrics})
        if hasattr(innermost, "train_loss_key") and "loss" in metrics:  # as QFedAvg has
            metrics[innermost.train_loss_key] = metrics["loss"]
        if self._private:  # whose noise hides a client only if all have the same weight
            metrics[self.weighted_by_key] = 1
        about = ConfigRecord({"name": name, "role": client.role, "vector": client.vector.tolist()})
        key = getattr(innermost, "arrayrecord_key", "arrays")
        content = RecordDict({key: arrays, "metrics": metrics, "client": about})
        return Message(content, reply_to=self._asked[name])

    def _with_sound_buffers(self, model: ArrayRecord, replies: list[Reply]) -> ArrayRecord:
        """Average each buffer that left the clients' range, as a variance does under momentum."""
        for name in model:
            if any(fnmatchcase(name, each) for each in self.engine_options.exclude_from_distance):
                values = np.array([r.arrays[name].numpy() for r in replies])
                own = model[name].numpy()
                if not ((values.min(axis=0) <= own) & (own <= values.max(axis=0))).all():
                    mean = np.average(values, axis=0, weights=[each.count for each in replies])
                    model[name] = Array(np.asarray(mean, values.dtype))
        return model

    def _check_aggregated(self) -> None:
        if not (self._aggregated or self.engine.state.strategy_state.attributes):
            raise FederationError(
                f"{type(self._inner).__name__} aggregated nothing in any round, so there is no "
                f"trained model. {self._last_warning}".strip()
            )

    @contextmanager
    def _calling(self, step: str, number: int) -> Iterator[None]:
        """Seed the generator that Flower samples with, and spare the log five lines a round.

        NumPy's generator, from which the privacy wrappers draw their noise, is never seeded.
        """

        def is_warning(record: logging.LogRecord) -> bool:
            if record.levelno > logging.INFO:
                self._last_warning = record.getMessage()
            return record.levelno > logging.INFO

        before = random.getstate()
        random.seed(stable_hash(step, self.engine_options.seed, number))
        try:
            with filtered(is_warning):
                yield
        except PrivacyBudgetExhausted:
            self._last_warning = "The privacy budget does not cover one round."
            self._check_aggregated()
            raise StopTraining("the privacy budget is spent") from None
        except PSANError:
            raise
        except Exception as error:  # a user's or Flower's code may raise anything
            name = type(self._inner).__name__
            raise FederationError(f"{name} failed with {type(error).__name__}: {error}") from error
        finally:
            random.setstate(before)


def _node_of(name: str) -> int:
    return stable_hash("node", name) >> 2


class _Sources(PartialGrid):
    """Lists the sources that are online. Flower would wait for more of them for ever."""

    def __init__(self, members: Members) -> None:
        self._members, self._began = members, time.monotonic()

    def get_node_ids(self) -> list[int]:
        members = self._members
        if (waited := time.monotonic() - self._began) > max(members.timeout, 1):
            raise FederationError(
                f"The strategy waits for more than the {len(members.sources)} sources that are "
                f"online. Lower its min_train_nodes.{listed(members.problems)}"
            )
        if waited >= 1:  # Flower's pause between two looks
            members.wait_for_sources(0)
        return list(map(_node_of, members.sources))

    def push_messages(self, messages: Iterable[object]) -> NoReturn:
        raise FederationError("A method's strategy sends messages only from configure_train.")

    pull_messages = push_messages  # type: ignore[assignment]
