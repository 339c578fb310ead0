"""A Wi-Fi node's handlers. Each unpacks a message, calls a `Receiver`, and packs the answer."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod
from flwr.supercore.differential_privacy import KEY_CLIPPING_NORM

from psan_flwr.algorithm.context import Profile
from psan_flwr.app import protocol
from psan_flwr.app.node import Memory, Node
from psan_flwr.app.packing import packing_mod
from psan_flwr.app.plan import misfit
from psan_flwr.app.protocol import Aligned, Encrypted, Greeting, Job, Learned, Review
from psan_flwr.app.rooms import ROOMS, TimeAlignment
from psan_flwr.app.tasks import recipe_of
from psan_flwr.app.unused_settings import warn_of_unused_columns
from psan_flwr.csi.capture import Real
from psan_flwr.data.digests import capture_id
from psan_flwr.data.features import warm_cache
from psan_flwr.data.recording import movement_ids
from psan_flwr.errors import DataError
from psan_flwr.federation import messages
from psan_flwr.federation.messages import PROBLEM, SAVED_ROUND
from psan_flwr.log import LOG
from psan_flwr.receiver import neighbours
from psan_flwr.receiver.capture_table import write_capture_table
from psan_flwr.receiver.neighbourhood import Neighbourhood
from psan_flwr.receiver.receiver import Given, Receiver, Trained, train_together
from psan_flwr.receiver.state_folder import StateFolder
from psan_flwr.storage import Arrays
from psan_flwr.teaching.confidence import DISSIMILAR
from psan_flwr.teaching.neighbours import Votes
from psan_flwr.training.devices import select_device
from psan_flwr.training.local import Local

_NAMED_SKIPS = 5
_FLOWERS_MU = "proximal-mu"  # in the config of Flower's FedProx


@dataclass(frozen=True)
class _Request:
    """A message to one receiver, unpacked."""

    message: Message
    job: Job
    node: Node
    receiver: Receiver

    @classmethod
    def of(cls, message: Message, context: Context, memory: Memory) -> "_Request":
        job = Job.parse(cast(ConfigRecord, message.content["config"]))
        node = Node(job.settings, job.grown, message, context, memory)
        return cls(message, job, node, node.receiver(str(messages.client_named_in(message)), job))

    @property
    def config(self) -> ConfigRecord:
        return cast(ConfigRecord, self.message.content["config"])

    @property
    def round(self) -> int:
        return int(str(self.config["server-round"]))

    @property
    def state(self) -> StateFolder:
        return self.node.state_folder(self.receiver.name, self.job)

    @property
    def came(self) -> Real:
        return self.weights_in(cast(ArrayRecord, self.message.content["arrays"]))

    @property
    def weights(self) -> Real:
        """Those that came, as this receiver's own."""
        return self.own(self.came)

    def weights_in(self, record: ArrayRecord) -> Real:
        return protocol.weights_in(record, self.receiver.task.network)

    def own(self, weights: Real) -> Real:
        if personalise := self.job.method.personalise:
            return self.receiver.personal(personalise, weights, self.given(self.state.load()))
        return weights

    def given(self, state: Arrays) -> Given:
        job, name = self.job, self.receiver.name
        is_source = name in job.plan.sources
        has_labels = is_source or job.is_learner(name, self.receiver.local_data.has_labels)
        config = {**job.settings.model_dump(), **self.config}
        return Given("source" if is_source else "target", has_labels, job.params, config, state)

    @property
    def neighbourhood(self) -> Neighbourhood:
        return self.node.neighbourhood(self.receiver.name)

    @property
    def from_neighbours(self) -> dict[str, str]:
        record = self.message.content.config_records.get("neighbours")
        return Encrypted.parse(record).by_receiver if record else {}

    @property
    def votes(self) -> dict[str, Votes]:
        return self.neighbourhood.decrypt_votes(self.from_neighbours, self.job.id)

    def to_neighbours(self, encrypted: str) -> Message:
        return self.reply(
            neighbours=Encrypted(by_receiver={self.receiver.name: encrypted}).record()
        )

    def reply(self, **records: ArrayRecord | ConfigRecord | MetricRecord) -> Message:
        return Message(RecordDict(records), reply_to=self.message)


