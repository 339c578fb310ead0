"""The built-in CNN as ordinary PyTorch layers, on which hooks, Opacus and export work.

PyTorch orders a weight's axes differently from model files and messages, so arrays are
converted on the way in and out.
"""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from psan_flwr.csi.capture import Real
from psan_flwr.csi.doppler import FRAMES
from psan_flwr.model.cnn import CHANNELS, DROPOUT, SEGMENTS, STRIDE
from psan_flwr.model.network import Shapes, as_arrays
from psan_flwr.storage import Arrays


class ReplayedDropout(nn.Dropout):
    """Dropout whose next mask can be given, so that it repeats a batched round's draws."""

    next_mask: Tensor | None = None
    """(batch, frames, channels)"""

    def forward(self, input: Tensor) -> Tensor:
        """Apply that mask once, and otherwise a random one."""
        mask, self.next_mask = self.next_mask, None
        if mask is None or len(mask) != len(input) or not self.training:
            return super().forward(input)
        return input * mask.mT


def build(weights: Real, shapes: Shapes) -> nn.Sequential:
    """Return the CNN with these weights, from (batch, bins, frames) to logits."""

    def convolution(name: str, stride: int) -> nn.Conv1d:
        outputs, width, inputs = shapes[f"{name}.weight"]
        return nn.Conv1d(inputs, outputs, width, stride, padding=width // 2, device="meta")

    module = nn.Sequential(
        OrderedDict(
            conv1=convolution("conv1", STRIDE),
            relu1=nn.ReLU(),
            dropout=ReplayedDropout(DROPOUT),
            conv2=convolution("conv2", 1),
            pool=nn.MaxPool1d(FRAMES // STRIDE // SEGMENTS),
            relu2=nn.ReLU(),
            flatten=nn.Flatten(),
            output=nn.Linear(CHANNELS * SEGMENTS, shapes["output.bias"][0], device="meta"),
        )
    )
    arrays = to_torch_order(as_arrays(weights, shapes), shapes)
    module.load_state_dict({name: torch.tensor(each) for name, each in arrays.items()}, assign=True)
    return module


def to_torch_order(arrays: Arrays, shapes: Shapes) -> Arrays:
    """Convert each array that is named and shaped like a weight, such as "c/conv1.weight"."""
    converted = dict(arrays)
    for layer, shape in _weight_shapes(shapes).items():
        for name, values in arrays.items():
            if name.endswith(layer) and values.shape == shapes[layer]:
                converted[name] = np.ascontiguousarray(values.swapaxes(1, 2)).reshape(shape)
    return converted


def to_stored_order(arrays: Arrays, shapes: Shapes) -> Arrays:
    """Undo `to_torch_order`."""
    converted = dict(arrays)
    for layer, shape in _weight_shapes(shapes).items():
        outputs, times, inputs = shapes[layer]
        for name, values in arrays.items():
            if name.endswith(layer) and values.shape == shape:
                swapped = values.reshape(outputs, inputs, times).swapaxes(1, 2)
                converted[name] = np.ascontiguousarray(swapped)
    return converted


def _weight_shapes(shapes: Shapes) -> Shapes:
    """Return the weights' shapes in PyTorch."""
    swapped = {name: (s[0], s[2], s[1]) for name, s in shapes.items() if name.endswith("weight")}
    return swapped | {"output.weight": (shapes["output.bias"][0], CHANNELS * SEGMENTS)}
