"""Estimates the L1, L2 and DRAM cycles of a memory access, and its latency."""

from collections import Counter
from operator import sub
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.analysis import machine_model
from sassdiff.analysis.machine_model import LINE_BYTES, SECTOR_BYTES, MachineModel
from sassdiff.analysis.simulation.memory_traffic import MemoryTraffic
from sassdiff.analysis.simulation.trace import BlockExecution, LoopInvocation, Trace
from sassdiff.analysis.simulation.values import BLOCK_INDEX
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.pipes import is_matrix_multiply

# A tiled loop loads at least this many times as many bytes from shared memory as from global memory.
_MIN_TILE_REUSE = 2


class MemoryCycles(NamedTuple):
    l1: float = 0
    l2_reads: float = 0
    l2_writes: float = 0
    dram: float = 0


ZERO_CYCLES = MemoryCycles()


def has_tiled_loop(listing: Listing, trace: Trace) -> bool:
    """Return whether the threads share the data that a loop loads. Other blocks then mostly load the same tiles."""
    mma_indices = {
        index for form, indices in listing.indices_by_form.items() if is_matrix_multiply(form) for index in indices
    }
    loaded_bytes: Counter[tuple[LoopInvocation, str]] = Counter()
    for execution in trace.executions:
        if execution.loops and mma_indices and not mma_indices.isdisjoint(execution.indices):
            return True
        for traffic in execution.traffic if execution.loops else ():
            if traffic.operation == "load":
                loaded_bytes[execution.loops[0], traffic.space] += round(
                    execution.execution_count * traffic.pattern.thread_count * traffic.size
                )
    return any(
        space == "global" and loaded_bytes[loop, "shared"] >= _MIN_TILE_REUSE * size > 0
        for (loop, space), size in loaded_bytes.items()
    )


