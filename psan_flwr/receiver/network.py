"""The paper's CNN: two convolutions with ReLUs, dropout between them, and a softmax.

Every function takes a stack of K models and runs them side by side, which is what makes a
round of many small models fast. One model is a stack of one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES
from psan_flwr.receiver import architecture
from psan_flwr.receiver.architecture import DROPOUT, HIDDEN, SEGMENTS, STRIDE

_PREDICTION_BATCH = 256


class DeviceError(ValueError):
    """The device that was asked for is not there."""


def select_device(name: str) -> torch.device:
    """Resolve "auto", "cpu" or "cuda"."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise DeviceError('device="cuda", but PyTorch sees no GPU here. Use "auto" or "cpu".')
    return torch.device("cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """Give the same bits on any number of cores. Models this small gain nothing from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def unpack(weights: Real, device: torch.device) -> list[Tensor]:
    """Copy flat models (K, parameters) into one tensor (K, ...) for each array."""
    classes = architecture.class_count(weights.shape[1])
    parts = torch.split(torch.tensor(weights, device=device), architecture.sizes(classes), dim=1)
    shapes = architecture.shapes(classes).values()
    return [
        part.reshape(-1, *shape).contiguous() for part, shape in zip(parts, shapes, strict=True)
    ]


def pack(parameters: Sequence[Tensor]) -> Real:
    """Undo `unpack`."""
    return torch.cat([part.detach().flatten(1) for part in parameters], dim=1).cpu().numpy()


def dropout_masks(count: int, rng: np.random.Generator) -> Real:
    """Draw masks for `count` examples. A client's own generator makes them repeatable."""
    kept = rng.integers(0, 256, (count, FRAMES // STRIDE, HIDDEN), np.uint8) >= 256 * DROPOUT
    masks: Real = kept * np.float32(1 / (1 - DROPOUT))
    return masks


def forward(parameters: Sequence[Tensor], inputs: Tensor, masks: Tensor | None = None) -> Tensor:
    """Give logits (K, batch, classes) for `inputs` (K, batch, frames, bins).

    The convolutions run along time, with the Doppler bins as channels: a gesture may come
    sooner or later, but a shift of the opposite sign is another movement.
    """
    weight1, bias1, weight2, bias2, weight3, bias3 = parameters
    hidden = _convolve(inputs, weight1, bias1, STRIDE).relu()
    hidden = _convolve(hidden if masks is None else hidden * masks, weight2, bias2, 1)
    pooled = torch.unflatten(hidden, 2, (SEGMENTS, -1)).amax(dim=3).relu().flatten(2)
    return torch.baddbmm(bias3[:, None], pooled, weight3.flatten(2).mT)


def _convolve(inputs: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
    """Convolve (K, batch, frames, channels) along frames, as one batched matrix product."""
    models, batch, frames, _ = inputs.shape
    width = weight.shape[2]
    padded = functional.pad(inputs, (0, 0, width // 2, width // 2))
    taps = torch.cat([padded[:, :, tap : tap + frames : stride] for tap in range(width)], dim=3)
    outputs = torch.baddbmm(bias[:, None], taps.flatten(1, 2), weight.flatten(2).mT)
    return outputs.view(models, batch, frames // stride, -1)


def retime(spectrograms: Tensor, positions: Tensor) -> Tensor:
    """Read (..., bins, frames) at fractional frames (..., frames), giving (..., frames, bins)."""
    frames = torch.arange(FRAMES, device=positions.device)
    return (1 - (positions[..., None] - frames).abs()).clamp(min=0) @ spectrograms.mT


def predict(weights: Real, spectrograms: Real, device: torch.device) -> Real:
    """Give probabilities (K, captures, classes) from models (K, parameters)."""
    with one_thread(), torch.no_grad():
        parameters = unpack(weights, device)
        batches = torch.split(torch.tensor(spectrograms, device=device).mT, _PREDICTION_BATCH)
        logits = [forward(parameters, batch.expand(len(weights), -1, -1, -1)) for batch in batches]
        return torch.cat(logits, dim=1).softmax(dim=2).cpu().numpy()
