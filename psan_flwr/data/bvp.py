"""Widar3's body-velocity profiles (BVP), projected to what each receiver would have seen.

The motion is real, but the projection has none of a room's echoes or a radio's faults.
"""

import numpy as np

from psan_flwr.csi.capture import Real
from psan_flwr.csi.formats.table import matlab_array
from psan_flwr.data import widar3_facts as facts
from psan_flwr.errors import CaptureError

FRAME_RATE = 10.0  # per second
_VELOCITIES = np.linspace(-1.8, 2.0, 20)  # m/s, along each axis


def doppler_per_velocity(instance: facts.GestureInstance, receiver: int) -> Real:
    """Return `a / wavelength`, (2,) Hz per m/s in the body's frame: velocity v shifts by a . v.

    `a` is the sum of the unit vectors from the transmitter and from the receiver to the torso.
    """
    torso = np.array(facts.LOCATIONS[instance.location])
    legs = np.array([torso, torso - facts.RECEIVERS[receiver]])
    x, y = (legs / np.linalg.norm(legs, axis=1, keepdims=True)).sum(axis=0)
    turned = (x + 1j * y) * np.exp(1j * facts.ORIENTATIONS[instance.orientation])
    turned *= facts.CARRIER / facts.LIGHT_SPEED
    return np.array([turned.real, turned.imag])


def parse_profile(data: bytes) -> Real:
    """Decode a BVP file into power over velocity, (20 x 20 velocities, frames)."""
    name = "velocity_spectrum_ro"
    try:
        profile = np.asarray(matlab_array(data, name), float)
    except Exception as error:  # SciPy raises half a dozen kinds on damaged files
        raise CaptureError(f"is not a readable velocity profile ({error})") from error
    if profile.ndim != 3 or profile.shape[:2] != (20, 20) or profile.shape[2] < 2:
        raise CaptureError(f"has shape {profile.shape}; a velocity profile is 20 x 20 x frames")
    if not np.isfinite(profile).all() or profile.max() <= 0:
        raise CaptureError("has no power, or values that are not finite")
    return profile.clip(min=0).reshape(-1, profile.shape[2])


def doppler_shifts(projection: Real) -> Real:
    """Return the Doppler shift in Hz of each velocity of a profile, (20 x 20,)."""
    return np.ravel(np.add.outer(_VELOCITIES * projection[0], _VELOCITIES * projection[1]))
