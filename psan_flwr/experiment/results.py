"""From the strategy's result to the files of a run."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psan_flwr import __version__
from psan_flwr.experiment.plan import Job
from psan_flwr.federation.result import PSANResult
from psan_flwr.receiver.model_file import Model, model_path, save_model
from psan_flwr.report.files import SUMMARY, write_json, write_table


def write_results(
    job: Job,
    result: PSANResult,
    expected: Iterable[str],
    left_out: Mapping[str, str],
    timings: Mapping[str, float],
) -> None:
    """Write the models, the tables and, last of all, the summary."""
    folder, plan = Path(job.settings.output_dir), job.plan
    for name, record in result.models.items():
        model = Model(name, plan.classes, plan.features, record["weights"].numpy())
        save_model(model, model_path(folder / "models", name))

    # Not the strategy's roles: under `local` it takes every receiver for a source.
    def role(name: str) -> str:
        return "source" if name in plan.sources else "target"

    final: dict[str, dict[str, Any]] = {name: {} for name in sorted({*expected, *result.models})}
    for report in result.history:
        if report.stage == "evaluate" and report.round == job.settings.num_server_rounds:
            final[report.client] = report.metrics
    receivers = pd.DataFrame(
        [
            (n, role(n), m.get("accuracy", np.nan), m.get("num-examples", 0))
            for n, m in final.items()
        ],
        columns=["receiver", "role", "accuracy", "test_examples"],
    )
    tables = {
        "receivers": receivers,
        "transfer": _long(result.transfer_weights, "target", "source", "weight"),
        "mixing": _long(result.mixing_weights, "source", "peer", "weight"),
        "mapping": pd.DataFrame(
            result.mapping,
            columns=["source", "peer", "semantic_distance", "model_distance", "predicted"],
        ),
        "history": _history(
            (r.round, r.stage, role(r.client), r.metrics.get("loss"), r.metrics.get("accuracy"))
            for r in result.history
        ),
        "confusion": _confusion(
            plan.classes, {n: m for n, m in final.items() if role(n) == "target"}
        ),
    }
    for name, table in tables.items():
        write_table(folder / f"{name}.csv", table)

    means = receivers.groupby("role")["accuracy"].mean().dropna()
    libraries = {name: version(name) for name in ("flwr", "torch", "numpy", "scipy", "csiread")}
    away = {name: "is offline" for name in final if name not in result.models}
    summary = {
        **job.model_dump(mode="json"),
        "versions": {"psan-flwr": __version__, **libraries},
        "timings": {stage: round(seconds, 2) for stage, seconds in timings.items()},
        "mean-accuracy": {name: means.get(name) for name in ("source", "target")},
        "choices": result.choices,
        "skipped-captures": {
            n: count
            for n, m in final.items()
            if (count := int(np.sum(m.get("skipped-captures", 0))))
        },
        "undelivered": {
            **away,
            **result.undelivered,
            **{n: c for n, c in left_out.items() if n not in result.models},
        },
    }
    write_json(folder / SUMMARY, summary)


def _long(weights: Mapping[str, Mapping[str, float]], *columns: str) -> pd.DataFrame:
    rows = [(row, column, w) for row, shares in weights.items() for column, w in shares.items()]
    return pd.DataFrame(rows, columns=list(columns))


def _history(replies: Iterable[tuple[object, ...]]) -> pd.DataFrame:
    """Average the receivers' replies by round, stage and role."""
    keys = ["round", "stage", "role"]
    table = pd.DataFrame(list(replies), columns=[*keys, "loss", "accuracy"])
    table = table.astype({"loss": float, "accuracy": float}).dropna(subset="loss")
    return table.groupby(keys, as_index=False).agg(
        loss=("loss", "mean"), accuracy=("accuracy", "mean"), receivers=("loss", "size")
    )


def _confusion(classes: tuple[str, ...], final: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    cells = [(label, predicted) for label in classes for predicted in classes]
    rows = [
        (name, *cell, count)
        for name, metrics in final.items()
        if np.shape(metrics.get("confusion", [])) == (len(cells),)
        for cell, count in zip(cells, metrics["confusion"], strict=True)
    ]
    return pd.DataFrame(rows, columns=["target", "label", "predicted_label", "count"])
