"""`psan validate`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from itertools import combinations, pairwise

import numpy as np

from psan_flwr.cli.command import DATA_DIR, JSON, SEED, USER_CODE, argument, as_path, command
from psan_flwr.cli.tables import print_confusion, print_trade_off
from psan_flwr.recipes.registry import DEFAULT_RECIPE, open_recipe
from psan_flwr.recipes.still_room import is_leak
from psan_flwr.teaching.material import Material, read_material
from psan_flwr.teaching.validation import Validation
from psan_flwr.teaching.validation import validate as cross_validate
from psan_flwr.trained.loading import load_model

_CONFUSED = 0.15  # of two classes' captures, that are taken for each other
_GOOD = 0.85
_FEW = 8  # tested captures of a class
_SAME_SITTING = 600  # seconds between two sessions
_NAMED = 10  # suspects


@command(
    DATA_DIR,
    argument("--model", "start from this model (default: make first models)", type=as_path),
    argument("--receiver", "use this receiver's rows"),
    argument(
        "--wake",
        "estimate for this wake gesture (default: the mean over all gestures)",
        default="",
        metavar="GESTURE",
    ),
    SEED,
    JSON,
    *USER_CODE,
    example="psan validate recordings --wake wave",
)
def validate(options: Namespace) -> None:
    """Cross-validate teaching at one receiver, and list the labels that look wrong."""
    model = load_model(options.model, options.network, options.recipe) if options.model else None
    recipe = model.recipe if model else open_recipe(options.recipe or DEFAULT_RECIPE)
    material = read_material(options.data, options.receiver, model, recipe, options.seed)
    result = cross_validate(model, material, options.network, options.seed, options.wake)
    advice = [*_cautions(result, material), *_next_steps(result)]
    if options.json:
        facts = asdict(result)
        print(json.dumps(facts.pop("score") | facts | {"advice": advice}))
        return
    low, high = result.interval
    how = (
        "in a session that it was not taught" if result.split == "session" else "within one session"
    )
    print(
        f"A model of {result.receiver} is right on {result.score.accuracy:.0%} of "
        f"{result.score.count} "
        f"captures {how} (95% interval: {low:.0%} to {high:.0%})."
    )
    if result.split == "session":
        print(*(f"  {name}: {accuracy:.0%}" for name, accuracy in result.by_fold.items()), sep="\n")
    print()
    print_confusion(result.classes, result.score.confusion)
    print_trade_off(result.trade)
    if result.suspects:
        print(f"\nLabels that look wrong ({len(result.suspects)}):")
    for each in result.suspects[:_NAMED]:
        print(f"  {each.capture} is labelled {each.label}, and looks like {each.guess}")
    print("", *advice, sep="\n")


def _cautions(result: Validation, material: Material) -> Iterator[str]:
    if result.refused:
        name, cause = next(iter(material.refused.items()))
        yield (
            f"{result.refused} captures are unusable and count as wrong, as {name} {cause}. "
            f"{cause.advice}."
        )
    if result.split != "session":
        yield "With only one session, this figure is optimistic. Record another some hours later."
    timed = sorted((r.time, r.session) for r, _ in material.labelled.captures if r.time is not None)
    pauses = [after - before for (before, one), (after, other) in pairwise(timed) if one != other]
    if result.split == "session" and pauses and max(pauses) < _SAME_SITTING:
        yield (
            "The sessions are only minutes apart, so this figure is optimistic. Record another "
            "session some hours later."
        )
    if is_leak(result.still_room, len(result.classes)):
        yield (
            "The still room gives the labels away: the static channel alone predicts "
            f"{result.still_room:.0%} of them. "
            "Record the classes in turn, and not in blocks."
        )
    if result.untested:
        yield f"Not tested, for lack of captures on both sides: {', '.join(result.untested)}."


def _next_steps(result: Validation) -> Iterator[str]:
    counts = np.array(result.score.confusion)
    totals = counts.sum(axis=1)
    shares = {
        (result.classes[a], result.classes[b]): (counts[a, b] + counts[b, a])
        / max(1, totals[a] + totals[b])
        for a, b in combinations(range(len(counts)), 2)
    }
    for first, second in sorted(shares, key=shares.__getitem__, reverse=True)[:3]:
        if (share := shares[first, second]) >= _CONFUSED:
            yield (
                f"{first} and {second} are confused in {share:.0%} of their captures. Make them "
                "differ more in rhythm or size, or drop one."
            )
    if result.suspects:
        yield "Look at those captures with `psan inspect --plot`, and fix them with `psan label`."
    if few := [
        name for name, total in zip(result.classes, totals, strict=True) if 0 < total < _FEW
    ]:
        yield f"Record more of {', '.join(few)}: each needs {_FEW} captures for a fair estimate."
    if result.refused > (1 - _GOOD) * result.score.count:
        yield "Fix the cause of the unusable captures, and record them again before you teach."
    elif result.score.accuracy < _GOOD:
        yield (
            "Expect wrong events. Run `psan check`, gesture nearer the link, or use fewer classes."
        )
    elif result.split == "session":
        yield "Next, run `psan teach` on all the captures, and listen."
