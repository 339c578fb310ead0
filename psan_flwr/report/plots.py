"""The report's figures. Each is drawn from tables, without pyplot's global state."""

import io
from collections.abc import Callable, Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    # Okabe and Ito's colours, which colour-blind readers can tell apart.
    "axes.prop_cycle": "cycler(color=['#0072B2', '#E69F00', '#009E73', '#CC79A7', '#56B4E9', "
    "'#D55E00', '#000000', '#999999'])",
}
_MOST_TICKS, _LONGEST_TICK = 40, 24


def render(draw: Callable[[], Figure]) -> bytes:
    """Draw a figure in the report's style, as PNG."""
    image = io.BytesIO()
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        draw().savefig(image, format="png", dpi=120)
    return image.getvalue()


def _panels(
    count: int, width: float, height: float, stacked: bool = False
) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height))
    grid = figure.subplots(*((count, 1) if stacked else (1, count)), squeeze=False)
    return figure, list(grid.flat)


def _ticks(names: Sequence[str]) -> tuple[range, list[str]]:
    places = range(0, len(names), -(-len(names) // _MOST_TICKS))
    cut = _LONGEST_TICK
    return places, [names[i] if len(names[i]) <= cut else names[i][: cut - 1] + "…" for i in places]


def accuracy_by_receiver(receivers: pd.DataFrame) -> Figure:
    """Bars for each receiver and method, as a source and as a target (the paper's Fig. 2)."""
    methods = list(receivers["method"].unique())
    roles = list(receivers.groupby("role"))
    figure, panels = _panels(len(roles), 10, 0.4 + 2.7 * len(roles), stacked=True)
    for axes, (role, rows) in zip(panels, roles, strict=True):
        means = 100 * rows.pivot_table("accuracy", "receiver", "method").reindex(columns=methods)
        width = 0.8 / len(methods)
        for index, method in enumerate(methods):
            places = np.arange(len(means)) + (index + 0.5) * width - 0.4
            axes.bar(places, means[method], width, label=method, zorder=2)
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
    figure, panels = _panels(len(roles), 10, 3.4)
    for axes, (role, rows) in zip(panels, roles, strict=True):
        for method, of_method in rows.groupby("method", sort=False):
            curves = 100 * of_method.pivot_table("accuracy", "round", "stage")
            colour, label = f"C{methods.index(method)}", str(method)
            if "other-distance" in curves:  # during the warm-up the distance plays no part
                both = curves["other-distance"].fillna(curves["evaluate"])
                axes.plot(both, "--x", color=colour, label=f"{method}, {other}")
                label = f"{method}, {distance}"
            axes.plot(curves["evaluate"], "-o", markersize=3, color=colour, label=label)
        axes.set(title=f"{role!s}s".capitalize(), xlabel="round", ylabel="mean accuracy (%)")
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def feature_map(features: pd.DataFrame) -> Figure:
    """Captures as points, by gesture and by receiver (the paper's Fig. 1)."""
    views = list(features.groupby("view"))
    figure, panels = _panels(len(views), 10, 4)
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
    figure, (axes,) = _panels(1, 6, 3.8)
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
    figure, panels = _panels(len(maps), 5 * len(maps), 4.2)
    for axes, (table, title) in zip(panels, maps, strict=True):
        _heat_map(axes, table, title, "weight")
    return figure


def confusion(counts: pd.DataFrame) -> Figure:
    """What the targets took each gesture for."""
    table = counts.pivot_table("count", "label", "predicted_label", aggfunc="sum")
    shares = 100 * table.div(table.sum(axis=1), axis=0)
    figure, (axes,) = _panels(1, 6, 4.6)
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


def capture(spectrogram: pd.DataFrame, static: pd.DataFrame, moving: pd.DataFrame) -> Figure:
    """One capture: its spectrogram, with rows in Hz and columns in seconds, and its paths."""
    figure, (left, middle, right) = _panels(3, 12, 3.6)
    left.pcolormesh(spectrogram.columns, np.arange(len(spectrogram)), spectrogram)
    rows = np.linspace(0, len(spectrogram) - 1, 8).round().astype(int)
    left.set_yticks(rows, [f"{spectrogram.index[row]:.1f}" for row in rows])
    left.set(title="Spectrogram", xlabel="seconds from the motion's centre", ylabel="Doppler (Hz)")
    for axes, paths, title in ((middle, static, "Static"), (right, moving, "Moving")):
        sizes = 20 + 250 * paths["amplitude"] / (paths["amplitude"].max() or 1)
        if "doppler" in paths:
            limit = paths["doppler"].abs().max()
            colours = {"c": paths["doppler"], "cmap": "coolwarm", "vmin": -limit, "vmax": limit}
        else:
            colours = {}
        marks = axes.scatter(1e9 * paths["delay"], paths["angle"], sizes, edgecolors="k", **colours)
        if colours:
            figure.colorbar(marks, label="Doppler (Hz)")
        axes.set(title=f"{title} paths, sized by amplitude", xlim=(-120, 320), ylim=(-3.5, 3.5))
        axes.set(xlabel="delay after the strongest path (ns)", ylabel="angle (rad per antenna)")
    return figure
