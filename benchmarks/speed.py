"""Measure each row of docs/performance.md beside its baseline. Name rows to run only those."""

import logging
import os
import shutil
import subprocess
import sys
import time
import timeit
import tomllib
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

import baselines
import numpy as np
import psutil
import tomli_w
import torch
from flwr.app import Message
from threadpoolctl import threadpool_limits

from psan_flwr.algorithm.mixing import MixingRule, mix
from psan_flwr.algorithm.transfer import fit_transfer
from psan_flwr.csi import doppler
from psan_flwr.csi.reading import read_capture
from psan_flwr.data.cache import CACHE_VARIABLE
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import load_features, warm_cache
from psan_flwr.experiment import client
from psan_flwr.experiment.in_process import InProcessGrid
from psan_flwr.experiment.local_flower import flwr_run
from psan_flwr.experiment.run_folder import load_job
from psan_flwr.experiment.server import run_federation
from psan_flwr.experiment.site import Site
from psan_flwr.federation.messages import LOG
from psan_flwr.receiver.model_file import load_model
from psan_flwr.receiver.prediction import classify
from psan_flwr.receiver.training import Recipe
from psan_flwr.report.files import read_json

HERE = Path(__file__).parent.absolute()
PSAN = Path(sys.executable).with_name("psan")
Row = tuple[str, float, float, str]  # the work, the baseline's figure, ours, and their unit


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Give the median time of `work`."""
    return median(timeit.repeat(work, number=1, repeat=repeats))


def psan(*arguments: str) -> None:
    """Run the command, and keep its output out of the table."""
    subprocess.run([PSAN, *arguments], stdout=sys.stderr, check=True)


def watched(*arguments: str) -> tuple[float, float]:
    """Run the command, and give its seconds and the peak memory of all its processes in MB."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen([PSAN, *arguments], stdout=sys.stderr) as p:
        while p.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(q.memory_info().rss for q in [p, *p.children(True)]))
            with suppress(psutil.TimeoutExpired):
                if p.wait(0.2):
                    raise subprocess.CalledProcessError(p.returncode, arguments)
    return time.perf_counter() - started, peak / 1e6


def once(folder: str, *arguments: str) -> Path:
    """Give a folder that several rows need, and make it with `psan` if it is not there."""
    if not Path(folder).exists():
        psan(*arguments)
    return Path(folder).absolute()


def default_run() -> Path:
    """Give a finished default run, which also warms the cache."""
    return once("default", "run", "-c", 'output-dir="default"')


def raw_captures() -> Path:
    """Give the simulated captures as .dat files of Widar3's size and rate."""
    return once("raw", "simulate", "raw")


def empty_cache() -> str:
    """Switch to a new cache, and give the old one."""
    old, os.environ[CACHE_VARIABLE] = os.environ[CACHE_VARIABLE], mkdtemp(dir=Path.cwd())
    return old


class TimedGrid(InProcessGrid):
    """Notes when each round's training goes out."""

    starts: list[float]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        """Note the time, and pass the messages on."""
        messages = list(messages)
        if messages[0].metadata.message_type == "train":
            self.starts.append(time.perf_counter())
        return super().push_messages(messages)


def local_round() -> Iterator[Row]:
    """Time whole rounds of `psan run`, with their messages, mixing and checkpoints."""
    job = load_job(default_run())
    settings = job.settings.changed({"output-dir": "rounds", "evaluate-every": 0})
    catalog = open_catalog(settings.data)
    sources = [Site(name, catalog.receivers[name], job).labelled for name in job.plan.sources]
    recipe = Recipe(settings.local_epochs, settings.learning_rate, settings.batch_size, True)
    node = {"partition-id": 0, "num-partitions": 1}
    grid = TimedGrid(client.app, {2: node}, client.train_together)
    grid.starts = []
    torch.set_num_threads(1)
    with threadpool_limits(1):
        shared = baselines.plain_network(len(job.plan.classes))
        plain = seconds(lambda: baselines.plain_round(shared, sources, recipe), 60)
        run_federation(grid, settings)
    yield "a round of psan run", 1e3 * plain, 1e3 * np.diff(grid.starts).mean(), "ms"


def flower_round() -> Iterator[Row]:
    """Time rounds on Flower's simulation runtime."""
    default_run()
    app = Path("app").absolute()
    shutil.copytree(HERE.parent / "psan_flwr", app / "psan_flwr")
    shutil.copy(HERE / "flower_rounds.py", app)
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text("utf-8"))
    project["tool"]["flwr"]["app"] |= {
        "fab-include": ["**/*.py"],
        "components": {f"{s}app": f"flower_rounds:{s}_app" for s in ("server", "client")},
    }
    (app / "pyproject.toml").write_text(tomli_w.dumps(project), "utf-8")
    flwr_run(app, {"output-dir": str(Path("flower").absolute())}, nodes=18)
    means = read_json(Path("flower/rounds.json"))
    yield "a round of flwr run", 1e3 * means["fedavg"], 1e3 * means["psan"], "ms"
    yield "the same with idle clients", 1e3 * means["idle fedavg"], 1e3 * means["idle psan"], "ms"


