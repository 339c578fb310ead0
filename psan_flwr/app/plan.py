"""The plan that the server makes from the receivers' hellos: roles, classes and features."""

from collections.abc import Mapping

from psan_flwr.app.protocol import Hello, Plan
from psan_flwr.app.rooms import TimeAlignment, neighbourhoods
from psan_flwr.app.settings import Settings
from psan_flwr.app.tasks import recipe_of
from psan_flwr.app.unused_settings import unused_under
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.timing import Radio
from psan_flwr.data.splits import draw_targets
from psan_flwr.data.usability import still_classes
from psan_flwr.errors import ArrayError, CaptureError, DataError, InapplicableError, SettingsError
from psan_flwr.federation.messages import listed
from psan_flwr.log import LOG
from psan_flwr.methods.registry import open_method
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.text import find_name, items

_USUAL_SOURCES = 3  # that are left when targets are drawn: G needs more than one pair


def make_plan(settings: Settings, hellos: Mapping[str, Hello], problems: Mapping[str, str]) -> Plan:
    """Fix the roles, one class list and one feature setting. `problems` says who is missing."""
    targets = _targets(settings, hellos, problems)
    sources = {name: hello for name, hello in sorted(hellos.items()) if name not in targets}
    classes = sorted({name for hello in sources.values() for name in hello.classes})
    unusable = {c: why for hello in hellos.values() for c, why in hello.unusable_classes.items()}
    hints = ""
    if lost := sorted(unusable.keys() - set(classes)):
        hints += f" No capture of {', '.join(lost)} is usable, so no model has that class: "
        hints += "; ".join(unusable[name] for name in lost) + "."
    if settings.test_fraction > 0.75:
        hints += f" test-fraction={settings.test_fraction:g} leaves few captures to train on."
    _check_spellings(hellos)
    left_out = f"Some receivers can't take part:{listed(problems)}\n" if problems else ""
    has_pupils = any(sources.keys() & set(room) for room in neighbourhoods(hellos, TimeAlignment()))
    if not (len(sources) == 1 and has_pupils and settings.switched_on("neighbours")):
        _check_enough_sources(settings, len(sources), len(targets), left_out, hints)
    if len(classes) < 2:
        raise SettingsError(
            f"The sources have only one class, {classes[0]!r}.{hints} Label a second, or widen "
            "gestures."
        )
    if hints:
        LOG.warning("%s", hints.strip())
    known = {name.casefold() for name in classes}
    if settings.gestures != "common" and (absent := set(settings.data.filters.gestures) - known):
        LOG.warning("gestures names %s, which no source has", ", ".join(sorted(absent)))

    if len(shapes := {hello.shape for hello in hellos.values()}) > 1:
        raise ArrayError(f"The receivers' samples differ in shape: {sorted(shapes)}.")
    features = feature_spec(settings, [hello.radio for hello in sources.values()])
    recipe = recipe_of(settings)
    misfits = {
        n: why for n, hello in hellos.items() if (why := misfit(hello.radio, features, recipe))
    }
    if misfits:
        raise SettingsError(f"These receivers can't share a model with the rest:{listed(misfits)}")
    still = still_classes((hello.stillness for hello in sources.values()), recipe)
    if still:
        LOG.warning(
            "Still captures are used, since these classes show no movement: %s", ", ".join(still)
        )
    return Plan(
        sources=tuple(sources),
        targets=tuple(sorted(targets)),
        classes=tuple(classes),
        features=features,
        shape=shapes.pop(),
        still=still,
    )


def _check_enough_sources(
    settings: Settings, sources: int, targets: int, causes: str, hints: str
) -> None:
    method = open_method(settings.method)
    if sources < (fewest := 2 if method.learners == "sources" else 1):
        raise InapplicableError(
            f"{causes}{settings.method} needs at least {fewest} sources, which are receivers with "
            f"labels, and has {sources} (and {targets} targets). Label more receivers, widen the "
            f'filters or set fewer targets. For one receiver there are method="local" and '
            f"`psan teach --new`.{hints}"
        )
    if sources == 2 and targets and "transfer-widths" not in unused_under(method):
        LOG.warning(
            "With only two labelled receivers, a new receiver gets their average model. Three are "
            "needed to weight them by similarity."
        )


