import ast
import subprocess
import sys

import pytest

import psan_flwr
from tests.support.places import ROOT

MAY_IMPORT = {
    "algorithm": set(),
    "federation": {"algorithm"},
    "csi": set(),
    "recipes": {"csi"},
    "model": {"csi", "recipes"},
    "live": {"csi", "recipes", "model"},
    "data": {"csi", "recipes", "model"},
    "training": {"csi", "recipes", "model"},
    "trained": {"csi", "recipes", "model", "live", "training"},
    "teaching": {"csi", "recipes", "model", "live", "data", "training", "trained"},
    "receiver": {"csi", "recipes", "model", "data", "training", "trained", "teaching"},
    "methods": {"algorithm", "federation", "recipes", "model", "training"},
    "report": {"csi", "recipes", "teaching"},
}
MAY_IMPORT["app"] = MAY_IMPORT.keys() - {"live"}
MAY_IMPORT["runs"] = MAY_IMPORT.keys() - {"live", "algorithm"}
MAY_IMPORT["deploy"] = {"recipes", "model", "app"}
MAY_IMPORT["cli"] = MAY_IMPORT.keys() - {"algorithm", "federation"}
FOR_ALL = {
    "__version__",
    "algorithm",
    "code_digest",
    "errors",
    "limits",
    "log",
    "user_code",
    "seeds",
    "storage",
    "text",
}
MAY_USE = {
    "torch": {"training"},
    "ray": {"runs"},
    "flwr": {"federation", "methods", "app", "runs", "deploy"},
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
        ours -= {*psan_flwr.__all__} if folder == "methods" else set()
        assert ours - {folder} - FOR_ALL <= MAY_IMPORT[folder], path
        if path.stem in ("model", "scaffold", "fedbn", "shot", "ifca"):  # which import torch late
            continue
        for library in {name.split(".")[0] for name in imported_by(path)} & MAY_USE.keys():
            assert folder in MAY_USE[library], f"{path} imports {library}"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            "from psan_flwr import PSAN, add_handlers, simulate",
            {"matplotlib", "psan_flwr.csi", "torch", "pandas"},
        ),
        (
            "import psan_flwr.cli.predicting, psan_flwr.cli.listening, psan_flwr.cli.inspecting, "
            "psan_flwr.cli.sensing, psan_flwr.cli.labelling",
            {"torch", "ray", "flwr", "pandas"},
        ),
        (
            "import psan_flwr.cli.main as m; import contextlib\n"
            "with contextlib.suppress(SystemExit): m.main(['--help'])",
            {"torch", "flwr", "numpy"},
        ),
        ("import server_app", {"torch"}),
        ("from psan_flwr import load_model", {"serial", "psan_flwr.live", "torch"}),
    ],
)
def test_light_entry_points_stay_light(code, unwanted):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True, cwd=ROOT).split()
    assert "psan_flwr" in loaded
    assert not unwanted & set(loaded)
