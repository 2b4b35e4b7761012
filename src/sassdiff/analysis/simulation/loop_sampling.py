"""Samples the first iterations of one loop invocation, and extrapolates the remaining iterations from them."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from sassdiff.analysis.simulation import trip_counts
from sassdiff.analysis.simulation.path_state import Edge, Likelihood, PathState, merge_paths
from sassdiff.analysis.simulation.trace import BlockExecution, LoopInvocation
from sassdiff.analysis.simulation.values import DATA, RUN_TIME, UNKNOWN, Registers

# The third iteration is for a loop that alternates between paths, or whose induction variable is not evident.
_MIN_ITERATIONS, _SUFFICIENT_ITERATIONS = 2, 3
# The limit for a loop with neither an induction variable nor a data-dependent exit. Repeated halving ends within it.
_MAX_ITERATIONS = 34
_DEFAULT_TRIP_COUNT = 64
_MAX_SPIN_LOOP_INSTRUCTIONS = 40  # A spin loop may count its attempts, to back off or to time out.
_EARLY_EXIT_PROBABILITY = 0.25


class _Iteration(NamedTuple):
    entry_registers: Registers
    start_index: int  # The index of its first block execution in the trace.
    exits: list[Edge]


class _Extrapolation(NamedTuple):
    remaining_iterations: float
    bound_dependence_mask: int
    has_known_trip_count: bool = True
    runs_once: bool = False


class LoopSampler:
    def __init__(self, executions: list[BlockExecution], path: PathState) -> None:
        """Start at the loop entry on `path`. `executions` is the simulator's list, which grows with each iteration."""
        self._executions, self._entry_probability = executions, path.probability
        self._back_edge_path: PathState | None = path
        self._iterations: list[_Iteration] = []
        self._strides: trip_counts.Strides = {}
        self._remaining: trip_counts.RemainingTripCount | None = None

    def start_iteration(self) -> PathState | None:
        """Return the path for the next iteration, or None if the loop has ended or enough iterations were sampled."""
        if not (path := self._back_edge_path):
            return None
        # A loop that the sample values do not reach is counted like any other loop.
        path.probability = self._entry_probability or 1
        if len(self._iterations) >= _MIN_ITERATIONS and self._has_enough_samples(path):
            return None
        self._iterations.append(_Iteration(dict(path.registers), len(self._executions), []))
        return path

    def finish_iteration(self, edges: list[Edge], header_block: int) -> None:
        """Record the exits among `edges`, and merge the paths that branch back to `header_block`."""
        self._iterations[-1].exits.extend(edge for edge in edges if edge.target != header_block)
        back_edge_paths = [edge.path for edge in edges if edge.target == header_block and edge.path.probability]
        self._back_edge_path = merge_paths(back_edge_paths) if back_edge_paths else None

    def _has_enough_samples(self, path: PathState) -> bool:
        """Update the strides and the remaining trip count from `path`, and return whether sampling can stop."""
        *_, previous, last = self._iterations
        self._strides = trip_counts.find_induction_variables(
            previous.entry_registers, last.entry_registers, path.registers
        )
        samples = [
            {comparison.instruction_index: comparison for edge in iteration.exits for comparison in edge.comparisons}
            for iteration in self._iterations[-_SUFFICIENT_ITERATIONS:]
        ]
        indices = [index for index in samples[-1] if all(index in sample for sample in samples)]
        estimates = (
            trip_counts.estimate_remaining_trip_count([sample[index] for sample in samples], self._strides, path.lanes)
            for index in indices
        )
        candidates = list(filter(None, estimates))
        self._remaining = trip_counts.select_earliest_exit(candidates) if candidates else None
        if len(self._iterations) < _SUFFICIENT_ITERATIONS:
            return self._has_repeated_path() and (
                bool(candidates) or (not self._strides and self._has_data_dependent_exit())
            )
        return bool(candidates) or self._has_data_dependent_exit() or len(self._iterations) >= _MAX_ITERATIONS

    def _has_data_dependent_exit(self) -> bool:
        return any(edge.is_data_dependent for edge in self._iterations[-1].exits)

    def _has_long_body(self) -> bool:
        return (
            sum(len(execution.indices) for execution in self._executions[self._iterations[-1].start_index :])
            > _MAX_SPIN_LOOP_INSTRUCTIONS
        )

    def _has_repeated_path(self) -> bool:
        """Return whether the last two iterations took the same control-flow path."""
        *_, previous_start, last_start = (iteration.start_index for iteration in self._iterations)
        previous_path, last_path = (
            [(execution.indices, execution.warp_count, execution.likelihood) for execution in executions]
            for executions in (self._executions[previous_start:last_start], self._executions[last_start:])
        )
        return previous_path == last_path

    def extrapolate_counts(self, header_index: int, is_spin_loop: bool) -> None:
        """Add the loop to the sampled block executions, and scale their counts to represent all iterations."""
        extrapolation, remaining = self._compute_extrapolation(is_spin_loop), self._remaining
        if extrapolation.runs_once:
            del self._executions[self._iterations[1].start_index :]
        may_exit_early = (
            self._has_data_dependent_exit() and remaining is not None and not remaining.dependence_mask & DATA
        )
        invocation = LoopInvocation(
            header_index,
            extrapolation.bound_dependence_mask & RUN_TIME,
            extrapolation.has_known_trip_count,
            remaining.stride if remaining else 0,
            may_exit_early,
        )
        for execution in self._executions[self._iterations[0].start_index :]:
            execution.loops = (invocation, *execution.loops)
            if not self._entry_probability:
                execution.likelihood = Likelihood.UNREACHED
        steady_state = self._iterations[1:][-2:]  # The first iteration is excluded because it fills the caches.
        for execution in self._executions[steady_state[0].start_index :] if extrapolation.remaining_iterations else ():
            execution.execution_count *= 1 + extrapolation.remaining_iterations / len(steady_state)

    def _compute_extrapolation(self, is_spin_loop: bool) -> _Extrapolation:
        remaining = self._remaining
        bound_mask = reduce(
            or_,
            (comparison.dependence_mask for edge in self._iterations[-1].exits for comparison in edge.comparisons),
            0,
        )
        if not self._back_edge_path:
            return _Extrapolation(0, bound_mask)
        if is_spin_loop and self._has_data_dependent_exit() and not (remaining and self._has_long_body()):
            return _Extrapolation(0, 0, runs_once=True)
        if not remaining:
            return _Extrapolation(_DEFAULT_TRIP_COUNT - len(self._iterations), DATA, has_known_trip_count=False)
        if not remaining.per_warp:
            return _Extrapolation(0, bound_mask, runs_once=True)  # It is a remainder loop with no iterations left.
        return _Extrapolation(remaining.per_warp, remaining.dependence_mask)

    def build_exit_edges(self) -> list[Edge]:
        """Return the edges that leave the loop.

        The threads that are still in the loop take one exit. The other exits are kept as possible paths.
        """
        earlier_exits = [
            edge
            for iteration in self._iterations[:-1]
            for edge in iteration.exits
            if edge.path.probability and not edge.is_data_dependent
        ]
        last_exits = self._iterations[-1].exits
        for edge in last_exits:
            if edge.is_data_dependent:
                edge.path.probability *= _EARLY_EXIT_PROBABILITY
                edge.path.follows_samples = False
                edge.path.control_dependence_mask |= UNKNOWN
        if self._back_edge_path and last_exits:
            last_exits = self._add_final_exit(self._back_edge_path, last_exits)
        for edge in (*earlier_exits, *last_exits):
            edge.path.probability = min(edge.path.probability, self._entry_probability)
        return [Edge(edge.target, edge.path) for edge in (*earlier_exits, *last_exits)]

    def _add_final_exit(self, path: PathState, exits: list[Edge]) -> list[Edge]:
        """Return `exits` with the edge that the threads of `path` take after the last iteration."""
        exit_index = self._remaining.instruction_index if self._remaining else None
        taken = max(
            reversed(exits),
            key=lambda edge: any(comparison.instruction_index == exit_index for comparison in edge.comparisons),
        )
        final_path = PathState(
            dict(taken.path.registers), path.lanes, path.probability, path.follows_samples, path.control_dependence_mask
        )
        if self._remaining and self._remaining.per_warp:
            trip_counts.advance_induction_variables(final_path.registers, self._strides, self._remaining)
        return [
            Edge(taken.target, final_path),
            *(edge for edge in exits if edge is not taken or not edge.is_data_dependent),
        ]
