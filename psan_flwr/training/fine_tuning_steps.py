"""The SGD steps that fine-tune a model at its receiver."""

import numpy as np
import torch
from torch.nn import functional

from psan_flwr.csi.capture import Real
from psan_flwr.model.classifier import Classifier
from psan_flwr.model.cnn import Cnn
from psan_flwr.training import modules
from psan_flwr.training.batched_cnn import StackOfOne
from psan_flwr.training.devices import repeatable

_BATCH = 24
_RATE, _MOMENTUM = 0.01, 0.9
_WARMING_STEPS = 10  # over which the rate rises; it falls to 0 over the second half
_LONGEST_GRADIENT = 5.0  # longer ones are cut to this norm


def fine_tuned(
    model: Classifier,
    inputs: Real,
    targets: Real,
    classes: list[int],
    shares: Real,
    steps: int,
    rng: np.random.Generator,
    device: torch.device,
    is_augmented: bool,
) -> Real:
    """Train scaled `inputs` toward `targets` (captures, classes), drawn by their `shares`.

    The loss covers only these `classes`, so that it does not push the others' logits down.
    """
    with repeatable(rng, device):
        module: torch.nn.Module = (
            StackOfOne(model.weights, model.network.shapes).to(device)
            if isinstance(model.network, Cnn)
            else modules.trainable(model.network, model.weights, device)
        )
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        velocities = [torch.zeros_like(parameter) for parameter in parameters]
        wanted = torch.tensor(targets, dtype=torch.float32, device=device)
        for step in range(steps):
            batch = rng.choice(len(inputs), _BATCH, p=shares / shares.sum())
            varied = model.recipe.augment(inputs[batch], rng) if is_augmented else inputs[batch]
            logits = module(torch.tensor(varied, device=device))
            loss = functional.cross_entropy(logits[:, classes], wanted[batch][:, classes])
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            length = float(torch.nn.utils.get_total_norm(gradients))
            rate = _RATE * min((step + 1) / _WARMING_STEPS, 1, 2 * (1 - step / steps))
            # By hand, since importing torch.optim's machinery takes longer than all these steps.
            with torch.no_grad():
                for parameter, velocity, gradient in zip(
                    parameters, velocities, gradients, strict=True
                ):
                    velocity.mul_(_MOMENTUM)
                    velocity.add_(gradient, alpha=min(1, _LONGEST_GRADIENT / (length + 1e-12)))
                    parameter.sub_(velocity, alpha=rate)
        return modules.weights_of(module)
