"""Checks basic blocks, dominators, loops and the dataflow solver."""

import random

import pytest
from listings import make_listing

from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.sass.basic_blocks import build_subroutine_blocks
from sassdiff.sass.dataflow import solve_dataflow

DIAMOND = "@P0 BRA 0x30; MOV R0, R1; BRA 0x40; MOV R0, R2; EXIT"
NESTED = "MOV R0, RZ; MOV R1, RZ; IADD3 R1, R1, 0x1, RZ; @P0 BRA 0x20; @P1 BRA 0x10; EXIT"


def test_diamond_has_four_blocks_and_no_loop():
    blocks = make_listing(DIAMOND).blocks
    assert [list(indices) for indices in blocks.instruction_ranges] == [[0], [1, 2], [3], [4]]
    assert blocks.successors == [[2, 1], [3], [3], []]
    assert (blocks.immediate_dominators, blocks.loops) == ({0: None, 1: 0, 2: 0, 3: 0}, [])


def test_nested_loops_are_found():
    assert make_listing(NESTED).blocks.loops == [(1, {1, 2, 3}), (2, {2})]


@pytest.mark.parametrize(
    "text",
    [
        "BRA 0x20; EXIT; BRA 0x10",  # The target of the backward branch does not dominate it.
        "@P0 BRA 0x20; @P1 EXIT; @P2 BRA 0x10; EXIT",  # The cycle is irreducible.
    ],
)
def test_backward_branch_without_dominance_is_not_loop(text):
    assert make_listing(text + "; EXIT").blocks.loops == []


def test_repeated_subroutine_call_is_not_loop():
    listing = make_listing("CALL.REL.NOINC 0x30; CALL.REL.NOINC 0x30; EXIT; RET.REL.NODEC R2 0x0", subroutines=[3])
    assert listing.flow.get_successors(3) == [1, 2]
    assert build_subroutine_blocks(listing.flow).loops == []


def test_dominators_agree_with_definition():
    generator = random.Random(1)
    for _ in range(200):
        branches = [f"{generator.choice(['@P0 ', '@P1 ', ''])}BRA {16 * generator.randrange(9):#x}" for _ in range(8)]
        blocks = make_listing(";".join([*branches, "EXIT"])).blocks
        for removed in blocks.reverse_postorder:
            successors = {block: [] if block == removed else targets for block, targets in enumerate(blocks.successors)}
            reachable_blocks = set(find_reachable_nodes([0], successors.get)) - {removed}
            assert {
                block for block in blocks.reverse_postorder if not blocks.is_dominator(removed, block)
            } == reachable_blocks


class VisitedBlocksAnalysis:
    def __init__(self, blocks):
        self.blocks = blocks

    def get_entry_state(self):
        return frozenset()

    def merge_states(self, block, incoming_states):
        return frozenset().union(*incoming_states)

    def apply_transfer(self, block, state):
        return [state | {block}] * len(self.blocks.successors[block])


def test_dataflow_propagates_along_back_edges():
    blocks = make_listing(NESTED).blocks
    assert solve_dataflow(blocks, VisitedBlocksAnalysis(blocks))[1] == {0, 1, 2, 3}


def test_dataflow_without_fixed_point_returns_none():
    class DivergingAnalysis(VisitedBlocksAnalysis):
        def apply_transfer(self, block, state):
            return [state | {len(state)}] * len(self.blocks.successors[block])

    blocks = make_listing(NESTED).blocks
    assert solve_dataflow(blocks, DivergingAnalysis(blocks)) is None
