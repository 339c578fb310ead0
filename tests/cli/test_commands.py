import json
import re

import pytest

from tests.support.captures import as_dat, as_npz, planted, read_manifest
from tests.support.runs import as_argument, config, edited_copy


def test_predict_labels_new_captures_and_goes_on_after_a_bad_one(psan, toy_run, tmp_path):
    pull = planted((-12, 12), seed=99, rate=500)
    (tmp_path / "a.dat").write_bytes(as_dat(planted((12, -12), seed=99)))
    (tmp_path / "b.dat").touch()
    (tmp_path / "c.npz").write_bytes(as_npz(csi=pull.csi, timestamps=pull.times))
    model = toy_run / "models/rx4.safetensors"
    status, printed = psan("predict", model, "a.dat", "b.dat", "c.npz")
    assert status == 1
    assert re.match(r"a.dat\tpush\t\d+%\nc.npz\tpull\t\d+%\nb.dat is empty", printed)
    status, printed = psan("predict", model, "a.dat", "--json")
    (row,) = json.loads(printed)
    assert (status, row["label"], list(row["probabilities"])) == (
        0,
        "push",
        ["pull", "push", "wave"],
    )


def test_inspect_counts_a_folder_and_names_what_it_would_skip(psan, toy_data, tmp_path):
    data = edited_copy(toy_data, tmp_path / "data", lambda rows: [*rows, rows[-1]])
    (data / "rx0/push-0.dat").unlink()
    (data / "rx0/push-1.dat").write_bytes(as_dat(planted((0,))))
    (data / "rx1/pull-0.dat").write_bytes(as_dat(planted())[:-1])
    status, printed = psan("inspect", data)
    assert status == 0
    assert re.search(r"pull +push +wave\n.*\nrx0 +8 +6 +8\nrx1 +8 +8 +8\n", printed)
    assert printed.endswith(
        "Used in part: 1\n  rx1/pull-0.dat lost 1 damaged packets\n"
        "Skipped: 3\n  manifest.csv, line 146 repeats line 145\n"
        "  rx0/push-0.dat does not exist\n  rx0/push-1.dat shows no motion\n"
    )


def test_inspect_describes_a_model_and_draws_a_capture(psan, toy_data, toy_run, tmp_path):
    assert "pull, push, wave" in psan("inspect", toy_run / "models/rx4.safetensors")[1]
    assert "100 packets/s" in psan("inspect", toy_data / "rx0/push-0.dat", "--plot")[1]
    assert (tmp_path / "push-0.png").read_bytes().startswith(b"\x89PNG")


def test_simulate_writes_over_nothing(psan, tmp_path):
    (tmp_path / "mine.txt").touch()
    assert psan("simulate", tmp_path) == (
        1,
        f"psan: {tmp_path} is not empty. Choose a new folder.\n",
    )


def test_predict_takes_a_folder_or_a_manifest_and_score_agrees(psan, toy_run, toy_data):
    model = toy_run / "models/rx4.safetensors"
    in_folder = psan("predict", model, toy_data / "rx5")[1].splitlines()
    listed = psan("predict", model, toy_data / "manifest.csv", "--receiver", "rx5")[1].splitlines()
    assert sorted(listed) == in_folder
    right = sum(f"/{line.split()[1]}-" in line for line in listed)
    assert f"{right / 24:.1%} of 24" in psan("score", model, toy_data, "--receiver", "rx5")[1]
    assert len(psan("predict", model, toy_data)[1].splitlines()) == 144


@pytest.mark.parametrize(
    ("data", "doubt"),
    [
        (as_dat(planted(seconds=11)), "lasts 11.0 s, but the model knows captures of 1.4 s"),
        (as_dat(planted(antennas=2)), "has 2 antennas and 30 subcarriers, but the model's radio"),
        (as_dat(planted()) + as_dat(planted(antennas=2))[:9300], "had 60 of 200 packets set aside"),
    ],
    ids=["length", "radio", "dropped"],
)
def test_predict_says_when_to_doubt_its_answer(data, doubt, psan, toy_run, tmp_path):
    (tmp_path / "a.dat").write_bytes(data)
    status, printed = psan("predict", toy_run / "models/rx4.safetensors", "a.dat")
    assert (status, printed.count(doubt)) == (0, 1)


def test_inspect_a_run_and_predict_agree_and_oddities_are_named(psan, toy_data, toy_run, tmp_path):
    def mistype(rows):
        return [[p, n, "wa_ve" if p == "rx2/wave-0.dat" else label] for p, n, label in rows]

    data = edited_copy(toy_data, tmp_path / "data", mistype)
    (data / "rx0/push-0.dat").write_bytes(as_dat(planted(rate=40)))
    (data / "rx0/push-1.dat").write_bytes(as_dat(planted(seconds=9)))
    cause, printed = "rx0/push-0.dat has 40 packets/s, too few", psan("inspect", data)[1]
    assert cause in printed
    assert cause in psan("predict", toy_run / "models/rx0.safetensors", data / "rx0")[1]
    assert cause in psan("run", "-c", as_argument(config(data, "run", num_server_rounds=1)))[1]
    assert "Odd: 1\n  rx0/push-1.dat lasts 9.0 s, but most last 1.4 s" in printed
    assert "A typo? 'wa_ve' (1) is much like 'wave' (47)" in printed
    assert printed.count("A typo?") == 1


def test_a_plain_folder_becomes_a_manifest(psan, tmp_path):
    names = ["a/sit down/1.dat", "a/sit_down-01.dat", "b/unlabelled/x.dat", "b/0001.dat"]
    for seed, name in enumerate(names):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(as_dat(planted(seed=seed)))
    (tmp_path / "data/b/notes.txt").write_text("recorded on Monday")
    assert "`psan manifest data` writes one" in psan("inspect", "data")[1]
    assert "Skipped: b/notes.txt holds no" in psan("manifest", "data")[1]
    labels = {path: label for path, _, label in read_manifest(tmp_path / "data")}
    assert [labels[name] for name in names] == ["sit down", "sit_down", "", ""]
    assert "exists already" in psan("manifest", "data")[1]


def test_a_plot_has_the_format_of_its_name(psan, toy_data, tmp_path):
    assert psan("inspect", toy_data / "rx0/push-0.dat", "--plot", "x.pdf")[0] == 0
    assert (tmp_path / "x.pdf").read_bytes().startswith(b"%PDF")
    assert "must end in" in psan("inspect", toy_data / "rx0/push-0.dat", "--plot", "x.dat")[1]
