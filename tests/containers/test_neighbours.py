"""An unlabelled receiver of three-radios learns from its neighbours, in real containers."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support.docker import ERRORS, Stack, docker, machines, psan_of
from tests.support.places import REAL, ROOT, needs_real_data

pytestmark = [pytest.mark.containers, needs_real_data]
DATA, FIRST_START = REAL / "three-radios", 1_800_000_000
NAMES = ["plain-radio1", "plain-radio2", "plain-radio3"]
TARGET = NAMES[1]


def timed_rows():
    """Return the room's rows with start times, in which only the pauses are made up."""
    rows = pd.read_csv(DATA / "manifest.csv").query("room == 'plain'")
    loops, rng = rows["instance"].str.rpartition("-")[0], np.random.default_rng(0)
    began = dict(zip(loops.unique(), np.cumsum(rng.uniform(30, 90, 20)), strict=True))
    within = [np.load(DATA / path)["timestamps"][0] for path in rows["path"]]
    times = FIRST_START + loops.map(began) + within + rng.uniform(-0.3, 0.3, len(rows))
    return rows.assign(time=times.round(3)).drop(columns="instance")


def test_the_target_reaches_90_percent_and_the_server_keeps_no_time_or_key(tmp_path):
    rows, folder = timed_rows(), tmp_path / "deployment"
    psan_of(ROOT, "deploy", "init", folder, "--server", "psan.test", "--receivers", ",".join(NAMES))
    is_new = (rows["receiver"] == TARGET) & (rows["session"] > "take07")
    with machines() as stacks:
        stacks["server"] = server = Stack(folder / "server", "server").override()
        server.sh("docker compose up -d --build")
        for name in NAMES:
            stacks[name] = Stack(folder / "receivers" / name, name).override()
            data, own = stacks[name].folder / "data", rows[(rows["receiver"] == name) & ~is_new]
            shutil.copytree(DATA / name, data / name)
            own = own.assign(label="") if name == TARGET else own
            own.to_csv(data / "manifest.csv", index=False)
            stacks[name].sh("docker compose up -d --no-build")
        printed = server.sh("""docker compose run --rm submit -c 'output-dir="outputs/first"'""")
        assert f"{TARGET} learned from plain-radio1, plain-radio3." in printed

        paths = " ".join(f"/data/{path}" for path in rows.loc[is_new, "path"])
        printed = stacks[TARGET].sh(
            f"docker compose run --rm node psan predict /models/{TARGET}.safetensors {paths}"
        )
        answers = [line.split("\t")[1] for line in printed.splitlines() if ".npz\t" in line]
        accuracy = np.mean(rows.loc[is_new, "label"] == answers)
        print(f"{TARGET}, without labels, is right on {accuracy:.1%} of {len(answers)} captures")
        assert accuracy >= 0.9

        for volume in ("/state", "/work/outputs"):
            docker("cp", f"{server.container('superlink')}:{volume}", tmp_path / "stored")
        (tmp_path / "stored/log").write_text(server.logs())
        assert not ERRORS.search(stacks[TARGET].logs())

    (run,) = (tmp_path / "stored").rglob("run.json")
    assert json.loads(run.read_text())["time_alignment"]["alignments"]
    key = (folder / "receivers" / TARGET / "keys/neighbours.key").read_bytes().strip()
    # Messages pass through the SuperLink's database, so this covers what it still holds of them.
    secrets = re.compile(rb"(?<![\d.])%d\d{4}\.\d|%s" % (FIRST_START // 10_000, key))
    assert secrets.search((folder / "receivers" / TARGET / "data/manifest.csv").read_bytes())
    files = [*(tmp_path / "stored").rglob("*"), *(folder / "server").rglob("*")]
    assert any(path.name == "superlink.db" for path in files)
    assert not [path for path in files if path.is_file() and secrets.search(path.read_bytes())]
