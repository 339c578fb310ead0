"""Folders, tables and logs as other people publish them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from psan_flwr import Capture, PSANError, load_model, read_capture, teach
from psan_flwr.csi.formats.esp32 import Esp32Decoder
from psan_flwr.csi.reading import parse_capture
from psan_flwr.data.catalog import DataSpec, open_catalog
from tests.data.test_arrays import by_class
from tests.data.test_rough_files import tool_rows
from tests.support import logs
from tests.support.captures import as_dat, planted, write_manifest, write_receiver
from tests.support.runs import run, summary_in


def listed(psan, names, *flags):
    for seed, name in enumerate(names):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_bytes(as_dat(planted(seed=seed, seconds=0.4)))
    status, printed = psan("manifest", "set", *flags)
    assert status == 0, printed
    return pd.read_csv("set/manifest.csv", dtype=str, keep_default_na=False), printed


@pytest.mark.parametrize(
    ("form", "layout", "receivers"),
    [
        ("{c}/{n}{k}.dat", "CLASS/file", {"set"}),
        ("{c}/{c}_{r}_{n}.dat", "CLASS/file", {"set"}),
        ("{c}/user{k}_{n}.dat", "CLASS/file", {"set"}),
        ("{c}/log_2026-03-0{k}_1{n}-00-0{n}.dat", "CLASS/file", {"set"}),
        ("{c}_{n}{k}.dat", "CLASS-01.dat", {"set"}),
        ("{r}/{c}/{n}.dat", "RECEIVER/CLASS/file", {"hall", "door"}),
        ("archive/{r}/{c}/{n}.dat", "RECEIVER/CLASS/file", {"hall", "door"}),
        ("{r}/{c}-0{n}.dat", "RECEIVER/CLASS-01.dat", {"hall", "door"}),
        ("{s}/{c}/{n}.dat", "SPLIT/CLASS/file", {"set"}),
        ("{s}_amp/{r}/{c}/{n}.dat", "SPLIT/RECEIVER/CLASS/file", {"hall", "door"}),
    ],
)
def test_the_usual_layouts_are_understood_and_shown(form, layout, receivers, psan):
    truth = {
        form.format(c=label, n=number, k=k, r=["hall", "door"][k], s=["train", "test"][k]): label
        for label in ("sit", "walk")
        for number in range(3)
        for k in range(2)
    }
    table, printed = listed(psan, truth)
    assert dict(zip(table["path"], table["label"], strict=True)) == truth
    assert set(table["receiver"]) == receivers
    assert f" {layout}\n" in printed
    assert "sit (6), walk (6)" in printed
    assert "split" not in table or all(map(str.startswith, table["path"], table["split"]))


def test_a_pattern_describes_any_other_layout(psan):
    names = ["walk_ann_lab/1.pcap", "sit_bob_office/2.pcap", "stray.pcap"]
    table, printed = listed(psan, names, "--pattern", "{label}_{person}_{room}/*.pcap")
    assert table.drop(columns="path").to_numpy().tolist() == [
        ["office", "sit", "office", "bob"],
        ["lab", "walk", "lab", "ann"],
    ]
    assert "Skipped: stray.pcap" in printed
    Path("set/manifest.csv").unlink()
    assert "unknown field {lable}" in psan("manifest", "set", "--pattern", "{lable}/*")[1]
    assert "No capture's path fits" in psan("manifest", "set", "--pattern", "*/*/{label}")[1]
    table, _ = listed(psan, [], "--pattern", "{label}_{person}_*/**", "--receiver", "at-{person}")
    assert table["receiver"].tolist() == ["at-bob", "at-ann"]


AMPLITUDES = np.abs(planted().csi[:, :, 0, 0]).astype(float).round(3)
FRAME = pd.DataFrame(AMPLITUDES)
SAVED = {
    "plain.csv": lambda path: np.savetxt(path, AMPLITUDES, delimiter=","),
    "spaces.txt": lambda path: np.savetxt(path, AMPLITUDES),
    "pandas.csv": FRAME.to_csv,
    "german.csv": lambda path: FRAME.add_prefix("tone ").to_csv(
        path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "timed.csv": lambda path: FRAME.assign(label="walk").set_index(FRAME.index / 99).to_csv(path),
    "plain.npy": lambda path: np.save(path, AMPLITUDES),
    "turned.mat": lambda path: scipy.io.savemat(path, {"csi": AMPLITUDES.T, "rate": 100}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_of_amplitudes_is_a_capture_once_its_rate_is_given(name):
    SAVED[name](name)
    capture = read_capture(name, packet_rate=50)
    np.testing.assert_allclose(capture.csi[..., 0, 0], AMPLITUDES, rtol=1e-6)
    assert capture.times[-1] == pytest.approx(139 / 50)
    with pytest.raises(PSANError, match="needs its packet rate"):
        read_capture(name)


def test_a_published_set_of_tables_trains_without_its_test_rows(psan):
    for side, seed in [("train", 0), ("train", 1), ("train", 2), *(("test", n) for n in (3, 4, 5))]:
        for label, shifts in {"push": (12, -12), "wave": (30, 5)}.items():
            (folder := Path("set", side, label)).mkdir(parents=True, exist_ok=True)
            amplitudes = np.abs(planted(shifts, seed).csi[:, :, 0, 0])
            np.savetxt(folder / f"{seed}.csv", amplitudes, delimiter=",")
    assert "--packet-rate" in psan("manifest", "set")[1]
    assert psan("manifest", "set", "--packet-rate", 100)[0] == 0
    assert psan("teach", "--new", "set", "--out", "model")[0] == 0
    assert len(load_model("model").demonstrations) == 6
    assert "100.0% of 6 captures" in psan("score", "model", "set")[1]
    assert "\twave\t" in psan("predict", "model", "set/test/wave/3.csv", "--packet-rate", 100)[1]


@pytest.mark.parametrize("suffix", ["", "_amp"])
def test_samples_in_sensefis_folders_keep_a_shape_that_is_not_sensefis(suffix, psan):
    def write(stem, label):
        sample = np.random.default_rng(list(str(stem).encode())).random((96, 52))
        if suffix:
            scipy.io.savemat(f"{stem}.mat", {"CSIamp": sample})
        else:
            np.savetxt(f"{stem}.csv", sample, delimiter=",")

    by_class(Path(), suffix, write)
    assert open_catalog(DataSpec("arrays", ".")).receivers["rx1"][0].origin.shape == (96, 52)
    printed = psan("inspect", ".", "-c", 'dataset="arrays"')[1]
    assert ("(96, 52)" in printed, "packets/s" in printed) == (True, False)


def test_smoothed_amplitudes_may_dip_below_zero_but_decibels_are_refused():
    smoothed, times = AMPLITUDES.copy(), np.arange(140) / 100
    smoothed[::9, 4] = -0.2
    np.testing.assert_allclose(Capture(smoothed, times).csi[..., 0, 0], smoothed.clip(0), 1e-6)
    with pytest.raises(PSANError, match="linear scale"):
        Capture(AMPLITUDES - 90, times)


@pytest.mark.parametrize("step", [97, 10**6])
def test_a_row_of_pairs_without_a_negative_value_is_still_pairs(step):
    phases = np.r_[0.5, 0.9, 1.1, np.random.default_rng(0).uniform(0, 2 * np.pi, 97)]
    csi = np.outer(np.exp(1j * phases), 30 + np.arange(64) / 8).round()
    data = tool_rows(np.stack([csi.imag, csi.real], -1).astype(int).reshape(100, -1), 384)
    decoder, starts = Esp32Decoder(), range(0, len(data), step)
    blocks = [b for s in starts for b in decoder.feed(data[s : s + step], s == starts[-1])]
    read = np.concatenate([block.csi[..., 0, 0] for block in blocks])
    assert np.array_equal(read, csi[:, np.r_[38:64, 2:27]])


def test_interference_beside_a_narrow_frame_loses_no_packet():
    rng = np.random.default_rng(0)
    bins = rng.normal(0, 15, (100, 256, 2))
    bins[:, np.r_[134:160, 161:187], 0] += 1300
    bins[::3, 192:] *= 12
    assert parse_capture(logs.nexmon(bins.round())).csi.shape[:2] == (100, 48)


def test_a_receiver_whose_files_are_of_different_senders_is_named(psan, caplog):
    rows, senders = [], ["02:00:00:00:00:01", "02:00:00:00:00:02"]
    for number, shifts in enumerate([(12, -12), (30, 5)] * 2):
        bins = logs.bins_of(planted(shifts, number))
        lines = [
            logs.esp32_row(each, 10_000 * n, 25, senders[(n % 5 == 0) != (number == 3)])
            for n, each in enumerate(bins)
        ]
        Path(f"{number}.csv").write_bytes(b"".join(lines))
        rows.append([f"{number}.csv", "hall", str(shifts)])
    teach(None, write_manifest(Path(), rows))
    mixture = f"3 from {senders[0]}, 1 from {senders[1]}"
    assert mixture in caplog.text
    assert mixture in psan("inspect", ".")[1]


def test_a_quiet_class_in_which_most_people_fidget_keeps_its_still_captures(caplog):
    rows = [row for n in range(3) for row in write_receiver(Path(), f"rx{n}", 2 * n)]
    for seed, row in enumerate(row for row in rows if row[2] == "pull"):
        shifts, row[2] = (0,) if seed % 8 < 3 else (0, 3, 0), "no movement"
        Path(row[0]).write_bytes(as_dat(planted(shifts, seed + 40)))
    assert len(teach(None, write_manifest(Path(), rows), receiver="rx0").demonstrations) == 24
    summary = summary_in(run(".", "run", targets="rx2", num_server_rounds=1, method="fedavg"))
    assert (summary["skipped-captures"], summary["plan"]["still"]) == ({}, ["no movement"])
