"""Follows the branches, loops and calls of one function, and records each execution of a basic block."""

import heapq
from collections import defaultdict

from sassdiff.analysis.simulation.access_patterns import count_active_threads
from sassdiff.analysis.simulation.control_flow_info import ControlFlowInfo
from sassdiff.analysis.simulation.decoder import decode_instruction
from sassdiff.analysis.simulation.interpreter import Interpreter
from sassdiff.analysis.simulation.loop_sampling import LoopSampler
from sassdiff.analysis.simulation.path_state import Edge, Likelihood, PathState, merge_paths, split_path
from sassdiff.analysis.simulation.trace import BlockExecution, Trace
from sassdiff.analysis.simulation.values import DATA, FAST_PATH, UNKNOWN, InputValues, Value
from sassdiff.model.arch import get_arch_number
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.basic_blocks import NaturalLoop
from sassdiff.sass.calling_convention import RESULT_REGISTERS
from sassdiff.sass.opcodes import ControlTransfer

MAX_INSTRUCTIONS = 30_000
MAX_EXECUTED_INSTRUCTIONS = 400_000  # The limit for one simulation. Each level of loop nesting doubles the count.
_MAX_CALL_DEPTH = 12
_RETURN, _EXIT = -1, -2  # Edge targets that are not basic blocks.


class SimulationError(Exception):
    """A function cannot be simulated. The message completes "it was not analysed, as"."""


def simulate_thread_block(listing: Listing, block_shape: tuple[int, int, int]) -> Trace:
    """Return the trace of one thread block of `block_shape` that executes `listing`, or raise `SimulationError`."""
    if len(listing.instructions) > MAX_INSTRUCTIONS:
        raise SimulationError(f"it has more than {MAX_INSTRUCTIONS:,} instructions")
    if not listing.flow.is_resolved or not listing.instructions:
        raise SimulationError("its branch targets are unknown")
    return _Simulator(listing, block_shape).simulate_function()


