"""Implements liveness analysis, which counts the live general-purpose registers at each instruction."""

from collections.abc import Iterable, Sequence

from sassdiff.sass.basic_blocks import BasicBlocks
from sassdiff.sass.instructions import Instruction
from sassdiff.sass.register_effects import get_register_effects

_GENERAL_REGISTER_COUNT = 255


def count_live_registers(instructions: Sequence[Instruction], blocks: BasicBlocks, allocated_count: int) -> list[int]:
    """Return, for each of `instructions`, the larger of its live-in and live-out register counts.

    Only the first `allocated_count` registers are counted. Register sets are represented as bit masks.
    """
    masks = {instruction: _compute_gen_kill_masks(instruction, allocated_count) for instruction in set(instructions)}
    masks_by_index = list(map(masks.__getitem__, instructions))
    counts = [0] * len(instructions)
    live_in = [0] * len(blocks.instruction_ranges)
    worklist = list(blocks.reverse_postorder)
    queued = set(worklist)
    while worklist:
        queued.remove(block := worklist.pop())
        live = 0
        for successor in blocks.successors[block]:
            live |= live_in[successor]
        for index in reversed(blocks.instruction_ranges[block]):
            gen, kill = masks_by_index[index]
            live_out, live = live, live & ~kill | gen
            counts[index] = max(live_out.bit_count(), live.bit_count())
        if live != live_in[block]:
            live_in[block] = live
            worklist += [predecessor for predecessor in blocks.predecessors[block] if predecessor not in queued]
            queued.update(blocks.predecessors[block])
    return counts


def _compute_gen_kill_masks(instruction: Instruction, allocated_count: int) -> tuple[int, int]:
    """Return the masks of the registers that `instruction` reads and that it always overwrites."""

    def build_mask(locations: Iterable[int]) -> int:
        return sum(
            1 << location for location in set(locations) if location < min(allocated_count, _GENERAL_REGISTER_COUNT)
        )

    effects = get_register_effects(instruction)
    return build_mask(effects.reads), 0 if instruction.guard else build_mask(effects.writes)
