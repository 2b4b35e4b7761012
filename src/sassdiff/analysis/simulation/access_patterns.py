"""Models coalescing and bank conflicts: counts the sectors, cache lines and wavefronts that an access needs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sassdiff.analysis.machine_model import LINE_BYTES, SECTOR_BYTES
from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.sass.integer_semantics import Number

Addresses = NDArray[np.int64]
LaneMask = NDArray[np.bool_]
INACTIVE = -1
_BANK_BYTES = 4


class AccessPattern(NamedTuple):
    """The counts for one access, summed over the warps of a thread block."""

    request_count: int  # The warps that have an active thread.
    thread_count: int
    address_count: int  # The distinct addresses of each warp.
    sector_count: int
    line_count: int
    wavefront_count: int
    ideal_wavefront_count: int
    stride: int  # The distance in bytes between the first two active threads.
    # The other fields are for the entire block. Sectors are numbered from the cache line of its lowest address.
    block_sectors: tuple[int, ...]
    block_address_count: int
    contiguous_range_count: int  # The runs of adjacent sectors.


def compute_access_pattern(
    addresses: Number, lanes: LaneMask, size: int, is_matrix: bool = False
) -> tuple[int, AccessPattern]:
    """Return the address of the first cache line, and the pattern relative to it, for `size` bytes per thread.

    Few relative patterns are distinct, so they are cached. With `is_matrix`, each group of eight threads addresses the
    rows of one matrix, which is read separately.
    """
    if isinstance(addresses, int):
        return addresses // LINE_BYTES * LINE_BYTES, _compute_relative_pattern(
            addresses % LINE_BYTES, lanes.tobytes(), size, is_matrix
        )
    start = int(addresses.min()) // LINE_BYTES * LINE_BYTES
    return start, _compute_relative_pattern((addresses - start).tobytes(), lanes.tobytes(), size, is_matrix)


@lru_cache(maxsize=1 << 11)
def _compute_relative_pattern(
    packed_addresses: bytes | int, packed_lanes: bytes, size: int, is_matrix: bool
) -> AccessPattern:
    addresses = packed_addresses if isinstance(packed_addresses, int) else np.frombuffer(packed_addresses, np.int64)
    warp_addresses = np.where(np.frombuffer(packed_lanes, np.bool_), addresses, INACTIVE).reshape(-1, WARP_SIZE)
    sorted_addresses = np.sort(warp_addresses)
    active_addresses = warp_addresses[warp_addresses != INACTIVE].tolist()
    sectors = {address // SECTOR_BYTES for address in active_addresses}
    wavefront_count, ideal_wavefront_count = _count_wavefronts(warp_addresses, max(size, _BANK_BYTES), is_matrix)
    return AccessPattern(
        request_count=int((sorted_addresses[:, -1] != INACTIVE).sum()),
        thread_count=len(active_addresses),
        address_count=int(_mark_distinct_values(sorted_addresses).sum()),
        sector_count=int(_mark_distinct_values(sorted_addresses // SECTOR_BYTES).sum()),
        line_count=int(_mark_distinct_values(sorted_addresses // LINE_BYTES).sum()),
        wavefront_count=wavefront_count,
        ideal_wavefront_count=ideal_wavefront_count,
        stride=abs(active_addresses[1] - active_addresses[0]) if len(active_addresses) > 1 else 0,
        block_sectors=tuple(sorted(sectors)),
        block_address_count=len(set(active_addresses)),
        contiguous_range_count=sum(sector - 1 not in sectors for sector in sectors),
    )


def _mark_distinct_values(sorted_rows: Addresses) -> LaneMask:
    """Return a mask of the first occurrence of each active value in each of `sorted_rows`."""
    mask: LaneMask = sorted_rows != INACTIVE
    mask[:, 1:] &= sorted_rows[:, 1:] != sorted_rows[:, :-1]
    return mask


def _count_wavefronts(warp_addresses: Addresses, size: int, is_matrix: bool) -> tuple[int, int]:
    """Return the actual and the ideal number of wavefronts, for `size` bytes per thread. Bank conflicts add some.

    A wavefront serves as many threads as fill the banks, and twice as many if pairs of lanes share their addresses.
    """
    bank_count = max(1, LINE_BYTES // size)
    group_size = min(WARP_SIZE, 2 * bank_count) if not is_matrix and _has_paired_lanes(warp_addresses) else bank_count
    groups = np.sort((warp_addresses // size).reshape(-1, group_size))
    bank_indices = np.arange(len(groups))[:, None] * bank_count + groups % bank_count
    counts = np.bincount(bank_indices[_mark_distinct_values(groups)], minlength=len(groups) * bank_count).reshape(
        -1, bank_count
    )
    return int(counts.max(1).sum()), int(counts.any(1).sum())


def _has_paired_lanes(warp_addresses: Addresses) -> bool:
    """Return whether every active lane has the same address as lane `i ^ 1`, or every one as lane `i ^ 2`."""
    permutations = (warp_addresses[:, np.arange(WARP_SIZE) ^ distance] for distance in (1, 2))
    return any(
        ((warp_addresses == permuted) | (warp_addresses == INACTIVE) | (permuted == INACTIVE)).all()
        for permuted in permutations
    )


class ActiveCounts(NamedTuple):
    warp_count: int
    thread_count: int


def count_active_threads(lanes: LaneMask) -> ActiveCounts:
    return _count_packed_lanes(lanes.tobytes())


@lru_cache(maxsize=1 << 10)
def _count_packed_lanes(packed_lanes: bytes) -> ActiveCounts:
    warps = np.frombuffer(packed_lanes, np.bool_).reshape(-1, WARP_SIZE)
    return ActiveCounts(int(warps.any(1).sum()), int(warps.sum()))
