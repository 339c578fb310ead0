"""The built-in recipes: Doppler spectrograms, the CNN, and a `phi` of paths and statistics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi import doppler, movement, timing
from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.doppler import BINS, FRAMES, FeatureSpec
from psan_flwr.csi.odd_packets import odd_doubt, odd_packets, shapes_of
from psan_flwr.csi.timing import Radio
from psan_flwr.errors import PhaseError, RateError, StillError
from psan_flwr.recipes import augmentation, scale, semantics, similarity
from psan_flwr.recipes.pipeline import Analysis, Paths, Pipeline
from psan_flwr.recipes.scale import Scale
from psan_flwr.recipes.semantics import Parts

_FIRST_ROOT, _SECOND_ROOT = 0.18, 0.2  # of the power: they lift a hand's trace toward the torso's
_STRENGTH_KEPT = 0.5  # in the logarithm: all of it would tell people apart more than gestures
_FULL_RATE = 1.5  # packets per cycle of the band's fastest shift, allowing for some loss
_MOST_MISSING = 0.7  # of a capture's time, in gaps longer than a frame
_SHIFT_PER_HERTZ = 25 / 2.4e9  # a hand at 1.5 m/s shifts a carrier of 2.4 GHz by 25 Hz


class FirstRecipe(Pipeline):
    """Recipe 1. Each spectrogram is scaled alone, and the band follows the usual packet rate."""

    name: int | str = 1
    shape: tuple[int, ...] = (BINS, FRAMES)
    network = "cnn"
    _most_shift = 2.0  # frames either way, in augmentation

    def analyse(self, capture: Capture, spec: FeatureSpec, accepts_still: bool = False) -> Analysis:
        """Return a capture's spectrogram."""
        doubts = self._check_fits(capture, spec)
        if (is_odd := odd_packets(shapes_of(capture.csi))).any():
            capture, doubt = self._without_odd(capture, is_odd)
            doubts += (doubt,)
        channel = doppler.clean_for(capture, spec)
        is_still = cache(partial(movement.is_still, capture))
        if not accepts_still and is_still():
            raise StillError("shows no motion")
        return Analysis(self._image(doppler.spectrogram(channel, spec)), is_still, doubts, channel)

    def of_profile(self, power: Real, shifts: Real, rate: float, spec: FeatureSpec) -> Real:
        """Return a velocity profile's spectrogram."""
        return self._image(doppler.spectrogram_of_profile(power, shifts, rate, spec))

    def spec_for(
        self, radios: Sequence[Radio], rate: float = 0, seconds: float = 0, signal: str = "auto"
    ) -> FeatureSpec:
        """Follow the typical receiver."""
        return FeatureSpec.for_receivers(radios, rate, seconds, signal)

    def lowest_rate(self, spec: FeatureSpec) -> float:
        """Ask for the whole band."""
        return _FULL_RATE * spec.band

    def augment(self, inputs: Real, rng: np.random.Generator) -> Real:
        """Shift and stretch each spectrogram in time."""
        timings = augmentation.random_timing(len(inputs), rng, self._most_shift)
        return augmentation.retimed(inputs, timings)

    def similarity(self, inputs: Real, embeddings: Real) -> Real:
        """Compare the spectrograms under several alignments in time."""
        return similarity.blended(similarity.aligned_measures(inputs, embeddings))

    def descriptors(self, inputs: Real, embeddings: Real) -> tuple[Real, Real, Real]:
        """A profile is each bin's power in its weakest to its strongest quarter of the time."""
        quarters = np.array_split(np.sort(inputs, axis=2), 4, axis=2)
        profiles = np.hstack([quarter.mean(axis=2) for quarter in quarters])
        return super().descriptors(inputs, embeddings)[0], profiles, inputs.astype(np.float16)

    def phi(self, inputs: Real, paths: Sequence[Paths], parts: Parts) -> Real:
        """Return the paper's semantics, and our Doppler statistics."""
        return semantics.embed(inputs, paths, parts)

    def _image(self, power: Real) -> Real:
        image = power**_FIRST_ROOT
        if not image.std() > 0:
            raise StillError("shows no motion")
        scaled: Real = ((image - image.mean()) / image.std()).astype(np.float32)
        return scaled

    def _check_fits(self, capture: Capture, spec: FeatureSpec) -> tuple[str, ...]:
        """Refuse a capture whose antennas or packets can't give the features. Return any doubts."""
        if spec.use_phase and not capture.has_phase and capture.csi.any():
            lack = "one antenna" if capture.csi.shape[2] < 2 else "only amplitudes"
            raise PhaseError(f"has {lack}, and this model needs the phase between two antennas")
        times, lowest = timing.steady_times(capture.times), self.lowest_rate(spec)
        if (gap := timing.gap_between_bursts(times)) and 1 / gap < lowest:
            if self._bridges(gap, times):
                return (f"has gaps of {1e3 * gap:.0f} ms, which hide fast motion",)
            raise RateError(
                f"comes in bursts, with gaps of {1e3 * gap:.0f} ms that hide the motion; "
                "send packets at an even pace"
            )
        if (rate := timing.packet_rate(times)) < lowest:
            raise RateError(f"has {rate:.3g} packets/s, too few for shifts of {spec.band:g} Hz")
        return self._doubts_of_rate(times, spec)

    def _without_odd(self, capture: Capture, is_odd: NDArray[np.bool_]) -> tuple[Capture, str]:
        return (
            capture,
            f"has {is_odd.sum()} packets unlike the rest, which only recipe 2 leaves out",
        )

    def _bridges(self, gap: float, times: Real) -> bool:
        return False

    def _doubts_of_rate(self, times: Real, spec: FeatureSpec) -> tuple[str, ...]:
        return ()


