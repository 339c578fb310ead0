"""Choosing the sessions or people that all receivers test on."""

from collections.abc import Mapping

from psan_flwr.data.splits import Rule, in_turn
from psan_flwr.seeds import stable_hash


def draw_groups(
    groups: Mapping[str, Mapping[str, list[str]]], rule: Rule, takes_turns: bool
) -> tuple[dict[str, bool], dict[str, str]]:
    """Hold whole groups out, in the seed's order, while each class keeps one to train on.

    `groups` has each receiver's sessions or people, with their classes. Return whether each group
    is tested on, and the receivers that are left with nothing to test on, with the cause.
    """
    settled = rule.division.held_out
    held_out = {group: False for own in groups.values() for group in own} | dict(settled)
    labelled = {n: {g: c for g, c in own.items() if c} for n, own in groups.items()}
    blocked: dict[str, str] = {}

    def count_held(name: str) -> int:
        return sum(held_out[group] for group in labelled[name])

    wanted = {n: max(1, round(rule.test_fraction * len(own))) for n, own in labelled.items()}
    turns: dict[str, int] = {}
    for name in sorted(labelled, key=lambda n: (len(labelled[n]), n)) if takes_turns else ():
        order = in_turn(labelled[name], wanted[name], rule.seed, "test")
        turns |= {group: place for place, group in enumerate(order)}
    for group in sorted(
        held_out.keys() - settled.keys(),
        key=lambda g: (turns.get(g, 0), stable_hash("test", rule.seed, g)),
    ):
        holders = [name for name, own in labelled.items() if group in own]
        stranded = [
            (name, label)
            for name in holders
            for label in labelled[name][group]
            if not any(
                label in labels and other != group and not held_out[other]
                for other, labels in labelled[name].items()
            )
        ]
        if stranded:
            cause = "would leave {} no capture of {!r} to train on".format(*stranded[0])
            blocked |= dict.fromkeys(holders, f"has no {rule.kind} to test on: {group!r} {cause}")
        elif rule.test_fraction:
            held_out[group] = any(count_held(name) < wanted[name] for name in holders)
    return held_out, {name: cause for name, cause in blocked.items() if not count_held(name)}
