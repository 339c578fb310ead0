"""What a source does with the arrays that it is sent in a round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from psan_flwr.csi.capture import Real
from psan_flwr.model.examples import Examples
from psan_flwr.model.network import Network
from psan_flwr.training.settings import Sgd

Outcome = tuple[Real, Real]
"""Each source's arrays (K, d) and its mean loss (K,)."""


@dataclass(frozen=True)
class Round:
    """One round at K sources."""

    network: Network
    examples: Sequence[Examples]
    sgd: Sgd
    train: Callable[[Real, Sgd, Real | None], Outcome]
    """Trains models (K, parameters). The last argument is where a proximal term pulls them."""

    def halves(self) -> tuple[Sgd, Sgd]:
        """Divide the epochs between two phases, so that a method with two gets no more steps."""
        first = (self.sgd.epochs + 1) // 2
        return replace(self.sgd, epochs=first), replace(
            self.sgd, epochs=max(1, self.sgd.epochs - first)
        )


class LocalUpdate:
    """Eq. 8: SGD from the model that was sent."""

    def initial(self, weights: Real) -> Real:
        """Give the first round's arrays. The model that is scored and delivered comes first."""
        return weights

    def averaged(self, network: Network) -> NDArray[np.bool_] | None:
        """Mark the part of the arrays that the server averages, if that is only a part."""
        return None

    def __call__(self, received: Real, local: Round) -> Outcome:
        """Give what the sources send back for the arrays (K, d) that they `received`."""
        return local.train(received, local.sgd, None)
