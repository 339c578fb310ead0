"""The settings of a run, checked once. `make docs` copies the defaults to `pyproject.toml`."""

import os
from collections.abc import Collection, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
)

from psan_flwr.algorithm import phases
from psan_flwr.algorithm.distances import Distance
from psan_flwr.algorithm.mixing import LARGEST_STEP
from psan_flwr.data import partitions, splits
from psan_flwr.data import widar3_facts as widar3
from psan_flwr.data.catalog import DataSpec
from psan_flwr.data.manifest_file import normalise_name
from psan_flwr.data.recording import Filters
from psan_flwr.data.simulator.dataset import Simulation
from psan_flwr.errors import SettingsError
from psan_flwr.limits import HIGHEST_PACKET_RATE
from psan_flwr.methods.params import check_params, unpack_params
from psan_flwr.methods.registry import METHODS, open_method
from psan_flwr.recipes.registry import DEFAULT_RECIPE
from psan_flwr.recipes.semantics import Parts
from psan_flwr.text import items
from psan_flwr.user_code import is_user_code

_ADAM_RATE = 0.001  # unless the user sets one, since SGD's default is far too high
_PAPERS_LABELS = 3  # per class. A user's own data has all of its labels used
_MOST_SIMULATED = 1_000_000  # captures: listing them takes about 1 GB

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "method": "psan",
        "labels-per-class": _PAPERS_LABELS,
        "num-server-rounds": 250,
        "learning-rate": 0.005,
        "warmup": 0.0,
        "context-widths": "",
        "self-weight": 0.5,
        "transfer-widths": "",
        "pick": False,
        "augment": False,
        "self-training": False,
    },
    "deployment": {"num-server-rounds": 24, "local-epochs": 10, "evaluate-every": 0},
}


def _chosen(text: str) -> list[str]:
    return [] if text.strip().lower() == "all" else items(text.lower())


def _numbers_among(allowed: Any) -> AfterValidator:
    def check(text: str) -> str:
        if not all(item.isdecimal() and int(item) in allowed for item in _chosen(text)):
            raise ValueError(f'should be "all" or some of {", ".join(map(str, allowed))}')
        return text

    return AfterValidator(check)


def _check_method(name: str) -> str:
    if name not in METHODS and not is_user_code(name):
        raise ValueError(f'should be "module:NAME", or one of {", ".join(METHODS)}')
    return name


def _recipe_name(value: object) -> object:
    if str(value) in ("1", "2"):
        return int(str(value))
    if not is_user_code(value):
        raise ValueError('should be 1, 2 or "module:NAME"')
    return value


def _gesture_names(text: str, dataset: str) -> tuple[str, ...]:
    if dataset in ("manifest", "arrays"):
        return () if _chosen(text) == ["common"] else tuple(map(normalise_name, _chosen(text)))
    numbered = {str(number): name for number, name in enumerate(widar3.GESTURES[:9], start=1)}
    names = [numbered.get(item, item) for item in _chosen(text)]
    if names == ["common"]:
        return widar3.COMMON_GESTURES
    if not set(names) <= set(widar3.GESTURES):
        raise ValueError(f'should be "common", "all", 1 to 9, or of {", ".join(widar3.GESTURES)}')
    return tuple(names)


def _check_gestures(text: str, info: ValidationInfo) -> str:
    _gesture_names(text, info.data.get("dataset", "manifest"))
    return text


def _check_bandwidths(text: str) -> str:
    if not all(0 < float(item) < 1e6 for item in items(text)):
        raise ValueError("should be numbers above 0, with commas")
    return text


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _check_step(step: float) -> float:
    if not 0 <= step <= LARGEST_STEP:
        raise ValueError(f"should be from 0 to {LARGEST_STEP:g}, or eq. 14 overflows")
    return step


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if path else ""


# A list of one number is often written without quotes.
Listed = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]
Bandwidths = Annotated[Listed, AfterValidator(_check_bandwidths)]
Folder = Annotated[str, AfterValidator(_absolute)]


class Use(Enum):
    """What a key affects, which decides whether `resume` or `from-run` may change it."""

    OPERATING = "where and how patiently a run works, and never a model"
    SERVING = "what targets get from a training: `from-run` may change it"
    SPLIT = "who trains on which captures"
    TRAINING = "the trained models. A key that is not marked is taken for this, which is safe"


_Value = TypeVar("_Value")
Operating = Annotated[_Value, Use.OPERATING]
Serving = Annotated[_Value, Use.SERVING]
Splitting = Annotated[_Value, Use.SPLIT]


