"""Measure missed gestures against false events, and print the tables of docs/results.md.

    python benchmarks/rejection.py FOLDER

Three classes are the gestures, and a receiver's other classes stand for everyday movements.
Defaults are chosen with --tuning, which uses other people and other seeds.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from living import played, quiet_noise, taught, write_manifest
from threadpoolctl import threadpool_limits

import psan_flwr as psan
from psan_flwr.csi.packets import Block
from psan_flwr.data.manifest_rows import open_manifest
from psan_flwr.data.recording import Recording
from psan_flwr.data.splits import shuffled
from psan_flwr.live.activities import ActivityTracker
from psan_flwr.live.events import Event, Gate
from psan_flwr.live.listener import Judge
from psan_flwr.live.segmenter import Segment
from psan_flwr.log import FLOWER_LOG, LOG, WarnOnce
from psan_flwr.report.tables import markdown
from psan_flwr.seeds import seeded

PEOPLE = ("five-people", "two-rooms", "esp32-people")
SESSIONS = {"esp32-chairs": ("min00", "min90")}
CLASSES, SHOWN, PRESSES, RECEIVERS_PER_SEED = 3, 6, 5, 2
PAUSE = 2.0  # seconds between two movements
ORDERS = 10  # in which the movements are played

Outcome = tuple[str, str, float]
"""A way of teaching, a measure, and one observation of it."""


def receivers_for(name: str, receivers: Sequence[str], is_tuning: bool) -> list[str]:
    """Every second person is for tuning. The other people, and the other sets, are held out."""
    if name not in PEOPLE:
        return [] if is_tuning else sorted(receivers)
    tuning = sorted({each.split("-")[-1] for each in receivers})[::2]
    return sorted(each for each in receivers if (each.split("-")[-1] in tuning) == is_tuning)


def through_gate(gate: Gate, captures: Sequence[list[Event]]) -> list[set[str]]:
    """Play the captures' events one after another. Return the labels that each capture gets."""
    now, labels = 0.0, []
    for events in captures:
        shift = now - events[0].start if events else 0
        gated = [gate(replace(e, start=e.start + shift, end=e.end + shift)) for e in events]
        now = (gated[-1].end if gated else now) + PAUSE
        labels.append({event.label for event in gated} - {None})
    return labels


