"""The real `flwr run`, on Ray."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil

from tests.support.places import ROOT
from tests.support.runs import as_argument, assert_same_models, config, run


def flwr_run(app, keys):
    """Run the command, and check that it leaves no process behind."""
    command = [shutil.which("psan", path=os.path.dirname(sys.executable)), "flwr-run", app]
    done = subprocess.run(
        [*command, "--nodes", "4", "-c", as_argument(keys)],
        env={**os.environ, "STARTED_BY_TEST": os.getcwd()},
        capture_output=True,
        text=True,
        timeout=300,
    )
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            assert process.environ().get("STARTED_BY_TEST") != os.getcwd(), process.cmdline()
    return done.returncode, done.stdout + done.stderr


def test_flwr_run_works_from_the_bundle_and_agrees_with_psan_run(toy_data, tmp_path):
    app = tmp_path / "app"
    for name in ("psan_flwr", "server_app", "client_app", "networks"):
        shutil.copytree(ROOT / name, app / name)
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, app)
    for side in ("server", "client"):  # only this copy notes where it is imported from
        with (app / f"psan_flwr/app/{side}.py").open("a") as file:
            file.write(f"open({str(tmp_path / side)!r}, 'w').write(__file__)\n")

    own = {"network": "networks.batch_norm:build", "target_labels": 1, "preset": "deployment"}
    own["local_epochs"] = 2  # the default, which must win over the preset
    status, printed = flwr_run(app, config(toy_data, "run", **own))
    assert status == 0, printed
    assert f"Results: {tmp_path / 'run'}" in printed
    assert_same_models(
        tmp_path / "run", run(toy_data, "alone", **own), 1e-4, network=own["network"]
    )
    for side in ("server", "client"):
        assert "/apps/psan.psan-flwr." in (tmp_path / side).read_text()


def test_a_failed_run_exits_non_zero(toy_data):
    status, printed = flwr_run(ROOT, config(toy_data, "run", targets="rx1,rx2,rx3,rx4,rx5"))
    assert status == 1
    assert "needs at least 2 sources" in printed