class Settings(BaseModel):
    """Every key of a run's configuration. docs/settings.md explains them."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="allow",  # for a method's parameters, which `check_params` checks
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        serialize_by_alias=True,
    )

    preset: Serving[Literal["default", "paper", "deployment"]] = "default"
    method: Serving[Annotated[str, AfterValidator(_check_method)]] = "psan-neighbours"
    params: Operating[str] = ""
    seed: Splitting[int] = Field(default=0, ge=0)
    output_dir: Operating[Folder] = ""
    resume: Operating[bool] = False
    from_run: Serving[Folder] = ""

    dataset: Serving[Literal["simulated", "widar3", "widar3-bvp", "manifest", "arrays"]] = (
        "simulated"
    )
    data_dir: Operating[Folder] = ""
    gestures: Serving[Annotated[Listed, AfterValidator(_check_gestures)]] = "common"
    rooms: Serving[Annotated[Listed, _numbers_among((1, 2, 3))]] = "all"
    dates: Serving[Annotated[Listed, _numbers_among(widar3.DATES)]] = "all"
    users: Serving[Listed] = "all"
    locations: Serving[Annotated[Listed, _numbers_among(widar3.LOCATIONS)]] = "5"
    orientations: Serving[Annotated[Listed, _numbers_among(widar3.ORIENTATIONS)]] = "3"
    simulation_seed: Serving[int] = Field(default=0, ge=0)
    simulation_rooms: Serving[int] = Field(default=3, ge=1, le=1000)
    simulation_repetitions: Serving[int] = Field(default=5, ge=1, le=1000)
    partition: Splitting[partitions.Kind] = "iid"
    num_receivers: Splitting[int] = Field(default=0, ge=0, le=100_000)
    partition_seed: Splitting[int] = Field(default=0, ge=0)
    dirichlet_alpha: Splitting[float] = Field(default=0.5, gt=0)
    classes_per_receiver: Splitting[int] = Field(default=2, ge=1, le=10_000)

    num_targets: Splitting[int] = Field(default=-1, ge=-1)
    targets: Serving[Listed] = ""
    hold_out: Splitting[Literal["receiver", "room", "position"]] = "receiver"
    labels_per_class: Splitting[int] = Field(default=-1, ge=-1)
    split: Splitting[Literal["auto", splits.Kind]] = "auto"
    in_turn: Splitting[bool] = True
    link_receivers: Splitting[bool] = True
    test_fraction: Splitting[float] = Field(default=0.4, ge=0, lt=1)
    other: Serving[str] = "other"
    class_ratio: Splitting[float] = Field(default=1.0, ge=0.01, le=1)

    recipe: Annotated[int | str, BeforeValidator(_recipe_name)] = DEFAULT_RECIPE
    signal: Literal["auto", "phase", "amplitude"] = "auto"
    packet_rate: float = Field(default=0.0, ge=0, le=HIGHEST_PACKET_RATE)
    feature_seconds: float = Field(default=0.0, ge=0, le=60)
    semantics: Parts = "both"
    semantic_captures: Serving[int] = Field(default=96, ge=1, le=1_000_000)

    network: str = ""
    num_server_rounds: int = Field(default=120, ge=1, le=1_000_000)
    fraction_train: float = Field(default=1.0, gt=0, le=1)
    local_epochs: int = Field(default=2, ge=1, le=10_000)
    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: float = Field(default=0.05, gt=0)
    momentum: float = Field(default=0.0, ge=0, lt=1)
    batch_size: int = Field(default=6, ge=1, le=1_000_000)
    augment: bool = True
    self_training: bool = True
    proximal_mu: float = Field(default=0.01, ge=0)
    personal_mu: float = Field(default=0.1, ge=0)
    device: Operating[Literal["auto", "cpu", "cuda"]] = "auto"
    evaluate_every: Operating[int] = Field(default=10, ge=0)

    distance: Serving[Distance] = "cosine"
    warmup: float = Field(default=phases.WARMUP, ge=0, le=1)
    context_widths: Bandwidths = _listed(phases.CONTEXT_BANDWIDTHS)
    self_weight: float = Field(default=phases.SELF_WEIGHT, ge=0, le=1)
    sigma: float = Field(default=0.0, ge=0)
    mixing_step: Annotated[float, AfterValidator(_check_step)] = 0.0
    transfer_widths: Serving[Bandwidths] = _listed(phases.TRANSFER_BANDWIDTHS)
    pick: Serving[bool] = True

    adapt: Serving[bool] = False
    target_labels: Serving[int] = Field(default=0, ge=0)
    neighbours: Serving[bool] = False

    wait_for: Operating[Listed] = ""
    connect_timeout: Operating[float] = Field(default=120.0, ge=0)
    round_timeout: Operating[float] = Field(default=600.0, gt=0)
    min_replies: Operating[int] = Field(default=0, ge=0)

    @cached_property
    def data(self) -> DataSpec:
        """Which captures these settings are about."""
        rooms, dates, locations, orientations = (
            tuple(map(int, _chosen(text)))
            for text in (self.rooms, self.dates, self.locations, self.orientations)
        )
        users = tuple(user.removeprefix("user") for user in _chosen(self.users))
        gestures = _gesture_names(self.gestures, self.dataset)
        return DataSpec(
            self.dataset,
            self.data_dir,
            Filters(gestures, rooms, dates, users, locations, orientations),
            Simulation(self.simulation_seed, self.simulation_rooms, self.simulation_repetitions),
            partitions.Partition(
                self.partition,
                self.num_receivers,
                self.partition_seed,
                self.dirichlet_alpha,
                self.classes_per_receiver,
            ),
            self.link_receivers,
            self.packet_rate,
        )

    def rule(self, division: splits.Division) -> splits.Rule:
        """Return how captures are split, with what the server has settled of that."""
        kind = division.kind if self.split == "auto" else self.split
        return splits.Rule(self.seed, self.test_fraction, kind, division)

    def switched_on(self, key: str) -> Any:
        """Return a teaching key's value or, if that is off, the value that the method implies."""
        return getattr(self, key.replace("-", "_")) or open_method(self.method).keys.get(key, 0)

    def changed(self, changes: Mapping[str, object]) -> "Settings":
        """Copy with other values for some keys."""
        return _checked({**self.model_dump(), **changes})


