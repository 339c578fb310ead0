"""The messages that pSAN adds to Flower's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict

from psan_flwr.algorithm.averaging import Fit
from psan_flwr.algorithm.context import Profile, Role
from psan_flwr.algorithm.distances import Real
from psan_flwr.errors import FederationError, PSANError

DESCRIBE, CHOOSE, DELIVER = "psan_describe", "psan_choose", "psan_deliver"  # query actions
SCORE = "psan_score"
CLIENT_NAME = "client-name"  # in a message's config, since a node may host several clients
SAVED_ROUND = "saved-round"  # in a train config: the round that a resume would go on from
EXTRA = "extra/"  # before the name of an array that is no layer, but is called like one
PROBLEM = "problem"  # in a client's record, in place of its answer

Parsed = TypeVar("Parsed")
Record = TypeVar("Record")


class BadReplyError(PSANError):
    """One reply is unusable. The message completes a sentence about its client."""


@contextmanager
def blamed(which: str) -> Iterator[None]:
    """Report a `BadReplyError` as an error in the server's own arrays."""
    try:
        yield
    except BadReplyError as error:
        cause = str(error).removeprefix("sent ")
        raise FederationError(f"The {which} can't be used: they hold {cause}.") from None


@dataclass(frozen=True)
class Member:
    """A profile that the server has checked."""

    role: Role
    vector: Real
    picks: bool
    scores: bool
    trains: bool
    """True for a source, and for a target that trains without labels."""


def profile_record(
    profile: Profile, picks: bool, scores: bool, trains: bool = False
) -> ConfigRecord:
    """Encode a profile. The record's key in the reply is the client's name."""
    vector = np.asarray(profile.vector, dtype=float).ravel().tolist()
    abilities = {"picks": picks, "scores": scores, "trains": trains or profile.role == "source"}
    return ConfigRecord({"role": profile.role, "vector": vector, **abilities})


def parse_profile(record: ConfigRecord) -> Member:
    """Check a `profile_record`."""
    role, vector = record.get("role"), np.asarray(record.get("vector", []))
    if role not in ("source", "target"):
        raise BadReplyError(f"has the role {role!r}; it must be 'source' or 'target'")
    if vector.ndim != 1 or not vector.size or vector.dtype.kind != "f":
        raise BadReplyError("sent no vector of numbers")
    if not (np.abs(vector) < 1e100).all():
        raise BadReplyError("sent a vector that is not finite")
    picks, scores = (bool(record.get(key)) for key in ("picks", "scores"))
    trains = role == "source" or bool(record.get("trains"))
    return Member("source" if role == "source" else "target", vector, picks, scores, trains)


def records_in(content: RecordDict, kind: type[Record]) -> list[Record]:
    """Return the records of one kind. Flower's own views check and copy them at each use."""
    return [record for record in content.values() if isinstance(record, kind)]


def client_named_in(message: Message) -> str | None:
    """Return the client that an instruction is for, whatever the key of its config."""
    names = (record.get(CLIENT_NAME) for record in records_in(message.content, ConfigRecord))
    return next((name for name in names if isinstance(name, str)), None)


def chosen_index(content: RecordDict) -> int:
    """Read a `choice_reply`."""
    index = content.config_records.get("choice", ConfigRecord()).get("index")
    if not isinstance(index, int):
        raise BadReplyError("sent no choice")
    return index


def score_reply(message: Message, fit: Fit) -> Message:
    """Answer a model that was sent to be scored."""
    record = ConfigRecord({"value": fit.overall, "on-shared-classes": fit.on_shared_classes})
    return Message(RecordDict({"score": record}), reply_to=message)


def score_in(content: RecordDict) -> Fit:
    """Read a `score_reply`."""
    record = content.config_records.get("score", ConfigRecord())
    score, shared = record.get("value"), record.get("on-shared-classes")
    if not (isinstance(score, float) and 0 <= score <= 1):
        raise BadReplyError(f"sent the score {score!r}, which is not from 0 to 1")
    return Fit(score, shared if isinstance(shared, float) and 0 <= shared <= 1 else np.nan)


def is_receipt(content: RecordDict) -> bool:
    """Return whether this is a `delivery_reply`."""
    return bool(content.config_records.get("receipt", ConfigRecord()).get("received"))


def copied(config: ConfigRecord, **more: str | int) -> ConfigRecord:
    """Copy a config, lists included, so that no two messages share anything that can change."""
    return ConfigRecord({key: copy(value) for key, value in config.items()} | more)


def candidates_in(message: Message) -> list[ArrayRecord]:
    """Return the models that a message offers, in the order of the offer."""
    records = message.content.array_records
    return [records[str(index)] for index in range(len(records))]


def choice_reply(message: Message, index: int) -> Message:
    """Answer an offer of candidates."""
    return Message(RecordDict({"choice": ConfigRecord({"index": int(index)})}), reply_to=message)


def delivery_reply(message: Message) -> Message:
    """Confirm a delivery."""
    return Message(RecordDict({"receipt": ConfigRecord({"received": True})}), reply_to=message)


def only_arrays(content: RecordDict) -> ArrayRecord:
    """Return a message's one ArrayRecord, whatever its key."""
    records = records_in(content, ArrayRecord)
    if len(records) != 1:
        raise BadReplyError(f"sent {len(records)} ArrayRecords instead of one")
    return records[0]


def listed(problems: Mapping[str, str]) -> str:
    """Format clients' problems as indented lines, for the end of a message."""
    return "".join(f"\n  {name} {cause}" for name, cause in sorted(problems.items()))


def array_bytes(message: Message) -> int:
    """Count the bytes of a message's arrays."""
    records = records_in(message.content, ArrayRecord) if message.has_content() else []
    return sum(len(array.data) for record in records for array in record.values())
