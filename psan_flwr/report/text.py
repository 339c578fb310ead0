"""Results as text for a terminal."""

from pathlib import Path

import pandas as pd

from psan_flwr.report.files import Results, load_results
from psan_flwr.report.statistics import method_table


def main_table(results: Results) -> pd.DataFrame:
    """Give a study's table of methods, or a run's table of receivers."""
    receivers = results.table("receivers")
    if results.is_study:
        return method_table(receivers)
    choices = results.runs[0].summary["choices"]
    return receivers[["receiver", "role"]].assign(
        accuracy=[f"{a:.1%}" if pd.notna(a) else "-" for a in receivers["accuracy"]],
        tested=receivers["test_examples"],
        model=[choices.get(name, "") for name in receivers["receiver"]],
    )


def remarks(results: Results) -> list[str]:
    """Give what belongs under the table: how to read it, and what went wrong."""
    if results.is_study:
        seeds = len({run.settings["seed"] for run in results.runs})
        return [f"Accuracy in %, as a mean over {seeds} seeds with its 95% interval."]
    summary = results.runs[0].summary
    means = {role: a for role, a in summary["mean-accuracy"].items() if a is not None}
    return [
        *(f"Mean accuracy of the {role}s: {accuracy:.1%}" for role, accuracy in means.items()),
        *(
            f"Unreadable captures skipped at {n}: {c}"
            for n, c in summary["skipped-captures"].items()
        ),
        *(f"No model delivered: {name} {cause}" for name, cause in summary["undelivered"].items()),
    ]


def describe_results(folder: Path) -> str:
    """Give the text that a run or a study ends with."""
    results = load_results(folder)
    table = main_table(results).to_string(index=False)
    return "\n".join(["", table, "", *remarks(results), f"Results: {folder.absolute()}"])
