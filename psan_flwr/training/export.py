"""A model as a PyTorch module, and as an ONNX file."""

import json
import logging
import warnings
from collections import OrderedDict
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from psan_flwr.errors import ModelError
from psan_flwr.model.classifier import Classifier
from psan_flwr.storage import write_file
from psan_flwr.training import modules


class Temperature(nn.Module):
    """Divides the logits, which calibrates their probabilities."""

    def __init__(self, temperature: float) -> None:
        super().__init__()
        self.temperature = temperature

    def forward(self, logits: Tensor) -> Tensor:
        """Return the calibrated logits."""
        return logits / self.temperature


def to_torch(model: Classifier) -> nn.Module:
    """Return a new module in evaluation mode, whose softmax is what `model.predict` gives."""
    module = modules.trainable(model.network, model.weights, torch.device("cpu"))
    if model.temperature != 1:
        layers = OrderedDict(
            module.named_children() if model.network.name == "cnn" else [("network", module)]
        )
        module = nn.Sequential(OrderedDict(**layers, temperature=Temperature(model.temperature)))
    return module.eval()


def export_onnx(model: Classifier, path: Path) -> None:
    """Write a graph from "features" to "probabilities", with the class names as metadata."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ModelError(
            "Exporting to ONNX needs an extra. Run `pip install '.[onnx]'` in the checkout."
        )
    module = nn.Sequential(to_torch(model), nn.Softmax(dim=1)).eval()
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)  # it warns of every optional package that is missing
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (torch.zeros(2, *model.recipe.shape),),
                input_names=["features"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ModelError(f"The network {model.network.name} can't be exported: {cause}") from error
    finally:
        exporter.setLevel(level)
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, which hold this machine's paths
    graph.metadata_props.add(key="classes", value=json.dumps(model.classes))
    write_file(path, graph.SerializeToString())
