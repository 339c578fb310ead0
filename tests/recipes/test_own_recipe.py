import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import psan_flwr
from psan_flwr import PSANError, Recipe, load_model
from psan_flwr.code_digest import code_digest
from psan_flwr.user_code import resolve
from tests.support.captures import as_dat, planted_stream
from tests.support.guides import blocks, commands
from tests.support.runs import assert_same_models, config, receivers_in, run
from tests.support.streams import heard

(MINE,) = blocks("docs/recipes.md", "python")


def test_the_guides_recipe_runs_teaches_predicts_and_listens(toy_data, own_file, psan):
    own_file("mine", MINE)
    manifest = shutil.copytree(toy_data, Path("recordings")) / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",rx4,", ",hall,"))
    shutil.copy(toy_data / "rx4/push-0.dat", "push.dat")
    outcomes = [psan(*command) for command in commands("docs/recipes.md")]
    assert [status for status, _ in outcomes] == [0, 0, 0]
    assert "\tpush\t" in outcomes[-1][1]
    assert receivers_in(Path("own"))["accuracy"].mean() > 0.6  # chance is a third
    model = load_model("own/models/hall.safetensors", recipe=sys.modules["mine"].RECIPE)
    del sys.modules["mine"]
    assert model.features("push.dat").shape == (2, 4, 32)
    assert len(heard(psan_flwr.teach(model, "recordings"), as_dat(planted_stream(["wave"])))) == 1
    for command in (["predict", "hall.safetensors", "push.dat"], ["run", "-c", 'from-run="own"']):
        assert "if you name it" in psan(*command)[1]
    assert psan("report", "own")[0] == 0
    assert "mine" not in sys.modules


def amplitudes(capture):
    return np.abs(capture.csi[:60, :5, 0, 0]) / 40


def test_the_optional_parts_are_used_and_the_default_network_suits_any_shape(toy_data):
    calls = set()

    def noting(name, part):
        return lambda *given: calls.add(name) or part(*given)

    recipe = Recipe(
        (3, 4, 5, 5),
        lambda capture: amplitudes(capture).reshape(3, 4, 5, 5),
        augment=noting("augment", lambda batch, rng: batch + rng.normal(0, 0.01, batch.shape)),
        similarity=noting(
            "similarity", lambda inputs: np.corrcoef(inputs.reshape(len(inputs), -1))
        ),
        phi=noting("phi", lambda inputs: inputs.std(axis=0)),
    )
    keys = {"dataset": "manifest", "data_dir": toy_data, "num_server_rounds": 2}
    result = psan_flwr.run(**keys, recipe=recipe, method="psan-demo")
    assert (len(result.models), calls) == (6, {"augment", "similarity", "phi"})


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        (lambda capture: 1 / 0, "raised ZeroDivisionError"),
        (lambda capture: np.zeros(3), r"gave the shape \(3,\), not \(60, 5\)"),
        (lambda capture: amplitudes(capture) * np.nan, "gave values that are not finite"),
        (lambda capture: capture.csi[:60, :5, 0, 0], "gave values of type complex64"),
    ],
)
def test_a_failing_recipe_is_named_with_the_capture(features, cause, toy_data):
    recipe, message = Recipe((60, 5), features), rf"\.dat: `features` of the recipe \S+ {cause}"
    with pytest.raises(PSANError, match=message):
        psan_flwr.run(dataset="manifest", data_dir=toy_data, recipe=recipe)
    with pytest.raises(PSANError, match=message):
        psan_flwr.teach(None, toy_data, receiver="rx0", recipe=recipe)


