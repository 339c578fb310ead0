"""Local SGD (eq. 8), for one source or for many at once."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from psan_flwr.csi.capture import Real
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.examples import Examples
from psan_flwr.model.network import Network
from psan_flwr.training import batched_cnn, modules
from psan_flwr.training.devices import one_thread, repeatable
from psan_flwr.training.settings import Sgd

_MODELS_AT_ONCE = 12  # more no longer fit a processor's cache


def train(
    network: Network,
    weights: Real,
    examples: Sequence[Examples],
    generators: Sequence[np.random.Generator],
    sgd: Sgd,
    device: torch.device,
) -> tuple[Real, Real]:
    """Eq. 8: give the models (K, parameters) after `sgd.epochs` epochs, and mean losses (K,).

    Each source draws its batches, timings and dropout from its own generator, so its model is
    the same, up to rounding, whichever others it is trained beside.
    """
    models, losses = np.empty_like(weights), np.empty(len(weights))
    if not isinstance(network, Cnn):
        for index, (own, rng) in enumerate(zip(examples, generators, strict=True)):
            with repeatable(rng, device):
                module = modules.trainable(network, weights[index], device)
                losses[index] = _train_module(module, own, rng, sgd, device)
                models[index] = modules.weights_of(module)
        return models, losses

    by_size = np.argsort([len(own) for own in examples], kind="stable")  # less padding
    with one_thread():
        for group in np.array_split(by_size, ceil(len(weights) / _MODELS_AT_ONCE)):
            parts = batched_cnn.unpack(weights[group], network.shapes, device)
            parameters = [part.requires_grad_() for part in parts]
            starts = [part.detach().clone() if sgd.proximal else part for part in parts]
            sources = [(examples[index], generators[index]) for index in group]
            totals = sum(_epoch(parameters, starts, sources, sgd) for _ in range(sgd.epochs))
            models[group], losses[group] = batched_cnn.pack(parameters), totals / sgd.epochs
    return models, losses


def _train_module(
    module: torch.nn.Module,
    examples: Examples,
    rng: np.random.Generator,
    sgd: Sgd,
    device: torch.device,
) -> float:
    """Train any module in place, and give its mean loss."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    starts = [parameter.detach().clone() for parameter in parameters]
    losses = []
    for _ in range(sgd.epochs):
        order = rng.permutation(len(examples))
        for start in range(0, len(order), sgd.batch_size):
            batch = list(range(start, min(start + sgd.batch_size, len(order))))
            if len(batch) == 1 and modules.normalises_batches(module):
                batch.append(start - 1)  # which can't be done to a batch of one
            inputs = torch.tensor(_inputs(examples, order[batch], sgd, rng), device=device)
            labels = torch.tensor(examples.labels[order[batch]], device=device)
            loss = functional.cross_entropy(module(inputs), labels)
            _descend(parameters, loss, starts, sgd)
            losses.append(loss.item())
    return float(np.mean(losses))


def _inputs(examples: Examples, places: np.ndarray, sgd: Sgd, rng: np.random.Generator) -> Real:
    inputs = examples.inputs[places]
    return sgd.augment(inputs, rng) if sgd.augment else inputs


def _epoch(
    parameters: list[Tensor],
    starts: list[Tensor],
    sources: Sequence[tuple[Examples, np.random.Generator]],
    sgd: Sgd,
) -> Real:
    """Update a stack of CNNs in place, and give each source's mean loss."""
    device, size = parameters[0].device, sgd.batch_size
    counts = np.array([len(examples) for examples, _ in sources])
    longest = counts.max()

    def stacked(arrays: Sequence[np.ndarray]) -> Tensor:
        padded = np.zeros((len(arrays), longest, *arrays[0].shape[1:]), arrays[0].dtype)
        for row, array in zip(padded, arrays, strict=True):
            row[: len(array)] = array
        return torch.from_numpy(padded).to(device)

    drawn = [(own, rng.permutation(len(own)), rng) for own, rng in sources]
    labels = stacked([own.labels[order] for own, order, _ in drawn])
    masks = stacked([batched_cnn.dropout_masks(len(order), rng) for _, order, rng in drawn])
    inputs = stacked([_inputs(own, order, sgd, rng).swapaxes(1, 2) for own, order, rng in drawn])
    # A source with fewer labels is padded with examples that weigh nothing.
    is_real = torch.tensor(np.arange(longest) < counts[:, None], device=device)
    totals = torch.zeros(len(sources), device=device)
    for start in range(0, longest, size):
        batch = slice(start, start + size)
        logits = batched_cnn.forward(parameters, inputs[:, batch], masks[:, batch])
        losses = -logits.log_softmax(dim=2).gather(2, labels[:, batch, None])[..., 0]
        summed = (losses * is_real[:, batch]).sum(dim=1)
        sizes = is_real[:, batch].sum(dim=1)
        _descend(parameters, (summed / sizes.clamp(min=1)).sum(), starts, sgd, sizes > 0)
        totals += summed.detach()
    means: Real = totals.cpu().numpy() / counts
    return means


def _descend(
    parameters: Sequence[Tensor],
    loss: Tensor,
    starts: list[Tensor],
    sgd: Sgd,
    is_stepping: Tensor | None = None,
) -> None:
    """Take one step of plain SGD, in place. In a stack, `is_stepping` (K,) marks who has data."""
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    with torch.no_grad():
        for parameter, gradient, start in zip(parameters, gradients, starts, strict=True):
            if sgd.proximal:
                pull = sgd.proximal * (parameter - start)
                if is_stepping is not None:
                    pull[~is_stepping] = 0
                gradient = gradient + pull
            parameter.sub_(gradient, alpha=sgd.learning_rate)
