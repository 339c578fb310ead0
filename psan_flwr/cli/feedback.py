"""What a listener is told about its events. It is kept as labels in a manifest."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from psan_flwr.csi.reading import read_capture
from psan_flwr.data.labelling import plan_labels, set_labels
from psan_flwr.data.manifest_file import EVENT, FILE_NAME, normalise_name, read_sheet
from psan_flwr.data.recorder import Recorder
from psan_flwr.errors import CaptureError, PSANError
from psan_flwr.live.listener import Verdict
from psan_flwr.log import WarnOnce
from psan_flwr.model.examples import stacked
from psan_flwr.text import find_name
from psan_flwr.trained.model import Model

_MOST_COUNTEREXAMPLES = 200  # the newest ones


def state_folder(model: Path) -> Path:
    """Return where a listener keeps its settings and, without --record, its feedback."""
    return model.with_suffix(".state")


class Feedback:
    """One receiver's labelled events. Those labelled `other` take effect without training."""

    def __init__(self, folder: Path, recorder: Recorder | None, warnings: WarnOnce) -> None:
        self._folder, self._recorder, self._warnings = folder, recorder, warnings
        self._inode: int | None = None
        self._is_stale = False

    def has_changed(self) -> bool:
        """Return whether a label may have changed. An edit replaces the file, unlike a new row."""
        manifest = self._folder / FILE_NAME
        inode = manifest.stat().st_ino if manifest.exists() else None
        has_changed = self._is_stale or inode != self._inode
        self._inode = inode
        self._is_stale = False
        return has_changed

    def applied_to(self, model: Model) -> Model:
        """Return the model, rejecting what is like the events that were labelled `other`."""
        manifest, other = self._folder / FILE_NAME, model.other or "other"
        try:
            paths = [
                row.path
                for row in (read_sheet(manifest).rows if manifest.exists() else [])
                if row[EVENT] and find_name(normalise_name(row["label"]), [other])
                if find_name(normalise_name(row["receiver"]), [model.receiver])
            ]
        except PSANError as error:
            self._warnings.warn(f"corrections are not applied: {error}")
            return model
        features = []
        for path in paths[-_MOST_COUNTEREXAMPLES:]:
            try:
                capture = read_capture(self._folder / path)
                features.append(model.recipe.analyse(capture, model.spec, True).features)
            except CaptureError as error:
                self._warnings.warn(f"a correction is not applied: {error}")
        return model.rejecting(stacked(features, model.recipe.shape))

    def add(
        self, receiver: str, verdict: Verdict, event: str, path: str | None, label: str
    ) -> Callable[[], None]:
        """Label a movement, which may be recorded at `path` already. Return how to undo that."""
        if path is None:
            recorder = self._recorder or Recorder(self._folder, receiver, "", math.inf)
            recorder.check_name("label", label)
            path = str(recorder.add(verdict.segment.capture, verdict.began, label, event))
            self._recorder, self._is_stale, before = recorder, True, ""
        else:
            (change,) = plan_labels(self._folder, [(path, label)])
            before = change.row["label"]
            self._set(path, label)
        return partial(self._set, path, before)

    def _set(self, path: str, label: str) -> None:
        set_labels(self._folder, {path: label})
        self._is_stale = True
