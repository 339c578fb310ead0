"""A study's summary as files for a spreadsheet, a web page and a paper."""

import re

import pandas as pd

from psan_flwr.report.files import Results, write_table
from psan_flwr.report.statistics import method_table, summary, title_of
from psan_flwr.storage import write_file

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
    numbers = summary(receivers, against, results.varied)
    varied = [*map(title_of, results.varied)]
    decimals = {
        name: 5 if name.endswith(" p") else 2 for name in numbers.columns if name not in varied
    }
    write_table(results.folder / "table.csv", numbers.round(decimals), varied)
    text = method_table(receivers, against, results.varied)
    write_file(results.folder / "table.md", markdown(text))
    columns = "".join("l" if name in ("method", *varied) else "r" for name in text)
    tabular = text.to_latex(index=False, escape=True, column_format=columns)
    write_file(results.folder / "table.tex", _LATEX % tabular.replace("±", r"$\pm$"))


def markdown(table: pd.DataFrame) -> str:
    """Set a table of text in Markdown."""
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    cells = [[re.sub(r"([\\|<*_`\[])", r"\\\1", cell) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)