def study() -> Iterator[Row]:
    """Time the whole command, with Ray's start and the report."""
    default_run()
    psan("run", "-c", "test-fraction=0.9 num-server-rounds=1")  # every capture into the cache
    alone = seconds(lambda: psan("study", "--workers", "1"))
    yield "psan study", alone, seconds(lambda: psan("study")), "s"


def features() -> Iterator[Row]:
    """Time a capture's way from its file to its features."""
    spec, folder = load_job(default_run()).plan.features, raw_captures()
    catalog = open_catalog(DataSpec("widar3", str(folder)))
    recordings = [recording for each in catalog.receivers.values() for recording in each]
    some = recordings[::10]

    def each(work: Callable[[Path], object]) -> float:
        return 1e3 * seconds(lambda: [work(folder / r.name) for r in some], 3) / len(some)

    with threadpool_limits(1):
        plain = each(baselines.widar3_recipe)
        ours = each(lambda p: doppler.spectrogram(doppler.clean_for(read_capture(p), spec), spec))
    yield "features, one core", plain, ours, "ms"
    usual = empty_cache()
    cold, warm = (1e3 * seconds(lambda: load_features(some, spec)) / len(some) for _ in range(2))
    yield "features, paths and caching, one core", plain, cold, "ms"
    yield "a warm cache, beside a cold one", cold, warm, "ms"
    empty_cache()
    parallel = 1e3 * seconds(lambda: warm_cache(recordings, spec)) / len(recordings)
    yield "all cores, beside one", cold, parallel, "ms"
    os.environ[CACHE_VARIABLE] = usual


def server_step() -> Iterator[Row]:
    """Time eq. 13-14 and eq. 12 for 1,000 sources of 100,000 parameters."""
    rng = np.random.default_rng(0)
    models = rng.standard_normal((1000, 100_000), np.float32)
    semantics, weights = rng.random((1000, 1444)), rng.random((1000, 1000), np.float32)
    products = seconds(lambda: (models @ models.T, weights @ models), 3)
    yield "the server's step", products, seconds(lambda: mix(models, MixingRule(0.97)), 3), "s"
    tracemalloc.start()
    mix(models, MixingRule(0.97))
    peak = models.nbytes + tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield "its memory, beside the models'", models.nbytes / 1e6, peak / 1e6, "MB"
    fit = seconds(lambda: fit_transfer(semantics, models, "cosine"))
    yield "fitting G, with its distances", products, fit, "s"


def scale() -> Iterator[Row]:
    """Time whole runs, each from an empty cache."""

    def cold(config: str) -> tuple[float, float]:
        usual = empty_cache()
        measured = watched("run", "-c", config)
        os.environ[CACHE_VARIABLE] = usual
        return measured

    usual_seconds, usual_memory = cold("")
    larger = {"180 receivers": "simulation-rooms=30", "10x captures": "simulation-repetitions=50"}
    for name, config in larger.items():
        taken, memory = cold(config)
        yield f"{name}, time", usual_seconds, taken, "s"
        yield f"{name}, memory", usual_memory, memory, "MB"


def predict() -> Iterator[Row]:
    """Time one capture from its file to its gesture."""
    model = load_model(default_run() / "models/room1-rx1.safetensors")
    paths = sorted(raw_captures().rglob("*.dat"))[:100]
    lengths = [read_capture(path).times[-1] for path in paths]
    taken = [seconds(lambda path=path: classify(model, read_capture(path))) for path in paths]
    yield "psan predict, beside the capture", 1e3 * median(lengths), 1e3 * median(taken), "ms"


ROWS = [local_round, flower_round, study, features, server_step, scale, predict]


def main() -> None:
    """Print the table."""
    by_name = {measure.__name__: measure for measure in ROWS}
    if not set(sys.argv[1:]) <= by_name.keys():
        sys.exit(f"The rows are {', '.join(by_name)}.")
    LOG.setLevel(logging.WARNING)
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ[CACHE_VARIABLE] = f"{scratch}/cache"
        table = ["| Work | Baseline | Ours | Baseline / ours |", "|---|---|---|---|"]
        try:
            for name in sys.argv[1:] or by_name:
                for work, plain, ours, unit in by_name[name]():
                    figures = f"{plain:.4g} {unit} | {ours:.4g} {unit} | {plain / ours:.2f}"
                    table.append(f"| {work} | {figures} |")
        finally:  # a row that fails doesn't cost the earlier ones
            print("", *table, sep="\n")


if __name__ == "__main__":
    main()
