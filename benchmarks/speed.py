"""Measure each row of docs/performance.md beside its baseline. Name rows to run only those."""

import logging
import os
import shutil
import subprocess
import sys
import time
import timeit
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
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

from psan_flwr import load_model
from psan_flwr.app import client
from psan_flwr.app.node import Memory
from psan_flwr.app.run_folder import load_run
from psan_flwr.app.server import run_federation
from psan_flwr.csi.formats import intel
from psan_flwr.csi.reading import read_capture
from psan_flwr.data.cache import CACHE_VARIABLE
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.features import load_features, warm_cache
from psan_flwr.federation.in_process import InProcessGrid
from psan_flwr.log import FLOWER_LOG
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.report.files import read_json
from psan_flwr.runs.local_flower import flwr_run

HERE = Path(__file__).parent.absolute()
PSAN = Path(sys.executable).with_name("psan")
RECIPE = RECIPES[2]
MANY_CAPTURES, TURNS = 20_000, 3
Row = tuple[str, float, float, str]  # the work, the baseline's figure, ours, and their unit


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the median time of `work`."""
    return median(timeit.repeat(work, number=1, repeat=repeats))


def psan(*arguments: str) -> None:
    """Run the command, and keep its output out of the table."""
    subprocess.run([PSAN, *arguments], stdout=sys.stderr, check=True)


def once(folder: str, *arguments: str) -> Path:
    """Return a folder that several rows need, and make it with `psan` if it is not there."""
    if not Path(folder).exists():
        psan(*arguments)
    return Path(folder).absolute()


def default_run() -> Path:
    """Return a finished default run, which also warms the cache."""
    return once("default", "run", "-c", 'output-dir="default"')


def raw_captures() -> Path:
    """Return the simulated captures as .dat files of Widar3's size and rate."""
    return once("raw", "simulate", "raw")


def empty_cache() -> str:
    """Switch to a new cache, and return the old one."""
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
    job, memory = load_run(default_run()), Memory()
    node = {"partition-id": 0, "num-partitions": 1}
    grid = TimedGrid(client.build_app(memory), {2: node}, partial(client.train_batch, memory))
    grid.starts = []
    torch.set_num_threads(1)
    with threadpool_limits(1):
        run_federation(grid, {"evaluate-every": 0}, has_nodes=False)
        sources = [each for each in memory.receivers.values() if each.name in job.plan.sources]
        shared = baselines.plain_network(len(job.plan.classes))
        examples, task = [source.examples for source in sources], sources[0].task
        recipe = task.selection.recipe
        plain = seconds(lambda: baselines.plain_round(shared, examples, task.sgd, recipe), 30)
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
    """Time the whole command, with the workers' start and the report."""
    default_run()
    psan("run", "-c", "test-fraction=0.7 num-server-rounds=1")  # every capture into the cache
    command = "study", "--methods", "psan", "-c", "evaluate-every=0"
    alone = seconds(lambda: psan(*command, "--workers", "1"))
    yield "psan study", alone, seconds(lambda: psan(*command)), "s"


def in_turns(paths: Sequence[Path], *works: Callable[[Path], object]) -> list[float]:
    """Give each work's ms a file, on one core. They take turns, which evens out a busy machine."""

    def through_all(work: Callable[[Path], object]) -> None:
        for path in paths:
            work(path)

    with threadpool_limits(1):
        turns = [[seconds(partial(through_all, work)) for work in works] for _ in range(TURNS)]
    return (1e3 * np.median(turns, axis=0) / len(paths)).tolist()


def reading() -> Iterator[Row]:
    """Time a file's way to its packets."""
    paths = sorted(raw_captures().rglob("*.dat"))[::5]
    yield "reading a Widar3 file", *in_turns(paths, baselines.read_intel, read_capture), "ms"
    rng, log = np.random.default_rng(0), Path("esp32.csv")
    with log.open("w") as file:
        for packet in range(3000):
            values = " ".join(map(str, rng.integers(-3, 4, 128) + 20))
            header = "STA,24:6F:28:00:00:01,-50,11,1,6,0,1,1,0,0,0,0,-93,0,6,0"
            print(f"CSI_DATA,{header},{10_000 * packet},0,101,0,0,0.0,128,[{values} ]", file=file)
    figures = in_turns([log] * 5, baselines.read_esp32, read_capture)
    yield "reading 3,000 rows of an ESP32", *figures, "ms"


