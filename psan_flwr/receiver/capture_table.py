"""A receiver's table of its captures: what each served for, and what the final model said."""

import csv
import io
from pathlib import Path

import numpy as np

from psan_flwr.receiver.receiver import Receiver
from psan_flwr.storage import write_file
from psan_flwr.text import as_cell, as_file_stem
from psan_flwr.trained.model import Model


def write_capture_table(
    receiver: Receiver, model: Model, per_class: int | None, folder: Path
) -> None:
    """Write `RECEIVER.csv`. `per_class` is how many labels it learned from, if any."""
    local_data = receiver.local_data
    parts = {"test": local_data.test, "unlabelled": local_data.sample}
    if per_class is not None:
        parts["trained"] = local_data.labelled(per_class)
        parts["unlabelled"] = local_data.sample.without(parts["trained"])
    rows = [["capture", "use", "label", "predicted_label", "probability"]]
    for use, part in parts.items():
        for recording, answer in zip(
            part.recordings,
            np.exp(model.log_probabilities(part.values, calibrated=True)),
            strict=True,
        ):
            texts = recording.name, use, recording.label or "", model.classes[answer.argmax()]
            rows.append([*map(as_cell, texts), f"{answer.max():.3f}"])
    rows += [[as_cell(name), "unusable", "", "", ""] for name in local_data.unusable]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_file(folder / f"{as_file_stem(receiver.name)}.csv", text.getvalue())
