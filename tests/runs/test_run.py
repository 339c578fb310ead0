"""Whole runs in one process, on planted captures."""

import json

import numpy as np
import pandas as pd
import pytest

from psan_flwr import load_model
from psan_flwr.data import recording
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.splits import Rule, split
from psan_flwr.runs.in_process import run_in_process
from tests.support.captures import as_dat, planted, write_manifest_folder
from tests.support.places import REAL, needs_real_data
from tests.support.runs import (
    arrays_in,
    assert_same_models,
    config,
    edited_copy,
    models_in,
    receivers_in,
    run,
    run_on_nodes,
    summary_in,
)


def recordings_at(data, name):
    return open_catalog(DataSpec("manifest", str(data))).receivers[name]


def test_a_run_writes_its_files(toy_run):
    table = receivers_in(toy_run)
    assert list(table.columns)[:3] == ["role", "accuracy", "test_examples"]
    assert list(table["role"]) == ["source"] * 4 + ["target"] * 2
    assert table["accuracy"].min() > 0.8
    assert list(models_in(toy_run / "models")) == list(table.index)
    transfer = pd.read_csv(toy_run / "transfer.csv")
    assert transfer.groupby("target")["weight"].sum().tolist() == pytest.approx([1, 1])
    history = pd.read_csv(toy_run / "history.csv").query("role == 'target' and stage == 'evaluate'")
    assert list(history["round"]) == [4, 4, 8, 8, 9, 9]
    assert set(history["receiver"]) == {"rx4", "rx5"}
    summary = summary_in(toy_run)
    returned = 4 * 9 * models_in(toy_run / "models")["rx0"].nbytes  # by four sources in nine rounds
    assert summary["bytes"]["from-receivers"] == pytest.approx(returned, rel=0.02)
    assert summary["bytes"]["to-receivers"] > summary["bytes"]["from-receivers"]
    assert summary["mean-accuracy"]["target"] == pytest.approx(table["accuracy"].iloc[4:].mean())


def test_neither_the_nodes_nor_the_order_of_replies_changes_a_model(toy_data, toy_run, tmp_path):
    two, six = (run_on_nodes(config(toy_data, tmp_path / str(n)), n)[0] for n in (2, 6))
    assert_same_models(two, six)
    assert_same_models(six, toy_run, tolerance=1e-4)  # which trains all sources as one batch


def test_a_seed_repeats_and_trial_transfers_steer_nothing(toy_data, toy_run, tmp_path):
    assert_same_models(run(toy_data, tmp_path / "same", evaluate_every=0), toy_run)
    with pytest.raises(AssertionError):
        assert_same_models(run(toy_data, tmp_path / "other", seed=1), toy_run)


@pytest.mark.parametrize("adapt", [False, True])
def test_shuffling_a_targets_labels_changes_no_model(adapt, toy_data, toy_run, tmp_path):
    def shuffle(rows):
        labels = iter(np.random.default_rng(0).permutation([r[2] for r in rows if r[1] == "rx4"]))
        return [[path, name, next(labels) if name == "rx4" else old] for path, name, old in rows]

    true = run(toy_data, tmp_path / "true", adapt=adapt)
    false = run(edited_copy(toy_data, tmp_path / "data", shuffle), tmp_path / "false", adapt=adapt)
    assert_same_models(true, false)
    own, adapted = (models_in(folder / "models")["rx4"] for folder in (true, toy_run))
    assert np.array_equal(own, adapted) == adapt
    assert (
        receivers_in(false).at["rx4", "accuracy"] < 0.7 < receivers_in(true).at["rx4", "accuracy"]
    )


def test_test_captures_change_no_model(toy_data, toy_run, tmp_path):
    data = edited_copy(toy_data, tmp_path / "data")
    for name in ("rx0", "rx4"):
        for seed, held in enumerate(split(name, recordings_at(data, name), Rule(0)).test):
            (data / held.name).write_bytes(as_dat(planted((-30, -30), [seed, int(name[2])])))
    assert_same_models(run(data, tmp_path / "run"), toy_run)


def test_no_message_carries_a_capture_or_a_captures_label(toy_data, tmp_path):
    """No list grows with the number of captures, and no text names one."""
    more = write_manifest_folder(tmp_path / "more", repetitions=16)
    forms = []
    for data in (toy_data, more):
        folder, carried = run_on_nodes(config(data, tmp_path / f"run of {data.name}"), 6)
        weights = models_in(folder / "models")["rx0"]
        for arrays in arrays_in(carried):
            if "capture-ids" in arrays:  # of the labelled captures that were trained on
                assert arrays["capture-ids"].shape[0] <= 4 * 9
            else:
                assert arrays.count_bytes() == pytest.approx(weights.nbytes, rel=0.03)
        form = set()
        for message in carried:
            small = {**message.content.config_records, **message.content.metric_records}
            assert ".dat" not in repr(small)
            form |= {
                (k, np.size(value)) for record in small.values() for k, value in record.items()
            }
        forms.append(form)
    assert forms[0] == forms[1]
    lists = {key for key, size in forms[0] if size > 1}
    assert lists == {"vector"}


