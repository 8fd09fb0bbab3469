"""Where the work is done: in this process, in local ones, or on a Dask cluster."""

import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bayesconf.errors import InputError, WorkerLostError
from bayesconf.study.scenario import Job, Workbench
from bayesconf.study.snapshot import pack

Block = tuple[int, int]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Loky takes a worker's compiled kernels for a leak, and would restart it to compile them again.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
_bench = Workbench()


@dataclass(frozen=True)
class Pool:
    #: ``submit(scenario, count, block)``; see `Workbench.work`.
    submit: Callable[[int, int, Block | None], Future[Any]]
    #: How many tasks can run at once. A cluster may grow or shrink.
    size: Callable[[], int]
    #: How many tasks to have out for each of those, so that none waits for the next.
    depth: int = 2


def _serve() -> None:
    """Leave Ctrl-C to the parent process, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _work(packed: bytes, count: int, block: Block | None) -> Any:
    return _bench.work(pickle.loads(packed), count, block)


def _remote(executor: Any, jobs: Sequence[Job], size: Callable[[], int]) -> Pool:
    @lru_cache(maxsize=16)
    def packed(scenario: int) -> bytes:
        return pack(jobs[scenario], "A method, prior, loss or generator")

    packed(0)
    return Pool(lambda index, *task: executor.submit(_work, packed(index), *task), size)


def _here(jobs: Sequence[Job]) -> Pool:
    bench = Workbench()

    def submit(scenario: int, count: int, block: Block | None) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(bench.work(jobs[scenario], count, block))
        return future

    return Pool(submit, lambda: 1, depth=1)


def check_client(client: Any, workers: int) -> None:
    if client is not None and not hasattr(client, "get_executor"):
        raise InputError(
            f"client must be a dask.distributed.Client; got {type(client).__name__}. For a "
            "cluster, pass Client(cluster); for local processes, workers=."
        )
    if client is not None and workers != 1:
        raise InputError("Give workers= or client=, not both: a cluster has its own workers.")


@contextmanager
def open_pool(jobs: Sequence[Job], workers: int, client: Any) -> Iterator[Pool]:
    """Leaving the block, however that happens, stops whatever is still running."""
    if client is not None:
        executor = client.get_executor(pure=False)
        try:
            yield _remote(executor, jobs, lambda: max(len(client.nthreads()), 1))
        finally:
            executor.shutdown(wait=False)
    elif workers > 1:
        # Loky starts fresh interpreters, so JAX is never forked and a script needs no main guard.
        from loky import ProcessPoolExecutor

        executor = ProcessPoolExecutor(workers, initializer=_serve, env=_ONE_THREAD | _NO_RESTARTS)
        try:
            yield _remote(executor, jobs, lambda: workers)
        except BrokenExecutor as error:
            raise WorkerLostError(
                "A worker process died, perhaps for lack of memory. Use fewer workers or a "
                "smaller batch_size; with checkpoint=, the same call resumes."
            ) from error
        finally:
            executor.shutdown(kill_workers=True)
    else:
        yield _here(jobs)
