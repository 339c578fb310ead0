"""Input past each limit of docs/limits.md is refused, in a process with little time and memory."""

import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import scipy.io

from tests.support.captures import as_npz

CAPPED = """
import os, resource, shlex, sys
import psutil
import psan_flwr.runs.in_process, psan_flwr.cli.running, psan_flwr.cli.studying
from psan_flwr.cli.main import main

SECONDS = 15  # of the processor: three times what a refusal may take, for a slow machine
for command in sys.argv[1:]:
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
        resource.setrlimit(resource.RLIMIT_DATA, 2 * (psutil.Process().memory_info().data + 2**30,))
        try:
            os._exit(main(shlex.split(command)))
        except SystemExit:
            os._exit(1)
    print(f"<status {os.waitstatus_to_exitcode(os.wait()[1])}>", file=sys.stderr, flush=True)
"""


def header(shape, kind="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": kind, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def arrays(folder, x, y):
    Path(folder).mkdir()
    with zipfile.ZipFile(f"{folder}/data.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", x)
        archive.writestr("y.npy", y)
    return f"""run -c 'dataset="arrays" data-dir="{folder}"'"""


def test_each_refusal_is_quick_and_names_its_cause(monkeypatch):
    monkeypatch.setenv("PSAN_CACHE_DIR", "cache")
    for name, size in (("model", 1_900_000_000), ("huge-model", 2**32), ("capture", 2**30)):
        with Path(name).open("wb") as file:
            file.truncate(size)
    Path("manifest.csv").write_text("path,receiver,label\n" + "a.dat,r,\n" * 1_000_000)
    for side in ("train", "test"):
        Path(f"mat/{side}_amp/a").mkdir(parents=True)
    scipy.io.savemat(
        "mat/train_amp/a/1.mat", {"CSIamp": np.zeros((342, 99_000), "u1")}, do_compression=True
    )
    Path("long.npz").write_bytes(
        as_npz(csi=np.ones((100_001, 2)), timestamps=np.arange(100_001) / 1e3)
    )
    labels = header((300,), "|u1") + bytes(300)
    causes = {
        arrays("rows", header((20_000_000, 2)), header((20_000_000,))): "500,000 samples",
        arrays("wide", header((300, 10**9)), labels): "16,777,216 numbers",
        arrays("names", header((300, 2)), header((300,), "<U100000000")): "256 characters",
        arrays("packed", header((300, 2**18)) + bytes(300 * 2**20), labels): "would unpack",
        """run -c 'dataset="arrays" data-dir="mat"'""": "16,777,216 numbers",
        "predict model a.dat": "not a model file",
        "predict huge-model a.dat": "2 GiB",
        "inspect capture": "64 MiB",
        "inspect long.npz": "100,000 packets",
        "label . a.dat push": "500,000 rows",
        "study --seeds 1000000000": "10,000 seeds",
        "flwr-run --nodes 1000000000": "limit of 10,000",
        "run -c 'simulation-rooms=1000 simulation-repetitions=1000'": "limit is 1,000,000",
    } | {
        f"run -c {key}=1000000000": "less than or equal to"
        for key in (
            "num-receivers",
            "num-server-rounds",
            "local-epochs",
            "packet-rate",
            "batch-size",
        )
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, *causes], capture_output=True, text=True)
    *answers, rest = done.stderr.split("<status 1>")
    assert "<status" not in "".join([*answers, rest])
    for (command, cause), answer in zip(causes.items(), answers, strict=True):
        assert cause in answer, command
        assert "Traceback" not in answer, command
    assert not list(Path("cache").glob("arrays/*"))
