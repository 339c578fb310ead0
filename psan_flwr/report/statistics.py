"""Means with intervals, paired differences, and whether semantics predict anything."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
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
    "sources F1": ("source", "macro_f1"),
    "targets F1": ("target", "macro_f1"),
    "targets by class": ("target", "balanced_accuracy"),
    "room": ("target", "room_accuracy"),
}


def half_width(values: "pd.Series[float]") -> float:
    """Return half of the 95% t-interval of a mean of percentages, or NaN with too few values."""
    values = values.dropna()
    if len(values) < _FEWEST_SEEDS:
        return math.nan
    half = float(stats.t.ppf(0.975, len(values) - 1) * values.sem())
    return half if half <= _WIDEST else math.nan


def _written(mean: float, half: float, sign: str) -> str:
    if math.isnan(mean):
        return "-"
    return f"{mean:{sign}.1f}" + ("" if math.isnan(half) else f" ± {half:.1f}")


def check_against(against: str | None, methods: Collection[str]) -> None:
    """Refuse to take differences from a method that is not there."""
    if against and against not in methods:
        raise SettingsError(f"Can't compare against {against}: the study has {', '.join(methods)}.")


def summary(
    receivers: pd.DataFrame,
    against: str | None = None,
    varied: Sequence[str] = (),
    failures: Sequence[Mapping[str, object]] = (),
) -> pd.DataFrame:
    """Return each method's means in percent, and its differences seed by seed.

    Differences are from `against`, and from the first value of each `varied` key. After each
    column comes one, ending in ±, with the half-width of its 95% interval. After a difference also
    comes the p of a paired t-test, with Holm's correction over that column. If there are
    `failures`, the column `failed` counts them.
    """
    check_against(against, [*receivers["method"].unique(), *(str(f["method"]) for f in failures)])
    keys = [*varied, "method"]
    seeds = receivers.groupby(keys, sort=False)["seed"].nunique().rename("seeds")
    rows = seeds.reset_index()
    if failures:
        failed = pd.DataFrame(list(failures)).groupby(keys, sort=False).size().rename("failed")
        rows = pd.concat([seeds, failed], axis=1).fillna(0).astype(int).reset_index()
    table = rows.rename(columns={key: title_of(key) for key in varied})
    cells = list(rows[keys].itertuples(index=False, name=None))
    references = {"method": against or "fedavg"} | {key: rows[key].iloc[0] for key in varied}
    for name, (role, column) in _MEASURES.items():
        if column != "accuracy" and not (column in receivers and receivers[column].notna().any()):
            continue
        means = 100 * receivers[receivers["role"] == role].groupby([*keys, "seed"])[column].mean()
        by_seed = {cell: pd.Series(dtype=float) for cell in cells}
        for *cell, seed, mean in means.reset_index().itertuples(index=False, name=None):
            by_seed[tuple(cell)][seed] = mean
        _add_means(table, name, list(by_seed.values()))
        for key, reference in references.items() if column == "accuracy" else ():
            if reference in set(rows[key]):
                title = f"{name} - {reference if key == 'method' else f'{key}={reference}'}"
                _add_differences(table, title, by_seed, keys.index(key), reference)
    return table


def by_receiver(receivers: pd.DataFrame, varied: Sequence[str] = ()) -> pd.DataFrame:
    """Return each receiver's mean accuracy in percent under each method, with its interval."""
    keys = [receivers[key] for key in (*varied, "method", "role", "receiver")]
    accuracies = (100 * receivers["accuracy"]).groupby(keys, sort=False)
    columns = {"seeds": accuracies.count(), "accuracy": accuracies.mean()}
    return pd.DataFrame(columns | {"accuracy ±": accuracies.agg(half_width)}).reset_index()


def title_of(key: str) -> str:
    """Return a varied key's column in a summary, where `targets` is an accuracy."""
    return f"{key}=" if key in _MEASURES else key


def _add_means(table: pd.DataFrame, name: str, rows: list["pd.Series[float]"]) -> None:
    table[name] = [values.mean() for values in rows]
    table[f"{name} ±"] = list(map(half_width, rows))


def _add_differences(
    table: pd.DataFrame,
    name: str,
    by_seed: dict[tuple[object, ...], "pd.Series[float]"],
    place: int,
    reference: object,
) -> None:
    """Compare each row with the one that has `reference` at `place` among its keys."""
    differences = []
    for cell, values in by_seed.items():
        other = (*cell[:place], reference, *cell[place + 1 :])
        is_pair = other != cell and other in by_seed
        differences.append((values - by_seed[other]).dropna() if is_pair else values.iloc[:0])
    _add_means(table, name, differences)
    table[f"{name} p"] = holm(np.array(list(map(_paired_p, differences))))


def _paired_p(differences: "pd.Series[float]") -> float:
    if len(differences) < _FEWEST_SEEDS:
        return math.nan
    if differences.std() < 1e-9:  # where t is not defined
        return 1.0 if abs(differences.mean()) < 1e-9 else math.nan
    return float(stats.ttest_1samp(differences, 0).pvalue)


def holm(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Correct p-values for being several, by Holm's steps. NaN stands for no test."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    corrected = np.full(len(p_values), np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)


def method_table(
    receivers: pd.DataFrame,
    against: str | None = None,
    varied: Sequence[str] = (),
    failures: Sequence[Mapping[str, object]] = (),
) -> pd.DataFrame:
    """Return `summary` as text."""
    numbers = summary(receivers, against, varied, failures)
    table = numbers[[*map(title_of, varied), "method"]].astype(str)
    for name in numbers.columns:
        if f"{name} ±" in numbers:
            figures = numbers.reindex(columns=[name, f"{name} ±", f"{name} p"]).to_numpy()
            sign = "+" * (" - " in name)
            table[name] = [_written(mean, half, sign) + _written_p(p) for mean, half, p in figures]
    if failures:
        counts = zip(numbers["failed"], numbers["seeds"] + numbers["failed"], strict=True)
        table["failed"] = [f"{failed} of {seeds} seeds" * bool(failed) for failed, seeds in counts]
    return table


def _written_p(p: float) -> str:
    return "" if math.isnan(p) else " (p<0.001)" if p < 0.001 else f" (p={p:.3f})"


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
    observed = np.mean(semantic * model)
    square = squareform(semantic)
    rng = np.random.default_rng(0)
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
        f"The semantics predict model distances no better than chance here ({evidence}). "
        "Expect a target's model to be no better than the sources' average."
    )
