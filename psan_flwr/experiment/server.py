"""A whole run as the server sees it, on any Flower Grid. The server reads no data."""

import time
from pathlib import Path

from flwr.app import Array, ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp

from psan_flwr.data.recording import DataError, seeded
from psan_flwr.experiment import run_folder
from psan_flwr.experiment.methods import build_strategy
from psan_flwr.experiment.plan import HANDSHAKE, Hello, Job, make_plan
from psan_flwr.experiment.results import write_results
from psan_flwr.experiment.settings import Settings, SettingsError, items, parse_settings
from psan_flwr.federation.messages import LOG, FederationError, listed
from psan_flwr.federation.roster import Roster
from psan_flwr.receiver.architecture import initial_weights
from psan_flwr.report.files import ResultsError
from psan_flwr.report.page import write_report
from psan_flwr.report.text import describe_results

USER_ERRORS = (SettingsError, DataError, FederationError, ResultsError)


app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run under `flwr run`, and end with the table of receivers."""
    try:
        folder = run_federation(grid, parse_settings(context.run_config))
    except USER_ERRORS as error:
        # Flower prints a traceback for whatever is raised; without the causes it stays short.
        raise FederationError(str(error)) from None
    write_report(folder)
    print(describe_results(folder))


def run_federation(grid: Grid, settings: Settings) -> Path:
    """Shake hands, train or serve, and write the results. Returns their folder."""
    started = time.monotonic()
    job = run_folder.resumed_job(settings)
    if settings.from_run:
        job = run_folder.serving_job(settings)
    roster = _shake_hands(grid, job.settings if job else settings, job)
    if job is None:
        job = Job(settings=settings, plan=make_plan(settings, roster.answers, roster.problems))
    names = _to_serve(job, roster) if settings.from_run else []

    folder = Path(settings.output_dir or run_folder.new_dated_folder())
    job = Job(settings=job.settings.changed({"output-dir": str(folder)}), plan=job.plan)
    settings, plan = job.settings, job.plan
    run_folder.save_job(job)
    LOG.info(
        "%d sources, %d targets, %d classes. Writing to %s",
        len(plan.sources),
        len(names or plan.targets),
        len(plan.classes),
        folder,
    )
    if not plan.features.use_phase:
        LOG.warning("Using amplitudes only: without phase there are no angles and no Doppler sign.")

    ready = time.monotonic()
    strategy = build_strategy(job, Path(settings.from_run or folder) / run_folder.CHECKPOINT)
    if settings.from_run:
        result = strategy.serve(grid, names, settings.round_timeout, job.record())
    else:
        weights = initial_weights(len(plan.classes), seeded("model", settings.seed))
        result = strategy.start(
            grid,
            ArrayRecord({"weights": Array(weights)}),  # one array travels faster than six
            settings.num_server_rounds,
            settings.round_timeout,
            train_config=job.record(),
            evaluate_config=job.record(),
        )
    timings = {"handshake": ready - started, "federation": time.monotonic() - ready}
    write_results(job, result, names or [*plan.sources, *plan.targets], roster.problems, timings)
    if not result.models.keys() - result.undelivered.keys():
        raise FederationError(f"No model was delivered.{listed(result.undelivered)}")
    return folder


def _shake_hands(grid: Grid, settings: Settings, known: Job | None) -> Roster[Hello]:
    """Hear from the receivers, waiting a limited time for those that are expected."""
    expected = set(items(settings.wait_for))
    if settings.from_run:  # no source has to be online
        expected = set(items(settings.targets)) or expected - set(
            known.plan.sources if known else ()
        )
    elif known and expected:
        expected &= {*known.plan.sources, *known.plan.targets}
    config = ConfigRecord({"settings": settings.model_dump_json().encode()})
    roster = Roster(HANDSHAKE, config, Hello.parse)

    def missing() -> set[str]:
        return expected - roster.answers.keys() - roster.problems.keys()

    roster.wait(
        grid,
        settings.round_timeout,
        settings.connect_timeout,
        lambda: roster.heard > 0 and not missing(),
    )
    for name in sorted(missing()):
        roster.problems[name] = f"did not connect within {settings.connect_timeout:g} s"
        LOG.warning("Left out: %s %s", name, roster.problems[name])
    if not roster.answers:
        raise FederationError(f"No receiver can take part.{listed(roster.problems)}")
    return roster


def _to_serve(job: Job, roster: Roster[Hello]) -> list[str]:
    names = items(job.settings.targets) or [n for n in roster.answers if n not in job.plan.sources]
    if not names:
        raise FederationError(f"No target is online.{listed(roster.problems)}")
    return names
