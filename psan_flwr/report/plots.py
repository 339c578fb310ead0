"""The report's figures. Each is drawn from tables, without pyplot's global state."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
_MOST_TICKS, _LONGEST_TICK = 40, 24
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
    """Give the format that a plot's name asks for."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise SettingsError(f"A plot's name must end in .{', .'.join(_FORMATS)}, unlike {path}.")
    return kind


def panels_for(
    count: int, width: float, height: float, stacked: bool = False
) -> tuple[Figure, list[Axes]]:
    """Give a figure of `count` panels in a row or, if `stacked`, in a column."""
    figure = Figure((width, height))
    grid = figure.subplots(*((count, 1) if stacked else (1, count)), squeeze=False)
    return figure, list(grid.flat)


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    places = range(0, len(names), -(-len(names) // _MOST_TICKS))
    cut = _LONGEST_TICK
    return places, [names[i] if len(names[i]) <= cut else names[i][: cut - 1] + "…" for i in places]


def accuracy_by_method(summary: pd.DataFrame, varied: str | None) -> Figure:
    """Each method's mean with its 95% interval, and by the value of a `varied` key."""
    roles = [role for role in ("targets", "sources") if summary[role].notna().any()]
    methods = list(summary["method"].unique())
    figure, panels = panels_for(len(roles), 10, 3.6 if varied else 1.2 + 0.28 * len(methods))
    for axes, role in zip(panels, roles, strict=True):
        axes.set_title(role.capitalize())
        axes.grid(alpha=0.3)
        if not varied:
            axes.errorbar(summary[role], methods, xerr=summary[f"{role} ±"], fmt="o", capsize=3)
            axes.set(xlabel="mean accuracy (%)", ylim=(len(methods) - 0.5, -0.5))
            continue
        values = list(summary[varied].unique())
        for index, (method, rows) in enumerate(summary.groupby("method", sort=False)):
            places = rows[varied].map(values.index) + 0.03 * (index - (len(methods) - 1) / 2)
            axes.errorbar(places, rows[role], rows[f"{role} ±"], fmt="-o", capsize=3, label=method)
        axes.set_xticks(*_ticks(list(map(str, values))))
        axes.set(xlabel=varied, ylabel="mean accuracy (%)")
        axes.legend()
    return figure


def accuracy_by_receiver(receivers: pd.DataFrame) -> Figure:
    """Bars for each receiver and method, as a source and as a target (the paper's Fig. 2)."""
    methods = list(receivers["method"].unique())
    roles = list(receivers.groupby("role"))
    figure, panels = panels_for(len(roles), 10, 0.4 + 2.7 * len(roles), stacked=True)
    for axes, (role, rows) in zip(panels, roles, strict=True):
        by_run = (100 * rows["accuracy"]).groupby([rows["receiver"], rows["method"]])
        means = by_run.mean().unstack().reindex(columns=methods)
        errors = by_run.agg(half_width).unstack().reindex(columns=methods)
        width = 0.8 / len(methods)
        for index, method in enumerate(methods):
            places = np.arange(len(means)) + (index + 0.5) * width - 0.4
            hatch = "////" * (index // 8)  # the colours repeat after eight
            axes.bar(places, means[method], width, label=method, hatch=hatch, zorder=2)
            axes.errorbar(places, means[method], errors[method], fmt="none", color="0.2", lw=0.6)
        axes.set_xticks(*_ticks(list(means.index)), rotation=35, ha="right")
        axes.set(title=f"As a {role!s}", ylabel="accuracy (%)", ylim=(0, 100))
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=8)
    return figure


def accuracy_by_round(history: pd.DataFrame, distance: str) -> Figure:
    """Curves for each method, with pSAN's targets under both distances (the paper's Fig. 3)."""
    other = "euclidean" if distance == "cosine" else "cosine"
    methods = list(history["method"].unique())
    roles = list(history.groupby("role"))
    figure, panels = panels_for(len(roles), 10, 4)
    for axes, (role, rows) in zip(panels, roles, strict=True):
        for method, of_method in rows.groupby("method", sort=False):
            curves = 100 * of_method.pivot_table("accuracy", "round", "stage")
            colour, label = f"C{methods.index(method)}", str(method)
            if "other-distance" in curves:  # during the warm-up the distance plays no part
                both = curves["other-distance"].fillna(curves["evaluate"])
                axes.plot(both, "--x", color=colour, label=f"{method}, {other}")
                label = f"{method}, {distance}"
            scores = of_method[of_method["stage"] == "evaluate"]
            errors = (100 * scores["accuracy"]).groupby(scores["round"]).agg(half_width)
            means = curves["evaluate"].dropna()
            style = {"markersize": 3, "elinewidth": 0.6, "color": colour, "label": label}
            axes.errorbar(means.index, means, errors, fmt="-o", **style)  # type: ignore[arg-type]
        axes.set(title=f"{role!s}s".capitalize(), xlabel="round", ylabel="mean accuracy (%)")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3)
    return figure


def feature_map(features: pd.DataFrame) -> Figure:
    """Captures as points, by gesture and by receiver (the paper's Fig. 1)."""
    views = list(features.groupby("view"))
    figure, panels = panels_for(len(views), 10, 4)
    for axes, (view, rows) in zip(panels, views, strict=True):
        varying, fixed = ("label", "receiver") if view == "gestures" else ("receiver", "label")
        groups = list(rows.groupby(varying))[:10]
        marks = [
            axes.scatter(group["x"], group["y"], s=18, marker=marker)
            for (_, group), marker in zip(groups, "os^vDPX*<>", strict=False)
        ]
        axes.legend(
            marks, _ticks([str(n) for n, _ in groups])[1], loc="upper left", bbox_to_anchor=(1, 1)
        )
        axes.set(title=f"By {str(view)[:-1]}: {rows[fixed].iloc[0]}", xticks=[], yticks=[])
        axes.set(xlabel="first principal component", ylabel="second")
    return figure


def mapping(pairs: pd.DataFrame, distance: str, correlation: float) -> Figure:
    """G through the pairs of sources that it was fitted to."""
    pairs = pairs.sort_values("semantic_distance")
    figure, (axes,) = panels_for(1, 6, 3.8)
    axes.scatter(pairs["semantic_distance"], pairs["model_distance"], s=14, label="pair of sources")
    axes.plot(pairs["semantic_distance"], pairs["predicted"], color="C1", linewidth=2, label="G")
    axes.set(xlabel=f"semantic distance S ({distance})", ylabel="model distance M")
    axes.set_title(f"Rank correlation {correlation:.2f}")
    axes.legend()
    return figure


def _heat_map(axes: Axes, table: pd.DataFrame, title: str, unit: str) -> None:
    image = axes.imshow(table, cmap="Blues", vmin=0, aspect="auto")
    axes.set_xticks(*_ticks(list(table.columns)), rotation=45, ha="right")
    axes.set_yticks(*_ticks(list(table.index)))
    axes.set(title=title, xlabel=str(table.columns.name).replace("_", " "), ylabel=table.index.name)
    axes.figure.colorbar(image, ax=axes, label=unit)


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
    figure, (axes,) = panels_for(1, 6, 4.6)
    _heat_map(axes, shares, "All targets together", "% of the row")
    for (row, column), share in np.ndenumerate(shares.to_numpy()) if len(shares) <= 12 else ():
        colour = "white" if share > 0.6 * shares.max().max() else "black"
        axes.text(
            column,
            row,
            "" if np.isnan(share) else f"{share:.0f}",
            ha="center",
            va="center",
            color=colour,
        )
    return figure
