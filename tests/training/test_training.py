from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch.nn import functional

from psan_flwr import PSANError
from psan_flwr.algorithm.context import information
from psan_flwr.model.cnn import Cnn
from psan_flwr.model.examples import Examples
from psan_flwr.recipes.augmentation import retimed
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.training import batched_cnn, modules
from psan_flwr.training import sgd as training
from psan_flwr.training.devices import select_device
from psan_flwr.training.settings import Sgd

CPU, CNN = torch.device("cpu"), Cnn(3)
START = CNN.initial_weights(np.random.default_rng(0))
train = partial(training.train, CNN)


def examples(count, seed=0, noise=1.0):
    """Class c lights up the Doppler bins from 8 c."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).normal(0, noise, (count, 32, 32)).astype(np.float32)
    images += (np.arange(32) // 8 == labels[:, None])[:, :, None]
    return Examples(images, labels)


def stock_logits(weights, images, masks=1):
    """The same network from torch's own layers."""
    shapes = CNN.shapes.values()
    parts = zip(weights.split([np.prod(shape) for shape in shapes]), shapes, strict=True)
    w1, b1, w2, b2, w3, b3 = (part.view(shape) for part, shape in parts)
    hidden = functional.conv1d(images, w1.mT, b1, stride=2, padding=1).relu() * masks
    hidden = functional.conv1d(hidden, w2.mT, b2, padding=3).relu()
    return functional.linear(functional.max_pool1d(hidden, 4).mT.flatten(1), w3.flatten(1), b3)


def test_numpys_network_equals_torchs_layers(skilled):
    images = examples(5).inputs
    expected = stock_logits(torch.tensor(skilled), torch.tensor(images)).numpy()
    assert CNN.outputs(skilled, images).logits == pytest.approx(expected, abs=1e-4)
    module = modules.trainable(CNN, skilled, CPU).eval()
    assert module(torch.tensor(images)).detach().numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mu", [0, 3.0])
def test_an_epoch_equals_torchs_sgd_with_fedproxs_term_by_autograd(mu):
    data, rng = examples(10), np.random.default_rng(3)
    order, masks = rng.permutation(10), torch.tensor(batched_cnn.dropout_masks(10, rng)).mT
    images, labels = torch.tensor(data.inputs[order]), torch.tensor(data.labels[order])
    weights = torch.tensor(START, requires_grad=True)
    optimiser = torch.optim.SGD([weights], lr=0.05)
    for batch in torch.arange(10).split(4):
        optimiser.zero_grad()
        logits = stock_logits(weights, images[batch], masks[batch])
        pull = mu / 2 * (weights - torch.tensor(START)).square().sum()
        (functional.cross_entropy(logits, labels[batch]) + pull).backward()
        optimiser.step()
    sgd = Sgd(1, 0.05, 4, None, mu)
    ours, _ = train(START[None], [data], [np.random.default_rng(3)], sgd, CPU)
    assert ours[0] == pytest.approx(weights.detach().numpy(), abs=1e-5)


def test_sources_with_unequal_label_counts_train_together_as_they_would_alone():
    data, sgd = (
        [examples(n, n) for n in (18, 3, 7, 25, *range(9, 19))],
        Sgd(2, 0.05, 6, RECIPES[1].augment, 0.5),
    )

    def trained(indices):
        starts, rngs = np.tile(START, (len(indices), 1)), list(map(np.random.default_rng, indices))
        return train(starts, [data[index] for index in indices], rngs, sgd, CPU)

    models, losses = trained(range(len(data)))
    for index in range(len(data)):
        (model,), (loss,) = trained([index])
        np.testing.assert_allclose(models[index], model, atol=1e-5)
        assert losses[index] == pytest.approx(loss, rel=1e-4)


def test_retiming_equals_linear_interpolation():
    image, places = examples(1).inputs[0], np.linspace(0.3, 29.1, 32, dtype=np.float32)
    expected = np.transpose([np.interp(places, np.arange(32), row) for row in image])
    ours = retimed(image, places).T
    assert ours == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def skilled():
    sgd = Sgd(8, 0.05, 6, RECIPES[1].augment)
    return train(START[None], [examples(30)], [np.random.default_rng(0)], sgd, CPU)[0][0]


def test_picking_prefers_skill_to_doubt_and_to_one_sure_answer(skilled):
    stubborn, images = START.copy(), examples(60, 1).inputs
    stubborn[-1] = 50
    answers = [softmax(CNN.outputs(w, images).logits, axis=1) for w in (START, stubborn, skilled)]
    assert np.argmax(list(map(information, answers))) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused():
    assert select_device("auto") == CPU
    with pytest.raises(PSANError, match="sees no GPU"):
        select_device("cuda")


def test_pseudo_labels_take_turns_without_changing_an_epochs_size_or_classes():
    labelled, more = examples(7), examples(30, seed=1)
    more = Examples(more.inputs[more.labels < 2], more.labels[more.labels < 2])
    data, rng, seen = (
        Examples(labelled.inputs, labelled.labels, more),
        np.random.default_rng(0),
        set(),
    )
    for _ in range(60):
        pool, order = data.epoch(rng)
        assert sorted(pool.labels[order]) == sorted(labelled.labels)
        seen |= {image.tobytes() for image in pool.inputs[order]}
    assert seen == {image.tobytes() for image in [*labelled.inputs, *more.inputs]}
