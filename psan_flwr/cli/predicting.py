"""`psan predict`, `psan room` and `psan score`. They need neither torch, Flower nor pandas."""

import json
import math
import sys
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psan_flwr.cli.command import JSON, MODEL, PACKET_RATE, USER_CODE, argument, as_path, command
from psan_flwr.cli.tables import print_columns, print_confusion, print_trade_off
from psan_flwr.data import manifest
from psan_flwr.data.digests import capture_id
from psan_flwr.data.manifest_file import FILE_NAME
from psan_flwr.data.manifest_rows import open_manifest, rows_of
from psan_flwr.data.manifest_writer import files_below
from psan_flwr.data.recording import Recording
from psan_flwr.errors import CaptureError, DataError, SettingsError, StreamError
from psan_flwr.log import LOG
from psan_flwr.model import scoring, trade_off
from psan_flwr.model.classifier import Prediction
from psan_flwr.model.novelty import TOLERANCES
from psan_flwr.model.room import predict_room
from psan_flwr.text import find_name
from psan_flwr.trained.loading import load_model
from psan_flwr.trained.model import Model

_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

_RECEIVER = argument("--receiver", "use only this receiver's rows of a manifest")


class _Answer(NamedTuple):
    probabilities: list[float]
    label: int
    """-1 for a class that the model doesn't know."""
    heard: trade_off.Answer


@command(
    MODEL,
    argument(
        "captures", "a capture, a folder or a manifest", nargs="+", type=as_path, metavar="capture"
    ),
    PACKET_RATE,
    _RECEIVER,
    JSON,
    *USER_CODE,
    example="psan predict hall.safetensors push.dat",
)
def predict(options: Namespace) -> None:
    """Recognise the gesture in each capture. An unusable one is reported, and the rest go on."""
    model = load_model(options.model, options.network, options.recipe)
    rows: list[dict[str, object]] = []
    listed = (each for given in options.captures for each in _captures(given, options.receiver))
    for path, packet_rate in listed:
        try:
            answer, _ = model.predict_with_features(path, packet_rate or options.packet_rate)
        except CaptureError as error:
            print(error, file=sys.stderr)
            rows.append({"capture": str(path), "error": str(error).removeprefix(f"{path} ")})
            continue
        rows.append({"capture": str(path), **_as_json(answer)})
        if not options.json:
            print(f"{path}\t{answer.label}\t{answer.probability:.0%}")
    if options.json:
        print(json.dumps(rows, indent=2))
    if failed := sum("error" in row for row in rows):
        raise CaptureError(f"{failed} of {len(rows)} captures could not be used.")


def _as_json(answer: Prediction) -> dict[str, object]:
    doubts = {"warnings": answer.warnings} if answer.warnings else {}
    return {"label": answer.label, "probabilities": answer.probabilities, **doubts}


def _captures(path: Path, receiver: str | None) -> list[tuple[Path, float]]:
    """Return a capture, a manifest's captures or a folder's files, with any packet rate."""
    sheet = path / FILE_NAME if path.is_dir() else path
    if manifest.is_manifest(sheet):
        catalog = manifest.manifest_catalog(sheet.parent, file_name=sheet.name)
        groups = [rows_of(catalog, receiver, None)[1]] if receiver else catalog.receivers.values()
        return [(sheet.parent / r.name, r.packet_rate) for group in groups for r in group]
    if receiver:
        raise SettingsError(f"--receiver picks a manifest's rows, and {path} has no manifest.")
    if not path.is_dir():
        return [(path, 0.0)]
    if not (below := files_below(path)):
        raise DataError(f"{path} holds no files.")
    return [(path.joinpath(*parts), 0.0) for parts in below]


@command(
    argument(
        "pairs",
        "each receiver's model and its capture",
        nargs="+",
        type=as_path,
        metavar="MODEL CAPTURE",
    ),
    JSON,
    *USER_CODE,
)
def room(options: Namespace) -> None:
    """Combine several receivers' predictions for the same movement into one answer."""
    if len(options.pairs) % 2:
        raise SettingsError("Give each receiver's model and then its capture.")
    models = [load_model(path, options.network, options.recipe) for path in options.pairs[::2]]
    answer = predict_room(models, options.pairs[1::2])
    text = f"{answer.label}\t{answer.probability:.0%}"
    print(json.dumps(_as_json(answer), indent=2) if options.json else text)


