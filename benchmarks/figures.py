"""How the benchmarks write a figure."""

import pandas as pd

from psan_flwr.report.statistics import half_width


def interval(shares: pd.Series, sign: str = "") -> str:
    """Write a mean of shares in percent, with its 95% interval."""
    return f"{100 * shares.mean():{sign}.1f}±{half_width(100 * shares):.1f}".replace("±nan", "")


def means_by_seed(receivers: pd.DataFrame, role: str) -> pd.DataFrame:
    """Average a role's receivers: a row for each seed and a column for each method."""
    of_role = receivers[receivers["role"] == role]
    means = of_role.groupby(["seed", "method"])["accuracy"].mean().unstack()
    return means.reindex(columns=receivers["method"].unique())
