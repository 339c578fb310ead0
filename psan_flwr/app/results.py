"""Writing a run's models, tables and summary."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.app import ArrayRecord

from psan_flwr import __version__
from psan_flwr.algorithm.distances import distances_from
from psan_flwr.app import protocol
from psan_flwr.app.after_delivery import Outcome
from psan_flwr.app.protocol import Hello, Job, Review
from psan_flwr.federation.result import PSANResult
from psan_flwr.federation.roster import Roster
from psan_flwr.methods.registry import label_of
from psan_flwr.model.model_file import model_path
from psan_flwr.receiver.task import Task
from psan_flwr.recipes.scale import Scale
from psan_flwr.report.files import COLUMNS, SUMMARY, write_json, write_table
from psan_flwr.text import as_cell

Row = tuple[object, ...]


def write_results(
    job: Job,
    task: Task,
    result: PSANResult,
    outcome: Outcome,
    roster: Roster[Hello],
    expected: Iterable[str],
    timings: Mapping[str, float],
) -> None:
    """Write the models, the tables and, last of all, the summary."""
    folder, plan = Path(job.settings.output_dir), job.plan
    for name, cause in result.suspects.items():
        outcome.note(name, f"{cause}. No other model draws on it")
    _write_models(
        folder / "models",
        task,
        result.models,
        outcome,
        roster.answers,
        bool(job.method.personalise),
    )

    # Not the strategy's roles, which under some baselines differ from the plan's.
    sources, names = set(plan.sources), sorted({*expected, *result.models})
    roles = {name: "source" if name in sources else "target" for name in names}
    reviews, targets = outcome.reviews, [name for name in names if name not in sources]
    transfer = {name: w for name, w in result.transfer_weights.items() if name not in sources}
    rows: dict[str, Iterable[Row]] = {
        "receivers": [(name, roles[name], *_figures(name, outcome)) for name in names],
        "transfer": _long(transfer),
        "mixing": _long(result.mixing_weights),
        "mapping": result.mapping if job.method.learners == "sources" else [],
        "history": _history(result, reviews, roles, job.settings.num_server_rounds),
        "confusion": _confusion(plan.classes, {n: reviews[n] for n in targets if n in reviews}),
        "distances": _distances(job, result, targets),
    }
    tables = {name: pd.DataFrame(list(each), columns=COLUMNS[name]) for name, each in rows.items()}
    tables["history"] = tables["history"].join(_own_metrics(result, roles))
    for name, table in tables.items():
        write_table(folder / f"{name}.csv", table)

    means = tables["receivers"].groupby("role")["accuracy"].mean().dropna()
    libraries = {name: version(name) for name in ("flwr", "torch", "numpy", "scipy")}
    without_model = {name: "is offline" for name in names if name not in result.models}
    left_out = {name: why for name, why in roster.problems.items() if name not in result.models}
    summary = {
        **job.model_dump(mode="json", include={"settings", "plan"}),
        "method-name": label_of(job.settings.method),
        "params": job.params,
        "privacy": result.privacy,
        "versions": {"psan-flwr": __version__, **libraries},
        "timings": {stage: round(seconds, 2) for stage, seconds in timings.items()},
        "mean-accuracy": {name: means.get(name) for name in ("source", "target")},
        "bytes": {
            "to-receivers": sum(report.bytes_to for report in result.history),
            "from-receivers": sum(report.bytes_from for report in result.history),
        },
        "targets-use-labels": job.method.learners == "everyone"
        or bool(job.settings.switched_on("target-labels")),
        "split": job.settings.rule(job.division).kind,
        "shares-room": _shares_room(roster.answers, sources),
        "context-width": result.context_width,
        "suspects": sorted(result.suspects),
        "choices": {name: choice for name, choice in result.choices.items() if name not in sources},
        "taught-by": outcome.teachers,
        "skipped-captures": {name: r.skipped for name, r in reviews.items() if r.skipped},
        "undelivered": without_model | result.left_out | result.undelivered | left_out,
        "notes": outcome.notes,
    }
    write_json(folder / SUMMARY, summary)


def _write_models(
    folder: Path,
    task: Task,
    models: Mapping[str, ArrayRecord],
    outcome: Outcome,
    hellos: Mapping[str, Hello],
    is_personal: bool,
) -> None:
    for name, record in {**models, **outcome.models}.items():
        path, review, hello = model_path(folder, name), outcome.reviews.get(name), hellos.get(name)
        if path.exists() and not (hello and hello.keeps_apart):
            continue  # the receiver has saved it here itself
        if is_personal and hello:
            outcome.note(name, "has a personal model, of which the server has no copy")
        elif review or not task.selection.recipe.has_scale:
            weights = protocol.weights_in(record, task.network)
            scale = review.scale if review else Scale()
            model = task.model(name, weights, hello.radio if hello else None, scale)
            replace(model, trained_on=outcome.trained_on).save(path)
        else:
            outcome.note(name, "never sent its scale, so the server has no copy of its model")


def _shares_room(hellos: Mapping[str, Hello], sources: set[str]) -> bool | None:
    """Return whether any target has a source in its room, if the data says where they are."""
    theirs = {hello.place.room for name, hello in hellos.items() if name in sources}
    rooms = {hello.place.room for name, hello in hellos.items() if name not in sources}
    return bool(rooms & theirs) if all(rooms | theirs) and rooms and theirs else None


def _figures(name: str, outcome: Outcome) -> Row:
    review, doubt = outcome.reviews.get(name), " and ".join(outcome.doubts.get(name, ()))
    if review is None or review.score is None or not review.is_measured:
        count = review.score.count if review and review.score else 0
        return np.nan, count, np.nan, np.nan, doubt, np.nan
    score, room = review.score, np.nan if review.room_accuracy is None else review.room_accuracy
    return score.accuracy, score.count, score.balanced_accuracy, room, doubt, score.macro_f1


def _long(weights: Mapping[str, Mapping[str, float]]) -> list[Row]:
    return [(row, column, w) for row, shares in weights.items() for column, w in shares.items()]


def _history(
    result: PSANResult, reviews: Mapping[str, Review], roles: Mapping[str, str], last: int
) -> Iterable[Row]:
    """List each receiver's replies. The last evaluation is of the final models."""
    final = {name: review.score for name, review in reviews.items() if review.is_measured}
    for report in result.history:
        figures = report.metrics.get("loss"), report.metrics.get("accuracy")
        score = final.get(report.client)
        if score and (report.round, report.stage) == (last, "evaluate"):
            figures = score.loss, score.accuracy
        if report.client in roles:
            who = roles[report.client], report.client
            yield report.round, report.stage, *who, *figures, report.bytes_to, report.bytes_from


def _own_metrics(result: PSANResult, roles: Mapping[str, str]) -> pd.DataFrame:
    """Return the metrics that a method adds, in the rows of `_history`."""
    table = pd.DataFrame([each.metrics for each in result.history if each.client in roles])
    table = table.drop(columns=["loss", "accuracy", "num-examples"], errors="ignore")
    return table.rename(columns=lambda n: as_cell(f"metric_{n}" if n in COLUMNS["history"] else n))


def _confusion(classes: tuple[str, ...], reviews: Mapping[str, Review]) -> Iterable[Row]:
    for name, review in reviews.items():
        for label, counts in zip(
            classes, review.score.confusion if review.score else [], strict=False
        ):
            for predicted, count in zip(classes, counts, strict=False):
                yield name, label, predicted, count


def _distances(job: Job, result: PSANResult, targets: list[str]) -> Iterable[Row]:
    vectors = result.vectors
    sources = [name for name in job.plan.sources if name in vectors]
    if not sources:
        return
    distances_to = distances_from(np.array([vectors[n] for n in sources]), job.settings.distance)
    for target in filter(vectors.__contains__, targets):
        for source, distance in zip(sources, distances_to(vectors[target]).tolist(), strict=True):
            yield target, source, distance