def build_app(memory: Memory) -> ClientApp:
    """Make the ClientApp. It keeps what it has read in `memory`."""
    app = ClientApp(mods=[packing_mod])
    app.query(protocol.HANDSHAKE)(partial(_handshake, memory))
    app.query(protocol.ALIGN)(partial(_align, memory))
    app.query(messages.DESCRIBE)(partial(_describe, memory))
    for register, answer in (
        (app.train(), _train),
        (app.evaluate(), _evaluate),
        (app.query(messages.SCORE), _score),
        (app.query(messages.CHOOSE), _choose),
        (app.query(messages.DELIVER), _deliver),
        (app.query(protocol.RESTORE), _restore),
        (app.query(protocol.HAS_STATE), _has_state),
        (app.query(protocol.TRAINED_ON), _trained_on),
        (app.query(protocol.MOVEMENTS), _movements),
        (app.query(protocol.VOTE), _vote),
        (app.query(protocol.LEARN), _learn),
        (app.query(protocol.REVIEW), _review),
    ):
        register(partial(_unpacked, answer, memory))
    return app


def _unpacked(
    answer: Callable[[_Request], Message], memory: Memory, message: Message, context: Context
) -> Message:
    return answer(_Request.of(message, context, memory))


def _handshake(memory: Memory, message: Message, context: Context) -> Message:
    greeting = Greeting.parse(message.content.config_records["config"])
    settings = greeting.settings
    select_device(settings.device)  # fail now, and not in the first round
    node = Node(settings, greeting.sizes, message, context, memory)
    try:
        skipped = node.catalog.skipped
    except DataError as error:
        name = str(context.node_config.get("name", "Every receiver"))
        problem = ConfigRecord({PROBLEM: f"has no data: {error}"})
        return Message(RecordDict({name: problem}), reply_to=message)
    # Said by one node of a simulation, and not again when the split calls for another handshake.
    is_first = ROOMS not in message.content and greeting.division is None
    is_first &= greeting.kind == "random"
    if is_first and not context.node_config.get("partition-id"):
        _warn_of_skipped(skipped)
        warn_of_unused_columns(settings, node.catalog)
    return _reply_for_each(message, node.hosted, lambda name: node.hello(name, greeting).record())


def _align(memory: Memory, message: Message, context: Context) -> Message:
    records = message.content.config_records
    greeting = Greeting.parse(records["config"])
    node = Node(greeting.settings, greeting.sizes, message, context, memory)
    room = node.neighbourhood(str(messages.client_named_in(message)))
    inventories, earlier = (
        Encrypted.parse(records["inventories"]),
        TimeAlignment.parse(records["earlier"]),
    )
    alignment, clocks = room.align(
        inventories.by_receiver, earlier.alignment_for(room), greeting.settings.link_receivers
    )
    aligned = Aligned(alignment=alignment, clocks=clocks)
    return Message(RecordDict({"aligned": aligned.record()}), reply_to=message)


def _warn_of_skipped(skipped: Mapping[str, str]) -> None:
    if skipped:
        some = dict(list(skipped.items())[:_NAMED_SKIPS])
        LOG.warning(
            "Passed over %d (`psan inspect` names all):%s", len(skipped), messages.listed(some)
        )


def _describe(memory: Memory, message: Message, context: Context) -> Message:
    job = Job.parse(message.content.config_records["config"])
    settings, node = job.settings, Node(job.settings, job.grown, message, context, memory)
    hosted = node.hosted
    if settings.from_run and len(hosted) > 1:
        hosted = [name for name in hosted if name not in job.plan.sources]
    if context.node_config.get("all-cores"):
        needed = [r for name in hosted for r in node.receiver(name, job).local_data.needed]
        warm_cache(needed, recipe_of(settings, job.plan.shape), job.plan.features)

    def profile(name: str) -> ConfigRecord:
        receiver = node.receiver(name, job)
        if cause := misfit(receiver.radio, job.plan.features, receiver.task.selection.recipe):
            raise DataError(cause)
        trains = job.is_learner(name, receiver.local_data.has_labels)
        if not trains and job.method.learners == "everyone":
            raise DataError(f'has no labels, so method="{settings.method}" gives it no model')
        vector = receiver.describe()
        for remark in receiver.check_captures(_labels_used(job, receiver)):
            LOG.warning("%s", remark)
        described = Profile(name, "source" if trains else "target", vector)
        joins_in = job.method.targets_train and not settings.from_run
        return messages.profile_record(described, settings.pick, trains, joins_in)

    return _reply_for_each(message, hosted, profile)


