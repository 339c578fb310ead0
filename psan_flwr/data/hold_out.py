"""Choosing the sessions or people that all receivers test on."""

from collections import Counter
from collections.abc import Mapping

from psan_flwr.data.splits import Rule, in_turn
from psan_flwr.model.scoring import shortfall
from psan_flwr.seeds import stable_hash


def draw_groups(
    groups: Mapping[str, Mapping[str, Mapping[str, int]]], rule: Rule, takes_turns: bool
) -> tuple[dict[str, bool], dict[str, str]]:
    """Hold whole groups out, in the seed's order, while each class keeps one to train on.

    `groups` has each receiver's sessions or people, with the count of each class. Return whether
    each group is tested on, and the receivers that are left with nothing to test, with the cause.
    """
    settled = rule.division.held_out
    held_out = {group: False for own in groups.values() for group in own} | dict(settled)
    labelled = {n: {g: Counter(c) for g, c in own.items() if c} for n, own in groups.items()}
    totals = {name: sum(own.values(), Counter[str]()) for name, own in labelled.items()}
    wanted = {n: max(1, round(rule.test_fraction * len(own))) for n, own in labelled.items()}
    blocked: dict[str, str] = {}

    def tested(name: str) -> Counter[str]:
        return sum((c for group, c in labelled[name].items() if held_out[group]), Counter[str]())

    def needs_more(name: str) -> bool:
        has_few_groups = sum(held_out[group] for group in labelled[name]) < wanted[name]
        has_small_share = tested(name).total() < rule.test_fraction * totals[name].total()
        return (has_few_groups and has_small_share) or bool(shortfall(tested(name), totals[name]))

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
            for label, count in labelled[name][group].items()
            if tested(name)[label] + count == totals[name][label]
        ]
        if stranded:
            cause = "would leave {} no capture of {!r} to train on".format(*stranded[0])
            blocked |= dict.fromkeys(holders, f"has no {rule.kind} to test on: {group!r} {cause}")
        elif rule.test_fraction:
            held_out[group] = any(map(needs_more, holders))
    return held_out, {name: cause for name, cause in blocked.items() if not tested(name)}
