"""Any `torch.nn.Module` as a `Network`, and any `Network` as a module to train."""

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from psan_flwr.csi.capture import Real
from psan_flwr.errors import ModelError
from psan_flwr.model.network import Network, Outputs, as_arrays
from psan_flwr.training import layered_cnn
from psan_flwr.training.devices import one_thread, repeatable

_CPU = torch.device("cpu")


class ModuleNetwork:
    """A researcher's own network. Its flat vector holds the parameters and then the buffers."""

    def __init__(
        self, name: str, build: Callable[[int], object], classes: int, shape: tuple[int, ...]
    ) -> None:
        self.name, self._build, self._classes, self._shape = name, build, classes, shape
        self._module = self._built(np.random.default_rng(0))
        self.shapes = {key: tuple(array.shape) for key, array in _arrays(self._module).items()}
        learned = sum(parameter.numel() for parameter in self._module.parameters())
        self.statistics = len(weights_of(self._module)) - learned
        self._check_saved_whole()

    def _check_saved_whole(self) -> None:
        """Refuse a module that two builds with equal weights don't agree on."""
        noise = np.random.default_rng(0).standard_normal((2, *self._shape), np.float32)
        twin, answers = self._built(np.random.default_rng(0)), []
        twin.load_state_dict(self._module.state_dict())
        for module in (self._module, twin):
            with repeatable(np.random.default_rng(0), _CPU), torch.no_grad():
                answers.append(module.eval()(torch.tensor(noise)))
        if not torch.allclose(answers[0], answers[1], atol=1e-4, equal_nan=True):
            raise ModelError(
                f"The network {self.name} draws a new random constant each time it is built, so a "
                "saved model would give other outputs. Keep that constant with register_buffer."
            )

    @cached_property
    def head(self) -> frozenset[int]:
        """The places of the arrays whose shapes depend on the number of classes."""
        wider = self.for_classes(self._classes + 1).shapes
        return frozenset(
            n for n, key in enumerate(self.shapes) if wider.get(key) != self.shapes[key]
        )

    def for_classes(self, count: int) -> "ModuleNetwork":
        """Return the same network with another number of outputs."""
        return ModuleNetwork(self.name, self._build, count, self._shape)

    def initial_weights(self, rng: np.random.Generator) -> Real:
        """Let the module initialise itself, seeded from `rng`."""
        return weights_of(self._built(rng))

    def outputs(self, weights: Real, inputs: Real) -> Outputs:
        """Run in evaluation mode. The embeddings are the input of the last `Linear` that runs."""
        module, heard = self.module_with(weights).eval(), []
        for layer in module.modules():
            if type(layer) is nn.Linear:
                layer.register_forward_pre_hook(lambda _, given: heard.append(given[0]))
        with one_thread(), torch.no_grad():
            logits = module(torch.tensor(inputs))
        embeddings = heard[-1] if heard and len(heard[-1]) == len(logits) else logits
        return Outputs(logits.float().numpy(), embeddings.flatten(1).float().numpy())

    def module_with(self, weights: Real) -> nn.Module:
        """Return a module of the caller's own, with these weights."""
        module, values = copy.deepcopy(self._module), as_arrays(weights, self.shapes)
        with torch.no_grad():
            for key, array in _arrays(module).items():
                value = torch.tensor(values[key])
                array.copy_(value if array.is_floating_point() else value.round())
        return module

    def _built(self, rng: np.random.Generator) -> nn.Module:
        """Build the module and try it once, which also sizes any lazy layers."""
        try:
            with repeatable(rng, _CPU):
                module = self._build(self._classes)
                if not isinstance(module, nn.Module):
                    raise TypeError(f"it gave a {type(module).__name__}")
                with torch.no_grad():
                    shape = tuple(module.cpu().eval()(torch.zeros(2, *self._shape)).shape)
            if shape != (2, self._classes):
                raise ValueError(f"for 2 inputs and {self._classes} classes it gave {shape}")
            if any(array.is_complex() for array in _arrays(module).values()):
                raise TypeError("it has complex weights; hold their two parts as real ones")
            if not any(parameter.requires_grad for parameter in module.parameters()):
                raise ValueError("it has nothing to train")
        except Exception as error:  # the user's code may raise anything
            sizes = ", ".join(map(str, self._shape))
            raise ModelError(
                f"The network {self.name} must take the number of classes, and give a "
                f"torch.nn.Module from (batch, {sizes}) to logits: {error}"
            ) from error
        for layer in module.modules():  # a mask of -inf is a constant, and can't be averaged
            for key, buffer in list(layer.named_buffers(recurse=False)):
                if not buffer.isfinite().all():
                    layer.register_buffer(key, buffer, persistent=False)
        return module


def _arrays(module: nn.Module) -> dict[str, Tensor]:
    stored = module.state_dict()
    buffers = {key: buffer for key, buffer in module.named_buffers() if key in stored}
    return {**dict(module.named_parameters()), **buffers}


def trainable(network: Network, weights: Real, device: torch.device) -> nn.Module:
    """Return a module in training mode, from a batch of inputs to logits."""
    if isinstance(network, ModuleNetwork):
        return network.module_with(weights).to(device).train()
    return layered_cnn.build(weights, network.shapes).to(device)


def weights_of(module: nn.Module) -> Real:
    """Return a module's parameters and buffers as one vector, in PyTorch's order."""
    arrays = [array.detach().flatten().float() for array in _arrays(module).values()]
    return torch.cat(arrays).cpu().numpy()


def trained_weights(network: Network, module: nn.Module) -> Real:
    """Return the network's flat vector, for a module that came from `trainable`."""
    if isinstance(network, ModuleNetwork):
        return weights_of(module)
    arrays = {name: each.detach().cpu().numpy() for name, each in _arrays(module).items()}
    stored = layered_cnn.to_stored_order(arrays, network.shapes)
    return np.concatenate(list(stored.values()), axis=None, dtype=np.float32)


def normalises_batches(module: nn.Module) -> bool:
    """Return whether a module has BatchNorm in it."""
    return any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in module.modules())
