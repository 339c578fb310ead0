"""A node's receivers: one when deployed, or several in a small simulation."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message

from psan_flwr.app.plan import feature_spec, misfit
from psan_flwr.app.protocol import Greeting, Hello, Job
from psan_flwr.app.rooms import ROOMS, TimeAlignment
from psan_flwr.app.settings import Settings
from psan_flwr.app.tasks import app_digest, recipe_of, task_of, user_code_of
from psan_flwr.code_digest import PACKAGE
from psan_flwr.csi.timing import Radio
from psan_flwr.data import digests, splits, usability
from psan_flwr.data.alignment import Inventory, tolerance_for
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import survey
from psan_flwr.data.recording import Catalog, Place, Recording, Sample
from psan_flwr.data.splits import Division, Rule, Split
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.receiver.encryption import pseudonym, read_secret
from psan_flwr.receiver.neighbourhood import Neighbourhood
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.receiver.state_folder import StateFolder
from psan_flwr.receiver.task import Task
from psan_flwr.text import as_file_stem, find_name

_UNALIGNED = TimeAlignment()
_DAY = 86_400  # seconds


class Memory:
    """A cache of the catalogs, tasks and receivers that one process has built.

    A simulation's worker serves many nodes, so everything is keyed by what it was made from.
    """

    def __init__(self) -> None:
        self.catalogs: dict[DataSpec, Catalog] = {}
        self.tasks: dict[Hashable, Task] = {}
        self.receivers: dict[tuple[Hashable, ...], Receiver] = {}


class Node:
    """A node's view of one message: its own config and data, and the receivers that it hosts."""

    def __init__(
        self,
        settings: Settings,
        sizes: Mapping[str, int],
        message: Message,
        context: Context,
        memory: Memory,
    ) -> None:
        """A receiver in `sizes` uses only so many of its first captures."""
        self._sizes, self.context = sizes, context
        self._settings, self._config, self._memory = settings, context.node_config, memory
        folder = self._config.get("data-dir")
        self._data = (settings.changed({"data-dir": folder}) if folder else settings).data
        record = message.content.get(ROOMS)
        self._time_alignment = (
            TimeAlignment.parse(record) if isinstance(record, ConfigRecord) else _UNALIGNED
        )
        self.is_deployed = "name" in self._config

    @property
    def catalog(self) -> Catalog:
        """The captures that this node can see."""
        if self._data not in self._memory.catalogs:
            self._memory.catalogs[self._data] = open_catalog(self._data)
        return self._memory.catalogs[self._data]

    @property
    def hosted(self) -> list[str]:
        """The names of its receivers."""
        if self.is_deployed:
            return [str(self._config["name"])]
        if "partition-id" not in self._config:
            raise DataError('This node needs --node-config \'name="RECEIVER" data-dir="FOLDER"\'.')
        first, step = int(self._config["partition-id"]), int(self._config["num-partitions"])
        return sorted(self.catalog.receivers)[first::step]

    @property
    def model_folder(self) -> Path:
        """Where its models go."""
        return Path(str(self._config.get("model-dir", Path(self._settings.output_dir, "models"))))

    @property
    def table_folder(self) -> Path:
        """Where the tables of its captures go, which never leave the machine."""
        return Path(str(self._config.get("model-dir", self._settings.output_dir)), "captures")

    def state_folder(self, name: str, job: Job) -> StateFolder:
        """Return where a receiver keeps a method's state, which never leaves the machine."""
        root = self._config.get("model-dir") or job.settings.from_run or job.settings.output_dir
        return StateFolder(Path(str(root), "state", job.id, as_file_stem(name)), self.is_deployed)

    @cached_property
    def _secret(self) -> bytes | None:
        """The neighbour key. A simulation needs none, since its server can read the data anyway."""
        if path := self._config.get("neighbour-key"):
            return read_secret(Path(str(path)))
        return None if self.is_deployed else b""

    def neighbourhood(self, name: str) -> Neighbourhood:
        """Return a receiver's channel to its neighbours."""
        return Neighbourhood(name, self.catalog.places[self._spelled(name)].room, self._secret)

    def is_timed(self, name: str) -> bool:
        """Return whether a receiver's captures are matched with its neighbours' by time."""
        place = self.catalog.places[self._spelled(name)]
        own, settings = self._own(name), self._settings
        # Dates alone can't tell movements apart.
        has_times = any(each.time is not None and each.time % _DAY for each in own)
        # Boards that were recorded without a room may still share one, which matters to the split.
        may_share_room = (
            settings.dataset == "manifest"
            and settings.link_receivers
            and not any(each.split for each in own)
        )
        return has_times and not place.has_instances and bool(place.room or may_share_room)

    def hello(self, name: str, greeting: Greeting) -> Hello:
        """Describe a receiver's data. Its classes are known only once the split is settled."""
        settings, recordings = self._settings, self._recordings(name)
        own, place = self._own(name), self.catalog.places[self._spelled(name)]
        radio, rule = survey(own), settings.rule(greeting.division or Division(kind=greeting.kind))
        shape = own[0].origin.shape if isinstance(own[0].origin, Sample) else ()
        is_settled = greeting.division is not None or rule.kind == "random"
        split = splits.split(name, recordings, rule) if is_settled else Split([], [], [])
        stillness, unusable = _try_each_class(split.rest, settings, radio, shape)
        groups: dict[str, Counter[str]] = {}
        for recording in recordings if rule.kind in ("session", "person") else ():
            counts = groups.setdefault(splits.group_of(recording, rule), Counter())
            counts.update([recording.label] if recording.label else [])
        is_open = settings.split == "auto" and settings.dataset in ("manifest", "arrays")
        is_timed = self.is_timed(name)
        is_random = not is_open and settings.split in ("auto", "random")
        inventory = ""
        if self._secret is not None and (is_timed or (place.has_instances and not is_random)):
            sides = Split([], [], []) if rule.kind == "random" else split
            inventory = self._inventory(name, sides, radio, is_timed)
        return Hello(
            classes=sorted(stillness),
            unusable_classes=unusable,
            stillness=stillness,
            splits=splits.possible(recordings, rule, not self.catalog.is_partitioned)
            if is_open
            else {},
            groups={group: dict(sorted(c.items())) for group, c in groups.items() if group},
            obstacle=splits.conflict(recordings, rule)
            or ("" if is_settled else self._obstacle(recordings, place, rule)),
            shape=shape,
            radio=radio,
            place=place,
            is_timed=is_timed,
            key_id="" if self._secret is None else pseudonym(self._secret, "key"),
            inventory=inventory,
            size=len(self.catalog.receivers[self._spelled(name)]),
            fingerprint=digests.fingerprint(own, settings.split),
            sketch=digests.sketch(own),
            is_deployed=self.is_deployed,
            keeps_apart="model-dir" in self._config,
            app=app_digest(user_code_of(settings)),
            home="" if self.is_deployed else str(PACKAGE.parent),
        )

    def _inventory(self, name: str, split: Split, radio: Radio, is_timed: bool) -> str:
        """Describe a receiver's captures for its neighbours, encrypted."""
        tolerance = tolerance_for(radio.seconds if self._settings.link_receivers else 0)
        inventory = Inventory.of(self._pseudonymised(name), split, tolerance, is_timed)
        return self.neighbourhood(name).encrypt_inventory(inventory)

    def _obstacle(self, recordings: list[Recording], place: Place, rule: Rule) -> str:
        has_times = any(recording.time is not None for recording in recordings)
        if (
            rule.kind == "time"
            and not has_times
            and self.is_deployed
            and place.has_instances
            and not place.position
        ):
            return "needs a column `time`, since its rows' order means nothing to its neighbours"
        if self._settings.split == "auto":
            return splits.obstacle(recordings, rule, needs_every_class=False)
        return splits.missing_value(recordings, rule) or splits.obstacle(
            recordings, rule, needs_every_class=not self.catalog.is_partitioned
        )

    def receiver(self, name: str, job: Job) -> Receiver:
        """Return a hosted receiver, set up for `job`."""
        tasks, task_key = self._memory.tasks, job.task_key
        if task_key not in tasks:
            tasks[task_key] = task_of(job)
        time_alignment = self._time_alignment.for_receivers([name])
        key = (
            self._data,
            task_key,
            name,
            *time_alignment.alignments.values(),
            *time_alignment.timelines.values(),
        )
        if key not in self._memory.receivers:
            self._memory.receivers[key] = Receiver(name, self._recordings(name), tasks[task_key])
        return self._memory.receivers[key]

    def _spelled(self, name: str) -> str:
        receivers = self.catalog.receivers
        spelled = name if name in receivers else find_name(name, receivers)
        if spelled is None:
            raise DataError(f"is not in its own data, which has {', '.join(sorted(receivers))}")
        return spelled

    def _own(self, name: str) -> list[Recording]:
        return self.catalog.receivers[self._spelled(name)][: self._sizes.get(name)]

    def _pseudonymised(self, name: str) -> list[Recording]:
        """Hide the names of sessions from a deployment's server, since they often hold a time."""
        if not (self.is_deployed and self._settings.link_receivers):
            return self._own(name)
        secret = self._secret or b""
        return [
            replace(each, session=each.session and pseudonym(secret, each.session.casefold()))
            for each in self._own(name)
        ]

    def _recordings(self, name: str) -> list[Recording]:
        time_alignment = self._time_alignment.for_receivers([name])
        recordings = self._pseudonymised(name)
        if not (time_alignment.groups or time_alignment.rooms):
            return recordings
        return time_alignment.alignment_for(self.neighbourhood(name)).applied(name, recordings)


def _try_each_class(
    recordings: Sequence[Recording], settings: Settings, radio: Radio, shape: tuple[int, ...]
) -> tuple[dict[str, tuple[int, int]], dict[str, str]]:
    """Return the stillness of each class with a usable capture, and why the others have none."""
    labels = sorted({recording.label for recording in recordings if recording.label})
    recipe = recipe_of(settings, shape)
    try:
        spec = feature_spec(settings, [radio])
    except SettingsError:
        spec = None
    if spec is None or misfit(radio, spec, recipe):  # the server names such settings
        return dict.fromkeys(labels, (0, 1)), {}
    tried = usability.first_of_each_class(recordings, settings.labels_per_class, recipe, spec)
    return usability.stillness(tried), usability.lost_classes(recordings, tried.unusable)