DEFAULTS = Settings().model_dump()


def use_of(key: str) -> Use:
    """Return what a key decides."""
    field = Settings.model_fields.get(key.replace("-", "_"))
    uses = [each for each in field.metadata if isinstance(each, Use)] if field else []
    return uses[0] if uses else Use.TRAINING


def parse_settings(overrides: Mapping[str, object], methods: Sequence[str] = ()) -> Settings:
    """Check the keys that a user set, and lay them over their preset.

    Other keys must be parameters of the run's method, or of a study's `methods`.
    """
    overrides = unpack_params(overrides)
    preset = _checked({"preset": overrides.get("preset", "default")}).preset
    # Valid gestures depend on the data set, which only the stored run knows.
    if overrides.get("from-run") and "dataset" not in overrides:
        overrides = {key: value for key, value in overrides.items() if key != "gestures"}
    adam = {"learning-rate": _ADAM_RATE} if overrides.get("optimizer") == "adam" else {}
    settings = without_switched_off(_checked({**PRESETS[preset], **adam, **overrides}), overrides)
    if settings.labels_per_class < 0:
        is_users = settings.dataset in ("manifest", "arrays")
        settings = settings.changed({"labels-per-class": 0 if is_users else _PAPERS_LABELS})
    # A stored run's method is not known yet, so its parameters are checked later.
    if "method" in overrides or not (settings.resume or settings.from_run):
        check_params(overrides, methods or [settings.method], DEFAULTS)
    if settings.resume and not settings.output_dir:
        raise SettingsError("resume=true needs output-dir, the folder of the run to resume.")
    if settings.resume and settings.from_run:
        raise SettingsError("Set resume or from-run, not both.")
    if settings.targets and settings.num_targets >= 0:
        raise SettingsError("Set targets or num-targets, not both.")
    if settings.dataset == "simulated" and settings.data_dir and not settings.from_run:
        raise SettingsError(
            'data-dir needs a dataset: "manifest", "arrays", "widar3" or "widar3-bvp".'
        )
    if settings.targets and settings.hold_out != "receiver":
        raise SettingsError("Set targets or hold-out, not both.")
    if settings.dataset == "widar3-bvp" and settings.semantics in ("static", "paths"):
        raise SettingsError('Velocity profiles have no paths. Use semantics="doppler".')
    if settings.dataset == "simulated" and settings.data.simulation.captures > _MOST_SIMULATED:
        raise SettingsError(
            f"That would simulate {settings.data.simulation.captures:,} captures, and the limit is "
            f"{_MOST_SIMULATED:,}. Lower simulation-rooms or simulation-repetitions."
        )
    return settings


def without_switched_off(settings: Settings, overrides: Mapping[str, object]) -> Settings:
    """Let `adapt=false` and `neighbours=false` change a method that the user did not name."""
    base, _, ending = settings.method.partition("-")
    if (
        "method" in overrides
        or base not in ("psan", "fedavg")
        or ending not in ("adapt", "neighbours")
    ):
        return settings
    if overrides.get("adapt") is False:
        return settings.changed({"method": base})
    if overrides.get("neighbours") is False:
        return settings.changed({"method": f"{base}-adapt"})
    return settings


def with_absolute_paths(overrides: Mapping[str, object]) -> dict[str, object]:
    """Make the folders absolute, for a process with another working folder or home."""
    folders = ("output-dir", "from-run", "data-dir")
    return {
        key: _absolute(value) if key in folders and isinstance(value, str) else value
        for key, value in overrides.items()
    }


def overrides_in(
    run_config: Mapping[str, object], on_command_line: Collection[str]
) -> dict[str, object]:
    """Pick what a user set out of Flower's run config, which holds every key.

    `on_command_line` are the keys of `flwr run -c`. A value in `pyproject.toml` counts as set only
    if it differs from its default.
    """
    overrides = {
        key: value
        for key, value in run_config.items()
        if key in on_command_line or key not in DEFAULTS or value != DEFAULTS[key]
    }
    # An upgraded deployment's own default, which is for new runs only.
    is_new_run = not (overrides.get("from-run") or overrides.get("resume"))
    if overrides.get("recipe") == 1 and "recipe" not in on_command_line and not is_new_run:
        del overrides["recipe"]
    return overrides


def _checked(config: Mapping[str, object]) -> Settings:
    try:
        return Settings.model_validate(dict(config))
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            demand = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
            lines.append(f"{problem['loc'][0]} is {problem['input']!r}: {demand}.")
        raise SettingsError("\n".join(lines)) from None
