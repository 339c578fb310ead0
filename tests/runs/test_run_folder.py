"""Resuming a run, serving from it, and never destroying it."""

import numpy as np
import pytest

from psan_flwr import FederationError
from psan_flwr.errors import SettingsError
from psan_flwr.federation import engine
from psan_flwr.training import sgd as training
from tests.support.runs import assert_same_models, contents, edited_copy, models_in, run


def test_a_killed_run_resumes_to_the_same_results(toy_data, toy_run, tmp_path, monkeypatch):
    rounds, train = [], training.train

    def die_in_round_8(*arguments):
        rounds.append(None)
        if len(rounds) == 8:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(engine, "_CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(training, "train", die_in_round_8)
    with pytest.raises(KeyboardInterrupt):
        run(toy_data, tmp_path / "run")
    with pytest.raises(FederationError, match="local-epochs was 2 and is now 3"):
        run(toy_data, tmp_path / "run", resume=True, local_epochs=3)
    resumed = run(toy_data, tmp_path / "run", resume=True)
    assert len(rounds) == 10
    assert_same_models(resumed, toy_run)
    assert (resumed / "history.csv").read_text() == (toy_run / "history.csv").read_text()


def test_a_folder_that_holds_a_run_is_refused_and_left_whole(toy_data, toy_run):
    before = contents(toy_run)
    with pytest.raises(SettingsError, match="already holds a run"):
        run(toy_data, toy_run)
    assert contents(toy_run) == before


def test_runs_get_dated_folders_of_their_own(toy_data, tmp_path):
    folders = {run(toy_data, "", num_server_rounds=1) for _ in range(2)}
    assert set((tmp_path / "outputs").iterdir()) == folders
    assert len(folders) == 2


def test_a_late_target_gets_the_model_it_would_have_got(toy_data, toy_run, tmp_path):
    early = edited_copy(toy_data, tmp_path / "a", lambda rows: [r for r in rows if r[1] != "rx5"])
    late = edited_copy(toy_data, tmp_path / "b", lambda rows: [r for r in rows if r[1] == "rx5"])
    stored = run(early, tmp_path / "stored", targets="rx4")
    before = contents(stored)
    served = models_in(run(late, tmp_path / "late", targets="", from_run=str(stored)) / "models")
    assert list(served) == ["rx5"]
    assert np.array_equal(served["rx5"], models_in(toy_run / "models")["rx5"])
    assert contents(stored) == before


def test_serving_cannot_change_what_was_trained(toy_data, toy_run, tmp_path):
    with pytest.raises(SettingsError, match="can't change learning-rate"):
        run(toy_data, tmp_path / "late", from_run=str(toy_run), learning_rate=0.5)
