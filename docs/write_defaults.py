"""Copy the defaults of `app/settings.py` into pyproject.toml and docs/settings.md."""

import re
from pathlib import Path

import tomli_w

from psan_flwr.app.settings import DEFAULTS

ROOT = Path(__file__).parent.parent
FLOWERS_CONFIG = re.compile(r"(?<=\[tool.flwr.app.config\]\n)(.+\n)+")
TABLE_ROW = re.compile(r"^\| `([a-z-]+)` \| `.+?` \|", re.MULTILINE)


def with_default(row: re.Match[str]) -> str:
    """Return the first two cells of a setting's row."""
    value = tomli_w.dumps({"value": DEFAULTS[row[1]]}).removeprefix("value = ").strip()
    return f"| `{row[1]}` | `{value}` |"


if __name__ == "__main__":
    project, manual = ROOT / "pyproject.toml", ROOT / "docs/settings.md"
    project.write_text(FLOWERS_CONFIG.sub(tomli_w.dumps(DEFAULTS), project.read_text()))
    manual.write_text(TABLE_ROW.sub(with_default, manual.read_text()))
