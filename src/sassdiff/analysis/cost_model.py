"""Computes the pressure of a trace on each SM resource, in cycles, and estimates the execution time from it."""

import math
from collections.abc import Iterable
from functools import lru_cache
from operator import add
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sassdiff.analysis import machine_model
from sassdiff.analysis.latency_model import LatencyModel
from sassdiff.analysis.machine_model import MachineModel
from sassdiff.analysis.memory_cost import ZERO_CYCLES, MemoryCostModel, MemoryCycles
from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.analysis.simulation.memory_traffic import MemoryTraffic
from sassdiff.analysis.simulation.path_state import Likelihood
from sassdiff.analysis.simulation.trace import BlockExecution, Trace
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.calling_convention import PRINTF
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.opcodes import get_opcode_info
from sassdiff.sass.pipes import Pipe, get_pipe_usage

ResourcePressure = NDArray[np.float64]
"""The cycles of each of `RESOURCES`, then the change in each memory resource if data-dependent addresses are random."""
RESOURCES = (
    "issue slots",
    *(pipe.value for pipe in Pipe),
    "shared memory and L1",
    "L2 reads",
    "L2 writes",
    "memory bandwidth",
    "latency",
)
ISSUE, TENSOR, L1, L2_READS, L2_WRITES, DRAM, LATENCY = 0, *range(len(RESOURCES) - 6, len(RESOURCES))
_COMPUTE_COLUMNS, _MEMORY_COLUMNS, _RANDOM_DELTA_COLUMNS = (
    slice(ISSUE, L1),
    slice(L1, LATENCY),
    slice(len(RESOURCES), None),
)
_COLUMN_COUNT = len(RESOURCES) + LATENCY - L1
_PIPE_COLUMNS = {pipe: RESOURCES.index(pipe.value) for pipe in Pipe}
# The exponent of the p-norm that combines the busiest resources. At infinity they would overlap perfectly.
_OVERLAP_EXPONENT = 2.5
_MAX_LATENCY_HIDING_EXPONENT = 2  # The exponent of the p-norm that combines busy cycles with latency.
_L1_CYCLES_BY_OPCODE = {
    "SHFL": machine_model.SHUFFLE_CYCLES,
    "MATCH": machine_model.SHUFFLE_CYCLES,
    "REDUX": machine_model.SHUFFLE_CYCLES,
    "BAR": machine_model.BARRIER_CYCLES,
}
_CYCLES_BY_CALLEE = {PRINTF: machine_model.DRIVER_CALL_CYCLES, "malloc": machine_model.DRIVER_CALL_CYCLES}


class ModelParameters(NamedTuple):
    resident_blocks: float
    warps_per_block: int
    l2_miss_rate: float = 1  # Of the loads that miss within the block, the fraction that miss in L2 too.
    compute_factor: float = 1
    has_random_addresses: bool = False  # Whether data-dependent addresses are random instead of the best case.


def compute_weighted_sum(weights: ResourcePressure, rows: NDArray[Any]) -> Any:
    """Return `weights @ rows`. The operator is avoided because its threads would busy-wait on every core."""
    return np.einsum("i,i...", weights, rows)


def compute_resource_cycles(pressure: ResourcePressure, parameters: ModelParameters) -> list[float]:
    """Return the cycles of each of `RESOURCES`, after adjusting `pressure` for `parameters`."""
    columns: list[float] = pressure.tolist()
    compute_cycles, memory_cycles = columns[_COMPUTE_COLUMNS], columns[_MEMORY_COLUMNS]
    if parameters.has_random_addresses:
        memory_cycles = [max(0, total) for total in map(add, memory_cycles, columns[_RANDOM_DELTA_COLUMNS])]
    cycles = [
        *(value * parameters.compute_factor for value in compute_cycles),
        *memory_cycles,
        columns[LATENCY] / parameters.resident_blocks,
    ]
    cycles[DRAM] *= parameters.l2_miss_rate
    return cycles


def estimate_cycles(pressure: ResourcePressure, parameters: ModelParameters) -> float:
    """Return the execution time for `pressure`, in SM cycles.

    The busiest resource dominates. One that is nearly as busy adds a little, because resources never overlap perfectly.
    """
    cycles = compute_resource_cycles(pressure, parameters)
    busiest = [max(cycles[ISSUE:TENSOR]), cycles[TENSOR], cycles[L1], max(cycles[L2_READS:LATENCY])]
    busy_cycles = _compute_p_norm(busiest, _OVERLAP_EXPONENT)
    # The fewer warps a scheduler can select from, the less of their latency it hides.
    warps_per_scheduler = max(1, parameters.resident_blocks * parameters.warps_per_block / machine_model.ISSUE_SLOTS)
    return _compute_p_norm(
        [busy_cycles, cycles[LATENCY]], min(_MAX_LATENCY_HIDING_EXPONENT, 1 + math.log2(warps_per_scheduler) / 2)
    )


