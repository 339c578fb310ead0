"""The process in which a node runs the server's app. It lasts a run, and imports once."""

import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from flwr.app import Message

from psan_flwr.deploy import flower_internals


class Worker:
    """Answers the messages of one run. It starts when it is needed."""

    def __init__(self, run_id: int, bundle: bytes, context: bytes) -> None:
        self.run_id, self._bundle, self._context = run_id, bundle, context
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def answer(self, message: Message) -> Message:
        """Give the app's reply, or an error if its process dies."""
        try:
            pipe = self._started()
            pipe.send_bytes(self._context)
            pipe.send_bytes(flower_internals.packed(message))
            self._context = pipe.recv_bytes()
            return flower_internals.unpacked(pipe.recv_bytes())
        except (EOFError, OSError):
            self.rest()
            return flower_internals.failure(message, "its process died, perhaps for lack of memory")

    def rest(self) -> None:
        """End the process and give its memory back. The app's `context.state` stays."""
        if self._running:
            (process, pipe), self._running = self._running, None
            pipe.close()
            process.kill()
            process.wait()

    def _started(self) -> Connection:
        if self._running is None:
            ours, theirs = Pipe()
            with theirs:
                # -P: the script's neighbours must not hide libraries of the same name.
                command = [sys.executable, "-P", flower_internals.__file__, str(theirs.fileno())]
                self._running = subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours
            ours.send_bytes(self._bundle)
        return self._running[1]
