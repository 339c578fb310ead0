"""Real logs of each radio, against MATLAB's reading where there is one."""

import re
from collections import Counter

import csiread
import numpy as np
import pytest
import scipy.io

from psan_flwr.csi import doppler
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.reading import parse_capture, read_capture
from psan_flwr.csi.timing import Radio
from tests.support.places import REAL, needs_real_data

pytestmark = needs_real_data

PACKETS = {
    "atheros/ath_csi_1.dat": 401,
    "esp32/example_100hz_pitraffic.csv": 833,
    "esp32/example_csi.csv": 13,
    "esp-csi/c6.txt": 121,
    "esp-csi/csi_recv.csv": 120,
    "esp-csi/esp-radar.csv": 120,
    "feitcsi/HESU40_5500.csi": 26,
    "feitcsi/HT20_2452.csi": 48,
    "feitcsi/VHT80_5500.csi": 40,
    "intel/example.dat": 26,
    "intel/log.all_csi.6.7.6": 29,
    "intel/los_100.dat": 1377,
    "intel/sample_0x5_64_3000.dat": 2998,
    "nexmon/example.pcap": 1,  # four datagrams: two antennas and two streams
    "nexmon/example_4366c0.pcap": 293,
}


@pytest.mark.parametrize("name", PACKETS)
def test_inspect_shows_the_packet_count(name, psan):
    status, printed = psan("inspect", REAL / "formats" / name)
    assert status == 0
    assert f"packets:      {PACKETS[name]}\n" in printed


@pytest.mark.parametrize(
    ("log", "matlab"),
    [("example.dat", "example.mat"), ("log.all_csi.6.7.6", "log.all_csi.6.7.6.mat")],
)
def test_intel_matches_matlab(log, matlab):
    ours = read_capture(REAL / "formats/intel" / log).csi
    structs = scipy.io.loadmat(REAL / "formats/intel" / matlab)["csi"].flat
    packets = [struct["csi"].item().T for struct in structs]
    assert np.array_equal(ours, [packet[..., : ours.shape[3]] for packet in packets])


@pytest.mark.parametrize("name", ["los_100.dat", "sample_0x5_64_3000.dat"])
def test_intel_matches_csiread(name):
    ours = read_capture(REAL / "formats/intel" / name).csi
    theirs = csiread.Intel(str(REAL / "formats/intel" / name), 3, 3, if_report=False)
    theirs.read()
    assert_rows_among(ours, theirs.csi[..., : ours.shape[3]])


def test_atheros_matches_csiread():
    ours = read_capture(REAL / "formats/atheros/ath_csi_1.dat").csi
    theirs = csiread.Atheros(str(REAL / "formats/atheros/ath_csi_1.dat"), 3, 2, if_report=False)
    theirs.read()
    # csiread takes the values in the tool's order, but files them with its two loops swapped.
    assert_rows_among(ours, theirs.csi.reshape(-1, 56, 2, 3).swapaxes(2, 3))


def test_a_nexus_6ps_log_matches_csiread():
    ours = read_capture(REAL / "formats/nexmon/example.pcap")
    theirs = csiread.Nexmon(str(REAL / "formats/nexmon/example.pcap"), "4358", 80, if_report=False)
    theirs.read()
    columns = np.rint(ours.frequencies / 312_500).astype(int)
    assert_rows_among(
        ours.csi.transpose(0, 2, 3, 1).reshape(-1, len(columns)), theirs.csi[:, columns]
    )


@pytest.mark.parametrize("name", [name for name in PACKETS if name.startswith("esp")])
def test_esp32_values_are_pairs_of_their_rows(name):
    ours = read_capture(REAL / "formats" / name).csi[:, :, 0, 0]
    rows = re.findall(r"\[([-\d, ]{99,})\]", (REAL / "formats" / name).read_text(errors="replace"))
    pairs = [np.array(re.findall(r"-?\d+", row), int) for row in rows]
    rows = iter(Counter(row[1::2] + 1j * row[:-1:2]) for row in pairs)
    assert all(any(Counter(packet) <= row for row in rows) for packet in ours)


@pytest.mark.parametrize("name", [name for name in PACKETS if name.startswith("feit")])
def test_feitcsi_matches_a_plain_walk_through_its_records(name):
    data, packets = (REAL / "formats" / name).read_bytes(), []
    while data:
        size = int.from_bytes(data[:4], "little")
        values = np.frombuffer(data[272 : 272 + size], "<i2").reshape(-1, 2) @ [1, 1j]
        packets.append(values.reshape(data[46], data[47], -1).transpose(2, 0, 1))
        data = data[272 + size :]
    has_data = np.any(packets, axis=(0, 2, 3))
    assert_rows_among(read_capture(REAL / "formats" / name).csi, np.array(packets)[:, has_data])


def assert_rows_among(ours, theirs):
    """Ours are theirs in order, but for a few that were set aside."""
    assert len(ours) >= 0.95 * len(theirs)
    rows = iter(theirs)
    assert all(any(np.array_equal(packet, row) for row in rows) for packet in ours)


def test_nexmon_matches_matlab():
    ours = read_capture(REAL / "formats/nexmon/example_4366c0.pcap")
    theirs = scipy.io.loadmat(REAL / "formats/nexmon/example_4366c0.mat")["csi_buff"]
    columns = np.rint(ours.frequencies / 312_500).astype(int)
    assert np.array_equal(ours.csi[:, :, 0, 0], theirs[:, columns])


@pytest.mark.parametrize(
    "name", ["atheros/ath_csi_1.dat", "nexmon/example_4366c0.pcap", "esp32/example_csi.csv"]
)
def test_a_cut_last_record_costs_one_packet(name):
    data = (REAL / "formats" / name).read_bytes()
    whole, cut = parse_capture(data), parse_capture(data[:-100])
    assert cut.lost == 1
    assert np.array_equal(cut.csi, whole.csi[:-1])


def test_the_push_pull_ridge_appears():
    """Near 5 Hz during the push, and near 4 Hz of the other sign during the pull."""
    capture = read_capture(REAL / "widar3-raw/userA-1-1-1-1-r3.dat")
    spec = FeatureSpec.for_receivers([Radio.of(capture)])
    image = doppler.spectrogram(doppler.clean_for(capture, spec), spec)
    ridge = spec.shifts[image.argmax(axis=0)]
    assert 3 < np.median(ridge[4:13]) < 8
    assert -7 < np.median(ridge[19:28]) < -2
