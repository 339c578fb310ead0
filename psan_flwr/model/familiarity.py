"""Whether a movement is like those that a model was taught from."""

import numpy as np

from psan_flwr.csi.capture import Real

_FEWEST = 12  # captures to judge by
_LONELIEST = 0.1  # the share of the seen captures that set the limit
_ALWAYS_NEAR = 0.6  # of the median distance, however alike the repetitions were
_SLACK = 8  # over the count of seen captures: few of them cover less of a gesture's variety


def is_familiar(embedding: Real, seen: Real, strength_discount: float = 0.0) -> bool:
    """Tell whether `embedding` (d,) lies about as near to one of `seen` (n, d) as they all do."""
    if len(seen) < _FEWEST:
        return True
    embedding, seen = (
        each / (np.linalg.norm(each, axis=-1, keepdims=True) + 1e-30) ** strength_discount
        for each in (embedding, seen)
    )
    energies = (seen**2).sum(axis=1)
    squared = energies[:, None] + energies - 2 * seen @ seen.T
    distances = np.sqrt(squared.clip(min=0))
    least = _ALWAYS_NEAR * float(np.median(distances))
    np.fill_diagonal(distances, np.inf)
    usual = float(np.quantile(distances.min(axis=1), 1 - _LONELIEST))
    limit = max((1 + _SLACK / len(seen)) * usual, least)
    return bool(np.linalg.norm(seen - embedding, axis=1).min() <= limit)
