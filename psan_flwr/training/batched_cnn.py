"""The built-in CNN in torch, for training.

Every function takes a stack of K models and runs them side by side, which is what makes a
round of many small models fast. One model is a stack of one.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES
from psan_flwr.model.cnn import DROPOUT, HIDDEN, SEGMENTS, STRIDE
from psan_flwr.model.network import Shapes, as_arrays


def unpack(weights: Real, shapes: Shapes, device: torch.device) -> list[Tensor]:
    """Copy flat models (K, parameters) into one tensor (K, ...) for each array."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    parts = torch.split(torch.tensor(weights, device=device), sizes, dim=1)
    return [
        part.reshape(-1, *shape).contiguous()
        for part, shape in zip(parts, shapes.values(), strict=True)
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
    """Return logits (K, batch, classes) for `inputs` (K, batch, frames, bins)."""
    weight1, bias1, weight2, bias2, weight3, bias3 = parameters
    hidden = _convolve(inputs, weight1, bias1, STRIDE).relu()
    hidden = _convolve(hidden if masks is None else hidden * masks, weight2, bias2, 1)
    pooled = torch.unflatten(hidden, 2, (SEGMENTS, -1)).amax(dim=3).relu().flatten(2)
    return torch.baddbmm(bias3[:, None], pooled, weight3.flatten(2).mT)


def _convolve(inputs: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
    """Convolve (K, batch, frames, channels) along frames, as one batched matrix product."""
    taps = _Windows.apply(inputs, weight.shape[2], stride)  # type: ignore[no-untyped-call]
    outputs = torch.baddbmm(bias[:, None], taps.flatten(1, 2), weight.flatten(2).mT)
    return outputs.view(*taps.shape[:3], -1)


class _Windows(torch.autograd.Function):
    """Lays each window of frames out as one row. Autograd's own gradient for that is slow."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, width: int, stride: int) -> Tensor:
        context.width, context.stride, channels = width, stride, inputs.shape[3]
        padded = functional.pad(inputs, (0, 0, width // 2, width // 2)).flatten(2)
        return padded.unfold(2, width * channels, stride * channels).contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        width, stride = context.width, context.stride
        taps, frames = torch.unflatten(gradient, 3, (width, -1)), gradient.shape[2] * stride
        padded = taps.new_zeros((*taps.shape[:2], frames + width - 1, taps.shape[4]))
        for tap, values in reversed(list(enumerate(taps.unbind(3)))):
            padded[:, :, tap : tap + frames : stride].add_(values)
        return padded[:, :, width // 2 : width // 2 + frames], None, None


class StackOfOne(torch.nn.Module):
    """One model as a module, from (batch, bins, frames) to logits."""

    def __init__(self, weights: Real, shapes: Shapes) -> None:
        super().__init__()
        arrays = as_arrays(weights, shapes).values()
        self.arrays = torch.nn.ParameterList(torch.tensor(array) for array in arrays)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return logits (batch, classes)."""
        ones = inputs.new_ones((len(inputs), FRAMES // STRIDE, HIDDEN))
        masks = functional.dropout(ones, DROPOUT, self.training)
        return forward([array[None] for array in self.arrays], inputs.mT[None], masks)[0]
