"""The start of a run: querying the receivers, and failing early if the run can't work."""

from collections.abc import Mapping
from typing import NamedTuple

from flwr.serverapp import Grid

from psan_flwr.app import protocol, run_folder
from psan_flwr.app.plan import check_no_copies, make_plan
from psan_flwr.app.protocol import Greeting, Hello
from psan_flwr.app.rooms import RoomGrid, TimeAlignment, key_problems, neighbourhoods
from psan_flwr.app.run_folder import RunRecord
from psan_flwr.app.settings import DEFAULTS, Settings
from psan_flwr.app.split_agreement import automatic_split, check_no_obstacles, divide
from psan_flwr.app.tasks import app_digest, user_code_of
from psan_flwr.data.splits import Division
from psan_flwr.errors import FederationError, InapplicableError, SettingsError
from psan_flwr.federation.messages import listed
from psan_flwr.federation.roster import Roster
from psan_flwr.log import FLOWER_LOG
from psan_flwr.methods.method import as_key
from psan_flwr.methods.registry import open_method
from psan_flwr.recipes.still_room import STILL_ROOM
from psan_flwr.text import find_name, items


class Handshake(NamedTuple):
    """The outcome of the handshake."""

    run: RunRecord
    roster: Roster[Hello]
    grid: Grid
    served: list[str]
    """Under `from-run`, the targets."""


def agree_on_run(
    grid: Grid, settings: Settings, earlier: RunRecord | None, timeout: float, patience: float
) -> Handshake:
    """Hear from the receivers, and plan a new run or check that the `earlier` one still fits."""
    method = open_method(settings.method)
    if clashes := sorted(DEFAULTS.keys() & set(map(as_key, method.params))):
        raise SettingsError(f"The parameter {clashes[0]} has the name of a setting. Rename it.")
    if method.recipe == STILL_ROOM and settings.dataset in ("arrays", "widar3-bvp"):
        raise InapplicableError(
            f'{settings.method} needs CSI, which dataset="{settings.dataset}" lacks.'
        )
    code = user_code_of(settings)  # report an import error once, and not from every node
    roster = _greet_receivers(grid, settings, earlier, timeout, patience)
    _check_same_app(roster, code)
    is_deployed = any(hello.is_deployed for hello in roster.answers.values())
    if is_deployed:
        check_deployable(settings)

    grid = RoomGrid(grid, roster, earlier.time_alignment if earlier else TimeAlignment())
    division = _agree_on_split(grid, roster, settings, earlier, timeout)
    time_alignment = grid.time_alignment
    hellos = roster.answers
    fingerprints = {name: hello.fingerprint for name, hello in hellos.items()}
    sketches = {name: hello.sketch for name, hello in hellos.items()}
    check_no_copies(earlier.sketches | sketches if earlier else sketches)

    if earlier is None:
        plan = make_plan(settings, hellos, roster.problems)
        run = RunRecord(
            settings=settings,
            plan=plan,
            division=division,
            fingerprints=fingerprints,
            sizes={name: hello.size for name, hello in hellos.items()},
            sketches={name: sketches[name] for name in plan.sources},
            time_alignment=time_alignment,
            code=code,
        ).identified()
    else:
        run = earlier.model_copy(
            update={"settings": settings, "time_alignment": time_alignment, "division": division}
        )
    if earlier and settings.resume:
        run_folder.check_same_data(earlier.fingerprints, fingerprints, is_all=not is_deployed)
        run = run.model_copy(update={"grown": _grown(earlier.sizes, hellos)})
    _check_feasible(run, roster)
    return Handshake(run, roster, grid, _to_serve(run, roster) if settings.from_run else [])


def _agree_on_split(
    grid: RoomGrid,
    roster: Roster[Hello],
    settings: Settings,
    earlier: RunRecord | None,
    timeout: float,
) -> Division:
    """Settle the split step by step. After each step the receivers describe themselves again."""
    greeting = _greeting(settings, earlier)
    # Format 1 split without times, and a resumed run keeps its split.
    may_align = earlier is None or bool(settings.from_run and earlier.id)

    def align() -> bool:
        return may_align and grid.align(greeting.record(), timeout, settings.link_receivers)

    # Aligning merges sessions, which decides what splits are possible.
    if align() or grid.time_alignment.groups or grid.time_alignment.rooms:
        roster.ask_everyone_again(grid, timeout)
    division = earlier.division if earlier else Division(kind=automatic_split(roster.answers))
    kind = settings.rule(division).kind
    if kind == "random":  # a hash of each movement decides, so there is nothing to agree on
        return division
    if settings.split == "auto":
        greeting = greeting.model_copy(update={"kind": kind})
        roster.ask_everyone_again(grid, timeout, greeting.record())
    division = divide(settings, roster.answers, division)
    greeting = greeting.model_copy(update={"division": division})
    roster.ask_everyone_again(grid, timeout, greeting.record())
    if settings.link_receivers and align():  # the inventories now hold each receiver's sides
        roster.ask_everyone_again(grid, timeout)
        check_no_obstacles(kind, roster.answers)
    return division


