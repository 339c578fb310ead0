"""The package's logger. Unless a program configures logging, its warnings go to stderr."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG = logging.getLogger("psan_flwr")
FLOWER_LOG = logging.getLogger("flwr")
"""Where the strategy and the server report, as Flower's own strategies do."""


@contextmanager
def filtered(keep: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    """Let only some of our records through for a while, without touching levels or handlers."""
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
        """Say `message`, unless its topic has been said: by default, its words without figures."""
        topic = topic or "".join(filter(str.isalpha, message))
        if topic not in self._topics:
            self._topics.add(topic)
            LOG.warning("%s%s", self._prefix, message)

    def forget(self, topic: str) -> bool:
        """Let a trouble that has passed be said again. Tells whether it had been said."""
        was_said = topic in self._topics
        self._topics.discard(topic)
        return was_said
