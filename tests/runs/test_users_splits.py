"""A user's split, sessions, times and labels are used as given, and thin figures are withheld."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import psan_flwr
from psan_flwr import Method, PSANError
from psan_flwr.app.settings import parse_settings
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.report.text import describe_results
from tests.data.test_rough_files import times_in
from tests.runs.test_honest_figures import groups_used
from tests.runs.test_splits import GROUP, LABEL, RECEIVER, run_marked, write_marked
from tests.support.captures import read_manifest, write_manifest
from tests.support.runs import assert_same_models, receivers_in, run, summary_in

QUICK = {"num_server_rounds": 1, "method": "fedavg", "evaluate_every": 0}


def uses_in(folder):
    tables = map(pd.read_csv, (folder / "captures").iterdir())
    return pd.concat(tables).set_index("capture")["use"]


@pytest.mark.parametrize("sides", [("Training", "testing"), ("train", "val"), ("TRAIN", "Valid")])
def test_the_usual_spellings_of_a_split_are_understood(sides):
    folder = run_marked(write_marked("data", split=np.where(GROUP < 3, *sides)), "out", **QUICK)
    assert groups_used(folder, ["test"]) == {3, 4}
    assert groups_used(folder, ["trained", "unlabelled"]) == {0, 1, 2}


def test_another_spelling_is_refused_with_its_row():
    with pytest.raises(PSANError, match=r"'fold2' for x\[54\]"):
        run_marked(write_marked("data", split=np.where(GROUP < 3, "train", "fold2")), "out")


@pytest.mark.parametrize("column", ["session", "time"])
def test_one_blank_cell_is_named_and_the_column_is_still_used(column):
    values = (GROUP if column == "session" else np.arange(len(GROUP))).astype(float)
    values[80] = np.nan
    folder = run_marked(write_marked("data", **{column: values}), "out", **QUICK)
    assert summary_in(folder)["split"] == column
    assert f"0 has no {column} for x[80]" in describe_results(folder)
    assert "x[80]" not in uses_in(folder)


def test_many_rows_without_a_session_are_trained_on():
    folder = run_marked(write_marked("data", session=np.where(GROUP, GROUP, np.nan)), "o", **QUICK)
    assert summary_in(folder)["split"] == "session"
    assert 0 in groups_used(folder, ["trained"]) - groups_used(folder, ["test"])


def test_a_target_with_only_test_rows_is_refused_with_that_cause():
    split = np.where((GROUP < 3) & (RECEIVER < 3), "train", "test")
    with pytest.raises(PSANError, match="3 has only test rows"):
        run_marked(write_marked("data", split=split), "out")


def test_a_target_that_cannot_describe_itself_is_not_called_offline(toy_data):
    rows = [[toy_data / p, n, c, "train"] for p, n, c in read_manifest(toy_data)]
    for row in rows[-24:]:  # its only row outside the test split is missing
        row[3] = "test"
    write_manifest(Path(), [*rows, ["missing.dat", "rx5", "", "train"]], ["split"])
    assert "no usable capture" in summary_in(run(".", "out", **QUICK))["undelivered"]["rx5"]


@pytest.mark.parametrize("seed", range(3))
def test_a_session_with_one_label_is_never_the_whole_test_set(seed):
    session = np.where(np.arange(len(GROUP)) % 90 == 0, 2, GROUP % 2)
    folder = run_marked(write_marked("data", session=session), "out", seed=seed, **QUICK)
    assert receivers_in(folder)["test_examples"].min() > 30


@pytest.mark.parametrize(
    ("is_test", "cause"),
    [
        (np.arange(len(GROUP)) % 90 == 0, "it has no test capture of '1', '2'"),
        ((GROUP == 0) & (LABEL > 0), "it has no test capture of '0'"),
        (np.isin(np.arange(len(GROUP)) % 90, [0, 6, 12]), "it needs 5 test captures, and has 3"),
    ],
)
def test_too_few_test_captures_give_a_reason_and_no_figure(is_test, cause):
    folder = run_marked(write_marked("data", split=np.where(is_test, "test", "train")), "out")
    assert receivers_in(folder)[["accuracy", "macro_f1"]].isna().all(axis=None)
    assert pd.read_csv(folder / "history.csv")["accuracy"].isna().all()
    assert f"3 has no accuracy, since {cause}" in describe_results(folder)


def test_score_gives_no_accuracy_from_one_capture(toy_data, model_file, psan):
    write_manifest(Path(), [[toy_data / "rx4/push-0.dat", "rx4", "push"]])
    status, printed = psan("score", model_file, ".")
    assert (status, "%" in printed, "needs 5 test captures" in printed) == (1, False, True)


def test_a_users_labels_are_all_used_and_a_stored_run_keeps_its_three(toy_data):
    uses = uses_in(run(toy_data, "all", labels_per_class=None, **QUICK))
    assert set(uses[uses.index.str.startswith("rx0")]) == {"trained", "test"}
    for keys in ({}, {"preset": "deployment"}, {"preset": "paper", "dataset": "arrays"}):
        assert parse_settings(keys).labels_per_class == 3
    run(toy_data, "old", labels_per_class=3, num_server_rounds=2, method="fedavg")
    resumed = run(toy_data, "old", resume=True, labels_per_class=None, method="fedavg")
    assert_same_models(resumed, run(toy_data, "whole", labels_per_class=3, method="fedavg"))


def test_the_report_says_when_targets_use_labels(toy_data):
    keys = {"dataset": "manifest", "data_dir": toy_data, "num_server_rounds": 1}
    folder = psan_flwr.run(method=Method(learners="everyone", name="all"), **keys).folder
    assert "labels of their own under all" in (folder / "report.html").read_text()
    with pytest.raises(PSANError, match="not 'all'"):
        Method(learners="all")


def test_serving_without_adapting_gives_the_model_as_delivered(toy_data, toy_run):
    served = run(toy_data, "served", from_run=str(toy_run), adapt=False)
    plain = run(toy_data, "plain", method="psan")
    for name in ("rx4", "rx5"):
        paths = (folder / f"models/{name}.safetensors" for folder in (served, plain))
        assert np.array_equal(*(psan_flwr.load_model(path).weights for path in paths))


class Masked(torch.nn.Linear):
    def __init__(self, classes):
        super().__init__(24, classes)
        self.register_buffer("mask", torch.full((4, 4), -torch.inf).triu(1))

    def forward(self, inputs):
        tokens = inputs.view(-1, 4, 6)
        return super().forward(((tokens @ tokens.mT + self.mask).softmax(-1) @ tokens).flatten(1))


def test_a_network_with_an_attention_mask_trains():
    x = np.tile(np.eye(3)[LABEL], 8) + np.random.default_rng(0).normal(0, 0.2, (len(LABEL), 24))
    data = {"x": x, "y": LABEL, "receiver": RECEIVER}
    result = psan_flwr.run(data=data, network=Masked, num_server_rounds=3)
    assert result.receivers["accuracy"].min() > 0.9


NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("1772031201500", 1772031201.5),
        ("1772031201500000", 1772031201.5),
        ("1772360109", 1772360109),
        ("20260301", NOON - 43200),
        ("20260301120000", NOON),
        ("2026-03-01T13:00:00+01:00", NOON),
    ],
)
def test_manifests_and_arrays_read_a_time_alike(text, time):
    assert times_in([text]) == [time]
    for value in {text, int(text) if text.isdecimal() else text}:
        np.savez("data.npz", x=[[0.0]], y=[0], receiver=["r"], time=[value])
        assert open_catalog(DataSpec("arrays", ".")).receivers["r"][0].time == time


@pytest.mark.parametrize("text", ["1772-03-12T01:50", "99999999999", "Monday"])
def test_an_implausible_time_is_refused_with_its_row(text):
    with pytest.raises(PSANError, match=r"line 3.*not a time"):
        times_in(["", text])
    np.savez("data.npz", x=[[0.0]], y=[0], receiver=["r"], time=[text])
    with pytest.raises(PSANError, match=r"sample 0.*not a time"):
        open_catalog(DataSpec("arrays", "."))


def random_manifest(toy_data, rng):
    """Two groups of three boards, each of which misses some of its group's 24 movements."""
    table = pd.DataFrame(read_manifest(toy_data), columns=["path", "receiver", "label"])
    board = table["receiver"].str[-1].astype(int)
    room, place = board // 3, rng.permutation(24)[table.index % 24]
    starts = np.cumsum(rng.uniform(10, 60, (2, 24)), axis=1) + 86_400 * (np.arange(24) // 8)
    table = table.assign(
        path=[str(toy_data / path) for path in table["path"]],
        movement=100 * room + place,
        room=room.astype(str),
        time=(NOON + starts[room, place] + rng.uniform(-0.3, 0.3, len(table))).round(3),
        session=[f"day{day}-minute{n}" for day, n in zip(place // 8, board, strict=True)],
        split=np.where(rng.random((2, 24))[room, place] < 0.4, "Testing", "training"),
    )
    table.loc[rng.random(len(table)) < 0.15, "label"] = ""
    table.loc[rng.integers(len(table)), "session"] = ""
    table.loc[board == 5, "label"] = ""
    return table[rng.random(len(table)) > 0.1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "columns",
    ["room time session", "time session", "room time", "time", "room time session split"],
)
def test_no_movement_is_on_both_sides_and_no_test_row_is_trained_on(columns, seed, toy_data):
    table = random_manifest(toy_data, np.random.default_rng([seed, len(columns)]))
    table[["path", "receiver", "label", *columns.split()]].to_csv("manifest.csv", index=False)
    uses = table["path"].map(uses_in(run(".", "out", seed=seed, **QUICK)))
    counts = Counter(uses)
    assert min(counts["test"], counts["trained"]) >= 12
    tested, trained = (set(table["movement"][uses == use]) for use in ("test", "trained"))
    assert not tested & trained
    if "split" in columns:
        assert not uses[table["split"] == "Testing"].isin(["trained", "unlabelled"]).any()
