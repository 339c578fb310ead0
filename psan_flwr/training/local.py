"""One round at one receiver, as a method's own code sees it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from psan_flwr.algorithm.context import Role
from psan_flwr.errors import ModelError
from psan_flwr.model.examples import Batch, Examples
from psan_flwr.model.network import Network
from psan_flwr.storage import Arrays
from psan_flwr.training import batched_cnn, modules
from psan_flwr.training.layered_cnn import ReplayedDropout
from psan_flwr.training.settings import Sgd
from psan_flwr.user_code import blamed


@dataclass
class Local:
    """The argument of a `Method`'s `local_update` and `personalise`.

    Attributes
    ----------
    module : torch.nn.Module
        It starts with the weights that the server sent. Its final weights are sent back.
    receiver : str
    role : "source" or "target"
        A target has no labels.
    params : mapping
        The method's parameters.
    round : int
        The first is 1. In `personalise` it is 0.
    learning_rate : float
    state : dict[str, ndarray]
        Stays with this receiver between rounds and over a resume, and is never sent. What
        `personalise` changes in it is not kept.
    received, reply : dict[str, ndarray]
        Arrays from the strategy, and to it. They travel in the model's `ArrayRecord`, so FedAvg
        and PSAN average the replies and send that back. One that has a layer's name travels as
        "extra/NAME".
    config : mapping
        The run's settings by key, and whatever the strategy has put into its config.
    inputs, labels : Tensor
        All of the receiver's labelled examples, without augmentation. A target has none.
    head : list of str
        The names of the output layer's parameters.
    """

    module: nn.Module
    receiver: str
    round: int
    _network: Network
    _examples: Examples
    _sgd: Sgd
    _rng: np.random.Generator
    state: Arrays = field(default_factory=dict)
    received: Arrays = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    reply: Arrays = field(default_factory=dict)
    role: Role = "source"
    params: Mapping[str, Any] = field(default_factory=dict)
    _unlabelled: Batch = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def learning_rate(self) -> float:
        """The run's."""
        return self._sgd.learning_rate

    @property
    def inputs(self) -> Tensor:
        """(examples, ...)"""
        return self._tensor(self._examples.inputs[:])

    @property
    def labels(self) -> Tensor:
        """(examples,)"""
        return self._tensor(self._examples.labels)

    @property
    def head(self) -> list[str]:
        """Found as the arrays whose shapes depend on the number of classes."""
        return [name for n, name in enumerate(self._network.shapes) if n in self._network.head]

    def batches(self, epochs: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Iterate over the training batches of the round's epochs, or of `epochs` epochs.

        Returns
        -------
        iterator
            Of `(inputs, labels)`, shuffled and augmented. Some may have pseudo-labels.
        """
        return self._batches(self.module, epochs)

    def unlabelled(self, batch_size: int | None = None, augment: bool = False) -> Iterator[Tensor]:
        """Iterate once over this receiver's captures outside the test split, without labels.

        These are the captures that `phi` is made from, so at most `semantic-captures`.

        Returns
        -------
        iterator
            Of inputs, shuffled, in batches of the run's size unless another is given.
        """
        order = self._rng.permutation(len(self._unlabelled))
        size = batch_size or self._sgd.batch_size
        for start in range(0, len(order), size):
            inputs = self._unlabelled[order[start : start + size]]
            yield self._tensor(self._sgd.varied(inputs, self._rng) if augment else inputs)

    def train(
        self,
        module: nn.Module | None = None,
        epochs: int | None = None,
        *,
        only: Collection[str] | None = None,
        toward: Sequence[Tensor] | None = None,
        mu: float | None = None,
    ) -> float:
        """Run the default training (eq. 8) in place, on `module` or else on `self.module`.

        Parameters
        ----------
        only : collection of str, optional
            The parameters that may change.
        toward, mu : optional
            The loss gains `mu / 2` times the squared distance from the parameters `toward`, which
            by default are those at the start.

        Returns
        -------
        float
            The mean loss, without that term. At a target nothing changes, and it is NaN.
        """
        module, sgd = self.module if module is None else module, self._sgd
        starts = [parameter.detach().clone() for parameter in module.parameters()]
        pairs = [
            (parameter, anchor)
            for (name, parameter), anchor in zip(
                module.named_parameters(), toward or starts, strict=True
            )
            if parameter.requires_grad and (only is None or name in only)
        ]
        if not pairs:
            raise ModelError("the network has no such parameters to train")
        learning, mu = [parameter for parameter, _ in pairs], sgd.proximal if mu is None else mu
        # Plain SGD goes by hand, since importing torch.optim's machinery takes seconds.
        optimizer = (
            None if sgd.optimizer == "sgd" and not sgd.momentum else _optimizer(learning, sgd)
        )
        losses, sizes = [], []
        for inputs, labels in self._batches(module, epochs):
            loss = _loss(module, inputs, labels, starts, sgd)
            losses.append(loss.item())
            sizes.append(len(labels))
            for parameter, gradient in gradients(pairs, loss, mu):
                if optimizer is None:
                    parameter.detach().sub_(gradient, alpha=sgd.learning_rate)
                else:
                    parameter.grad = gradient
            if optimizer:
                optimizer.step()
        return float(np.average(losses, weights=sizes)) if losses else np.nan

    def _batches(self, module: nn.Module, epochs: int | None) -> Iterator[tuple[Tensor, Tensor]]:
        sgd, rng = self._sgd, self._rng
        dropout = next((m for m in module.modules() if isinstance(m, ReplayedDropout)), None)
        for _ in range((epochs or sgd.epochs) if len(self._examples) else 0):
            (examples, order), whole = self._examples.epoch(rng), None
            if dropout:  # the very draws of a batched round
                masks = batched_cnn.dropout_masks(len(order), rng)
                whole = sgd.varied(examples.inputs[order], rng)
            for start in range(0, len(order), sgd.batch_size):
                batch = list(range(start, min(start + sgd.batch_size, len(order))))
                if len(batch) == 1 and modules.normalises_batches(module):
                    batch.append(start - 1)  # which can't be done to a batch of one
                if whole is None or dropout is None:
                    inputs = sgd.varied(examples.inputs[order[batch]], rng)
                else:
                    inputs, dropout.next_mask = whole[batch], self._tensor(masks[batch])
                yield self._tensor(inputs), self._tensor(examples.labels[order[batch]])

    def _tensor(self, values: NDArray[Any]) -> Tensor:
        return torch.tensor(values, device=next(self.module.parameters()).device)


def gradients(
    pairs: Sequence[tuple[Tensor, Tensor]], loss: Tensor, mu: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each parameter, with the gradient of the loss and of a pull toward its anchor."""
    found = torch.autograd.grad(loss, [pair[0] for pair in pairs], materialize_grads=True)
    for (parameter, anchor), gradient in zip(pairs, found, strict=True):
        yield parameter, gradient + mu * (parameter.detach() - anchor) if mu else gradient


def _loss(
    module: nn.Module, inputs: Tensor, labels: Tensor, starts: list[Tensor], sgd: Sgd
) -> Tensor:
    if sgd.loss is None:
        return functional.cross_entropy(module(inputs), labels)
    with blamed("loss"):
        loss = sgd.loss(module, inputs, labels, starts)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise TypeError("it must give one number, as a tensor that depends on the module")
    return loss


def _optimizer(parameters: Sequence[Tensor], sgd: Sgd) -> torch.optim.Optimizer:
    if sgd.optimizer == "sgd":
        return torch.optim.SGD(parameters, sgd.learning_rate, sgd.momentum)
    if sgd.optimizer == "adam":
        return torch.optim.Adam(parameters, sgd.learning_rate)
    with blamed("optimizer"):
        optimizer = sgd.optimizer(parameters)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(f"it gave a {type(optimizer).__name__}, not a torch.optim.Optimizer")
    return optimizer
