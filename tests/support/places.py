"""The checkout, and the real recordings, which are not part of it (see CONTRIBUTING.md)."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REAL = Path(os.environ.get("PSAN_TEST_DATA", ROOT.parent / "shared" / "data"))

needs_real_data = pytest.mark.skipif(not REAL.is_dir(), reason="PSAN_TEST_DATA has no recordings")
