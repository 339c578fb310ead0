"""The part of Flower's Grid that our own grids leave out."""

from collections.abc import Iterable
from typing import NoReturn

from flwr.app import Message
from flwr.serverapp import Grid


class PartialGrid(Grid):
    """A grid that only lists nodes, and pushes and pulls messages."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """Push, and pull once."""
        return self.pull_messages(self.push_messages(messages))

    def _unsupported(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("This grid has no SuperLink, and so no Run.")

    set_run = create_message = _unsupported
    run = property(_unsupported)
