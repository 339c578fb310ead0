import logging
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import psan_flwr as psan
from networks.batch_norm import build
from psan_flwr import errors
from tests.support.captures import planted, read_manifest, write_manifest
from tests.support.runs import edited_copy


@pytest.fixture
def toy(toy_data):
    return {"dataset": "manifest", "data_dir": toy_data, "num_server_rounds": 9}


def test_every_public_name_is_there_and_every_error_has_one_base():
    assert all(getattr(psan, name).__doc__ for name in psan.__all__)
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    assert all(issubclass(kind, psan.PSANError) for kind in kinds)
    with pytest.raises(psan.PSANError, match=r"missing\.dat does not exist"):
        psan.read_capture("missing.dat")


def test_run_is_quiet_typed_and_leaves_logging_alone(toy, caplog, capsys):
    def state():
        loggers = map(logging.getLogger, ("", "flwr", "psan_flwr"))
        return [(each.level, list(each.handlers), list(each.filters)) for each in loggers]

    before = state()
    result = psan.run(
        **toy, targets=["rx4", "rx5"], labels_per_class=np.int64(1), output_dir=Path("run")
    )
    assert (state(), caplog.text, capsys.readouterr().out) == (before, "", "")
    assert list(result.receivers.query("role == 'target'")["receiver"]) == ["rx4", "rx5"]
    assert (result.folder / "report.html").exists()
    made = planted((-12, 12), seed=77)
    capture, model = psan.Capture(made.csi[..., 0], made.times + 1e9), result.models["rx4"]
    assert model.predict(capture).label == "pull"
    assert model.features(capture).shape == (32, 32)


def test_a_network_with_batch_norm_is_federated_taught_and_never_imported_by_its_file(
    toy, toy_data
):
    result = psan.run(**toy, targets="rx4", network=build, target_labels=1, batch_size=4)
    assert result.receivers["accuracy"].min() > 0.8
    path = result.folder / "models/rx4.safetensors"
    with pytest.raises(psan.PSANError, match="if you name it"):
        psan.load_model(path)
    model = psan.load_model(path, network="networks.batch_norm:build")
    assert model.predict(toy_data / "rx4/wave-0.dat").label == "wave"


def test_a_study_varies_a_key_and_gives_a_papers_table(toy, toy_data, tmp_path, caplog):
    data = edited_copy(toy_data, tmp_path / "data")
    rows = [[*row, f"room {int(row[1][2]) // 3}"] for row in read_manifest(data)]
    write_manifest(data, rows, ["room"])
    (data / "rx0/push-0.dat").write_text("<html>")
    keys = toy | {"data_dir": data, "num_server_rounds": 2, "hold_out": "room", "workers": 1}
    keys |= {"seeds": 3, "methods": ["psan", "uniform"], "against": "uniform"}
    study = psan.study(**keys, vary={"labels_per_class": [1, 2]})

    assert caplog.text.count("rx0/push-0.dat is a web page") == 1
    targets = study.results.query("role == 'target'")
    means = 100 * targets.groupby(["labels-per-class", "method"])["accuracy"].mean()
    table = pd.read_csv(study.folder / "table.csv")
    assert list(table["targets"]) == pytest.approx(list(means), abs=0.01)
    assert table["targets - uniform"][0] == pytest.approx(means.iloc[0] - means.iloc[1], abs=0.01)
    assert len((study.folder / "table.md").read_text().splitlines()) == 6
    assert (study.folder / "plots/methods.pdf").read_bytes().startswith(b"%PDF")
    if shutil.which("pdflatex"):
        command = ["pdflatex", "-halt-on-error", study.folder / "table.tex"]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)

    (data / "rx1/push-0.dat").unlink()
    with pytest.raises(psan.PSANError, match="The data of rx1 has changed"):
        psan.study(**keys, vary={"labels_per_class": [1, 2, 3]}, output_dir=study.folder)


def test_a_study_without_targets_still_gives_its_sources(toy):
    study = psan.study(**toy, num_targets=0, seeds=2, methods=["psan", "uniform"], workers=1)
    assert study.results.groupby("method").size().to_dict() == {"psan": 12, "uniform": 12}
    assert study.summary["sources ±"].isna().all()  # two seeds give no interval
