"""The real `flwr run`, on Ray."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from flwr.supercore.constant import APP_PUBLISH_INCLUDE_PATTERNS

import client_app
import server_app
from psan_flwr import PSANError, simulate
from psan_flwr.runs.local_flower import free_port, offline_environment
from tests.support.docker import psan_of
from tests.support.places import ROOT
from tests.support.runs import as_argument, assert_same_models, config, run, run_on_nodes


def copy_checkout(app):
    for name in ("psan_flwr", "server_app", "client_app", "networks"):
        shutil.copytree(ROOT / name, app / name)
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, app)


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
    copy_checkout(app)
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
    assert "Traceback" not in printed
    assert "Exit Code" not in printed


def test_a_missing_folder_is_named_however_many_nodes_miss_it(tmp_path, caplog):
    with pytest.raises(PSANError, match=f"data-dir is not a folder: {tmp_path}/missing"):
        run_on_nodes(config("missing", "run"), 3)
    first_lines = [record.getMessage() for record in caplog.records[:3]]
    assert first_lines[:2] == [f"Data: {tmp_path}/missing", f"Writing to {tmp_path}/run"]
    assert f"Relative paths start at {tmp_path}," in first_lines[2]


def test_the_bundle_that_flower_would_publish_can_write_a_deployment(tmp_path):
    copy_checkout(tmp_path / "app")
    kinds = [pattern[3:] for pattern in APP_PUBLISH_INCLUDE_PATTERNS if pattern.startswith("**/")]
    for path in filter(Path.is_file, (tmp_path / "app").rglob("*")):
        if not any(map(path.match, kinds)):
            path.unlink()
    flwr = shutil.which("flwr", path=os.path.dirname(sys.executable))
    with offline_environment() as offline:
        subprocess.run([flwr, "build", "--app", "app"], env=os.environ | offline, check=True)
    shutil.unpack_archive(*tmp_path.glob("*.fab"), "bundle", "zip")
    psan_of(tmp_path / "bundle", "deploy", "init", "--server", "localhost", "--receivers", "hall")
    assert (tmp_path / "bundle/deployment/server/app/Dockerfile").exists()


@pytest.mark.slow
def test_under_a_bare_flwr_run_a_second_checkout_never_runs_the_firsts_code(toy_data, tmp_path):
    def bare(checkout):
        keys = as_argument(config("data", tmp_path / f"from-{checkout}", num_server_rounds=1))
        command = ["flwr", "run", ".", "--stream", "-c", keys]
        done = subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    for name in ("first", "second"):
        copy_checkout(tmp_path / name)
        shutil.copytree(toy_data, tmp_path / name / "data")
    with (tmp_path / "second/psan_flwr/app/client.py").open("a") as file:
        file.write("# edited\n")
    with offline_environment() as offline:
        environment = (
            os.environ | offline | {"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port())}
        )
        try:
            assert "Delivered 6 models" in bare("first")
            printed = bare("second")
        finally:
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if process.environ().get("FLWR_HOME") == offline["FLWR_HOME"]:
                        process.kill()
    assert f"Data: {tmp_path}/first/data" in printed
    assert f"other code than this app's, from {tmp_path}/first" in printed


def test_the_apps_own_two_apps_run_under_simulate(toy_data, capsys):
    simulate(server_app.app, client_app.app, 3, config(toy_data, "run", num_server_rounds=1))
    assert "Mean accuracy of the targets" in capsys.readouterr().out
