"""`flwr run` with a SuperLink of its own, which stays on this machine and ends with the run.

A bare `flwr run` leaves its SuperLink running, lends it the first caller's folder and
environment, installs the app's dependencies again, and exits 0 when the run fails.
"""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from psan_flwr.data.cache import CACHE_VARIABLE, cache_folder
from psan_flwr.errors import FederationError
from psan_flwr.runs.flwr_command import Control
from psan_flwr.user_code import USER_CODE_KEYS, is_user_code

SHOW_GPUS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # or Ray hides a GPU from its workers
_START_SECONDS, _STOP_SECONDS = 60, 15


@contextmanager
def offline_environment() -> Iterator[dict[str, str]]:
    """Yield the variables that keep Flower and Ray from contacting anything off this machine."""
    # Ray's sockets live here, and their paths can't be long.
    with TemporaryDirectory(prefix="psan-", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks cloud metadata addresses, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        yield {
            "HOME": home,
            "FLWR_HOME": home,
            "RAY_TMPDIR": home,
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds Ray to the loopback address
            **SHOW_GPUS,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            CACHE_VARIABLE: str(cache_folder()),
        }


def free_port() -> int:
    """Find a port on the loopback address that nothing listens on."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for_port(port: int, process: "subprocess.Popen[bytes]") -> bool:
    """Wait until `process` listens on `port`. False if it ends or takes too long."""
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return True
        time.sleep(0.1)
    return False


def stop_tree(process: "subprocess.Popen[bytes]", grace: float = _STOP_SECONDS) -> None:
    """End a process and all that it started, by force after `grace` seconds."""
    with suppress(psutil.NoSuchProcess):
        family = [root := psutil.Process(process.pid), *root.children(recursive=True)]
        if grace:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def flwr_run(app: Path, config: Mapping[str, object], nodes: int) -> None:
    """Simulate the Flower app in the folder `app` on `nodes` SuperNodes, streaming its log."""
    with offline_environment() as offline:
        home, port = Path(offline["HOME"]), free_port()
        # A user's module may be in the working folder.
        if any(is_user_code(config.get(key)) for key in USER_CODE_KEYS):
            paths = [os.environ.get("PYTHONPATH"), os.getcwd()]
            offline["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        with (home / "superlink.log").open("wb") as log:
            link = subprocess.Popen(
                ["flower-superlink", "--insecure", "--simulation", "--port", str(port)],
                cwd=home,  # so that Ray imports the app from its bundle, and not from here
                env={**os.environ, **offline},
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop it in order
            )
        try:
            if not wait_for_port(port, link):
                raise FederationError(f"The SuperLink did not start:\n{Path(log.name).read_text()}")
            resources = f"num-supernodes={nodes} client-resources-num-cpus=1"
            control = Control.connect(offline, f"127.0.0.1:{port}", None)
            control.run(app, config, "--federation-config", resources)
        finally:
            stop_tree(link)
