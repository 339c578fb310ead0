import csv
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from psan_flwr.report import statistics
from psan_flwr.report.files import read_table
from psan_flwr.report.statistics import agreement, method_table, verdict
from tests.support.runs import as_argument, config, edited_copy, models_in

PLOTS = {"receivers", "rounds", "features", "mapping", "weights", "distances", "confusion"}


def tags_in(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page.read_text())
    return tags


def test_the_page_holds_every_plot_and_needs_no_other_file(psan, toy_run, tmp_path):
    shutil.copytree(toy_run, "moved")
    assert psan("report", "moved")[0] == 0
    assert {path.stem for path in (tmp_path / "moved/plots").iterdir()} == PLOTS
    links = [a.get("src") or a.get("href") for _, a in tags_in(tmp_path / "moved/report.html")]
    assert [link[:15] for link in links if link] == ["data:image/png;"] * len(PLOTS)


def test_odd_names_stay_text(psan, toy_data, tmp_path):
    names = {"rx0": "../x", "rx1": "=1+1", "rx2": "NA", "rx4": "<script>", "rx5": r"$\oops$"}
    names |= {"push": "1", "pull": "NA", "wave": "@<script>"}

    def rename(rows):
        return [[path, names.get(name, name), names[label]] for path, name, label in rows]

    keys = config(edited_copy(toy_data, tmp_path / "data", rename), "run", targets="<script>")
    assert psan("run", "-c", as_argument(keys))[0] == 0
    expected = {"../x", "=1+1", "NA", "rx3", "<script>", r"$\oops$"}
    assert models_in(tmp_path / "run/models").keys() == expected
    assert set(read_table(tmp_path / "run/receivers.csv")["receiver"]) == expected
    assert "script" not in dict(tags_in(tmp_path / "run/report.html"))
    for table in (tmp_path / "run").rglob("*.csv"):
        cells = [cell for row in csv.reader(table.read_text().splitlines()) for cell in row]
        assert not [cell for cell in cells if re.match("[=+@]", cell)]


def test_results_from_a_newer_version_are_refused(psan, toy_run, tmp_path):
    summary = shutil.copytree(toy_run, tmp_path / "run") / "summary.json"
    summary.write_text(summary.read_text().replace('"format-version": 5', '"format-version": 6'))
    status, printed = psan("report", "run")
    assert status == 1
    assert "from a newer psan-flwr" in printed


def test_differences_are_paired_by_seed_as_in_scipy():
    rng = np.random.default_rng(0)
    fedavg = rng.uniform(0.3, 0.7, 8)
    psan = fedavg + rng.normal(0.05, 0.02, 8)
    rows = [
        (seed, method, "target", accuracy + offset)
        for method, by_seed in (("psan", psan), ("fedavg", fedavg))
        for seed, accuracy in enumerate(by_seed)
        for offset in (-0.1, 0.1)
    ]
    table = method_table(pd.DataFrame(rows, columns=["seed", "method", "role", "accuracy"]))
    low, high = stats.ttest_rel(100 * psan, 100 * fedavg).confidence_interval()
    assert (
        table["targets - fedavg"][0]
        == f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f} (p<0.001)"
    )


@pytest.mark.parametrize(
    ("link", "words"), [(0, "no better than chance"), (3, "have similar models")]
)
def test_the_verdict_says_whether_semantics_predict_anything(link, words):
    semantics, noise = np.random.default_rng(0).normal(size=(2, 12, 3))
    pairs = {
        "semantic_distance": pdist(semantics),
        "model_distance": pdist(link * semantics + noise),
    }
    found = agreement(pd.DataFrame(pairs))
    assert found.correlation == pytest.approx(stats.spearmanr(*pairs.values()).statistic)
    assert words in verdict([found])


def test_differences_are_paired_across_methods_and_values_with_holms_correction():
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product(
        [[1, 3], ["fedavg", "a", "b"], range(6)], names=["k", "method", "seed"]
    )
    accuracy = pd.Series(
        rng.normal(0.6, 0.02, 36) + np.repeat([0, 0.05, 0.01] * 2, 6), cells
    ).sort_index()
    table = statistics.summary(
        accuracy[cells].rename("accuracy").reset_index().assign(role="target"), None, ["k"]
    )
    raw = [
        stats.ttest_rel(accuracy[k, m], accuracy[k, "fedavg"]).pvalue for k in (1, 3) for m in "ab"
    ]
    corrected = table["targets - fedavg p"].dropna().to_numpy()
    assert corrected[np.argmin(raw)] == pytest.approx(4 * min(raw))
    assert table["targets - k=1"][4] == pytest.approx(
        100 * (accuracy[3, "a"] - accuracy[1, "a"]).mean()
    )
    worked = statistics.holm(np.array([0.01, np.nan, 0.04, 0.03, 0.005]))
    assert worked == pytest.approx([0.03, np.nan, 0.06, 0.06, 0.02], nan_ok=True)
