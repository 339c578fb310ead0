"""Reading a capture's receiver, label and other columns from its path."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from psan_flwr.data.recording import SIDES
from psan_flwr.errors import SettingsError
from psan_flwr.text import from_file_stem

Cells = dict[str, str]
"""A manifest's row, by column."""

FIELDS = ("receiver", "label", "instance", "room", "time", "session", "person", "split")
_FIELD = re.compile(r"\{([^{}]*)\}")
_WILDCARDS = {"**/": "(?:[^/]+/)*", "**": ".*", "*": "[^/]*", "?": "[^/]"}
# push-01, sit_down_3, wave (2), walk1
_NUMBERED = re.compile(r"(.*?[^\W\d_].*?)(?:[-_ ]+\(?\d+\)?|(?<=[^\W\d_])\d+)")
# Names that count people or takes, and so are no labels
_COUNTED = re.compile(
    r"(user|subject|person|participant|volunteer|sample|trial|take|rep|csi|data|[psu])([\W\d_].*)?",
    re.IGNORECASE,
)
_NUMBERS = re.compile(r"\d{4}|\d\D+\d")  # as in a date, which is no label either
_UNLABELLED = ("unlabelled", "unlabeled")


def compile_pattern(pattern: str, receiver: str) -> re.Pattern[str]:
    """Turn a pattern such as `{label}_{person}/*.pcap` into a regular expression."""
    parts, named = [], set[str]()
    for token in re.split(r"(\{[^{}]*\}|\*\*/|\*\*?|\?)", pattern.removeprefix("./")):
        if not (field := _FIELD.fullmatch(token)):
            parts.append(_WILDCARDS.get(token) or re.escape(token))
        elif field[1] in FIELDS:
            parts.append(f"(?P={field[1]})" if field[1] in named else f"(?P<{field[1]}>[^/]+?)")
            named.add(field[1])
        else:
            raise SettingsError(
                f"--pattern has the unknown field {token}. Use {', '.join(FIELDS)}, or * for a "
                "part that does not matter."
            )
    if missing := set(_FIELD.findall(receiver)) - named:
        raise SettingsError(f"--receiver uses {{{min(missing)}}}, which the pattern does not have.")
    return re.compile("".join(parts))


def by_pattern(paths: Sequence[str], pattern: re.Pattern[str], receiver: str) -> list[Cells]:
    """Return a row for each path that fits. Without a receiver, each room is one."""

    def row(match: re.Match[str]) -> Cells:
        cells = match.groupdict()
        name = _FIELD.sub(lambda field: cells[field[1]], receiver) or cells.get("receiver")
        cells |= {"path": match[0], "receiver": name or cells.get("room", "")}
        return cells | {"label": _as_label(cells.get("label", ""))}

    return [row(match) for path in paths if (match := pattern.fullmatch(path))]


def by_usual_layout(paths: Sequence[str], receiver: str) -> tuple[str, list[Cells]]:
    """Recognise the layout. Return its name, and a row for each path that fits it."""
    if _FIELD.search(receiver):
        raise SettingsError("--receiver can hold a field only together with --pattern.")
    sides, parts = {}, {}
    for path in paths:
        *folders, file = path.split("/")
        sides[path] = next(filter(None, map(_side_of, folders)), "")
        parts[path] = [*(folder for folder in folders if not _side_of(folder)), file]
    while min(map(len, parts.values())) > 3 and len({own[0] for own in parts.values()}) == 1:
        parts = {path: own[1:] for path, own in parts.items()}  # such as an archive's own folder

    nested = {path: own for path, own in parts.items() if len(own) > 1}
    if not nested:
        layout, rows = "CLASS-01.dat", {p: ("", _label_in(own[0])) for p, own in parts.items()}
    elif _are_classes(list(nested.values())):
        layout, rows = "CLASS/file", {p: ("", _as_label(own[0])) for p, own in nested.items()}
    else:
        has_folders = any(len(own) > 2 for own in nested.values())
        layout = "RECEIVER/CLASS/file" if has_folders else "RECEIVER/CLASS-01.dat"
        rows = {
            path: (own[0], _as_label(own[1]) if len(own) > 2 else _label_in(own[1]))
            for path, own in nested.items()
        }
    has_sides = any(sides.values())
    return "SPLIT/" * has_sides + layout, [
        {"path": path, "receiver": receiver or from_file_stem(name), "label": label}
        | ({"split": sides[path]} if has_sides else {})
        for path, (name, label) in rows.items()
    ]


def _side_of(folder: str) -> str:
    """Return the side of the split that a folder such as `train` or `test_amp` stands for."""
    match = re.fullmatch(r"([a-z]+?)([-_ ]?(amp|data|set|dataset))?", folder.lower())
    return SIDES.get(match[1], "") if match else ""


def _are_classes(paths: Sequence[Sequence[str]]) -> bool:
    """Tell `CLASS/file` from `RECEIVER/CLASS-01.dat`, in which the files' names hold the labels."""
    shallow = [parts for parts in paths if len(parts) == 2]
    if 2 * len(shallow) <= len(paths) or len({folder for folder, _ in shallow}) < 2:
        return False
    if any(file.lower().startswith(_UNLABELLED) for _, file in shallow):  # from `psan record`
        return False
    names = [
        name
        for folder, file in shallow
        if (name := _label_in(file).casefold())
        and not (_COUNTED.fullmatch(name) or _NUMBERS.search(name))
        and folder.casefold() not in re.split(r"[\W_]", name)
        and not name.startswith(folder.casefold())
    ]
    return 2 * len(names) < len(shallow) or not 2 <= len(set(names)) <= len(shallow) / 2


def _label_in(file: str) -> str:
    numbered = _NUMBERED.fullmatch(PurePosixPath(file).stem)
    return _as_label(numbered[1]) if numbered else ""


def _as_label(name: str) -> str:
    return "" if name.lower() in _UNLABELLED else from_file_stem(name)
