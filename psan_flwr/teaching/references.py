"""Fitting a model's novelty detector, to captures as they are and as a listener would cut them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from psan_flwr.csi.capture import Capture, Real
from psan_flwr.csi.doppler import FeatureSpec
from psan_flwr.csi.packets import Block
from psan_flwr.csi.timing import steady_times
from psan_flwr.data.cache import Entry, cache_folder, cached, entry_path
from psan_flwr.data.features import Features
from psan_flwr.data.recording import Recording
from psan_flwr.errors import CaptureError
from psan_flwr.live.segmenter import Segmenter
from psan_flwr.log import WarnOnce, filtered
from psan_flwr.model.examples import stacked
from psan_flwr.model.novelty import NoveltyDetector
from psan_flwr.recipes.arrays import ARRAY_RADIO
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.trained.model import Model

ENOUGH_LABELS = 3
"""Of each gesture, to do without unlabelled captures, which may be everyday movements."""
_MOST_REFERENCES = 300  # captures
_QUIET_PACKETS = 20  # in the stretch that shows a capture's noise
_SETTLING = 1.0  # seconds in which a listener learns a radio's noise

Recut = Callable[[Real], Real | None]
"""From a capture's features to those of the part that a listener would cut out, if any."""


def no_recut(features: Real) -> None:
    """Stand for `Recut` where the captures are not at hand."""


def recutter(
    captures: Iterable[tuple[Recording, Features]],
    recipe: Pipeline,
    spec: FeatureSpec,
    seconds: float,
) -> Recut:
    """Return the `Recut` for these captures, which cuts each only when it is asked for."""
    recordings = {features.values.tobytes(): recording for recording, features in captures}

    def recut(features: Real) -> Real | None:
        recording = recordings.get(features.tobytes())
        return as_streamed(recording, recipe, spec, seconds) if recording else None

    return recut


def as_streamed(
    recording: Recording, recipe: Pipeline, spec: FeatureSpec, seconds: float
) -> Real | None:
    """Play a capture as a stream, and return the features of its longest movement, if any."""

    def compute() -> Entry:
        capture, segmenter = recording.capture(), Segmenter(seconds, WarnOnce())
        with filtered(lambda _: False), suppress(CaptureError):
            if cuts := segmenter.add(_between_stillness(capture, seconds)) + segmenter.flush():
                longest = max(cuts, key=lambda cut: cut.end - cut.start).capture
                return {"values": recipe.analyse(longest, spec, accepts_still=True).features}, {}
        return {}, {}

    path = entry_path(cache_folder(), recording, ("played", recipe.name, spec, seconds))
    return (compute() if recipe.code else cached(path, compute))[0].get("values")


def _between_stillness(capture: Capture, seconds: float) -> Block:
    """Extend a capture with a still room: its first and last packet, under its own noise."""
    times, amplitudes = steady_times(capture.times), np.abs(capture.csi[..., 0])
    shapes = amplitudes / (amplitudes.mean(axis=1, keepdims=True) + 1e-30)
    changes = np.abs(np.diff(shapes, axis=0)).mean(axis=(1, 2))
    noise = np.median(sliding_window_view(changes, _QUIET_PACKETS), axis=1).min()
    step = times[-1] / len(times)
    pause = np.arange(step, _SETTLING + seconds / 2, step)
    shape, rng = (len(pause), *capture.csi.shape[1:]), np.random.default_rng(1)
    before, after = (
        capture.csi[end] * (1 + noise * rng.standard_normal(shape, np.float32)) for end in (0, -1)
    )
    times = np.r_[-pause[::-1], times, times[-1] + pause]
    csi = np.concatenate([before, capture.csi, after])
    return Block.of(capture)._replace(times=times, csi=csi, rssi=np.full(len(times), np.nan))


def with_detector(model: Model, gestures: Real, others: Real, recut: Recut = no_recut) -> Model:
    """Fit the model's novelty detector to the features of `gestures` and of `others`."""
    if model.radio == ARRAY_RADIO or not len(gestures):  # nobody listens to arrays
        return replace(model, detector=None)
    known = {d.features.tobytes(): d.heard for d in model.demonstrations if d.heard is not None}

    def cuts_of(captures: Real) -> dict[int, Real]:
        cuts = (known[key] if (key := f.tobytes()) in known else recut(f) for f in captures)
        return {place: cut for place, cut in enumerate(cuts) if cut is not None}

    gestures = gestures[:: len(gestures) // _MOST_REFERENCES + 1]
    others = others[-_MOST_REFERENCES:]
    cuts, shape = cuts_of(gestures), model.recipe.shape
    references = model.describe(stacked([*gestures, *cuts.values()], shape))
    captures = np.r_[: len(gestures), list(cuts)].astype(np.intp)
    detector = NoveltyDetector.fit(references, captures, is_cut=bool(cuts))
    return replace(model, detector=detector).rejecting(
        stacked([*others, *cuts_of(others).values()], shape)
    )
