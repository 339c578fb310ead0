"""Figures of captures and of one stream."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from psan_flwr.csi.capture import Real
from psan_flwr.report.plots import panels_for

_COLUMNS = 12
_TILE, _HEADING = 1.2, 0.35  # inches


def capture(spectrogram: pd.DataFrame, static: pd.DataFrame, moving: pd.DataFrame) -> Figure:
    """One capture: its spectrogram, with rows in Hz and columns in seconds, and its paths."""
    figure, (left, middle, right) = panels_for(3, 12, 3.6)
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
        points = axes.scatter(
            1e9 * paths["delay"], paths["angle"], sizes, edgecolors="k", **colours
        )
        if colours:
            figure.colorbar(points, label="Doppler (Hz)")
        axes.set(title=f"{title} paths, sized by amplitude", xlim=(-120, 320), ylim=(-3.5, 3.5))
        axes.set(xlabel="delay after the strongest path (ns)", ylabel="angle (rad per antenna)")
    return figure


def stream(activity: pd.DataFrame, cuts: Sequence[tuple[float, float, str]]) -> Figure:
    """A stream's `level` and `threshold` over `time`, and its cuts: start, end and caption."""
    rows = int(np.clip(np.ceil(activity["time"].max() / 60), 1, 10))
    figure, panels = panels_for(rows, 12, 0.8 + 2.4 * rows, stacked=True)
    edges = np.linspace(0, activity["time"].max(), rows + 1)
    for axes, first, last in zip(panels, edges, edges[1:], strict=False):
        part = activity[activity["time"].between(first, last)]
        axes.semilogy(part["time"], part["level"], linewidth=0.8, label="change of the channel")
        axes.semilogy(part["time"], part["threshold"], "--", linewidth=0.8, label="threshold")
        for start, end, caption in (cut for cut in cuts if cut[0] < last and cut[1] > first):
            axes.axvspan(start, end, color="C2", alpha=0.2, linewidth=0)
            where = axes.get_xaxis_transform()
            axes.text(max(start, first), 1.02, caption, transform=where, rotation=20, size="small")
        axes.set(xlim=(first, last), ylabel="level")
        axes.yaxis.set_major_formatter("{x:g}")  # the usual labels are formulas, which are off
        axes.tick_params(which="minor", labelleft=False)
    panels[-1].set_xlabel("seconds of the stream; shaded: one movement")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def contact_sheet(tiles: Mapping[str, Sequence[tuple[str, Real]]]) -> Figure:
    """Each class's captures in rows of their own, by name, on one scale of colours."""
    values = np.concatenate([picture.ravel() for row in tiles.values() for _, picture in row])
    low, high = np.quantile(values, [0.01, 0.995])
    height = sum(_HEADING + _TILE * math.ceil(len(row) / _COLUMNS) for row in tiles.values())
    figure = Figure((_COLUMNS, height + _HEADING))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.01, 0, 0.98, 1))  # one, since hundreds are slow to lay out
    top = 0.0
    for label, row in tiles.items():
        top += _HEADING
        axes.text(0, top - 0.08, label, weight="bold", size="large")
        for place, (name, picture) in enumerate(row):
            line, left = divmod(place, _COLUMNS)
            upper = top + line * _TILE
            extent = left, left + 0.94, upper + 0.9, upper
            axes.imshow(picture, extent=extent, origin="lower", aspect="auto", vmin=low, vmax=high)
            path = PurePosixPath(name)
            axes.text(
                left,
                upper + 0.93,
                f"{path.parent.name[-18:]}\n{path.stem[-18:]}".strip(),
                va="top",
                size=6,
            )
        top += _TILE * math.ceil(len(row) / _COLUMNS)
    axes.text(
        0, top + 0.2, "Time runs to the right, and faster movement lies higher or further out."
    )
    axes.set(xlim=(0, _COLUMNS), ylim=(top + _HEADING, 0))
    axes.set_axis_off()
    return figure
