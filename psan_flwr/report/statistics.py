"""Means with intervals, paired differences, and whether semantics predict anything."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import squareform

_PERMUTATIONS = 499


def interval(values: "pd.Series[float]", sign: str = "") -> str:
    """Write a mean of shares in percent, with its 95% interval by Student's t."""
    values = 100 * values.dropna()
    if values.empty:
        return "-"
    mean = f"{values.mean():{sign}.1f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():.1f}"


def means_by_seed(receivers: pd.DataFrame, role: str) -> pd.DataFrame:
    """Average a role's receivers: a row for each seed and a column for each method.

    Receivers of one seed share models and performances, so the seed is the unit of evidence.
    """
    of_role = receivers[receivers["role"] == role]
    means = of_role.groupby(["seed", "method"])["accuracy"].mean().unstack()
    return means.reindex(columns=receivers["method"].unique())


def method_table(receivers: pd.DataFrame) -> pd.DataFrame:
    """Give each method's accuracy in percent, and its difference from FedAvg seed by seed."""
    columns = {"method": list(receivers["method"].unique())}
    for role in ("source", "target"):
        means = means_by_seed(receivers, role)
        columns[f"{role}s"] = [interval(means[method]) for method in means]
        if "fedavg" in means:
            columns[f"{role}s - fedavg"] = [
                "" if method == "fedavg" else interval(means[method] - means["fedavg"], "+")
                for method in means
            ]
    return pd.DataFrame(columns)


@dataclass(frozen=True)
class Agreement:
    """How well semantic distances rank model distances."""

    correlation: float
    """Spearman's."""
    chance: float
    """How often sources with their names shuffled do as well (Mantel's test)."""


def agreement(mapping: pd.DataFrame) -> Agreement:
    """Measure it from a run's `mapping.csv`. Pairs share sources, so whole sources are shuffled."""
    semantic, model = stats.rankdata(mapping[["semantic_distance", "model_distance"]].T, axis=1)
    if semantic.std() == 0 or model.std() == 0:
        return Agreement(0.0, 1.0)
    semantic, model = stats.zscore(semantic), stats.zscore(model)
    observed, square, rng = (
        np.mean(semantic * model),
        squareform(semantic),
        np.random.default_rng(0),
    )
    as_good = 0
    for _ in range(_PERMUTATIONS):
        order = rng.permutation(len(square))
        as_good += (
            np.mean(squareform(square[order][:, order], checks=False) * model) >= observed - 1e-12
        )
    return Agreement(float(observed), (1 + as_good) / (1 + _PERMUTATIONS))


def verdict(agreements: list[Agreement]) -> str:
    """Say in plain words whether the semantics predict which models are alike."""
    correlation = np.mean([each.correlation for each in agreements])
    clear = sum(each.chance <= 0.05 for each in agreements)
    evidence = f"rank correlation {correlation:.2f}, " + (
        f"p = {agreements[0].chance:.3f}"
        if len(agreements) == 1
        else f"beyond chance in {clear} of {len(agreements)} seeds"
    )
    if 2 * clear > len(agreements):
        return f"Sources with similar semantics have similar models here ({evidence})."
    return (
        f"The semantics predict nothing here that chance would not ({evidence}). "
        "Expect a target's model to be no better than the sources' average."
    )