class _Simulator:
    def __init__(self, listing: Listing, block_shape: tuple[int, int, int]) -> None:
        self._listing, self._instructions = listing, listing.instructions
        self._control_flow = ControlFlowInfo(listing)
        self._blocks = self._control_flow.blocks
        self._inputs = InputValues(listing.function, get_arch_number(listing.function.module.arch), block_shape)
        self._interpreter = Interpreter(listing, self._inputs)
        self._executions: list[BlockExecution] = []
        self._executed_instruction_count = self._call_depth = 0

    def simulate_function(self) -> Trace:
        self._simulate_region(0, PathState({}, self._inputs.lanes), None)
        return Trace(
            self._executions, count_active_threads(self._inputs.lanes).warp_count, self._inputs.block_axes_mask
        )

    def _simulate_region(self, entry_block: int, path: PathState, loop: NaturalLoop | None) -> list[Edge]:
        """Simulate each block that is reachable from `entry_block` once, in topological order.

        The region is one iteration of `loop`, or a function if `loop` is None. Return its exit edges and back edges.
        """
        rank, order = self._blocks.rank, self._blocks.reverse_postorder
        incoming_paths: defaultdict[int, list[PathState]] = defaultdict(list, {entry_block: [path]})
        queue, outgoing_edges = [rank[entry_block]], []
        while queue:
            block = order[heapq.heappop(queue)]
            inner_loop = self._control_flow.loops_by_header.get(block)
            path = merge_paths(incoming_paths.pop(block))
            for edge in (
                self._simulate_loop(inner_loop, path)
                if inner_loop and inner_loop is not loop
                else self._simulate_basic_block(block, path, loop)
            ):
                if edge.target < 0 or (loop and (edge.target == loop.header or edge.target not in loop.blocks)):
                    outgoing_edges.append(edge)
                    continue
                if rank[edge.target] <= rank[block]:
                    raise SimulationError("it has irreducible control flow")
                if edge.target not in incoming_paths:
                    heapq.heappush(queue, rank[edge.target])
                incoming_paths[edge.target].append(edge.path)
        return outgoing_edges

    def _simulate_basic_block(self, block: int, path: PathState, loop: NaturalLoop | None) -> list[Edge]:
        indices = self._blocks.instruction_ranges[block]
        self._executed_instruction_count += len(indices)
        if self._executed_instruction_count > MAX_EXECUTED_INSTRUCTIONS:
            raise SimulationError(f"simulating its loops takes more than {MAX_EXECUTED_INSTRUCTIONS:,} instructions")
        effects = self._interpreter.execute_block(indices, path)
        execution = BlockExecution(
            indices, *count_active_threads(path.lanes), path.likelihood, effects.traffic, effects.division_indices
        )
        self._executions.append(execution)
        if effects.skipped_traffic:
            self._executions.append(
                BlockExecution(
                    range(indices.start, indices.start), 0, 0, Likelihood.UNREACHED, effects.skipped_traffic, []
                )
            )
        return self._follow_terminator(block, path, loop, execution)

    def _follow_terminator(
        self, block: int, path: PathState, loop: NaturalLoop | None, execution: BlockExecution
    ) -> list[Edge]:
        """Return the edges along which `path` continues after the last instruction of `block`."""
        index, successors = execution.indices[-1], self._blocks.successors[block]
        instruction = self._instructions[index]
        transfer = instruction.info.transfer
        if transfer is None or instruction.form.never_executes or instruction.mnemonic.startswith("BRA.DIV"):
            return [Edge(target, path) for target in successors[-1:]]
        if self._listing.is_call(index):
            return [
                Edge(target, return_path) for return_path in self._simulate_call(index, path) for target in successors
            ]
        if index in self._control_flow.indirect_indices:
            return self._follow_jump_table(successors, path)
        targets = {ControlTransfer.EXIT: [_EXIT], ControlTransfer.RETURN: [_RETURN]}.get(transfer, []) + successors
        if len(set(targets)) < 2 or instruction.mnemonic.startswith("BRA.CONV"):
            return [Edge(target, path) for target in targets[:1]]
        return self._follow_conditional_branch(
            targets,
            self._interpreter.evaluate_predicates(decode_instruction(instruction), path.registers),
            path,
            loop,
            execution,
        )

    def _follow_conditional_branch(
        self, targets: list[int], condition: Value, path: PathState, loop: NaturalLoop | None, execution: BlockExecution
    ) -> list[Edge]:
        """Return the edges of a branch, without a slow path. `targets[0]` is taken where `condition` is true."""
        for target, alternative in (targets, targets[::-1]):
            if (
                index := self._control_flow.get_slow_path_index(
                    target, is_data_dependent=bool(condition.dependence_mask & DATA)
                )
            ) is not None:
                execution.slow_path_index = index
                return [Edge(alternative, path)]
        if condition.dependence_mask == FAST_PATH and isinstance(condition.concrete, int):
            return [Edge(targets[1 - condition.concrete], path)]
        execution.branch_condition = condition
        return self._split_at_branch(targets, condition, path, loop)

    def _split_at_branch(
        self, targets: list[int], condition: Value, path: PathState, loop: NaturalLoop | None
    ) -> list[Edge]:
        is_exit = [target not in loop.blocks if loop else target == _EXIT for target in targets]
        if not any(is_exit):
            return list(map(Edge, targets, split_path(path, condition)))
        exit_target, next_target = targets if is_exit[0] else targets[::-1]
        if condition.dependence_mask & DATA:
            path.control_dependence_mask |= 0 if loop else DATA
            return [
                Edge(exit_target, path.copy(), condition.comparisons, is_data_dependent=True),
                Edge(next_target, path),
            ]
        probability = path.probability
        paths = dict(zip(targets, split_path(path, condition), strict=True))
        if not loop:
            # A kernel is launched to do its work, so it continues even if the sample values make it exit.
            paths[next_target].probability = probability
        return [Edge(exit_target, paths[exit_target], condition.comparisons), Edge(next_target, paths[next_target])]

    def _follow_jump_table(self, successors: list[int], path: PathState) -> list[Edge]:
        edges = []
        for target in self._control_flow.exclude_subroutine_entries(successors):
            taken_path, path = split_path(path, Value(1, UNKNOWN))
            edges.append(Edge(target, taken_path))
        if edges:
            edges[-1].path.probability += path.probability
        return edges

    def _simulate_call(self, index: int, path: PathState) -> list[PathState]:
        """Return a list with the path after the call at `index`, or an empty list if the callee does not return."""
        entry_block = self._control_flow.get_callee_block(index)
        if entry_block is None:
            path.registers.update({location: self._inputs[location] for location in RESULT_REGISTERS})
            return [path]
        self._call_depth += 1
        if self._call_depth > _MAX_CALL_DEPTH:
            raise SimulationError("it is recursive")
        return_paths = [edge.path for edge in self._simulate_region(entry_block, path, None) if edge.target == _RETURN]
        self._call_depth -= 1
        return [merge_paths(return_paths)] if return_paths else []

    def _simulate_loop(self, loop: NaturalLoop, path: PathState) -> list[Edge]:
        sampler = LoopSampler(self._executions, path)
        while iteration_path := sampler.start_iteration():
            sampler.finish_iteration(self._simulate_region(loop.header, iteration_path, loop), loop.header)
        sampler.extrapolate_counts(
            self._blocks.instruction_ranges[loop.header].start, self._control_flow.is_spin_loop(loop)
        )
        return sampler.build_exit_edges()
