"""A whole run as the server sees it, on any Flower Grid. The server reads no data."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path

from flwr.app import ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from psan_flwr.algorithm.similar_clients import dissimilar_targets
from psan_flwr.app import protocol, run_folder
from psan_flwr.app.after_delivery import AfterDelivery
from psan_flwr.app.handshake import agree_on_run
from psan_flwr.app.old_checkpoints import STATEFUL_METHODS, upgraded
from psan_flwr.app.packing import PackingGrid
from psan_flwr.app.protocol import Hello
from psan_flwr.app.results import write_results
from psan_flwr.app.run_folder import RunRecord
from psan_flwr.app.settings import DEFAULTS, Settings, overrides_in, parse_settings
from psan_flwr.app.strategies import Watcher, build_strategy, statistics_of
from psan_flwr.app.tasks import recipe_of, task_of
from psan_flwr.app.unused_settings import warn_of_unused_settings
from psan_flwr.data.cache import own_cache
from psan_flwr.errors import FederationError, PSANError
from psan_flwr.federation.checkpoint import load_checkpoint
from psan_flwr.federation.messages import copied, listed
from psan_flwr.federation.roster import Roster
from psan_flwr.federation.state import Federation
from psan_flwr.log import FLOWER_LOG
from psan_flwr.methods.params import check_params, unpack_params
from psan_flwr.model.network import Network
from psan_flwr.report.files import SUMMARY, read_json
from psan_flwr.report.page import write_report
from psan_flwr.report.text import describe_results
from psan_flwr.seeds import seeded

_IN_PROCESS_SECONDS = 1.0  # nobody can come later, and every reply is there at once

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run under `flwr run`, and end with the table of receivers."""
    overrides = overrides_in(context.run_config, grid.run.override_config)
    try:
        folder = run_federation(grid, overrides)
        write_report(folder)
    except PSANError as error:
        FLOWER_LOG.error("%s", error)
        FLOWER_LOG.addFilter(_is_our_record)
        raise  # Flower records a run as failed only if it raises
    print(describe_results(folder))
    if read_json(folder / SUMMARY)["undelivered"] and "wait-for" in overrides:
        del overrides["wait-for"]
        command = run_folder.resuming_command({**overrides, "output-dir": str(folder)})
        print(f"Once they are back, this delivers the missing models:\n{command}")


def _is_our_record(record: logging.LogRecord) -> bool:
    """Drop the traceback and the exit code that Flower logs after our error message."""
    return record.levelno < logging.ERROR or "psan_flwr" in record.pathname


