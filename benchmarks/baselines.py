"""The plain ways of doing the work, which speed.py measures against."""

import copy
from collections.abc import Sequence
from pathlib import Path

import csiread
import numpy as np
import torch
from scipy import signal
from torch import nn

from psan_flwr.model import cnn
from psan_flwr.model.examples import Examples
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.training.settings import Sgd


def plain_network(classes: int) -> nn.Module:
    """Build the same CNN from PyTorch's layers."""
    shapes = cnn.Cnn(classes).shapes
    (hidden, first, bins), (channels, second, _) = shapes["conv1.weight"], shapes["conv2.weight"]
    return nn.Sequential(
        nn.Conv1d(bins, hidden, first, cnn.STRIDE, first // 2),
        nn.ReLU(),
        nn.Dropout(cnn.DROPOUT),
        nn.Conv1d(hidden, channels, second, 1, second // 2),
        nn.ReLU(),
        nn.AdaptiveMaxPool1d(cnn.SEGMENTS),
        nn.Flatten(),
        nn.Linear(channels * cnn.SEGMENTS, classes),
    )


def plain_round(shared: nn.Module, sources: Sequence[Examples], sgd: Sgd, recipe: Pipeline) -> None:
    """Train the sources one after another, and average them into `shared`. No messages."""
    rng, states = np.random.default_rng(0), []
    for own in sources:
        model = copy.deepcopy(shared)
        optimiser = torch.optim.SGD(model.parameters(), sgd.learning_rate)
        labels = torch.from_numpy(own.labels)
        for _ in range(sgd.epochs):
            retimed = torch.from_numpy(recipe.augment(own.inputs[:], rng))
            for batch in torch.randperm(len(labels)).split(sgd.batch_size):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(retimed[batch]), labels[batch]).backward()
                optimiser.step()
        states.append(model.state_dict())
    shared.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})


def read_intel(path: Path) -> csiread.Intel:
    """Read a log of one stream with csiread's compiled reader. It neither scales nor checks."""
    log = csiread.Intel(str(path), 3, 1, if_report=False)
    log.read()
    return log


def read_esp32(path: Path) -> None:
    """Read ESP32-CSI-Tool's text with csiread."""
    csiread.ESP32(str(path), if_report=False).read()


def widar3_recipe(path: Path) -> np.ndarray:
    """Return a Doppler spectrogram of 1000 packets/s as Widar3's authors make it."""
    csi = read_intel(path).get_scaled_csi()[..., 0]
    sizes = np.abs(csi)
    steadiest = (sizes.mean(axis=0) / sizes.std(axis=0)).mean(axis=0).argmax()
    products = np.delete(csi * csi[:, :, [steadiest]].conj(), steadiest, axis=2)
    band = signal.butter(3, (2, 60), "bandpass", fs=1000, output="sos")
    filtered = signal.sosfiltfilt(band, products.reshape(len(csi), -1), axis=0)
    _, directions = np.linalg.eigh(filtered.conj().T @ filtered)
    window = signal.windows.gaussian(251, 50)
    shifts, _, power = signal.spectrogram(
        filtered @ directions[:, -1], 1000, window, 251, 250, 1000, False, return_onesided=False
    )
    return power[np.abs(shifts) <= 60]
