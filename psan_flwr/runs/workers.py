"""Spreading a study's trainings over this machine's cores, or over a Ray cluster."""

import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from functools import partial

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from psan_flwr.errors import FederationError
from psan_flwr.runs.training_task import Done, Work, train_and_serve


def execute(
    work: Sequence[Work], workers: int | None, address: str | None
) -> Iterator[tuple[int, Done]]:
    """Yield each piece's place and outcome as it ends."""
    if work and (address or ("ray" in sys.modules and sys.modules["ray"].is_initialized())):
        from psan_flwr.runs.cluster import run_on_ray  # Ray is slow to import

        return run_on_ray(work, workers, address)
    workers = min(workers or cpu_count(), len(work))
    return _in_processes(work, workers) if workers > 1 else enumerate(map(train_and_serve, work))


def _in_processes(work: Sequence[Work], workers: int) -> Iterator[tuple[int, Done]]:
    # New processes, since ones kept from an earlier study would hold the user's earlier code.
    deaf = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for us to handle
    pool = ProcessPoolExecutor(workers, initializer=deaf, env={"OMP_NUM_THREADS": "1"})
    try:
        places = {pool.submit(train_and_serve, each): place for place, each in enumerate(work)}
        for future in as_completed(places):
            yield places.pop(future), future.result()
    except BrokenExecutor as error:
        raise FederationError(
            "A worker was lost, perhaps for lack of memory. Finished runs are kept, and the same "
            "command continues from them; --workers 1 needs the least."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
