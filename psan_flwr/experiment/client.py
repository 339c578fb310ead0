"""A Wi-Fi node's handlers. A node hosts one receiver or, in a small simulation, several."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from psan_flwr.csi.capture import Real
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import survey, warm_cache
from psan_flwr.data.recording import Catalog, DataError, Recording, seeded
from psan_flwr.data.splits import split
from psan_flwr.experiment.methods import METHODS
from psan_flwr.experiment.plan import HANDSHAKE, Hello, Job, misfit
from psan_flwr.experiment.settings import Settings
from psan_flwr.experiment.site import Site
from psan_flwr.federation import messages
from psan_flwr.federation.messages import LOG, PROBLEM, Profile
from psan_flwr.receiver import network, training, unlabelled
from psan_flwr.receiver.model_file import Model, model_path, save_model

app = ClientApp()


@app.query(HANDSHAKE)
def handshake(message: Message, context: Context) -> Message:
    """Report each hosted receiver's class names and radio."""
    settings = Settings.model_validate_json(_config(message, "settings"))
    network.select_device(settings.device)  # fail now, and not in the first round
    try:
        catalog = _catalog(_data(settings, context))
    except DataError as error:
        name = str(context.node_config.get("name", "Every receiver"))
        return _reply(message, {name: ConfigRecord({PROBLEM: f"has no data: {error}"})})
    if catalog.skipped and not context.node_config.get("partition-id"):
        name, cause = next(iter(catalog.skipped.items()))
        LOG.warning(
            "Passed over %d (see `psan inspect`), first: %s %s", len(catalog.skipped), name, cause
        )

    def hello(name: str) -> ConfigRecord:
        recordings = _recordings(catalog, name)
        rest = split(name, recordings, settings.seed, settings.test_fraction).rest
        classes = sorted({recording.label for recording in rest if recording.label is not None})
        return Hello(classes=classes, **vars(survey(recordings))).record()

    return _reply_for_each(message, _hosted(catalog, context), hello)


@app.query(messages.DESCRIBE)
def describe(message: Message, context: Context) -> Message:
    """Report each hosted receiver's role and semantics."""
    job = Job.parse(_config(message, "job"))
    data = _data(job.settings, context)
    catalog = _catalog(data)
    hosted = _hosted(catalog, context)
    if job.settings.from_run and len(hosted) > 1:
        hosted = [name for name in hosted if name not in job.plan.sources]
    if context.node_config.get("all-cores"):
        sites = [_site(job, data, name) for name in hosted]
        used = [r for site in sites for r in site.semantic_recordings + site.test_recordings]
        warm_cache(used, job.plan.features)

    def profile(name: str) -> ConfigRecord:
        site = _site(job, data, name)
        if cause := misfit(survey(site.recordings), job.plan.features):
            raise DataError(cause)
        if site.trains:
            site.warn_of_few_labels()
        elif METHODS[job.settings.method].training == "local":
            raise DataError('has no labels, so method="local" gives it no model')
        described = Profile(name, "source" if site.trains else "target", site.semantics)
        return messages.profile_record(described, job.settings.pick)

    return _reply_for_each(message, hosted, profile)


@app.train()
def train(message: Message, context: Context) -> Message:
    """Run the local epochs of eq. 8."""
    return train_together([message], context)[0]


def train_together(batch: Sequence[Message], context: Context) -> list[Message]:
    """Answer several of one round's train messages, with one batched model for speed."""
    sites = [_addressed(message, context) for message in batch]
    settings, number = sites[0].job.settings, batch[0].content["config"]["server-round"]
    models, losses = training.train(
        np.stack([_weights(messages.only_arrays(message.content)) for message in batch]),
        [site.labelled for site in sites],
        [seeded("train", settings.seed, site.name, number) for site in sites],
        training.Recipe(
            settings.local_epochs, settings.learning_rate, settings.batch_size, settings.augment
        ),
        network.select_device(settings.device),
    )
    replies = []
    for message, site, model, loss in zip(batch, sites, models, losses, strict=True):
        metrics = MetricRecord({"loss": float(loss), "num-examples": len(site.labelled.labels)})
        replies.append(_reply(message, {"arrays": _record(model), "metrics": metrics}))
    return replies


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """Score a model on the test captures, if there are any."""
    site = _addressed(message, context)
    settings, labels = site.job.settings, site.test.labels
    metrics = MetricRecord({"num-examples": len(labels)})
    is_last = message.content["config"]["server-round"] == settings.num_server_rounds
    if is_last:
        metrics["skipped-captures"] = [site.count_skipped()]  # a list stays out of the log
    if len(labels):
        weights = _weights(messages.only_arrays(message.content))
        device = network.select_device(settings.device)
        chances = network.predict(weights[None], site.test.spectrograms, device)[0]
        guesses, classes = chances.argmax(axis=1), chances.shape[1]
        metrics["accuracy"] = float(np.mean(guesses == labels))
        metrics["loss"] = float(-np.log(chances[np.arange(len(labels)), labels] + 1e-12).mean())
        if is_last:
            confusion = np.bincount(labels * classes + guesses, minlength=classes**2)
            metrics["confusion"] = confusion.tolist()
    return _reply(message, {"metrics": metrics})


