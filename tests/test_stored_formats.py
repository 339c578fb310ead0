"""Each folder in stored/ is a run on the toy captures, as one format version wrote it.

They are never rewritten: a new version adds a folder.
"""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from psan_flwr.federation.checkpoint import load_checkpoint
from psan_flwr.runs.in_process import run_in_process
from tests.support.places import ROOT
from tests.support.runs import as_argument, assert_same_models


@pytest.fixture(params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_its_model_predicts_as_it_did(stored, toy_data, psan):
    model, capture = stored / "models/rx4.safetensors", toy_data / "rx4/push-0.dat"
    (now,) = json.loads(psan("predict", "--json", model, capture)[1])
    then = json.loads((stored / "prediction-of-push-0.json").read_text())
    assert now["probabilities"] == pytest.approx(then, abs=1e-3)
    assert np.ptp(list(then.values())) > 0.1


def test_its_federation_serves_the_same_model(stored, toy_data, tmp_path, psan):
    keys = {"from-run": "stored", "data-dir": str(toy_data), "targets": "rx4", "output-dir": "late"}
    assert psan("run", "-c", as_argument(keys))[0] == 0
    # A taught model went through SGD, which amplifies another processor's rounding.
    is_taught = json.loads((stored / "run.json").read_text())["settings"].get("target-labels")
    assert_same_models(tmp_path / "late", stored, tolerance=5e-3 if is_taught else 1e-5)


def test_its_report_is_drawn_again(stored, psan):
    status, printed = psan("report", stored)
    assert status == 0
    assert "rx4 target" in printed


def test_its_checkpoint_takes_more_rounds(stored, toy_data):
    settings = json.loads((stored / "run.json").read_text())["settings"]
    rounds = settings["num-server-rounds"] + 1
    keys = {"data-dir": str(toy_data), "output-dir": str(stored), "num-server-rounds": rounds}
    settings.pop("recipe", None)  # which the command that began it never named
    run_in_process(settings | keys | {"resume": True})
    assert load_checkpoint(stored / "checkpoint.safetensors").round == rounds


def test_a_study_of_version_2_is_extended_by_its_old_command(toy_data, tmp_path, psan):
    study = shutil.copytree(ROOT / "tests/runs/study-version-2", tmp_path / "study")
    before = pd.read_csv(study / "results.csv")
    keys = {"dataset": "manifest", "data-dir": str(toy_data), "output-dir": "study"}
    keys |= {"num-server-rounds": 3, "evaluate-every": 0}
    flags = "--seeds", 3, "--workers", 1, "--methods", "psan"
    assert psan("study", *flags, "-c", as_argument(keys))[0] == 0
    after = pd.read_csv(study / "results.csv")
    pd.testing.assert_frame_equal(after.query("seed < 2")[before.columns], before)
    added = json.loads((study / "runs/seed-2/psan/run.json").read_text())
    assert added["settings"]["recipe"] == 1
