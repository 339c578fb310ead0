"""Time and memory beside the last release, each in a fresh process.

python -m benchmarks.beside_release DATA, where DATA holds the real recordings.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

PARAMETERS, SOURCES, TURNS = 11_000_000, 16, 3


def reading(data, read=None):
    """Return the milliseconds of reading a real Widar3 file."""
    if read is None:
        from psan_flwr import read_capture as read
    times = []
    for path in sorted((data / "widar3-raw").rglob("*.dat")) * 30:
        began = time.perf_counter()
        read(path)
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def csiread(data):
    """Return the same for csiread."""
    from csiread import Intel

    return reading(data, lambda path: Intel(str(path), 3, 1, if_report=False).read())


def a_round(data):
    """Return the milliseconds of a round of `psan run`, with 12 simulated sources."""
    from psan_flwr import PSAN
    from psan_flwr.runs.in_process import run_in_process

    ends, aggregate = [], PSAN.aggregate_train
    PSAN.aggregate_train = lambda *given: ends.append(time.perf_counter()) or aggregate(*given)
    run_in_process({"method": "psan", "evaluate-every": 0})
    return 1e3 * statistics.median(after - before for before, after in pairwise(ends))


def default_run(data):
    """Return the seconds of `psan run` from a warm cache, with its report."""
    began = time.perf_counter()
    from psan_flwr.cli.main import main

    main(["run"])
    return time.perf_counter() - began


def teaching(data):
    """Return the seconds of teaching from ten times a run's unlabelled captures, with reading."""
    import psan_flwr as psan
    from psan_flwr.app.settings import parse_settings
    from psan_flwr.data.catalog import open_catalog

    name = "room1-rx1"
    model = psan.run(method="psan", targets=[name], evaluate_every=0).models[name]
    settings = parse_settings({"simulation-repetitions": 40})  # 960 captures
    lines = ["path,receiver,label"]
    for number, recording in enumerate(open_catalog(settings.data).receivers[name]):
        Path(f"{number}.dat").write_bytes(recording.read())
        lines.append(f"{number}.dat,{name},")
    Path("manifest.csv").write_text("\n".join(lines))
    began = time.perf_counter()
    psan.teach(model, ".")
    return time.perf_counter() - began


def peak_memory(data):
    """Return the GB that the strategy takes for a large model, with stand-in clients."""
    import numpy as np
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp

    from psan_flwr import PSAN, Profile, add_handlers
    from psan_flwr.federation.in_process import InProcessGrid

    app, rng = ClientApp(), np.random.default_rng(0)

    @app.train()
    def train(message, context):
        arrays = ArrayRecord([rng.random(PARAMETERS, np.float32)])
        content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 18})})
        return Message(content, reply_to=message)

    add_handlers(
        app,
        describe=lambda context: Profile(f"rx{context.node_id}", "source", rng.random(8)),
        receive=lambda *_: None,
    )
    grid = InProcessGrid(app, {node: {} for node in range(2, SOURCES + 2)})
    initial = ArrayRecord([np.zeros(PARAMETERS, np.float32)])
    PSAN(warmup=0.25, fraction_evaluate=0, checkpoint="checkpoint").start(grid, initial, 4)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


ROWS = {
    row.__name__: row for row in (csiread, reading, a_round, default_run, teaching, peak_memory)
}


def measured(row, checkout, data):
    """Run one row on a checkout's code."""
    with TemporaryDirectory() as scratch:
        command = [sys.executable, __file__, data.absolute(), "--alone", row]
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        done = subprocess.run(
            command, cwd=scratch, env=environment, capture_output=True, check=True
        )
    return float(done.stdout.split()[-1])


def main():
    """Print each row. The two codes take turns, which evens out a busy machine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--alone", choices=ROWS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        print(ROWS[options.alone](options.data))
        return
    from tests.support.docker import ROOT, unpack_release

    with TemporaryDirectory() as scratch:
        checkouts = unpack_release(Path(scratch)), ROOT
        for row in options.rows:
            turns = range(1 if row in ("teaching", "peak_memory") else TURNS)
            figures = [[measured(row, each, options.data) for each in checkouts] for _ in turns]
            release, today = map(statistics.median, zip(*figures, strict=True))
            print(f"{row}: the release {release:.3g}, today {today:.3g}", flush=True)


if __name__ == "__main__":
    main()