def _labels_used(job: Job, receiver: Receiver) -> int | None:
    """Give the labels per class that a receiver learns from: 0 for all, and None for none."""
    name = receiver.name
    if name in job.plan.sources or job.is_learner(name, receiver.local_data.has_labels):
        return job.settings.labels_per_class
    return (job.settings.switched_on("target-labels") or None) if job.is_taught(name) else None


def _train(request: _Request) -> Message:
    if KEY_CLIPPING_NORM not in request.config:
        return _trained_reply(request, _trained(request))
    # For a client-side privacy wrapper. Flower's mod takes only one config, and serves both kinds.
    message = copy(request.message)
    message.content = RecordDict({**message.content.array_records, "config": request.config})
    return adaptiveclipping_mod(
        message, request.node.context, lambda *_: _trained_reply(request, _trained(request))
    )


def _trained(request: _Request) -> Trained:
    job, receiver, number = request.job, request.receiver, request.round
    pooled = job.plan.sources[1:] if job.method.learners == "pooled" else ()
    others = [request.node.receiver(name, job) for name in pooled]
    if not job.method.local_update and _FLOWERS_MU not in request.config:
        return receiver.train(request.came, number, others)
    records = request.message.content.array_records
    more = [record for key, record in records.items() if key != "arrays"]
    given = replace(
        request.given(request.state.load(before=number)),
        round=number,
        received=protocol.extras_in([records["arrays"], *more], receiver.task.network),
        proximal=cast(float | None, request.config.get(_FLOWERS_MU)),
    )
    trained = receiver.update(job.method.local_update or Local.train, request.came, given, others)
    if job.method.local_update:
        request.state.save(trained.state, number, cast(int, request.config.get(SAVED_ROUND, 0)))
    return trained


def _is_usual(request: _Request) -> bool:
    return (
        not request.job.method.local_update
        and not {_FLOWERS_MU, KEY_CLIPPING_NORM} & request.config.keys()
    )


def train_batch(memory: Memory, batch: Sequence[Message], context: Context) -> list[Message]:
    """Answer several of one round's train messages, with one batched model if they allow it."""
    requests = [_Request.of(message, context, memory) for message in batch]
    if not all(map(_is_usual, requests)):
        return []
    weights = np.stack([request.came for request in requests])
    trained = train_together([r.receiver for r in requests], weights, requests[0].round)
    return list(map(_trained_reply, requests, trained))


def _trained_reply(request: _Request, trained: Trained) -> Message:
    return request.reply(
        arrays=protocol.model_record(
            trained.weights, request.receiver.task.network, trained.extras
        ),
        metrics=MetricRecord({"num-examples": trained.examples, **trained.metrics}),
    )


def _restore(request: _Request) -> Message:
    state = {
        name: array.numpy() for name, array in messages.only_arrays(request.message.content).items()
    }
    request.state.save(state, request.round, request.round)
    return messages.delivery_reply(request.message)


def _has_state(request: _Request) -> Message:
    number = cast(int, request.message.content.config_records["state"]["round"])
    if not request.state.has(number):
        raise DataError(
            f"its folder {request.state.path} lacks round {number}. Restore that folder"
        )
    return messages.delivery_reply(request.message)


def _evaluate(request: _Request) -> Message:
    metrics, receiver = MetricRecord({"num-examples": 0}), request.receiver
    score = receiver.evaluate(receiver.model(request.weights))
    if score and not receiver.shortfall(score):
        metrics.update(
            {"num-examples": score.count, "accuracy": score.accuracy, "loss": score.loss}
        )
    return request.reply(metrics=metrics)


def _score(request: _Request) -> Message:
    return messages.score_reply(request.message, request.receiver.fit_of(request.came))


def _choose(request: _Request) -> Message:
    offered = messages.candidates_in(request.message)
    candidates = [request.own(request.weights_in(each)) for each in offered]
    return messages.choice_reply(request.message, request.receiver.choose(candidates))


