"""Measure `psan validate`, and whether stated probabilities can be believed.

    python benchmarks/validation.py FOLDER

FOLDER holds the real recordings (see CONTRIBUTING.md).
"""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import psan_flwr as psan
from psan_flwr.data.splits import shuffled
from psan_flwr.log import LOG
from psan_flwr.recipes.registry import RECIPES
from psan_flwr.teaching.folder import teach_material
from psan_flwr.teaching.material import Material, read_material
from psan_flwr.teaching.validation import validate

Row = tuple[str, str]
Answers = list[tuple[np.ndarray, int]]  # logits, and the true class
EDGES = (0, 0.5, 0.7, 0.9, 1.01)  # of stated probabilities
FEDERATED = ("five-people", "two-rooms", "six-placements", "esp32-people")


def material_of(
    folder: Path, receiver: str | None = None, model: psan.Model | None = None
) -> Material:
    """Read one receiver's captures."""
    return read_material(folder, receiver, model, RECIPES[2], 0)


def answers(model: psan.Model, captures: list) -> Answers:
    """Ask a model about labelled captures."""
    logits = model.outputs(np.array([features.values for _, features in captures])).logits
    return [
        (row, model.classes.index(r.label)) for row, (r, _) in zip(logits, captures, strict=True)
    ]


def unseen_sessions(data: Path, seeds: range) -> Iterator[Row]:
    """Validate without one session, and then test the model on that session."""
    for name in ("esp32-chairs", "esp32-days"):
        whole, pairs = material_of(data / name), []
        for session in sorted({r.session for r, _ in whole.captures}):
            part = replace(whole, captures=[c for c in whole.captures if c[0].session != session])
            unseen = [c for c in whole.captures if c[0].session == session]
            model = teach_material(None, part, None, None, seeds[0]).model
            true = np.mean([row.argmax() == label for row, label in answers(model, unseen)])
            pairs.append(
                f"{session} {validate(None, part, None, seeds[0]).score.accuracy:.0%}/{true:.0%}"
            )
        yield f"{name}: `validate` without a session / accuracy in it", ", ".join(pairs)


def planted_labels(data: Path, seeds: range) -> Iterator[Row]:
    """Return three captures of esp32-chairs a wrong label, and see which are named."""
    whole, found, false = material_of(data / "esp32-chairs"), [], []
    classes = sorted({r.label for r, _ in whole.captures})
    for seed in seeds:
        rng, captures = np.random.default_rng(seed), list(whole.captures)
        for place in (places := rng.choice(len(captures), 3, replace=False)):
            recording, features = captures[place]
            wrong = str(rng.choice([label for label in classes if label != recording.label]))
            captures[place] = replace(recording, label=wrong), features
        named = {
            s.capture
            for s in validate(None, replace(whole, captures=captures), None, seed).suspects
        }
        found.append(len(named & {captures[place][0].name for place in places}))
        false.append(len(named) - found[-1])
    yield "wrong labels found, of three planted", f"{np.mean(found):.1f}, at least {min(found)}"
    yield "... other labels named, of 163", f"{np.mean(false):.1f}"


def with_labels(material: Material, captures: list, count: int, seed: int) -> Material:
    """Keep `count` labels of each class."""
    mixed = shuffled([recording for recording, _ in captures], seed)
    shown = {
        r.name
        for label in {r.label for r in mixed}
        for r in [m for m in mixed if m.label == label][:count]
    }
    return replace(
        material,
        captures=[(r if r.name in shown else replace(r, label=None), f) for r, f in captures],
    )


def collect(data: Path, seeds: range) -> dict[str, list[tuple[psan.Model, Answers]]]:
    """Return models of each kind, with their answers on captures that they never saw."""
    found: dict[str, list[tuple[psan.Model, Answers]]] = {
        "zero-shot": [],
        "taught, the same session": [],
        "taught, a later session": [],
    }
    for seed in seeds:
        name = FEDERATED[seed % len(FEDERATED)]
        with TemporaryDirectory() as scratch:
            keys = {"num_targets": 2, "evaluate_every": 0, "seed": seed, "output_dir": scratch}
            run = psan.run(dataset="manifest", data_dir=data / name, **keys)
        for receiver in run.receivers.query("role == 'target'")["receiver"]:
            own = material_of(data / name, receiver, delivered := run.models[receiver])
            taught = teach_material(
                delivered, with_labels(own, own.captures[::2], 1, seed), None, None, seed
            ).model
            found["zero-shot"].append((delivered, answers(delivered, own.captures)))
            found["taught, the same session"].append((taught, answers(taught, own.captures[1::2])))
        for name in ("esp32-chairs", "esp32-days"):
            whole = material_of(data / name)
            sessions = sorted({r.session for r, _ in whole.captures})
            now = [c for c in whole.captures if c[0].session == sessions[seed % len(sessions)]]
            later = [c for c in whole.captures if c[0].session != now[0][0].session]
            model = teach_material(None, with_labels(whole, now, 3, seed), None, None, seed).model
            found["taught, a later session"].append((model, answers(model, later)))
    return found


def calibration(data: Path, seeds: range) -> Iterator[Row]:
    """Compare stated probabilities with how often they come true."""
    for kind, models in collect(data, seeds).items():
        figures = []
        for is_raw in (True, False):
            calibrated_probabilities, right = np.array(
                [
                    (
                        max(
                            (replace(m, temperature=1.0) if is_raw else m)
                            .calibrated_probabilities(row)
                            .values()
                        ),
                        row.argmax() == label,
                    )
                    for m, own in models
                    for row, label in own
                ]
            ).T
            bins = np.digitize(calibrated_probabilities, EDGES)
            error = np.abs(np.bincount(bins, calibrated_probabilities - right)).sum() / len(right)
            figures.append(f"stated {calibrated_probabilities.mean():.0%}, error {100 * error:.0f}")
        yield (
            f"{kind}: right {right.mean():.0%}",
            "uncalibrated: {}; calibrated: {}".format(*figures),
        )


def main() -> None:
    """Print the table."""
    parts = {part.__name__: part for part in (unseen_sessions, planted_labels, calibration)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--seed", type=int, default=0, help="the first of ten")
    options = parser.parse_args()
    LOG.setLevel(logging.ERROR)
    for name in options.only:
        for row in parts[name](options.folder.absolute(), range(options.seed, options.seed + 10)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
