import pandas as pd
import pytest

from psan_flwr.experiment import study
from psan_flwr.experiment.methods import METHODS
from tests.support.runs import as_argument, config, run


def arguments(data, folder, *more):
    keys = config(data, folder, targets="", num_server_rounds=3, learning_rate=0.004)
    return ["study", "-c", as_argument(keys), *more]


def test_a_study_equals_its_single_runs_and_rotates_the_targets(psan, toy_data, tmp_path):
    status, printed = psan(*arguments(toy_data, "study", "--seeds", 3, "--workers", 1))
    assert status == 0
    assert "targets - fedavg" in printed
    results = pd.read_csv("study/results.csv")
    assert list(results.columns) == ["seed", "method", "receiver", "role", "accuracy"]
    assert len(results) == 3 * len(METHODS) * 6
    assert results.query("role == 'target'")["receiver"].nunique() == 6
    for method in METHODS:
        keys = {"targets": "", "num_server_rounds": 3, "learning_rate": 0.004, "seed": 1}
        alone = pd.read_csv(
            run(toy_data, tmp_path / method, method=method, **keys) / "receivers.csv"
        )
        within = results[(results["seed"] == 1) & (results["method"] == method)]
        assert list(within["accuracy"]) == list(alone["accuracy"]), method


def test_an_interrupted_study_goes_on_where_it_stopped(psan, toy_data, tmp_path, monkeypatch):
    seeds, work = [], study.train_and_serve

    def stop_once(training):
        seeds.append(training.settings.seed)
        if len(seeds) == 2:
            raise KeyboardInterrupt
        return work(training)

    monkeypatch.setattr(study, "train_and_serve", stop_once)
    command = arguments(toy_data, "", "--seeds", 3, "--methods", "psan", "--workers", 1)
    assert [psan(*command)[0], psan(*command)[0]] == [130, 0]
    assert seeds == [0, 1, 1, 2]
    (results,) = tmp_path.glob("outputs/*/results.csv")
    assert pd.read_csv(results)["seed"].nunique() == 3


def test_ray_gives_the_same_study(psan, toy_data, tmp_path):
    for workers in "12":
        more = ["--seeds", 2, "--methods", "psan,fedavg", "--workers", workers]
        assert psan(*arguments(toy_data, workers, *more))[0] == 0
    for name in ("results.csv", "runs/seed-1/psan/mapping.csv"):
        assert (tmp_path / "1" / name).read_text() == (tmp_path / "2" / name).read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["-c", "batch-size=2"], "batch-size was 6 and is now 2"),
        (["--methods", "x"], "takes some of"),
    ],
)
def test_a_study_refuses_what_does_not_fit_it(change, message, psan, toy_data):
    command = arguments(toy_data, "study", "--seeds", 1, "--methods", "fedavg")
    assert psan(*command)[0] == 0
    status, printed = psan(*command, *change)
    assert status == 1
    assert message in printed
