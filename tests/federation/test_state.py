import numpy as np
import pytest
from safetensors.numpy import save_file

from psan_flwr import PSAN, FederationError
from psan_flwr.federation import engine
from tests.support.toy_app import record, two_groups, vector


def start(toy, path, rounds=9, **options):
    return PSAN(checkpoint=path, **options).start(toy.grid(), record([0, 0, 0]), rounds)


def kill_in_round(path, last, **options):
    def die(name, message):
        if message.content["config"]["server-round"] == last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(two_groups(misbehave=die), path, **options)


@pytest.mark.parametrize("last", [2, 7, 9])
def test_a_resumed_run_ends_with_the_same_bits(last, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_CHECKPOINT_SECONDS", -1)
    kill_in_round(tmp_path / "state", last, fraction_train=0.7)
    resumed = start(two_groups(), tmp_path / "state", fraction_train=0.7)
    unbroken = start(two_groups(), None, fraction_train=0.7)
    assert min(resumed.train_metrics_clientapp) == last
    assert resumed.history == unbroken.history
    for name, model in unbroken.models.items():
        assert vector(resumed.models[name]).tobytes() == vector(model).tobytes()


def test_other_settings_are_refused_by_name(tmp_path):
    kill_in_round(tmp_path / "state", 3)
    with pytest.raises(FederationError, match=r"self_weight was 0.97 and is now 0.5"):
        start(two_groups(), tmp_path / "state", self_weight=0.5)


def test_a_late_target_is_served_with_no_source_online(tmp_path):
    early, late = two_groups(), two_groups()
    del early.optima["tb0"]
    late.optima = {"tb0": late.optima["tb0"]}
    start(early, tmp_path / "state")
    stored = (tmp_path / "state").read_bytes()
    PSAN(checkpoint=tmp_path / "state").serve(late.grid())
    assert late.received["tb0"] == pytest.approx(vector(start(two_groups(), None).models["tb0"]))
    assert (tmp_path / "state").read_bytes() == stored


def test_an_unfinished_run_serves_nobody(tmp_path):
    kill_in_round(tmp_path / "state", 2)
    with pytest.raises(FederationError, match="stops at round 1 of 9"):
        PSAN(checkpoint=tmp_path / "state").serve(two_groups().grid())


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (None, "is not a pSAN checkpoint"),
        ({"format": "psan-checkpoint", "version": "5"}, "from a newer psan-flwr"),
        ({"format": "psan-checkpoint", "version": "1"}, "can't be read"),
    ],
)
def test_a_foreign_newer_or_damaged_checkpoint_is_refused(header, cause, tmp_path):
    save_file({"x": np.zeros(1)}, tmp_path / "state", header)
    with pytest.raises(FederationError, match=cause):
        start(two_groups(), tmp_path / "state")
