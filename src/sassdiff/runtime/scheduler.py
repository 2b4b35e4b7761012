"""Provides one worker pool for all units of both sides, sized to the machine or the container."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.runtime.processes import kill_child_processes

COMPILER_MEMORY_BYTES = 1536 << 20
CLUSTER_TIMEOUT_SECONDS = 20.0


def compute_worker_count(requested_count: int | None, filesystem_root: Path = Path("/")) -> int:
    """Return `requested_count`, or else the usable core count, limited to how many compilers fit in memory."""

    def read_cgroup_values(*paths: str) -> list[int]:
        with suppress(OSError, ValueError):
            return [
                int(token) for path in paths for token in (filesystem_root / "sys/fs/cgroup" / path).read_text().split()
            ]
        return []

    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = read_cgroup_values("cpu.max") or read_cgroup_values("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        core_count = min(core_count, math.ceil(quota[0] / quota[1]))
    memory_limits = read_cgroup_values("memory.max") + read_cgroup_values("memory/memory.limit_in_bytes")
    with suppress(OSError, IndexError):
        memory_limits.append(
            int((filesystem_root / "proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10
        )
    return max(1, min([requested_count or core_count, *(limit // COMPILER_MEMORY_BYTES for limit in memory_limits)]))


class Scheduler:
    """Coordinates the units on threads that only wait, and submits the computation to an executor."""

    def __init__(self, worker_count: int, local_executor: Executor) -> None:
        self.worker_count = worker_count
        self._local_executor = local_executor
        self._cluster_executor: Executor | None = None
        self._count_cluster_threads: Callable[[], int] = lambda: 0
        self._is_interrupted = False

    def run_locally[R](self, task: Callable[[], R]) -> R:
        """Run `task`, which needs this machine's files, on a local worker, and return its result."""
        return self._local_executor.submit(task).result()

    def run_on_any_worker[R](self, task: Callable[[], R]) -> R:
        """Run the self-contained, picklable `task`, on the cluster if there is one, and return its result."""
        if self._cluster_executor is None:
            return self.run_locally(task)
        future = self._cluster_executor.submit(task)
        worker_last_seen = time.monotonic()
        while not wait([future], timeout=1).done:
            if self._is_interrupted:
                future.cancel()
                raise KeyboardInterrupt
            if self._count_cluster_threads():
                worker_last_seen = time.monotonic()
            elif time.monotonic() - worker_last_seen > CLUSTER_TIMEOUT_SECONDS:
                raise SassdiffError("The Dask cluster has no workers. Start some, or omit --scheduler.")
        try:
            return future.result()
        except SassdiffError:
            raise
        except Exception as error:
            raise SassdiffError(
                f"The Dask cluster could not run a job: {error!r}. Check that its workers have this sassdiff."
            ) from error

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        # There are two threads per worker, so that no core is idle while a thread waits for a duplicate job.
        with ThreadPoolExecutor(2 * max(self.worker_count, self._count_cluster_threads())) as pool:
            try:
                return list(pool.map(function, items))
            except BuildError:
                raise  # A BuildError fails only one target, and the run continues.
            except BaseException:
                self._is_interrupted = True
                kill_child_processes()
                pool.shutdown(cancel_futures=True)
                raise

    def run_concurrently(self, tasks: Iterable[Callable[[], Any]]) -> list[Any]:
        return self.map(lambda task: task(), tasks)

    def run_pair_concurrently[T, R](self, first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
        first_result, second_result = self.run_concurrently([first, second])
        return first_result, second_result

    @contextmanager
    def run_in_background(self, task: Callable[[], object]) -> Iterator[None]:
        """Run `task` concurrently with the `with` block.

        An error in the block does not interrupt the scheduler, so the run can continue, as `sassdiff log` does.
        """
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(task)
            try:
                yield
                future.result()
            except KeyboardInterrupt:
                self._is_interrupted = True
                kill_child_processes()
                raise

    def connect_to_cluster(self, address: str, exit_stack: ExitStack) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise SassdiffError("--scheduler needs Dask. Run: pip install 'sassdiff[dask]'") from error
        try:
            client = Client(address, timeout=CLUSTER_TIMEOUT_SECONDS / 4, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SassdiffError(f"No Dask scheduler responds at {address}. Check the address.") from error
        exit_stack.callback(client.close)

        def count_threads() -> int:
            with suppress(OSError, RuntimeError, AttributeError):  # These mean that the Dask scheduler has exited.
                return int(sum(client.nthreads().values()))
            return 0

        self._cluster_executor, self._count_cluster_threads = client.get_executor(pure=False), count_threads


@contextmanager
def open_scheduler(requested_worker_count: int | None, address: str | None) -> Iterator[Scheduler]:
    worker_count = compute_worker_count(requested_worker_count)
    with ExitStack() as exit_stack:
        scheduler = Scheduler(worker_count, exit_stack.enter_context(ThreadPoolExecutor(worker_count)))
        if address:
            scheduler.connect_to_cluster(address, exit_stack)
        yield scheduler
