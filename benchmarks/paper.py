"""Repeat the paper's experiment, and draw its three figures. See docs/paper.md.

    python benchmarks/paper.py [--data WIDAR3_FOLDER]

Without raw Widar3 it uses simulated captures. An interrupted run goes on where it stopped.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from figures import interval, means_by_seed
from sklearn.manifold import TSNE

import psan_flwr as psan
from psan_flwr.app.run_folder import load_run
from psan_flwr.app.tasks import recipe_of
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.features import load_features
from psan_flwr.report import plots
from psan_flwr.report.files import Results, load_results
from psan_flwr.report.tables import markdown

METHODS = ["psan", "local", "fedavg"]
MOST_CAPTURES = 120  # of one receiver, in Fig. 1


def embedded_features(results: Results) -> pd.DataFrame:
    """Fig. 1: t-SNE of all gestures at one receiver, and of one gesture at a room's receivers."""
    run = load_run(results.runs[0].folder)
    receivers = dict(sorted(open_catalog(run.settings.data).receivers.items())[:6])
    first, gesture = next(iter(receivers)), run.plan.classes[0]
    views = {
        "gestures": {first: receivers[first]},
        "receivers": {n: [r for r in own if r.label == gesture] for n, own in receivers.items()},
    }
    tables = []
    for view, chosen in views.items():
        points = [
            (name, recording.label, features.values.ravel())
            for name, own in chosen.items()
            for recording, features in load_features(
                own[:: len(own) // (MOST_CAPTURES + 1) + 1],
                recipe_of(run.settings),
                run.plan.features,
            ).usable
        ]
        names, labels, values = zip(*points, strict=True)
        embedding = TSNE(perplexity=min(20, len(points) / 3), random_state=0)
        x, y = embedding.fit_transform(np.array(values)).T
        tables.append(
            pd.DataFrame({"view": view, "receiver": names, "label": labels, "x": x, "y": y})
        )
    return pd.concat(tables)


def draw_features(table: pd.DataFrame) -> object:
    """Draw Fig. 1."""
    figure = plots.feature_map(table)
    for axes in figure.axes:
        axes.set(xlabel="t-SNE 1", ylabel="t-SNE 2")
    return figure


def curves(studies: dict[str, Results]) -> pd.DataFrame:
    """Fig. 3: pSAN's mean accuracy in each seed and round, under each distance."""
    history = pd.concat(
        results.table("history")
        .query("method == 'psan' and stage == 'evaluate'")
        .assign(method=name)
        for name, results in studies.items()
    )
    return history.groupby(["seed", "method", "round", "role"], as_index=False)["accuracy"].mean()


def main() -> None:
    """Run the studies, write the figures and print the table."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="raw Widar3")
    parser.add_argument("--output", type=Path, default=Path("outputs/paper"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=250)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    data = {"dataset": "widar3", "data_dir": options.data} if options.data else {}
    folder = options.output / ("widar3" if options.data else "simulated")
    studies = {}
    for distance, methods in (("cosine", METHODS), ("euclidean", ["psan"])):
        study = psan.study(
            **data,
            preset="paper",
            distance=distance,
            methods=methods,
            seeds=options.seeds,
            workers=options.workers,
            num_server_rounds=options.rounds,
            evaluate_every=max(1, options.rounds // 10),
            output_dir=folder / distance,
        )
        studies[distance] = load_results(study.folder)

    receivers = studies["cosine"].table("receivers")
    figures = (
        partial(draw_features, embedded_features(studies["cosine"])),
        partial(plots.accuracy_by_receiver, receivers),
        partial(plots.accuracy_by_round, curves(studies)),
    )
    for number, draw in enumerate(figures, 1):
        for kind in ("png", "pdf"):
            plots.save(draw, folder / f"figure-{number}.{kind}")

    euclidean = studies["euclidean"].table("receivers").assign(method="psan, euclidean")
    table = {}
    for role in ("source", "target"):
        means = means_by_seed(pd.concat([receivers, euclidean]), role)
        table[f"{role}s"] = means.apply(interval)
        table[f"{role}s, psan's gain"] = means.rsub(means["psan"], axis=0).apply(interval, sign="+")
    print(markdown(pd.DataFrame(table).rename_axis("method").reset_index()))
    print(f"The figures are in {folder}")


if __name__ == "__main__":
    main()
