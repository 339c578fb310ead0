"""A receiver's own scale for its features, which needs no label."""

from dataclasses import dataclass

import numpy as np

from psan_flwr.csi.capture import Real

_ALIKE = 1.0  # of the mean squared distance: captures this near each other share their weight
_BALANCE = 0.5  # at 1 a cluster would weigh as much as a lone capture, and outliers would rule
_SPECTRUM_SHARE = 0.4  # of the mean spectrum that is taken out: all would cost a gesture's trace
_WORTH_OF_OLD_SCALE = 2  # in captures of a new receiver
_HALF_TRUSTED = 6  # captures, at which half of that share is taken out


@dataclass(frozen=True)
class Scale:
    """Turns features into a network's input: `(features - offsets) / deviation`."""

    offsets: tuple[float, ...] = (0.0,)
    """One for all, or one for each Doppler bin."""
    deviation: float = 1.0
    captures: int = 0
    """How many it was fitted to."""

    def __call__(self, features: Real) -> Real:
        """Scale features (..., bins, frames) or, with one offset, of any shape."""
        offsets = np.array(self.offsets, np.float32)
        centred = features - (offsets[:, None] if len(offsets) > 1 else offsets)
        scaled: Real = centred / np.float32(self.deviation)
        return scaled

    def toward(self, other: "Scale") -> "Scale":
        """Move toward another receiver's scale, and the further the more captures that has."""
        share = other.captures / (other.captures + _WORTH_OF_OLD_SCALE)
        offsets = (1 - share) * np.array(self.offsets) + share * np.array(other.offsets)
        deviation = (1 - share) * self.deviation + share * other.deviation
        return Scale(tuple(offsets.tolist()), deviation, other.captures)


def fit_scale(spectrograms: Real) -> Scale:
    """Give one receiver's `spectrograms` (captures, bins, frames) mean 0 and variance 1.

    A capture weighs less the more others are like it, so that a gesture that is used all day
    doesn't set the scale. The fewer the captures, the less their mean spectrum is believed.
    """
    count, spectra = len(spectrograms), spectrograms.mean(axis=2, dtype=float)
    energies = (spectra**2).sum(axis=1)
    distances = (energies[:, None] + energies - 2 * spectra @ spectra.T).clip(min=0)
    alike = np.exp(-distances / (_ALIKE * distances.mean() + 1e-30)).sum(axis=1)
    weights = alike**-_BALANCE
    spectrum = np.average(spectra, axis=0, weights=weights)
    share = _SPECTRUM_SHARE * count / (count + _HALF_TRUSTED)
    offsets = spectrum.mean() + share * (spectrum - spectrum.mean())
    variances = ((spectrograms - offsets[:, None]) ** 2).mean(axis=(1, 2))
    deviation = float(np.sqrt(np.average(variances, weights=weights)))
    return Scale(tuple(offsets.tolist()), deviation or 1.0, count)
