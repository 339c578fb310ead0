"""Short runs on a manifest folder."""

import shutil

import numpy as np
import tomli_w

from psan_flwr.experiment.in_process import run_in_process
from psan_flwr.experiment.settings import parse_settings
from psan_flwr.receiver.model_file import load_model
from tests.support.captures import read_manifest, write_manifest


def config(data, output, **changes):
    keys = {
        "dataset": "manifest",
        "data_dir": str(data),
        "output_dir": str(output),
        "targets": "rx4,rx5",
        "num_server_rounds": 9,
        "evaluate_every": 4,
        **changes,
    }
    return {key.replace("_", "-"): value for key, value in keys.items()}


def as_argument(keys):
    return " ".join(line.replace(" = ", "=", 1) for line in tomli_w.dumps(keys).splitlines())


def run(data, output, **changes):
    return run_in_process(parse_settings(config(data, output, **changes)))


def edited_copy(data, folder, edit=lambda rows: rows):
    """Copy a manifest folder, with `edit` applied to its rows."""
    shutil.copytree(data, folder)
    return write_manifest(folder, edit(read_manifest(folder)))


def models_in(folder):
    models = map(load_model, sorted(folder.glob("*.safetensors")))
    return {model.receiver: model.weights for model in models}


def assert_same_models(folder, other, tolerance=0.0):
    ours, theirs = models_in(folder / "models"), models_in(other / "models")
    assert ours
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance, err_msg=name)