def features() -> Iterator[Row]:
    """Time a capture's way from its file to its features."""
    spec, folder = load_run(default_run()).plan.features, raw_captures()
    catalog = open_catalog(DataSpec("widar3", str(folder)))
    recordings = [recording for each in catalog.receivers.values() for recording in each]
    some = recordings[::10]
    plain, ours = in_turns(
        [folder / recording.name for recording in some[::3]],
        baselines.widar3_recipe,
        lambda path: RECIPE.analyse(read_capture(path), spec),
    )
    yield "features, one core", plain, ours, "ms"
    usual = empty_cache()
    cold, warm = (
        1e3 * seconds(lambda: load_features(some, RECIPE, spec)) / len(some) for _ in range(2)
    )
    yield "features, paths and caching, one core", plain, cold, "ms"
    yield "a warm cache, beside a cold one", cold, warm, "ms"
    empty_cache()
    parallel = 1e3 * seconds(lambda: warm_cache(recordings, RECIPE, spec)) / len(recordings)
    yield "all cores, beside one", cold, parallel, "ms"
    os.environ[CACHE_VARIABLE] = usual


def predict() -> Iterator[Row]:
    """Time one capture from its file to its gesture."""
    model = load_model(default_run() / "models/room1-rx1.safetensors")
    paths = sorted(raw_captures().rglob("*.dat"))[:100]
    lengths = [read_capture(path).times[-1] for path in paths]
    taken = [seconds(lambda path=path: model.predict(path)) for path in paths]
    yield "psan predict, beside the capture", 1e3 * median(lengths), 1e3 * median(taken), "ms"


def start() -> Iterator[Row]:
    """Time a whole run of one round on many captures, which are thinned to 100 packets a second."""
    folder, paths = Path("many"), sorted(raw_captures().rglob("*.dat"))
    folder.mkdir()
    with (folder / "manifest.csv").open("w") as manifest:
        print("path,receiver,label", file=manifest)
        thinned = [(path, read_capture(path)) for path in paths[::7]]
        for number, (path, capture) in enumerate(islice(cycle(thinned), MANY_CAPTURES)):
            log = intel.write(capture.csi[::10], 1e6 * (capture.times[::10] + number) + number)
            (folder / f"{number}.dat").write_bytes(log)
            _, gesture, *_, receiver = path.stem.split("-")
            print(f"{number}.dat,{path.parent.parent.name}-{receiver},{gesture}", file=manifest)
    usual = empty_cache()
    command = ["run", "-c", 'dataset="manifest" data-dir="many" num-server-rounds=1']
    cold, warm = (measured(command) for _ in range(2))
    os.environ[CACHE_VARIABLE] = usual
    yield (
        f"a run on {MANY_CAPTURES:,} captures: a warm cache, beside a cold one",
        cold[0],
        warm[0],
        "s",
    )
    yield "its peak memory, with its workers", cold[1], warm[1], "MB"


def measured(arguments: list[str]) -> tuple[float, float]:
    """Run the command, and return its seconds and the most MB that its processes held at once."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([PSAN, *arguments], stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    if process.returncode:
        sys.exit("The run failed.")
    return time.perf_counter() - started, peak / 1e6


ROWS = [reading, features, predict, local_round, flower_round, study, start]


def main() -> None:
    """Print the table."""
    by_name = {measure.__name__: measure for measure in ROWS}
    if not set(sys.argv[1:]) <= by_name.keys():
        sys.exit(f"The rows are {', '.join(by_name)}.")
    FLOWER_LOG.setLevel(logging.WARNING)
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
