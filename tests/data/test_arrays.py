import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from sklearn.datasets import load_digits

from psan_flwr import PSANError, load_model
from psan_flwr.data import arrays
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.partitions import Partition, assign_receivers
from tests.support.runs import assert_same_models, receivers_in, run

DIGITS = load_digits()
RNG = np.random.default_rng(0)


def made_up(label, shape):
    """Noise, with the rows of one third raised."""
    sample = RNG.random(shape, np.float32)
    sample.T[label * shape[-1] // 3 : (label + 1) * shape[-1] // 3] += 3
    return sample


def ut_har(root):
    for part, count in (("train", 36), ("val", 6), ("test", 6)):
        labels = np.arange(count) % 3
        for name, array in (
            (f"data/X_{part}", [made_up(y, (250, 90)) for y in labels]),
            (f"label/y_{part}", labels),
        ):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / f"{name}.csv").open("wb") as file:
                np.save(file, array)


def by_class(root, suffix, write):
    for side, count in (("train", 8), ("test", 4)):
        for label, number in np.ndindex(3, count):
            (folder := root / f"{side}{suffix}/class{label}").mkdir(parents=True, exist_ok=True)
            write(folder / str(number), label)


LAYOUTS = {
    (250, 90): ut_har,
    (3, 114, 50): lambda root: by_class(
        root,
        "_amp",
        lambda stem, y: scipy.io.savemat(f"{stem}.mat", {"CSIamp": made_up(y, (342, 200))}),
    ),
    (22, 20, 20): lambda root: by_class(
        root, "", lambda stem, y: np.savetxt(f"{stem}.csv", made_up(y, (22, 400)), "%.2f", ",")
    ),
}


@pytest.mark.parametrize("shape", LAYOUTS)
def test_each_of_sensefis_layouts_runs(shape):
    LAYOUTS[shape](Path("data/set"))
    keys = {"targets": "rx3", "num_receivers": 3, "num_server_rounds": 20, "split": "manifest"}
    table = receivers_in(run("data", "run", dataset="arrays", **keys))
    assert (table["test_examples"].sum(), table["accuracy"].mean() > 0.8) == (12, True)
    assert load_model("run/models/rx3.safetensors").recipe.shape == shape


def test_digits_dealt_to_eight_receivers_run_and_predict(psan):
    np.savez_compressed("data.npz", x=DIGITS.images, y=DIGITS.target)
    keys = 'dataset="arrays" data-dir="." num-receivers=8 num-server-rounds=40 output-dir="run"'
    assert psan("run", "-c", keys)[0] == 0
    table = receivers_in(Path("run"))
    assert (len(table), table["accuracy"].mean() > 0.75) == (8, True)
    np.save("zero.npy", DIGITS.images[0])
    assert "\t0\t" in psan("predict", "run/models/rx1.safetensors", "zero.npy")[1]


def test_a_set_that_stays_on_disk_gives_the_same_models(monkeypatch):
    np.savez(
        "data.npz", x=np.asfortranarray(DIGITS.images[:200].astype(np.uint8)), y=DIGITS.target[:200]
    )
    keys = {"dataset": "arrays", "targets": "rx3", "num_receivers": 3, "num_server_rounds": 1}
    keys |= {"method": "central", "target_labels": 1}
    held = run(".", "held", **keys)
    monkeypatch.setattr(arrays, "_MOST_HELD", 0)
    monkeypatch.setattr("psan_flwr.model.examples.NUMBERS_AT_ONCE", 0)
    assert_same_models(run(".", "read", **keys), held)


@pytest.mark.slow
def test_two_gigabytes_run_in_under_four():
    np.savez(
        "data.npz",
        x=np.resize(RNG.random(2**20 + 1, np.float32), (3000, 3, 114, 500)),
        y=np.arange(3000) % 6,
    )
    code = (
        "import psan_flwr, re; psan_flwr.run(dataset='arrays', data_dir='.', labels_per_class=0, "
        "num_server_rounds=1, method='psan-demo'); "
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    kilobytes = int(subprocess.check_output([sys.executable, "-c", code]))
    print(kilobytes)
    Path("data.npz").unlink()
    assert kilobytes < 4e6


@pytest.mark.parametrize(
    ("kind", "fewest", "most"), [("iid", 10, 10), ("classes", 2, 2), ("dirichlet", 2, 9)]
)
def test_a_partition_deals_every_sample_as_unevenly_as_it_says(kind, fewest, most):
    owners = np.array(
        assign_receivers(list(map(str, DIGITS.target)), Partition(kind, 8, alpha=0.1))
    )
    classes = [len(set(DIGITS.target[owners == name])) for name in set(owners)]
    assert len(classes) == 8
    assert fewest <= min(classes) <= max(classes) <= most


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": np.array([[1], [1, 2]], object), "y": [0, 1]}, "ragged or holds objects"),
        ({"x": np.ones((40, 3)), "y": np.arange(39)}, "for each of 40 samples"),
        ({"x": np.ones((40, 3)), "y": np.array([{}] * 40)}, "never unpickled"),
        ({"x": np.ones((40, 3), complex), "y": np.arange(40)}, "Give real numbers"),
        ({"data": np.ones((40, 3))}, "needs the arrays 'x' and 'y'"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(content, message):
    np.savez("data.npz", **content)
    with pytest.raises(PSANError, match=message):
        open_catalog(DataSpec("arrays", "."))


def test_a_file_of_another_shape_stops_the_run():
    LAYOUTS[22, 20, 20](Path())
    np.savetxt("test/class1/2.csv", np.ones((21, 400)), delimiter=",")
    with pytest.raises(PSANError, match=r"class1/2.csv gives the shape \(21, 20, 20\)"):
        run(".", "run", dataset="arrays", targets="", num_receivers=3, split="manifest")
