"""Features, a network and a `phi` that belong together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from psan_flwr.csi import doppler, movement
from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.cleaning import Channel
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.errors import CaptureError
from psan_flwr.recipes.semantics import Parts


@dataclass(frozen=True)
class Recipe:
    """How a capture becomes a network's input, and how a receiver's captures become `phi`.

    Its id is in every model file, run and cache key. Reading a capture and judging whether it
    shows movement lie outside it, so that they can be corrected.
    """

    network: str
    """The key in `NETWORKS` that is used unless a run names another."""
    clean: Callable[[Capture, FeatureSpec], Channel]
    spectrogram: Callable[[Channel, FeatureSpec], Real]
    """Gives (BINS, FRAMES)."""
    spectrogram_of_profile: Callable[[Real, Real, float, FeatureSpec], Real]
    """Gives the same from one of Widar3's velocity profiles."""
    embed: Callable[[Real, Sequence[tuple[Real, Real]], Parts], Real]
    """Gives `phi` from a receiver's spectrograms and path estimates."""

    def analyse(
        self, capture: Capture, spec: FeatureSpec, is_moving: bool = False
    ) -> tuple[Real, Channel]:
        """Give a capture's spectrogram and its cleaned channel, or say why it is unusable.

        Runs, `inspect` and `predict` all come through here, and so agree on what is usable.
        A stream's cut is known to be moving.
        """
        doppler.check_fits(capture, spec)
        channel = self.clean(capture, spec)
        if not is_moving and movement.is_still(capture):
            raise CaptureError("shows no motion")
        return self.spectrogram(channel, spec), channel
