"""Where torch computes, and doing so repeatably."""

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
    """Give the same bits on any number of cores. Models this small gain nothing from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def repeatable(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch's own draws, such as dropout's, from `rng`, and then give the caller's back."""
    seed = int(rng.integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with one_thread(), torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
