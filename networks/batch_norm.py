"""An example: `psan run -c 'network="networks.batch_norm:build"'`."""

from torch import nn


def build(classes: int) -> nn.Module:
    """Return a network from (batch, 32 Doppler bins, 32 frames) to logits (batch, classes)."""
    return nn.Sequential(
        nn.Conv1d(32, 48, kernel_size=5, padding=2),
        nn.BatchNorm1d(48),
        nn.ReLU(),
        nn.AdaptiveMaxPool1d(4),
        nn.Flatten(),
        nn.Linear(48 * 4, classes),
    )
