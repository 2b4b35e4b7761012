"""Finds the loops in which a function spends its time, excluding remainder loops, spin loops and slow paths."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

from sassdiff.analysis.cost_model import estimate_cycles, find_bottleneck
from sassdiff.analysis.execution_profile import ExecutionCounts, ExecutionProfile
from sassdiff.analysis.instruction_classes import SPILLS
from sassdiff.analysis.simulation.trace import BlockExecution, LoopInvocation
from sassdiff.model.result import LoopMeasures
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.memory import get_memory_access
from sassdiff.sass.opcodes import get_opcode_info
from sassdiff.sass.pipes import is_matrix_multiply

# A loop that executes less than this fraction of the instructions of a sibling with the same bound is a remainder loop.
_MAX_REMAINDER_FRACTION = 0.15
_MAX_REMAINDER_ITERATIONS = 16
_MAX_UNROLL_FACTOR = 64
_MAX_HOT_LOOPS = 24  # The loops that execute the most instructions are kept.


@dataclass(eq=False)
class HotLoop:
    profile: ExecutionProfile
    header_index: int  # The index of the loop header's first instruction.
    invocation: LoopInvocation  # The first invocation.
    enclosing_loops: tuple[LoopInvocation, ...]
    iteration_count: float = 0  # The total in the trace, counted once for each warp.
    entry_count: float = 0
    executed_instructions: float = 0
    remainder_loops: list["HotLoop"] = field(default_factory=list)

    @property
    def has_small_trip_count(self) -> bool:
        return self.iteration_count <= _MAX_REMAINDER_ITERATIONS * self.entry_count

    def get_distance(self, sibling: "HotLoop") -> int:
        """Return the distance in instructions between this loop and `sibling`."""
        return min(abs(self.header_index - sibling.latch_index), abs(sibling.header_index - self.latch_index))

    @property
    def has_run_time_bound(self) -> bool:
        return bool(self.invocation.bound_dependence_mask)

    @cached_property
    def inclusive_counts(self) -> ExecutionCounts:
        """The execution counts, including those of inner loops."""
        return self.profile.count_executions(self.contains_execution)

    @cached_property
    def exclusive_counts(self) -> ExecutionCounts:
        """The execution counts, excluding those of inner loops whose trip counts come from sample values."""
        depth = len(self.enclosing_loops) + 1
        return self.profile.count_executions(
            lambda execution: (
                self.contains_execution(execution)
                and not any(loop.bound_dependence_mask for loop in execution.loops[depth:])
            )
        )

    def contains_execution(self, execution: BlockExecution) -> bool:
        return any(loop.header_index == self.header_index for loop in execution.loops)

    @cached_property
    def latch_index(self) -> int:
        """The index of the last backward branch, which has the source line of the loop statement."""
        blocks = self.profile.listing.subroutine_blocks
        return max(
            blocks.instruction_ranges[latch][-1]
            for latch in blocks.back_edges[blocks.block_by_start[self.header_index]]
        )

    @cached_property
    def work_counts(self) -> Counter[str]:
        return count_work_opcodes(self.inclusive_counts)

    @property
    def body_size(self) -> tuple[float, float]:
        """The instructions, and the bytes that a thread accesses, in one iteration of the compiled loop."""
        accessed_bytes = sum(
            access.execution_count * access.traffic.pattern.request_count * access.traffic.size
            for access in self.inclusive_counts.accesses
        )
        return self.inclusive_counts.warp_instructions / self.iteration_count, accessed_bytes / self.iteration_count

    @property
    def source_iteration_count(self) -> float:
        return self.iteration_count * self.unroll_factor

    @cached_property
    def unroll_factor(self) -> int:
        """The estimated number of copies of the source loop's body.

        When it unrolls a loop, the compiler uses that number as the stride, or adds a remainder loop.
        """
        factor = math.gcd(self.invocation.stride, self._opcode_count_gcd) or 1
        if self.remainder_loops:
            return max(1, factor // math.gcd(factor, *(loop._opcode_count_gcd for loop in self.remainder_loops)))
        is_plausible = factor == self.invocation.stride or not self.has_run_time_bound
        return factor if is_plausible and factor <= _MAX_UNROLL_FACTOR and not self.work_counts["BAR"] else 1

    @property
    def _opcode_count_gcd(self) -> int:
        """The greatest common divisor of the static counts of the body's work opcodes, or the stride if it has none."""
        blocks, instructions = self.profile.listing.subroutine_blocks, self.profile.listing.instructions
        header = blocks.block_by_start[self.header_index]
        body = next(loop.blocks for loop in blocks.loops if loop.header == header)
        forms = (instructions[index].form for block in body for index in blocks.instruction_ranges[block])
        return (
            math.gcd(*Counter(form.opcode for form in forms if _is_work_instruction(form)).values())
            or self.invocation.stride
        )

    def measure_iteration(self, iteration_count: float) -> LoopMeasures:
        """Return the metrics of one iteration, if the loop's total work is divided into `iteration_count` of them."""
        counts, parameters = self.exclusive_counts, self.profile.model_parameters

        def divide_by_iterations(total: float) -> float:
            return round(total / iteration_count, 2)

        def count_per_iteration(is_included: Callable[[InstructionForm], object]) -> float:
            return divide_by_iterations(
                sum(count for form, count in counts.counts_by_form.items() if is_included(form))
            )

        spill_indices = self.profile.indices_by_group.get(SPILLS)
        return LoopMeasures(
            position=self.latch_index,
            step=self.invocation.stride or None,
            unrolled=round(iteration_count / self.iteration_count, 2),
            instructions=divide_by_iterations(counts.warp_instructions),
            loads=count_per_iteration(partial(_is_shared_or_global_access, "load")),
            stores=count_per_iteration(partial(_is_shared_or_global_access, "store")),
            spills=0
            if spill_indices is None
            else divide_by_iterations(float(counts.instruction_counts[spill_indices].sum())),
            mmas=count_per_iteration(is_matrix_multiply),
            estimated_cycles=divide_by_iterations(estimate_cycles(counts.pressure, parameters)),
            bound=find_bottleneck(counts.pressure, parameters),
        )


