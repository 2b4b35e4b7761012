"""Defines the decoded form of an instruction: its source operands, its function and its result locations."""

from collections.abc import Callable, Hashable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from sassdiff.sass.instructions import Instruction
from sassdiff.sass.integer_semantics import MASK_32, Evaluator, Number
from sassdiff.sass.operand_widths import get_operand_widths
from sassdiff.sass.operands import Constant, Immediate, Location, Operand, Register
from sassdiff.sass.register_effects import count_result_operands, is_predicate


class OperationKind(Enum):
    INVALIDATE = auto()  # The results are unknown.
    COMPUTE = auto()
    COMPARE = auto()  # A computation whose results record what was compared.
    DIVIDE = auto()  # A computation that may be part of an integer division.
    ACCESS = auto()


class SourceOperand(NamedTuple):
    key: Hashable  # A location, or an operand that `InputValues` can evaluate.
    transform: Callable[[Number], Number] | None = None


class AddressExpression(NamedTuple):
    """An address whose low word is the sum of `terms` and `offset`."""

    terms: tuple[SourceOperand, ...]
    offset: int
    high_word: SourceOperand


class DecodedOperation(Struct, gc=False):
    kind: OperationKind
    results: tuple[Location | None, ...]
    sources: tuple[SourceOperand, ...] = ()
    function: Evaluator | None = None
    added_dependence_mask: int = 0  # What the results depend on besides the sources.
    cleared_dependence_mask: int = 0
    predicates: tuple[SourceOperand, ...] = ()  # It executes in the lanes where all of them are true.
    addresses: tuple[AddressExpression, ...] = ()
    tracks_comparisons: bool = False  # Whether the results are predicates, or contain predicates.
    source_read_mask: int = 0  # A bit for each location that the results are computed from.
    required_read_mask: int = 0  # A bit for each location that the predicates and the addresses read.


# A negation keeps its 33rd bit, which is the carry of a subtraction.
_PREFIX_TRANSFORMS: dict[str, Callable[[Number], Number]] = {
    "-": lambda value: (value ^ MASK_32) + 1,
    "~": lambda value: value ^ MASK_32,
    "!": lambda value: value ^ 1,
}
_TRUE, ZERO = Immediate(1), Immediate(0)


def decode_source(operand: Operand, word_index: int = 0) -> SourceOperand:
    """Return the source for one 32-bit word of `operand`. `word_index` is 1 for the high half of a wide operand."""
    if not isinstance(operand, Register | Constant):
        return SourceOperand(
            Immediate(int(operand.value) >> 32) if word_index and isinstance(operand, Immediate) else operand
        )
    transform = _PREFIX_TRANSFORMS.get("~" if word_index and operand.prefix == "-" else operand.prefix)
    if isinstance(operand, Constant):
        return SourceOperand(Constant(operand.bank, None, operand.offset + 4 * word_index), transform)
    if operand.location is None:
        return SourceOperand(_TRUE if operand.file.is_predicate else ZERO, transform)
    return SourceOperand(operand.location + word_index, transform)


def copy_values(*values: Number) -> tuple[Number, ...]:
    return values


def build_compute_operation(instruction: Instruction, function: Evaluator | None) -> DecodedOperation | None:
    """Return an operation that applies `function` to the source words of `instruction`, followed by its predicates.

    Return None if `function` is None, the operand widths are unknown, or a source has the `SIGN` suffix.
    """
    if function is None or (widths := get_operand_widths(instruction.form)) is None:
        return None
    count = count_result_operands(instruction)
    results, sources = instruction.operands[:count], instruction.operands[count:]
    data_operands = [operand for operand in sources if not is_predicate(operand)]
    if any(isinstance(operand, Register) and "SIGN" in operand.suffixes for operand in data_operands):
        return None
    data_sources = [
        decode_source(operand, word_index)
        for index, operand in enumerate(data_operands)
        for word_index in range(widths.get_source_width(index))
    ]
    predicates = map(decode_source, filter(is_predicate, sources))
    return DecodedOperation(
        OperationKind.COMPUTE,
        tuple(iter_result_locations(results, widths.result)),
        (*data_sources, *predicates),
        function,
    )


def iter_result_locations(results: tuple[Operand, ...], width: int) -> Iterator[Location | None]:
    """Yield the locations of `results`, predicates last, with None for a discarded result.

    `width` is the number of 32-bit words in each result that is not a predicate.
    """
    for result in sorted(results, key=is_predicate):
        if isinstance(result, Register):
            word_count = 1 if result.file.is_predicate else width
            yield from result.get_locations(word_count) or [None] * word_count
