"""A study's summary as files for a spreadsheet, a web page and a paper."""

import re

import pandas as pd

from psan_flwr.report.files import Results, write_table
from psan_flwr.report.statistics import by_receiver, method_table, summary, title_of
from psan_flwr.storage import write_file

_TITLES = {"": "Accuracy", "F1": "Macro F1", "by class": "Balanced accuracy"}
_LATEX = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape, margin=1cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
\noindent\resizebox{\textwidth}{!}{%s}
\medskip\noindent
Accuracy in \%%, as a mean over seeds with its 95\%% interval. Each $p$ is of a paired $t$-test,
with Holm's correction over its column.
\end{document}
"""


def write_tables(results: Results, against: str | None) -> None:
    """Write `table.csv`, `table.md` and `table.tex`."""
    receivers = results.table("receivers")
    numbers = summary(receivers, against, results.varied, results.failures)
    varied = [*map(title_of, results.varied)]
    decimals = {
        name: 5 if name.endswith(" p") else 2 for name in numbers.columns if name not in varied
    }
    write_table(results.folder / "table.csv", numbers.round(decimals), varied)
    text = method_table(receivers, against, results.varied, results.failures)
    write_file(results.folder / "table.md", markdown(text))
    write_file(results.folder / "table.tex", _LATEX % _tabular(text, varied))
    write_table(results.folder / "by-receiver.csv", by_receiver(receivers, results.varied).round(2))


def _tabular(text: pd.DataFrame, varied: list[str]) -> str:
    """Set the table in LaTeX, with the columns grouped by role."""
    table = text[
        sorted(text.columns, key=lambda name: ("", "Targets", "Sources").index(_header(name)[0]))
    ]
    columns = "".join("l" if name in ("method", "failed", *varied) else "r" for name in table)
    table.columns = pd.MultiIndex.from_tuples(list(map(_header, table.columns)))
    styled = (
        table.style.hide(axis="index").format(escape="latex").format_index(escape="latex", axis=1)
    )
    tabular = str(styled.to_latex(column_format=columns, hrules=True, multicol_align="c"))
    for plain, typeset in (("±", r"$\pm$"), ("(p<", "($p<$"), ("(p=", "($p=$")):
        tabular = tabular.replace(plain, typeset)
    return tabular


def _header(name: str) -> tuple[str, str]:
    """Return a column's group and title."""
    role, _, rest = name.partition(" ")
    if name == "room":
        return "Targets", "Room's answer"
    if role not in ("sources", "targets"):
        return "", name.removesuffix("=").replace("-", " ").capitalize()
    title = f"Gain over {rest[2:]}" if rest.startswith("- ") else _TITLES[rest]
    return role.capitalize(), title


def markdown(table: pd.DataFrame) -> str:
    """Set a table of text in Markdown."""
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    cells = [[re.sub(r"([\\|<*_`\[])", r"\\\1", cell) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)
