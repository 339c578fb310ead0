"""Plain tables for commands that can't count on pandas."""

from collections.abc import Sequence


def print_confusion(classes: Sequence[str], confusion: Sequence[Sequence[int]]) -> None:
    """Print counts, with a row for each true class."""
    counts = [[name, *row] for name, row in zip(classes, confusion, strict=True)]
    print_columns([["true \\ predicted", *classes], *counts])


def print_columns(rows: Sequence[Sequence[object]]) -> None:
    """Print cells flush right."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(f"{cell!s:>{width}}" for cell, width in zip(row, widths, strict=True)))
