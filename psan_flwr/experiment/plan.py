"""The opening handshake: what receivers report, and the plan that the server makes of it."""

import math
from collections.abc import Mapping
from functools import lru_cache
from statistics import median_low

from flwr.app import ConfigRecord
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from psan_flwr.csi.capture import CaptureError
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.data.features import Radio
from psan_flwr.data.splits import draw_targets
from psan_flwr.experiment.settings import Settings, SettingsError, items
from psan_flwr.federation.messages import BadReplyError, listed

HANDSHAKE = "psan_handshake"  # the query's action
MIN_SOURCES = 3  # G needs more than one pair


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Hello(_Frozen):
    """What a receiver says of itself."""

    classes: list[str]
    """The class names outside its test split. There are none if it has no labels."""
    rate: float = Field(gt=0)
    seconds: float = Field(gt=0)
    antennas: int = Field(ge=1)

    @property
    def radio(self) -> Radio:
        """The packet rate, the length of a capture and the antennas."""
        return Radio(self.rate, self.seconds, self.antennas)

    def record(self) -> ConfigRecord:
        """Put it on the wire."""
        return ConfigRecord(self.model_dump())

    @staticmethod
    def parse(record: ConfigRecord) -> "Hello":
        """Take it off the wire."""
        try:
            return Hello.model_validate(dict(record))
        except ValidationError as error:
            raise BadReplyError(f"sent a bad {error.errors()[0]['loc'][0]}") from error


class Plan(_Frozen):
    """What the server fixes before training. Whoever is not a source is a target."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    classes: tuple[str, ...]
    features: FeatureSpec


class Job(_Frozen):
    """All that a receiver needs to answer a message, so that it need remember nothing."""

    settings: Settings
    plan: Plan

    def record(self) -> ConfigRecord:
        """Put it on the wire."""
        return ConfigRecord({"job": self.model_dump_json().encode()})

    @staticmethod
    @lru_cache(maxsize=4)
    def parse(text: bytes) -> "Job":
        """Take it off the wire."""
        return Job.model_validate_json(text)


def make_plan(settings: Settings, hellos: Mapping[str, Hello], problems: Mapping[str, str]) -> Plan:
    """Fix the roles, one class list and one feature setting. `problems` says who is missing."""
    targets = _targets(settings, hellos, problems)
    sources = {name: hello for name, hello in sorted(hellos.items()) if name not in targets}
    if len(sources) < MIN_SOURCES:
        raise SettingsError(
            f"pSAN needs at least {MIN_SOURCES} sources, which are receivers with labels, and has "
            f"{len(sources)} (and {len(targets)} targets). Label more receivers, widen the filters "
            f"or set fewer targets.{listed(problems)}"
        )
    classes = sorted({name for hello in sources.values() for name in hello.classes})
    if len(classes) < 2:
        raise SettingsError(
            f"The sources have only one class, {classes[0]!r}. Label a second, or widen gestures."
        )
    features = _feature_spec(settings, [hello.radio for hello in sources.values()])
    misfits = {n: cause for n, hello in hellos.items() if (cause := misfit(hello.radio, features))}
    if misfits:
        raise SettingsError(f"These receivers can't share a model with the rest:{listed(misfits)}")
    return Plan(sources=tuple(sources), targets=targets, classes=tuple(classes), features=features)


def _targets(
    settings: Settings, hellos: Mapping[str, Hello], problems: Mapping[str, str]
) -> tuple[str, ...]:
    unlabelled = {name for name, hello in hellos.items() if not hello.classes}
    named = set(items(settings.targets))
    # A target that is awaited but away can be served later.
    if unknown := named - hellos.keys() - set(items(settings.wait_for)):
        raise SettingsError(
            f"targets names {', '.join(sorted(unknown))}, but the receivers are "
            f"{', '.join(hellos) or 'none'}.{listed(problems)}"
        )
    count = settings.num_targets
    if count < 0:
        count = 0 if named or unlabelled else min(len(hellos) // 3, len(hellos) - MIN_SOURCES)
    labelled = hellos.keys() - unlabelled
    drawn = draw_targets(labelled, max(0, count - len(unlabelled)), settings.seed)
    return tuple(sorted({*unlabelled, *named, *drawn}))


def _feature_spec(settings: Settings, sources: list[Radio]) -> FeatureSpec:
    """Follow the typical source, rounded so that other seeds find their features in the cache."""
    rate = settings.packet_rate or float(f"{median_low(radio.rate for radio in sources):.2g}")
    half_octaves = math.ceil(2 * math.log2(median_low(radio.seconds for radio in sources)) - 0.25)
    seconds = settings.feature_seconds or min(round(2 ** (half_octaves / 2), 2), 60)
    has_phase = median_low(radio.antennas for radio in sources) > 1
    use_phase = has_phase if settings.signal == "auto" else settings.signal == "phase"
    try:
        return FeatureSpec.for_packets(rate, seconds, use_phase)
    except CaptureError as error:
        raise SettingsError(f"A capture {error}. Raise packet-rate or feature-seconds.") from error


def misfit(radio: Radio, features: FeatureSpec) -> str | None:
    """Say why a receiver's captures can't give these features, and what would help."""
    if features.use_phase and radio.antennas < 2:
        return 'has one antenna, so no phase. A run with signal="amplitude" can include it.'
    if not features.suits(radio.rate):
        return (
            f"gets {radio.rate:.0f} packets/s, too few for Doppler shifts of {features.band:g} Hz. "
            f"A run with packet-rate={radio.rate:.0f} can include it."
        )
    return None
