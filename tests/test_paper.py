import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.places import ROOT


@pytest.mark.slow
def test_the_papers_experiment_runs_on_a_widar3_folder(psan):
    assert psan("simulate", "widar3", "-c", "simulation-repetitions=2")[0] == 0
    flags = "--data", "widar3", "--seeds=1", "--rounds=2", "--workers=1"
    printed = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/paper.py", *flags], text=True
    )
    assert "psan, euclidean" in printed
    assert len(list(Path("outputs/paper/widar3").glob("figure-[123].p*"))) == 6
