"""Arrays, rows and manifests as people really save them."""

import csv
import io
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from psan_flwr import PSANError, load_model, read_capture
from psan_flwr.csi.reading import parse_capture
from psan_flwr.data import recorder
from psan_flwr.data.catalog import DataSpec, open_catalog
from psan_flwr.data.manifest import manifest_catalog
from tests.data.test_arrays import LAYOUTS
from tests.support import logs
from tests.support.captures import (
    as_dat,
    as_npz,
    planted,
    planted_stream,
    read_manifest,
    write_manifest,
)
from tests.support.runs import assert_same_models, receivers_in, run, summary_in

LABEL, RECEIVER = np.arange(240) % 3, np.arange(240) // 60
X = np.eye(3)[LABEL].repeat(8, axis=1) + np.random.default_rng(0).normal(0, 0.2, (240, 24))


def run_arrays(name, x=X, y=LABEL):
    Path(name).mkdir()
    np.savez(f"{name}/data.npz", x=x, y=y, receiver=RECEIVER)
    return run(
        name, f"{name}/out", dataset="arrays", targets="3", num_server_rounds=12, method="psan"
    )


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.where(np.arange(240) % 2, -1, LABEL), ["0", "1", "2"]),
        (np.where(LABEL, 1, -1), ["-1", "1"]),
        (np.float32(LABEL / 10), ["0", "0.1", "0.2"]),
    ],
)
def test_labels_are_read_as_they_were_meant(y, classes):
    assert summary_in(run_arrays("data", y=y))["plan"]["classes"] == classes


def test_a_few_marked_values_are_named_and_do_no_harm(caplog):
    x = X.copy()
    x[180:184, 5] = -9999
    assert receivers_in(run_arrays("data", x)).at[3, "accuracy"] > 0.95
    assert "Skipped 4" in caplog.text
    assert "x[180] has the value -9999" in caplog.text


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_the_unit_changes_nothing(unit):
    assert_same_models(run_arrays("plain"), run_arrays("scaled", np.float32(X * unit)), 1e-3)


def test_human_id_trains_on_its_test_folder_and_is_parsed_once(monkeypatch):
    LAYOUTS[3, 114, 50](root := Path("NTU-Fi-HumanID"))
    receivers = open_catalog(DataSpec("arrays", str(root))).receivers
    monkeypatch.delattr(scipy.io, "loadmat")
    for recording in (each for own in receivers.values() for each in own):
        assert (recording.split == "train") == recording.name.startswith("test_amp")
        assert recording.origin.load().shape == (3, 114, 50)


def tool_rows(values, length):
    facts = "CSI_DATA,STA,02:00:00:00:00:01,-45,1,1,7,0,1,1,0,0,0,0,-9,0,6,0,{},0,9,0,0,5,{},[{} ]"
    rows = (
        facts.format(10_000 * n, length, " ".join(map(str, row))) for n, row in enumerate(values)
    )
    return "\n".join(rows).encode()


@pytest.mark.parametrize(("tones", "length"), [(128, 256), (64, 128), (64, 384), (192, 384)])
def test_the_csi_tools_amplitude_build_is_read_as_amplitudes(tones, length):
    amplitudes = np.random.default_rng(0).integers(30, 33, (40, tones))
    capture = parse_capture(tool_rows(amplitudes, length))
    assert np.array_equal(capture.csi[..., 0, 0], amplitudes[:, np.r_[38:64, 1:27]])


def test_its_phase_build_is_refused():
    with pytest.raises(PSANError, match="phases"):
        parse_capture(tool_rows(np.random.default_rng(0).integers(-3, 4, (40, 128)), 256))


@pytest.mark.parametrize("columns", [25, 26])
@pytest.mark.parametrize(
    "dialect", [{"delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}, None]
)
def test_rows_that_were_saved_again_or_padded_read_as_the_clean_ones(columns, dialect):
    clean, text = logs.esp32(logs.bins_of(planted()), columns), io.StringIO()
    if dialect:
        csv.writer(text, **dialect).writerows(csv.reader(clean.decode().splitlines()))
    rough = text.getvalue().encode("utf-8-sig") if dialect else clean.replace(b"[", b"[ ")
    assert np.array_equal(parse_capture(rough).csi, parse_capture(clean).csi)


def times_in(texts):
    write_manifest(Path(), [[f"{n}.dat", "r", "", text] for n, text in enumerate(texts)], ["time"])
    return [recording.time for recording in manifest_catalog(Path()).receivers["r"]]


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y %H:%M:%S", "%-m/%-d/%y %-I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %H:%M:%S"],
)
def test_times_are_read_as_spreadsheets_spell_them(spelling):
    moments = [datetime(2026, 3, day, 14, 5, 9, tzinfo=UTC) for day in (1, 13)]
    assert times_in([each.strftime(spelling) for each in moments]) == [
        m.timestamp() for m in moments
    ]


def test_a_spreadsheets_number_is_a_time_and_an_ambiguous_date_is_refused():
    assert times_in(["46082.5"]) == [datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()]
    with pytest.raises(PSANError, match="its day or its month first"):
        times_in(["3/1/2026 14:05"])


@pytest.mark.parametrize(("factor", "unit"), [(1e3, "milliseconds"), (1e6, "microseconds")])
def test_timestamps_in_another_unit_are_refused(factor, unit, model_file, psan):
    stream = planted_stream(["wave"])
    Path("stream.npz").write_bytes(as_npz(csi=stream.csi, timestamps=factor * stream.times))
    status, printed = psan("listen", model_file, "stream.npz")
    assert status == 1
    assert unit in printed


def test_a_number_needs_no_dash_before_it(psan):
    Path("data/hall").mkdir(parents=True)
    for seed, name in enumerate(["sit2", "walk1"]):
        Path(f"data/hall/{name}.dat").write_bytes(as_dat(planted(seed=seed)))
    psan("manifest", "data")
    assert [label for *_, label in read_manifest(Path("data"))] == ["sit", "walk"]
    assert read_capture("data/hall/sit2.dat").timestamps[1] == pytest.approx(0.01)


def test_no_class_for_other_movements_stays_none(model):
    replace(model, classes=("other", "push", "wave"), other=None).save("model")
    assert load_model("model").other is None


def test_recording_reads_the_manifest_again_only_after_another_has_changed_it(monkeypatch, psan):
    reads, read = [], recorder.read_sheet
    monkeypatch.setattr(recorder, "read_sheet", lambda path: reads.append(path) or read(path))
    keeper = recorder.Recorder(Path(), "hall", "", 100)
    first, second, _ = (keeper.add(planted(), 1e9 + n) for n in range(3))
    assert psan("label", ".", first, "push", second, "wave")[0] == 0
    assert psan("label", ".", first, "pull", "missing", "wave")[0] == 1
    keeper.add(planted(), 2e9)
    assert len(reads) == 2
    assert [row[2] for row in read_manifest(Path())] == ["push", "wave", "", ""]
