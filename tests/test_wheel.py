"""The package as others install it: from a wheel, with no checkout on the path."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.support.captures import as_dat, planted_stream
from tests.support.guides import blocks, commands
from tests.support.places import ROOT
from tests.support.runs import as_argument, config


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    install = ["install", "--no-deps", "--no-index", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, *folder.glob("*.whl")], check=True)
    return folder / "site"


def call(site, *command):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_holds_one_typed_package(site):
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "psan_flwr"}
    assert (site / "psan_flwr/py.typed").exists()
    assert str(site) in call(site, sys.executable, "-c", "import psan_flwr as p; print(p.__file__)")


def test_the_researchers_path_with_its_own_method_runs_in_parallel(site, toy_data):
    shutil.copytree(toy_data, "recordings")
    Path("my_method.py").write_text(blocks("docs/studies.md", "python")[0])
    for command in commands("docs/studies.md"):
        shorter = ["--seeds=2", "--workers=2", "-c", "num-server-rounds=6"] * (
            command[0] == "study"
        )
        printed = call(site, site / "bin/psan", *command, *shorter)
    assert all(f"{name} " in printed for name in ("ditto", "still-room", "my_method:METHOD"))
    assert Path("study/table.tex").exists()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_installed_from_a_git_url_it_runs_predicts_and_deploys(toy_data, tmp_path):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, f"git+{ROOT.as_uri()}"], check=True)
    psan = site / "bin/psan"
    call(site, psan, "run", "-c", as_argument(config(toy_data, "run")))
    model, capture = "run/models/rx4.safetensors", toy_data / "rx4/wave-0.dat"
    assert "\twave\t" in call(site, psan, "predict", model, capture)
    call(site, psan, "deploy", "init", "--server", "localhost", "--receivers", "hall")
    assert (tmp_path / "deployment/receivers/hall/app/Dockerfile").exists()


def only_what_is_listed(requirements, folder):
    """Link a file's requirements, and theirs, into a folder."""
    folder.mkdir()
    lines = (ROOT / requirements).read_text().splitlines()
    wanted, seen = [Requirement(line) for line in lines if not line.startswith("#")], set()
    while wanted:
        need = wanted.pop()
        if str(need) not in seen:
            seen.add(str(need))
            needed, extras = distribution(need.name), [{"extra": e} for e in need.extras or [""]]
            for top in {file.parts[0] for file in needed.files} - {"..", *os.listdir(folder)}:
                (folder / top).symlink_to(needed.locate_file(top))
            more = map(Requirement, needed.requires or [])
            wanted += [r for r in more if not r.marker or any(map(r.marker.evaluate, extras))]
    return folder


def test_the_strategys_installation_runs_the_guides_app(site, tmp_path):
    small = only_what_is_listed("requirements-strategy.txt", tmp_path / "small")
    assert not {"torch", "pandas", "ray", "matplotlib"} & set(os.listdir(small))
    app, script, *_ = blocks("docs/strategy.md", "python")
    Path("app.py").write_text(app)
    subprocess.run(
        ["git", "apply"], input=blocks("docs/strategy.md", "diff")[0], text=True, check=True
    )
    printed = call(f"{site}{os.pathsep}{small}", sys.executable, "-S", "-c", script)
    assert "Shares in client-0" in printed
    assert np.load("client-0.npz")["0"].shape == (2,)


def test_the_small_installation_predicts_scores_and_listens(site, toy_run, toy_data, tmp_path):
    small = only_what_is_listed("requirements-predict.txt", tmp_path / "small")
    psan = [sys.executable, "-S", site / "bin/psan"]  # without the environment's own packages
    path, model = f"{site}{os.pathsep}{small}", toy_run / "models/rx4.safetensors"
    (tmp_path / "stream.dat").write_bytes(as_dat(planted_stream(["wave"])))
    assert "\twave\t" in call(path, *psan, "predict", model, toy_data / "rx4/wave-0.dat")
    assert "Accuracy" in call(path, *psan, "score", model, toy_data)
    assert "\twave\t" in call(path, *psan, "listen", model, "stream.dat")
    assert "Added 1" in call(path, *psan, "record", "stream.dat", "new", "--receiver", "a")
    assert "Verdict" in call(path, *psan, "check", "stream.dat")
    assert "moving" in call(path, *psan, "motion", "stream.dat")
    assert "-> wave" in call(path, *psan, "label", "new", "--last", "wave")
    with pytest.raises(AssertionError, match="needs the full installation"):
        call(path, *psan, "run")


def test_the_example_runs_on_it_with_zero_shot_ahead(site, tmp_path):
    shutil.copytree(ROOT / "examples/rotated-digits", tmp_path / "example")
    run = "from psan_flwr.runs.local_flower import *; flwr_run(Path('example'), {}, 12)"
    lines = call(site, sys.executable, "-c", run).splitlines()
    (means,) = (line.replace("%", "").split()[1:] for line in lines if line.startswith("mean "))
    fedavg, zero_shot = map(float, means)
    assert zero_shot > fedavg + 10