@app.query(messages.CHOOSE)
def choose(message: Message, context: Context) -> Message:
    """Pick among candidate models, without labels."""
    site = _addressed(message, context)
    candidates = np.stack([_weights(record) for record in messages.candidates_in(message)])
    device = network.select_device(site.job.settings.device)
    return messages.choice_reply(message, unlabelled.pick(candidates, site.unlabelled, device))


@app.query(messages.DELIVER)
def deliver(message: Message, context: Context) -> Message:
    """Save the final model to disk, after adapting it if that is asked for, and confirm."""
    site = _addressed(message, context)
    settings, plan = site.job.settings, site.job.plan
    weights = _weights(messages.only_arrays(message.content))
    adapts = not site.trains and (settings.adapt or METHODS[settings.method].adapts)
    if adapts:
        rng = seeded("adapt", settings.seed, site.name)
        weights = unlabelled.adapt(
            weights, site.unlabelled, rng, network.select_device(settings.device)
        )
    folder = Path(str(context.node_config.get("model-dir", Path(settings.output_dir) / "models")))
    save_model(
        Model(site.name, plan.classes, plan.features, weights), model_path(folder, site.name)
    )
    return messages.delivery_reply(message, _record(weights) if adapts else None)


def forget() -> None:
    """Drop what this process has read, so that its next run sees the files as they are then."""
    _catalog.cache_clear()
    _sites.cache_clear()


# A simulation's worker serves many nodes, so what it remembers is keyed by job and receiver.
_catalog = lru_cache(maxsize=2)(open_catalog)


@lru_cache(maxsize=2)
def _sites(job: Job, data: DataSpec) -> dict[str, Site]:
    return {}


def _site(job: Job, data: DataSpec, name: str) -> Site:
    sites = _sites(job, data)
    if name not in sites:
        sites[name] = Site(name, _recordings(_catalog(data), name), job)
    return sites[name]


def _addressed(message: Message, context: Context) -> Site:
    job = Job.parse(_config(message, "job"))
    name = str(message.content["config"][messages.CLIENT_NAME])
    return _site(job, _data(job.settings, context), name)


def _data(settings: Settings, context: Context) -> DataSpec:
    folder = context.node_config.get("data-dir")
    return (settings.changed({"data-dir": folder}) if folder else settings).data


def _hosted(catalog: Catalog, context: Context) -> list[str]:
    config = context.node_config
    if "name" in config:
        return [str(config["name"])]
    if "partition-id" not in config:
        raise DataError('This node needs --node-config \'name="RECEIVER" data-dir="FOLDER"\'.')
    return sorted(catalog.receivers)[int(config["partition-id"]) :: int(config["num-partitions"])]


def _recordings(catalog: Catalog, name: str) -> list[Recording]:
    if name not in catalog.receivers:
        raise DataError(f"is not in its own data, which has {', '.join(sorted(catalog.receivers))}")
    return catalog.receivers[name]


def _config(message: Message, key: str) -> bytes:
    value = message.content["config"][key]
    if not isinstance(value, bytes):
        raise TypeError(f"{key} must be JSON in bytes")
    return value


def _weights(record: ArrayRecord) -> Real:
    return record["weights"].numpy()


def _record(weights: Real) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def _reply(
    message: Message, records: dict[str, ArrayRecord | ConfigRecord | MetricRecord]
) -> Message:
    return Message(RecordDict(records), reply_to=message)


def _reply_for_each(
    message: Message, names: list[str], answer: Callable[[str], ConfigRecord]
) -> Message:
    """Answer for each receiver, so that one's bad data doesn't silence the others."""
    content = RecordDict()
    for name in names:
        try:
            content[name] = answer(name)
        except DataError as error:
            content[name] = ConfigRecord({PROBLEM: str(error)})
    return Message(content, reply_to=message)
