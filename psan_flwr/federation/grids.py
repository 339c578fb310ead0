"""Base classes for our own Flower grids."""

from collections.abc import Iterable
from typing import NoReturn

from flwr.app import Message
from flwr.proto.node_pb2 import NodeInfo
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


class WrappingGrid(PartialGrid):
    """Passes all on to another grid."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def get_node_ids(self) -> Iterable[int]:
        """List the nodes."""
        return self._grid.get_node_ids()

    def get_nodes(self) -> Iterable[NodeInfo]:
        """List the nodes with their registered names."""
        return self._grid.get_nodes()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """Send."""
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Collect the replies to these messages."""
        return self._grid.pull_messages(message_ids)
