"""Short runs on a manifest folder."""

import json
import shutil

import numpy as np
import pandas as pd
import tomli_w

from psan_flwr import load_model
from psan_flwr.app import client, packing
from psan_flwr.app.node import Memory
from psan_flwr.app.server import run_federation
from psan_flwr.runs.in_process import run_in_process
from tests.support.captures import read_manifest, write_manifest
from tests.support.toy_app import UnrulyGrid


def config(data, output, **changes):
    keys = {
        "dataset": "manifest",
        "data_dir": str(data),
        "output_dir": str(output),
        "targets": "rx4,rx5",
        "labels_per_class": 3,
        "num_server_rounds": 9,
        "evaluate_every": 4,
        **changes,
    }
    return {key.replace("_", "-"): value for key, value in keys.items() if value is not None}


def as_argument(keys):
    return " ".join(line.replace(" = ", "=", 1) for line in tomli_w.dumps(keys).splitlines())


def run(data, output, **changes):
    return run_in_process(config(data, output, **changes))


def edited_copy(data, folder, edit=lambda rows: rows):
    """Copy a manifest folder, with `edit` applied to its rows."""
    shutil.copytree(data, folder)
    return write_manifest(folder, edit(read_manifest(folder)))


def models_in(folder, **own_code):
    models = [load_model(path, **own_code) for path in sorted(folder.glob("*.safetensors"))]
    return {model.receiver: model.weights for model in models}


def assert_same_models(folder, other, tolerance=0.0, **own_code):
    ours, theirs = models_in(folder / "models", **own_code), models_in(other / "models", **own_code)
    assert ours
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance, err_msg=name)


def flipped(data, place=-9):
    """Return `data` with one bit changed."""
    damaged = bytearray(data)
    damaged[place] ^= 1
    return bytes(damaged)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def receivers_in(folder):
    return pd.read_csv(folder / "receivers.csv", index_col="receiver")


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def arrays_in(messages):
    """Return every record of arrays that travelled, as its handler saw it."""
    return [
        packing._unpacked(record)
        for message in messages
        for record in message.content.array_records.values()
    ]


def run_on_nodes(keys, count):
    nodes = {50 - n: {"partition-id": n, "num-partitions": count} for n in range(count)}
    grid = UnrulyGrid(client.build_app(Memory()), nodes)
    return run_federation(grid, keys), grid.carried
