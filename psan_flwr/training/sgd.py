"""Local SGD (eq. 8), for many sources at once or for one under any method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from psan_flwr.csi.capture import Real
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.examples import Examples
from psan_flwr.model.network import Network, Shapes
from psan_flwr.storage import Arrays
from psan_flwr.training import batched_cnn, layered_cnn, modules
from psan_flwr.training.devices import one_thread, repeatable
from psan_flwr.training.local import Local, gradients
from psan_flwr.training.settings import Sgd
from psan_flwr.user_code import blamed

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
    if not (isinstance(network, Cnn) and sgd.is_plain):
        for index, (own, rng) in enumerate(zip(examples, generators, strict=True)):
            with opened(network, weights[index], rng, device) as module:
                losses[index] = Local(module, "", 0, network, own, sgd, rng).train()
                models[index] = modules.trained_weights(network, module)
        return models, losses

    by_size = np.argsort([len(own) for own in examples], kind="stable")  # less padding
    with one_thread():
        for group in np.array_split(by_size, ceil(len(weights) / _MODELS_AT_ONCE)):
            parts = batched_cnn.unpack(weights[group], network.shapes, device)
            starts = [part.clone() for part in parts] if sgd.proximal else parts
            pairs = [
                (part.requires_grad_(), start) for part, start in zip(parts, starts, strict=True)
            ]
            sources = [(examples[index], generators[index]) for index in group]
            totals = sum(_epoch(pairs, sources, sgd) for _ in range(sgd.epochs))
            models[group], losses[group] = batched_cnn.pack(parts), totals / sgd.epochs
    return models, losses


@contextmanager
def opened(
    network: Network, weights: Real, rng: np.random.Generator, device: torch.device
) -> Iterator[torch.nn.Module]:
    """Return a module to train, while torch's own draws are seeded from `rng`."""
    # The CNN must find `rng` as a batched round does.
    with repeatable(deepcopy(rng) if isinstance(network, Cnn) else rng, device):
        yield modules.trainable(network, weights, device)


def run_update(update: Callable[[Any], object], local: Local, network: Network) -> dict[str, float]:
    """Call a method's `local_update`, and return its metrics. At a source they include a loss."""
    _convert(local, network, layered_cnn.to_torch_order)
    with blamed("local_update"):
        returned = update(local)
        for arrays in (local.state, local.reply):
            for name, values in arrays.items():
                given = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
                arrays[name] = np.array(given)
                if not isinstance(name, str) or arrays[name].dtype.kind not in "fiub":
                    raise TypeError(f"{name!r} must be a name, and hold an array of real numbers")
        metrics = {"loss": returned} if isinstance(returned, float) else {}
        if isinstance(returned, Mapping):
            metrics = {
                str(n): v.item() if isinstance(v, Tensor) else float(v) for n, v in returned.items()
            }
    _convert(local, network, layered_cnn.to_stored_order)
    if "loss" not in metrics and len(labels := local.labels):
        with torch.no_grad():
            metrics["loss"] = functional.cross_entropy(
                local.module.eval()(local.inputs), labels
            ).item()
    return metrics


def run_personalise(personalise: Callable[[Any], object], local: Local, network: Network) -> None:
    """Call a method's `personalise`."""
    _convert(local, network, layered_cnn.to_torch_order)
    with blamed("personalise"):
        personalise(local)


def _convert(local: Local, network: Network, convert: Callable[[Arrays, Shapes], Arrays]) -> None:
    """A method's code sees the CNN's weights in PyTorch's order, also beside the model."""
    if isinstance(network, Cnn):
        for arrays in (local.state, local.received, local.reply):
            arrays.update(convert(arrays, network.shapes))


def _epoch(
    pairs: list[tuple[Tensor, Tensor]],
    sources: Sequence[tuple[Examples, np.random.Generator]],
    sgd: Sgd,
) -> Real:
    """Update a stack of CNNs in place, each part beside its start. Give each source's mean loss."""
    parameters = [parameter for parameter, _ in pairs]
    device, size = parameters[0].device, sgd.batch_size
    counts = np.array([len(examples) for examples, _ in sources])
    longest = counts.max()

    def stacked(arrays: Sequence[np.ndarray]) -> Tensor:
        padded = np.zeros((len(arrays), longest, *arrays[0].shape[1:]), arrays[0].dtype)
        for row, array in zip(padded, arrays, strict=True):
            row[: len(array)] = array
        return torch.from_numpy(padded).to(device)

    drawn = [(*own.epoch(rng), rng) for own, rng in sources]
    labels = stacked([own.labels[order] for own, order, _ in drawn])
    masks = stacked([batched_cnn.dropout_masks(len(order), rng) for _, order, rng in drawn])
    inputs = stacked(
        [sgd.varied(own.inputs[order], rng).swapaxes(1, 2) for own, order, rng in drawn]
    )
    # A source with fewer labels is padded with examples that weigh nothing.
    is_real = torch.tensor(np.arange(longest) < counts[:, None], device=device)
    totals = torch.zeros(len(sources), device=device)
    for start in range(0, longest, size):
        batch = slice(start, start + size)
        logits = batched_cnn.forward(parameters, inputs[:, batch], masks[:, batch])
        losses = functional.cross_entropy(
            logits.flatten(0, 1), labels[:, batch].flatten(), reduction="none"
        )
        sizes = is_real[:, batch].sum(dim=1)
        summed = (losses.view(len(sources), -1) * is_real[:, batch]).sum(dim=1)
        for parameter, gradient in gradients(
            pairs, (summed / sizes.clamp(min=1)).sum(), sgd.proximal
        ):
            if sgd.proximal:
                gradient[sizes == 0] = 0
            parameter.detach().sub_(gradient, alpha=sgd.learning_rate)
        totals += summed.detach()
    means: Real = totals.cpu().numpy() / counts
    return means
