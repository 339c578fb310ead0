"""`psan label`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from psan_flwr.cli.command import DATA_DIR, argument, command, switch
from psan_flwr.data.labelling import Relabelling, plan_labels, set_labels
from psan_flwr.data.manifest_file import EVENT
from psan_flwr.data.times import parse_times
from psan_flwr.errors import DataError, SettingsError

LABELS = (
    DATA_DIR,
    argument(
        "words",
        'pairs of a capture and its label; "" clears the label',
        nargs="+",
        metavar="CAPTURE LABEL",
    ),
    switch("--last", "in place of the first CAPTURE, use the last event that had a label"),
)


@command(*LABELS, example="psan label recordings hall/unlabelled-0002.npz wave")
def label(options: Namespace) -> None:
    """Set, change or clear the labels of captures in a manifest."""
    changes = planned(options)
    set_labels(options.data, {each.row.path: each.label for each in changes})
    print_changes(changes)


def planned(options: Namespace, receiver: str | None = None) -> list[Relabelling]:
    """Return the changes that the command's words ask for."""
    words = [None] * options.last + options.words
    if len(words) % 2:
        raise SettingsError(
            'Give each capture and its label, or --last and a label. "" clears one.'
        )
    return plan_labels(options.data, list(zip(words[::2], words[1::2], strict=True)), receiver)


def print_changes(changes: Sequence[Relabelling]) -> None:
    """Show which captures were changed, so that the user can see that they were the right ones."""
    for each in changes:
        now = f"{each.label}{', which is a new class' * each.is_new_class}" or "no label"
        facts = [f"heard as {each.row[EVENT].strip('()')}"] if each.row[EVENT] else []
        with suppress(DataError):  # a date that only its whole column makes clear
            if began := parse_times([each.row["time"]])[0]:
                facts.append(f"at {datetime.fromtimestamp(began):%Y-%m-%d %H:%M:%S}")
        when = f" ({' '.join(facts)})" if facts else ""
        print(f"{each.row.path}: {each.row['label'] or 'no label'} -> {now}{when}")
