"""Packages whose requirements clash with the tested pins. `make test-slow` installs them apart."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def importable(name):
    """Import such a package, or skip. Whatever the main environment has comes first."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path, str(Path(sys.prefix, "optional"))])
        yield pytest.importorskip(name)