def test_changed_code_is_never_served_from_the_cache_or_resumed(toy_data, own_file, caplog):
    keys = {"recipe": "mine:RECIPE", "num_server_rounds": 1}
    own_file("mine", MINE)
    first = run(toy_data, "first", **keys)
    own_file("mine", f"# a remark\n{MINE}")
    run(toy_data, "first", resume=True, **keys)
    own_file("mine", MINE.replace("power.std", "power.max"))
    with pytest.raises(PSANError, match="The code of mine:RECIPE has changed"):
        run(toy_data, "first", resume=True, **keys)
    with pytest.raises(AssertionError):
        assert_same_models(run(toy_data, "second", **keys), first, recipe="mine:RECIPE")
    assert "has changed since" in caplog.text
    other = replace(sys.modules["mine"].RECIPE, shape=(4, 2, 32))
    with pytest.raises(PSANError, match="is a different recipe"):
        load_model(first / "models/rx0.safetensors", recipe=other)


NETWORK = """
import sys
from torch import nn
import sizes
sys.path.append("theirs")
class Net(nn.Sequential):
    def __init__(self, classes):
        super().__init__(nn.Flatten(), nn.Dropout(sizes.DROP["out"]), nn.Linear(1024, classes))
def build(classes):
    return Net(classes)
"""


def test_a_change_in_what_a_network_refers_to_stops_a_resume(toy_data, own_file, monkeypatch):
    monkeypatch.setattr(sys, "path", before := list(sys.path))
    expected, keys = [*before, "theirs"], {"network": "net:build", "num_server_rounds": 1}
    own_file("sizes", "DROP = {'out': 0.1}")
    own_file("net", NETWORK)
    run(toy_data, "run", **keys)
    assert sys.path == expected
    own_file("sizes", "DROP = {'out': 0.5}")
    own_file("net", NETWORK)
    with pytest.raises(PSANError, match="The code of net:build has changed"):
        run(toy_data, "run", resume=True, **keys)


def test_a_digest_follows_closures_but_not_what_the_code_logs():
    def scaled(factor):
        log = []
        return lambda value: log.append(value) or factor * value

    function = scaled(2)
    before = code_digest(function)
    function(1)
    assert before == code_digest(function) == code_digest(scaled(2)) != code_digest(scaled(3))


def test_phi_alone_changes_the_context_vector_and_nothing_else(toy_data):
    keys = config(toy_data, "", method="psan", num_server_rounds=3, context_widths="")
    usual = psan_flwr.run(**keys)
    ours = psan_flwr.run(**keys, recipe=Recipe(phi=lambda inputs: inputs.std(axis=0)))
    assert np.array_equal(ours.models["rx0"].weights, usual.models["rx0"].weights)
    distances = [(each.folder / "distances.csv").read_text() for each in (ours, usual)]
    assert distances[0] != distances[1]
    model = load_model(ours.folder / "models/rx0.safetensors")
    assert model.predict(toy_data / "rx0/wave-0.dat").label == "wave"


@pytest.mark.parametrize(
    ("code", "edit"),
    [
        (
            "BAND = slice(0, 5)\nTHING = psan.Recipe((5,), lambda c: c.csi[0, BAND])",
            ("0, 5", "5, 10"),
        ),
        (
            "THING = psan.Method(loss=torch.nn.CrossEntropyLoss(label_smoothing=0.1))",
            ("0.1", "0.2"),
        ),
    ],
)
def test_an_edited_slice_or_loss_object_changes_the_digest(code, edit, own_file):
    def digest(text):
        own_file("mine", f"import torch\nimport psan_flwr as psan\n{text}")
        return code_digest(resolve("mine:THING", "method"), "mine:THING")

    assert digest(code) == digest(f"{code}  # a remark") != digest(code.replace(*edit))


def test_libraries_beside_ones_own_code_are_not_read(own_file, tmp_path):
    (tmp_path / "library-1.0.dist-info").mkdir()  # as in a folder on PYTHONPATH
    digests = set()
    for version in (1, 2):
        own_file("library", f"VERSION = {version}")
        own_file(
            "net", "import library, torch\ndef build(classes): return torch.nn.Linear(1, classes)"
        )
        digests.add(code_digest(resolve("net:build", "network"), "net:build"))
    assert len(digests) == 1