class SecondRecipe(FirstRecipe):
    """Recipe 2. It keeps how strong a movement was, on its receiver's own scale."""

    name: int | str = 2
    has_scale = has_still_classes = True
    temperature, zero_shot_temperature = 1.5, 2.5
    strength_discount = 0.75  # or strong gestures seem novel, and weak passers-by familiar
    _most_shift = 3.5

    def spec_for(
        self, radios: Sequence[Radio], rate: float = 0, seconds: float = 0, signal: str = "auto"
    ) -> FeatureSpec:
        """End the band where a hand does at this carrier, or where the slower captures do."""
        spec = super().spec_for(radios, rate, seconds, signal)
        slowest = rate or median_low(radio.slowest_rate or radio.rate for radio in radios)
        carrier = median_low(radio.carrier for radio in radios)
        limits = spec.max_shift, slowest / 2, carrier * _SHIFT_PER_HERTZ or np.inf
        # Rounded, so that other seeds find their features in the cache.
        return replace(spec, max_shift=float(f"{min(limits):.2g}"), is_signed=spec.use_phase)

    def lowest_rate(self, spec: FeatureSpec) -> float:
        """Accept a rate that covers only the lower half of the band, where most power lies."""
        return spec.band

    def fit_scale(self, features: Real) -> Scale:
        """Scale all of a receiver's spectrograms alike."""
        return scale.fit_scale(features)

    def augment_with_noise(self, inputs: Real, rng: np.random.Generator) -> Real:
        """Also vary each spectrogram's level, as another room or person would."""
        return augmentation.with_noise(self.augment(inputs, rng), rng)

    def similarity(self, inputs: Real, embeddings: Real) -> Real:
        """Also compare rhythms, which repeated movements share wherever a capture begins."""
        measures = similarity.aligned_measures(inputs, embeddings)
        return similarity.blended([*measures, similarity.cosines(similarity.rhythms(inputs))])

    def _image(self, power: Real) -> Real:
        image = power**_SECOND_ROOT
        kept: Real = image / (image.mean() or 1) ** (1 - _STRENGTH_KEPT)
        return kept.astype(np.float32)

    def _without_odd(self, capture: Capture, is_odd: NDArray[np.bool_]) -> tuple[Capture, str]:
        kept = Capture(capture.csi[~is_odd], capture.times[~is_odd], capture.frequencies)
        return kept, odd_doubt(int(is_odd.sum()))

    def _bridges(self, gap: float, times: Real) -> bool:
        """Tell a few short gaps, or gaps of a frame at most, from bursts that hide the gesture."""
        steps = np.diff(times)
        return bool(steps[steps > times[-1] / FRAMES].sum() < _MOST_MISSING * times[-1])

    def _doubts_of_rate(self, times: Real, spec: FeatureSpec) -> tuple[str, ...]:
        if (rate := timing.packet_rate(times)) < _FULL_RATE * spec.band:
            return (f"has {rate:.3g} packets/s, so shifts over {rate / 2:.0f} Hz are lost",)
        if (dip := timing.lowest_rate(times)) < self.lowest_rate(spec):
            return (f"has a gap or a dip to {dip:.3g} packets/s, which hides fast motion",)
        return ()
