import subprocess
import sys

import numpy as np

from tests.support.places import ROOT
from tests.support.receivers import receiver_at

LIFE = """
import sys
from pathlib import Path
import numpy as np
from psan_flwr import load_model
from tests.support.receivers import receiver_at

data, folder = map(Path, sys.argv[1:])
source, alike, target = (receiver_at(data, name) for name in ("rx0", "rx1", "rx3"))
far, near = (np.linalg.norm(each.describe() - target.describe()) for each in (source, alike))
assert near < far
weights = untrained = source.task.network.initial_weights(np.random.default_rng(0))
for number in range(1, 6):
    weights = alike.train(weights, number).weights
assert target.choose([untrained, weights]) == 1
assert target.doubt(target.model(untrained)) and not target.doubt(target.model(weights))
taught = target.learn(weights, per_class=1).model
assert target.evaluate(taught).accuracy > 0.9
target.keep(taught, folder)
assert load_model(folder / "rx3.safetensors").predict(data / "rx3/wave-0.dat").label == "wave"
assert "flwr" not in sys.modules
"""


def test_a_receivers_whole_life_needs_no_flower(toy_data, tmp_path):
    command = [sys.executable, "-c", LIFE, toy_data, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_uneven_classes_thin_the_sample_and_weigh_the_score(toy_data):
    even, uneven = (receiver_at(toy_data, "rx0", class_ratio=ratio) for ratio in (1.0, 0.1))
    commonest = max(uneven.local_data.shares, key=uneven.local_data.shares.get)
    labels = [recording.label for recording in uneven.local_data.sample.recordings]
    assert labels.count(commonest) > 0.7 * len(labels)
    stubborn = even.task.network.initial_weights(np.random.default_rng(0))
    stubborn[even.task.selection.classes.index(commonest) - 3] = 20
    stubborn = even.model(stubborn)
    assert even.evaluate(stubborn).accuracy < 0.6 < 0.8 < uneven.evaluate(stubborn).accuracy
