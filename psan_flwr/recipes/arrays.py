"""The recipe for samples that are arrays already."""

from pathlib import Path

import numpy as np

from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.reading import AnyPath
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import CaptureError
from psan_flwr.recipes.pipeline import Analysis, Pipeline
from psan_flwr.recipes.scale import Scale

ARRAYS = "arrays"
ARRAY_RADIO = Radio(100.0, 1.0, 1, 1, ARRAYS, slowest_rate=100.0)
"""Stands in for the radio that samples don't have."""


class ArrayPipeline(Pipeline):
    """Takes samples as they are, with mean 0 and variance 1 at each receiver."""

    name = ARRAYS
    has_scale = True

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def analyse(self, capture: Capture, spec: FeatureSpec, accepts_still: bool = False) -> Analysis:
        """Refuse."""
        raise CaptureError(f"is CSI, and this model takes arrays of shape {self.shape}")

    def of_sample(self, sample: Real) -> Real:
        """Return the sample itself."""
        if sample.shape != self.shape:
            raise CaptureError(f"has the shape {sample.shape}, and the model takes {self.shape}")
        return sample

    def fit_scale(self, features: Real) -> Scale:
        """Return one offset and one deviation for all values."""
        return Scale(
            (float(features.mean(dtype=float)),),
            float(features.std(dtype=float)) or 1.0,
            len(features),
        )


def as_sample(given: Real | AnyPath) -> Real:
    """Return an array, or the one in a .npy file, as finite numbers in single precision."""
    try:
        array = (
            given
            if isinstance(given, np.ndarray)
            else np.load(Path(given).expanduser(), allow_pickle=False)
        )
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
            raise ValueError("it is not an array of real numbers")
    except (OSError, ValueError, EOFError) as error:
        raise CaptureError(f"can't be read as a sample ({error})") from error
    with np.errstate(over="ignore"):
        sample: Real = np.array(array, np.float32)
    if not np.isfinite(sample).all():
        raise CaptureError("has values that are not finite")
    return sample
