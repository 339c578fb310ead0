"""The report's figures. Each is drawn from tables, without pyplot's global state."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from psan_flwr.errors import SettingsError
from psan_flwr.report.statistics import half_width
from psan_flwr.storage import write_file

_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # Okabe and Ito's colours, which colour-blind readers can tell apart.
    "axes.prop_cycle": "cycler(color=['#0072B2', '#E69F00', '#009E73', '#CC79A7', '#56B4E9', "
    "'#D55E00', '#000000', '#999999'])",
}
_MOST_TICKS, _LONGEST_TICK = 40, 30
_MOST_BARS = 4  # methods side by side
_MOST_FIGURES = 24  # columns of a heat map that still have room for their numbers
_MARKERS = "os^vDPX*<>"
_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")


def render(draw: Callable[[], Figure], formats: Sequence[str]) -> list[bytes]:
    """Draw a figure in the report's style, in formats such as "png" and "pdf"."""
    images = [io.BytesIO() for _ in formats]
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = draw()
        for image, kind in zip(images, formats, strict=True):
            figure.savefig(image, format=kind, dpi=120)
            figure.set_layout_engine("none")  # the first layout serves all formats
    return [image.getvalue() for image in images]


def save(draw: Callable[[], Figure], path: Path) -> None:
    """Write a figure in the format that the file's ending names."""
    write_file(path, render(draw, [format_of(path)])[0])


