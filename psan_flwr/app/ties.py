"""Which receivers heard the same performances, and telling each what it needs to know of that."""

from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.serverapp import Grid
from pydantic import Field

from psan_flwr.app.wire import Checked, Hello, Timelines
from psan_flwr.data import timeline
from psan_flwr.federation.messages import client_named_in
from psan_flwr.federation.partial_grid import WrappingGrid

TIMELINES = "timelines"  # a record's key in a message


class Ties(Checked):
    """The receivers whose captures are tied together by their times."""

    timelines: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """By room, when each performance began."""
    rooms: dict[str, str] = Field(default_factory=dict)
    """By receiver."""
    strays: dict[str, str] = Field(default_factory=dict)
    """The receivers whose clocks fit no neighbour's, with the cause."""

    def extended(self, hellos: Mapping[str, Hello]) -> "Ties":
        """Add these receivers. Performances that are known keep their times, and so their split."""
        by_room: dict[str, dict[str, list[float]]] = {}
        for name, hello in hellos.items():
            if hello.times:
                by_room.setdefault(hello.place.room, {})[name] = hello.times
        timelines, rooms = dict(self.timelines), dict(self.rooms)
        strays: dict[str, str] = {}
        for room, times in by_room.items():
            known = timelines.get(room, ())
            newcomers = {name: own for name, own in times.items() if name not in self.rooms}
            found = timeline.out_of_step({**newcomers, "": known} if known else newcomers)
            strays |= {name: cause for name, cause in found.items() if name}
            in_step = {name: own for name, own in times.items() if name not in strays}
            if known or len(in_step) > 1:
                timelines[room] = tuple(timeline.extend_timeline(known, in_step))
                rooms |= dict.fromkeys(in_step, room)
        return Ties(timelines=timelines, rooms=rooms, strays=strays)


def neighbourhoods(hellos: Mapping[str, Hello], ties: Ties) -> list[list[str]]:
    """Group the receivers that may have heard the same performances."""
    groups: dict[tuple[str, bool], list[str]] = {}
    for name, hello in hellos.items():
        if hello.place.names_performances or name in ties.rooms:
            groups.setdefault((hello.place.room, name in ties.rooms), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


class TellingGrid(WrappingGrid):
    """Adds to each message the timeline of its own receivers' room, and of no other."""

    def __init__(self, grid: Grid, ties: Ties, nodes: Mapping[str, int]) -> None:
        """`nodes` gives each receiver's node at the handshake."""
        super().__init__(grid)
        self._ties = ties
        self._hosted: dict[int, list[str]] = {}
        for name, node in nodes.items():
            self._hosted.setdefault(node, []).append(name)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Add the timelines, and send."""
        messages, rooms = list(messages), self._ties.rooms
        for message in messages:
            name = client_named_in(message)
            # A node that came after the handshake may host anyone.
            names = [name] if name else self._hosted.get(message.metadata.dst_node_id, list(rooms))
            known = {n: self._ties.timelines[rooms[n]] for n in names if n in rooms}
            message.content[TIMELINES] = Timelines(by_receiver=known).record()
        return super().push_messages(messages)
