import signal

import pytest

from psan_flwr.cli.main import main
from psan_flwr.data.cache import CACHE_VARIABLE
from tests.support.captures import write_manifest_folder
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
def psan(capsys):
    """Call the command, and give its exit status and all that it printed."""

    def call(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return call