def _compute_p_norm(values: list[float], exponent: float) -> float:
    return float(sum(value**exponent for value in values) ** (1 / exponent))


def find_bottleneck(pressure: ResourcePressure, parameters: ModelParameters) -> str:
    cycles = compute_resource_cycles(pressure, parameters)
    return RESOURCES[cycles.index(max(cycles))]


@lru_cache(maxsize=1 << 14)
def compute_form_pressure(form: InstructionForm, machine: MachineModel) -> ResourcePressure:
    """Return the pressure of one warp-level instruction of `form`, without its memory traffic."""
    pressure = np.zeros(_COLUMN_COUNT)
    pressure[ISSUE] = 1 / machine_model.ISSUE_SLOTS + (
        machine_model.BRANCH_CYCLES if get_opcode_info(form.opcode).transfer else 0
    )
    pressure[L1] = _L1_CYCLES_BY_OPCODE.get(form.opcode, 0)
    if usage := get_pipe_usage(form):
        is_warp_level_mma = usage.pipe is Pipe.TENSOR and not form.opcode.endswith("GMMA")
        throughput = machine.warp_tensor if is_warp_level_mma else machine.get_throughput(usage.pipe)
        pressure[_PIPE_COLUMNS[usage.pipe]] = usage.operation_count * WARP_SIZE / throughput
    return pressure


class AccessEstimate(Struct, gc=False):
    """A memory access, with the cycles of its busiest resource for one execution."""

    execution_index: int  # The index of its block execution in the trace.
    traffic: MemoryTraffic
    cycles: float


class CostModel:
    """The costs of a trace. `pressures` has a row for each block execution, multiplied by its execution count."""

    def __init__(self, listing: Listing, trace: Trace, memory_model: MemoryCostModel) -> None:
        self._listing, self._trace, self.machine = listing, trace, memory_model.machine
        self._memory_model = memory_model
        self._latency_model = LatencyModel(listing)
        self.accesses: list[AccessEstimate] = []
        self._prefix_sums = self._compute_prefix_sums()
        starts, stops, warp_counts, execution_counts = (
            np.array(column)
            for column in zip(
                *(
                    (execution.indices.start, execution.indices.stop, execution.warp_count, execution.execution_count)
                    for execution in trace.executions
                ),
                strict=True,
            )
        )
        pressures = (self._prefix_sums[stops] - self._prefix_sums[starts]) * warp_counts[:, None]
        pressures[:, L1:] += [
            self._compute_memory_pressure(index, execution) for index, execution in enumerate(trace.executions)
        ]
        for call_index, callee in listing.flow.callees.items():
            is_certain = np.array([execution.likelihood is Likelihood.CERTAIN for execution in trace.executions])
            pressures[:, ISSUE] += (
                (stops == call_index + 1) * is_certain * warp_counts * _CYCLES_BY_CALLEE.get(callee, 0)
            )
        self.pressures: ResourcePressure = pressures * execution_counts[:, None]

    def compute_instruction_cycles(self) -> ResourcePressure:
        """Return the cycles of each instruction's busiest resource, for one warp and without memory traffic."""
        cycles: ResourcePressure = np.diff(self._prefix_sums, axis=0).max(1)
        return cycles

    def _compute_prefix_sums(self) -> ResourcePressure:
        pressures = np.zeros((len(self._listing.instructions) + 1, _COLUMN_COUNT))
        for form, indices in self._listing.indices_by_form.items():
            pressures[1:][indices] = compute_form_pressure(form, self.machine)
        return pressures.cumsum(0)

    def _compute_memory_pressure(self, execution_index: int, execution: BlockExecution) -> list[float]:
        """Return the columns from `L1` on for `execution`, and append its memory accesses to `accesses`."""
        access_cycles, random_deltas, latencies = [ZERO_CYCLES], [ZERO_CYCLES], []
        for traffic in execution.traffic:
            cycles, latency = self._memory_model.estimate_access(execution, traffic)
            access_cycles.append(cycles)
            if traffic.random_pattern:
                random_deltas.append(self._memory_model.estimate_random_delta(traffic, cycles))
            self.accesses.append(AccessEstimate(execution_index, traffic, max(cycles)))
            latencies.append((traffic.instruction_index, latency))
        block_latency = (
            self._latency_model.issue_block(execution.indices, tuple(latencies))
            if execution.indices and self._trace.is_complete
            else 0
        )
        return [*_sum_memory_cycles(access_cycles), block_latency, *_sum_memory_cycles(random_deltas)]


def _sum_memory_cycles(cycles: list[MemoryCycles]) -> Iterable[float]:
    return map(sum, zip(*cycles, strict=True)) if len(cycles) > 1 else ZERO_CYCLES
