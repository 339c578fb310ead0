"""Nothing that a user does to a run may give a wrong result in silence, or lose a good one."""

import shutil
from pathlib import Path

import pytest

from psan_flwr import PSANError
from psan_flwr.runs.in_process import run_in_process
from psan_flwr.storage import locked
from tests.support.runs import (
    as_argument,
    assert_same_models,
    config,
    contents,
    edited_copy,
    receivers_in,
    run,
    summary_in,
)


def relabelled(rows):
    return [[p, n, "pull" if p == "rx1/push-0.dat" else label] for p, n, label in rows]


def test_a_diverging_run_fails_saves_nothing_and_does_not_block_its_retry(toy_data):
    with pytest.raises(PSANError, match=r"diverged.*learning-rate"):
        run(toy_data, "run", learning_rate=200.0, num_server_rounds=1, adapt=True)
    assert not list(Path("run").glob("models/*"))
    assert receivers_in(run(toy_data, "run"))["accuracy"].min() > 0.8


@pytest.mark.parametrize("change", ["label", "file"])
def test_a_resume_refuses_other_data_but_not_moved_data(change, toy_data, toy_run, tmp_path):
    copy, data = shutil.copytree(toy_run, tmp_path / "run"), edited_copy(toy_data, tmp_path / "a")
    assert_same_models(run(data, copy, resume=True), toy_run)
    data, before = (
        edited_copy(data, tmp_path / "b", relabelled if change == "label" else list),
        contents(copy),
    )
    if change == "file":
        (data / "rx1/push-0.dat").write_bytes((data / "rx1/push-0.dat").read_bytes()[:-215])
    with pytest.raises(PSANError, match="The data of rx1 has changed"):
        run(data, copy, resume=True)
    assert contents(copy) == before


def test_another_runs_checkpoint_is_refused(toy_data, toy_run, tmp_path):
    copy = shutil.copytree(toy_run, tmp_path / "run")
    shutil.copy(run(toy_data, "other", batch_size=5) / "checkpoint.safetensors", copy)
    for keys in ({"output": copy, "resume": True}, {"output": "late", "from_run": str(copy)}):
        with pytest.raises(PSANError, match="checkpoint of another run"):
            run(toy_data, **keys)


def test_a_typed_key_wins_even_at_its_default(toy_data):
    trained = run(toy_data, "run", preset="paper", pick=True, adapt=True)
    assert summary_in(trained)["settings"]["pick"] is True
    served = run_in_process({"from-run": "run", "adapt": False})
    assert summary_in(served)["settings"]["adapt"] is False


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"test-fraction": 0.9}, "that would change the split"),
        ({"seed": 1}, "that would change the split"),
        ({"targets": "rx0"}, "rx0, which was a source of that run"),
    ],
)
def test_serving_never_scores_what_was_trained_on(keys, cause, toy_run):
    with pytest.raises(PSANError, match=cause):
        run_in_process({"from-run": str(toy_run), **keys})


def test_a_folder_takes_one_run_at_a_time(toy_data, tmp_path):
    (tmp_path / "run").mkdir()
    with locked(tmp_path / "run"), pytest.raises(PSANError, match="in use by another run"):
        run(toy_data, "run")
    assert (run(toy_data, "run", num_server_rounds=1) / "summary.json").exists()


def test_copies_count_once(toy_data, toy_run, tmp_path, caplog):
    def with_copies(rows):
        return [*rows, ["rx4/copy.dat", "rx4", "push"], ["rx0/z.dat", "rx0", "push"]]

    data = edited_copy(toy_data, tmp_path / "data", with_copies)
    shutil.copy(data / "rx0/push-0.dat", data / "rx4/copy.dat")
    (data / "rx0/z.dat").symlink_to("push-1.dat")
    assert_same_models(run(data, "run"), toy_run)
    assert caplog.text.count("rx4/copy.dat has the same content as rx0/push-0.dat at rx0") == 1
    assert "rx0/z.dat has the same content as rx0/push-1.dat" in caplog.text


def test_a_class_that_no_source_has_is_named_and_counted(psan, toy_data, tmp_path):
    def rename(rows):
        return [[p, n, "hop" if (n, label) == ("rx4", "wave") else label] for p, n, label in rows]

    data = edited_copy(toy_data, tmp_path / "data", rename)
    _, printed = psan("run", "-c", as_argument(config(data, "run", num_server_rounds=1)))
    assert printed.count("rx4 has 8 captures of 'hop', a class that no source can train") == 1


def test_one_usable_class_is_refused(toy_data, tmp_path):
    def spoil(rows):
        return [[p + ".gone" * (label != "push"), n, label] for p, n, label in rows]

    with pytest.raises(PSANError, match=r"only one class, 'push'. No capture of pull, wave"):
        run(edited_copy(toy_data, tmp_path / "data", spoil), "run")


def test_gestures_filters_a_manifest(toy_data):
    folder = run(toy_data, "run", gestures="push,Wave", num_server_rounds=1)
    assert summary_in(folder)["plan"]["classes"] == ["push", "wave"]


def test_a_table_that_lacks_a_column_is_named(psan, toy_run, tmp_path):
    table = shutil.copytree(toy_run, tmp_path / "run") / "receivers.csv"
    table.write_text(table.read_text().replace(",role,", ",part,"))
    assert psan("report", "run") == (
        1,
        "psan: run/receivers.csv can't be read: it lacks the column role\n",
    )
