"""Local SGD (eq. 8), for one source or for many at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from psan_flwr.csi.capture import Real
from psan_flwr.receiver import network
from psan_flwr.receiver.examples import Examples, random_timing

_MODELS_AT_ONCE = 12  # more no longer fit a processor's cache


@dataclass(frozen=True)
class Recipe:
    """One round's training."""

    epochs: int
    learning_rate: float
    batch_size: int
    augment: bool


def train(
    weights: Real,
    examples: Sequence[Examples],
    generators: Sequence[np.random.Generator],
    recipe: Recipe,
    device: torch.device,
) -> tuple[Real, Real]:
    """Eq. 8: give the models (K, parameters) after `recipe.epochs` epochs, and mean losses (K,).

    Each source draws its batches, timings and dropout from its own generator, so its model is
    the same, up to rounding, whichever others it is trained beside.
    """
    models, losses = np.empty_like(weights), np.empty(len(weights))
    by_size = np.argsort([len(own.labels) for own in examples], kind="stable")  # less padding
    with network.one_thread():
        for group in np.array_split(by_size, -(-len(weights) // _MODELS_AT_ONCE)):
            parameters = [part.requires_grad_() for part in network.unpack(weights[group], device)]
            own = [(examples[index], generators[index]) for index in group]
            totals = sum(_epoch(parameters, own, recipe) for _ in range(recipe.epochs))
            models[group], losses[group] = network.pack(parameters), totals / recipe.epochs
    return models, losses


def _epoch(
    parameters: list[Tensor],
    sources: Sequence[tuple[Examples, np.random.Generator]],
    recipe: Recipe,
) -> Real:
    """Update `parameters` in place, and give each source's mean loss."""
    device, size = parameters[0].device, recipe.batch_size
    counts = np.array([len(examples.labels) for examples, _ in sources])
    longest = counts.max()

    def stacked(arrays: Sequence[np.ndarray]) -> Tensor:
        padded = np.zeros((len(arrays), longest, *arrays[0].shape[1:]), arrays[0].dtype)
        for row, array in zip(padded, arrays, strict=True):
            row[: len(array)] = array
        return torch.from_numpy(padded).to(device)

    drawn = [(own, rng.permutation(len(own.labels)), rng) for own, rng in sources]
    inputs = stacked([own.spectrograms[order] for own, order, _ in drawn])
    labels = stacked([own.labels[order] for own, order, _ in drawn])
    masks = stacked([network.dropout_masks(len(order), rng) for _, order, rng in drawn])
    if recipe.augment:
        timings = stacked([random_timing(len(order), rng) for _, order, rng in drawn])
        inputs = network.retime(inputs, timings)
    else:
        inputs = inputs.mT

    # A source with fewer labels is padded with examples that weigh nothing.
    is_real = torch.tensor(np.arange(longest) < counts[:, None], device=device)
    totals = torch.zeros(len(sources), device=device)
    for start in range(0, longest, size):
        batch = slice(start, start + size)
        logits = network.forward(parameters, inputs[:, batch], masks[:, batch])
        losses = -logits.log_softmax(dim=2).gather(2, labels[:, batch, None])[..., 0]
        summed = (losses * is_real[:, batch]).sum(dim=1)
        descend(
            parameters,
            (summed / is_real[:, batch].sum(dim=1).clamp(min=1)).sum(),
            recipe.learning_rate,
        )
        totals += summed.detach()
    means: Real = totals.cpu().numpy() / counts
    return means


def descend(parameters: list[Tensor], loss: Tensor, learning_rate: float) -> None:
    """Take one step of plain SGD, in place."""
    gradients = torch.autograd.grad(loss, parameters)
    with torch.no_grad():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(gradient, alpha=learning_rate)