def _greeting(settings: Settings, earlier: RunRecord | None) -> Greeting:
    sizes = earlier.sizes if earlier and settings.resume else {}
    return Greeting(settings=protocol.without_lists(settings), sizes=sizes)


def _grown(sizes: Mapping[str, int], hellos: Mapping[str, Hello]) -> dict[str, int]:
    grown = {
        name: size for name, size in sizes.items() if name in hellos and hellos[name].size > size
    }
    if grown:
        FLOWER_LOG.warning(
            "Captures added since the run began are not used: at %s", ", ".join(grown)
        )
    return grown


def check_deployable(settings: Settings) -> None:
    """Refuse a method that needs the receivers' captures in one place."""
    if open_method(settings.method).learners == "pooled":
        raise SettingsError(
            f'method="{settings.method}" pools the labelled captures, which a deployment keeps at '
            "their receivers. Use it with `psan run` or `psan study`."
        )


def _check_same_app(roster: Roster[Hello], own_code: Mapping[str, str]) -> None:
    """Ray imports from the folder in which Flower's SuperLink was started, before the bundle."""
    ours = app_digest(own_code)
    if homes := {hello.home for hello in roster.answers.values() if hello.app != ours}:
        raise FederationError(
            f"The receivers run other code than this app's, from {min(homes) or 'an older release'}"
            ". Flower keeps the SuperLink that another checkout started. End that process "
            "(flower-superlink) and run again, or use `psan flwr-run`, which has its own."
        )


def _check_feasible(run: RunRecord, roster: Roster[Hello]) -> None:
    settings, method = run.settings, run.method
    learners = len(
        roster.answers
        if method.learners == "everyone" or method.targets_train
        else run.plan.sources
    )
    learners = min(learners, max(2, int(learners * settings.fraction_train)))
    if not settings.from_run and settings.min_replies > learners:
        raise SettingsError(
            f"min-replies={settings.min_replies}, but only {learners} can train in a round."
        )
    wants_neighbours = settings.neighbours and method.learners != "everyone"
    if wants_neighbours and not neighbourhoods(roster.answers, run.time_alignment):
        raise InapplicableError(
            "neighbours=true needs receivers that recorded the same movements, and there are none. "
            "Match their captures with the columns `room` and `time`, or with `instance`."
            + listed(run.time_alignment.unsynchronised | key_problems(roster.answers))
        )


def _greet_receivers(
    grid: Grid, settings: Settings, earlier: RunRecord | None, timeout: float, patience: float
) -> Roster[Hello]:
    """Hear from the receivers, waiting up to `patience` seconds for those that are expected."""
    expected = set(items(settings.wait_for))
    if earlier and settings.from_run:  # no source has to be online
        expected = set(items(settings.targets)) or expected - set(earlier.plan.sources)
    elif earlier:
        expected &= {*earlier.plan.sources, *earlier.plan.targets}
    roster = Roster(protocol.HANDSHAKE, _greeting(settings, earlier).record(), Hello.parse)

    def missing() -> set[str]:
        heard = {name.casefold() for name in (*roster.answers, *roster.problems)}
        return {name for name in expected if name.casefold() not in heard}

    if patience:
        awaited = f"{len(expected)} receivers" if expected else "the receivers"
        FLOWER_LOG.info("Waiting for %s to connect and to load their libraries", awaited)
    roster.wait(grid, timeout, patience, lambda: roster.heard > 0 and not missing())
    for name in sorted(missing()):
        roster.problems[name] = (
            f"did not connect within {patience:g} s" if patience else "is not in the data"
        )
        FLOWER_LOG.warning("Left out: %s %s", name, roster.problems[name])
    if not roster.answers:
        raise FederationError(f"No receiver can take part.{listed(roster.problems)}")
    return roster


def _to_serve(run: RunRecord, roster: Roster[Hello]) -> list[str]:
    names = [find_name(name, roster.answers) or name for name in items(run.settings.targets)]
    names = names or sorted(roster.answers.keys() - set(run.plan.sources))
    if not names:
        raise FederationError(f"No target is online.{listed(roster.problems)}")
    return names
