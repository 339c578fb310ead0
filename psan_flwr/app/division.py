"""The server's part in a split that receivers can't make alone."""

from collections.abc import Mapping

from psan_flwr.app.rooms import Ties, neighbourhoods
from psan_flwr.app.settings import Settings
from psan_flwr.app.wire import Hello
from psan_flwr.data.splits import AUTOMATIC, Division, Kind, in_turn
from psan_flwr.errors import SettingsError
from psan_flwr.federation.messages import listed
from psan_flwr.seeds import stable_hash


def automatic_split(hellos: Mapping[str, Hello]) -> Kind:
    """Give the strictest split that all labels have a place in, and that tests most receivers."""
    if any("manifest" in hello.splits for hello in hellos.values()):
        return "manifest"  # whatever else happens, a row that says test is never trained on
    labelled = [hello.splits for hello in hellos.values() if hello.classes]
    for kind in AUTOMATIC:
        tested = [each[kind] for each in labelled if kind in each]
        if tested and 2 * sum(tested) >= len(tested) == len(labelled):
            return kind
    return "random"


def divide(settings: Settings, hellos: Mapping[str, Hello], earlier: Division) -> Division:
    """Settle which sessions or people are tested. What an `earlier` run settled stays."""
    check_no_obstacles(settings.rule(earlier).kind, hellos)
    cuts = dict(earlier.cuts)
    for room in neighbourhoods(hellos, Ties()):  # a late target follows a stored run's cuts
        if stored := next((cuts[name] for name in room if name in cuts), None):
            cuts = dict.fromkeys(room, stored) | cuts
    return Division(_draw_groups(settings, hellos, earlier.held_out), cuts, earlier.kind)


def check_no_obstacles(kind: Kind, hellos: Mapping[str, Hello]) -> None:
    """Refuse a split that some receiver can't make."""
    _refuse(kind, {name: hello.obstacle for name, hello in hellos.items() if hello.obstacle})


def _draw_groups(
    settings: Settings, hellos: Mapping[str, Hello], settled: Mapping[str, bool]
) -> dict[str, bool]:
    """Hold whole groups out, in the seed's order, while each class keeps one to train on."""
    held_out = {group: False for hello in hellos.values() for group in hello.groups} | dict(settled)
    labelled = {n: {g: c for g, c in hello.groups.items() if c} for n, hello in hellos.items()}
    blocked: dict[str, str] = {}

    def count_held(name: str) -> int:
        return sum(held_out[group] for group in labelled[name])

    wanted = {n: max(1, round(settings.test_fraction * len(own))) for n, own in labelled.items()}
    turns: dict[str, int] = {}
    for name in sorted(labelled, key=lambda n: (len(labelled[n]), n)) if settings.in_turn else ():
        order = in_turn(labelled[name], wanted[name], settings.seed, "test")
        turns |= {group: place for place, group in enumerate(order)}
    for group in sorted(
        held_out.keys() - settled.keys(),
        key=lambda g: (turns.get(g, 0), stable_hash("test", settings.seed, g)),
    ):
        holders = [name for name, groups in labelled.items() if group in groups]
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
            blocked |= dict.fromkeys(
                holders, f"has no {settings.split} to test on: {group!r} {cause}"
            )
        elif settings.test_fraction:
            held_out[group] = any(count_held(name) < wanted[name] for name in holders)
    if settings.test_fraction and settings.split != "auto":
        _refuse(
            settings.split, {name: cause for name, cause in blocked.items() if not count_held(name)}
        )
    return held_out


def _refuse(kind: str, obstacles: Mapping[str, str]) -> None:
    if obstacles:
        raise SettingsError(f'split="{kind}" can\'t be made:{listed(obstacles)}')
