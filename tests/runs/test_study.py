import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from psan_flwr.methods.registry import METHODS, USUAL_METHODS
from psan_flwr.runs import study, workers
from tests.support.runs import as_argument, config, run

SHORT = {"targets": "", "num_server_rounds": 3, "learning_rate": 0.004}


def arguments(data, folder, *more):
    keys = config(data, folder, **SHORT)
    return ["study", "-c", as_argument(keys), *more]


def test_a_study_equals_its_single_runs_and_rotates_the_targets(psan, toy_data, tmp_path):
    status, printed = psan(*arguments(toy_data, "study", "--seeds", 3, "--workers", 1))
    assert status == 0
    assert "targets - fedavg" in printed
    assert "Too few seeds (3)" in printed
    results = pd.read_csv("study/results.csv")
    assert list(results.columns)[:5] == ["seed", "method", "receiver", "role", "accuracy"]
    assert len(results) == 3 * len(USUAL_METHODS) * 6
    assert results.query("role == 'target'")["receiver"].nunique() == 6
    for method in USUAL_METHODS:
        keys = SHORT | {"seed": 1}
        alone = pd.read_csv(
            run(toy_data, tmp_path / method, method=method, **keys) / "receivers.csv"
        )
        within = results[(results["seed"] == 1) & (results["method"] == method)]
        assert list(within["accuracy"]) == list(alone["accuracy"]), method


def test_an_interrupted_study_goes_on_where_it_stopped(psan, toy_data, tmp_path, monkeypatch):
    seeds, work = [], workers.train_and_serve

    def stop_once(piece):
        seeds.append(piece.overrides["seed"])
        if len(seeds) == 2:
            raise KeyboardInterrupt
        return work(piece)

    monkeypatch.setattr(workers, "train_and_serve", stop_once)
    command = arguments(toy_data, "outputs/s", "--seeds", 3, "--methods", "psan", "--workers", 1)
    assert [psan(*command)[0], psan(*command)[0]] == [130, 0]
    assert seeds == [0, 1, 1, 2]
    (results,) = tmp_path.glob("outputs/*/results.csv")
    assert pd.read_csv(results)["seed"].nunique() == 3


def test_workers_give_the_same_study_after_a_sigterm(psan, toy_data, tmp_path):
    def study_on(count):
        return arguments(toy_data, count, "--seeds=4", "--methods=psan", f"--workers={count}")

    command = [Path(sys.executable).with_name("psan"), *study_on("2")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "1 of 4: seed" in line)
        process.terminate()
        assert process.stderr.read().endswith("psan: interrupted\n")
    assert process.returncode == 130
    assert [psan(*study_on(count))[0] for count in "12"] == [0, 0]
    for name in ("results.csv", "runs/seed-1/psan/mapping.csv"):
        assert (tmp_path / "1" / name).read_text() == (tmp_path / "2" / name).read_text()


@pytest.fixture(scope="module")
def finished(toy_data, tmp_path_factory):
    keys = config(toy_data, tmp_path_factory.mktemp("study"), **SHORT)
    return study.run_study(study.Study(keys, 1, ["fedavg"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["-c", "batch-size=2"], "batch-size was 6 and is now 2"),
        (["--methods", "x"], "takes some of"),
        (["--vary", "batch-size=2,3"], "varies no key"),
        (["--against", "psan"], "Can't compare against psan"),
        (["--seeds", "2", "--address", "http://127.0.0.1:8265"], "a Ray dashboard's address"),
    ],
)
def test_a_study_refuses_what_does_not_fit_it(change, message, psan, toy_data, finished):
    command = arguments(
        toy_data, shutil.copytree(finished, "study"), "--seeds=1", "--methods=fedavg"
    )
    status, printed = psan(*command, *change)
    assert status == 1
    assert message in printed


def test_all_means_all_that_the_data_allows_and_a_grid_can_grow(psan, toy_data):
    status, printed = psan(*arguments(toy_data, "all", "--seeds=1", "--methods=all", "--workers=1"))
    ran = set(pd.read_csv("all/results.csv")["method"])
    assert (status, ran) == (0, set(METHODS)), printed
    grid = arguments(
        toy_data, "grid", "--seeds=1", "--methods=fedavg", "--workers=1", "--vary=batch-size=2,3"
    )
    assert [psan(*grid, f"--vary=local-epochs={values}")[0] for values in ("1", "2")] == [0, 0]
    assert len(pd.read_csv("grid/table.csv")[["batch-size", "local-epochs"]].drop_duplicates()) == 4
