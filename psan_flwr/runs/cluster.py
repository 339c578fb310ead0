"""Running a study's trainings on a Ray cluster."""

import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from psan_flwr.code_digest import code_identity
from psan_flwr.errors import FederationError, SettingsError
from psan_flwr.runs.local_flower import SHOW_GPUS
from psan_flwr.runs.training_task import Done, Work


def run_on_ray(
    work: Sequence[Work], workers: int | None, address: str | None
) -> Iterator[tuple[int, Done]]:
    """Yield each piece's place and outcome as it ends, with at most `workers` under way."""

    # Nested, so that Ray sends its code: a worker's own copy of ours may be missing or different.
    def if_same_code(expected: str, *arguments: Any) -> Done | str:
        try:
            from psan_flwr.code_digest import code_identity as theirs
            from psan_flwr.runs import training_task
        except ImportError as error:
            return f"an older one or none ({error})"
        found = theirs()
        return (
            training_task.train_and_serve(training_task.Work(*arguments))
            if found == expected
            else found
        )

    ours, queue = code_identity(), enumerate(work)
    with _connected(address):
        task = ray.remote(if_same_code)
        running = {task.remote(ours, *each): place for place, each in islice(queue, workers)}
        while running:
            try:
                (ready,), _ = ray.wait(list(running))
                outcome = ray.get(ready)
            except RayTaskError as error:
                raise error.cause from error
            except (RayError, ConnectionError) as error:
                raise FederationError(
                    f"A Ray worker was lost ({str(error).splitlines()[0]}). Finished runs are "
                    "kept, and the same command continues from them."
                ) from error
            if isinstance(outcome, str):
                raise FederationError(
                    f"This is psan-flwr {ours}, but a worker has {outcome}. Install the same on "
                    "every machine."
                )
            yield running.pop(ready), outcome
            running |= {task.remote(ours, *each): place for place, each in islice(queue, 1)}


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if ray.is_initialized():  # by the caller, whose Ray it stays
        yield
        return
    if str(address).startswith(("http://", "https://")):
        raise SettingsError(
            f"{address} is a Ray dashboard's address. A study needs the head's HOST:6379, or "
            "ray://HOST:10001, in --address or RAY_ADDRESS."
        )
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, runtime_env={"env_vars": SHOW_GPUS})
    except (OSError, ValueError, RuntimeError, ImportError, RayError) as error:
        raise SettingsError(f"The Ray cluster at {address} can't be joined: {error}") from error
    try:
        with suppress(ValueError):  # only the main thread has handlers
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would skip our clean-up
        yield
    finally:
        ray.shutdown()
