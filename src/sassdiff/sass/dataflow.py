"""Solves forward dataflow problems over basic blocks."""

import heapq
from typing import Protocol

from sassdiff.sass.basic_blocks import BasicBlocks

# A value can need one pass over a loop for each register that it is copied through.
MAX_VISITS_PER_BLOCK = 300


class DataflowAnalysis[State](Protocol):
    def get_entry_state(self) -> State: ...

    def merge_states(self, block: int, incoming: list[State]) -> State:
        """Return the state at the start of `block`, given the `incoming` states of the edges reached so far."""

    def apply_transfer(self, block: int, state: State) -> list[State] | None:
        """Return the state on each outgoing edge of `block`, in successor order, or None to abort the analysis.

        It must not modify `state`.
        """


def solve_dataflow[State](blocks: BasicBlocks, analysis: DataflowAnalysis[State]) -> dict[int, State] | None:
    """Return the state at the start of each reachable block, or None if `analysis` aborted or did not converge."""
    edge_states: dict[int, dict[tuple[int, int], State]] = {block: {} for block in blocks.reverse_postorder}
    for entry in blocks.entries:
        edge_states[entry][-1, 0] = analysis.get_entry_state()
    states: dict[int, State] = {}
    visit_counts = dict.fromkeys(blocks.reverse_postorder, 0)
    worklist = _Worklist(blocks)
    while (block := worklist.pop_block()) is not None:
        state = analysis.merge_states(block, list(edge_states[block].values()))
        if block in states and states[block] == state:
            continue
        states[block] = state
        visit_counts[block] += 1
        if visit_counts[block] > MAX_VISITS_PER_BLOCK or (outgoing := analysis.apply_transfer(block, state)) is None:
            return None
        for edge_index, (successor, edge_state) in enumerate(zip(blocks.successors[block], outgoing, strict=True)):
            edge_states[successor][block, edge_index] = edge_state
            worklist.add_block(successor)
    return states


class _Worklist:
    """A queue of blocks that is drained in repeated reverse postorder passes.

    A loop with many inner loops therefore costs a few passes, not one pass per inner loop.
    """

    def __init__(self, blocks: BasicBlocks) -> None:
        self._blocks = blocks
        self._pass_index, self._rank = 0, -1
        self._heap: list[tuple[int, int]] = []
        self._queued: set[int] = set()
        for block in blocks.entries:
            self.add_block(block)

    def add_block(self, block: int) -> None:
        if block not in self._queued:
            rank = self._blocks.rank[block]
            self._queued.add(block)
            heapq.heappush(self._heap, (self._pass_index if rank > self._rank else self._pass_index + 1, rank))

    def pop_block(self) -> int | None:
        if not self._heap:
            return None
        self._pass_index, self._rank = heapq.heappop(self._heap)
        block = self._blocks.reverse_postorder[self._rank]
        self._queued.remove(block)
        return block
