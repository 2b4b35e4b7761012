"""Decodes the instructions that are not integer arithmetic but can still determine addresses and branches."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.analysis.simulation.operations import (
    DecodedOperation,
    OperationKind,
    SourceOperand,
    build_compute_operation,
    decode_source,
    iter_result_locations,
)
from sassdiff.analysis.simulation.values import DIVERGENT_DATA, FAST_PATH, RECIPROCAL, UNKNOWN_PREDICATE
from sassdiff.sass.builtin_routines import RANGE_REDUCTION_THRESHOLDS, is_extreme_value
from sassdiff.sass.instructions import Instruction
from sassdiff.sass.integer_semantics import BOOLEAN_OPERATORS, MASK_32, Number
from sassdiff.sass.operands import FIRST_PREDICATE, Immediate, Operand, Register
from sassdiff.sass.register_effects import get_written_locations, is_predicate


def _decode_float_comparison(instruction: Instruction) -> DecodedOperation | None:
    """Decode FSETP or DSETP. The result is treated as known only if `instruction` tests for an extreme value."""
    relation, *modifiers = instruction.modifiers
    *results, left, right, predicate = instruction.operands
    combine = next((BOOLEAN_OPERATORS[name] for name in modifiers if name in BOOLEAN_OPERATORS), None)
    if not combine or not is_predicate(predicate):
        return None
    locations, source = tuple(iter_result_locations(tuple(results), 1)), decode_source(predicate)
    predicted = _predict_float_comparison(relation, left, right)

    def compute_predicates(outcome: Number, *operands: Number) -> tuple[Number, ...]:
        return combine(outcome, operands[-1]), combine(outcome ^ 1, operands[-1])

    if predicted is None:
        return DecodedOperation(
            OperationKind.COMPARE,
            locations,
            (SourceOperand(UNKNOWN_PREDICATE), SourceOperand(UNKNOWN_PREDICATE), source),
            compute_predicates,
        )
    is_library_check = isinstance(right, Immediate) and right.value in RANGE_REDUCTION_THRESHOLDS
    return DecodedOperation(
        OperationKind.COMPUTE,
        locations,
        (SourceOperand(Immediate(int(predicted))), source),
        compute_predicates,
        FAST_PATH if is_library_check else 0,
    )


def _predict_float_comparison(relation: str, left: Operand, right: Operand) -> bool | None:
    """Return the result of `relation` for values that are neither NaN nor extreme, or None if it depends on them."""
    if relation in ("NAN", "NUM"):
        return relation == "NUM"
    if isinstance(right, Immediate) and is_extreme_value(right.value):
        is_less = right.value > 1
    elif left != right or relation[:2] not in ("EQ", "NE"):
        return None
    else:
        return relation[:2] == "EQ"
    return {"LT": is_less, "LE": is_less, "GT": not is_less, "GE": not is_less, "EQ": False, "NE": True}.get(
        relation[:2]
    )


def _decode_division_check(instruction: Instruction) -> DecodedOperation:
    return DecodedOperation(OperationKind.COMPUTE, get_written_locations(instruction), (), lambda: (0,), FAST_PATH)


def _apply_float_function(function: Callable[[Number], Number], value: Number) -> tuple[Number, ...]:
    with np.errstate(all="ignore"):
        result = function(np.asarray(value & MASK_32, np.uint32)).astype(np.int64) & MASK_32
    return (result if result.ndim else int(result),)


_DIVISION_FUNCTIONS: dict[str, Callable[[Number], Number]] = {
    "I2F": lambda bits: bits.astype(np.float32).view(np.uint32),
    "MUFU": lambda bits: np.asarray(np.float32(1) / bits.view(np.float32)).view(np.uint32),
    "F2I": lambda bits: np.asarray(np.nan_to_num(bits.view(np.float32)).astype(np.float64).clip(0, MASK_32)),
}


def _decode_division_operation(instruction: Instruction) -> DecodedOperation | None:
    """Decode a part of an integer division, which is computed through a floating-point reciprocal.

    Return None for other uses of these opcodes, whose results stay unknown.
    """
    starts_division = instruction.opcode == "I2F" and "RP" in instruction.modifiers
    if not starts_division and instruction.mnemonic not in ("MUFU.RCP", "F2I.FTZ.U32.TRUNC.NTZ"):
        return None
    operation = build_compute_operation(
        instruction, partial(_apply_float_function, _DIVISION_FUNCTIONS[instruction.opcode])
    )
    return (
        replace(operation, added_dependence_mask=RECIPROCAL if starts_division else 0)
        if operation and len(operation.sources) == 1
        else None
    )


def _decode_shuffle(instruction: Instruction) -> DecodedOperation | None:
    operation = build_compute_operation(instruction, partial(_compute_shuffle, instruction.modifiers[0]))
    is_broadcast = instruction.modifiers[0] == "IDX" and instruction.operand_text.endswith(("RZ, 0x1f", "0, 0x1f"))
    return operation and replace(operation, cleared_dependence_mask=DIVERGENT_DATA if is_broadcast else 0)


def _compute_shuffle(mode: str, value: Number, lane: Number, bounds: Number) -> tuple[Number, ...]:
    """Return the shuffled `value`, and the predicate that says whether the source lane is in range."""
    if isinstance(value, int):
        return value, 1
    lane_id = np.arange(len(value)) % WARP_SIZE
    segment_mask = bounds >> 8 & WARP_SIZE - 1
    requested_lane = {"UP": lane_id - lane, "DOWN": lane_id + lane, "BFLY": lane_id ^ lane}.get(
        mode, lane_id & segment_mask | lane & ~segment_mask
    )
    is_in_range = (requested_lane >= lane_id & segment_mask) & (
        requested_lane <= lane_id | ~segment_mask & WARP_SIZE - 1
    )
    source_lane = requested_lane % WARP_SIZE if mode == "IDX" else np.where(is_in_range, requested_lane, lane_id)
    return value[np.arange(len(value)) - lane_id + source_lane], is_in_range * 1


def _decode_vote(instruction: Instruction) -> DecodedOperation:
    *results, predicate = instruction.operands
    function = partial(_compute_vote, "ALL" in instruction.modifiers, not all(map(is_predicate, results)))
    locations = tuple(iter_result_locations(tuple(results), 1))
    return DecodedOperation(
        OperationKind.COMPUTE, locations, (decode_source(predicate),), function, cleared_dependence_mask=DIVERGENT_DATA
    )


def _compute_vote(requires_all: bool, returns_ballot: bool, predicate: Number) -> tuple[Number, ...]:
    ballot: Number
    if isinstance(predicate, int):
        ballot = MASK_32 * predicate
    else:
        ballot = np.repeat((predicate.reshape(-1, WARP_SIZE) << np.arange(WARP_SIZE)).sum(1), WARP_SIZE)
    result = (ballot == MASK_32 if requires_all else ballot != 0) * 1
    return (ballot, result) if returns_ballot else (result,)


def _decode_predicates_to_register(instruction: Instruction) -> DecodedOperation | None:
    register, _, initial_value, mask = instruction.operands
    if instruction.modifiers or not isinstance(mask, Immediate):
        return None
    bits = _get_predicate_bits(int(mask.value))

    def pack_predicates(initial: Number, *predicates: Number) -> tuple[Number, ...]:
        return (initial & ~int(mask.value) | sum(value << bit for bit, value in zip(bits, predicates, strict=True)),)

    sources = (decode_source(initial_value), *(SourceOperand(FIRST_PREDICATE + bit) for bit in bits))
    return DecodedOperation(
        OperationKind.COMPUTE, tuple(iter_result_locations((register,), 1)), sources, pack_predicates
    )


def _decode_register_to_predicates(instruction: Instruction) -> DecodedOperation | None:
    _, register, mask = instruction.operands
    if not isinstance(register, Register) or register.suffixes or not isinstance(mask, Immediate):
        return None
    bits = _get_predicate_bits(int(mask.value))
    results = tuple(FIRST_PREDICATE + bit for bit in bits)
    return DecodedOperation(
        OperationKind.COMPUTE,
        results,
        (decode_source(register),),
        lambda value: tuple(value >> bit & 1 for bit in bits),
    )


def _get_predicate_bits(mask: int) -> list[int]:
    return [bit for bit in range(7) if mask >> bit & 1]


SPECIAL_DECODERS: dict[str, Callable[[Instruction], DecodedOperation | None]] = {
    "FSETP": _decode_float_comparison,
    "DSETP": _decode_float_comparison,
    "FCHK": _decode_division_check,
    **dict.fromkeys(_DIVISION_FUNCTIONS, _decode_division_operation),
    "SHFL": _decode_shuffle,
    "VOTE": _decode_vote,
    "VOTEU": _decode_vote,
    "P2R": _decode_predicates_to_register,
    "R2P": _decode_register_to_predicates,
}
