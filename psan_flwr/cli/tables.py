"""Plain tables for commands that can't count on pandas."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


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


def print_trade(rows: Sequence[Mapping[str, float | None]]) -> None:
    """Print what `psan listen` would give at each tolerance."""
    cells = [
        [
            row["tolerance"],
            *("-" if row[k] is None else f"{row[k]:.0%}" for k in ("right", "false")),
        ]
        for row in rows
    ]
    print()
    print_columns([["listen --tolerance", "gestures right", "other movements labelled"], *cells])
