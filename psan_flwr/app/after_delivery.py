"""The server's steps after delivery: targets learn, rooms answer, and everyone reports."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from flwr.serverapp import Grid

from psan_flwr.app import wire
from psan_flwr.app.run_folder import RunRecord
from psan_flwr.app.ties import neighbourhoods
from psan_flwr.app.wire import Hello, Review
from psan_flwr.data.timeline import could_be_off
from psan_flwr.federation import messages
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.messages import BadReplyError, Parsed
from psan_flwr.federation.roster import Roster
from psan_flwr.teaching import votes
from psan_flwr.teaching.votes import Votes


@dataclass
class Outcome:
    """Each receiver's final model, its report, and what a reader should know about it."""

    models: dict[str, ArrayRecord]
    trained_on: frozenset[int]
    reviews: dict[str, Review] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    def note(self, name: str, text: str) -> None:
        """Add a remark that continues a receiver's name, unless it has been made."""
        if text not in self.notes.setdefault(name, []):
            self.notes[name].append(text)


class AfterDelivery:
    """Runs those steps with the receivers of `roster`."""

    def __init__(self, grid: Grid, roster: Roster[Hello], run: RunRecord, timeout: float) -> None:
        self._grid, self._roster, self._run, self._timeout = grid, roster, run, timeout
        self._config = run.for_nodes()

    def finish(
        self, delivered: Mapping[str, ArrayRecord], sources: Mapping[str, ArrayRecord]
    ) -> Outcome:
        """Finish the `delivered` receivers. Earlier `sources` that are online only vote."""
        run, hellos = self._run, self._roster.answers
        outcome = Outcome(dict(delivered), self._trained_on(delivered))
        for name, cause in run.ties.strays.items():
            outcome.note(
                name, f"{cause}. It has no neighbours, and may be tested on what they train on"
            )
        learners = [name for name in delivered if run.is_taught(name)]
        teaches = bool(run.settings.switched_on("neighbours"))
        targets = delivered.keys() - set(run.plan.sources)
        rooms = [room for room in neighbourhoods(hellos, run.ties) if targets.intersection(room)]
        if not teaches and any(hello.is_deployed for hello in hellos.values()):
            for name in targets.intersection(name for room in rooms for name in room):
                outcome.note(
                    name, "has no room's answer: deployed nodes vote only with neighbours=true"
                )
            rooms = []

        heard = {}
        if teaches or any(name in run.ties.rooms for room in rooms for name in room):
            ballots = self._ballots(rooms, {**sources, **delivered}, outcome, on_test=False)
            rooms = [self._trusted(room, ballots, outcome) for room in rooms]
            heard = _from_neighbours(rooms, ballots, targets) if teaches else {}
        self._teach(learners, heard, outcome)

        ballots = self._ballots(rooms, {**sources, **outcome.models}, outcome, on_test=True)
        heard = _from_neighbours(rooms, ballots, targets)
        outcome.reviews, problems = self._ask(
            wire.REVIEW,
            outcome.models,
            heard,
            _review_in,
            {"marks": wire.marks_record(outcome.trained_on)},
        )
        for name, cause in problems.items():
            outcome.note(name, f"gave no report: it {cause}")
        for name, review in outcome.reviews.items():
            for note in review.notes:
                outcome.note(name, note)
        return outcome

    def _trained_on(self, names: Iterable[str]) -> frozenset[int]:
        """Gather the marks of all labels in use, since every model draws on others' too."""
        marks = self._roster.query(
            self._grid,
            self._timeout,
            wire.TRAINED_ON,
            {name: {} for name in names},
            self._config,
            lambda content: wire.marks_in(messages.only_arrays(content)),
        )[0]
        return frozenset(self._run.trained_on).union(*marks.values())

    def _teach(self, learners: list[str], heard: Mapping[str, Votes], outcome: Outcome) -> None:
        settings = self._run.settings
        if settings.switched_on("neighbours"):
            alone = [name for name in learners if name not in heard]
            for name in alone:
                outcome.note(
                    name, "shares no performance with a neighbour, and was not taught by one"
                )
            if not (settings.switched_on("adapt") or settings.switched_on("target-labels")):
                learners = [name for name in learners if name in heard]
        if not learners:
            return
        layout = ArrayLayout.of(outcome.models[learners[0]])

        def lesson_in(content: RecordDict) -> tuple[ArrayRecord, object]:
            model = layout.restore(layout.flatten(messages.only_arrays(content)))
            return model, next((r.get("declined") for r in content.config_records.values()), "")

        models = {name: outcome.models[name] for name in learners}
        lessons, problems = self._ask(wire.LEARN, models, heard, lesson_in)
        for name, (model, declined) in lessons.items():
            outcome.models[name] = model
            if declined:
                outcome.note(name, f"declined to learn: {declined}")
        for name, cause in problems.items():
            outcome.note(name, f"keeps its zero-shot model: it {cause}")

    def _ballots(
        self,
        rooms: list[list[str]],
        models: Mapping[str, ArrayRecord],
        outcome: Outcome,
        on_test: bool,
    ) -> dict[str, Votes]:
        def ballot_in(content: RecordDict) -> Votes:
            ballot = wire.votes_in(messages.only_arrays(content), len(self._run.plan.classes))
            return Votes.of_one_receiver(ballot.ids, np.minimum(ballot.totals, 0))

        voters = {name: models[name] for room in rooms for name in room if name in models}
        ballots, problems = self._ask(
            wire.VOTE, voters, {}, ballot_in, None, **{"on-test": on_test}
        )
        for name, cause in problems.items():
            outcome.note(name, f"cast no votes: it {cause}")
        return ballots

    def _trusted(
        self, room: list[str], ballots: Mapping[str, Votes], outcome: Outcome
    ) -> list[str]:
        timed = {
            name: ballots[name] for name in room if name in ballots and name in self._run.ties.rooms
        }
        ties, hellos = self._run.ties, self._roster.answers
        named = [
            name
            for name in votes.disagreeing(timed)
            if could_be_off(hellos[name].times, ties.timelines[ties.rooms[name]])
        ]
        for name in named:
            outcome.note(
                name,
                "agrees with its neighbours no better than chance, so it neither teaches nor is "
                "taught. Its clock may be off, or its model poor",
            )
        return [name for name in room if name not in named]

    def _ask(
        self,
        action: str,
        models: Mapping[str, ArrayRecord],
        heard: Mapping[str, Votes],
        parse: Callable[[RecordDict], Parsed],
        for_all: Mapping[str, ArrayRecord] | None = None,
        **options: bool,
    ) -> tuple[dict[str, Parsed], dict[str, str]]:
        arrays = {name: {"arrays": model, **(for_all or {})} for name, model in models.items()}
        for name in heard.keys() & arrays.keys():
            arrays[name]["votes"] = wire.votes_record(heard[name])
        config = messages.copied(self._config, **options)
        return self._roster.query(self._grid, self._timeout, action, arrays, config, parse)


def _from_neighbours(
    rooms: list[list[str]], ballots: Mapping[str, Votes], targets: set[str]
) -> dict[str, Votes]:
    """Give each target the others' votes on its own performances, if they have any."""
    heard: dict[str, Votes] = {}
    for room in rooms:
        voters = [name for name in room if name in ballots]
        if len(voters) > 1:
            everyone = votes.gathered([ballots[name] for name in voters])
            others = {n: everyone.without(ballots[n]) for n in voters if n in targets}
            heard |= {name: each for name, each in others.items() if each.voters.any()}
    return heard


def _review_in(content: RecordDict) -> Review:
    if "review" not in content.config_records:
        raise BadReplyError("sent no review")
    return Review.parse(content.config_records["review"])
