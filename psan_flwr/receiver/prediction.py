"""From a capture to a gesture."""

import torch

from psan_flwr.csi import doppler
from psan_flwr.csi.capture import Capture
from psan_flwr.receiver import network
from psan_flwr.receiver.model_file import Model


def classify(model: Model, capture: Capture) -> dict[str, float]:
    """Give the probability of each of the model's classes."""
    image = doppler.spectrogram(doppler.clean_for(capture, model.features), model.features)
    chances = network.predict(model.weights[None], image[None], torch.device("cpu"))
    return dict(zip(model.classes, chances[0, 0].tolist(), strict=True))