class Case:
    """One receiver under one seed: what it is taught, and what is played to it."""

    def __init__(self, data: Path, name: str, own: str, seed: int, scratch: Path) -> None:
        self.receivers = open_manifest(data / name).receivers
        self.own, self.seed, self.scratch = own, seed, scratch
        self.rng, mixed = seeded("listening", seed, own), shuffled(self.receivers[own], "l", seed)
        self.classes = self.rng.permutation(sorted({r.label for r in mixed}))[:CLASSES].tolist()
        first, later = SESSIONS.get(name, (None, None))
        self._teachable = [r for r in mixed if first in (None, r.session)]
        self.shown = self.first(SHOWN)
        self.rest = [r for r in mixed if r not in self.shown and later in (None, r.session)]
        self.model = taught(scratch, self.shown)
        captures = [psan.read_capture(r.origin) for r in self.rest]
        noise = quiet_noise(captures)
        self.cuts = [played(capture, self.model.usual_seconds, noise) for capture in captures]
        self.truths = np.array([r.label for r in self.rest])
        self.is_gesture = np.isin(self.truths, self.classes)

    def first(self, count: int) -> list[Recording]:
        """Return `count` captures of each gesture."""
        return [
            r for c in self.classes for r in [m for m in self._teachable if m.label == c][:count]
        ]

    def federated(self, rows: Sequence[Recording], output: str) -> psan.Model:
        """Run with these rows of its own, beside the other receivers' labelled gestures."""
        others = sorted(self.receivers.keys() - {self.own})
        listed = [(r.origin, r.label, self.own) for r in rows] + [
            (r.origin, r.label, other)
            for other in others
            for r in [r for r in self.receivers[other] if r.label in self.classes]
        ]
        keys = {"dataset": "manifest", "evaluate_every": 0, "test_fraction": 0, "num_targets": 0}
        folder, output_dir = write_manifest(self.scratch, listed), self.scratch / output
        keys |= {"labels_per_class": SHOWN, "num_server_rounds": 60, "seed": self.seed}
        return psan.run(data_dir=folder, output_dir=output_dir, **keys).models[self.own]

    def events(self, model: psan.Model, tolerance: float = 1.0) -> list[list[Event]]:
        """Return the events of each capture that is played."""
        judge = Judge(model, WarnOnce(), tolerance)
        return [[judge.judge(cut).event for cut in cuts] for cuts in self.cuts]

    def labels(self, model: psan.Model, tolerance: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each capture gets only its true label, and whether it gets any."""
        labels = [{e.label for e in events} - {None} for events in self.events(model, tolerance)]
        is_right = [each == {truth} for each, truth in zip(labels, self.truths, strict=True)]
        return np.array(is_right), np.array(list(map(bool, labels)))

    def plain(self, way: str, model: psan.Model, is_new: np.ndarray | bool = True) -> list[Outcome]:
        """Measure without a wake gesture."""
        is_right, is_labelled = self.labels(model)
        return [(way, "gestures right", each) for each in is_right[self.is_gesture]] + [
            (way, "others labelled", each) for each in is_labelled[~self.is_gesture & is_new]
        ]

    def woken(self, way: str, model: psan.Model) -> Iterator[Outcome]:
        """Play commands after the wake gesture, other movements alone, and all movements mixed."""
        wake = self.classes[0]
        gate = partial(Gate, 0, 0, wake, [model])
        events = self.events(model, getattr(gate(), "leniency", 1.0))
        wakes = np.flatnonzero(self.truths == wake)
        for place in np.flatnonzero(self.is_gesture & (self.truths != wake)):
            for before in wakes:
                labels = through_gate(gate(), [events[before], events[place]])
                yield way, "commands through", labels == [set(), {self.truths[place]}]
        for _ in range(ORDERS):
            mixed = self.rng.permutation(len(events))
            orders = {"others trigger": mixed[~self.is_gesture[mixed]], "among gestures": mixed}
            for measure, order in orders.items():
                labels = through_gate(gate(), [events[place] for place in order])
                for place, each in zip(order, labels, strict=True):
                    if not self.is_gesture[place]:
                        yield way, measure, bool(each)

    def pressed(self) -> Iterator[Outcome]:
        """Reject five false events of one kind, and play that kind's other false events."""
        model, (was_right, was_labelled) = self.model, self.labels(self.model)
        for kind in set(self.truths[~self.is_gesture]):
            false = np.flatnonzero((self.truths == kind) & was_labelled)
            for tested in false if len(false) > PRESSES else ():
                presses = self.rng.permutation(false[false != tested])[:PRESSES]
                cuts = [self._labelled_cut(place) for place in presses]
                features = [
                    model.recipe.analyse(c.capture, model.spec, True).features for c in cuts
                ]
                is_right, is_labelled = self.labels(model.rejecting(np.array(features)))
                yield "five presses", "false events that remain", is_labelled[tested]
                lost = was_right[self.is_gesture].mean() - is_right[self.is_gesture].mean()
                yield "five presses", "points of gestures lost", lost

    def _labelled_cut(self, place: int) -> Segment:
        judge = Judge(self.model, WarnOnce())
        return next(cut for cut in self.cuts[place] if judge.judge(cut).event.label)

    def activities(self) -> Iterator[Outcome]:
        """Follow walks with a model that was not taught them."""
        for recording in self.rest if "walk" not in self.classes else ():
            if recording.label == "walk":
                tracker = ActivityTracker(self.model)
                changes = [*tracker.hear(Block.of(psan.read_capture(recording.origin)))]
                is_named = any(change.activity for change in [*changes, *tracker.end()])
                yield "6 labels", "walks with an activity", is_named


def outcomes(data: Path, parts: Sequence[str], key: tuple[str, str, int, bool]) -> list[Outcome]:
    """Run one case. Only the first receiver of a seed also takes part in federations."""
    name, own, seed, is_first = key
    with TemporaryDirectory() as scratch, threadpool_limits(1):
        case = Case(data, name, own, seed, Path(scratch))
        unlabelled = [replace(r, label="") for r in case.shown]
        is_everyday = ~case.is_gesture & (np.arange(len(case.rest)) % 2 == 0)
        everyday = [replace(case.rest[n], label="") for n in np.flatnonzero(is_everyday)]
        found = [*case.plain("6 labels", case.model), *case.woken("6 labels", case.model)]
        if "ways" in parts:
            one = [r if r in case.first(1) else replace(r, label="") for r in case.shown]
            for way, rows in {"3 labels": case.first(3), "1 label and 5 without": one}.items():
                model = taught(Path(scratch), rows)
                found += [*case.plain(way, model), *case.woken(way, model)]
            model = taught(Path(scratch), case.shown + everyday)
            found += case.plain("6 labels among everyday movements", model, ~is_everyday)
        if "runs" in parts and is_first and len(case.receivers) > 1:
            model = case.federated(unlabelled, "target")
            found += [*case.plain("a run's target", model), *case.woken("a run's target", model)]
            model = case.federated(case.shown + everyday, "source")
            found += case.plain("a run's source among everyday movements", model, ~is_everyday)
        if "feedback" in parts:
            found += case.pressed()
        if "activities" in parts:
            found += case.activities()
    return found


def main() -> None:
    """Print a table in percent, with a column for each set."""
    parts = ["ways", "runs", "feedback", "activities"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts, nargs="*", default=parts)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    for log in (LOG, FLOWER_LOG):
        log.setLevel(logging.ERROR)
    data, cases = options.folder.absolute(), []
    for name in (*PEOPLE, "six-placements", *SESSIONS):
        chosen = receivers_for(name, list(open_manifest(data / name).receivers), options.tuning)
        for seed, turn in np.ndindex(options.seeds, min(RECEIVERS_PER_SEED, len(chosen))):
            own = chosen[(seed + turn * (len(chosen) // 2)) % len(chosen)]
            cases.append((name, own, seed + 100 * options.tuning, turn == 0))
    with ProcessPoolExecutor() as pool:
        found = pool.map(partial(outcomes, data, options.only), cases)
        rows = [(case[0], *each) for case, own in zip(cases, found, strict=True) for each in own]
    table = pd.DataFrame(rows, columns=["set", "model", "measure", "value"]).astype(
        {"value": float}
    )
    means = 100 * table.pivot_table("value", ["model", "measure"], "set", sort=False)
    means["mean"] = means.mean(axis=1)
    counts = table.groupby(["model", "measure"]).size()
    print(
        markdown(
            means.round(1).assign(count=counts).reset_index().astype(object).fillna("").astype(str)
        )
    )


if __name__ == "__main__":
    main()
