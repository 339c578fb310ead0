"""A node's handlers for the steps after delivery: voting, learning and reporting."""

import numpy as np
from flwr.app import Message

from psan_flwr.app import protocol
from psan_flwr.app.protocol import Learned, Review
from psan_flwr.app.request import Request, labels_used
from psan_flwr.data.digests import capture_id
from psan_flwr.data.recording import movement_ids
from psan_flwr.receiver import neighbours
from psan_flwr.receiver.capture_table import write_capture_table
from psan_flwr.teaching.confidence import DISSIMILAR


def trained_on(request: Request) -> Message:
    """Reply with the IDs of the captures whose labels this receiver has used."""
    per_class = labels_used(request.job, request.receiver)
    used = [] if per_class is None else request.receiver.local_data.labelled(per_class).recordings
    return request.reply(capture_ids=protocol.capture_ids_record(map(capture_id, used)))


def movements(request: Request) -> Message:
    """Reply with the encrypted IDs of the movements that this target wants labels for."""
    ids = movement_ids(request.receiver.local_data.shareable)
    return request.to_neighbours(request.neighbourhood.encrypt_movements(ids, request.job.id))


def vote(request: Request) -> Message:
    """Reply with encrypted predictions for the requested movements, or for the test captures."""
    receiver, neighbourhood, run = request.receiver, request.neighbourhood, request.job.id
    if request.from_neighbours:
        wanted = neighbourhood.decrypt_movements(request.from_neighbours, run)
        votes = neighbours.vote(receiver, request.weights, wanted)
    else:
        votes = neighbours.vote_on_test(receiver, request.weights)
    return request.to_neighbours(neighbourhood.encrypt_votes(votes, run))


def learn(request: Request) -> Message:
    """Learn from the neighbours if any can be used, and otherwise as the settings say."""
    receiver, job = request.receiver, request.job
    per_class, taught = job.settings.switched_on("target-labels"), neighbours.Taught(None)
    if votes := request.votes:
        is_timed = request.node.is_timed(receiver.name)
        taught = neighbours.learn(receiver, request.weights, per_class, votes, is_timed)
    tuning, notes, weights = taught.tuning, list(taught.notes), request.received_weights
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


def review(request: Request) -> Message:
    """Score the final model, and write the table of captures."""
    receiver, votes = request.receiver, request.votes
    per_class = labels_used(request.job, receiver)
    receiver.check_captures(per_class)
    capture_ids = protocol.capture_ids_in(request.message.content.array_records["capture-ids"])
    model = receiver.completed(request.node.model_folder, capture_ids)
    write_capture_table(receiver, model, per_class, request.node.table_folder)
    score = receiver.evaluate(model)
    notes = [*receiver.unknown_classes(), *receiver.remarks_on_split(score)]
    if not (
        request.job.method.personalise or np.array_equal(model.weights, request.received_weights)
    ):
        notes.append(
            "was taught its earlier demonstrations again. Its figures are of that model, which "
            "only the receiver has, on the test captures that are new to it"
        )
    room = receiver.evaluate(model, votes.values()) if votes else None
    report = Review(
        score=score,
        is_measured=not receiver.shortfall(score),
        room_accuracy=room.accuracy if room else None,
        doubt=receiver.doubt(model),
        skipped=len(receiver.local_data.unusable),
        notes=notes,
        scale=receiver.local_data.scale,
    )
    return request.reply(review=report.record())
