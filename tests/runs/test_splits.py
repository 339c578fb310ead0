"""Each split against a planted leak: samples that hold nothing but a mark of their neighbours."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psan_flwr
from psan_flwr import PSANError
from psan_flwr.runs.in_process import run_in_process
from tests.support.captures import as_dat, path, planted, read_manifest, write_manifest
from tests.support.runs import assert_same_models, edited_copy, receivers_in, run, summary_in

RECEIVER, GROUP, LABEL, _ = np.indices((4, 5, 3, 6)).reshape(4, -1)
COLUMNS = {
    "session": {"session": GROUP},
    "person": {"person": GROUP},
    "manifest": {"split": np.where(GROUP < 3, "train", "test")},
    "time": {},
}


def write_marked(folder, noise=0, **columns):
    """Each take, of one class in one group, has a random mark. No mark says what the class is."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 5, 3, 24))[RECEIVER, GROUP, LABEL] + rng.normal(
        0, 0.1, (len(LABEL), 24)
    )
    Path(folder).mkdir()
    np.savez(f"{folder}/data.npz", x=x + noise, y=LABEL, receiver=RECEIVER, **columns)
    return folder


def run_marked(data, output, **keys):
    usual = {"dataset": "arrays", "targets": "3", "num_server_rounds": 15, "labels_per_class": 0}
    return run(data, output, **usual | keys)


@pytest.mark.parametrize("split", COLUMNS)
def test_only_a_random_split_gains_from_the_leak(split):
    data = write_marked("data", **COLUMNS[split])
    leaking, honest = (
        receivers_in(run_marked(data, kind, split=kind, method="local"))["accuracy"].mean()
        for kind in ("random", split)
    )
    assert leaking > 0.9
    assert honest < 0.55  # chance is a third, and there are only 24 marks to test on


@pytest.mark.parametrize("split", [*COLUMNS, "stratified", "random"])
def test_nothing_on_the_test_side_reaches_a_demonstration_a_scale_or_phi(split):
    keys, columns = (
        {"split": split, "method": "psan-demo", "num_server_rounds": 3},
        COLUMNS.get(split, {}),
    )
    first = run_marked(write_marked("data", **columns), "first", **keys)
    tables = pd.concat(map(pd.read_csv, (first / "captures").iterdir()))
    is_tested = np.isin(
        np.arange(len(LABEL)), tables.query("use == 'test'")["capture"].str[2:-1].astype(int)
    )
    assert 0.3 < is_tested.mean() < 0.5
    if split in COLUMNS:
        assert len(set(GROUP[is_tested])) == 2  # the same two at every receiver
    if split == "stratified":
        assert set(np.bincount(3 * RECEIVER[is_tested] + LABEL[is_tested])) == {12}
    spoilt = write_marked("spoilt", 50 * is_tested[:, None], **columns)
    assert_same_models(run_marked(spoilt, "second", **keys), first)


@pytest.mark.parametrize("split", ["time", "stratified"])
def test_neighbours_cut_alike_though_one_missed_some_performances(split, toy_data, tmp_path):
    data = edited_copy(toy_data, tmp_path / "data")
    rows = [[*row, row[0][4:]] for row in read_manifest(data)]
    write_manifest(data, [r for r in rows if r[1] != "rx1" or r[0][-5] not in "016"], ["instance"])
    folder = run(data, "run", split=split, neighbours=True, num_server_rounds=1)
    tables = pd.concat(map(pd.read_csv, (folder / "captures").iterdir()))
    sides = (tables["use"] == "test").groupby(tables["capture"].str[4:])
    assert (sides.nunique().max(), sides.max().sum()) == (1, 9)


def test_unlabelled_captures_of_a_tested_session_are_not_used(toy_data, tmp_path, caplog):
    data = edited_copy(toy_data, tmp_path / "data")
    rows = [
        [p, n, c * (p[-5] not in "07"), f"s{int(p[-5]) // 4}", "-"]
        for p, n, c in read_manifest(data)
    ]
    write_manifest(data, rows, ["session", "notes"])
    table = pd.read_csv(run(data, "run", split="session", num_server_rounds=1) / "captures/rx0.csv")
    halves = table["capture"].str[-5].astype(int) // 4
    assert set(halves[table["use"] == "test"]).isdisjoint(halves[table["use"] != "test"])
    assert caplog.text.count("doesn't use the data's columns notes\n") == 1


@pytest.mark.parametrize(
    ("split", "columns", "message"),
    [
        ("session", {}, "0 has no session for x.0. of the class '0'"),
        (
            "person",
            {"person": np.where((RECEIVER == 2) & (LABEL == 1), 0, GROUP)},
            "2 has '1' for one person",
        ),
        (
            "manifest",
            {"split": np.where(LABEL == 2, "test", "train")},
            "0 has only test captures of '2'",
        ),
        ("manifest", {"split": np.full(len(LABEL), "dev")}, "has the split 'dev'"),
    ],
)
def test_a_split_that_cannot_be_made_names_the_receiver_and_the_class(split, columns, message):
    with pytest.raises(PSANError, match=message):
        run_marked(write_marked("data", **columns), "run", split=split)


def test_widar3s_users_are_its_people():
    few = {"simulation-rooms": 1, "simulation-repetitions": 2, "gestures": "clap,slide"}
    folder = run_in_process({"split": "person", "num-server-rounds": 1, **few})
    table = pd.read_csv(folder / "captures/room1-rx1.csv")
    users = table["capture"].str.extract(r"user(\d+)")[0].groupby(table["use"] == "test").agg(set)
    assert (len(users[True]), users[True] & users[False]) == (2, set())


def test_the_still_room_shows_a_leak_and_the_split_that_closes_it(tmp_path, caplog):
    rows = []
    for session, label, number in np.ndindex(6, 3, 4):
        delay, angle = np.random.default_rng([session, label]).uniform([2e-8, -3], [3e-7, 3])
        capture = planted(seed=len(rows), static=path(1, 0, 0) + path(0.4, delay, angle))
        rows.append([f"{session}-{label}-{number}.dat", "hall", label, session])
        Path(rows[-1][0]).write_bytes(as_dat(capture))
    keys = config_of(write_manifest(tmp_path, rows, ["session"]))
    study = psan_flwr.study(
        **keys, methods=["still-room", "central"], vary={"split": ["random", "session"]}
    )
    leaking, honest = study.summary.query("method == 'still-room'")["sources"]
    assert (leaking > 90, honest < 55) == (True, True)
    assert ('split="random" leaks' in caplog.text, 'split="session" leaks' in caplog.text) == (
        True,
        False,
    )
    assert "leaks" in (study.folder / "report.html").read_text()


def config_of(data):
    few = {"num_server_rounds": 1, "seeds": 3, "workers": 1}
    return {"dataset": "manifest", "data_dir": data, "labels_per_class": 0, **few}


def test_two_sources_give_a_target_their_mean_and_say_so(toy_data, caplog):
    folder = run(toy_data, "run", targets="rx2,rx3,rx4,rx5", pick=False)
    assert set(pd.read_csv(folder / "transfer.csv")["weight"]) == {0.5}
    assert summary_in(folder)["mean-accuracy"]["target"] > 0.8
    assert caplog.text.count("With only two labelled receivers") == 1
