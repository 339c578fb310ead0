"""The server's steps after delivery: targets learn, rooms answer, and everyone reports."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from flwr.serverapp import Grid

from psan_flwr.app import protocol
from psan_flwr.app.protocol import Encrypted, Hello, Learned, Review
from psan_flwr.app.rooms import key_problems, neighbourhoods
from psan_flwr.app.run_folder import RunRecord
from psan_flwr.federation import messages
from psan_flwr.federation.arrays import ArrayLayout
from psan_flwr.federation.messages import Parsed
from psan_flwr.federation.roster import Roster
from psan_flwr.teaching.confidence import DISSIMILAR

Records = dict[str, ArrayRecord | ConfigRecord]


@dataclass
class Outcome:
    """Each receiver's final model, its report, and what a reader should know about it."""

    models: dict[str, ArrayRecord]
    trained_on: frozenset[int] = frozenset()
    reviews: dict[str, Review] = field(default_factory=dict)
    teachers: dict[str, list[str]] = field(default_factory=dict)
    """For each target that learned from neighbours, their names."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    doubts: dict[str, list[str]] = field(default_factory=dict)
    """The flags of each model that is unlikely to work."""

    def note(self, name: str, text: str) -> None:
        """Add a remark that continues a receiver's name, unless it has been made."""
        if text not in self.notes.setdefault(name, []):
            self.notes[name].append(text)

    def flag(self, name: str, doubt: str) -> None:
        """Add the flags in a receiver's `doubt` to those that it has."""
        flags = [*self.doubts.get(name, ()), *filter(None, doubt.split(" and "))]
        self.doubts[name] = list(dict.fromkeys(flags))


