"""A node's receivers: one when deployed, or several in a small simulation."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from flwr.app import Context, Message

from psan_flwr.app.plan import feature_spec, misfit
from psan_flwr.app.settings import Settings
from psan_flwr.app.tasks import app_digest, own_code_of, recipe_of, task_of
from psan_flwr.app.ties import TIMELINES
from psan_flwr.app.wire import Greeting, Hello, Job, Timelines
from psan_flwr.code_digest import PACKAGE
from psan_flwr.csi.timing import Radio
from psan_flwr.data import identity, splits, timeline, usability
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import Loaded, load_features, survey
from psan_flwr.data.recording import Catalog, Place, Recording, Sample
from psan_flwr.data.splits import Division, Rule
from psan_flwr.errors import DataError, SettingsError
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.receiver.state_folder import StateFolder
from psan_flwr.receiver.task import Task
from psan_flwr.text import as_file_stem, spelled_as

_TRIED = 3  # labelled captures by which a class is judged still


class Memory:
    """What one process has read and built, to spare later messages the work.

    A simulation's worker serves many nodes, so everything is keyed by what it was made from.
    """

    def __init__(self) -> None:
        self.catalogs: dict[DataSpec, Catalog] = {}
        self.tasks: dict[Hashable, Task] = {}
        self.receivers: dict[tuple[DataSpec, Hashable, str, bool], Receiver] = {}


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
        self._sizes = sizes
        self._settings, self._config, self._memory = settings, context.node_config, memory
        folder = self._config.get("data-dir")
        self._data = (settings.changed({"data-dir": folder}) if folder else settings).data
        record = message.content.config_records.get(TIMELINES)
        self._timelines = Timelines.parse(record).by_receiver if record else {}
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
        """Give where a receiver keeps a method's state, which never leaves the machine."""
        root = self._config.get("model-dir") or job.settings.from_run or job.settings.output_dir
        return StateFolder(Path(str(root), "state", job.id, as_file_stem(name)), self.is_deployed)

    def hello(self, name: str, greeting: Greeting) -> Hello:
        """Say what a receiver has. Which classes it can train on may have to await the division."""
        settings, recordings = self._settings, self._recordings(name)
        own, place = self._own(name), self.catalog.places[self._spelled(name)]
        radio, rule = survey(own), settings.rule(greeting.division or Division(kind=greeting.kind))
        shape = own[0].origin.shape if isinstance(own[0].origin, Sample) else ()
        is_settled = greeting.division is not None or rule.kind == "random"
        rest = splits.split(name, recordings, rule).rest if is_settled else []
        stillness, unusable = _try_each_class(rest, settings, radio, shape)
        groups: dict[str, set[str]] = {}
        for recording in recordings if rule.kind in ("session", "person") else ():
            groups.setdefault(splits.group_of(recording, rule), set()).add(recording.label or "")
        is_open = settings.split == "auto" and settings.dataset in ("manifest", "arrays")
        is_timed = place.room and not place.names_performances
        return Hello(
            classes=sorted(stillness),
            unusable_classes=unusable,
            stillness=stillness,
            splits=splits.possible(recordings, rule, not self.catalog.is_dealt) if is_open else {},
            groups={group: sorted(labels - {""}) for group, labels in groups.items() if group},
            cuts=splits.class_cuts(recordings, rule),
            obstacle="" if is_settled else self._obstacle(recordings, place, rule),
            shape=shape,
            radio=radio,
            place=place,
            times=sorted(r.time for r in own if r.time is not None) if is_timed else [],
            size=len(self.catalog.receivers[self._spelled(name)]),
            fingerprint=identity.fingerprint(own, settings.split),
            sketch=identity.sketch(own),
            is_deployed=self.is_deployed,
            keeps_apart="model-dir" in self._config,
            app=app_digest(own_code_of(settings)),
            home="" if self.is_deployed else str(PACKAGE.parent),
        )

    def _obstacle(self, recordings: list[Recording], place: Place, rule: Rule) -> str:
        has_times = any(recording.time is not None for recording in recordings)
        if (
            rule.kind == "time"
            and not has_times
            and self.is_deployed
            and place.names_performances
            and not place.position
        ):
            return "needs a column `time`, since its rows' order means nothing to its neighbours"
        if rule.kind in splits.COLUMNS and place.names_performances and not place.position:
            groups = {r.performance: splits.group_of(r, rule) for r in recordings}
            for other in chain(*self.catalog.receivers.values()):
                if groups.get(other.performance) not in (None, splits.group_of(other, rule)):
                    column = splits.COLUMNS[rule.kind]
                    return f"has {other.name} of {other.label!r} in another {column}"
        is_strict = not self.catalog.is_dealt and self._settings.split != "auto"
        return splits.obstacle(recordings, rule, needs_every_class=is_strict)

    def receiver(self, name: str, job: Job) -> Receiver:
        """Give a hosted receiver, set up for `job`."""
        tasks, task_key, is_tied = self._memory.tasks, job.task_key, name in self._timelines
        if task_key not in tasks:
            tasks[task_key] = task_of(job)
        key = self._data, task_key, name, is_tied
        if key not in self._memory.receivers:
            secret = None if is_tied else str(self._config.get("neighbour-secret", ""))
            receiver = Receiver(name, self._recordings(name), tasks[task_key], secret)
            self._memory.receivers[key] = receiver
        return self._memory.receivers[key]

    def _spelled(self, name: str) -> str:
        receivers = self.catalog.receivers
        spelled = name if name in receivers else spelled_as(name, receivers)
        if spelled is None:
            raise DataError(f"is not in its own data, which has {', '.join(sorted(receivers))}")
        return spelled

    def _own(self, name: str) -> list[Recording]:
        return self.catalog.receivers[self._spelled(name)][: self._sizes.get(name)]

    def _recordings(self, name: str) -> list[Recording]:
        if name not in self._timelines:
            return self._own(name)
        room = self.catalog.places[self._spelled(name)].room
        return timeline.tied(self._own(name), room, self._timelines[name])


def _try_each_class(
    recordings: Sequence[Recording], settings: Settings, radio: Radio, shape: tuple[int, ...]
) -> tuple[dict[str, tuple[int, int]], dict[str, str]]:
    """Give the stillness of each class that has a usable capture, and why the others have none."""
    labels = sorted({recording.label for recording in recordings if recording.label})
    recipe, tried = recipe_of(settings, shape), Loaded([], {})
    try:
        spec = feature_spec(settings, [radio])
    except SettingsError:
        spec = None
    if spec is None or misfit(radio, spec, recipe):  # the server names such settings
        return dict.fromkeys(labels, (0, 1)), {}
    may_be_still = labels if recipe.has_still_classes else ()
    for label in labels:
        wanted = len(tried.usable) + min(settings.labels_per_class or _TRIED, _TRIED)
        for recording in (each for each in recordings if each.label == label):
            loaded = load_features([recording], recipe, spec).under(may_be_still)
            tried = Loaded(tried.usable + loaded.usable, tried.unusable | loaded.unusable)
            if len(tried.usable) == wanted:
                break
    return usability.stillness(tried), usability.lost_classes(recordings, tried.unusable)
