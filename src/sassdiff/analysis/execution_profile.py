"""Estimates how often each instruction of a function executes, and how many cycles that takes."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sassdiff.analysis.cost_model import CostModel, ModelParameters, ResourcePressure, compute_weighted_sum
from sassdiff.analysis.instruction_classes import (
    INTEGER_DIVISIONS,
    InstructionClass,
    InstructionGroup,
    group_instructions,
)
from sassdiff.analysis.launch_config import LaunchConfig
from sassdiff.analysis.machine_model import get_machine_model
from sassdiff.analysis.memory_cost import MemoryCostModel, has_tiled_loop
from sassdiff.analysis.metrics import compute_kernel_occupancy
from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.analysis.simulation.memory_traffic import MemoryTraffic
from sassdiff.analysis.simulation.path_state import Likelihood
from sassdiff.analysis.simulation.simulator import SimulationError, simulate_thread_block
from sassdiff.analysis.simulation.trace import BlockExecution, Trace
from sassdiff.analysis.simulation.values import BLOCK_INDEX
from sassdiff.model.arch import get_arch_number
from sassdiff.model.packed_rows import COST_SCALE
from sassdiff.normalizer import attributes
from sassdiff.normalizer.function_properties import get_stack_bytes, get_static_shared_bytes
from sassdiff.normalizer.listing import Demangler, Listing
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.memory import get_memory_access

# Code that the sample arguments do not reach has just enough weight for a change in it to be detected.
_UNREACHED_WEIGHT = 1 / 1024
_DEFAULT_RESIDENT_BLOCKS = 4
IndexArray = NDArray[np.int64]
PerInstruction = NDArray[np.float64]


class AccessCost(Struct, gc=False):
    traffic: MemoryTraffic
    execution_count: float
    cycles: float  # The total for all executions.


class ExecutionProfile:
    def __init__(
        self, listing: Listing, launch: LaunchConfig, demangle: Demangler, equivalent: "ExecutionProfile | None" = None
    ) -> None:
        """Simulate `listing`, or reuse the trace of `equivalent`, whose code differs only in its scheduling bits."""
        self.listing, self.launch = listing, launch
        self.block_shape = launch.infer_block_shape(listing)
        self.occupancy = compute_kernel_occupancy(listing.function, launch)
        # The reason why the function could not be simulated.
        self.unsupported_reason: str | None = equivalent.unsupported_reason if equivalent else None
        self.trace: Trace = equivalent.trace if equivalent else self._build_trace()
        self.is_tiled: bool = equivalent.is_tiled if equivalent else has_tiled_loop(listing, self.trace)
        self._demangle = demangle

    @cached_property
    def cost_model(self) -> CostModel:
        function, parameters = self.listing.function, self.model_parameters
        resident_stack_bytes = int(
            get_stack_bytes(function) * parameters.resident_blocks * parameters.warps_per_block * WARP_SIZE
        )
        machine = get_machine_model(get_arch_number(function.module.arch))
        return CostModel(
            self.listing, self.trace, MemoryCostModel(self.trace, machine, resident_stack_bytes, self.is_tiled)
        )

    def scale_trip_counts(self, header_indices: set[int], factor: float) -> "ExecutionProfile":
        """Return a profile in which the loops at `header_indices` run `factor` times as often.

        The new profile takes over this profile's trace, which is modified in place.
        """
        for execution in self.executions:
            if any(loop.header_index in header_indices for loop in execution.loops):
                execution.execution_count *= factor
        return ExecutionProfile(self.listing, self.launch, self._demangle, equivalent=self)

    def _build_trace(self) -> Trace:
        try:
            return simulate_thread_block(self.listing, self.block_shape)
        except SimulationError as error:
            return self._build_fallback_trace(str(error))

    def _build_fallback_trace(self, unsupported_reason: str) -> Trace:
        """Record `unsupported_reason`, and return a trace in which one warp executes every instruction once."""
        self.unsupported_reason = unsupported_reason
        execution = BlockExecution(range(len(self.listing.instructions)), 1, WARP_SIZE, Likelihood.CERTAIN, [], [])
        return Trace([execution], 1, 0, is_complete=False)

    def adopt_assumptions(self, counterpart: "ExecutionProfile") -> None:
        """Assume tiling, or use the fallback trace, if `counterpart` does. Call this before any cost is computed.

        An assumption that only one side makes would be reported as a change.
        """
        self.is_tiled |= counterpart.is_tiled
        if counterpart.unsupported_reason and not self.unsupported_reason:
            self.trace = self._build_fallback_trace(counterpart.unsupported_reason)

    @property
    def executions(self) -> list[BlockExecution]:
        return self.trace.executions

    @cached_property
    def indices_by_group(self) -> dict[InstructionGroup, IndexArray]:
        groups = group_instructions(self.listing, self._demangle)
        division_indices = {index for execution in self.executions for index in execution.division_indices}
        groups[INTEGER_DIVISIONS] = sorted(division_indices)
        return {group: np.array(indices) for group, indices in groups.items() if indices}

    @cached_property
    def form_indices(self) -> IndexArray:
        """For each instruction, the index of its form among the distinct forms of the listing."""
        index_by_form = {form: index for index, form in enumerate(self.listing.form_counts)}
        return np.fromiter(map(index_by_form.__getitem__, map(attrgetter("form"), self.listing.instructions)), int)

    @cached_property
    def model_parameters(self) -> ModelParameters:
        resident_blocks = max(1, self.occupancy.resident_blocks) if self.occupancy else _DEFAULT_RESIDENT_BLOCKS
        return ModelParameters(resident_blocks, self.trace.warp_count)

    @cached_property
    def lacks_dynamic_shared(self) -> bool:
        """Whether the function accesses shared memory beyond its static allocation, and the dynamic size is unknown."""
        if self.launch.dynamic_shared_bytes is not None:
            return False
        function = self.listing.function
        if not get_static_shared_bytes(function):
            accesses = filter(None, map(get_memory_access, self.listing.form_counts))
            return any(access.space == "shared" for access in accesses) or any(self._iter_shared_traffic())
        # If the block shape is a guess, so are the addresses that its threads access.
        is_shape_reliable = self.launch.block_shape or self.block_shape[1] == 1
        static_end = function.get_attribute_value(attributes.SHARED)
        return any(
            is_shape_reliable and not traffic.dependence_mask & ~BLOCK_INDEX and traffic.start_address >= static_end
            for traffic in self._iter_shared_traffic()
        )

    def _iter_shared_traffic(self) -> Iterator[MemoryTraffic]:
        return (
            traffic
            for execution in self.executions
            if execution.likelihood
            for traffic in execution.traffic
            if traffic.space == "shared"
        )

    @cached_property
    def execution_table(self) -> "_ExecutionTable":
        reached_nests = {execution.loops for execution in self.executions if execution.likelihood and execution.loops}
        run_time_nests = {
            nest
            for nest in {execution.loops for execution in self.executions}
            if any(loop.bound_dependence_mask for loop in nest)
        }
        rows = (
            (
                execution.indices.start,
                execution.indices.stop,
                execution.warp_count,
                execution.thread_count,
                execution.likelihood,
                execution.execution_count,
                execution.loops in run_time_nests,
                execution.loops in reached_nests,
            )
            for execution in self.executions
        )
        return _ExecutionTable(*map(np.array, zip(*rows, strict=True)))

    @cached_property
    def total_counts(self) -> "ExecutionCounts":
        return ExecutionCounts(self, np.ones(len(self.executions), bool))

    def count_executions(self, is_included: Callable[[BlockExecution], bool]) -> "ExecutionCounts":
        return ExecutionCounts(self, np.fromiter(map(is_included, self.executions), bool))

    @cached_property
    def instruction_cycles(self) -> PerInstruction:
        return self.cost_model.compute_instruction_cycles()

    @cached_property
    def total_cycles(self) -> float:
        """The sum of the cycles of all instructions, as if none overlapped."""
        return float(self.total_counts.cycles.sum())

    def compute_relative_costs(self, total_cycles: float) -> list[int]:
        """Return each instruction's cost as a fixed-point fraction of `total_cycles`, in the scale of packed rows.

        The list is empty if the function was not simulated.
        """
        return (
            []
            if self.unsupported_reason or not total_cycles
            else list(np.rint(self.total_counts.cycles * COST_SCALE / total_cycles).astype(int).tolist())
        )

    def is_in_loop(self, index: int) -> bool:
        return any(
            execution.loops and (index in execution.indices or index == execution.slow_path_index)
            for execution in self.executions
        )


class _ExecutionTable(NamedTuple):
    """The block executions of a trace, with one array for each field."""

    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    warp_counts: NDArray[np.int64]
    thread_counts: NDArray[np.int64]
    likelihoods: NDArray[np.int64]
    execution_counts: NDArray[np.float64]
    in_run_time_loop: NDArray[np.bool_]
    in_reached_loop: NDArray[np.bool_]  # If so, iterations that were not sampled may reach the block.


class ExecutionCost(NamedTuple):
    execution_count: float = 0  # The warp-level executions.
    cycles: float = 0
    instruction_index: int | None = None  # The instruction that takes the most cycles.


def sum_access_costs(accesses: list[AccessCost]) -> ExecutionCost:
    request_count = sum(access.execution_count * access.traffic.pattern.request_count for access in accesses)
    index = max(accesses, key=lambda access: access.cycles).traffic.instruction_index if accesses else None
    return ExecutionCost(request_count, sum(access.cycles for access in accesses), index)


class ExecutionCounts:
    """The execution counts and cycles of a subset of the block executions of a trace."""

    def __init__(self, profile: ExecutionProfile, is_included: NDArray[np.bool_]) -> None:
        self.profile = profile
        table = profile.execution_table
        weights = np.where(table.likelihoods | table.in_reached_loop, 1, _UNREACHED_WEIGHT) * is_included
        self.block_counts = weights * table.execution_counts  # The weighted count of each block execution.
        self.pressure: ResourcePressure = compute_weighted_sum(weights, profile.cost_model.pressures)
        self.warp_instructions = float(
            compute_weighted_sum(self.block_counts, (table.stops - table.starts) * table.warp_counts)
        )
        self.thread_instructions = float(
            compute_weighted_sum(self.block_counts, (table.stops - table.starts) * table.thread_counts)
        )

    @cached_property
    def instruction_counts(self) -> PerInstruction:
        """The number of warp-level executions of each instruction."""
        table, executions = self.profile.execution_table, self.profile.executions
        counts: PerInstruction = np.zeros(len(self.profile.listing.instructions))
        for index, count in zip(
            np.flatnonzero(self.block_counts).tolist(),
            (self.block_counts * table.warp_counts)[self.block_counts > 0].tolist(),
            strict=True,
        ):
            execution = executions[index]
            counts[execution.indices.start : execution.indices.stop] += count
            if execution.slow_path_index is not None:
                counts[execution.slow_path_index] += count
        return counts

    @cached_property
    def accesses(self) -> list[AccessCost]:
        counts = self.block_counts.tolist()
        estimates = self.profile.cost_model.accesses
        return [
            AccessCost(
                estimate.traffic, counts[estimate.execution_index], counts[estimate.execution_index] * estimate.cycles
            )
            for estimate in estimates
            if counts[estimate.execution_index]
        ]

    @cached_property
    def cycles(self) -> PerInstruction:
        cycles = self.instruction_counts * self.profile.instruction_cycles
        for access in self.accesses:
            cycles[access.traffic.instruction_index] += access.cycles
        return cycles

    @cached_property
    def costs_by_group(self) -> dict[InstructionGroup, ExecutionCost]:
        costs = {
            group: self.sum_instruction_costs(indices, group.overhead_cycles)
            for group, indices in self.profile.indices_by_group.items()
        }
        return {group: cost for group, cost in costs.items() if cost.execution_count}

    def sum_instruction_costs(self, indices: IndexArray, overhead_cycles: float = 0) -> ExecutionCost:
        """Return the total cost of the instructions at `indices`, with `overhead_cycles` added for each execution."""
        if not (count := float(self.instruction_counts[indices].sum())):
            return ExecutionCost()
        cycles = self.cycles[indices]
        return ExecutionCost(count, float(cycles.sum()) + count * overhead_cycles, int(indices[cycles.argmax()]))

    @cached_property
    def counts_by_form(self) -> dict[InstructionForm, float]:
        counts = np.bincount(self.profile.form_indices, self.instruction_counts).tolist()
        return {form: count for form, count in zip(self.profile.listing.form_counts, counts, strict=True) if count}

    def sum_class_costs(self, *classes: InstructionClass) -> ExecutionCost:
        costs = [cost for group, cost in self.costs_by_group.items() if group.instruction_class in classes]
        index = max(costs, key=lambda cost: cost.cycles).instruction_index if costs else None
        return ExecutionCost(
            math.fsum(cost.execution_count for cost in costs), math.fsum(cost.cycles for cost in costs), index
        )
