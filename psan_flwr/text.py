"""Escaping users' text for spreadsheets and file names."""

import hashlib
import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

FORMULA_STARTS = ("=", "+", "-", "@")
_LONGEST_STEM = 200  # bytes


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{text}" if text.startswith((*FORMULA_STARTS, "\t", "\r", "'")) else text


def as_written(text: str) -> str:
    """Escape a formula in a manifest with a leading space, which reading strips again."""
    return f" {text}" if text.startswith(FORMULA_STARTS) else text


def as_file_stem(name: str) -> str:
    """Give each name a stem of its own. Characters that a path would act on are %-escaped."""

    def escaped(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in os.fsencode(match[0]))

    stem = re.sub(r"[^\w .-]|^[ .-]", escaped, name)
    if len(stem.encode()) > _LONGEST_STEM:
        return f"{stem[:40]}~{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    return stem


def from_file_stem(stem: str) -> str:
    """Undo `as_file_stem`. A stem that it can't have written stays."""
    name = unquote(stem)
    return name if as_file_stem(name) == stem else stem


def items(text: str) -> list[str]:
    """Split a list written with commas, since Flower's config has no lists."""
    return [item.strip() for item in text.split(",") if item.strip()]


def find_name(name: str, known: Iterable[str]) -> str | None:
    """Find a name among those `known`. Names that differ only in case are the same name."""
    return next((each for each in known if each.casefold() == name.casefold()), None)
