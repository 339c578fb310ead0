"""Keys that a user set and that have no effect."""

from collections.abc import Collection, Sequence

from psan_flwr.app.settings import DEFAULTS, Settings
from psan_flwr.log import LOG
from psan_flwr.methods import METHODS

_WIDAR3_FILTERS = ("rooms", "dates", "users", "locations", "orientations")
_SIMULATION = ("simulation-seed", "simulation-rooms", "simulation-repetitions")


def warn_of_idle_keys(
    settings: Settings, typed: Collection[str], methods: Sequence[str], has_nodes: bool
) -> None:
    """Name each typed key that changes nothing under any of `methods`."""
    chosen = [METHODS[name] for name in methods]
    unused = [
        {*method.unused_keys, *method.training.unused_keys}
        | (set() if method.training.is_proximal else {"proximal-mu"})
        for method in chosen
    ]
    dataset = f'with dataset="{settings.dataset}"'
    idle = [
        (True, set.intersection(*unused), f"under {', '.join(methods)}"),
        (settings.dataset == "manifest", _WIDAR3_FILTERS, dataset),
        (settings.dataset != "simulated", _SIMULATION, dataset),
        (settings.dataset == "widar3-bvp", ("signal",), dataset),
        (settings.mixing_step > 0, ("self-weight",), "beside mixing-step"),
        (
            settings.warmup == 1,
            ("self-weight", "sigma", "transfer-widths", "pick"),
            "with warmup=1",
        ),
        (not settings.transfer_widths, ("pick",), "without transfer-widths"),
        (settings.hold_out != "receiver", ("num-targets",), f'with hold-out="{settings.hold_out}"'),
        (bool(settings.from_run), ("evaluate-every", "min-replies"), "with from-run"),
        (not has_nodes, ("wait-for", "connect-timeout", "round-timeout"), "in one process"),
    ]
    reasons = {key: reason for applies, keys, reason in idle if applies for key in keys}
    values = settings.model_dump()
    for key in typed:
        if key in reasons and values[key] != DEFAULTS[key]:
            LOG.warning("%s has no effect %s", key, reasons[key])
