"""Records the traffic of each simulated access, and how much of it the thread block has not accessed before."""

import math
from collections import defaultdict
from functools import cache

import numpy as np
from msgspec import Struct

from sassdiff.analysis.machine_model import SECTOR_BYTES
from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.analysis.simulation.access_patterns import AccessPattern, Addresses, LaneMask, compute_access_pattern
from sassdiff.analysis.simulation.values import ARGUMENTS, BLOCK_INDEX, DATA, DIVERGENT_DATA, Value, get_first_lane
from sassdiff.sass.integer_semantics import MASK_32
from sassdiff.sass.opcodes import MemoryOperation, MemorySpace

_MAX_CACHED_TABLE_BYTES = 192 << 10
_MATRIX_ROW_BYTES = 16
_MATRIX_ROWS_PER_BYTE = 2  # A thread gets four bytes of each matrix, and a matrix has eight rows.


class MemoryTraffic(Struct, gc=False):
    """One memory access, made by all the threads that reach it."""

    instruction_index: int
    operation: MemoryOperation
    space: MemorySpace  # For a generic address, the inferred address space.
    size: int  # The bytes per thread.
    dependence_mask: int
    start_address: int  # The address of the first cache line.
    pattern: AccessPattern  # The best case, if the address is data-dependent.
    random_pattern: AccessPattern | None = None  # The pattern for random data; only set if it is data-dependent.
    shares_sectors: bool = False  # Whether it has the same sectors as the previous data-dependent access.
    attempt_count: float = 1
    is_conditional: bool = False  # Whether it executes under a data-dependent condition.
    bypasses_l1: bool = False
    is_async_copy: bool = False  # Whether the data goes directly to shared memory.
    new_sector_count: float = 0  # The global memory sectors that no cache of this block can hold yet.
    new_bytes: int = 0

    @property
    def is_data_dependent(self) -> bool:
        """Whether the address depends on data that can differ between the lanes of a warp."""
        return self.random_pattern is not None

    @property
    def address_span(self) -> float:
        """The size in bytes of the range that data-dependent addresses can cover, or infinity if it is unknown.

        The sample addresses of less than a warp do not show the range.
        """
        sectors = self.random_pattern.block_sectors if self.random_pattern else ()
        return (
            SECTOR_BYTES * (1 + sectors[-1] - sectors[0])
            if sectors and self.pattern.thread_count >= WARP_SIZE
            else math.inf
        )


@cache
def _get_thread_ids(count: int) -> Addresses:
    return np.arange(count)


def compute_memory_traffic(
    instruction_index: int,
    operation: MemoryOperation,
    space: MemorySpace,
    size: int,
    address: Value,
    lanes: LaneMask,
    is_matrix: bool,
) -> MemoryTraffic:
    thread_ids, width, addresses = _get_thread_ids(len(lanes)), size, address.concrete & MASK_32
    if is_matrix:
        lanes, width = lanes & (thread_ids % WARP_SIZE < _MATRIX_ROWS_PER_BYTE * size), _MATRIX_ROW_BYTES
    if space == "local":  # The stacks of the threads are interleaved.
        addresses = (addresses // size * WARP_SIZE + thread_ids % WARP_SIZE) * size
    start, pattern = compute_access_pattern(addresses, lanes, width, is_matrix)
    if not address.dependence_mask & DIVERGENT_DATA:
        return MemoryTraffic(instruction_index, operation, space, size, address.dependence_mask, start, pattern)
    _, best_pattern = compute_access_pattern(thread_ids * width, lanes, width, is_matrix)
    return MemoryTraffic(
        instruction_index, operation, space, size, address.dependence_mask, 0, best_pattern, random_pattern=pattern
    )


class MemoryFootprint:
    """The global memory that a thread block has accessed so far.

    All arguments have the same sample value, so an array is identified by the arguments that its addresses depend on.
    """

    def __init__(self) -> None:
        self._sectors_by_array: defaultdict[tuple[MemoryOperation, int], set[int]] = defaultdict(set)
        self._accesses: set[tuple[MemoryOperation, int, int, int]] = set()
        self._last_address_by_index: dict[int, int] = {}
        self._last_data_dependent: tuple[int, int] | None = None

    def _is_adjacent_to_previous(self, address: Value) -> bool:
        """Record the data-dependent `address`, and return whether it is within a sector of the previous one.

        That is true of the members of one struct. The last thread's addresses are compared, as its data is random.
        """
        previous, sample = self._last_data_dependent, np.ravel(address.concrete)[-1]
        self._last_data_dependent = address.dependence_mask, int(sample)
        return (
            previous is not None
            and previous[0] == address.dependence_mask
            and 0 < abs(sample - previous[1]) < SECTOR_BYTES
        )

    def count_new_sectors(self, traffic: MemoryTraffic, address: Value, update_footprint: bool) -> None:
        """Set the new sectors and bytes of `traffic`. With `update_footprint`, record its sectors as accessed."""
        pattern, first_address = traffic.pattern, get_first_lane(address.concrete)
        if traffic.operation == "load" and traffic.address_span <= _MAX_CACHED_TABLE_BYTES:
            return
        traffic.shares_sectors = traffic.is_data_dependent and self._is_adjacent_to_previous(address)
        if traffic.is_data_dependent or (traffic.dependence_mask & DATA and traffic.dependence_mask & ARGUMENTS):
            traffic.new_sector_count, traffic.new_bytes = pattern.sector_count, pattern.address_count * traffic.size
            return
        array_key = traffic.operation, traffic.dependence_mask & (ARGUMENTS | BLOCK_INDEX | DATA)
        access_key = *array_key, first_address, pattern.thread_count
        if access_key in self._accesses:
            return
        first_sector = traffic.start_address // SECTOR_BYTES
        sectors = {first_sector + sector for sector in pattern.block_sectors}
        traffic.new_bytes = pattern.block_address_count * traffic.size
        # An access that advances by less than a sector is charged a fraction of a sector for each contiguous range.
        if (
            0
            < abs(first_address - self._last_address_by_index.get(traffic.instruction_index, first_address))
            < SECTOR_BYTES
        ):
            traffic.new_sector_count = max(pattern.contiguous_range_count, 1) * traffic.size / SECTOR_BYTES
        else:
            traffic.new_sector_count = len(sectors - self._sectors_by_array[array_key])
        if update_footprint:
            self._last_address_by_index[traffic.instruction_index] = first_address
            self._accesses.add(access_key)
            self._sectors_by_array[array_key] |= sectors
