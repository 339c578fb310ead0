"""Sending messages and collecting their replies within a time limit."""

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from psan_flwr.federation.messages import BadReplyError, Parsed

Key = TypeVar("Key")

OFFLINE = "is offline"

_PATIENCE = 1.0  # seconds: no deployed node replies sooner, and no sound pull takes longer
_MOST_PULLS = 32  # in one poll
_EXPIRED = (ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE)


def exchange(grid: Grid, messages: Iterable[Message], timeout: float) -> list[Message]:
    """Send messages and collect the replies that come within `timeout` seconds.

    Flower's own `send_and_receive` sleeps 0.1 s between polls in simulation and 3 s in
    deployment. Here the pause is a small share of the time already waited.
    """
    messages = list(messages)
    waiting = {sent for sent in grid.push_messages(messages) if sent} if messages else set()
    replies: list[Message] = []
    blocked: dict[Future[list[Message]], list[str]] = {}
    start, waited = time.monotonic(), 0.0
    while waiting:
        if waited < _PATIENCE:
            arrived = list(grid.pull_messages(sorted(waiting)))
        else:
            arrived, blocked = _pull_apart(grid, waiting, blocked)
        replies += [_with_true_time(r, min(time.monotonic() - start, timeout)) for r in arrived]
        waiting -= {reply.metadata.reply_to_message_id for reply in arrived}
        waited = time.monotonic() - start
        if not waiting or waited > timeout:
            break
        time.sleep(min(max(waited / 10, 0.005), 1.0))
    return replies


def _with_true_time(reply: Message, waited: float) -> Message:
    """Flower gives up on a half-sent reply after three minutes, whatever the timeout."""
    if reply.has_error() and reply.error.code in _EXPIRED:
        reply.error = Error(reply.error.code, lateness(round(waited, 1)))
    return reply


def _pull_apart(
    grid: Grid, waiting: set[str], blocked: Mapping[Future[list[Message]], list[str]]
) -> tuple[list[Message], dict[Future[list[Message]], list[str]]]:
    """Pull replies in separate calls. Return those that came, and the calls that are still blocked.

    A node that dies while uploading blocks the pull of its reply for minutes, during which the
    other nodes' replies would expire.
    """
    pulls = dict(blocked)
    free = sorted(waiting.difference(*blocked.values()))
    for first in range(min(len(free), _MOST_PULLS)):
        pull: Future[list[Message]] = Future()
        pulls[pull] = free[first::_MOST_PULLS]
        # Not an executor, whose threads would keep the process from ending.
        Thread(target=_pull_into, args=(pull, grid, pulls[pull]), daemon=True).start()
        wait([pull], _PATIENCE)
    done = {pull for pull in pulls if pull.done()}
    arrived = [reply for pull in done for reply in pull.result()]
    return arrived, {pull: ids for pull, ids in pulls.items() if pull not in done}


def _pull_into(pull: Future[list[Message]], grid: Grid, ids: list[str]) -> None:
    try:
        pull.set_result(list(grid.pull_messages(ids)))
    except Exception as error:
        pull.set_exception(error)


def ask(
    grid: Grid, sent: Mapping[Key, Message], timeout: float, parse: Callable[[RecordDict], Parsed]
) -> tuple[dict[Key, Parsed], dict[Key, str]]:
    """Send messages. Return the valid answers and the errors, in the order of `sent`.

    Replies are matched by message id: they come in any order, and an error may come from the
    SuperLink instead of the node.
    """
    by_id = {r.metadata.reply_to_message_id: r for r in exchange(grid, sent.values(), timeout)}
    replies = {key: by_id.get(message.metadata.message_id) for key, message in sent.items()}
    return read_replies(replies, timeout, parse)


def read_replies(
    replies: Mapping[Key, Message | None], timeout: float, parse: Callable[[RecordDict], Parsed]
) -> tuple[dict[Key, Parsed], dict[Key, str]]:
    """Separate replies into valid answers and errors. None stands for no reply."""
    answers, problems = {}, {}
    for key, reply in replies.items():
        if reply is None:
            problems[key] = lateness(timeout)
        elif reply.has_error() and reply.error.code in _EXPIRED:
            problems[key] = str(reply.error.reason)
        elif reply.has_error() and reply.error.code == ErrorCode.NODE_UNAVAILABLE:
            problems[key] = OFFLINE
        elif reply.has_error():
            problems[key] = _explain(reply.error.reason or f"error {reply.error.code}")
        else:
            try:
                answers[key] = parse(reply.content)
            except BadReplyError as error:
                problems[key] = str(error)
    return answers, problems


def lateness(timeout: float) -> str:
    """Describe a client whose reply never came whole."""
    return f"did not reply within {timeout:g} s"


def is_absence(cause: str) -> bool:
    """Return whether a client failed by being away, and so may do better when it is back."""
    return cause == OFFLINE or cause.startswith("did not reply")


def is_missing_handler(reason: str) -> bool:
    """Return whether an error is Flower's for a query that a ClientApp doesn't know."""
    return "No query function registered" in reason


def _explain(reason: str) -> str:
    if is_missing_handler(reason):
        return "has no pSAN query handler; call psan_flwr.add_handlers on its ClientApp"
    # A simulation's reason is a whole traceback, which ends with the cause.
    cause = reason.rpartition("occurred. Message: ")[2].strip().removesuffix("'>")
    return f"failed: {cause[-500:]}"
