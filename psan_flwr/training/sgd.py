"""Local SGD (eq. 8), for one source or for many at once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from psan_flwr.csi.capture import Real
from psan_flwr.errors import ModelError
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
    anchors: Real | None = None,
) -> tuple[Real, Real]:
    """Eq. 8: give the models (K, parameters) after `sgd.epochs` epochs, and mean losses (K,).

    Each source draws its batches, timings and dropout from its own generator, so its model is
    the same, up to rounding, whichever others it is trained beside. A proximal term pulls toward
    `anchors` (K, parameters), which by default are `weights`.
    """
    models, losses = np.empty_like(weights), np.empty(len(weights))
    anchors = weights if anchors is None else anchors
    if not (isinstance(network, Cnn) and sgd.is_plain):
        for index, (own, rng) in enumerate(zip(examples, generators, strict=True)):
            with repeatable(rng, device):
                module = modules.trainable(network, weights[index], device)
                anchor = modules.trainable(network, anchors[index], device).parameters()
                losses[index] = _train_module(module, [p.detach() for p in anchor], own, rng, sgd)
                models[index] = modules.weights_of(module)
        return models, losses

    by_size = np.argsort([len(own) for own in examples], kind="stable")  # less padding
    with one_thread():
        for group in np.array_split(by_size, ceil(len(weights) / _MODELS_AT_ONCE)):
            parts = batched_cnn.unpack(weights[group], network.shapes, device)
            parameters = [part.requires_grad_(n not in sgd.frozen) for n, part in enumerate(parts)]
            starts = (
                batched_cnn.unpack(anchors[group], network.shapes, device)
                if sgd.proximal
                else parts
            )
            sources = [(examples[index], generators[index]) for index in group]
            totals = sum(_epoch(parameters, starts, sources, sgd) for _ in range(sgd.epochs))
            models[group], losses[group] = batched_cnn.pack(parameters), totals / sgd.epochs
    return models, losses


def _train_module(
    module: torch.nn.Module,
    starts: list[Tensor],
    examples: Examples,
    rng: np.random.Generator,
    sgd: Sgd,
) -> float:
    """Train any module in place, and give its mean loss."""
    parameters, device, losses = list(module.parameters()), starts[0].device, []
    for place in sgd.frozen.intersection(range(len(parameters))):
        parameters[place].requires_grad_(False)
    learning = [parameter for parameter in parameters if parameter.requires_grad]
    if not learning:
        raise ModelError("the network is only an output layer, so it has no body to share")
    optimizer = None if sgd.optimizer == "sgd" and not sgd.momentum else _optimizer(learning, sgd)
    for _ in range(sgd.epochs):
        order = rng.permutation(len(examples))
        for start in range(0, len(order), sgd.batch_size):
            batch = list(range(start, min(start + sgd.batch_size, len(order))))
            if len(batch) == 1 and modules.normalises_batches(module):
                batch.append(start - 1)  # which can't be done to a batch of one
            inputs = torch.tensor(_inputs(examples, order[batch], sgd, rng), device=device)
            labels = torch.tensor(examples.labels[order[batch]], device=device)
            loss = _loss(module, inputs, labels, starts, sgd)
            losses.append(loss.item())
            if optimizer is None:  # importing torch.optim's machinery takes seconds
                _descend(parameters, loss, starts, sgd)
                continue
            for parameter, gradient in _gradients(parameters, loss, starts, sgd):
                parameter.grad = gradient
            optimizer.step()
    return float(np.mean(losses))


def _loss(
    module: torch.nn.Module, inputs: Tensor, labels: Tensor, starts: list[Tensor], sgd: Sgd
) -> Tensor:
    if sgd.loss is None:
        return functional.cross_entropy(module(inputs), labels)
    with _blamed("loss"):
        loss = sgd.loss(module, inputs, labels, starts)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise TypeError("it must give one number, as a tensor that depends on the module")
    return loss


def _optimizer(parameters: Sequence[Tensor], sgd: Sgd) -> torch.optim.Optimizer:
    if sgd.optimizer == "sgd":
        return torch.optim.SGD(parameters, sgd.learning_rate, sgd.momentum)
    if sgd.optimizer == "adam":
        return torch.optim.Adam(parameters, sgd.learning_rate)
    with _blamed("optimizer"):
        optimizer = sgd.optimizer(parameters)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(f"it gave a {type(optimizer).__name__}, and no torch.optim.Optimizer")
    return optimizer


@contextmanager
def _blamed(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's code may raise anything
        raise ModelError(
            f"the method's `{part}` failed with {type(error).__name__}: {error}"
        ) from error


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
    for parameter, gradient in _gradients(parameters, loss, starts, sgd):
        if sgd.proximal and is_stepping is not None:
            gradient[~is_stepping] = 0
        parameter.detach().sub_(gradient, alpha=sgd.learning_rate)


def _gradients(
    parameters: Sequence[Tensor], loss: Tensor, starts: list[Tensor], sgd: Sgd
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each parameter that learns, with the gradient of the loss and any proximal term."""
    pairs = [pair for pair in zip(parameters, starts, strict=True) if pair[0].requires_grad]
    gradients = torch.autograd.grad(loss, [pair[0] for pair in pairs], materialize_grads=True)
    for (parameter, start), gradient in zip(pairs, gradients, strict=True):
        if sgd.proximal:
            gradient = gradient + sgd.proximal * (parameter.detach() - start)
        yield parameter, gradient
