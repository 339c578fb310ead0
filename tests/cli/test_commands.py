import json
import re

from tests.support.captures import as_dat, as_npz, planted
from tests.support.runs import edited_copy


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
