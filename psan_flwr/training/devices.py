"""Choosing torch's device, and making its results reproducible."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from psan_flwr.errors import SettingsError

Device = torch.device


def select_device(name: str) -> torch.device:
    """Resolve "auto", "cpu" or "cuda"."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "cuda":
        raise SettingsError('device="cuda", but PyTorch sees no GPU here. Use "auto" or "cpu".')
    return torch.device("cpu")


@contextmanager
def one_thread() -> Iterator[None]:
    """Use one thread, for identical results on any machine. Such small models need no more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def repeatable(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Temporarily seed torch's generator from `rng`."""
    seed = int(rng.integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with one_thread(), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
