"""A Wi-Fi node's handlers. Each unpacks a message, calls a `Receiver`, and packs the answer."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod
from flwr.supercore.differential_privacy import KEY_CLIPPING_NORM

from psan_flwr.algorithm.context import Profile
from psan_flwr.app import client_after_delivery as after_delivery
from psan_flwr.app import protocol
from psan_flwr.app.node import Memory, Node
from psan_flwr.app.packing import packing_mod
from psan_flwr.app.plan import misfit
from psan_flwr.app.protocol import Aligned, Encrypted, Greeting, Job
from psan_flwr.app.request import Request, labels_used
from psan_flwr.app.rooms import ROOMS, TimeAlignment
from psan_flwr.app.tasks import recipe_of
from psan_flwr.app.unused_settings import warn_of_unused_columns
from psan_flwr.data.features import warm_cache
from psan_flwr.errors import DataError
from psan_flwr.federation import messages
from psan_flwr.federation.messages import PROBLEM, SAVED_ROUND
from psan_flwr.log import LOG
from psan_flwr.receiver.receiver import Trained, train_together
from psan_flwr.training.devices import select_device
from psan_flwr.training.local import Local

_NAMED_SKIPS = 5
_FLOWERS_MU = "proximal-mu"  # in the config of Flower's FedProx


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
        (app.query(protocol.TRAINED_ON), after_delivery.trained_on),
        (app.query(protocol.MOVEMENTS), after_delivery.movements),
        (app.query(protocol.VOTE), after_delivery.vote),
        (app.query(protocol.LEARN), after_delivery.learn),
        (app.query(protocol.REVIEW), after_delivery.review),
    ):
        register(partial(_unpacked, answer, memory))
    return app


def _unpacked(
    answer: Callable[[Request], Message], memory: Memory, message: Message, context: Context
) -> Message:
    return answer(Request.of(message, context, memory))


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
    inventories = Encrypted.parse(records["inventories"])
    earlier = TimeAlignment.parse(records["earlier"])
    alignment, clocks = room.align(
        inventories.by_receiver, earlier.alignment_for(room), greeting.settings.link_receivers
    )
    aligned = Aligned(alignment=alignment, clocks=clocks)
    return Message(RecordDict({"aligned": aligned.record()}), reply_to=message)


def _warn_of_skipped(skipped: Mapping[str, str]) -> None:
    if skipped:
        some = dict(list(skipped.items())[:_NAMED_SKIPS])
        LOG.warning("Skipped %d (`psan inspect` names all):%s", len(skipped), messages.listed(some))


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
        for remark in receiver.check_captures(labels_used(job, receiver)):
            LOG.warning("%s", remark)
        described = Profile(name, "source" if trains else "target", vector)
        joins_in = job.method.targets_train and not settings.from_run
        return messages.profile_record(described, settings.pick, trains, joins_in)

    return _reply_for_each(message, hosted, profile)


def _train(request: Request) -> Message:
    if KEY_CLIPPING_NORM not in request.config:
        return _trained_reply(request, _trained(request))
    # For a client-side privacy wrapper. Flower's mod takes only one config, and serves both kinds.
    message = copy(request.message)
    message.content = RecordDict({**message.content.array_records, "config": request.config})
    return adaptiveclipping_mod(
        message, request.node.context, lambda *_: _trained_reply(request, _trained(request))
    )


def _trained(request: Request) -> Trained:
    job, receiver, number = request.job, request.receiver, request.round
    pooled = job.plan.sources[1:] if job.method.learners == "pooled" else ()
    others = [request.node.receiver(name, job) for name in pooled]
    if not job.method.local_update and _FLOWERS_MU not in request.config:
        return receiver.train(request.received_weights, number, others)
    records = request.message.content.array_records
    more = [record for key, record in records.items() if key != "arrays"]
    given = replace(
        request.given(request.state.load(before=number)),
        round=number,
        received=protocol.extras_in([records["arrays"], *more], receiver.task.network),
        proximal=cast(float | None, request.config.get(_FLOWERS_MU)),
    )
    trained = receiver.update(
        job.method.local_update or Local.train, request.received_weights, given, others
    )
    if job.method.local_update:
        request.state.save(trained.state, number, cast(int, request.config.get(SAVED_ROUND, 0)))
    return trained


def _is_usual(request: Request) -> bool:
    return (
        not request.job.method.local_update
        and not {_FLOWERS_MU, KEY_CLIPPING_NORM} & request.config.keys()
    )


def train_batch(memory: Memory, batch: Sequence[Message], context: Context) -> list[Message]:
    """Answer several of one round's train messages, with one batched model if they allow it."""
    requests = [Request.of(message, context, memory) for message in batch]
    if not all(map(_is_usual, requests)):
        return []
    weights = np.stack([request.received_weights for request in requests])
    trained = train_together([r.receiver for r in requests], weights, requests[0].round)
    return list(map(_trained_reply, requests, trained))


def _trained_reply(request: Request, trained: Trained) -> Message:
    return request.reply(
        arrays=protocol.model_record(
            trained.weights, request.receiver.task.network, trained.extras
        ),
        metrics=MetricRecord({"num-examples": trained.examples, **trained.metrics}),
    )


def _restore(request: Request) -> Message:
    state = {
        name: array.numpy() for name, array in messages.only_arrays(request.message.content).items()
    }
    request.state.save(state, request.round, request.round)
    return messages.delivery_reply(request.message)


def _has_state(request: Request) -> Message:
    number = cast(int, request.message.content.config_records["state"]["round"])
    if not request.state.has(number):
        raise DataError(
            f"its folder {request.state.path} lacks round {number}. Restore that folder"
        )
    return messages.delivery_reply(request.message)


def _evaluate(request: Request) -> Message:
    metrics, receiver = MetricRecord({"num-examples": 0}), request.receiver
    score = receiver.evaluate(receiver.model(request.weights))
    if score and not receiver.shortfall(score):
        metrics.update(
            {"num-examples": score.count, "accuracy": score.accuracy, "loss": score.loss}
        )
    return request.reply(metrics=metrics)


def _score(request: Request) -> Message:
    return messages.score_reply(request.message, request.receiver.fit_of(request.received_weights))


def _choose(request: Request) -> Message:
    offered = messages.candidates_in(request.message)
    candidates = [request.own(request.weights_in(each)) for each in offered]
    return messages.choice_reply(request.message, request.receiver.choose(candidates))


def _deliver(request: Request) -> Message:
    receiver = request.receiver
    receiver.keep(receiver.model(request.weights), request.node.model_folder)
    return messages.delivery_reply(request.message)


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
