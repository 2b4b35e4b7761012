"""Evaluates integer instructions, for one thread or for a numpy array of threads.

The results are used for estimates, never for a proof. Values are unsigned and 32 bits wide; a predicate is 0 or 1.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

Number = Any
"""An int, or an array of int64."""
type Evaluator = Callable[..., tuple[Number, ...]]
"""A function that takes data sources, then predicates, and returns its results in that order. Low words come first."""
type Modifiers = tuple[str, ...]
MASK_32 = 0xFFFFFFFF
_SIGN_BIT = 1 << 31
_COMPARISONS: dict[str, Callable[[Number, Number], Number]] = {
    "LT": lambda a, b: a < b,
    "LE": lambda a, b: a <= b,
    "GT": lambda a, b: a > b,
    "GE": lambda a, b: a >= b,
    "EQ": lambda a, b: a == b,
    "NE": lambda a, b: a != b,
}
BOOLEAN_OPERATORS: dict[str, Callable[[Number, Number], Number]] = {
    "AND": lambda a, b: a & b,
    "OR": lambda a, b: a | b,
    "XOR": lambda a, b: a ^ b,
}


def get_integer_evaluator(mnemonic: str) -> Evaluator | None:
    """Return the function that evaluates `mnemonic`, if any. An opcode and its uniform variant share one."""
    opcode, *modifiers = mnemonic.split(".")
    evaluator = _EVALUATORS.get(opcode) or _EVALUATORS.get(opcode.removeprefix("U"))
    return partial(evaluator, tuple(modifiers)) if evaluator else None


def cast_to_signed(value: Number) -> Number:
    return ((value & MASK_32) ^ _SIGN_BIT) - _SIGN_BIT


def select_value(condition: Number, if_true: Number, if_false: Number) -> Number:
    return if_false + (if_true - if_false) * condition


def _cast_operand(modifiers: Modifiers, value: Number) -> Number:
    return value & MASK_32 if "U32" in modifiers or "U64" in modifiers else cast_to_signed(value)


def _select_min(a: Number, b: Number) -> Number:
    return select_value(a < b, a, b)


def _evaluate_iadd(modifiers: Modifiers, *terms: Number) -> tuple[Number, ...]:
    if "64" in modifiers:
        low, high = sum(terms[::2]), sum(terms[1::2])
        return low & MASK_32, (high + (low >> 32)) & MASK_32
    total = sum(terms[1:], terms[0])
    return total & MASK_32, total >> 32 & 1, total >> 33 & 1  # Only the sum of the two carries is ever used.


def _evaluate_iadd3(modifiers: Modifiers, *terms: Number) -> tuple[Number, ...]:
    results = _evaluate_iadd(modifiers, *terms)
    return results if "64" in modifiers else (results[0], results[1] | results[2], results[2])


def _evaluate_imad(modifiers: Modifiers, a: Number, b: Number, *addends: Number) -> tuple[Number, ...]:
    if "WIDE" not in modifiers and "HI" not in modifiers:
        return (sum(addends, a * b & MASK_32) & MASK_32,)
    product = _cast_operand(modifiers, a) * _cast_operand(modifiers, b)
    low_addend, high_addend, *carry = addends or (0, 0)
    low = (product & MASK_32) + low_addend + sum(carry)
    high = (product >> 32 & MASK_32) + high_addend + (low >> 32)
    return (low & MASK_32, high & MASK_32, high >> 32) if "WIDE" in modifiers else (high & MASK_32, high >> 32)


def _evaluate_shift_add(modifiers: Modifiers, a: Number, b: Number, *rest: Number) -> tuple[Number, ...]:
    a = a & MASK_32
    if "HI" not in modifiers:
        shift, *carry = rest
        return _evaluate_iadd((), a << shift & MASK_32, b, *carry)
    high, shift, *carry = (cast_to_signed(a) >> 31, *rest) if "SX32" in modifiers else rest
    return _evaluate_iadd((), (high << shift & MASK_32) | a >> 32 - shift, b, *carry)


def _evaluate_funnel_shift(modifiers: Modifiers, low: Number, count: Number, high: Number) -> tuple[Number, ...]:
    max_count = 63 if "U64" in modifiers or "S64" in modifiers else 31 if "W" in modifiers else 32
    count = count & max_count if "W" in modifiers else _select_min(count, max_count)
    clamped = _select_min(count, 32)
    if "L" in modifiers:
        if "HI" in modifiers:
            return (((high << clamped & MASK_32) | low >> 32 - clamped) << count - clamped & MASK_32,)
        return (low << clamped & MASK_32,)
    high = _cast_operand(modifiers, high)
    if "HI" in modifiers:
        return (high >> count & MASK_32,)
    return (
        select_value(count > 32, high >> count - clamped & MASK_32, low >> clamped | (high << 32 - clamped & MASK_32)),
    )


@cache
def _compute_algebraic_normal_form(table: int) -> list[tuple[int, ...]]:
    """Return the truth table `table` as an XOR of products, each a tuple of input indices.

    This form takes few array operations to evaluate.
    """
    coefficients = [table >> row & 1 for row in range(8)]
    for bit in (1, 2, 4):
        coefficients = [
            value ^ coefficients[row ^ bit] if row & bit else value for row, value in enumerate(coefficients)
        ]
    return [tuple(index for index in range(3) if row & 4 >> index) for row in range(8) if coefficients[row]]


def _apply_truth_table(table: int, *inputs: Number) -> Number:
    result = 0
    for indices in _compute_algebraic_normal_form(table & 0xFF):
        product = inputs[indices[0]] if indices else MASK_32
        for index in indices[1:]:
            product = product & inputs[index]
        result = result ^ product
    return result


def _evaluate_lop3(
    _: Modifiers, a: Number, b: Number, c: Number, table: int, predicate: Number = 0
) -> tuple[Number, ...]:
    result = _apply_truth_table(table, a, b, c)
    return result, (result != 0) * 1 | predicate


def _evaluate_plop3(
    _: Modifiers, first_table: int, second_table: int, a: Number, b: Number, c: Number
) -> tuple[Number, ...]:
    return _apply_truth_table(first_table, a, b, c) & 1, _apply_truth_table(second_table, a, b, c) & 1


def _evaluate_comparison(modifiers: Modifiers, *sources: Number) -> tuple[Number, ...]:
    compare = _COMPARISONS[modifiers[0]]
    if "U64" in modifiers or "S64" in modifiers:
        low_a, a, low_b, b, predicate = sources
        result = select_value(
            a == b, compare(low_a, low_b) * 1, compare(_cast_operand(modifiers, a), _cast_operand(modifiers, b)) * 1
        )
    else:
        a, b, predicate, *low_word_result = sources
        result = compare(_cast_operand(modifiers, a), _cast_operand(modifiers, b)) * 1
        if low_word_result:
            result = select_value(a == b, low_word_result[0], result)
    combine = next(BOOLEAN_OPERATORS[name] for name in modifiers if name in BOOLEAN_OPERATORS)
    return combine(result, predicate), combine(result ^ 1, predicate)


def _evaluate_select(_: Modifiers, *sources: Number) -> tuple[Number, ...]:
    *values, predicate = sources
    width = len(values) // 2
    return tuple(select_value(predicate, values[index], values[width + index]) for index in range(width))


def _evaluate_min_max(modifiers: Modifiers, a: Number, b: Number, is_min: Number) -> tuple[Number, ...]:
    result = select_value((_cast_operand(modifiers, a) < _cast_operand(modifiers, b)) == is_min, a, b) & MASK_32
    return (select_value(result < _SIGN_BIT, result, 0) if "RELU" in modifiers else result,)


def _evaluate_min_max3(modifiers: Modifiers, a: Number, b: Number, c: Number, is_min: Number) -> tuple[Number, ...]:
    return _evaluate_min_max(modifiers, _evaluate_min_max(modifiers, a, b, is_min)[0], c, is_min)


def _evaluate_add_min_max(modifiers: Modifiers, a: Number, b: Number, c: Number, is_min: Number) -> tuple[Number, ...]:
    return _evaluate_min_max(modifiers, a + b, c, is_min)


def _evaluate_byte_permute(_: Modifiers, low: Number, selectors: Number, high: Number) -> tuple[Number, ...]:
    result = 0
    for index in range(4):
        selector = selectors >> 4 * index
        byte = select_value(selector >> 2 & 1, high, low) >> 8 * (selector & 3) & 0xFF
        result = result | select_value(selector >> 3 & 1, (byte >> 7) * 0xFF, byte) << 8 * index
    return (result,)


def _evaluate_sign_extend(modifiers: Modifiers, value: Number, bit_count: Number) -> tuple[Number, ...]:
    unused_bits = 32 - _select_min(bit_count, 32)
    return (_cast_operand(modifiers, value << unused_bits) >> unused_bits & MASK_32,)


def _evaluate_popcount(_: Modifiers, value: Number) -> tuple[Number, ...]:
    return (sum(value >> bit & 1 for bit in range(32)),)


def _evaluate_bit_reverse(_: Modifiers, value: Number) -> tuple[Number, ...]:
    return (sum((value >> bit & 1) << 31 - bit for bit in range(32)),)


def _evaluate_find_leading_one(modifiers: Modifiers, value: Number) -> tuple[Number, ...]:
    bit_index = sum((value >> bit != 0) * 1 for bit in range(32)) - 1
    return (select_value(value != 0, 31 - bit_index if "SH" in modifiers else bit_index, MASK_32),)


def _evaluate_bit_mask(_: Modifiers, start: Number, width: Number) -> tuple[Number, ...]:
    return (((1 << _select_min(width, 32)) - 1) << _select_min(start, 31) & MASK_32,)


_EVALUATORS: dict[str, Callable[..., tuple[Number, ...]]] = {
    **dict.fromkeys(("MOV", "R2UR", "S2R", "S2UR", "CS2R", "CS2UR"), lambda _, *values: values),
    "IADD": _evaluate_iadd,
    "VIADD": _evaluate_iadd,
    "IADD3": _evaluate_iadd3,
    "IMAD": _evaluate_imad,
    "IMUL": _evaluate_imad,
    "LEA": _evaluate_shift_add,
    "SHF": _evaluate_funnel_shift,
    "LOP3": _evaluate_lop3,
    "PLOP3": _evaluate_plop3,
    "ISETP": _evaluate_comparison,
    "SEL": _evaluate_select,
    "IMNMX": _evaluate_min_max,
    "VIMNMX": _evaluate_min_max,
    "VIMNMX3": _evaluate_min_max3,
    "VIADDMNMX": _evaluate_add_min_max,
    "IABS": lambda _, value: (abs(cast_to_signed(value)),),
    "PRMT": _evaluate_byte_permute,
    "SGXT": _evaluate_sign_extend,
    "POPC": _evaluate_popcount,
    "BREV": _evaluate_bit_reverse,
    "FLO": _evaluate_find_leading_one,
    "BMSK": _evaluate_bit_mask,
}