def _check_spellings(hellos: Mapping[str, Hello]) -> None:
    """Refuse names that differ only in case between the manifests of separate machines."""
    first: dict[tuple[str, str], tuple[str, str]] = {}
    for name, hello in hellos.items():
        for kind, text in (("room", hello.place.room), *(("label", c) for c in hello.classes)):
            other, spelling = first.setdefault((kind, text.casefold()), (name, text))
            if spelling != text:
                raise DataError(
                    f"The {kind} is {spelling!r} at {other} and {text!r} at {name}. "
                    "Spell it one way."
                )


def _targets(
    settings: Settings, hellos: Mapping[str, Hello], problems: Mapping[str, str]
) -> set[str]:
    # Corrections of false events alone don't make a receiver a source.
    unlabelled = {
        name
        for name, hello in hellos.items()
        if all(find_name(label, [settings.other]) for label in hello.classes)
    }
    labelled = hellos.keys() - unlabelled
    named = {find_name(name, hellos) or name for name in items(settings.targets)}
    # A target that is awaited but away can be served later.
    if unknown := named - hellos.keys() - set(items(settings.wait_for)):
        raise SettingsError(
            f"targets names {', '.join(sorted(unknown))}, but the receivers are "
            f"{', '.join(hellos) or 'none'}.{listed(problems)}"
        )
    if settings.hold_out != "receiver":
        groups = {name: getattr(hellos[name].place, settings.hold_out) for name in labelled}
        if unplaced := sorted(name for name, group in groups.items() if not group):
            raise SettingsError(
                f'hold-out="{settings.hold_out}", but the data gives none for {unplaced[0]}. A '
                "manifest names rooms in a column `room`, and only Widar3's layouts have positions."
            )
        drawn = draw_targets(set(groups.values()), 1, settings.seed)
        return unlabelled | {name for name, group in groups.items() if group in drawn}
    count = settings.num_targets
    if count < 0:
        count = 0 if named or unlabelled else min(len(hellos) // 3, len(hellos) - _USUAL_SOURCES)
    drawn = draw_targets(labelled, max(0, count - len(unlabelled)), settings.seed)
    return {*unlabelled, *named, *drawn}


def feature_spec(settings: Settings, radios: list[Radio]) -> FeatureSpec:
    """Return the feature setting for such receivers, with what the settings fix."""
    try:
        return recipe_of(settings).spec_for(
            radios, settings.packet_rate, settings.feature_seconds, settings.signal
        )
    except CaptureError as error:
        raise SettingsError(f"A capture {error}. Raise packet-rate or feature-seconds.") from error


def misfit(radio: Radio, features: FeatureSpec, recipe: Pipeline) -> str | None:
    """Say why a receiver's captures can't give these features, and what would help."""
    if features.use_phase and not radio.has_phase:
        lack = "one antenna" if radio.antennas < 2 else "only amplitudes"
        return f'has {lack}, so no phase. A run with signal="amplitude" can include it.'
    if radio.rate < recipe.lowest_rate(features):
        return (
            f"gets {radio.rate:.0f} packets/s, too few for Doppler shifts of {features.band:g} Hz. "
            f"A run with packet-rate={radio.rate:.0f} can include it."
        )
    return None


def check_no_copies(sketches: Mapping[str, list[str]]) -> None:
    """Refuse receivers that hold equal files. A node that sees both has counted them once."""
    holders: dict[str, str] = {}
    for name, sketch in sketches.items():
        if others := {holders.setdefault(digest, name) for digest in sketch} - {name}:
            raise DataError(
                f"{name} has files with the same content as some at {', '.join(sorted(others))}, "
                "so one could be tested on what the other trained on. Remove the copies."
            )
