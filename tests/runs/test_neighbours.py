"""Receivers that heard the same performances, tied together by `room` and `time`."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from psan_flwr import load_model, predict_room
from psan_flwr.app import client
from psan_flwr.app.node import Memory
from psan_flwr.app.server import run_federation
from tests.support.captures import GESTURES, as_dat, planted, read_manifest, write_manifest
from tests.support.runs import (
    assert_same_models,
    config,
    models_in,
    receivers_in,
    run,
    run_on_nodes,
    summary_in,
)
from tests.support.toy_app import UnrulyGrid


def write_room(folder, clock_error=0.0, pace=None):
    """Five receivers. The target rx4 sees pushes and pulls mirrored, and each misses a few."""
    rng, rows = np.random.default_rng(0), []
    folder.mkdir()
    labels = rng.permutation(list(GESTURES) * 14)
    starts = 1.8e9 + np.cumsum(rng.uniform(4, 12, len(labels)) if pace is None else [pace] * 42)
    for number in range(5):
        offset = rng.uniform(-0.3, 0.3) + clock_error * (number == 4)
        for index, (label, start) in enumerate(zip(labels, starts, strict=True)):
            if (index + number) % 9:
                shifts = np.array(GESTURES[label]) * rng.uniform(0.9, 1.1)
                shifts *= -1 if number == 4 and label != "wave" and pace is None else 1
                path = f"rx{number}-{label}-{index}.dat"
                (folder / path).write_bytes(as_dat(planted(shifts, [number, index])))
                time = datetime.fromtimestamp(start + offset, UTC).isoformat()
                rows.append([path, f"rx{number}", label, "hall", time])
    return write_manifest(folder, rows, ["room", "time"])


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    return write_room(tmp_path_factory.mktemp("room") / "data")


def test_neighbours_teach_a_misled_target_and_send_no_name(room, tmp_path):
    alone = receivers_in(run(room, "alone", targets="rx4"))
    assert alone.at["rx4", "accuracy"] < 0.6
    assert alone.at["rx4", "room_accuracy"] > 0.9

    keys = config(room, "taught", targets="rx4", method="psan-neighbours")
    taught, carried = run_on_nodes(keys, 5)
    assert receivers_in(taught).at["rx4", "accuracy"] > 0.9
    assert not any(".dat" in repr(dict(message.content.config_records)) for message in carried)
    in_one_process = run(room, "again", targets="rx4", neighbours=True)
    assert_same_models(taught, in_one_process, tolerance=1e-2)

    tables = pd.concat(pd.read_csv(path) for path in (taught / "captures").iterdir())
    is_test = (tables["use"] == "test").groupby(tables["capture"].str[4:])
    assert set(is_test.mean()) == {0, 1}


@pytest.mark.parametrize(("error", "pace"), [(3600.0, None), (2.5, None), (18.0, 6.0)])
def test_a_receiver_whose_clock_is_off_is_named_and_not_taught(error, pace, tmp_path):
    data = write_room(tmp_path / "data", error, pace)
    plain, taught = (run(data, str(on), targets="rx4", neighbours=on) for on in (False, True))
    assert "clock may be off" in " ".join(summary_in(taught)["notes"]["rx4"])
    assert np.array_equal(*(models_in(folder / "models")["rx4"] for folder in (plain, taught)))


def test_a_room_outvotes_one_receiver_and_goes_on_without_a_bad_capture(toy_run, toy_data, psan):
    models = [toy_run / f"models/rx{number}.safetensors" for number in (0, 2, 4)]
    captures = [toy_data / name for name in ("rx0/push-0.dat", "rx2/push-0.dat", "rx4/pull-0.dat")]
    assert predict_room(list(map(load_model, models)), captures).label == "push"
    status, printed = psan("room", models[0], captures[0], models[1], "missing.dat")
    assert (status, printed[:5]) == (0, "push\t")
    assert "Left out at rx2: missing.dat does not exist" in printed


def test_deployed_nodes_teach_each_other_under_ids_that_their_secret_keys(room, tmp_path):
    def deployed(secret, **keys):
        nodes = {}
        for number in range(5):
            name, folder = f"rx{number}", tmp_path / f"rx{number}"
            rows = [row for row in read_manifest(room) if row[1] == name]
            folder.mkdir(exist_ok=True)
            write_manifest(folder, [[room / p, n, c, p[4:]] for p, n, c, *_ in rows], ["instance"])
            nodes[2 + number] = {"name": name, "data-dir": str(folder), "neighbour-secret": secret}
        grid = UnrulyGrid(client.build_app(Memory()), nodes)
        folder = run_federation(grid, config("", secret, targets="rx4", **keys), has_nodes=False)
        ballots = [m.content["votes"] for m in grid.carried if "votes" in m.content]
        return receivers_in(folder), {each for b in ballots for each in b["ids"].numpy()}

    (table, ids), (_, other_ids) = (deployed(secret, neighbours=True) for secret in "ab")
    assert table.at["rx4", "accuracy"] > 0.9
    assert len(ids) == 42
    assert not ids & other_ids
    assert not deployed("c")[1]  # nobody votes unless asked to
