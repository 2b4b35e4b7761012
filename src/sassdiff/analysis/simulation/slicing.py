"""Computes the backward slice of a function's memory accesses and branches, which is all that is simulated."""

from functools import lru_cache

from sassdiff.analysis.simulation.decoder import HIGH_MULTIPLY_MNEMONICS, MAX_CACHED_INSTRUCTIONS, decode_instruction
from sassdiff.analysis.simulation.operations import OperationKind
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.instructions import Instruction, InstructionForm
from sassdiff.sass.memory import get_memory_access
from sassdiff.sass.opcodes import get_opcode_info
from sassdiff.sass.operands import Location
from sassdiff.sass.register_effects import get_written_locations

# The key is the `id` of the instruction. Each entry references its instruction, which keeps the key valid.
_write_mask_cache: dict[int, tuple[int, Instruction]] = {}


def compute_backward_slice(listing: Listing) -> set[int]:
    """Return the indices of the accesses and branches of `listing`, and of the instructions that they depend on.

    Only dependences through addresses and predicates are followed from an access, unless its result is needed too.
    """
    blocks, instructions = listing.subroutine_blocks, listing.instructions
    slice_indices = _find_slice_roots(listing)
    write_masks = _get_write_masks(instructions)
    predecessors = _find_predecessors(listing)
    live_out = [0] * len(blocks.instruction_ranges)
    worklist = dict.fromkeys(blocks.reverse_postorder)  # The last block is popped first.
    while worklist:
        block, _ = worklist.popitem()
        live = live_out[block]
        for index in reversed(blocks.instruction_ranges[block]):
            if live & write_masks[index] or index in slice_indices:
                slice_indices.add(index)
                operation = decode_instruction(instructions[index])
                read_mask = (
                    operation.source_read_mask
                    if live & write_masks[index] or operation.kind is OperationKind.DIVIDE
                    else 0
                )
                live = (
                    (live if operation.predicates else live & ~write_masks[index])
                    | read_mask
                    | operation.required_read_mask
                )
        for predecessor in predecessors[block]:
            if live & ~live_out[predecessor]:
                live_out[predecessor] |= live
                worklist[predecessor] = None
    return slice_indices


def _find_slice_roots(listing: Listing) -> set[int]:
    """Return the indices of the accesses and control transfers of `listing`.

    Integer divisions are roots too, so that their executions can be counted.
    """
    has_division = any(form.opcode == "I2F" and "RP" in form.modifiers for form in listing.form_counts)
    roots: set[int] = set()
    for form, indices in listing.indices_by_form.items():
        if _is_slice_root(form) or (has_division and form.mnemonic.startswith(HIGH_MULTIPLY_MNEMONICS)):
            roots.update(indices)
        elif form.opcode == "LDC":
            roots.update(
                index for index in indices if (constant := listing.instructions[index].constant) and constant.register
            )
    return roots


@lru_cache(maxsize=1 << 14)
def _is_slice_root(form: InstructionForm) -> bool:
    access = get_memory_access(form)
    return bool(get_opcode_info(form.opcode).transfer or (access and access.space != "constant"))


def _get_write_masks(instructions: list[Instruction]) -> list[int]:
    """Return a mask for each of `instructions`, with a bit for each location that it writes.

    Equal instruction words share one object, so most instructions cost one cache lookup.
    """
    if len(_write_mask_cache) > MAX_CACHED_INSTRUCTIONS:
        _write_mask_cache.clear()
    masks = []
    for instruction in instructions:
        if (entry := _write_mask_cache.get(id(instruction))) is None:
            locations = (
                decode_instruction(instruction).results
                if instruction.opcode == "STL"
                else get_written_locations(instruction)
            )
            entry = _write_mask_cache[id(instruction)] = _build_location_mask(locations), instruction
        masks.append(entry[0])
    return masks


@lru_cache(maxsize=1 << 14)
def _build_location_mask(locations: tuple[Location | None, ...]) -> int:
    return sum(1 << location for location in set(locations) if location is not None)


def _find_predecessors(listing: Listing) -> list[list[int]]:
    """Return the predecessors of each basic block of `listing`, including those along call and return edges."""
    blocks = listing.subroutine_blocks
    predecessors: list[list[int]] = [[] for _ in blocks.instruction_ranges]
    for block, indices in enumerate(blocks.instruction_ranges):
        successor_indices = listing.flow.get_successors(indices[-1]) if listing.flow.subroutine_starts else []
        for successor in {*blocks.successors[block], *(blocks.block_by_start[index] for index in successor_indices)}:
            predecessors[successor].append(block)
    return predecessors
