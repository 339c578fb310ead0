from dataclasses import replace

import numpy as np
import pytest
import torch

from psan_flwr.recipes.registry import RECIPES
from psan_flwr.trained.loading import open_network
from tests.support.captures import write_manifest_folder
from tests.support.receivers import receiver_at

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("network", ["cnn", "networks.batch_norm:build"])
def test_training_and_teaching_on_a_gpu_agree_with_the_cpu(network, tmp_path):
    data, built, trained = (
        write_manifest_folder(tmp_path, 1),
        open_network(network, 3, RECIPES[2]),
        {},
    )
    start = built.initial_weights(np.random.default_rng(0))
    for device in ("cpu", "cuda"):
        receiver = receiver_at(data, "rx0")
        sgd = replace(receiver.task.sgd, proximal=0.1)
        receiver.task = replace(receiver.task, network=built, device=device, sgd=sgd)
        trained[device] = receiver.train(start, 1).weights
        taught = receiver.learn(trained[device], per_class=1).model
        assert receiver.evaluate(taught).accuracy > 0.9
    assert np.abs(trained["cpu"] - start).max() > 0.05
    np.testing.assert_allclose(trained["cuda"], trained["cpu"], atol=5e-3)
    assert torch.cuda.max_memory_allocated() > 0