def _deliver(request: _Request) -> Message:
    receiver = request.receiver
    receiver.keep(receiver.model(request.weights), request.node.model_folder)
    return messages.delivery_reply(request.message)


def _trained_on(request: _Request) -> Message:
    per_class = _labels_used(request.job, request.receiver)
    used = [] if per_class is None else request.receiver.local_data.labelled(per_class).recordings
    return request.reply(capture_ids=protocol.capture_ids_record(map(capture_id, used)))


def _movements(request: _Request) -> Message:
    ids = movement_ids(request.receiver.local_data.shareable)
    return request.to_neighbours(request.neighbourhood.encrypt_movements(ids, request.job.id))


def _vote(request: _Request) -> Message:
    receiver, neighbourhood, run = request.receiver, request.neighbourhood, request.job.id
    if request.from_neighbours:
        wanted = neighbourhood.decrypt_movements(request.from_neighbours, run)
        votes = neighbours.vote(receiver, request.weights, wanted)
    else:
        votes = neighbours.vote_on_test(receiver, request.weights)
    return request.to_neighbours(neighbourhood.encrypt_votes(votes, run))


def _learn(request: _Request) -> Message:
    """Learn from the neighbours if any can be used, and otherwise as the settings say."""
    receiver, job = request.receiver, request.job
    per_class, taught = job.settings.switched_on("target-labels"), neighbours.Taught(None)
    if votes := request.votes:
        is_timed = request.node.is_timed(receiver.name)
        taught = neighbours.learn(receiver, request.weights, per_class, votes, is_timed)
    tuning, notes, weights = taught.tuning, list(taught.notes), request.came
    # Where no source resembles it, adapting would only reinforce the model's mistakes.
    may_adapt = job.settings.switched_on("adapt") and DISSIMILAR not in request.message.content
    if tuning is None and (per_class or may_adapt):
        tuning = receiver.learn(None if job.method.forgets else request.weights, per_class)
    if tuning:
        receiver.keep(tuning.model, request.node.model_folder)
        weights = weights if job.method.personalise else tuning.model.weights
        notes += [f"declined to learn: {tuning.declined}"] if tuning.declined else []
    has_labels = tuning and not tuning.declined and (taught.tuning or tuning.model.demonstrations)
    doubt = None if has_labels else receiver.doubt(receiver.model(request.weights))
    learned = Learned(teachers=taught.teachers, notes=notes, unlabelled_doubt=doubt)
    return request.reply(
        arrays=protocol.model_record(weights, receiver.task.network), learned=learned.record()
    )


def _review(request: _Request) -> Message:
    receiver, votes = request.receiver, request.votes
    labels_used = _labels_used(request.job, receiver)
    receiver.check_captures(labels_used)
    capture_ids = protocol.capture_ids_in(request.message.content.array_records["capture-ids"])
    model = receiver.completed(request.node.model_folder, capture_ids)
    write_capture_table(receiver, model, labels_used, request.node.table_folder)
    score = receiver.evaluate(model)
    notes = [*receiver.unknown_classes(), *receiver.remarks_on_split(score)]
    if not (request.job.method.personalise or np.array_equal(model.weights, request.came)):
        notes.append(
            "was taught its earlier demonstrations again. Its figures are of that model, which "
            "only the receiver has, on the test captures that are new to it"
        )
    room = receiver.evaluate(model, votes.values()) if votes else None
    review = Review(
        score=score,
        is_measured=not receiver.shortfall(score),
        room_accuracy=room.accuracy if room else None,
        doubt=receiver.doubt(model),
        skipped=len(receiver.local_data.unusable),
        notes=notes,
        scale=receiver.local_data.scale,
    )
    return request.reply(review=review.record())


def _reply_for_each(
    message: Message, names: list[str], answer: Callable[[str], ConfigRecord]
) -> Message:
    """Answer for each receiver, so that one's bad data doesn't silence the others."""
    content = RecordDict()
    for name in names:
        try:
            content[name] = answer(name)
        except DataError as error:
            content[name] = ConfigRecord({PROBLEM: str(error)})
    return Message(content, reply_to=message)


app = build_app(Memory())
