"""The messages that pSAN adds to Flower's, and a way to exchange them by client name."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from numpy.typing import ArrayLike

from psan_flwr.algorithm.distances import Real

DESCRIBE, CHOOSE, DELIVER = "psan_describe", "psan_choose", "psan_deliver"  # query actions
CLIENT_NAME = "client-name"  # in a message's config, since a node may host several clients
PROBLEM = "problem"  # in a client's record, in place of its answer

LOG = logging.getLogger("flwr")

Role = Literal["source", "target"]
Key = TypeVar("Key")
Parsed = TypeVar("Parsed")


class FederationError(RuntimeError):
    """The run can't go on. The message names the clients and the causes."""


class BadReplyError(Exception):
    """One reply is unusable. The message completes a sentence about its client."""


@dataclass(frozen=True)
class Profile:
    """A client's answer to "who are you?".

    Attributes
    ----------
    name : str
        Unique, and the same after a restart.
    role : "source" or "target"
        A source has labels and trains. A target has none and is given a model.
    vector : array-like
        Describes the client without labels (`phi`), with one length at every client. Clients
        with close vectors should want close models.
    """

    name: str
    role: Role
    vector: ArrayLike


@dataclass(frozen=True)
class Member:
    """A profile that the server has checked."""

    role: Role
    vector: Real
    picks: bool

    @property
    def is_source(self) -> bool:
        """Whether this client trains."""
        return self.role == "source"


def profile_record(profile: Profile, picks: bool) -> ConfigRecord:
    """Put a profile on the wire. The record's key in the reply is the client's name."""
    vector = np.asarray(profile.vector, dtype=float).ravel().tolist()
    return ConfigRecord({"role": profile.role, "vector": vector, "picks": picks})


def parse_profile(record: ConfigRecord) -> Member:
    """Check a `profile_record`."""
    role, vector = record.get("role"), np.asarray(record.get("vector", []))
    if role not in ("source", "target"):
        raise BadReplyError(f"has the role {role!r}; it must be 'source' or 'target'")
    if vector.ndim != 1 or not vector.size or vector.dtype.kind != "f":
        raise BadReplyError("sent no vector of numbers")
    if not (np.abs(vector) < 1e100).all():
        raise BadReplyError("sent a vector that is not finite")
    return Member("source" if role == "source" else "target", vector, bool(record.get("picks")))


def candidates_in(message: Message) -> list[ArrayRecord]:
    """Give the models that a message offers, in the order of the offer."""
    records = message.content.array_records
    return [records[str(index)] for index in range(len(records))]


def choice_reply(message: Message, index: int) -> Message:
    """Answer an offer of candidates."""
    return Message(RecordDict({"choice": ConfigRecord({"index": int(index)})}), reply_to=message)


def delivery_reply(message: Message, kept: ArrayRecord | None = None) -> Message:
    """Confirm a delivery, with the model that was kept if the client changed it."""
    content = RecordDict({"receipt": ConfigRecord({"received": True})})
    if kept is not None:
        content["arrays"] = kept
    return Message(content, reply_to=message)


def only_arrays(content: RecordDict) -> ArrayRecord:
    """Give a message's one ArrayRecord, whatever its key."""
    records = list(content.array_records.values())
    if len(records) != 1:
        raise BadReplyError(f"sent {len(records)} ArrayRecords instead of one")
    return records[0]


def exchange(grid: Grid, messages: Iterable[Message], timeout: float) -> list[Message]:
    """Send messages and collect the replies that come within `timeout` seconds.

    Flower's own `send_and_receive` sleeps 0.1 s between polls in simulation and 3 s in
    deployment. Here the pause is a small share of the time already waited.
    """
    messages = list(messages)
    waiting = {sent for sent in grid.push_messages(messages) if sent} if messages else set()
    replies: list[Message] = []
    start = time.monotonic()
    while waiting:
        arrived = list(grid.pull_messages(sorted(waiting)))
        replies += arrived
        waiting -= {reply.metadata.reply_to_message_id for reply in arrived}
        waited = time.monotonic() - start
        if not waiting or waited > timeout:
            break
        time.sleep(min(max(waited / 20, 0.005), 1.0))
    return replies


def read_replies(
    sent: Mapping[Key, Message],
    replies: Iterable[Message],
    parse: Callable[[RecordDict], Parsed],
) -> tuple[dict[Key, Parsed], dict[Key, str]]:
    """Give the good answers and the causes of the bad, in the order of `sent`.

    Replies are matched by message id: they come in any order, and an error may come from the
    SuperLink instead of the node.
    """
    by_id = {reply.metadata.reply_to_message_id: reply for reply in replies}
    answers, problems = {}, {}
    for key, message in sent.items():
        reply = by_id.get(message.metadata.message_id)
        if reply is None:
            problems[key] = f"did not reply within {message.metadata.ttl:g} s"
        elif reply.has_error():
            problems[key] = _explain(reply.error.reason or f"error {reply.error.code}")
        else:
            try:
                answers[key] = parse(reply.content)
            except BadReplyError as error:
                problems[key] = str(error)
    return answers, problems


def _explain(reason: str) -> str:
    if "No query function registered" in reason:
        return "has no pSAN query handler; call psan_flwr.add_handlers on its ClientApp"
    # A simulation's reason is a whole traceback, which ends with the cause.
    cause = reason.rpartition("occurred. Message: ")[2].strip().removesuffix("'>")
    return f"failed: {cause[-500:]}"


def listed(problems: Mapping[str, str]) -> str:
    """Set out clients' problems, one to a line, to end a message with."""
    return "".join(f"\n  {name} {cause}" for name, cause in sorted(problems.items()))
