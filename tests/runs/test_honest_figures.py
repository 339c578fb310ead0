"""Default runs and scores on data that invites a flattering figure."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psan_flwr
from psan_flwr import PSANError
from psan_flwr.report.text import describe_results
from tests.runs.test_splits import COLUMNS, GROUP, LABEL, RECEIVER, run_marked, write_marked
from tests.support.captures import as_dat, planted, read_manifest, write_manifest, write_receiver
from tests.support.runs import assert_same_models, edited_copy, receivers_in, run, summary_in


def groups_used(folder, use, receiver="0"):
    table = pd.read_csv(folder / f"captures/{receiver}.csv")
    names = table.loc[table["use"].isin(use), "capture"]
    return set(GROUP[[int(name[2:-1]) for name in names]].tolist())


def printed_json(psan, *arguments):
    printed = psan(*arguments, "--json")[1]
    return json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]


@pytest.mark.parametrize(
    ("split", "columns"),
    [
        ("manifest", COLUMNS["manifest"] | {"session": GROUP % 2}),
        ("session", {"session": GROUP, "time": np.arange(len(GROUP))}),
        ("time", {"session": 0 * GROUP, "time": np.arange(len(GROUP))}),
    ],
)
def test_the_default_split_uses_what_the_data_says(split, columns):
    folder = run_marked(write_marked("data", **columns), "out", method="local")
    assert summary_in(folder)["split"] == split
    assert receivers_in(folder)["accuracy"].mean() < 0.55
    assert split != "manifest" or groups_used(folder, ["trained", "unlabelled"]) == {0, 1, 2}


def test_one_receiver_with_one_session_does_not_let_the_others_leak():
    data = write_marked("data", session=np.where(RECEIVER == 1, 9, GROUP))
    table = receivers_in(run_marked(data, "out", method="local"))
    assert table["test_examples"].tolist() == [36, 0, 36, 36]


@pytest.mark.parametrize("split", ["session", "person"])
def test_seeds_take_the_groups_in_turn(split):
    data, keys = (
        write_marked("data", **COLUMNS[split]),
        {"test_fraction": 0.2, "num_server_rounds": 1},
    )
    folders = (
        run_marked(data, str(n), split=split, seed=n, method="fedavg", **keys) for n in range(5)
    )
    assert Counter(g for each in folders for g in groups_used(each, ["test"])) == Counter(range(5))


def test_receivers_that_are_one_person_each_are_told_to_be_targets():
    with pytest.raises(PSANError, match="held out as targets"):
        run_marked(write_marked("data", person=RECEIVER), "out", split="person")


@pytest.mark.parametrize("kind", [float, "datetime64[s]", "U19"])
def test_a_split_by_time_goes_by_the_array_time(kind):
    newest_first = -np.arange(len(GROUP))
    times = newest_first if kind is float else newest_first.astype("datetime64[s]").astype(kind)
    folder = run_marked(write_marked("data", time=times), "out", split="time", num_server_rounds=1)
    assert groups_used(folder, ["test"]) == {0, 1}


def test_the_result_says_what_was_held_out(toy_data, tmp_path, psan):
    data = shutil.copytree(toy_data, tmp_path / "data")
    write_manifest(data, [[*row, "ab"[row[1] > "rx2"]] for row in read_manifest(data)], ["room"])
    assert "own room, which flatters" in describe_results(run(data, "shared"))
    folder = run(data, "apart", targets="", hold_out="room")
    for text in (psan("report", folder)[1], (folder / "report.html").read_text()):
        assert "Held out: random captures" in text
        assert "no source shares" in text


def test_copies_of_noise_score_as_noise():
    x = np.random.default_rng(0).normal(size=(len(LABEL), 24))
    Path("data").mkdir()
    np.savez("data/data.npz", x=x.repeat(5, 0), y=LABEL.repeat(5), receiver=RECEIVER.repeat(5))
    table = receivers_in(run_marked("data", "out", method="local"))
    assert table["test_examples"].sum() < len(LABEL)
    assert table["accuracy"].mean() < 0.5


def test_no_command_scores_a_model_on_labels_that_trained_it(toy_data, toy_run, psan):
    trained = pd.read_csv(toy_run / "captures/rx0.csv").query("use == 'trained'")
    for owner in ("rx0", "rx4"):
        score = printed_json(psan, "score", toy_run / f"models/{owner}.safetensors", toy_data)
        assert score["receivers"]["rx0"]["count"] == 24 - len(trained)
        assert score["count"] == score["receivers"][owner]["count"]  # the headline is its own
    printed = psan("validate", toy_data, "--model", toy_run / "models/rx0.safetensors")[1]
    assert f"taught {len(trained)} of these captures, so first models" in printed


def test_unusable_captures_count_against_a_lesson(psan):
    rows = write_receiver(Path(), "hall", 0)
    for seed, (path, *_) in enumerate(rows):
        if seed % 8 > 2:
            Path(path).write_bytes(as_dat(planted(seed=seed, seconds=0.2)))
    result = printed_json(psan, "validate", write_manifest(Path(), rows))
    assert result["count"] == 24
    assert result["accuracy"] <= 9 / 24
    assert "15 captures are unusable" in result["advice"][0]


def test_a_poor_model_accuses_no_label(psan):
    rows = write_receiver(Path(), "hall", 0)
    labels = np.random.default_rng(0).permutation([label for *_, label in rows])
    write_manifest(Path(), [[*row[:2], label] for row, label in zip(rows, labels, strict=True)])
    result = printed_json(psan, "validate", ".")
    assert result["accuracy"] < 0.6
    assert not result["suspects"]


def test_a_run_resumes_on_the_captures_that_it_began_with(toy_data, tmp_path, caplog):
    def halt(report):
        if report.round == 5:
            raise KeyboardInterrupt

    data = edited_copy(toy_data, tmp_path / "data")
    keys = {"dataset": "manifest", "data_dir": data, "targets": "rx4,rx5", "num_server_rounds": 9}
    with pytest.raises(KeyboardInterrupt):
        psan_flwr.run(output_dir="out", on_round=halt, labels_per_class=3, **keys)
    (data / "new.dat").write_bytes(as_dat(planted(seed=7)))
    write_manifest(data, [*read_manifest(data), ["new.dat", "rx4", ""]])
    assert_same_models(run(data, "out", resume=True), run(toy_data, "whole"))
    assert "since the run began are not used: at rx4" in caplog.text


def test_varied_values_stay_names_and_text(toy_data, tmp_path):
    data = edited_copy(
        toy_data,
        tmp_path / "data",
        lambda rows: [[p, n.replace("rx5", "=cmd()"), c] for p, n, c in rows],
    )
    keys = {"dataset": "manifest", "data_dir": data, "num_server_rounds": 1, "workers": 1}
    study = psan_flwr.study(seeds=1, methods=["psan"], vary={"targets": ["rx4", "=cmd()"]}, **keys)
    assert study.summary["targets="].tolist() == ["rx4", "=cmd()"]
    for name in ("results.csv", "table.csv"):
        assert "'=cmd()" in (study.folder / name).read_text()
        assert not pd.read_csv(study.folder / name).isin(["=cmd()"]).any(axis=None)


def test_a_failing_recipe_gives_its_own_error_first(toy_data):
    with pytest.raises(PSANError) as caught:
        psan_flwr.run(
            dataset="manifest",
            data_dir=toy_data,
            recipe=psan_flwr.Recipe(shape=(4,), features=lambda _: 1 / 0),
        )
    assert "division by zero" in str(caught.value).partition("needs at least")[0]


def test_a_network_with_a_constant_that_no_file_keeps_is_refused(toy_data, own_file):
    own_file(
        "drawing",
        """
import numpy as np, torch

class Network(torch.nn.Linear):
    def __init__(self, classes):
        super().__init__(32, classes)
        self.mixer = torch.tensor(np.random.default_rng(SEED).normal(size=(1024, 32))).float()

    def forward(self, x):
        return super().forward(x.flatten(1) @ self.mixer / 32)

SEED = 0
""",
    )
    folder = run(toy_data, "fixed", network="drawing:Network", method="psan")
    import drawing

    drawing.SEED = 1  # as if it were drawn once in each process
    with pytest.raises(PSANError, match="gives other outputs"):
        psan_flwr.load_model(folder / "models/rx4.safetensors", "drawing:Network")
    drawing.SEED = None
    with pytest.raises(PSANError, match="register_buffer"):
        run(toy_data, "out", network="drawing:Network")
