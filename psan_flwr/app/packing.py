"""Packing a record's arrays into one, since each array costs the SuperLink eight requests."""

import json
from collections.abc import Iterable
from copy import copy

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from psan_flwr.federation.arrays import as_array, values_of
from psan_flwr.federation.grids import WrappingGrid

_PACKED = "psan-packed"


def _packed(record: ArrayRecord) -> ArrayRecord:
    index = [[name, a.dtype, a.shape, a.stype, len(a.data)] for name, a in record.items()]
    data = b"".join([json.dumps(index).encode(), b"\n", *(array.data for array in record.values())])
    return ArrayRecord({_PACKED: as_array(np.frombuffer(data, np.uint8))})


def _unpacked(record: ArrayRecord) -> ArrayRecord:
    """A record that can't be unpacked stays, and is then named as the wrong arrays."""
    try:
        data, arrays = values_of(record[_PACKED]).tobytes(), {}
        start = data.index(b"\n") + 1
        for name, dtype, shape, kind, size in json.loads(data[:start]):
            arrays[name] = Array(dtype, tuple(shape), kind, data[start : (start := start + size)])
        return ArrayRecord(arrays)
    except (KeyError, TypeError, ValueError):
        return record


def _change(message: Message, packs: bool) -> Message:
    if message.has_content():
        change, records = _packed if packs else _unpacked, message.content.items()
        message.content = RecordDict(
            {key: change(each) if isinstance(each, ArrayRecord) else each for key, each in records}
        )
    return message


class PackingGrid(WrappingGrid):
    """The server's end."""

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Pack, and send."""
        return super().push_messages([_change(message, packs=True) for message in messages])

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Collect, and unpack."""
        return [_change(reply, packs=False) for reply in super().pull_messages(message_ids)]


def packing_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A node's end. It answers a packed message in kind."""
    if not any(_PACKED in record for record in message.content.array_records.values()):
        return call_next(message, context)
    unpacked = _change(copy(message), packs=False)
    return _change(call_next(unpacked, context), packs=True)
