"""SHOT (Liang, Hu and Feng, ICML 2020): source-free adaptation of FedAvg's model at each target.

The sources train as under FedAvg, without the paper's label smoothing and weight normalisation.
"""

from typing import Any

import psan_flwr as psan

_BATCH, _MOMENTUM = 32, 0.9


def information_loss(logits: Any) -> Any:
    """Eq. 3: the mean entropy of predictions (batch, classes), less the entropy of their mean."""
    probabilities = logits.softmax(dim=1)
    mean = probabilities.mean(dim=0)
    entropy = -(probabilities * logits.log_softmax(dim=1)).sum(dim=1).mean()
    return entropy + (mean * (mean + 1e-12).log()).sum()


def pseudo_labels(features: Any, logits: Any) -> Any:
    """Eq. 4-6: label `features` (captures, d) by the nearest class centroid, in two passes."""
    from torch.nn import functional  # a server needs no torch

    members = logits.softmax(dim=1)
    for _ in range(2):
        centroids = functional.normalize(members.T @ features)  # a cosine ignores the divisor
        cosines = functional.normalize(features) @ centroids.T
        labels = cosines.masked_fill(members.sum(dim=0) == 0, -2).argmax(dim=1)
        members = functional.one_hot(labels, logits.shape[1]).to(features.dtype)
    return labels


def adapt(local: "psan.Local") -> None:
    """Eq. 7: train a target's feature extractor under the sources' frozen classifier."""
    import torch

    if local.role == "source":
        return
    module, inputs, heard = local.module, torch.cat(list(local.unlabelled())), list[Any]()
    classifier = module.get_submodule(local.head[0].rpartition(".")[0]).requires_grad_(False)
    extractor = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not extractor or len(inputs) < 2:
        return
    optimizer = torch.optim.SGD(extractor, local.params["shot_rate"], _MOMENTUM)
    for _ in range(local.params["shot_epochs"]):
        hook = classifier.register_forward_pre_hook(lambda _, given: heard.append(given[0]))
        with hook, torch.no_grad():
            logits = module.eval()(inputs)
        labels = pseudo_labels(heard.pop().flatten(1), logits)
        for batch in torch.randperm(len(inputs)).tensor_split(-(-len(inputs) // _BATCH)):
            logits = module.train()(inputs[batch])
            loss = torch.nn.functional.cross_entropy(logits, labels[batch])
            optimizer.zero_grad()
            (information_loss(logits) + local.params["shot_beta"] * loss).backward()
            optimizer.step()


SHOT = psan.Method(
    psan.Averaging,
    name="shot",
    params={"shot_rate": 0.01, "shot_epochs": 15, "shot_beta": 0.3},
    personalise=adapt,
    trained_as="fedavg",
)
