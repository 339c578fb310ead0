import numpy as np
import pytest
import torch
from torch.nn import functional

from psan_flwr.receiver import architecture, network, unlabelled
from psan_flwr.receiver.examples import Examples
from psan_flwr.receiver.training import Recipe, train

CPU = torch.device("cpu")
START = architecture.initial_weights(3, np.random.default_rng(0))


def examples(count, seed=0, noise=1.0):
    """Class c lights up the Doppler bins from 8 c."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).normal(0, noise, (count, 32, 32)).astype(np.float32)
    images += (np.arange(32) // 8 == labels[:, None])[:, :, None]
    return Examples(images, labels)


def stock_logits(weights, images, masks=1):
    """The same network from torch's own layers."""
    parts = zip(weights.split(architecture.sizes(3)), architecture.shapes(3).values(), strict=True)
    w1, b1, w2, b2, w3, b3 = (part.view(shape) for part, shape in parts)
    hidden = functional.conv1d(images, w1.mT, b1, stride=2, padding=1).relu() * masks
    hidden = functional.conv1d(hidden, w2.mT, b2, padding=3).relu()
    return functional.linear(functional.max_pool1d(hidden, 4).mT.flatten(1), w3.flatten(1), b3)


def test_the_network_equals_torchs_layers():
    images = examples(5).spectrograms
    expected = stock_logits(torch.tensor(START), torch.tensor(images)).softmax(dim=1)
    assert network.predict(START[None], images, CPU)[0] == pytest.approx(expected.numpy(), abs=1e-5)


def test_an_epoch_equals_torchs_sgd():
    data, rng = examples(10), np.random.default_rng(3)
    order, masks = rng.permutation(10), torch.tensor(network.dropout_masks(10, rng)).mT
    images, labels = torch.tensor(data.spectrograms[order]), torch.tensor(data.labels[order])
    weights = torch.tensor(START, requires_grad=True)
    optimiser = torch.optim.SGD([weights], lr=0.05)
    for batch in torch.arange(10).split(4):
        optimiser.zero_grad()
        logits = stock_logits(weights, images[batch], masks[batch])
        functional.cross_entropy(logits, labels[batch]).backward()
        optimiser.step()
    ours, _ = train(START[None], [data], [np.random.default_rng(3)], Recipe(1, 0.05, 4, False), CPU)
    assert ours[0] == pytest.approx(weights.detach().numpy(), abs=1e-5)


def test_sources_with_unequal_label_counts_train_together_as_they_would_alone():
    data, recipe = [examples(n, n) for n in (18, 3, 7, 25, *range(9, 19))], Recipe(2, 0.05, 6, True)

    def trained(indices):
        starts, rngs = np.tile(START, (len(indices), 1)), list(map(np.random.default_rng, indices))
        return train(starts, [data[index] for index in indices], rngs, recipe, CPU)

    models, losses = trained(range(len(data)))
    for index in range(len(data)):
        (model,), (loss,) = trained([index])
        np.testing.assert_allclose(models[index], model, atol=1e-5)
        assert losses[index] == pytest.approx(loss, rel=1e-4)


def test_retiming_equals_linear_interpolation():
    image, places = examples(1).spectrograms[0], np.linspace(0.3, 29.1, 32, dtype=np.float32)
    expected = np.transpose([np.interp(places, np.arange(32), row) for row in image])
    retimed = network.retime(torch.tensor(image), torch.tensor(places))
    assert retimed.numpy() == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def skilled():
    recipe = Recipe(8, 0.05, 6, True)
    return train(START[None], [examples(30)], [np.random.default_rng(0)], recipe, CPU)[0][0]


def test_picking_prefers_skill_to_doubt_and_to_one_sure_answer(skilled):
    stubborn = START.copy()
    stubborn[-1] = 50
    assert (
        unlabelled.pick(np.array([START, stubborn, skilled]), examples(60, 1).spectrograms, CPU)
        == 2
    )


def test_adapting_mends_a_biased_model_without_labels(skilled):
    biased, data = skilled.copy(), examples(60, 1)
    biased[-1] += 5
    adapted = unlabelled.adapt(biased, data.spectrograms, np.random.default_rng(0), CPU)
    guesses = network.predict(np.array([biased, adapted]), data.spectrograms, CPU).argmax(axis=2)
    before, after = (guesses == data.labels).mean(axis=1)
    assert before < 0.9 < after


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused():
    assert network.select_device("auto") == CPU
    with pytest.raises(network.DeviceError, match="sees no GPU"):
        network.select_device("cuda")
