"""The server's view of rooms. It knows who belongs together, but can't read what they agree on."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from pydantic import AliasChoices, Field

from psan_flwr.app import protocol
from psan_flwr.app.protocol import Aligned, Checked, Encrypted, Hello
from psan_flwr.data.alignment import Alignment, describe_clock
from psan_flwr.errors import FederationError
from psan_flwr.federation.grids import WrappingGrid
from psan_flwr.federation.messages import client_named_in, listed
from psan_flwr.federation.roster import Roster

if TYPE_CHECKING:  # it needs torch, which the server does not
    from psan_flwr.receiver.neighbourhood import Neighbourhood

ROOMS = "rooms"  # a record's key in a message


class TimeAlignment(Checked):
    """The alignments of a run's rooms."""

    alignments: dict[str, str] = Field(default_factory=dict)
    """By group, encrypted."""
    groups: dict[str, str] = Field(default_factory=dict)
    """By receiver. See `group_of`."""
    unsynchronised: dict[str, str] = Field(
        default_factory=dict, validation_alias=AliasChoices("unsynchronised", "strays")
    )
    """The receivers whose times can't be matched with their neighbours', with the cause."""
    corrected: dict[str, str] = Field(default_factory=dict)
    """The receivers whose clocks were corrected, with a description."""
    timelines: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """Only in runs stored before format 5: by room, when each movement began."""
    rooms: dict[str, str] = Field(default_factory=dict)
    """The receivers on those timelines, with their rooms."""

    def alignment_for(self, neighbourhood: "Neighbourhood") -> Alignment:
        """Return the alignment in what `for_receivers` returned for one room, or an empty one."""
        for encrypted in self.alignments.values():
            return neighbourhood.decrypt_alignment(encrypted)
        room = neighbourhood.room
        return Alignment(room, self.timelines.get(room, ()), offsets=dict.fromkeys(self.rooms, 0.0))

    def for_receivers(self, names: Iterable[str]) -> "TimeAlignment":
        """Return only what these receivers need."""
        groups = {name: self.groups[name] for name in names if name in self.groups}
        rooms = {name: self.rooms[name] for name in names if name in self.rooms}
        return TimeAlignment(
            alignments={group: self.alignments[group] for group in groups.values()},
            groups=groups,
            timelines={room: self.timelines[room] for room in rooms.values()},
            rooms=rooms,
        )


def group_of(hello: Hello) -> str:
    """Return a key that is equal for receivers that can share movements, or "" for none."""
    if not hello.key_id or not (hello.place.has_instances or hello.is_timed):
        return ""
    return f"{hello.place.room}/{'time' if hello.is_timed else 'instance'}/{hello.key_id}"


def neighbourhoods(hellos: Mapping[str, Hello], time_alignment: TimeAlignment) -> list[list[str]]:
    """Group the receivers that may have recorded the same movements."""
    matched = {
        n: h for n, h in hellos.items() if n not in time_alignment.unsynchronised and _may_learn(h)
    }
    groups = _grouped(matched)
    return [names for names in groups.values() if len(names) > 1]


def _may_learn(hello: Hello) -> bool:
    """Without a room, equal times keep captures on one side of the split, but prove no more."""
    return hello.place.has_instances or (hello.is_timed and bool(hello.place.room))


def key_problems(hellos: Mapping[str, Hello]) -> dict[str, str]:
    """Name the receivers that a missing or different key keeps apart from their neighbours."""
    rooms: dict[str, dict[str, str]] = {}
    for name, hello in hellos.items():
        if _may_learn(hello):
            rooms.setdefault(hello.place.room, {})[name] = hello.key_id
    problems = {}
    for key_ids in (each for each in rooms.values() if len(each) > 1):
        ids = list(key_ids.values())
        for name, key_id in key_ids.items():
            if not key_id or (2 * ids.count(key_id) <= len(ids) and set(ids) - {key_id, ""}):
                problems[name] = (
                    f"has {'a different' if key_id else 'no'} neighbour key, so its captures are "
                    "not matched with its neighbours'. Run `psan deploy init`, and copy its folder "
                    "to it again"
                )
    return problems


def _grouped(hellos: Mapping[str, Hello]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, hello in hellos.items():
        if group := group_of(hello):
            groups.setdefault(group, []).append(name)
    return groups


class RoomGrid(WrappingGrid):
    """Adds to each message the alignment of its own receivers' rooms, and of no other."""

    def __init__(self, grid: Grid, roster: Roster[Hello], time_alignment: TimeAlignment) -> None:
        super().__init__(grid)
        self._roster, self.time_alignment = roster, time_alignment

    def align(self, config: ConfigRecord, timeout: float, aligns_single: bool) -> bool:
        """Have one receiver of each room merge the room's inventories. Return whether any did."""
        hellos = {name: hello for name, hello in self._roster.answers.items() if hello.inventory}
        waiting = {
            group: names
            for group, names in _grouped(hellos).items()
            if aligns_single
            or len(names) > 1
            or hellos[names[0]].place.room in self.time_alignment.timelines
        }
        for group, names in waiting.items():
            self._add(group, names, self._ask_in_turn(group, names, config, timeout))
        return bool(waiting)

    def _ask_in_turn(
        self, group: str, names: list[str], config: ConfigRecord, timeout: float
    ) -> Aligned:
        """Ask the next receiver if one fails, since each would give the same answer."""
        hellos = self._roster.answers
        problems: dict[str, str] = {}
        inventories = Encrypted(by_receiver={name: hellos[name].inventory for name in names})
        room = hellos[names[0]].place.room
        earlier = self.time_alignment.for_receivers(
            [name for name, its in self.time_alignment.groups.items() if its == group]
            + [name for name, its in self.time_alignment.rooms.items() if its == room]
        )
        for name in names:
            records = {name: {"inventories": inventories.record(), "earlier": earlier.record()}}
            answers, failed = self._roster.query(
                self._grid, timeout, protocol.ALIGN, records, config, _aligned_in
            )
            if answers:
                return answers[name]
            problems |= failed
        raise FederationError(f"No receiver could match its room's captures.{listed(problems)}")

    def _add(self, group: str, names: list[str], aligned: Aligned) -> None:
        time_alignment = self.time_alignment
        unsynchronised = {
            name: cause
            for name, cause in time_alignment.unsynchronised.items()
            if name not in names
        }
        corrected = dict(time_alignment.corrected)
        for name, clock in aligned.clocks.items():
            (corrected if clock.is_certain else unsynchronised)[name] = describe_clock(clock)
        changes = {
            "alignments": time_alignment.alignments | {group: aligned.alignment},
            "groups": time_alignment.groups | dict.fromkeys(names, group),
            "unsynchronised": unsynchronised,
            "corrected": corrected,
        }
        self.time_alignment = time_alignment.model_copy(update=changes)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Add the alignments, and send."""
        messages = list(messages)
        everyone = [*self.time_alignment.groups, *self.time_alignment.rooms]
        for message in messages if everyone else ():
            if name := client_named_in(message):
                names = [name]
            else:  # a node that came after the handshake may host anyone
                node, nodes = message.metadata.dst_node_id, self._roster.nodes
                names = [name for name in nodes if nodes[name] == node] or everyone
            message.content[ROOMS] = self.time_alignment.for_receivers(names).record()
        return super().push_messages(messages)


def _aligned_in(content: RecordDict) -> Aligned:
    return Aligned.parse(content.config_records.get("aligned", ConfigRecord()))
