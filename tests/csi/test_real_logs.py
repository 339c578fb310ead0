"""Real logs of each radio, against MATLAB's reading where there is one."""

import numpy as np
import pytest
import scipy.io

from psan_flwr.csi import doppler
from psan_flwr.csi.reading import parse_capture, read_capture
from psan_flwr.data.features import radio_of
from tests.support.places import REAL, needs_real_data

pytestmark = needs_real_data

PACKETS = {
    "atheros/ath_csi_1.dat": 401,
    "esp32/example_100hz_pitraffic.csv": 833,
    "esp32/example_csi.csv": 13,
    "intel/example.dat": 26,
    "intel/log.all_csi.6.7.6": 29,
    "intel/los_100.dat": 1377,
    "intel/sample_0x5_64_3000.dat": 2998,
    "nexmon/example.pcap": 4,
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
    assert np.array_equal(ours, [p for p in packets if p.shape == ours.shape[1:]])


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
    spec = radio_of(capture).own_features()
    image = doppler.spectrogram(doppler.clean_for(capture, spec), spec)
    ridge = spec.shifts[image.argmax(axis=0)]
    assert 3 < np.median(ridge[4:13]) < 8
    assert -7 < np.median(ridge[19:28]) < -2
