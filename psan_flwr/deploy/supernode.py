"""A receiver's SuperNode.

It speaks Flower's protocol, and differs from `flower-supernode` in four ways:

- One process answers all of a run's messages, where Flower's imports PyTorch for each.
- It asks for messages often while they come, and seldom when idle.
- It repeats a call that meets a busy or absent server, where Flower's drops the reply.
- When it is turned away it says why, and waits to be let in.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

import httpx
from flwr.app import UserConfig

from psan_flwr.deploy.diagnosis import diagnose
from psan_flwr.deploy.flower_internals import Fleet, TransferError, status_of
from psan_flwr.deploy.keys import load_private_key
from psan_flwr.deploy.worker import Worker
from psan_flwr.log import FLOWER_LOG, WarnOnce

# All in seconds. Each poll costs the SuperLink some 10 ms, so many quick ones would slow a round.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0
_PAUSE_SHARE = 0.3  # of the time since the last message
_REST_AFTER = 300.0
_RESTING_PAUSE = 8.0  # between runs, so a run may begin that much later
_BEAT_EVERY = 10.0
_REFUSED_PAUSE = 15.0  # each refusal is a line in the SuperLink's log


class SuperNode:
    """Answers a SuperLink's messages with the app that it sends."""

    def __init__(
        self, server: str, authority: Path, key: Path, config: UserConfig, pulse: Path
    ) -> None:
        """`pulse` is a file that it touches whenever the server takes its heartbeat."""
        self._credentials, self._config, self._pulse = (server, authority, key), config, pulse
        private = load_private_key(key, ssh=True)
        self._fleet = Fleet(server, authority.read_bytes(), private, self._retry)
        self._warnings, self._is_in = WarnOnce("Waiting: "), Event()
        self._worker: Worker | None = None

    def run(self) -> None:
        """Go on until interrupted."""
        Thread(target=self._beat, daemon=True).start()
        try:
            while True:
                self._join()
                self._answer_messages()
        finally:
            self._rest()
            with closing(self._fleet), suppress(httpx.HTTPError):
                if self._is_in.is_set():
                    self._is_in.clear()
                    self._fleet.leave()

    def _join(self) -> None:
        self._is_in.clear()
        self._rest()
        while True:
            with suppress(httpx.HTTPError, ValueError):
                self._fleet.join()
                break
            finding = diagnose(*self._credentials)
            cause = "this key is still online, as it is for a minute after a crash"
            self._warnings.warn(f"{finding.topic}: {finding.cause}" if finding else cause)
            time.sleep(_LONGEST_PAUSE if finding and finding.may_pass else _REFUSED_PAUSE)
        self._warnings = WarnOnce("Waiting: ")
        self._is_in.set()
        FLOWER_LOG.info("Connected to %s", self._credentials[0])

    def _beat(self) -> None:
        warnings = WarnOnce()
        while self._is_in.wait():
            try:
                with suppress(httpx.HTTPError):
                    self._fleet.beat()
                    self._pulse.touch()
            except OSError as error:
                warnings.warn(
                    f"{self._pulse} can't be written ({error.strerror}), so health checks will fail"
                )
            time.sleep(_BEAT_EVERY)

    def _answer_messages(self) -> None:
        """Return when the server no longer knows this node."""
        last = time.monotonic()
        while True:
            try:
                if self._answer_next():
                    last = time.monotonic()
            except (httpx.HTTPStatusError, *TransferError) as error:
                if status_of(error) == httpx.codes.UNAUTHORIZED:
                    return
                has_ended = status_of(error) == httpx.codes.FORBIDDEN
                FLOWER_LOG.warning(
                    "Dropped a message: %s", "its run has ended" if has_ended else error
                )
            idle = time.monotonic() - last
            is_resting = self._worker is None or idle > _REST_AFTER
            if is_resting:
                self._rest()
            longest = _RESTING_PAUSE if is_resting else _LONGEST_PAUSE
            time.sleep(min(max(_PAUSE_SHARE * idle, _SHORTEST_PAUSE), longest))

    def _answer_next(self) -> bool:
        if (message := self._fleet.pull()) is None:
            return False
        run_id, began = message.metadata.run_id, time.monotonic()
        if self._worker is None or self._worker.run_id != run_id:
            self._rest()  # a new run may bring other code, and must see the data as it is now
            self._worker = Worker(run_id, *self._fleet.app_of(run_id, self._config))
        reply = self._worker.answer(message)
        self._fleet.push(reply, seconds := time.monotonic() - began)
        FLOWER_LOG.info("Answered %s in %.1f s", message.metadata.message_type, seconds)
        return True

    def _rest(self) -> None:
        if self._worker:
            self._worker.rest()

    def _retry(self, call: Callable[[Any], Any], request: object) -> Any:
        """Repeat a call while the server is away or busy."""
        pause = _SHORTEST_PAUSE
        while True:
            try:
                answer = call(request)
            except httpx.HTTPError as error:
                if httpx.codes.is_client_error(status := status_of(error) or 0):
                    raise
                cause = f"answers {status}" if status else f"can't be reached ({error})"
                self._warnings.warn(f"the server {cause}", "away")
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            else:
                if self._warnings.forget("away"):
                    FLOWER_LOG.info("The server is back")
                return answer
