"""Means with intervals, paired differences, and whether semantics predict anything."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import squareform

from psan_flwr.errors import SettingsError

ENOUGH_SEEDS = 5
_FEWEST_SEEDS = 3  # for an interval: that of two is 13 standard errors wide
_WIDEST = 50  # points either way: a wider interval says nothing
_PERMUTATIONS = 499

# A summary's column, and the role and the column of receivers.csv that it averages.
_MEASURES = {
    "sources": ("source", "accuracy"),
    "targets": ("target", "accuracy"),
    "targets by class": ("target", "balanced_accuracy"),
    "room": ("target", "room_accuracy"),
}


def half_width(values: "pd.Series[float]") -> float:
    """Give half the 95% interval of the mean of percentages, by Student's t, or NaN if too few."""
    values = values.dropna()
    if len(values) < _FEWEST_SEEDS:
        return math.nan
    half = float(stats.t.ppf(0.975, len(values) - 1) * values.sem())
    return half if half <= _WIDEST else math.nan


def interval(values: "pd.Series[float]", sign: str = "") -> str:
    """Write a mean of shares in percent, with its 95% interval."""
    return _written(100 * values.mean(), half_width(100 * values), sign)


def _written(mean: float, half: float, sign: str) -> str:
    if math.isnan(mean):
        return "-"
    return f"{mean:{sign}.1f}" + ("" if math.isnan(half) else f" ± {half:.1f}")


def means_by_seed(receivers: pd.DataFrame, role: str, column: str = "accuracy") -> pd.DataFrame:
    """Average a role's receivers: a row for each seed and a column for each method.

    Receivers of one seed share models and performances, so the seed is the unit of evidence.
    """
    of_role = receivers[receivers["role"] == role]
    means = of_role.groupby(["seed", "method"])[column].mean().unstack()
    return means.reindex(columns=receivers["method"].unique())


def check_against(against: str | None, methods: Collection[str]) -> None:
    """Refuse to take differences from a method that is not there."""
    if against and against not in methods:
        raise SettingsError(f"Can't compare against {against}: the study has {', '.join(methods)}.")


def summary(
    receivers: pd.DataFrame, against: str | None = None, varied: str | None = None
) -> pd.DataFrame:
    """Give each method's means in percent, and its differences from `against` seed by seed.

    After each column comes one, ending in ±, with the half-width of its 95% interval.
    """
    check_against(against, list(receivers["method"].unique()))
    against, rows = against or "fedavg", []
    for value, part in receivers.groupby(varied, sort=False) if varied else [(None, receivers)]:
        figures = {}
        for name, (role, column) in _MEASURES.items():
            if column == "accuracy" or (column in receivers and receivers[column].notna().any()):
                figures[name] = 100 * means_by_seed(part, role, column)
                if column == "accuracy" and against in figures[name]:
                    differences = figures[name].sub(figures[name][against], axis=0)
                    figures[f"{name} - {against}"] = differences.assign(**{against: math.nan})
        for method, runs in part.groupby("method", sort=False):
            row: dict[str, object] = {varied: value} if varied else {}
            row |= {"method": method, "seeds": runs["seed"].nunique()}
            for name, by_seed in figures.items():
                row |= {name: by_seed[method].mean(), f"{name} ±": half_width(by_seed[method])}
            rows.append(row)
    return pd.DataFrame(rows)


def method_table(
    receivers: pd.DataFrame, against: str | None = None, varied: str | None = None
) -> pd.DataFrame:
    """Give `summary` as text."""
    numbers = summary(receivers, against, varied)
    table = numbers[[*filter(None, [varied]), "method"]].astype(str)
    for name in numbers.columns:
        if f"{name} ±" in numbers:
            pairs = zip(numbers[name], numbers[f"{name} ±"], strict=True)
            table[name] = [_written(mean, half, "+" * (" - " in name)) for mean, half in pairs]
    return table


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
