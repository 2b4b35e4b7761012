"""Splits the execution profiles of the base and the head into corresponding scopes, and computes cost deltas."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from sassdiff.analysis.cost_model import LATENCY, compute_resource_cycles, estimate_cycles
from sassdiff.analysis.execution_profile import ExecutionCost, ExecutionCounts, ExecutionProfile
from sassdiff.analysis.hot_loops import HotLoop, find_hot_loops
from sassdiff.analysis.instruction_classes import InstructionClass, InstructionGroup
from sassdiff.analysis.simulation.trace import BlockExecution
from sassdiff.impact.loop_matching import match_loops
from sassdiff.model.finding_kinds import FindingKind
from sassdiff.model.result import Finding

_NOISE_FRACTION = 0.08  # Remainder loops and rounding change an execution count by less than this fraction.
_MIN_EXECUTION_FREQUENCY = 0.01
_MIN_TIME_FRACTION = 0.002


class Cause(NamedTuple):
    finding: Finding
    cycles: float  # The approximate cost or saving, by which causes are sorted.
    is_modelled: bool = True  # Whether the time estimate accounts for this cause.


class Scope(NamedTuple):
    """A loop with a run-time bound, excluding nested loops of that kind, or the code outside all such loops."""

    base: ExecutionCounts
    head: ExecutionCounts
    divisor: float  # The number of iterations or warps that converts a total count to `unit`.
    unit: str

    def format_count(self, total_count: float) -> str:
        frequency = total_count / self.divisor
        return (
            f"{round(frequency):,}"
            if frequency >= 10
            else f"{frequency:.2g}"
            if frequency >= _MIN_EXECUTION_FREQUENCY
            else "0"
        )


class Delta(NamedTuple):
    scope: Scope
    base: ExecutionCost
    head: ExecutionCost

    @property
    def increased(self) -> bool:
        return self.head.execution_count > self.base.execution_count

    @property
    def cycles(self) -> float:
        return abs(self.head.cycles - self.base.cycles)

    @property
    def is_rarely_executed(self) -> bool:
        return max(self.base.execution_count, self.head.execution_count) < _MIN_EXECUTION_FREQUENCY * self.scope.divisor

    @property
    def counts_text(self) -> str:
        """Return a phrase that follows a plural noun, such as "0 → 1 per iteration"."""
        base_count, head_count = (
            self.scope.format_count(self.base.execution_count),
            self.scope.format_count(self.head.execution_count),
        )
        if base_count == head_count != "0":
            return f"remain about {head_count} {self.scope.unit}"
        if base_count == head_count:
            return f"{'were added' if self.increased else 'were removed'} on a rarely executed path"
        return f"{base_count} → {head_count} {self.scope.unit}"

    @property
    def direction_text(self) -> str:
        if self.increased:
            return "increased" if self.base.execution_count else "were added"
        return "decreased" if self.head.execution_count else "were removed"


class ProfileDiff:
    def __init__(self, base: ExecutionProfile, head: ExecutionProfile, normalized_loop: HotLoop | None = None) -> None:
        """Match the loops of `base` and `head`.

        `normalized_loop` is a loop with a run-time bound that was given the constant trip count of the other side.
        """
        self.base, self.head, self.normalized_loop = base, head, normalized_loop
        base.adopt_assumptions(head)
        head.adopt_assumptions(base)
        self.loop_pairs = match_loops(find_hot_loops(base), find_hot_loops(head))
        self.max_cycles = max(
            estimate_cycles(side.total_counts.pressure, side.model_parameters) for side in (base, head)
        )

    @cached_property
    def are_loops_matched(self) -> bool:
        return all(
            len(pair.sides) == 2 and all(loop.has_run_time_bound for loop in pair.sides)
            for pair in self.loop_pairs
            if pair.has_runtime_bound
        )

    @cached_property
    def has_equal_workload(self) -> bool:
        """Return False if a sample value multiplies the execution counts of only one side."""
        if any(pair.may_differ_in_workload for pair in self.loop_pairs):
            return False
        return (
            self.are_loops_matched
            or bool(self.normalized_loop)
            or _compute_runtime_loop_depth(self.base) == _compute_runtime_loop_depth(self.head)
        )

    @cached_property
    def scopes(self) -> list[Scope]:
        """Return one scope per loop with a run-time bound, followed by one for the code outside those loops.

        If the loops are not matched, a single scope covers the entire function.
        """
        pairs = [pair for pair in self.loop_pairs if pair.has_runtime_bound]
        warps = max(self.base.trace.warp_count, self.head.trace.warp_count)
        if not pairs:
            return [Scope(self.base.total_counts, self.head.total_counts, warps, "per thread")]
        if not self.are_loops_matched:
            return [
                Scope(
                    self.base.total_counts,
                    self.head.total_counts,
                    max(pair.source_iterations for pair in pairs),
                    "per iteration",
                )
            ]
        base_counts = _split_counts_by_loop(self.base, [pair.sides[0] for pair in pairs])
        head_counts = _split_counts_by_loop(self.head, [pair.sides[1] for pair in pairs])
        units = [*((pair.source_iterations, "per iteration") for pair in pairs), (warps, "per thread")]
        return [Scope(base, head, *unit) for base, head, unit in zip(base_counts, head_counts, units, strict=True)]

    def iter_deltas(self, measure: Callable[[ExecutionCounts], ExecutionCost]) -> Iterator[Delta]:
        """Yield the delta of `measure` in each scope where it exceeds the noise threshold."""
        totals = measure(self.base.total_counts), measure(self.head.total_counts)
        is_on_both_sides = totals[0].execution_count and totals[1].execution_count
        for scope in self.scopes if self.has_equal_workload or not is_on_both_sides else ():
            delta = Delta(scope, *(totals if len(self.scopes) == 1 else (measure(scope.base), measure(scope.head))))
            exceeds_noise = abs(delta.head.execution_count - delta.base.execution_count) > _NOISE_FRACTION * max(
                delta.head.execution_count, delta.base.execution_count
            )
            if exceeds_noise and (not is_on_both_sides or self.is_significant(delta.cycles)):
                yield delta

    def find_largest_delta(self, measure: Callable[[ExecutionCounts], ExecutionCost]) -> Delta | None:
        return max(self.iter_deltas(measure), key=lambda delta: delta.cycles, default=None)

    def find_class_delta(self, *instruction_classes: InstructionClass) -> Delta | None:
        return (
            self.find_largest_delta(lambda counts: counts.sum_class_costs(*instruction_classes))
            if self.get_groups(*instruction_classes)
            else None
        )

    def find_group_deltas(self, *instruction_classes: InstructionClass) -> dict[InstructionGroup, Delta]:
        """Return the largest delta of each changed group in `instruction_classes`, in descending order of cycles."""
        deltas = {
            group: self.find_largest_delta(_make_group_measure(group))
            for group in self.get_groups(*instruction_classes)
        }
        return dict(
            sorted(((group, delta) for group, delta in deltas.items() if delta), key=lambda item: -item[1].cycles)
        )

    def get_groups(self, *instruction_classes: InstructionClass) -> list[InstructionGroup]:
        return [
            group
            for group in self.base.indices_by_group | self.head.indices_by_group
            if group.instruction_class in instruction_classes
        ]

    @property
    def latency_delta_cycles(self) -> float:
        """Return the absolute difference between the stall cycles of the two sides."""
        base_cycles, head_cycles = (
            compute_resource_cycles(side.total_counts.pressure, self.base.model_parameters)[LATENCY]
            for side in (self.base, self.head)
        )
        return float(abs(head_cycles - base_cycles))

    def is_significant(self, cycles: float) -> bool:
        return cycles > _MIN_TIME_FRACTION * self.max_cycles

    def build_cause(
        self, kind: FindingKind, delta: Delta, summary: str, detail: str, worse: bool, subject: str = ""
    ) -> Cause:
        """Return a cause for `delta`, located in the head, or in the base if the count decreased."""
        indices = (
            (None, delta.head.instruction_index)
            if delta.increased or delta.base.instruction_index is None
            else (delta.base.instruction_index, None)
        )
        return Cause(self.locate_finding(kind.make_finding(subject, summary, detail), worse, *indices), delta.cycles)

    def locate_finding(
        self, finding: Finding, worse: bool | None, base_index: int | None, head_index: int | None
    ) -> Finding:
        """Return `finding` with `worse` set, located at instruction `head_index`, or else at `base_index`."""
        side, index = (self.base, base_index) if head_index is None else (self.head, head_index)
        if index is None:
            return replace(finding, worse=worse)
        opcodes = (side.listing.instructions[index].opcode,)
        position_fields = {"base_position": base_index, "position": head_index}
        return replace(finding, worse=worse, in_loop=side.is_in_loop(index), opcodes=opcodes, **position_fields)


def _compute_runtime_loop_depth(profile: ExecutionProfile) -> int:
    """Return the maximum nesting depth of the loops with run-time bounds in `profile`."""
    nests = {execution.loops for execution in profile.executions if execution.likelihood}
    return max(sum(bool(loop.bound_dependence_mask) for loop in nest) for nest in nests)


def _make_group_measure(group: InstructionGroup) -> Callable[[ExecutionCounts], ExecutionCost]:
    return lambda counts: counts.costs_by_group.get(group, ExecutionCost())


def _split_counts_by_loop(profile: ExecutionProfile, loops: list[HotLoop]) -> list[ExecutionCounts]:
    """Return the execution counts of each of `loops`, followed by those of the rest of `profile`.

    A remainder loop is counted with its main loop.
    """
    scope_by_header = {
        part.header_index: index for index, loop in enumerate(loops) for part in (loop, *loop.remainder_loops)
    }

    def get_scope_index(execution: BlockExecution) -> int:
        return next(
            (
                scope_by_header[loop.header_index]
                for loop in reversed(execution.loops)
                if loop.header_index in scope_by_header
            ),
            len(loops),
        )

    scope_indices = np.fromiter(map(get_scope_index, profile.executions), int)
    return [ExecutionCounts(profile, scope_indices == index) for index in range(len(loops) + 1)]