@command(
    MODEL,
    argument("data", "a folder with a manifest, or a stream without gestures", type=as_path),
    _RECEIVER,
    JSON,
    *USER_CODE,
    example="psan score hall.safetensors test-recordings",
)
def score(options: Namespace) -> None:
    """Measure a model's accuracy on labelled captures, or its false events on a stream."""
    model = load_model(options.model, options.network, options.recipe)
    if not (options.data.is_dir() or manifest.is_manifest(options.data)):
        _score_stream(model, options)
        return
    catalog = open_manifest(options.data)
    if model.inherited and not model.trained_on:
        LOG.warning("An earlier release made this model, so it can't tell what it was trained on")
    own = find_name(model.receiver, catalog.receivers)
    groups = (
        dict([rows_of(catalog, options.receiver, None)]) if options.receiver else catalog.receivers
    )
    heard = {name: _answers(model, name, recordings) for name, recordings in groups.items()}
    answers = {n: [row for row in rows if not row or row.label >= 0] for n, rows in heard.items()}
    scores = {name: _score(rows) for name, rows in sorted(answers.items()) if any(rows)}
    whose = own if own in answers else None  # other receivers' rows say little of this model
    rows = answers[whose] if whose else [row for each in answers.values() for row in each]
    if not any(rows):
        raise DataError(
            "No capture is left to score: none is labelled, usable and new to the model."
        )
    counts = Counter(model.classes[row.label] for row in rows if row)
    if cause := scoring.shortfall(counts, counts):
        raise DataError(f"The model can't be scored, since {cause}. Label more new captures.")
    if untested := [name for name in model.classes if name not in counts]:
        LOG.warning("Not measured, for lack of captures: %s", ", ".join(untested))
    overall = _score(rows)
    rates = _trade_off(
        model, heard[whose] if whose else [r for each in heard.values() for r in each]
    )
    if options.json:
        each = {name: asdict(result) for name, result in scores.items()}
        print(
            json.dumps(
                {"classes": model.classes, **asdict(overall), "receivers": each, "trade": rates}
            )
        )
        return
    where = f" at {whose}" if whose and len(scores) > 1 else ""
    print(
        f"Accuracy{where}: {overall.accuracy:.1%} of {overall.count} captures, and "
        f"{overall.balanced_accuracy:.1%} averaged over classes"
    )
    if refused := rows.count(None):
        print(f"{refused} of them are unusable, and count as wrong")
    for name, result in scores.items() if len(scores) > 1 else ():
        print(f"  {name}: {result.accuracy:.1%} of {result.count}")
    print_confusion(model.classes, overall.confusion)
    print_trade_off(rates)


def _trade_off(model: Model, rows: list[_Answer | None]) -> list[trade_off.Row]:
    heard = [row.heard for row in rows if row]
    return trade_off.trade_off(heard, rows.count(None), model.usual_seconds)


def _score(rows: list[_Answer | None]) -> scoring.Score:
    probabilities, labels, _ = zip(*filter(None, rows), strict=True)
    return scoring.score(np.array(probabilities), np.array(labels)).with_refused(rows.count(None))


def _score_stream(model: Model, options: Namespace) -> None:
    """Count the labelled events in a recording without gestures, under each setting."""
    from psan_flwr.live.listener import Judge  # only listening needs the ports
    from psan_flwr.live.sources import StreamSource
    from psan_flwr.live.stream import Stream

    if options.receiver:
        raise SettingsError(f"--receiver picks a manifest's rows, and {options.data} is a stream.")
    with Stream(StreamSource(str(options.data))) as stream, suppress(KeyboardInterrupt):
        judge, verdicts = Judge(model, stream.warnings, math.inf), []
        while not stream.is_over:
            verdicts += judge.step(stream)
    seconds = stream.seconds_heard
    if not seconds:
        raise StreamError(f"{options.data} gave no packets.")

    def row(name: str, value: float, tolerance: float, threshold: float) -> dict[str, float]:
        labelled = (each for each in verdicts if each.event.label and each.novelty <= tolerance)
        count = sum(each.event.probability >= threshold for each in labelled)
        return {name: value, "events": count, "events_per_hour": round(3600 * count / seconds, 1)}

    tables = {
        "tolerances": [row("tolerance", each, each, 0) for each in TOLERANCES],
        "thresholds": [row("threshold", each, 1, each) for each in _THRESHOLDS],
    }
    if options.json:
        whole = {"seconds": round(seconds, 1), "movements": len(verdicts)}
        print(
            json.dumps(
                whole | {"events_per_hour": tables["thresholds"][0]["events_per_hour"], **tables}
            )
        )
        return
    print(f"{len(verdicts)} movements in {seconds / 60:.1f} minutes. These would get a label:")
    for name, rows in tables.items():
        title = [f"--{name.removesuffix('s')}", "events", "events an hour"]
        print_columns([title, *(list(each.values()) for each in rows)])
    # The rule of three: the upper end of a 95% interval for a count of none.
    print(
        f"A recording of this length is too short to rule out {3 * 3600 / seconds:.0f} events an "
        "hour."
    )


def _answers(model: Model, receiver: str, recordings: list[Recording]) -> list[_Answer | None]:
    """Answer each capture that can fairly be scored. None stands for one that is unusable."""
    rows: list[_Answer | None] = []
    left_out: Counter[str] = Counter()
    for recording in recordings:
        label = find_name(recording.label or "", model.classes)
        if label is None:
            unknown = f"of {recording.label!r}, which the model doesn't know"
            left_out[unknown if recording.label else "without a label"] += 1
        if not recording.label:
            continue
        try:
            answer, features = model.predict_with_features(
                Path(str(recording.origin)), recording.packet_rate
            )
        except CaptureError as error:
            LOG.warning("Unusable: %s", error)
            rows += [None] if label else []
            continue
        if model.was_taught(features, capture_id(recording)):
            left_out["that the model was trained on"] += 1
        else:
            place = model.classes.index(label) if label else -1
            (heard,) = trade_off.answers(model, features[None], [label or recording.label])
            rows.append(_Answer([*answer.probabilities.values()], place, heard))
    for kind, count in left_out.items():
        LOG.warning("Not scored at %s: %d captures %s", receiver, count, kind)
    return rows


@command(MODEL, argument("file", "the file to write, such as hall.onnx", type=as_path), *USER_CODE)
def export(options: Namespace) -> None:
    """Write a model's network as an ONNX file."""
    if options.file.suffix.lower() != ".onnx":  # so that no model or capture is overwritten
        raise SettingsError(f"The name of the ONNX file must end in .onnx, unlike {options.file}.")
    model = load_model(options.model, options.network, options.recipe)
    model.export_onnx(options.file)
    print(f"Wrote {options.file}. Its classes are {', '.join(model.classes)}.")
