"""Fills the cache by comparing large architectures in worker processes, because comparison is CPU-bound Python."""

import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import Struct

from sassdiff.model.limits import GC_THRESHOLD
from sassdiff.pipeline.compare_arch import ArchRequest, compare_arch
from sassdiff.runtime.cache import Cache, compute_request_key
from sassdiff.runtime.processes import run_command
from sassdiff.runtime.scheduler import open_scheduler
from sassdiff.runtime.session import Session

MAX_PROCESSES = 2  # Each process can use 450 MiB.
_MIN_PARALLEL_BYTES = 200_000  # The size in the cache of an architecture's differing cubins.
_SIMILAR_SIZE_RATIO = 0.995
_POOL_BOOTSTRAP = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "import sassdiff.pipeline.parallel_comparison as module; module.run_process_pool()"
)


class _PoolInput(Struct, frozen=True):
    cache_directory: str
    process_count: int
    timeout: float
    requests: dict[str, ArchRequest]


def precompute_comparisons(session: Session, requests: dict[str, ArchRequest]) -> None:
    """Compute the large ones among `requests` in worker processes, and cache the results.

    A request that fails in a worker stays uncached, so the error is raised when the caller computes it.
    """
    cache = session.cache
    sizes = {arch: _count_differing_bytes(cache, request) for arch, request in requests.items()}
    large_archs = _sort_archs_for_scheduling(
        {arch: size for arch, size in sizes.items() if size >= _MIN_PARALLEL_BYTES}
    )
    pending = {
        arch: requests[arch]
        for arch in large_archs
        if not cache.get_compressed_size(compute_request_key(requests[arch]))
    }
    process_count = min(len(pending), session.scheduler.worker_count, MAX_PROCESSES)
    if process_count < 2:
        return
    # The pool runs in a child process. This process has threads, so it cannot fork, and the other start methods
    # would import the caller's `__main__` again.
    run_command(
        [sys.executable, "-P", "-c", _POOL_BOOTSTRAP, str(Path(__file__).parents[2])],
        stdin=msgspec.msgpack.encode(_PoolInput(str(cache.root), process_count, session.options.timeout, pending)),
        timeout=session.options.timeout * len(pending),
        check=False,
        description="Comparing",
    )
    cache.has_new_entries = True


def _sort_archs_for_scheduling(sizes: dict[str, int]) -> list[str]:
    """Return the architectures in descending order of `sizes`, with those of nearly a larger one's size last.

    Architectures of similar size usually have the same code, so the second reuses the cached analysis of the first.
    """
    archs = sorted(sizes, key=sizes.__getitem__, reverse=True)
    likely_duplicates = [
        arch for larger_arch, arch in pairwise(archs) if sizes[arch] > _SIMILAR_SIZE_RATIO * sizes[larger_arch]
    ]
    return [*(arch for arch in archs if arch not in likely_duplicates), *likely_duplicates]


def _count_differing_bytes(cache: Cache, request: ArchRequest) -> int:
    base_digests, head_digests = (
        {image.digest for build in side.values() for image in build.images} for side in (request.base, request.head)
    )
    return sum(map(cache.get_compressed_size, base_digests ^ head_digests))


def run_process_pool() -> None:
    """Read a `_PoolInput` from stdin, and compare its architectures in a pool of processes."""
    gc.set_threshold(GC_THRESHOLD)
    pool_input = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=_PoolInput)
    with ProcessPoolExecutor(pool_input.process_count, multiprocessing.get_context("fork")) as pool:
        for arch, request in pool_input.requests.items():
            # Pickling would change the cache key of `request`, because msgspec omits default values by identity.
            encoded_request = msgspec.msgpack.encode(request)
            pool.submit(_compare_into_cache, pool_input.cache_directory, pool_input.timeout, arch, encoded_request)


def _compare_into_cache(cache_directory: str, timeout: float, arch: str, encoded_request: bytes) -> None:
    request = msgspec.msgpack.decode(encoded_request, type=ArchRequest)
    with open_scheduler(1, None) as scheduler:
        compare_arch(Cache(Path(cache_directory)), scheduler, timeout, arch, request)