def format_of(path: Path) -> str:
    """Return the format that a plot's name asks for."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise SettingsError(f"A plot's name must end in .{', .'.join(_FORMATS)}, unlike {path}.")
    return kind


def panels_for(
    count: int, width: float, height: float, stacked: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `count` panels in a row or, if `stacked`, in a column."""
    figure = Figure((width, height))
    grid = figure.subplots(*((count, 1) if stacked else (1, count)), squeeze=False)
    return figure, list(grid.flat)


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    places = range(0, len(names), -(-len(names) // _MOST_TICKS))
    return places, [_short(names[place]) for place in places]


def _short(name: str) -> str:
    """Cut a long name in its middle, since such names tend to differ at their ends."""
    half = _LONGEST_TICK // 2
    return name if len(name) <= _LONGEST_TICK else f"{name[: half - 1]}…{name[-half:]}"


def accuracy_by_method(summary: pd.DataFrame, varied: Sequence[str]) -> Figure:
    """Each method's mean with its 95% interval, in a row of its own, by the `varied` keys."""
    roles = [role for role in ("targets", "sources") if summary[role].notna().any()]
    methods = list(summary["method"].unique())
    names = (
        summary[list(varied)]
        .astype(str)
        .apply(
            lambda row: ", ".join(f"{key}={_short(value)}" for key, value in row.items()), axis=1
        )
        if varied
        else pd.Series("", summary.index)
    )
    cells = list(summary.groupby(names, sort=False))
    height = 1.2 + len(methods) * (0.16 + 0.12 * len(cells)) + 0.1 * len(cells)
    figure, panels = panels_for(len(roles), 10, height)
    for axes, role in zip(panels, roles, strict=True):
        for index, (name, rows) in enumerate(cells):
            places = rows["method"].map(methods.index) + 0.8 * (index + 0.5) / len(cells) - 0.4
            marker = _MARKERS[index % len(_MARKERS)]
            axes.errorbar(
                rows[role], places, xerr=rows[f"{role} ±"], fmt=marker, capsize=2, label=name
            )
        axes.set_yticks(range(len(methods)), map(_short, methods))
        axes.set_yticks(np.arange(len(methods)) + 0.5, minor=True)
        axes.set(
            title=role.capitalize(), xlabel="mean accuracy (%)", ylim=(len(methods) - 0.5, -0.5)
        )
        axes.set_xlim(0, 100)  # a narrower axis would make noise look like a difference
        axes.tick_params(which="both", left=False, labelleft=axes is panels[0])
        axes.grid(axis="x", alpha=0.3)
        axes.grid(axis="y", which="minor", alpha=0.3)
    if varied:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def accuracy_by_receiver(receivers: pd.DataFrame) -> Figure:
    """Each receiver under each method, as a source and as a target (the paper's Fig. 2).

    A few methods get bars, and more a table of colours.
    """
    methods = list(receivers["method"].unique())
    roles, has_bars = list(receivers.groupby("role")), len(methods) <= _MOST_BARS
    height = 2.7 if has_bars else 1.4 + 0.32 * len(methods)
    figure, panels = panels_for(len(roles), 10, 0.4 + height * len(roles), stacked=True)
    for axes, (role, rows) in zip(panels, roles, strict=True):
        by_run = (100 * rows["accuracy"]).groupby([rows["receiver"], rows["method"]])
        means = by_run.mean().unstack().reindex(columns=methods)
        errors = by_run.agg(half_width).unstack().reindex(columns=methods)
        if not has_bars:
            _heat_map(axes, means.T, f"As a {role!s}", "accuracy (%)", True, errors.T.to_numpy())
            continue
        width = 0.8 / len(methods)
        for index, method in enumerate(methods):
            places = np.arange(len(means)) + (index + 0.5) * width - 0.4
            axes.bar(places, means[method], width, label=_short(method), zorder=2)
            axes.errorbar(places, means[method], errors[method], fmt="none", color="0.2", lw=0.6)
        axes.set_xticks(*_ticks(list(means.index)), rotation=35, ha="right")
        axes.set(title=f"As a {role!s}", xlabel="receiver", ylabel="accuracy (%)", ylim=(0, 100))
        axes.grid(axis="y", alpha=0.3)
    if has_bars:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def accuracy_by_round(history: pd.DataFrame) -> Figure:
    """Each method's mean accuracy by round, in a band of its 95% interval (the paper's Fig. 3)."""
    methods = list(history["method"].unique())
    roles = list(history.groupby("role"))
    figure, panels = panels_for(len(roles), 10, 4 + 0.06 * len(methods))
    for axes, (role, rows) in zip(panels, roles, strict=True):
        for method, of_method in rows.groupby("method", sort=False):
            by_round = (100 * of_method["accuracy"]).groupby(of_method["round"])
            means, errors = by_round.mean(), by_round.agg(half_width)
            place = methods.index(method)
            colour, line = f"C{place}", ("-", "--", ":")[place // 8 % 3]  # eight colours
            axes.plot(means, line, color=colour, label=_short(str(method)))
            if len(methods) <= _MOST_BARS:
                band = means - errors, means + errors
                axes.fill_between(means.index, *band, color=colour, alpha=0.15, linewidth=0)
        axes.set(title=f"{role!s}s".capitalize(), xlabel="round", ylabel="mean accuracy (%)")
        axes.set_ylim(0, 100)
        axes.grid(alpha=0.3)
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in reversed(panels))
    lines = {label: line for pair in pairs for line, label in pair}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4)
    return figure


def feature_map(features: pd.DataFrame) -> Figure:
    """Captures as points, by gesture and by receiver (the paper's Fig. 1)."""
    views = list(features.groupby("view"))
    figure, panels = panels_for(len(views), 10, 4)
    for axes, (view, rows) in zip(panels, views, strict=True):
        varying, fixed = ("label", "receiver") if view == "gestures" else ("receiver", "label")
        groups = list(rows.groupby(varying))[:10]
        handles = [
            axes.scatter(group["x"], group["y"], s=18, marker=marker)
            for (_, group), marker in zip(groups, _MARKERS, strict=False)
        ]
        axes.legend(
            handles, _ticks([str(n) for n, _ in groups])[1], loc="upper left", bbox_to_anchor=(1, 1)
        )
        axes.set(title=f"By {str(view)[:-1]}: {rows[fixed].iloc[0]}", xticks=[], yticks=[])
        axes.set(xlabel="first principal component", ylabel="second principal component")
    return figure


def mapping(pairs: pd.DataFrame, distance: str, correlation: float) -> Figure:
    """G through the pairs of sources that it was fitted to."""
    pairs = pairs.sort_values("semantic_distance")
    figure, (axes,) = panels_for(1, 6, 3.8)
    axes.scatter(pairs["semantic_distance"], pairs["model_distance"], s=14, label="pair of sources")
    axes.plot(pairs["semantic_distance"], pairs["predicted"], color="C1", linewidth=2, label="G")
    axes.set(xlabel=f"semantic distance S ({distance})", ylabel="model distance M", ylim=(0, None))
    axes.set_title(f"Rank correlation {correlation:.2f}")
    axes.legend()
    return figure


def _heat_map(
    axes: Axes,
    table: pd.DataFrame,
    title: str,
    unit: str,
    has_figures: bool = False,
    intervals: NDArray[np.float64] | None = None,
) -> None:
    image = axes.imshow(
        table, cmap="Blues", vmin=0, vmax=100 if has_figures else None, aspect="auto"
    )
    axes.set_xticks(*_ticks(list(table.columns)), rotation=45, ha="right")
    axes.set_yticks(*_ticks(list(table.index)))
    axes.set(title=title, xlabel=str(table.columns.name).replace("_", " "), ylabel=table.index.name)
    axes.figure.colorbar(image, ax=axes, label=unit)
    for (row, column), value in np.ndenumerate(table.to_numpy()):
        if has_figures and table.shape[1] <= _MOST_FIGURES and not np.isnan(value):
            half = np.nan if intervals is None else intervals[row, column]
            text = f"{value:.0f}" + ("" if np.isnan(half) else f"\n±{half:.0f}")
            style = {
                "color": "white" if value > 60 else "black",
                "size": 9 if np.isnan(half) else 7,
            }
            axes.text(column, row, text, style, ha="center", va="center")


def weights(mixing: pd.DataFrame, transfer: pd.DataFrame) -> Figure:
    """Heat maps of eq. 14 without the self-weights, and of eq. 15."""
    peers = mixing[mixing["source"] != mixing["peer"]]
    maps = [
        (table.pivot_table("weight", row, column), title)
        for table, row, column, title in (
            (peers, "source", "peer", "Mixing (eq. 14)"),
            (transfer, "target", "source", "Transfer (eq. 15)"),
        )
        if len(table)
    ]
    figure, panels = panels_for(len(maps), 5 * len(maps), 4.2)
    for axes, (table, title) in zip(panels, maps, strict=True):
        _heat_map(axes, table, title, "weight")
    return figure


def distances(pairs: pd.DataFrame, distance: str) -> Figure:
    """A heat map of each target's semantic distance to each source."""
    figure, (axes,) = panels_for(1, 7, 4.2)
    table = pairs.pivot_table("distance", "target", "source")
    _heat_map(axes, table, "Distance S", f"{distance} distance")
    return figure


def confusion(counts: pd.DataFrame) -> Figure:
    """What the targets took each gesture for."""
    table = counts.pivot_table("count", "label", "predicted_label", aggfunc="sum")
    shares = 100 * table.div(table.sum(axis=1), axis=0)
    side = np.clip(0.35 * len(shares), 3.5, 9)
    figure, (axes,) = panels_for(1, side + 3, side + 1.5)
    _heat_map(axes, shares, "All targets together", "% of the row", has_figures=True)
    return figure
