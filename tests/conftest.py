import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from psan_flwr import load_model, teach
from psan_flwr.cli.main import main
from psan_flwr.data.cache import CACHE_VARIABLE
from tests.support.broker import Broker
from tests.support.captures import write_manifest, write_manifest_folder, write_receiver
from tests.support.runs import run


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(autouse=True)
def _empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """Six labelled receivers with three easy gestures. Copy it before changing it."""
    return write_manifest_folder(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_run(toy_data, tmp_path_factory):
    """A finished run with rx4 and rx5 as targets. Copy it before changing it."""
    return run(toy_data, tmp_path_factory.mktemp("run"))


@pytest.fixture
def model_file(toy_run):
    return toy_run / "models/rx4.safetensors"


@pytest.fixture
def model(model_file):
    return load_model(model_file)


@pytest.fixture(scope="session")
def one_antenna_model(tmp_path_factory):
    """The file of a first model of push and wave, from amplitudes."""
    folder = tmp_path_factory.mktemp("amplitudes")
    rows = write_receiver(folder, "hall", 0, antennas=1)
    write_manifest(folder, [row for row in rows if row[2] != "pull"])
    teach(None, folder).save(folder / "model")
    return folder / "model"


@pytest.fixture
def broker():
    with closing(Broker()) as broker:
        broker.start()
        yield broker


@pytest.fixture
def own_file(monkeypatch):
    """Write a user's module into the working folder, as if a new process were to import it."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write(name, code):
        Path(f"{name}.py").write_text(code)
        names.add(name)
        sys.modules.pop(name, None)

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def psan(capsys):
    """Call the command, and return its exit status and all that it printed."""

    def call(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return call
