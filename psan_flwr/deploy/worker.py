"""The process in which a node runs the server's app. It lasts a run, and imports once."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import Timer

from flwr.app import Message

from psan_flwr.deploy import flower_internals
from psan_flwr.log import FLOWER_LOG

_LAST_MOMENTS = 5.0  # seconds from closing its pipe, in which a dying process sets its status


class Worker:
    """Answers the messages of one run. It starts when it is needed."""

    def __init__(self, run_id: int, bundle: bytes, context: bytes) -> None:
        self.run_id, self._bundle, self._context = run_id, bundle, context
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def answer(self, message: Message) -> Message:
        """Return the app's reply, or an error if its process dies or outlasts the message."""
        is_new = self._running is None
        process, pipe = self._running = self._running or _started()
        watchdog = Timer(message.metadata.ttl, process.kill)
        watchdog.daemon, began = True, time.monotonic()
        watchdog.start()
        try:
            if is_new:
                pipe.send_bytes(self._bundle)
            pipe.send_bytes(self._context)
            pipe.send_bytes(flower_internals.packed(message))
            self._context = pipe.recv_bytes()
            return flower_internals.unpacked(pipe.recv_bytes())
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_LAST_MOMENTS)
            self.rest()
            cause = f"its process died, with exit status {process.returncode}"
            if time.monotonic() - began >= message.metadata.ttl:
                cause = f"its app did not answer within {message.metadata.ttl:g} s, and was ended"
            elif process.returncode == -signal.SIGKILL:
                cause = "its process was killed, perhaps for lack of memory"
            FLOWER_LOG.warning("No answer to %s: %s", message.metadata.message_type, cause)
            return flower_internals.failure(message, cause)
        finally:
            watchdog.cancel()

    def rest(self) -> None:
        """End the process, which frees its memory. The app's `context.state` stays."""
        if self._running:
            (process, pipe), self._running = self._running, None
            pipe.close()
            process.kill()
            process.wait()


def _started() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        # -P: the script's neighbours must not hide libraries of the same name.
        command = [sys.executable, "-P", flower_internals.__file__, str(theirs.fileno())]
        return subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours
