import ast
import subprocess
import sys

import pytest

from tests.support.places import ROOT

MAY_IMPORT = {
    "algorithm": set(),
    "csi": set(),
    "report": set(),
    "federation": {"algorithm"},
    "data": {"csi"},
    "receiver": {"csi"},
    "experiment": {"algorithm", "csi", "report", "federation", "data", "receiver"},
    "deploy": {"experiment"},
    "cli": {"csi", "report", "data", "receiver", "experiment", "deploy"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


@pytest.mark.parametrize(
    "folder", sorted(p.parent.name for p in ROOT.glob("psan_flwr/*/__init__.py"))
)
def test_imports_run_one_way(folder):
    for path in (ROOT / "psan_flwr" / folder).rglob("*.py"):
        ours = {name.split(".")[1] for name in imported_by(path) if name.startswith("psan_flwr.")}
        assert ours - {folder, "__version__"} <= MAY_IMPORT[folder], path


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from psan_flwr import *", {"matplotlib", "csiread", "psan_flwr.csi", "torch", "pandas"}),
        (
            "import psan_flwr.cli.main as m; m.build_parser().print_help()",
            {"torch", "flwr", "numpy"},
        ),
        ("import server_app", {"torch"}),
    ],
)
def test_light_entry_points_stay_light(code, unwanted):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True, cwd=ROOT).split()
    assert "psan_flwr" in loaded
    assert not unwanted & set(loaded)
