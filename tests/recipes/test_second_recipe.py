from dataclasses import replace

import numpy as np
import pytest

import psan_flwr
from psan_flwr import PSANError, load_model
from psan_flwr.csi.movement import is_still
from psan_flwr.csi.reading import parse_capture
from psan_flwr.csi.timing import Radio
from psan_flwr.recipes import semantics
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.recipes.scale import fit_scale
from tests.support.captures import as_dat, changed, path, planted, write_manifest
from tests.support.places import REAL, needs_real_data
from tests.support.receivers import receiver_at
from tests.support.runs import receivers_in, run, summary_in

SECOND = RECIPES[2]
SPEC = SECOND.spec_for([Radio(100, 1.4, 3)])


def write_classes(folder, captures):
    rows = [
        [f"{n}-{label}.dat", receiver, label] for n, (receiver, label, _) in enumerate(captures)
    ]
    for row, (*_, capture) in zip(rows, captures, strict=True):
        (folder / row[0]).write_bytes(as_dat(capture))
    return write_manifest(folder, rows)


def test_strength_alone_tells_classes_apart_at_a_receiver_with_another_gain(tmp_path):
    gains = {
        "rx0": 1,
        "rx1": 1.1,
        "rx2": 0.9,
        "rx4": 3,
    }  # rx4's soft is as strong as a source's hard
    captures = [
        (
            name,
            label,
            planted(seed=[n, place, int(9 * size)], moving=path(0.04 * gain * size, 5e-8, -2)),
        )
        for place, (name, gain) in enumerate(gains.items())
        for label, size in (("soft", 1), ("hard", 3))
        for n in range(8)
    ]
    folder = run(write_classes(tmp_path, captures), "run", targets="rx4", num_server_rounds=20)
    assert receivers_in(folder).at["rx4", "accuracy"] == 1
    model = load_model(folder / "models/rx4.safetensors")
    assert [model.predict(captures[n][2]).label for n in (-9, -1)] == ["soft", "hard"]


def test_a_scale_leans_less_on_a_common_class_and_survives_one_capture():
    rng = np.random.default_rng(0)
    images = np.repeat([1.0, 3.0], [36, 4])[:, None, None] + rng.normal(0, 0.1, (40, 32, 32))
    assert images.mean() + 0.2 < np.mean(fit_scale(images).offsets) < 2
    alone = fit_scale(images[:1])(images[0])
    assert (alone.mean(), alone.std()) == pytest.approx((0, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("facts", "band"),
    [({}, 60), ({"carrier": 2.412e9}, 25), ({"carrier": 5.8e9}, 60), ({"slowest_rate": 44}, 22)],
)
def test_the_band_suits_the_carrier_and_the_slowest_rate(facts, band):
    assert SECOND.spec_for([replace(Radio(150, 2, 1), **facts)]).band == band


@pytest.mark.parametrize(
    ("kept", "doubt"),
    [(np.r_[:50, 85:140], "a gap or a dip"), (np.flatnonzero(np.arange(140) % 3), "packets/s, so")],
)
def test_a_gap_or_a_lower_rate_gives_a_doubt_and_no_refusal(kept, doubt):
    whole = planted()
    analysis = SECOND.analyse(changed(whole, whole.csi[kept], whole.times[kept]), SPEC)
    assert doubt in analysis.doubts[0]
    assert (
        np.corrcoef(analysis.features.flat, SECOND.analyse(whole, SPEC).features.flat)[0, 1] > 0.6
    )


@pytest.fixture
def with_empty_room(tmp_path):
    shifts = {"push": (12, -12), "wave": (30, 5), "empty": (0,)}
    captures = [
        (f"rx{r}", label, planted(shifts[label], [r, n, len(label)]))
        for r in range(4)
        for label in shifts
        for n in range(7)
    ]
    # Noise passes for movement in one short capture of twenty.
    return write_classes(
        tmp_path,
        [c for c in captures if is_still(parse_capture(as_dat(c[2]))) == (c[1] == "empty")],
    )


def test_a_class_may_be_still_and_other_models_refuse_stillness(with_empty_room, model):
    still = planted((0,), 99)
    federated = load_model(run(with_empty_room, "run", targets="rx3") / "models/rx3.safetensors")
    for each in (federated, psan_flwr.teach(None, with_empty_room, receiver="rx0")):
        assert (each.predict(still).label, each.gestures) == ("empty", ["push", "wave"])
    with pytest.raises(PSANError, match="shows no motion"):
        model.predict(still)


def test_a_lost_class_is_named_with_its_cause_and_what_to_do(with_empty_room, caplog):
    psan_flwr.teach(None, with_empty_room, receiver="rx0", recipe=1)
    assert (
        "rx0 has no usable capture of the class 'empty': 14-empty.dat shows no motion"
        in caplog.text
    )
    assert "6 of rx0's 20 captures are unusable" in caplog.text
    assert "use recipe 2" in caplog.text
    folder = run(with_empty_room, "run", targets="rx3", recipe=1, num_server_rounds=1)
    assert summary_in(folder)["plan"]["classes"] == ["push", "wave"]
    assert "No capture of empty is usable, so no model has that class" in caplog.text


def test_each_choice_of_semantics_is_its_own_part_of_phi(toy_data):
    receiver, vectors = receiver_at(toy_data, "rx0"), {}
    for parts in semantics.Parts.__args__:
        receiver.task = replace(receiver.task, semantics=parts)
        vectors[parts] = receiver.describe()
    for first, second in (("static", "moving"), ("paths", "doppler")):
        assert np.array_equal(np.r_[vectors[first], vectors[second]], vectors["both"])
    assert [len(vectors[parts]) for parts in ("static", "paths")] == [108, 240]


@needs_real_data
def test_a_real_link_with_a_wandering_rate_keeps_all_its_classes():
    model = psan_flwr.teach(None, REAL / "esp32-days")
    assert (len(model.classes), len(model.demonstrations), model.still) == (7, 218, ("NA",))