def run_federation(
    grid: Grid,
    overrides: Mapping[str, object],
    *,
    has_nodes: bool = True,
    warns_of_unused: bool = True,
    on_round: Watcher | None = None,
) -> Path:
    """Run the handshake, train or serve, and write the results. Return their folder.

    `overrides` holds the keys that the user set. Without `has_nodes`, the receivers are in this
    process.
    """
    started, overrides = time.monotonic(), unpack_params(overrides)
    settings = parse_settings(overrides)
    with run_folder.claimed(settings.output_dir) as folder, own_cache():
        earlier = run_folder.earlier_run(settings, overrides)
        settings = (earlier.settings if earlier else settings).changed({"output-dir": str(folder)})
        check_params(overrides, [settings.method], DEFAULTS)
        _announce_folders(settings, overrides, has_nodes)
        if warns_of_unused:
            warn_of_unused_settings(settings, overrides, [settings.method], has_nodes)
        timeout = settings.round_timeout if has_nodes else _IN_PROCESS_SECONDS
        patience = settings.connect_timeout if has_nodes else 0
        grid = PackingGrid(grid) if has_nodes else grid
        run, roster, grid, served = agree_on_run(grid, settings, earlier, timeout, patience)
        plan, task = run.plan, task_of(run)
        network = task.network
        checkpoint = Path(settings.from_run or folder) / run_folder.CHECKPOINT
        strategy = build_strategy(run, network, checkpoint, patience, on_round)
        strategy.stored = _stored(run, checkpoint, network, roster, grid, timeout)
        stored, was_source = strategy.stored, plan.sources if settings.from_run else ()
        voters = {n: stored.model_of(n) for n in was_source if stored and n in roster.answers}
        run_folder.save_run(run)
        _announce(run, len(served or plan.targets))

        ready = time.monotonic()
        if settings.from_run:
            result = strategy.serve(grid, served, timeout, run.for_nodes())
        else:
            initial = protocol.model_record(
                network.initial_weights(seeded("model", settings.seed)), network
            )
            train_config = run.for_nodes()
            train_config.update(run.params)
            train_config.update({run_folder.RUN_ID: run.id} if run.id else {})
            rounds = settings.num_server_rounds
            result = strategy.start(grid, initial, rounds, timeout, train_config, run.for_nodes())
        delivered = {n: m for n, m in result.models.items() if n not in result.undelivered}
        if not delivered:
            raise FederationError(f"No model was delivered.{listed(result.undelivered)}")

        roster.refresh(grid, timeout)
        # Under some baselines a target trains on its own labels, and needs no similar source.
        dissimilar = dissimilar_targets(result.vectors, plan.sources) & result.choices.keys()
        outcome = AfterDelivery(grid, roster, run, timeout).finish(
            delivered, voters, result.suspects, dissimilar
        )
        run = run.model_copy(update={"trained_on": tuple(sorted(outcome.trained_on))})
        run_folder.save_run(run)
        timings = {"handshake": ready - started, "federation": time.monotonic() - ready}
        expected = served or [*plan.sources, *plan.targets]
        write_results(run, task, result, outcome, roster, expected, timings)
    return folder


def _stored(
    run: RunRecord,
    checkpoint: Path,
    network: Network,
    roster: Roster[Hello],
    grid: Grid,
    timeout: float,
) -> Federation | None:
    """Read this run's checkpoint, if it has one, in today's format."""
    if not checkpoint.exists():
        return None
    federation = load_checkpoint(checkpoint)
    run.check_owns(federation, checkpoint)
    federation, states = upgraded(federation, run, network, statistics_of(network))
    if states and run.settings.resume:
        config = copied(run.for_nodes(), **{"server-round": federation.round})
        arrays = {name: {"arrays": state} for name, state in states.items()}
        if problems := roster.query(grid, timeout, protocol.RESTORE, arrays, config, bool)[1]:
            raise FederationError(f"Every source must take its state back.{listed(problems)}")
    elif run.settings.resume and run.method.local_update:
        _check_states(run, federation, roster, grid, timeout)
    return federation


def _check_states(
    run: RunRecord, federation: Federation, roster: Roster[Hello], grid: Grid, timeout: float
) -> None:
    """Refuse to resume if a receiver has lost the state of the last round that it trained in."""
    # Before format 4, a method without state left no file.
    if not federation.strategy_state.encoded and run.settings.method not in STATEFUL_METHODS:
        return
    last = {each.client: each.round for each in federation.history if each.stage == "train"}
    asked = {n: {"state": ConfigRecord({"round": last[n]})} for n in last.keys() & roster.answers}
    if problems := roster.query(grid, timeout, protocol.HAS_STATE, asked, run.for_nodes(), bool)[1]:
        raise FederationError(f"Can't resume without the method's state.{listed(problems)}")


def _announce_folders(settings: Settings, overrides: Mapping[str, object], has_nodes: bool) -> None:
    usual = "simulated" if settings.dataset == "simulated" else "each receiver's own folder"
    FLOWER_LOG.info("Data: %s", settings.data_dir or usual)
    FLOWER_LOG.info("Writing to %s", settings.output_dir)
    folders = (str(overrides[key]) for key in ("data-dir", "from-run") if overrides.get(key))
    is_relative = any(not Path(folder).expanduser().is_absolute() for folder in folders)
    if is_relative and has_nodes and "wait-for" not in overrides:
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
