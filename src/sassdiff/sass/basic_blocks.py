"""Computes basic blocks, their dominators and their natural loops."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.sass.control_flow import ControlFlow


class NaturalLoop(NamedTuple):
    header: int
    blocks: frozenset[int]


class BasicBlocks:
    """A control flow graph whose basic blocks are numbered in instruction order."""

    def __init__(
        self,
        flow: ControlFlow,
        get_successors: Callable[[int], list[int]],
        entries: Iterable[int] = (0,),
        labels: Iterable[int] = (),
    ) -> None:
        """Split the instructions of `flow` into basic blocks.

        `get_successors` is `flow.get_successors` or `flow.get_intraprocedural_successors`.
        `entries` and `labels` are instruction indices, each of which starts a block.
        """
        instruction_count = len(flow.instructions)
        terminators = {index: get_successors(index) for index in flow.transfer_indices}
        entries = [index for index in entries if index < instruction_count]
        self.instruction_ranges = _split_into_blocks(instruction_count, terminators, {0, *entries, *labels})
        self.block_by_start = {indices.start: block for block, indices in enumerate(self.instruction_ranges)}
        self.entries = [self.block_by_start[index] for index in entries]
        self.successors = [
            [
                self.block_by_start[index]
                for index in terminators.get(indices[-1], [indices.stop])
                if index < instruction_count
            ]
            for indices in self.instruction_ranges
        ]

    @cached_property
    def reverse_postorder(self) -> list[int]:
        """The reachable blocks, each before its successors except along loop edges."""
        postorder: list[int] = []
        visited: set[int] = set()
        stack = [(-1, iter(self.entries))]
        while stack:
            block, remaining = stack[-1]
            for successor in remaining:
                if successor not in visited:
                    visited.add(successor)
                    stack.append((successor, iter(self.successors[successor])))
                    break
            else:
                postorder.append(block)
                stack.pop()
        return postorder[-2::-1]

    @cached_property
    def rank(self) -> dict[int, int]:
        """The index of each reachable block in `reverse_postorder`."""
        return {block: index for index, block in enumerate(self.reverse_postorder)}

    @cached_property
    def predecessors(self) -> dict[int, list[int]]:
        predecessors: dict[int, list[int]] = {block: [] for block in self.reverse_postorder}
        for block in self.reverse_postorder:
            for successor in dict.fromkeys(self.successors[block]):
                predecessors[successor].append(block)
        return predecessors

    @cached_property
    def immediate_dominators(self) -> dict[int, int | None]:
        """The immediate dominator of each reachable block, by the algorithm of Cooper, Harvey and Kennedy."""
        idoms: dict[int, int | None] = dict.fromkeys(self.entries)
        non_entry_blocks = [block for block in self.reverse_postorder if block not in idoms]
        changed = True
        while changed:
            changed = False
            for block in non_entry_blocks:
                processed = [predecessor for predecessor in self.predecessors[block] if predecessor in idoms]
                idom: int | None = processed[0]
                for predecessor in processed[1:]:
                    idom = self._find_common_dominator(idom, predecessor, idoms)
                changed |= block not in idoms or idoms[block] != idom
                idoms[block] = idom
        return idoms

    def is_dominator(self, candidate: int, block: int) -> bool:
        """Return whether `candidate` dominates `block`."""
        return self._find_common_dominator(candidate, block, self.immediate_dominators) == candidate

    @cached_property
    def back_edges(self) -> dict[int, list[int]]:
        """For each loop header, the blocks that branch back to it."""
        latches: dict[int, list[int]] = {}
        for block in self.reverse_postorder:
            for header in self.successors[block]:
                if self.rank[header] <= self.rank[block] and self.is_dominator(header, block):
                    latches.setdefault(header, []).append(block)
        return latches

    @cached_property
    def loops(self) -> list[NaturalLoop]:
        return [
            NaturalLoop(header, self._find_loop_body(header, latches))
            for header, latches in sorted(self.back_edges.items())
        ]

    def _find_loop_body(self, header: int, latches: list[int]) -> frozenset[int]:
        return frozenset(
            find_reachable_nodes([header, *latches], lambda block: [] if block == header else self.predecessors[block])
        )

    def _find_common_dominator(self, first: int | None, second: int | None, idoms: dict[int, int | None]) -> int | None:
        while first is not None and second is not None and first != second:
            if self.rank[first] > self.rank[second]:
                first = idoms[first]
            else:
                second = idoms[second]
        return first if first == second else None


def build_subroutine_blocks(flow: ControlFlow) -> BasicBlocks:
    """Return the blocks of `flow` with each subroutine as a separate graph, so that two calls do not form a loop."""
    return BasicBlocks(flow, flow.get_intraprocedural_successors, entries=[0, *sorted(flow.subroutine_starts)])


def _split_into_blocks(instruction_count: int, terminators: dict[int, list[int]], labels: set[int]) -> list[range]:
    leaders = labels.union((index + 1 for index in terminators), *terminators.values())
    return [
        range(*bounds)
        for bounds in pairwise(
            [*sorted(index for index in leaders if 0 <= index < instruction_count), instruction_count]
        )
    ]