def test_only_the_captures_that_a_run_uses_are_decoded(tmp_path, monkeypatch):
    data, read = write_manifest_folder(tmp_path / "data", repetitions=30), set()
    monkeypatch.setattr(recording, "read_bytes", lambda path: read.add(path) or path.read_bytes())
    run(data, tmp_path / "run", semantic_captures=5, test_fraction=0.0)
    assert len(read) <= 6 * (7 + 5 + 9)  # surveyed, for the semantics, and labelled; of 540


def test_a_receiver_without_labels_is_a_target_without_accuracy(toy_data, tmp_path):
    def unlabel(rows):
        return [[path, name, "" if name == "rx2" else label] for path, name, label in rows]

    folder = run(edited_copy(toy_data, tmp_path / "data", unlabel), tmp_path / "run", targets="")
    assert "\nrx2,target,,0," in (folder / "receivers.csv").read_text()
    assert list(receivers_in(folder)["role"]).count("target") == 1
    assert "rx2" in models_in(folder / "models")


def test_bad_captures_are_skipped_named_and_counted(toy_data, tmp_path, caplog):
    data = edited_copy(toy_data, tmp_path / "data")
    (data / "rx0/push-0.dat").unlink()
    (data / "rx0/pull-1.dat").write_text("<html>")
    (data / "rx1/wave-2.dat").write_bytes((data / "rx1/wave-2.dat").read_bytes()[:-5])
    summary = json.loads((run(data, tmp_path / "run") / "summary.json").read_text())
    assert summary["skipped-captures"] == {"rx0": 2}
    assert "rx0/push-0.dat does not exist" in caplog.text
    assert "rx0/pull-1.dat is a web page" in caplog.text
    assert "rx1/wave-2.dat lost 1 damaged packets" in caplog.text


def test_a_source_that_lacks_a_class_trains_and_is_warned(toy_data, tmp_path, caplog):
    def drop(rows):
        return [row for row in rows if row[1:] != ["rx0", "wave"]]

    folder = run(edited_copy(toy_data, tmp_path / "data", drop), tmp_path / "run")
    assert "rx0 has too few labels, and trains with 0 of 'wave'" in caplog.text
    assert receivers_in(folder).at["rx0", "accuracy"] > 0.8


def test_one_antenna_receivers_run_on_amplitudes_and_hear_so_once(tmp_path, caplog):
    data = write_manifest_folder(tmp_path / "data", antennas=1)
    folder = run(data, tmp_path / "run", num_server_rounds=20)
    assert caplog.text.count("Using amplitudes only") == 1
    assert receivers_in(folder)["accuracy"].mean() > 0.55  # push and pull differ only in sign


def test_the_controls_do_what_they_say(toy_data, toy_run, tmp_path):
    def shares(method):
        folder = run(toy_data, tmp_path / method, method=method, from_run=str(toy_run), pick=False)
        return pd.read_csv(folder / "transfer.csv").pivot_table("weight", "target", "source")

    assert shares("uniform").to_numpy() == pytest.approx(0.25)
    nearest = shares("nearest")
    assert nearest.loc["rx4", ["rx0", "rx2"]].max() == nearest.loc["rx5", ["rx1", "rx3"]].max() == 1
    assert shares("shuffled").to_numpy() == pytest.approx(shares("psan").to_numpy()[::-1])


def test_fedavg_gives_one_model_and_local_keeps_each_to_itself(toy_data, tmp_path):
    shared = models_in(run(toy_data, tmp_path / "fedavg", method="fedavg") / "models")
    assert len({weights.tobytes() for weights in shared.values()}) == 1
    fewer = edited_copy(
        toy_data, tmp_path / "data", lambda rows: [r for r in rows if r[1] != "rx0"]
    )
    among_six, among_five = (
        models_in(run(data, tmp_path / f"local {data.name}", method="local") / "models")["rx4"]
        for data in (toy_data, fewer)
    )
    np.testing.assert_allclose(among_six, among_five, atol=1e-4)


def test_the_papers_recipe_offers_one_model(toy_data, tmp_path):
    summary = json.loads(
        (run(toy_data, tmp_path / "run", preset="paper") / "summary.json").read_text()
    )
    assert summary["choices"] == {"rx4": "paper", "rx5": "paper"}


@needs_real_data
@pytest.mark.parametrize("name", ["five-people", "two-rooms"])
def test_real_captures_are_learnt_far_above_chance(name, tmp_path):
    keys = config(REAL / name, tmp_path / "run", targets="", num_server_rounds=40, seed=100)
    run_in_process(keys)
    table = receivers_in(tmp_path / "run")
    assert (table.groupby("role")["accuracy"].mean() > [0.6, 0.35]).all()  # chance is 0.17

    target = table.query("role == 'target'").index[0]
    held_out = split(target, recordings_at(REAL / name, target), Rule(100)).test
    model, captures = (
        tmp_path / f"run/models/{target}.safetensors",
        [REAL / name / r.name for r in held_out],
    )
    predicted = [load_model(model).predict(capture) for capture in captures]
    right = [guess.label == r.label for guess, r in zip(predicted, held_out, strict=True)]
    assert np.mean(right) == pytest.approx(table.at[target, "accuracy"])
