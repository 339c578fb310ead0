"""A deployment in real containers, beside the last release: rounds, a whole run, and idling.

Run it on an otherwise idle machine, from the checkout: python -m benchmarks.containers --help
"""

import argparse
import csv
import re
import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import docker
from tests.support.docker import Stack
from tests.support.places import ROOT

SUBMIT = "docker compose run --rm submit -c "
IDLE_MINUTES = 10


def timed_run(server, name, keys=""):
    """Return a run's seconds, the mean seconds of a round, its losses, and its warnings."""
    began, ends, warnings = time.monotonic(), {}, []
    submit = server.start(f"""{SUBMIT}'output-dir="outputs/{name}" {keys}'""")
    for line in submit.stdout:
        if found := re.search(r"Round (\d+)/", line):
            ends[int(found[1])] = time.monotonic()
        warnings += [line] * bool(re.search("WARNING|ERROR", line))
    assert submit.wait() == 0, warnings
    seconds, numbers = time.monotonic() - began, sorted(ends)
    pace = (ends[numbers[-1]] - ends[numbers[0]]) / (numbers[-1] - numbers[0])
    server.sh(f"docker compose cp superlink:/work/outputs/{name} .")
    with (server.folder / name / "history.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["stage"] == "train"]
    losses = {}
    for row in rows:
        losses.setdefault(row["round"], []).append(float(row["loss"]))
    return seconds, pace, [round(statistics.mean(each), 4) for each in losses.values()], warnings


def fleet(checkout, image, scratch, data, sources):
    """Time four rounds of a server and `sources` receivers, each started once the last is up."""
    folder = scratch / f"fleet-{sources}"
    with (data / "manifest.csv").open() as file:
        names = sorted({row["receiver"] for row in csv.DictReader(file)})[:sources]
    docker.psan_of(
        checkout, "deploy", "init", folder, "--server", "psan.test", "--receivers", ",".join(names)
    )
    docker.build(folder / "server/app", image)
    with docker.machines() as stacks:
        stacks["server"] = server = Stack(folder / "server", "server", image)
        server.override(submit={"environment": {"PYTHONUNBUFFERED": "1"}})
        for name in names:
            stacks[name] = Stack(folder / "receivers" / name, name, image).override()
            docker.assign_receivers(
                data, name, stacks[name].folder / "data", name, is_labelled=True
            )
        for stack in stacks.values():
            stack.sh("docker compose up -d --no-build")
        server.wait_until_online(sources)
        as_released = 'context-widths=""' if image == docker.IMAGE else ""  # for the same losses
        keys = f'num-server-rounds=4 num-targets=0 method="psan" {as_released}'
        _, pace, losses, warnings = timed_run(server, "timed", keys)
    print(f"{sources} sources: {pace:.1f} s a round, losses {losses}", *warnings, flush=True)


def one_machine(checkout, image, scratch, runs):
    """Time whole runs of the one-machine file, and then measure it idle."""
    folder = scratch / "one"
    shutil.copytree(checkout, folder, ignore=shutil.ignore_patterns(".*", "outputs"))
    stack = Stack(folder, "one", image).override()
    try:
        stack.sh("docker compose up -d --no-build")
        stack.wait_until_online(18)
        for number in range(runs):
            seconds, pace, _, warnings = timed_run(stack, f"run-{number}")
            errors = [line for line in stack.logs().splitlines() if docker.ERRORS.search(line)]
            counts = f"{len(warnings)} warnings, {len(errors)} errors in the logs"
            print(
                f"Whole run: {seconds:.0f} s, {pace:.1f} s a round, {counts}",
                *errors[:3],
                flush=True,
            )
        time.sleep(60 * (IDLE_MINUTES - 2 if runs else 1))
        before, began = docker.usage("psan-test-one"), time.monotonic()
        time.sleep(120)
        after, seconds = docker.usage("psan-test-one"), time.monotonic() - began
    finally:
        stack.remove()
    cores = sum(after[name][0] - before[name][0] for name in after) / seconds
    memory = max(megabytes for name, (_, megabytes) in after.items() if "-room" in name)
    print(f"Idle: {cores:.2f} cores, and at most {memory:.0f} MB a node", flush=True)


def simulated(scratch):
    """Write two simulated rooms' twelve receivers as a manifest folder."""
    folder = scratch / "simulated"
    docker.psan_of(ROOT, "simulate", folder, "-c", "simulation-rooms=2")
    lines = ["path,receiver,label"]
    for path in sorted(folder.rglob("*.dat")):
        _, gesture, *_, receiver = path.stem.split("-")
        place = path.relative_to(folder)
        lines.append(f"{place},{place.parts[0]}-{receiver},gesture{gesture}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return folder


def main():
    """Print each figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("five_people", type=Path, help="that set's folder")
    parser.add_argument("--code", nargs="+", default=["release", "today"])
    parser.add_argument("--parts", nargs="+", default=["4", "12", "one-machine"])
    options = parser.parse_args()
    for code in options.code:
        print(code, flush=True)
        with TemporaryDirectory() as temporary:
            scratch, is_today = Path(temporary), code == "today"
            checkout = ROOT if is_today else docker.unpack_release(scratch / "release")
            image = docker.IMAGE if is_today else docker.RELEASE_IMAGE
            if "4" in options.parts:
                fleet(checkout, image, scratch, options.five_people, 4)
            if "12" in options.parts:
                fleet(checkout, image, scratch, simulated(scratch), 12)
            if "one-machine" in options.parts:  # the release would take an hour for its runs
                one_machine(checkout, image, scratch, runs=3 * is_today)


if __name__ == "__main__":
    main()
