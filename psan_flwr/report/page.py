"""`report.html`: one page that needs no other file, with its plots also in `plots/`."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from jinja2 import Environment
from matplotlib.figure import Figure

from psan_flwr.report import plots
from psan_flwr.report.files import FEATURE_COLUMNS, Results, load_results, read_table
from psan_flwr.report.statistics import agreement, summary, title_of, verdict
from psan_flwr.report.tables import write_tables
from psan_flwr.report.text import main_table, remarks
from psan_flwr.storage import write_file

_ORIGINS = {
    "simulated": "Simulated captures in Widar3's layout. No radio recorded them.",
    "widar3": "Real captures from Widar3 (Zheng et al., MobiSys 2019).",
    "widar3-bvp": "Widar3's real body-velocity profiles (Zheng et al., MobiSys 2019), projected "
    "onto each receiver. They have no room echoes.",
    "arrays": "Samples that were given as arrays.",
    "manifest": "Captures listed in a manifest.",
}

_MOST_TARGETS = 50

# A string, since a Flower app bundle takes no .html file.
_TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block;
        overflow-x: auto }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; white-space: nowrap;
         border-bottom: 1px solid #e1e4e8 }
img { max-width: 100% } h2 { margin: 2.2rem 0 .3rem } p { margin: .4rem 0 }
.verdict { border-left: 4px solid #0072b2; padding: .4rem .8rem; background: #f3f8fb }
</style></head><body>
<h1>{{ title }}</h1>
<p>{{ origin }} Sources have labels. {{ use_of_labels }}
Guessing would score {{ "%.1f" % (100 / classes) }}%.</p>
{% if verdict %}<p class="verdict">{{ verdict }}</p>{% endif %}
{{ table.to_html(index=False, border=0) | safe }}
{% for remark in remarks %}<p>{{ remark }}</p>{% endfor %}
{% for section, image in sections %}<h2>{{ section.title }}</h2><p>{{ section.caption }}</p>
{% if image %}<img alt="{{ section.title }}" src="data:image/png;base64,{{ image }}">{% endif %}
{% endfor %}
{% if confusions %}<h2>Confusion at each target</h2><p>Counts of test captures, the poorest target
first. Each row is a true gesture. The files in captures/ have every single answer.</p>{% endif %}
{% for title, counts in confusions %}
<details><summary>{{ title }}</summary>
{{ counts.rename_axis(columns=None).to_html(index=False, border=0) | safe }}</details>
{% endfor %}
<h2>Settings</h2><details><summary>Every key and version</summary><table>
{% for key, value in facts.items() %}<tr><th>{{ key }}</th><td>{{ value }}</td></tr>
{% endfor %}</table></details></body></html>
"""


@dataclass(frozen=True)
class _Section:
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure] | None


def write_report(folder: Path, against: str | None = None) -> Path:
    """Draw the report of the run or study in `folder`. Differences are taken from `against`."""
    results = load_results(folder)
    if results.is_study:
        write_tables(results, against)
    main = results.of_first_value().of_main_method()
    settings, facts = main.runs[0].settings, main.runs[0].summary
    mappings = [run.table("mapping") for run in main.runs if run.settings["method"] != "local"]
    agreements = [agreement(pairs) for pairs in mappings if len(pairs)]

    sections = []
    for section in _sections(results, agreements[0].correlation if agreements else None):
        image = b""
        if section.draw:
            image, pdf = plots.render(section.draw, ["png", "pdf"])
            write_file(folder / "plots" / f"{section.name}.png", image, durable=False)
            write_file(folder / "plots" / f"{section.name}.pdf", pdf, durable=False)
        sections.append((section, base64.b64encode(image).decode()))
    kind = "Study" if results.is_study else f"Run of {settings['method']}"
    page = (
        Environment(autoescape=True)
        .from_string(_TEMPLATE)
        .render(
            title=f"{kind} on {Path(settings['data-dir']).name or settings['dataset']}",
            origin=_ORIGINS.get(settings["dataset"], ""),
            use_of_labels=_use_of_labels(results),
            classes=len(facts["plan"]["classes"]),
            verdict=verdict(agreements) if agreements else "",
            table=main_table(results, against),
            confusions=_confusions(main.table("confusion")),
            remarks=remarks(results),
            sections=sections,
            facts=settings | {"output-dir": folder.absolute()} | facts["versions"],
        )
    )
    write_file(folder / "report.html", page)
    return folder / "report.html"


