"""What the Wi-Fi app adds to the strategy's messages. Small things travel as checked JSON."""

from collections.abc import Hashable, Iterable
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from psan_flwr.app.settings import Settings
from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.timing import Radio
from psan_flwr.data.recording import Place
from psan_flwr.data.splits import Division, Kind
from psan_flwr.data.timeline import ClockOffset
from psan_flwr.federation.arrays import as_array, as_record, values_of
from psan_flwr.federation.messages import EXTRA, BadReplyError
from psan_flwr.methods.method import TEACHING_KEYS, Method
from psan_flwr.methods.registry import open_method, training_of
from psan_flwr.model.network import Network, as_arrays
from psan_flwr.model.scoring import Score
from psan_flwr.recipes.scale import Scale
from psan_flwr.storage import Arrays

HANDSHAKE, VOTE, LEARN, REVIEW = "psan_handshake", "psan_vote", "psan_learn", "psan_review"
RESTORE, TRAINED_ON = "psan_restore", "psan_trained_on"
ALIGN, MOVEMENTS, HAS_STATE = "psan_align", "psan_movements", "psan_has_state"


class Checked(BaseModel):
    """Frozen data that travels as JSON, under its class's name."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def record(self) -> ConfigRecord:
        """Encode it for a message."""
        return ConfigRecord({type(self).__name__.lower(): self.model_dump_json().encode()})

    @classmethod
    def parse(cls, record: ConfigRecord) -> Self:
        """Decode and validate it."""
        text = record.get(cls.__name__.lower())
        try:
            parsed: Self = _parsed(cls, text if isinstance(text, bytes) else b"")
        except ValidationError as error:
            raise BadReplyError(f"sent a bad {cls.__name__}: {error.errors()[0]['msg']}") from error
        return parsed


@lru_cache(maxsize=4)  # every message of a run holds the same job
def _parsed(kind: type[Checked], text: bytes) -> Any:
    return kind.model_validate_json(text)


class Greeting(Checked):
    """The server's first message."""

    settings: Settings
    kind: Kind = "random"
    """What `split="auto"` stands for."""
    sizes: dict[str, int] = Field(default_factory=dict)
    """In a run that is resumed, how many captures each receiver began with."""
    division: Division | None = None
    """For any split but the random one, the server asks again once it has settled this."""


class Hello(Checked):
    """A receiver's answer to the greeting."""

    classes: list[str]
    """Those with a usable capture outside its test split. There are none if it has no labels."""
    unusable_classes: dict[str, str]
    """Those without one, each with the cause."""
    stillness: dict[str, tuple[int, int]]
    """By class, how many of the labelled captures that it tried are still, and of how many."""
    splits: dict[Kind, bool]
    """Under `split="auto"`, those that its data allows, and whether each tests all its classes."""
    groups: dict[str, dict[str, int]]
    """The count of each class in each session or person, if the split goes by those."""
    obstacle: str
    """Why its captures can't be split as asked."""
    shape: tuple[int, ...]
    """Of its samples, if they are arrays."""
    radio: Radio
    place: Place
    is_timed: bool
    """Whether start times are what matches its captures with its neighbours'."""
    key_id: str
    """Equal at receivers that have the same neighbour key, and empty if it has none."""
    inventory: str
    """Its `Inventory`, encrypted for its room. It is empty if there is nothing to agree on."""
    size: int
    """How many captures it has."""
    fingerprint: str
    sketch: list[str]
    """Some of its files' digests, by which the server notices copies."""
    is_deployed: bool
    keeps_apart: bool = False
    """Whether it saves its model elsewhere than in the run's folder."""
    app: str = ""
    """A digest of the code that it runs."""
    home: str = ""
    """In a simulation, the folder of that code."""

    @field_validator("radio")
    @classmethod
    def _is_possible(cls, radio: Radio) -> Radio:
        if not (radio.rate > 0 and radio.seconds > 0 and radio.antennas and radio.subcarriers):
            raise ValueError("no radio is like that")
        return radio


class Plan(Checked):
    """What the server fixes before training. Whoever is not a source is a target."""

    sources: tuple[str, ...]
    targets: tuple[str, ...]
    classes: tuple[str, ...]
    features: FeatureSpec
    shape: tuple[int, ...] = ()
    """Of the samples, if they are arrays."""
    still: tuple[str, ...] = ()
    """The classes that show no movement."""


