"""`report.html`: one page that needs no other file, with its plots also in `plots/`."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure

from psan_flwr.report import plots
from psan_flwr.report.files import Results, load_results, read_table, write_text
from psan_flwr.report.statistics import agreement, verdict
from psan_flwr.report.text import main_table, remarks

_ORIGINS = {
    "simulated": "Simulated captures in Widar3's layout. No radio recorded them.",
    "widar3": "Real captures from Widar3 (Zheng et al., MobiSys 2019).",
    "widar3-bvp": "Widar3's real body-velocity profiles (Zheng et al., MobiSys 2019), projected "
    "onto each receiver. They have no room echoes.",
    "manifest": "Captures listed in a manifest.",
}

# A string, since a Flower app bundle takes no .html file.
_TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block;
        overflow-x: auto }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; border-bottom: 1px solid #e1e4e8 }
img { max-width: 100% } h2 { margin: 2.2rem 0 .3rem } p { margin: .4rem 0 }
.verdict { border-left: 4px solid #0072b2; padding: .4rem .8rem; background: #f3f8fb }
</style></head><body>
<h1>{{ title }}</h1>
<p>{{ origin }} Sources have labels; targets get a model without any.
Guessing would score {{ "%.1f" % (100 / classes) }}%.</p>
{% if verdict %}<p class="verdict">{{ verdict }}</p>{% endif %}
<table><tr>{% for name in table.columns %}<th>{{ name }}</th>{% endfor %}</tr>
{% for row in table.values %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>
{% for remark in remarks %}<p>{{ remark }}</p>{% endfor %}
{% for section, image in sections %}<h2>{{ section.title }}</h2><p>{{ section.caption }}</p>
{% if image %}<img alt="{{ section.title }}" src="data:image/png;base64,{{ image }}">{% endif %}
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


def write_report(folder: Path) -> Path:
    """Draw the report of the run or study in `folder`."""
    results = load_results(folder)
    main = results.of_main_method()
    settings, summary = main.runs[0].settings, main.runs[0].summary
    mappings = [run.table("mapping") for run in main.runs if run.settings["method"] != "local"]
    agreements = [agreement(pairs) for pairs in mappings if len(pairs)]

    sections = []
    for section in _sections(results, agreements[0].correlation if agreements else None):
        image = plots.render(section.draw) if section.draw else b""
        if image:
            (folder / "plots").mkdir(exist_ok=True)
            (folder / "plots" / f"{section.name}.png").write_bytes(image)
        sections.append((section, base64.b64encode(image).decode()))
    kind = "Study" if results.is_study else f"Run of {settings['method']}"
    page = (
        Environment(autoescape=True)
        .from_string(_TEMPLATE)
        .render(
            title=f"{kind} on {Path(settings['data-dir']).name or settings['dataset']}",
            origin=_ORIGINS.get(settings["dataset"], ""),
            classes=len(summary["plan"]["classes"]),
            verdict=verdict(agreements) if agreements else "",
            table=main_table(results),
            remarks=remarks(results),
            sections=sections,
            facts=settings | {"output-dir": folder.absolute()} | summary["versions"],
        )
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"


def _sections(results: Results, correlation: float | None) -> Iterator[_Section]:
    main = results.of_main_method()
    first = main.runs[0]
    distance = first.settings["distance"]
    which = f" Shown for {first.settings['method']}, seed {first.settings['seed']}."

    if len(scored := results.table("receivers").dropna(subset="accuracy")):
        caption = "Accuracy on each receiver's own test captures."
        if "local" in set(scored["method"]):
            caption += " Under local, a target trains on labels of its own."
        yield _Section(
            "receivers",
            "Accuracy by receiver",
            caption,
            partial(plots.accuracy_by_receiver, scored),
        )

    history = results.table("history").dropna(subset="accuracy")
    history = history[history.groupby("method")["round"].transform("nunique") > 1]
    if len(history):
        caption = (
            "Each point for the targets is a trial transfer. During the warm-up every receiver "
            "has the shared model. The models that count are the last, not the best."
        )
        yield _Section(
            "rounds",
            "Accuracy by round",
            caption,
            partial(plots.accuracy_by_round, history, distance),
        )

    if (path := results.folder / "features.csv").exists():
        caption = (
            "If one gesture looks different at each receiver, one shared model fits none well."
        )
        yield _Section(
            "features", "Features", caption, partial(plots.feature_map, read_table(path))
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

    if len(counts := main.table("confusion")):
        caption = f"Each row is a true gesture, under {first.settings['method']}."
        yield _Section(
            "confusion", "Confusion at the targets", caption, partial(plots.confusion, counts)
        )