class MemoryCostModel:
    def __init__(self, trace: Trace, machine: MachineModel, resident_stack_bytes: int, is_tiled: bool) -> None:
        self.machine, self._block_axes_mask = machine, trace.block_axes_mask
        self._wavefront_cycles = LINE_BYTES / machine.l1_bytes
        self._stack_miss_rate = max(0, 1 - machine_model.L1_STACK_BYTES / max(1, resident_stack_bytes))
        self._tiled_loops = _find_loops_without_global_writes(trace) if is_tiled else set()

    def estimate_access(self, execution: BlockExecution, traffic: MemoryTraffic) -> tuple[MemoryCycles, float]:
        """Return the cycles and the latency of `traffic`, which is an access of `execution`."""
        if traffic.space == "local":
            return self._estimate_local_cycles(
                traffic
            ), machine_model.L1_LATENCY + self._stack_miss_rate * machine_model.L2_LATENCY
        if traffic.space != "global":
            return self._estimate_on_chip_cycles(traffic), machine_model.L1_LATENCY
        if traffic.new_sector_count and self._is_l2_miss(execution, traffic):
            transfer_count = 2 if traffic.operation == "atomic" else 1
            dram_cycles = transfer_count * traffic.new_sector_count * SECTOR_BYTES / self.machine.dram_bytes
            return self._estimate_global_cycles(traffic, dram_cycles), machine_model.DRAM_LATENCY
        return self._estimate_global_cycles(
            traffic
        ), machine_model.L2_LATENCY if traffic.new_sector_count or traffic.bypasses_l1 else machine_model.L1_LATENCY

    def estimate_random_delta(self, traffic: MemoryTraffic, best_case: MemoryCycles) -> MemoryCycles:
        """Return the cycles of `traffic` for random addresses that all hit in L2, minus `best_case`."""
        assert traffic.random_pattern
        missed_sectors = (
            traffic.random_pattern.sector_count if traffic.new_sector_count and not traffic.shares_sectors else 0
        )
        random_traffic = replace(traffic, pattern=traffic.random_pattern, new_sector_count=missed_sectors)
        cycles = {"global": self._estimate_global_cycles, "local": self._estimate_local_cycles}.get(
            traffic.space, self._estimate_on_chip_cycles
        )(random_traffic)
        return MemoryCycles(*map(sub, cycles, best_case))

    def _is_l2_miss(self, execution: BlockExecution, traffic: MemoryTraffic) -> bool:
        """Return whether the new sectors of `traffic` come from DRAM.

        An address that does not depend on every `blockIdx` axis in use is shared with other blocks, so it hits in L2.
        """
        if traffic.is_data_dependent:
            return traffic.address_span > machine_model.L2_BYTES and self._tiled_loops.isdisjoint(execution.loops)
        is_block_private = traffic.dependence_mask & self._block_axes_mask == self._block_axes_mask
        return is_block_private and (traffic.operation != "load" or self._tiled_loops.isdisjoint(execution.loops))

    def _estimate_on_chip_cycles(self, traffic: MemoryTraffic) -> MemoryCycles:
        pattern = traffic.pattern
        if traffic.space == "constant":
            is_best_case = traffic.is_data_dependent and pattern is not traffic.random_pattern
            return MemoryCycles(
                0
                if is_best_case
                else (pattern.address_count - pattern.request_count) * machine_model.CONSTANT_REPLAY_CYCLES
            )
        replay_factor = (
            traffic.attempt_count * pattern.thread_count / max(1, pattern.address_count)
            if traffic.operation == "atomic"
            else 1
        )
        return MemoryCycles(pattern.wavefront_count * replay_factor * self._wavefront_cycles)

    def _estimate_local_cycles(self, traffic: MemoryTraffic) -> MemoryCycles:
        pattern = traffic.pattern
        l1, l2 = (
            max(pattern.line_count, pattern.wavefront_count) * self._wavefront_cycles,
            pattern.sector_count * machine_model.L2_SECTOR_CYCLES * self._stack_miss_rate,
        )
        # Stacks that overflow L1 overflow their share of L2 at about the same size.
        dram = pattern.sector_count * SECTOR_BYTES / self.machine.dram_bytes * self._stack_miss_rate
        return MemoryCycles(l1, l2, 0, dram) if traffic.operation == "load" else MemoryCycles(l1, 0, l2, dram)

    def _estimate_global_cycles(self, traffic: MemoryTraffic, dram_cycles: float = 0) -> MemoryCycles:
        pattern = traffic.pattern
        l1 = (
            max(
                pattern.line_count / machine_model.LINES_PER_WAVEFRONT,
                0 if traffic.is_async_copy else pattern.wavefront_count,
            )
            * self._wavefront_cycles
        )
        if traffic.operation == "load":
            missed_sectors = pattern.sector_count if traffic.bypasses_l1 else traffic.new_sector_count
            return MemoryCycles(l1, missed_sectors * machine_model.L2_SECTOR_CYCLES, 0, dram_cycles)
        if traffic.operation == "store":
            return MemoryCycles(
                l1,
                0,
                max(
                    pattern.sector_count * machine_model.L2_STORE_SECTOR_CYCLES,
                    pattern.line_count * machine_model.L2_STORE_LINE_CYCLES,
                ),
                dram_cycles,
            )
        l2 = _estimate_atomic_cycles(traffic) * traffic.attempt_count
        return MemoryCycles(l1, l2, l2, dram_cycles + l2 * machine_model.ATOMIC_INTERFERENCE)


def _estimate_atomic_cycles(traffic: MemoryTraffic) -> float:
    pattern = traffic.pattern
    collisions = pattern.thread_count - pattern.address_count
    uncontended_cycles = (
        pattern.sector_count * machine_model.ATOMIC_SECTOR_CYCLES + collisions * machine_model.ATOMIC_COLLISION_CYCLES
    )
    if traffic.dependence_mask & BLOCK_INDEX:
        return uncontended_cycles
    contended_lines = max(
        1,
        (traffic.address_span if traffic.is_data_dependent else len(pattern.block_sectors) * SECTOR_BYTES) / LINE_BYTES,
    )
    return max(
        uncontended_cycles,
        (pattern.sector_count + collisions) * machine_model.CONTENDED_ATOMIC_CYCLES / contended_lines,
    )


def _find_loops_without_global_writes(trace: Trace) -> set[LoopInvocation]:
    writers = (
        execution
        for execution in trace.executions
        if any(traffic.space == "global" and traffic.operation != "load" for traffic in execution.traffic)
    )
    return {loop for execution in trace.executions for loop in execution.loops} - {
        loop for execution in writers for loop in execution.loops
    }
