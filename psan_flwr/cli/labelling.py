"""`psan label`."""

from argparse import Namespace

from psan_flwr.data.labelling import set_label
from psan_flwr.errors import SettingsError


def label(options: Namespace) -> None:
    """Set, change or clear a capture's label."""
    if len(options.words) != (1 if options.last else 2):
        raise SettingsError('Give a capture and its label, or --last and a label. "" clears one.')
    text = options.words[-1]
    row, is_new = set_label(options.data, None if options.last else options.words[0], text)
    now = f"{text}{', which is a new class' * is_new}" if text.strip() else "no label"
    print(f"{row.path}: {row['label'] or 'no label'} -> {now}")