def _is_shared_or_global_access(operation: str, form: InstructionForm) -> bool:
    """Return whether `form` performs `operation` on memory that is neither local nor constant."""
    access = get_memory_access(form)
    return access is not None and access.operation == operation and access.space not in ("local", "constant")


def count_work_opcodes(counts: ExecutionCounts) -> Counter[str]:
    """Return the executions of each opcode, without the loop control and address arithmetic that unrolling removes."""
    opcode_counts: Counter[str] = Counter()
    for form, count in counts.counts_by_form.items():
        if _is_work_instruction(form):
            opcode_counts[form.opcode] += round(count)
    return +opcode_counts


@lru_cache(maxsize=1 << 14)
def _is_work_instruction(form: InstructionForm) -> bool:
    return not form.never_executes and not get_opcode_info(form.opcode).is_common and form.opcode != "EXIT"


def find_hot_loops(profile: ExecutionProfile) -> list[HotLoop]:
    """Return the hot loops of `profile`, in the order that they are entered."""
    sibling_groups: defaultdict[tuple[int, ...], list[HotLoop]] = defaultdict(list)
    loops = _collect_loops(profile)
    for loop in loops:
        sibling_groups[
            loop.invocation.bound_dependence_mask, *(outer.header_index for outer in loop.enclosing_loops)
        ].append(loop)
    remainder_headers = {header for siblings in sibling_groups.values() for header in _attach_remainder_loops(siblings)}
    candidates = [
        loop
        for loop in loops
        if loop.iteration_count > loop.entry_count
        and remainder_headers.isdisjoint(
            invocation.header_index for invocation in (*loop.enclosing_loops, loop.invocation)
        )
    ]
    hottest = sorted(candidates, key=lambda loop: -loop.executed_instructions)[:_MAX_HOT_LOOPS]
    return [loop for loop in candidates if loop in hottest]


def _attach_remainder_loops(siblings: list[HotLoop]) -> list[int]:
    """Attach each remainder loop among `siblings` to the nearest main loop, and return the remainders' header indices.

    The bounds of all `siblings` have the same dependence mask.
    """
    max_instructions = max(loop.executed_instructions for loop in siblings)
    remainders = [
        loop
        for loop in siblings
        if loop.executed_instructions < _MAX_REMAINDER_FRACTION * max_instructions and loop.has_small_trip_count
    ]
    if not siblings[0].has_run_time_bound:
        return []
    for remainder in remainders:
        main_loops = (loop for loop in siblings if loop not in remainders)
        min(main_loops, key=remainder.get_distance).remainder_loops.append(remainder)
    return [loop.header_index for loop in remainders]


def _collect_loops(profile: ExecutionProfile) -> list[HotLoop]:
    """Return every loop in the trace of `profile`, with its counts summed over its invocations."""
    loops: dict[int, HotLoop] = {}
    entered: set[LoopInvocation] = set()
    for execution in profile.executions:
        count = execution.warp_count * execution.execution_count if execution.likelihood else 0
        for depth, invocation in enumerate(execution.loops):
            if invocation.header_index not in loops:
                loops[invocation.header_index] = HotLoop(
                    profile, invocation.header_index, invocation, execution.loops[:depth]
                )
            loops[invocation.header_index].executed_instructions += count * len(execution.indices)
        if (
            count
            and execution.loops
            and execution.indices
            and execution.indices.start == (invocation := execution.loops[-1]).header_index
        ):
            loop = loops[invocation.header_index]
            loop.invocation, loop.enclosing_loops = (
                (loop.invocation, loop.enclosing_loops) if loop.entry_count else (invocation, execution.loops[:-1])
            )
            loop.iteration_count += count
            loop.entry_count += 0 if invocation in entered else count
            entered.add(invocation)
    return list(loops.values())
