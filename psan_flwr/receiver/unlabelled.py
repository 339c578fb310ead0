"""What a target can do without labels: pick among models, and adapt one."""

import numpy as np
import torch
from torch import Tensor

from psan_flwr.csi.capture import Real
from psan_flwr.receiver import network
from psan_flwr.receiver.examples import random_timing
from psan_flwr.receiver.training import descend

_ADAPT_STEPS, _ADAPT_RATE = 60, 0.02


def _entropy(chances: Tensor) -> Tensor:
    return -(chances * chances.clamp(min=1e-12).log()).sum(dim=-1)


def information(chances: Tensor, variety: float = 1.0) -> Tensor:
    """Score predictions (..., captures, classes) that are confident yet varied, in nats.

    It is `variety` times the entropy of their mean, less their mean entropy. So it supposes that
    the classes are about equally common.
    """
    return variety * _entropy(chances.mean(dim=-2)) - _entropy(chances).mean(dim=-1)


def pick(candidates: Real, spectrograms: Real, device: torch.device) -> int:
    """Give the index of the best of `candidates` (K, parameters). The first is the safe one."""
    chances = torch.from_numpy(network.predict(candidates, spectrograms, device))
    return int(information(chances).argmax())


def adapt(
    weights: Real, spectrograms: Real, rng: np.random.Generator, device: torch.device
) -> Real:
    """Tune a model toward confident, varied predictions. It is training, and so not zero-shot."""
    with network.one_thread():
        parameters = [part.requires_grad_() for part in network.unpack(weights[None], device)]
        captures = torch.tensor(spectrograms, device=device)
        for _ in range(_ADAPT_STEPS):
            timings = torch.tensor(random_timing(len(captures), rng), device=device)
            masks = torch.tensor(network.dropout_masks(len(captures), rng), device=device)
            logits = network.forward(parameters, network.retime(captures, timings)[None], masks)
            descend(parameters, -information(logits[0].softmax(dim=1), variety=2), _ADAPT_RATE)
        adapted: Real = network.pack(parameters)[0]
        return adapted
