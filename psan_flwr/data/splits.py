"""Which captures are for testing, and which receivers are targets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Literal

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.data.recording import SIDES, Recording
from psan_flwr.seeds import stable_hash

Kind = Literal["random", "stratified", "manifest", "time", "session", "person"]
AUTOMATIC: tuple[Kind, ...] = ("manifest", "session", "time")
"""What `split="auto"` tries, in this order, before the random split."""
COLUMNS = {"manifest": "split", "session": "session", "person": "person"}
"""The fact of a recording that each of these splits goes by."""
_ORDERED = ("stratified", "time")
_MOST_SLIPS = 0.1  # of a receiver's labelled captures, that may lack their session or time


@dataclass(frozen=True)
class Division:
    """The server's part of a split, so that no receiver trains on another's test data."""

    held_out: dict[str, bool] = field(default_factory=dict)
    """For each session or person, whether it is for testing."""
    cuts: dict[str, dict[str, float]] = field(default_factory=dict)
    """Only in runs stored before format 5: by receiver and class, the rank where testing begins."""
    kind: Kind = "random"
    """What `split="auto"` stands for."""


@dataclass(frozen=True)
class Rule:
    """How captures are split."""

    seed: int = 0
    test_fraction: float = 0.4
    kind: Kind = "random"
    division: Division = field(default_factory=Division)


@dataclass(frozen=True)
class Split:
    """One receiver's recordings, each part in a random order of the receiver's own."""

    test: list[Recording]
    rest: list[Recording]
    shared: list[Recording]
    """Those whose movements neither this receiver nor a neighbour is tested on."""


def split(receiver: str, recordings: Iterable[Recording], rule: Rule) -> Split:
    """Set test captures aside. Unlabelled ones on the test side are not used.

    The random split is the exception: its sides are alike, so all unlabelled captures are used.
    So are those of a receiver without any label, unless the user marked them as test.
    """
    mixed = shuffled(recordings, rule.seed, receiver)
    keeps_unlabelled = rule.kind in ("random", "stratified") or (
        rule.kind != "manifest" and not any(r.label for r in mixed)
    )
    unplaced, are_slips = _unplaced(mixed, rule)
    parts = Split([], [], [])
    for recording, is_held in zip(mixed, _test_side(receiver, mixed, rule), strict=True):
        if recording.name in unplaced:
            if are_slips:
                continue
            is_held = False
        if recording.is_test is not None:  # but a row that the user marked as test stays so
            is_held = recording.is_test or (is_held and rule.kind == "manifest")
        if is_held and recording.label:
            parts.test.append(recording)
            continue
        if not is_held or keeps_unlabelled:
            parts.rest.append(recording)
        # Time and session only guess the side of a movement that nobody has labelled.
        if not is_held or (recording.is_test is None and rule.kind in ("time", "session")):
            parts.shared.append(recording)
    return parts


def _unplaced(recordings: Sequence[Recording], rule: Rule) -> tuple[set[str], bool]:
    """Return the labelled captures that lack the split's session or time, and whether they are few.

    A few are slips that could belong to either side, and so are left out. Many are a session of
    their own, such as older recordings, and are trained on.
    """
    labelled, names = [r for r in recordings if r.label], set[str]()
    if rule.kind == "session":
        names = {r.name for r in labelled if not r.session}
    elif rule.kind == "time" and any(r.time is not None for r in recordings):
        names = {r.name for r in labelled if r.time is None}
    return names, len(names) <= max(1, _MOST_SLIPS * len(labelled))


def describe_unplaced(recordings: Sequence[Recording], rule: Rule) -> str:
    """Say what becomes of labelled captures without a session or time, after a receiver's name."""
    names, are_slips = _unplaced(recordings, rule)
    if not names:
        return ""
    some = ", ".join(sorted(names)[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    fate = "left out of both training and testing" if are_slips else "used for training only"
    return f"has no {rule.kind} for {some}. Such captures are {fate}"


def _test_side(receiver: str, recordings: list[Recording], rule: Rule) -> list[bool]:
    if rule.kind == "random":  # depends only on the seed and the movement, so all receivers agree
        return [_is_drawn(rule.test_fraction, "test", rule.seed, r.instance) for r in recordings]
    if rule.kind == "manifest":
        return [recording.side == "test" for recording in recordings]
    if rule.kind not in _ORDERED:  # a capture that names none might be of any
        return [rule.division.held_out.get(group_of(r, rule), True) for r in recordings]
    cuts = _class_cuts(recordings, rule) | rule.division.cuts.get(receiver, {})
    ranks = _ranks(recordings, rule)
    is_held = ranks > np.array([cuts.get(r.label or "", np.inf) for r in recordings])
    labelled = np.flatnonzero([bool(r.label) for r in recordings] & ~np.isnan(ranks))
    if rule.kind == "time" and len(labelled):  # an unlabelled capture goes with its nearest
        for place in np.setdiff1d(np.arange(len(ranks)), labelled):
            nearest = labelled[np.abs(ranks[labelled] - ranks[place]).argmin()]
            is_held[place] = is_held[nearest] or np.isnan(ranks[place])
    return list(is_held)


def group_of(recording: Recording, rule: Rule) -> str:
    """Return the session, person or side that a split by a column goes by."""
    if rule.kind == "manifest":
        return recording.side
    return str(getattr(recording, COLUMNS[rule.kind])).casefold()


def _ranks(recordings: Sequence[Recording], rule: Rule) -> Real:
    if rule.kind == "stratified":
        return np.array([stable_hash("test", rule.seed, r.instance) / 2**64 for r in recordings])
    has_times = any(recording.time is not None for recording in recordings)
    return np.array([r.time if has_times else r.order for r in recordings], float)


def _class_cuts(recordings: Sequence[Recording], rule: Rule) -> dict[str, float]:
    """For a split by rank, return for each class the rank above which its captures are tested.

    A class that can't be divided is left out.
    """
    if rule.kind not in _ORDERED or not rule.test_fraction:
        return {}
    ranks = _ranks(recordings, rule)
    labels = np.array([r.label or "" for r in recordings])
    cuts = {}
    for label in set(labels.tolist()) - {""}:
        own = ranks[(labels == label) & ~np.isnan(ranks)]
        distinct, counts = np.unique(own, return_counts=True)
        if len(distinct) > 1:
            last = np.abs(np.cumsum(counts)[:-1] - (1 - rule.test_fraction) * counts.sum()).argmin()
            cuts[label] = float(distinct[last : last + 2].mean())
    return cuts


def obstacle(recordings: Sequence[Recording], rule: Rule, needs_every_class: bool) -> str:
    """Return why a receiver's captures can't be split by this rule, to follow its name."""
    if rule.kind == "manifest" and (cause := _fault_in_sides(recordings)):
        return cause
    if not needs_every_class or rule.kind == "random":
        return ""
    labelled = [recording for recording in recordings if recording.label]
    column, cuts = COLUMNS.get(rule.kind), _class_cuts(recordings, rule)
    for label in sorted({str(recording.label) for recording in labelled}):
        if rule.kind in _ORDERED:
            if rule.test_fraction and label not in cuts:
                return (
                    f"has too few captures of {label!r} at different times to put some on each side"
                )
            continue
        groups = {group_of(each, rule) for each in labelled if each.label == label} - {""}
        if rule.kind == "manifest" and "train" not in groups:
            return f"has only test captures of {label!r}"
        if rule.kind != "manifest" and rule.test_fraction and len(groups) < 2:
            hint = ". Whole receivers are held out as targets: use another split, with num-targets"
            cause = f"has {label!r} for one {column} only, {min(groups, default='')!r}"
            return cause + hint if column == "person" else cause
    return ""


def _fault_in_sides(recordings: Sequence[Recording]) -> str:
    for each in recordings:
        if (each.label or each.split) and not each.side:
            return (
                f"has the split {each.split!r} for {each.name}. Write one of {', '.join(SIDES)}, "
                'or set split="random" to ignore that column'
            )
    if recordings and all(each.side == "test" for each in recordings):
        return (
            "has only test rows, and a model needs some other captures of its receiver. Mark some "
            "rows as train. A target's need no label"
        )
    return ""


def missing_value(recordings: Sequence[Recording], rule: Rule) -> str:
    """Name a labelled capture without the session, person or time that the split goes by."""
    has_times = rule.kind == "time" and any(r.time is not None for r in recordings)
    for each in (recording for recording in recordings if recording.label):
        if (has_times and each.time is None) or (
            rule.kind in ("session", "person") and not group_of(each, rule)
        ):
            return f"has no {rule.kind} for {each.name} of the class {each.label!r}"
    return ""


def conflict(recordings: Sequence[Recording], rule: Rule) -> str:
    """Name a row that the data puts on another side than a neighbour's row of its movement."""
    for each in recordings if rule.kind == "manifest" else ():
        if each.label and each.is_test == (each.side != "test"):
            return (
                f"has the split {each.split!r} for {each.name}, but a neighbour's capture of the "
                "same movement is on the other side"
            )
    return ""


def possible(
    recordings: Sequence[Recording], rule: Rule, needs_every_class: bool
) -> dict[Kind, bool]:
    """Return the automatic splits that the data has values for, and whether each tests it all."""
    labelled = [recording for recording in recordings if recording.label]
    sessions = {recording.session.casefold() for recording in labelled} - {""}
    kinds: dict[Kind, bool] = {}
    if sessions and rule.test_fraction:
        cause = obstacle(recordings, replace(rule, kind="session"), needs_every_class)
        kinds["session"] = len(sessions) > 1 and not cause
    if any(recording.time is not None for recording in labelled) and rule.test_fraction:
        kinds["time"] = not obstacle(recordings, replace(rule, kind="time"), needs_every_class)
    if any(recording.split for recording in recordings):
        kinds["manifest"] = True
    return kinds


def class_shares(classes: Sequence[str], ratio: float, seed: int) -> dict[str, float]:
    """Put the classes in a random order, and make each `ratio` times as common as the last."""
    order = sorted(classes, key=lambda name: stable_hash("uneven", seed, name))
    return {name: ratio ** order.index(name) for name in classes}


def thinned(
    recordings: Iterable[Recording], shares: dict[str, float], seed: int
) -> list[Recording]:
    """Keep each class's share of its movements, the same ones at every receiver."""
    return [
        recording
        for recording in recordings
        if _is_drawn(shares.get(recording.label or "", 1), "kept", seed, recording.instance)
    ]


def _is_drawn(probability: float, *key: object) -> bool:
    return stable_hash(*key) < probability * 2**64


def shuffled(recordings: Iterable[Recording], *key: object) -> list[Recording]:
    """Order recordings at random, in a way that other files' presence doesn't change."""
    return sorted(recordings, key=lambda r: (stable_hash(*key, r.instance), r.name))


def draw_targets(receivers: Iterable[str], count: int, seed: int) -> list[str]:
    """Draw `count` targets, so that from seed 0 on every receiver gets its turn."""
    return sorted(in_turn(receivers, count, seed, "targets")[:count]) if count else []


def in_turn(names: Iterable[str], count: int, seed: int, purpose: str) -> list[str]:
    """Order names so that successive seeds have others among their first `count`."""
    ordered = sorted(names)
    cycle, turn = divmod(seed, ceil(len(ordered) / count) or 1)
    ordered.sort(key=lambda name: stable_hash(purpose, cycle, name))
    # A cycle's last turn may run short, and is then filled from the start.
    return ordered[turn * count :] + ordered[: turn * count]
