"""`psan label`."""

from argparse import Namespace

from psan_flwr.data.labelling import set_labels
from psan_flwr.errors import SettingsError


def label(options: Namespace, receiver: str | None = None) -> None:
    """Set, change or clear captures' labels. `--last` is of `receiver`, if that has any."""
    words = [None] * options.last + options.words
    if len(words) % 2:
        raise SettingsError(
            'Give each capture and its label, or --last and a label. "" clears one.'
        )
    pairs = list(zip(words[::2], words[1::2], strict=True))
    for (row, is_new), (_, text) in zip(
        set_labels(options.data, pairs, receiver), pairs, strict=True
    ):
        now = f"{text}{', which is a new class' * is_new}" if text.strip() else "no label"
        print(f"{row.path}: {row['label'] or 'no label'} -> {now}")
