import io

import numpy as np
import pytest
import scipy.io

from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.data.features import load_features
from psan_flwr.data.recording import Filters
from psan_flwr.data.widar3 import widar3_catalog
from psan_flwr.errors import DataError
from psan_flwr.recipes.registry import RECIPES
from tests.support.places import REAL, needs_real_data

NAME = "user5-4-5-3-1-r2.dat"


def catalog(folder, *paths, profiles=False, content=b"whole", **filters):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return widar3_catalog(folder, Filters(**filters), profiles)


def labels(found):
    return {name: [r.label for r in each] for name, each in found.receivers.items()}


@pytest.mark.parametrize(
    "path",
    [
        f"20181130/user5/{NAME}",
        f"CSI_20181130/20181130/user5/{NAME}",
        f"20181130_user5_10_11/user5/{NAME}",
        f"20181130 (1)/user5/{NAME.replace('dat', 'DAT')}",
        f"mes données 20261225/20181130/{NAME}",
    ],
)
def test_any_way_of_unpacking_gives_the_same_capture(path, tmp_path):
    found = catalog(tmp_path, path, f"__MACOSX/20181130/{NAME}", ".DS_Store", f"20181130/._{NAME}")
    assert labels(found) == {"room1-rx2": ["slide"]}
    assert found.receivers["room1-rx2"][0].instance == "1-20181130-5-slide-5-3-1"
    assert not found.skipped


@pytest.mark.parametrize(
    ("date", "user", "room", "gesture"),
    [
        (20181112, 1, 1, "digit-4"),
        (20181117, 4, 2, "o-vertical"),
        (20181121, 1, 1, "n-horizontal"),
        (20181128, 6, 2, "o-horizontal"),
        (20181205, 2, 2, "triangle"),
        (20181205, 3, 2, "n-horizontal"),
        (20181211, 7, 3, "slide"),
    ],
)
def test_the_date_decides_the_room_and_gesture_4(date, user, room, gesture, tmp_path):
    found = catalog(tmp_path, f"{date}/user{user}-4-5-3-1-r6.dat")
    assert labels(found) == {f"room{room}-rx6": [gesture]}


def test_data_unpacked_twice_counts_once_and_the_whole_copy_wins(tmp_path):
    catalog(tmp_path, f"20181130/{NAME}", content=b"cut")
    found = catalog(tmp_path, f"again/20181130/{NAME}")
    assert [r.read() for r in found.receivers["room1-rx2"]] == [b"whole"]
    assert found.skipped == {f"20181130/{NAME}": f"is a second copy of again/20181130/{NAME}"}


def test_a_partial_download_gives_the_receivers_that_it_has(tmp_path):
    names = [f"20181211/user7-1-5-3-1-r{number}.dat" for number in (1, 2, 4)]
    found = catalog(tmp_path, *names, "CSI_20181130.zip")
    assert list(found.receivers) == ["room3-rx1", "room3-rx2", "room3-rx4"]
    assert "unpack it" in found.skipped["CSI_20181130.zip"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (f"user5/{NAME}", f"{NAME} has no date"),
        ("CSI_20181130.zip", "CSI_20181130.zip is an archive; unpack it"),
        ("20181130/user5-1-5-3-1-1-1e-07.mat", 'dataset="widar3-bvp"'),
        ("20181130/user5-1-2-3-1-r1.dat", "The filters leave out all 1 captures"),
    ],
)
def test_a_folder_with_nothing_to_use_says_why(path, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        catalog(tmp_path, path, locations=(5,))


def test_a_velocity_profile_is_projected_onto_each_receiver(tmp_path):
    profile, file = np.zeros((20, 20, 14)), io.BytesIO()
    profile[14, 9] = 1  # 1 m/s along x
    scipy.io.savemat(file, {"velocity_spectrum_ro": profile})
    path = "20181130-VS/user5-1-5-3-1-1-1e-07.mat"
    found = catalog(tmp_path, path, profiles=True, content=file.getvalue())
    spec = FeatureSpec(200, 1.4, use_phase=True)
    # From the torso at (0.91, 0.91), the x parts of the two unit vectors, over 5.15 cm.
    for receiver, along_x in (("room1-rx4", 0.707 + 0.949), ("room1-rx2", 0.707 - 0.316)):
        ((_, features),) = load_features(found.receivers[receiver], RECIPES[1], spec).usable
        peak = spec.shifts[features.values[:, 16].argmax()]
        assert peak == pytest.approx(along_x / 0.0515, rel=0.15)


@needs_real_data
def test_the_real_profiles_give_18_receivers_and_two_broken_files():
    found = widar3_catalog(REAL / "widar3-bvp", Filters(), profiles=True)
    recordings = [r for room in (1, 2, 3) for r in found.receivers[f"room{room}-rx1"]]
    assert len(found.receivers) == 18
    assert len(load_features(recordings, RECIPES[1], FeatureSpec(200, 1.4, True)).unusable) == 2
