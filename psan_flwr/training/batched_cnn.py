"""The built-in CNN in torch, for training.

Every function takes a stack of K models and runs them side by side, which is what makes a
round of many small models fast. One model is a stack of one.
"""

import math
from collections.abc import Sequence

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
    """Give logits (K, batch, classes) for `inputs` (K, batch, frames, bins)."""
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


class CnnModule(torch.nn.Module):
    """One model as an ordinary module, from (batch, bins, frames) to logits."""

    def __init__(self, weights: Real, shapes: Shapes) -> None:
        super().__init__()
        self.next_masks: Tensor | None = None
        """For dropout in the next pass, in place of torch's own draws."""
        for name, array in as_arrays(weights, shapes).items():
            layer, _, kind = name.partition(".")
            if not hasattr(self, layer):
                self.add_module(layer, torch.nn.Module())
            self.get_submodule(layer).register_parameter(
                kind, torch.nn.Parameter(torch.tensor(array))
            )

    def forward(self, inputs: Tensor) -> Tensor:
        """Give logits (batch, classes)."""
        masks, self.next_masks = self.next_masks, None
        if masks is None or len(masks) != len(inputs) or not self.training:
            ones = inputs.new_ones((len(inputs), FRAMES // STRIDE, HIDDEN))
            masks = functional.dropout(ones, DROPOUT, self.training)
        return forward([array[None] for array in self.parameters()], inputs.mT[None], masks)[0]
