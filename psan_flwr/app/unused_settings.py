"""Warnings about settings and data columns that have no effect."""

from collections.abc import Collection, Sequence

from psan_flwr.app.settings import DEFAULTS, Settings
from psan_flwr.app.tasks import recipe_of
from psan_flwr.data.recording import Catalog
from psan_flwr.data.splits import AUTOMATIC, COLUMNS
from psan_flwr.log import LOG
from psan_flwr.methods.method import MIXING_KEYS, TRANSFER_KEYS, Method
from psan_flwr.methods.registry import open_method
from psan_flwr.user_code import is_user_code

_WIDAR3_FILTERS = ("rooms", "dates", "users", "locations", "orientations")
_PARTITION = ("partition", "num-receivers", "partition-seed")
_SPECTROGRAM = ("signal", "packet-rate", "feature-seconds", "semantics")
_SIMULATION = ("simulation-seed", "simulation-rooms", "simulation-repetitions")


def warn_of_unused_settings(
    settings: Settings, overrides: Collection[str], methods: Sequence[str], has_nodes: bool
) -> None:
    """Warn about each override that has no effect under any of `methods`."""
    by_method = [unused_under(open_method(name)) for name in methods]
    dataset = f'with dataset="{settings.dataset}"'
    unused = [
        (True, set.intersection(*by_method), f"under {', '.join(methods)}"),
        (settings.dataset in ("manifest", "arrays"), _WIDAR3_FILTERS, dataset),
        (settings.dataset != "arrays", _PARTITION, dataset),
        (settings.partition != "dirichlet", ("dirichlet-alpha",), 'without partition="dirichlet"'),
        (settings.partition != "classes", ("classes-per-receiver",), 'without partition="classes"'),
        (
            settings.dataset == "arrays" and not is_user_code(settings.recipe),
            ("recipe", *_SPECTROGRAM),
            dataset,
        ),
        (
            is_user_code(settings.recipe) and bool(recipe_of(settings).code),
            _SPECTROGRAM,
            "with a recipe of your own",
        ),
        (settings.split == "manifest", ("test-fraction",), 'with split="manifest"'),
        (settings.optimizer == "adam", ("momentum",), 'with optimizer="adam"'),
        (settings.dataset != "simulated", _SIMULATION, dataset),
        (settings.dataset == "widar3-bvp", ("signal",), dataset),
        (settings.mixing_step > 0, ("self-weight",), "beside mixing-step"),
        (
            settings.warmup == 1,
            ("context-widths", "self-weight", "sigma", "transfer-widths", "pick"),
            "with warmup=1",
        ),
        (not settings.transfer_widths, ("pick",), "without transfer-widths"),
        (settings.hold_out != "receiver", ("num-targets",), f'with hold-out="{settings.hold_out}"'),
        (bool(settings.from_run), ("evaluate-every", "min-replies"), "with from-run"),
        (not has_nodes, ("wait-for", "connect-timeout", "round-timeout"), "in one process"),
    ]
    reasons = {key: reason for applies, keys, reason in unused if applies for key in keys}
    values = settings.model_dump()
    for key in overrides:
        if key in reasons and values[key] != DEFAULTS[key]:
            LOG.warning("%s has no effect %s", key, reasons[key])


def unused_under(method: Method) -> set[str]:
    """Return the keys that a method ignores."""
    overridden = {
        "mixing-step" if name == "step" else name.replace("_", "-") for name in method.options
    }
    optimizing = ("optimizer", "learning-rate", "momentum") if method.optimizer else ()
    proximal = {"proximal-mu", "personal-mu"} - {method.proximal_key}
    is_plain = not method.is_psan or method.options.get("warmup") == 1
    overridden |= {*MIXING_KEYS, *TRANSFER_KEYS, "warmup", "distance"} if is_plain else set()
    return {*method.unused_keys, *overridden, *optimizing, *proximal}


def warn_of_unused_columns(settings: Settings, catalog: Catalog) -> None:
    """Name the data's columns that this run doesn't use, and the splits that would."""
    splits = {column: kind for kind, column in COLUMNS.items()} | {"time": "time"}
    matches_by_time = any(p.room and not p.has_instances for p in catalog.places.values())
    used = AUTOMATIC if settings.split == "auto" else [settings.split]
    unused = [
        c
        for c in catalog.columns
        if splits.get(c) not in used and not (c == "time" and matches_by_time)
    ]
    if unused:
        hints = "".join(f'; split="{splits[c]}" would use {c}' for c in unused if c in splits)
        LOG.warning("This run doesn't use the data's columns %s%s", ", ".join(unused), hints)
    if (
        settings.split == "time"
        and "time" not in catalog.columns
        and settings.dataset in ("manifest", "arrays")
    ):
        LOG.warning('The data has no column time, so split="time" goes by the order of its rows')