class AfterDelivery:
    """Runs those steps with the receivers of `roster`, once."""

    def __init__(self, grid: Grid, roster: Roster[Hello], run: RunRecord, timeout: float) -> None:
        self._grid, self._roster, self._run, self._timeout = grid, roster, run, timeout
        self._config, self._outcome = run.for_nodes(), Outcome({})

    def finish(
        self,
        delivered: Mapping[str, ArrayRecord],
        sources: Mapping[str, ArrayRecord],
        suspects: Collection[str],
        dissimilar: Collection[str],
    ) -> Outcome:
        """Finish the `delivered` receivers.

        Earlier `sources` only vote, and `suspects` don't. The `dissimilar` targets are flagged
        unless they learn from labels.
        """
        run, hellos, outcome = self._run, self._roster.answers, self._outcome
        outcome.models, outcome.trained_on = dict(delivered), self._trained_on(delivered)
        for name, text in (
            run.time_alignment.corrected | run.time_alignment.unsynchronised | key_problems(hellos)
        ).items():
            outcome.note(name, text)
        targets = delivered.keys() - set(run.plan.sources)
        neighbours = {
            name: [peer for peer in room if peer != name]
            for room in neighbourhoods(hellos, run.time_alignment)
            for name in targets.intersection(room)
        }
        learners = [name for name in delivered if run.is_taught(name)]
        votes: dict[str, Encrypted] = {}
        if run.settings.switched_on("neighbours"):
            models = {**sources, **delivered}
            teachers = {n: models[n] for n in run.plan.sources if n in models and n not in suspects}
            votes = self._votes_to_learn_from(
                {n: neighbours.get(n, []) for n in learners}, teachers
            )
        elif any(hello.is_deployed for hello in hellos.values()):
            neighbours = {}  # predictions leave a deployed receiver only if neighbours may learn
        outcome.doubts = {name: [DISSIMILAR] for name in dissimilar}
        self._teach(learners, votes)
        self._review(neighbours, {**sources, **outcome.models})
        return outcome

    def _trained_on(self, names: Iterable[str]) -> frozenset[int]:
        """Collect the IDs of all captures trained on, since every model draws on the others."""
        capture_ids = self._ask(
            protocol.TRAINED_ON,
            {name: {} for name in names},
            lambda content: protocol.capture_ids_in(messages.only_arrays(content)),
        )
        return frozenset(self._run.trained_on).union(*capture_ids.values())

    def _votes_to_learn_from(
        self, neighbours: Mapping[str, list[str]], teachers: Mapping[str, ArrayRecord]
    ) -> dict[str, Encrypted]:
        """Tell the sources which movements their targets have, and collect the predictions."""
        teachers_of = {t: [n for n in peers if n in teachers] for t, peers in neighbours.items()}
        for name, its_teachers in teachers_of.items():
            has_source_nearby = set(neighbours[name]) & set(self._run.plan.sources)
            if not its_teachers and (has_source_nearby or self._run.settings.neighbours):
                self._outcome.note(name, "has no labelled neighbour that it could learn from")
        asking = [name for name, its_teachers in teachers_of.items() if its_teachers]
        wanted = self._ask(
            protocol.MOVEMENTS, {name: {} for name in asking}, _encrypted_in, "asked no neighbour"
        )
        pupils: dict[str, list[str]] = {}
        for name in wanted:
            for teacher in teachers_of[name]:
                pupils.setdefault(teacher, []).append(name)
        requests = {
            name: {"arrays": teachers[name], **_relayed(each)}
            for name, each in _gathered(pupils, wanted).items()
        }
        votes = self._ask(protocol.VOTE, requests, _encrypted_in, "taught no neighbour")
        return _gathered({name: teachers_of[name] for name in wanted}, votes)

    def _teach(self, learners: list[str], votes: Mapping[str, Encrypted]) -> None:
        settings, outcome = self._run.settings, self._outcome
        if not (settings.switched_on("adapt") or settings.switched_on("target-labels")):
            learners = [name for name in learners if name in votes]
        if not learners:
            return
        layout = ArrayLayout.of(outcome.models[learners[0]])

        def tuning_in(content: RecordDict) -> tuple[ArrayRecord, Learned]:
            model = layout.restore(layout.flatten(messages.only_arrays(content)))
            return model, Learned.parse(content.config_records.get("learned", ConfigRecord()))

        requests = {n: {"arrays": outcome.models[n], **_relayed(votes.get(n))} for n in learners}
        for name in requests.keys() & outcome.doubts.keys():
            requests[name][DISSIMILAR] = ConfigRecord()
        tunings = self._ask(protocol.LEARN, requests, tuning_in, "keeps its zero-shot model")
        for name, (model, learned) in tunings.items():
            outcome.models[name] = model
            if learned.unlabelled_doubt is None:
                outcome.doubts.pop(name, None)
            else:  # adapting makes a model confident, whether or not it is right
                outcome.flag(name, learned.unlabelled_doubt)
            if learned.teachers:
                outcome.teachers[name] = learned.teachers
            for note in learned.notes:
                outcome.note(name, note)

    def _review(
        self, neighbours: Mapping[str, list[str]], models: Mapping[str, ArrayRecord]
    ) -> None:
        """Have each receiver score its model, and each labelled target its room's answer too."""
        outcome, hellos = self._outcome, self._roster.answers
        tested = {name: peers for name, peers in neighbours.items() if hellos[name].classes}
        voters = {peer for peers in tested.values() for peer in peers if peer in models}
        ballots = self._ask(
            protocol.VOTE,
            {n: {"arrays": models[n]} for n in voters},
            _encrypted_in,
            "cast no votes",
        )
        votes = _gathered(tested, ballots)
        capture_ids = protocol.capture_ids_record(outcome.trained_on)
        requests = {
            name: {"arrays": model, "capture-ids": capture_ids, **_relayed(votes.get(name))}
            for name, model in outcome.models.items()
        }
        outcome.reviews = self._ask(protocol.REVIEW, requests, _review_in, "gave no report")
        for name, review in outcome.reviews.items():
            outcome.flag(name, review.doubt)
            for note in review.notes:
                outcome.note(name, note)

    def _ask(
        self,
        action: str,
        requests: Mapping[str, Records],
        parse: Callable[[RecordDict], Parsed],
        consequence: str = "",
    ) -> dict[str, Parsed]:
        """Return the good answers. A receiver that fails gets a note with the `consequence`."""
        answers, problems = self._roster.query(
            self._grid, self._timeout, action, requests, self._config, parse
        )
        for name, cause in problems.items() if consequence else ():
            self._outcome.note(name, f"{consequence}: it {cause}")
        return answers


def _gathered(
    senders_of: Mapping[str, list[str]], sent: Mapping[str, Encrypted]
) -> dict[str, Encrypted]:
    """Collect for each receiver what its senders encrypted. Those who get nothing are left out."""
    gathered = {
        name: {peer: sent[peer].by_receiver.get(peer, "") for peer in senders if peer in sent}
        for name, senders in senders_of.items()
    }
    return {name: Encrypted(by_receiver=texts) for name, texts in gathered.items() if texts}


def _relayed(encrypted: Encrypted | None) -> Records:
    return {"neighbours": encrypted.record()} if encrypted else {}


def _encrypted_in(content: RecordDict) -> Encrypted:
    return Encrypted.parse(content.config_records.get("neighbours", ConfigRecord()))


def _review_in(content: RecordDict) -> Review:
    return Review.parse(content.config_records.get("review", ConfigRecord()))