class Job(Checked):
    """Everything that a receiver needs to answer a message, so that it can be stateless."""

    settings: Settings
    plan: Plan
    division: Division = Division()
    grown: dict[str, int] = Field(default_factory=dict)
    """The receivers that have recorded since the run began, with how many captures they use."""
    id: str = ""
    """Equal only for runs whose checkpoints are interchangeable."""

    @property
    def method(self) -> Method:
        """How sources train, and how targets get their models."""
        return open_method(self.settings.method)

    @property
    def params(self) -> dict[str, Any]:
        """The values of the method's parameters."""
        return self.method.params_under(self.settings.model_extra or {})

    @property
    def task_key(self) -> Hashable:
        """The same for jobs in which a receiver reads and trains alike."""
        return self._shared_by_methods, training_of(self.settings.method)

    @cached_property
    def _shared_by_methods(self) -> str:
        return self.model_dump_json(exclude={"settings": {"method", "output_dir", "from_run"}})

    def is_learner(self, name: str, has_labels: bool) -> bool:
        """Return whether a receiver trains in the rounds, and so is a source to the strategy."""
        learners = self.method.learners
        if learners == "everyone":
            return has_labels
        return name in (self.plan.sources[:1] if learners == "pooled" else self.plan.sources)

    def is_taught(self, name: str) -> bool:
        """Return whether a receiver learns after delivery."""
        keys = set(TEACHING_KEYS) - set(self.method.unused_keys)
        return any(map(self.settings.switched_on, keys)) and name not in self.plan.sources

    def for_nodes(self) -> ConfigRecord:
        """Encode it for the nodes, without the list of all targets, which may be long."""
        plan = self.plan.model_copy(update={"targets": ()})
        return Job(
            settings=without_lists(self.settings),
            plan=plan,
            division=self.division,
            grown=self.grown,
            id=self.id,
        ).record()


def without_lists(settings: Settings) -> Settings:
    """Leave out the names that only the server needs."""
    return settings.model_copy(update={"targets": "", "wait_for": ""})


class Encrypted(Checked):
    """Messages between neighbours, which the server only passes on."""

    by_receiver: dict[str, str]
    """By the receiver that wrote each."""


class Aligned(Checked):
    """What the receiver that aligned a room reports."""

    alignment: str
    """Encrypted."""
    clocks: dict[str, ClockOffset]
    """Those that differ from their neighbours'."""


class Learned(Checked):
    """What a target reports of its fine-tuning."""

    teachers: list[str]
    """The neighbours whose predictions it learned from."""
    notes: list[str]
    unlabelled_doubt: str | None
    """If it had no label to learn from, the flag of its model as delivered."""


class Review(Checked):
    """What a receiver reports of its final model. It names no capture."""

    score: Score | None
    is_measured: bool
    """Whether the score rests on enough test captures for an accuracy to be reported."""
    room_accuracy: float | None
    doubt: str
    skipped: int
    notes: list[str]
    scale: Scale
    """Which the server needs for its copy of the model."""


def model_record(weights: Real, network: Network, extras: Arrays | None = None) -> ArrayRecord:
    """Encode a model under its layers' names, together with any extra arrays."""
    layers = as_arrays(weights, network.shapes)
    more = {EXTRA * (name in layers) + name: each for name, each in (extras or {}).items()}
    return as_record({name: as_array(values) for name, values in (layers | more).items()})


def weights_in(record: ArrayRecord, network: Network) -> Real:
    """Return the model in a `model_record`."""
    parts = [values_of(record[name]) for name in network.shapes]
    return np.concatenate(parts, axis=None, dtype=np.float32)


def extras_in(records: Iterable[ArrayRecord], network: Network) -> Arrays:
    """Return all the arrays of a message that are not its model's."""
    first, *others = records
    more = {name: array for name, array in first.items() if name not in network.shapes}
    more |= {name: array for record in others for name, array in record.items()}
    return {name.removeprefix(EXTRA): array.numpy() for name, array in more.items()}


def capture_ids_record(capture_ids: Iterable[int]) -> ArrayRecord:
    """Encode the IDs of captures for a message."""
    return ArrayRecord({"capture-ids": Array(np.array(sorted(capture_ids), np.int64))})


def capture_ids_in(record: ArrayRecord) -> frozenset[int]:
    """Read a `capture_ids_record`."""
    if "capture-ids" not in record or record["capture-ids"].dtype != "int64":
        raise BadReplyError("sent no capture IDs")
    return frozenset(record["capture-ids"].numpy().ravel().tolist())
