"""The server's part in splits that all receivers must agree on, such as by session."""

from collections.abc import Mapping

from psan_flwr.app.protocol import Hello
from psan_flwr.app.rooms import TimeAlignment, neighbourhoods
from psan_flwr.app.settings import Settings
from psan_flwr.data.hold_out import draw_groups
from psan_flwr.data.splits import AUTOMATIC, Division, Kind
from psan_flwr.errors import SettingsError
from psan_flwr.federation.messages import listed
from psan_flwr.log import LOG


def automatic_split(hellos: Mapping[str, Hello]) -> Kind:
    """Return the strictest split that can test at least half of the labelled receivers."""
    if any("manifest" in hello.splits for hello in hellos.values()):
        return "manifest"  # whatever else happens, a row that says test is never trained on
    labelled = [hello.splits for hello in hellos.values() if hello.classes]
    for kind in AUTOMATIC:
        tested = sum(each.get(kind, False) for each in labelled)
        if tested and 2 * tested >= len(labelled):
            return kind
    if columns := [kind for kind in AUTOMATIC if any(kind in each for each in labelled)]:
        LOG.warning(
            "The split is random, since fewer than half of the receivers have each class on both "
            "sides of a split by %s",
            " or ".join(columns),
        )
    return "random"


def divide(settings: Settings, hellos: Mapping[str, Hello], earlier: Division) -> Division:
    """Settle which sessions or people are tested. What an `earlier` run settled stays."""
    check_no_obstacles(settings.rule(earlier).kind, hellos)
    cuts = dict(earlier.cuts)
    # A target that joins later follows the stored cuts of its room.
    for room in neighbourhoods(hellos, TimeAlignment()):
        if stored := next((cuts[name] for name in room if name in cuts), None):
            cuts = dict.fromkeys(room, stored) | cuts
    groups = {name: hello.groups for name, hello in hellos.items()}
    held_out, untested = draw_groups(groups, settings.rule(earlier), settings.in_turn)
    if settings.test_fraction and settings.split != "auto":
        _refuse(settings.split, untested)
    return Division(held_out, cuts, earlier.kind)


def check_no_obstacles(kind: Kind, hellos: Mapping[str, Hello]) -> None:
    """Refuse a split that some receiver can't make."""
    _refuse(kind, {name: hello.obstacle for name, hello in hellos.items() if hello.obstacle})


def _refuse(kind: str, obstacles: Mapping[str, str]) -> None:
    if obstacles:
        raise SettingsError(f'split="{kind}" can\'t be made:{listed(obstacles)}')
