"""A whole run as the server sees it, on any Flower Grid. The server reads no data."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp

from psan_flwr.app import run_folder, wire
from psan_flwr.app.after_delivery import AfterDelivery
from psan_flwr.app.handshake import agree_on_run
from psan_flwr.app.idle_keys import warn_of_idle_keys
from psan_flwr.app.results import write_results
from psan_flwr.app.run_folder import RunRecord
from psan_flwr.app.settings import Settings, parse_settings, typed_keys
from psan_flwr.app.tasks import recipe_of, task_of
from psan_flwr.data.cache import own_cache
from psan_flwr.errors import FederationError, PSANError, SettingsError
from psan_flwr.federation.checkpoint import load_checkpoint
from psan_flwr.federation.messages import listed
from psan_flwr.federation.strategy import PSAN
from psan_flwr.log import FLOWER_LOG
from psan_flwr.model.network import Network
from psan_flwr.report.files import SUMMARY, read_json
from psan_flwr.report.page import write_report
from psan_flwr.report.text import describe_results
from psan_flwr.seeds import seeded
from psan_flwr.text import items

_IN_PROCESS_SECONDS = 1.0  # nobody can come later, and every reply is there at once

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run under `flwr run`, and end with the table of receivers."""
    typed = typed_keys(context.run_config, grid.run.override_config)
    try:
        folder = run_federation(grid, typed)
        write_report(folder)
    except PSANError as error:
        FLOWER_LOG.error("%s", error)
        FLOWER_LOG.addFilter(_is_not_flowers_account)
        raise  # by which alone Flower marks a run as failed
    print(describe_results(folder))
    if read_json(folder / SUMMARY)["undelivered"] and "wait-for" in typed:
        del typed["wait-for"]
        command = run_folder.resuming_command({**typed, "output-dir": str(folder)})
        print(f"Once they are back, this delivers the missing models:\n{command}")


def _is_not_flowers_account(record: logging.LogRecord) -> bool:
    """Drop the tracebacks and the exit code that Flower puts around a message that is whole."""
    return record.levelno < logging.ERROR or "psan_flwr" in record.pathname


def run_federation(
    grid: Grid,
    typed: Mapping[str, object],
    *,
    has_nodes: bool = True,
    names_idle_keys: bool = True,
) -> Path:
    """Shake hands, train or serve, and write the results. Returns their folder.

    `typed` holds the keys that the user set. Without `has_nodes`, the receivers are in this
    process.
    """
    started, settings = time.monotonic(), parse_settings(typed)
    with run_folder.claimed(settings.output_dir) as folder, own_cache():
        earlier = run_folder.earlier_run(settings, typed)
        settings = (earlier.settings if earlier else settings).changed({"output-dir": str(folder)})
        _announce_folders(settings, typed, has_nodes)
        if names_idle_keys:
            warn_of_idle_keys(settings, typed, [settings.method], has_nodes)
        timeout = settings.round_timeout if has_nodes else _IN_PROCESS_SECONDS
        patience = settings.connect_timeout if has_nodes else 0
        run, roster, grid, served = agree_on_run(grid, settings, earlier, timeout, patience)
        plan, task = run.plan, task_of(run)
        network = task.network
        checkpoint = Path(settings.from_run or folder) / run_folder.CHECKPOINT
        sources = _stored_models(run, checkpoint)
        run_folder.save_run(run)
        _announce(run, len(served or plan.targets))

        ready, strategy = time.monotonic(), build_strategy(run, network, checkpoint, patience)
        if settings.from_run:
            result = strategy.serve(grid, served, timeout, run.for_nodes())
        else:
            weights = network.initial_weights(seeded("model", settings.seed))
            initial = wire.model_record(task.update.initial(weights), network)
            train_config = run.for_nodes()
            train_config.update({run_folder.RUN_ID: run.id} if run.id else {})
            rounds = settings.num_server_rounds
            result = strategy.start(grid, initial, rounds, timeout, train_config, run.for_nodes())
        delivered = {n: m for n, m in result.models.items() if n not in result.undelivered}
        if not delivered:
            raise FederationError(f"No model was delivered.{listed(result.undelivered)}")

        roster.refresh(grid, timeout)
        voters = {name: model for name, model in sources.items() if name in roster.answers}
        outcome = AfterDelivery(grid, roster, run, timeout).finish(delivered, voters)
        timings = {"handshake": ready - started, "federation": time.monotonic() - ready}
        expected = served or [*plan.sources, *plan.targets]
        write_results(run, task, result, outcome, roster, expected, timings)
    return folder


def build_strategy(run: RunRecord, network: Network, checkpoint: Path, patience: float) -> PSAN:
    """Set the strategy up for the run's method."""
    settings, method = run.settings, run.method
    sampled = int(settings.fraction_train * len(run.plan.sources))
    options: dict[str, Any] = {
        "distance": settings.distance,
        "warmup": settings.warmup,
        "self_weight": settings.self_weight,
        "sigma": settings.sigma or None,
        "step": settings.mixing_step or None,
        "transfer_widths": [float(width) for width in items(settings.transfer_widths)],
        "exclude_from_distance": [wire.STATISTICS] if network.statistics else [],
        "evaluate_every": settings.evaluate_every,
        "compare_distances": settings.method == "psan",
        "fraction_train": settings.fraction_train,
        "min_replies": settings.min_replies or min(max(2, sampled // 2), len(run.plan.sources)),
        "min_available_nodes": 1,  # the handshake has waited already
        "rejoin_timeout": patience,
        "checkpoint": checkpoint,
        "query_config": run.for_nodes(),
        "seed": settings.seed,
    }
    if (averaged := method.update.averaged(network)) is not None:
        options["averaged"] = averaged
    try:
        return method.strategy(**{**options, **method.options})
    except TypeError as error:
        raise SettingsError(
            f"The strategy of {settings.method} can't take its options: {error}"
        ) from error


def _stored_models(run: RunRecord, checkpoint: Path) -> dict[str, ArrayRecord]:
    """Check that a checkpoint is this run's. When serving, give the sources' models from it."""
    if not checkpoint.exists():
        return {}
    federation = load_checkpoint(checkpoint)
    run.check_owns(federation, checkpoint)
    return {
        name: federation.model_of(name)
        for name in (run.plan.sources if run.settings.from_run else ())
    }


def _announce_folders(settings: Settings, typed: Mapping[str, object], has_nodes: bool) -> None:
    usual = "simulated" if settings.dataset == "simulated" else "each receiver's own folder"
    FLOWER_LOG.info("Data: %s", settings.data_dir or usual)
    FLOWER_LOG.info("Writing to %s", settings.output_dir)
    folders = (str(typed[key]) for key in ("data-dir", "from-run") if typed.get(key))
    is_relative = any(not Path(folder).expanduser().is_absolute() for folder in folders)
    if is_relative and has_nodes and "wait-for" not in typed:
        FLOWER_LOG.warning(
            "Relative paths start at %s, where Flower's SuperLink was started. If you are "
            "elsewhere, give absolute ones.",
            Path.cwd(),
        )


def _announce(run: RunRecord, targets: int) -> None:
    plan = run.plan
    counts = len(plan.sources), targets, len(plan.classes)
    FLOWER_LOG.info("%d sources, %d targets, %d classes. Each is reading its captures", *counts)
    if not plan.features.use_phase and recipe_of(run.settings).name in (1, 2):
        FLOWER_LOG.warning(
            "Using amplitudes only: without phase there are no angles and no Doppler sign."
        )
