import inspect
import re
import runpy
import shutil
import subprocess
import sys
from importlib import invalidate_caches
from pathlib import Path

from flwr.supercore.object_ref import validate

import psan_flwr
from psan_flwr import PSAN, Averaging, PSANResult
from tests.support.captures import as_dat, planted_stream
from tests.support.guides import blocks
from tests.support.places import ROOT

GUIDE = (ROOT / "docs/strategy.md").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.S)[1]


def test_the_guides_diff_applies_to_its_stock_app_and_lowers_the_error(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def error():
        invalidate_caches()
        exec(blocks("docs/strategy.md", "python")[1], {})
        del sys.modules["app"]
        return float(re.search(r"Mean error: (\S+)", capsys.readouterr().out)[1])

    Path("app.py").write_text(block("python"))
    for component in ("app:server", "app:client"):
        assert validate(component, project_dir=Path.cwd()) == (True, None)
    stock = error()
    subprocess.run(["git", "apply"], input=block("diff"), text=True, check=True)
    assert error() < stock / 2


def test_the_docstrings_explain_every_argument_and_result_field():
    for name in [*inspect.signature(PSAN).parameters, *inspect.signature(Averaging).parameters][
        :-1
    ]:
        assert re.search(rf"^[\w*, ]*\b{name}\b[\w, ]*( : |$)", inspect.getdoc(PSAN), re.M), name
    for name in PSANResult.__annotations__:
        assert f"\n{name} : " in inspect.getdoc(PSANResult)


def test_the_readmes_python_example_runs(toy_data, capsys):
    shutil.copytree(toy_data, "recordings")
    manifest = Path("recordings/manifest.csv")
    manifest.write_text(manifest.read_text().replace(",rx4,", ",hall,"))
    shutil.copy(toy_data / "rx4/push-0.dat", "push.dat")
    Path("stream.dat").write_bytes(as_dat(planted_stream(["wave"])))
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1], {})
    assert re.search(r"\npush\n.* wave\n$", capsys.readouterr().out)


def test_links_lead_to_files_and_headings():
    patterns = ("*.md", "docs/*.md", "datasets/*.md", "examples/*/*.md")
    for page in (path for pattern in patterns for path in ROOT.glob(pattern)):
        for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), f"{page}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page}: {anchor}"


def test_the_api_reference_is_that_of_the_docstrings():
    page = runpy.run_path(str(ROOT / "docs/write_api.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == page, "run `make docs`"


def test_each_function_of_the_api_page_says_what_it_returns():
    page = runpy.run_path(str(ROOT / "docs/write_api.py"))
    things = [getattr(psan_flwr, name) for name in psan_flwr.__all__]
    things += [getattr(getattr(psan_flwr, c), m) for c, ms in page["METHODS"].items() for m in ms]
    for function in filter(inspect.isfunction, things):
        assert "Returns\n" in function.__doc__, function
