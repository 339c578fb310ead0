"""Plain tables for commands that can't count on pandas."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from psan_flwr.model.trade_off import PAUSE


def print_confusion(classes: Sequence[str], confusion: Sequence[Sequence[int]]) -> None:
    """Print counts, with a row for each true class."""
    counts = [[name, *row] for name, row in zip(classes, confusion, strict=True)]
    print_columns([["true \\ predicted", *classes], *counts])


def print_columns(rows: Sequence[Sequence[object]]) -> None:
    """Print cells flush right, under the first row."""
    table = Table(box=None, pad_edge=False)
    for title in rows[0]:
        table.add_column(Text(str(title)), justify="right")
    for row in rows[1:]:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=10_000).print(table)


def print_trade_off(rows: Sequence[Mapping[str, float | None]]) -> None:
    """Print what `psan listen` would give at each tolerance."""
    columns = {
        "tolerance": ("listen --tolerance", "g"),
        "right": ("gestures\nright", ".0%"),
        "false": ("other movements\nlabelled", ".0%"),
        "false_per_hour": ("false events\nan hour", ".0f"),
        "wake_right": ("with --wake:\ncommands through", ".0%"),
        "wake_false_per_hour": ("with --wake:\nfalse an hour", ".1f"),
    }
    cells = [
        ["-" if row[key] is None else format(row[key], form) for key, (_, form) in columns.items()]
        for row in rows
    ]
    print()
    print_columns([[title for title, _ in columns.values()], *cells])
    print(f"The hourly rates are estimates for constant activity, with pauses of {PAUSE:g} s.")
