"""`psan predict`."""

import json
import sys
from argparse import Namespace

from psan_flwr.csi.capture import CaptureError
from psan_flwr.csi.reading import read_capture
from psan_flwr.receiver.model_file import load_model
from psan_flwr.receiver.prediction import classify


def predict(options: Namespace) -> None:
    """Name each capture's gesture. A bad capture fails the command, but not the other captures."""
    model = load_model(options.model)
    rows: list[dict[str, object]] = []
    for path in options.captures:
        try:
            capture = read_capture(path)
            chances = classify(model, capture)
        except CaptureError as error:
            print(f"{path} {error}", file=sys.stderr)
            rows.append({"capture": str(path), "error": str(error)})
            continue
        if capture.lost:
            print(f"{path} lost {capture.lost} damaged packets", file=sys.stderr)
        label = max(chances, key=chances.__getitem__)
        rows.append({"capture": str(path), "label": label, "probabilities": chances})
        if not options.json:
            print(f"{path}\t{label}\t{chances[label]:.0%}")
    if options.json:
        print(json.dumps(rows, indent=2))
    if failed := sum("error" in row for row in rows):
        raise CaptureError(f"{failed} of {len(rows)} captures could not be used.")
