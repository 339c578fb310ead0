import ast
import subprocess
import sys

import pytest

from tests.support.places import ROOT

MAY_IMPORT = {
    "algorithm": set(),
    "federation": {"algorithm"},
    "csi": set(),
    "live": {"csi"},
    "model": {"csi", "live"},
    "data": {"csi", "model"},
    "receiver": {"csi", "model", "data"},
    "report": {"model"},
    "app": {"algorithm", "federation", "csi", "model", "data", "receiver", "report"},
    "runs": {"model", "data", "receiver", "report", "app"},
    "deploy": {"model", "app"},
    "cli": {"csi", "live", "model", "data", "receiver", "report", "app", "runs", "deploy"},
}
FOR_ALL = {"__version__", "errors", "log", "seeds", "storage", "text"}
MAY_USE = {
    "torch": {"receiver"},
    "ray": {"runs"},
    "flwr": {"federation", "app", "runs", "deploy"},
    "pandas": {"report", "app", "runs", "cli"},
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
        assert ours - {folder} - FOR_ALL <= MAY_IMPORT[folder], path
        for library in {name.split(".")[0] for name in imported_by(path)} & MAY_USE.keys():
            assert folder in MAY_USE[library], f"{path} imports {library}"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "from psan_flwr import PSAN, add_handlers",
            {"matplotlib", "psan_flwr.csi", "torch", "pandas"},
        ),
        (
            "import psan_flwr.cli.predicting, psan_flwr.cli.listening, psan_flwr.cli.inspecting",
            {"torch", "ray", "flwr", "pandas"},
        ),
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
