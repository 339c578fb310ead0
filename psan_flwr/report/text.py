"""Results as text for a terminal."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from psan_flwr.recipes.still_room import STILL_ROOM, is_leak
from psan_flwr.report.files import Results, Run, describe_failure, load_results
from psan_flwr.report.statistics import ENOUGH_SEEDS, method_table
from psan_flwr.teaching.confidence import ADVICE, DISSIMILAR

_PERCENTAGES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "by class",
    "macro_f1": "F1",
    "room_accuracy": "room",
}
_DOUBTS = {
    DISSIMILAR: "no labelled receiver has similar captures, so it may be no better than guessing",
    "unsure|lopsided": "it has low confidence on the receiver's own captures, or predicts only a "
    "few classes",
}
_NAMED = 10
_AT_RANDOM = (
    "random captures of the trained sessions, which flatters the model: later sessions score lower"
)
_HELD_OUT = {
    "random": _AT_RANDOM,
    "stratified": _AT_RANDOM,
    "time": "each class's last captures, which flatters: a later session scores lower",
    "session": "whole sessions, which still flatters the model if it will be used on another day "
    "or by another person",
    "person": "whole people, which still flatters the model if it will be used on another day",
    "manifest": "the rows that the data marks as test, which flatters the model unless they were "
    "recorded separately",
}
_ROOMS = {
    True: '; targets have sources in their own room, which flatters too (see hold-out="room")',
    False: "; no source shares a target's room",
}
_INTERLEAVE = "record the classes in turn, and not in blocks"
_USUAL_NEXT = 'Try split="session" or, with one session, split="time"'
_NEXT_SPLIT = {
    "time": f'Try split="session", and {_INTERLEAVE}',
    "session": f'Try split="person", and {_INTERLEAVE}',
    "person": f'Try split="session", and {_INTERLEAVE}',
}


def main_table(results: Results, against: str | None = None) -> pd.DataFrame:
    """Return a study's table of methods, or a run's table of receivers."""
    receivers = results.table("receivers")
    if results.is_study:
        return method_table(receivers, against, results.varied, results.failures)
    table = receivers[["receiver", "role"]].copy()
    for column, title in _PERCENTAGES.items():
        if column == "accuracy" or receivers[column].notna().any():
            table[title] = [f"{a:.1%}" if pd.notna(a) else "-" for a in receivers[column]]
    choices = results.runs[0].summary["choices"]
    table["tested"] = receivers["test_examples"]
    table["model"] = [choices.get(name, "") for name in receivers["receiver"]]
    return table.assign(doubt=receivers["doubt"]) if receivers["doubt"].any() else table


def remarks(results: Results) -> list[str]:
    """Return what belongs under the table: how to read it, and what went wrong."""
    receivers = results.table("receivers")
    legend = list(_held_out(results)) if receivers["accuracy"].notna().any() else []
    if receivers["balanced_accuracy"].notna().any():
        legend.append('"by class" gives each class the same weight, however often it was tested.')
    if receivers["room_accuracy"].notna().any():
        legend.append(
            '"room" is one answer from all receivers that heard a target\'s test captures.'
        )
    if results.is_study:
        seeds = receivers["seed"].nunique()
        method = f"Accuracy in %, as a mean over {seeds} seeds with its 95% interval."
        method += " Each p is of a paired t-test, with Holm's correction over its column."
        return [
            method if seeds > 2 else "Accuracy in %.",
            *legend,
            *_privacy(results),
            *cautions(results),
        ]
    summary = results.runs[0].summary
    means = {role: a for role, a in summary["mean-accuracy"].items() if a is not None}
    return [
        *legend,
        *(f"Mean accuracy of the {role}s: {accuracy:.1%}" for role, accuracy in means.items()),
        *(f"{n} learned from {', '.join(by)}." for n, by in summary.get("taught-by", {}).items()),
        *_privacy(results),
        *_traffic(summary.get("bytes", {})),
        *(f"Unusable captures skipped at {n}: {c}" for n, c in summary["skipped-captures"].items()),
        *cautions(results),
    ]


def _held_out(results: Results) -> Iterator[str]:
    for split in dict.fromkeys(run.split for run in results.runs):
        shared = {run.summary.get("shares-room") for run in results.runs if run.split == split}
        rooms = next((text for key, text in _ROOMS.items() if key in shared), "")
        yield f"Held out: {_HELD_OUT[split]}{rooms}."


def _privacy(results: Results) -> list[str]:
    lines = [
        f"Privacy under {run.settings['method']}: epsilon={spent['epsilon']:.3g} at "
        f"delta={spent['delta']:g}, after {spent['releases']} releases of the shared model."
        for run in results.runs
        if (spent := run.summary.get("privacy"))
    ]
    return list(dict.fromkeys(lines))


def _traffic(counts: dict[str, int]) -> Iterator[str]:
    if counts:
        to, back = (counts[way] / 1e6 for way in ("to-receivers", "from-receivers"))
        yield f"The rounds sent {to:.1f} MB of arrays to the receivers, and {back:.1f} MB back."


def cautions(results: Results) -> list[str]:
    """Say, once each, what a reader must know before trusting the figures or the models."""
    found = list(map(describe_failure, results.failures))
    for run in results.runs:
        undelivered, notes = run.summary["undelivered"], run.summary.get("notes", {})
        found += [f"No model delivered: {name} {cause}" for name, cause in undelivered.items()]
        found += [f"{name} {note}." for name in notes for note in notes[name]]
    receivers = results.table("receivers")
    found += _leaks(results)
    if results.is_study:
        fewest = receivers.groupby(["method", *results.varied])["seed"].nunique()
        if fewest.min() < ENOUGH_SEEDS:
            found.append(
                f"Too few seeds ({fewest.min()}) to tell methods apart. Use {ENOUGH_SEEDS} or more."
            )
    else:
        for flag, cause in _DOUBTS.items():
            if doubted := list(receivers.loc[receivers["doubt"].str.contains(flag), "receiver"]):
                more = f" and {len(doubted) - _NAMED} more" if len(doubted) > _NAMED else ""
                names = ", ".join(doubted[:_NAMED])
                found.append(f"The model of {names}{more} may be poor: {cause}. {ADVICE}")
    return list(dict.fromkeys(found))


def _leaks(results: Results) -> Iterator[str]:
    """Say where the control `still-room` is far above chance."""
    controls: dict[str, list[Run]] = {}
    for run in results.runs:
        if run.settings["method"] == STILL_ROOM:
            controls.setdefault(run.split, []).append(run)
    for split, runs in controls.items():
        accuracy = pd.concat(run.table("receivers") for run in runs)["balanced_accuracy"].mean()
        classes = len(runs[0].summary["plan"]["classes"])
        if is_leak(accuracy, classes):
            yield (
                f'split="{split}" leaks: the still room alone names the class {accuracy:.0%} of '
                f"the time, where guessing gives {1 / classes:.0%}. So a model that learns from a "
                f"receiver's own labels may be flattered. {_NEXT_SPLIT.get(split, _USUAL_NEXT)}."
            )


def describe_results(folder: Path, against: str | None = None) -> str:
    """Return the text that a run or a study ends with."""
    results = load_results(folder)
    table = main_table(results, against).to_string(index=False)
    return "\n".join(["", table, "", *remarks(results), f"Results: {folder.absolute()}"])
