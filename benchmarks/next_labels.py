"""Compare the captures that `teach` names for labelling with as many drawn at random.

    python benchmarks/next_labels.py -c 'dataset="manifest" data-dir="FOLDER" num-targets=1'

Each target is taught one demonstration a class, and then again with five more labels.
"""

import argparse
import logging
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from figures import interval

from psan_flwr import load_model
from psan_flwr.app.node import Memory
from psan_flwr.app.run_folder import load_run
from psan_flwr.cli.config import read_config
from psan_flwr.log import FLOWER_LOG, LOG
from psan_flwr.model.examples import Demonstration
from psan_flwr.model.model_file import model_path
from psan_flwr.receiver.receiver import Receiver
from psan_flwr.runs.in_process import run_in_process
from psan_flwr.teaching import fine_tuning
from psan_flwr.teaching.demonstrations import with_demonstrations
from psan_flwr.trained.model import Model

RANDOM_DRAWS = 2


def accuracies(target: Receiver, delivered: Model, rng: np.random.Generator) -> dict[str, float]:
    """Score a target after one demonstration, and after either kind of further labels."""
    shown, first = target.local_data.labelled(1), target.learn(delivered.weights, per_class=1)
    rest = target.local_data.sample.without(shown)
    named = first.worth_labelling

    def after(places: list[int]) -> float:
        parts = (shown, range(len(shown.recordings))), (rest, places)
        labels = [
            Demonstration(p.values[i], p.recordings[i].label) for p, own in parts for i in own
        ]
        model = with_demonstrations(delivered, labels, rng)
        unlabelled = np.delete(rest.values[:], places, axis=0)
        tuning = fine_tuning.teach(model, unlabelled, rng, torch.device("cpu"), len(model.classes))
        return target.evaluate(tuning.model).accuracy

    draws = [list(rng.permutation(len(rest.recordings))[: len(named)]) for _ in range(RANDOM_DRAWS)]
    return {
        "one demonstration": target.evaluate(first.model).accuracy,
        "random": np.mean(list(map(after, draws))),
        "named": after(named),
    }


def main() -> None:
    """Print the means over seeds 0 to 9."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-c", dest="config", action="append", default=[], help="as for psan run")
    config, rows = read_config(parser.parse_args().config), []
    for logger in (LOG, FLOWER_LOG):
        logger.setLevel(logging.ERROR)
    for seed in range(10):
        with TemporaryDirectory() as scratch:
            memory = Memory()
            keys = {"seed": seed, "method": "psan", "evaluate-every": 0, "output-dir": scratch}
            folder, rng = run_in_process(config | keys, memory), np.random.default_rng(seed)
            for each in memory.receivers.values():
                if each.name in load_run(folder).plan.targets:
                    model = load_model(model_path(folder / "models", each.name))
                    rows.append({"seed": seed, **accuracies(each, model, rng)})
    means = pd.DataFrame(rows).groupby("seed").mean()
    for name, values in means.items():
        print(f"{name}: {interval(values)}")
    print(f"named - random: {interval(means['named'] - means['random'], '+')}")


if __name__ == "__main__":
    main()
