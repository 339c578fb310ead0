"""The package's logger. Unless a program configures logging, its warnings go to stderr."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG = logging.getLogger("psan_flwr")
FLOWER_LOG = logging.getLogger("flwr")
"""Where the strategy and the server report, as Flower's own strategies do."""


@contextmanager
def filtered(keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Temporarily filter our log records, without changing levels or handlers."""
    for logger in (LOG, FLOWER_LOG):
        logger.addFilter(keep)
    try:
        yield
    finally:
        for logger in (LOG, FLOWER_LOG):
            logger.removeFilter(keep)


class WarnOnce:
    """Warns of each topic the first time that it comes up."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._topics: set[str] = set()

    def warn(self, message: str, topic: str | None = None) -> None:
        """Log `message` unless its topic was logged before. The default topic is its letters."""
        topic = topic or "".join(filter(str.isalpha, message))
        if topic not in self._topics:
            self._topics.add(topic)
            LOG.warning("%s%s", self._prefix, message)

    def forget(self, topic: str) -> bool:
        """Allow a topic to be reported again. Return whether it had been reported."""
        was_said = topic in self._topics
        self._topics.discard(topic)
        return was_said
