"""A map of the features in two dimensions, for the report. It needs the data on this machine."""

from pathlib import Path

import numpy as np
import pandas as pd

from psan_flwr.app.run_folder import load_run
from psan_flwr.app.tasks import recipe_of
from psan_flwr.data.catalog import open_catalog
from psan_flwr.data.features import load_features
from psan_flwr.data.splits import shuffled
from psan_flwr.errors import DataError
from psan_flwr.report.files import FEATURE_COLUMNS, load_results, write_table
from psan_flwr.user_code import is_user_code

_RECEIVERS, _CAPTURES = 6, 120
_MOST_VALUES = 2**13  # of a capture's features


def write_feature_map(folder: Path, named_recipe: object = None) -> None:
    """Write `features.csv`: two principal components, as in the paper's Fig. 1.

    One view has all gestures at one receiver, and the other one gesture at several receivers.
    Nothing is written if the data is elsewhere, or if the recipe is the user's own and is not
    `named_recipe`, since a file never decides what is imported.
    """
    job = load_run(load_results(folder).runs[0].folder)
    if is_user_code(job.settings.recipe) and job.settings.recipe != named_recipe:
        return
    try:
        catalog = open_catalog(job.settings.data)
    except DataError:
        return
    labelled = {
        name: [r for r in shuffled(recordings) if r.label in job.plan.classes]
        for name, recordings in sorted(catalog.receivers.items())
    }
    names = [name for name, recordings in labelled.items() if recordings][:_RECEIVERS]
    gesture, share = job.plan.classes[0], _CAPTURES // _RECEIVERS
    views = {
        "gestures": [(name, r) for name in names[:1] for r in labelled[name][:_CAPTURES]],
        "receivers": [
            (name, r)
            for name in names
            for r in [r for r in labelled[name] if r.label == gesture][:share]
        ],
    }
    rows, recipe = [], recipe_of(job.settings.changed({"method": "psan"}), job.plan.shape)
    for view, chosen in views.items():
        points = [
            (
                name,
                recording.label,
                features.values.ravel()[:: features.values.size // _MOST_VALUES + 1].copy(),
            )
            for name, recording in chosen
            for _, features in load_features([recording], recipe, job.plan.features).usable
        ]
        if len(points) > 2:
            matrix = np.array([values for _, _, values in points])
            directions, sizes, _ = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
            places = directions[:, :2] * sizes[:2]
            rows += [
                (view, *point[:2], *place) for point, place in zip(points, places, strict=True)
            ]
    if rows:
        table = pd.DataFrame(rows, columns=FEATURE_COLUMNS)
        write_table(folder / "features.csv", table)
