"""Which clients take part in a round."""

import numpy as np


def take_turns(names: list[str], fraction: float, fewest: int, turn: int, seed: int) -> list[str]:
    """Return a share of `names`, in a shuffled round-robin order as `turn` counts up.

    Independent draws could skip a source in every round after the warm-up, which would leave
    it, and the targets like it, without a model of their own.
    """
    count = min(max(int(len(names) * fraction), fewest), len(names)) if fraction else 0
    ring = np.random.default_rng(seed).permutation(len(names))
    places = ring.take(range(turn * count, (turn + 1) * count), mode="wrap")
    return [names[place] for place in sorted(places)]