def _use_of_labels(results: Results) -> str:
    methods = (run.settings["method"] for run in results.runs if run.targets_use_labels)
    if names := ", ".join(dict.fromkeys(methods)):
        return f"Targets also learn from labels of their own under {names}."
    return "Targets use no label of their own."


def _confusions(counts: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    right = counts["count"].where(counts["label"] == counts["predicted_label"], 0)
    accuracies = right.groupby(counts["target"]).sum() / counts.groupby("target")["count"].sum()
    tables = []
    for target, accuracy in accuracies.sort_values().head(_MOST_TARGETS).items():
        own = counts[counts["target"] == target]
        table = own.pivot_table("count", "label", "predicted_label", aggfunc="sum")
        table.insert(0, "true \\ predicted", table.index, allow_duplicates=True)
        tables.append((f"{target}: {accuracy:.0%}", table))
    return tables


def _sections(results: Results, correlation: float | None) -> Iterator[_Section]:
    if results.is_study and (everyone := results.table("receivers"))["accuracy"].notna().any():
        caption = "Means over the seeds. Bars are 95% intervals, and need three seeds or more."
        if results.varied:
            caption += (
                f" The other plots are for the first value of {' and '.join(results.varied)}."
            )
        means = summary(everyone, None, results.varied)
        draw = partial(plots.accuracy_by_method, means, [*map(title_of, results.varied)])
        yield _Section("methods", "Accuracy by method", caption, draw)

    results = results.of_first_value()
    main = results.of_main_method()
    first = main.runs[0]
    distance = first.settings["distance"]
    which = f" Shown for {first.settings['method']}, seed {first.settings['seed']}."

    if len(scored := results.table("receivers").dropna(subset="accuracy")):
        caption = "Accuracy on each receiver's own test captures."
        yield _Section(
            "receivers",
            "Accuracy by receiver",
            caption,
            partial(plots.accuracy_by_receiver, scored),
        )

    history = results.table("history").dropna(subset="accuracy").query("stage == 'evaluate'")
    keys = ["seed", "method", "round", "role"]
    history = history.groupby(keys, as_index=False, sort=False)[["accuracy"]].mean()
    history = history[history.groupby("method")["round"].transform("nunique") > 1]
    if len(history):
        caption = (
            "Each point for the targets is the model that they would get after that round. During "
            "the warm-up every receiver has the shared model. The models that count are the last, "
            "not the best."
        )
        yield _Section(
            "rounds", "Accuracy by round", caption, partial(plots.accuracy_by_round, history)
        )

    if (path := results.folder / "features.csv").exists():
        caption = (
            "If one gesture looks different at each receiver, one shared model fits none well."
        )
        yield _Section(
            "features",
            "Features",
            caption,
            partial(plots.feature_map, read_table(path, FEATURE_COLUMNS)),
        )
    else:
        caption = "The server reads no data. Run psan report where the data is, to draw this plot."
        yield _Section("features", "Features", caption, None)

    if correlation is not None:
        caption = "G predicts how far apart two models are from their receivers' semantics."
        draw = partial(plots.mapping, first.table("mapping"), distance, correlation)
        yield _Section("mapping", "The mapping G", caption + which, draw)
        caption = (
            "What each source takes from its peers in a round, and each target from the sources."
        )
        draw = partial(plots.weights, first.table("mixing"), first.table("transfer"))
        yield _Section("weights", "Weights", caption + which, draw)

    if len(pairs := first.table("distances")):
        caption = "How unlike each source a target is. One that is far from all needs teaching."
        draw = partial(plots.distances, pairs, distance)
        yield _Section("distances", "Distances to the sources", caption + which, draw)

    if len(counts := main.table("confusion")):
        caption = f"Each row is a true gesture, under {first.settings['method']}."
        yield _Section(
            "confusion", "Confusion at the targets", caption, partial(plots.confusion, counts)
        )
