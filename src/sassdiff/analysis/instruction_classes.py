"""Classifies instructions into the classes and groups that causes are reported in."""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from sassdiff.analysis import machine_model
from sassdiff.model.names import parse_name
from sassdiff.normalizer.function_properties import get_spill_indices
from sassdiff.normalizer.listing import Demangler, Listing
from sassdiff.sass import builtin_routines
from sassdiff.sass.calling_convention import ASSERT_FAIL, PRINTF, STACK_POINTER
from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.memory import MemoryAccess, get_memory_access, is_compare_and_swap
from sassdiff.sass.opcodes import ControlTransfer, ResultKind, get_opcode_info
from sassdiff.sass.operands import Immediate
from sassdiff.sass.pipes import is_double_precision, is_matrix_multiply
from sassdiff.sass.register_effects import get_register_effects


class InstructionClass(IntEnum):
    LOAD_STORE = auto()  # The loads and stores of global and shared memory.
    GENERIC_ACCESS = auto()
    READ_ONLY_LOAD = auto()
    SPILL = auto()
    LOCAL_ARRAY = auto()
    REGISTER_INDEXING = auto()
    ATOMIC = auto()
    MEMORY_ORDERING = auto()
    ASYNC_COPY = auto()
    FMA = auto()
    UNFUSED_ARITHMETIC = auto()
    FP64 = auto()
    DIVISION = auto()
    MATH_FUNCTION = auto()
    MMA = auto()
    MMA_WAIT = auto()
    BARRIER = auto()
    SHUFFLE = auto()
    DIVERGENCE_FALLBACK = auto()
    CALL = auto()
    OPAQUE_CALL = auto()  # A call whose callee is not in the listing.
    ASSERT = auto()
    PRINTF = auto()
    UNMODELLED = auto()


class Variant(IntEnum):
    """A distinction within one `InstructionClass` that rules depend on, so that no rule has to parse a label."""

    PLAIN = auto()
    COMPARE_AND_SWAP = auto()
    HARDWARE_APPROXIMATION = auto()
    INDIRECT_CALL = auto()


class InstructionGroup(NamedTuple):
    instruction_class: InstructionClass
    label: str  # A plural noun phrase, or the name of a callee.
    # The approximate cost per warp of the accompanying instructions. It is only used to rank causes.
    overhead_cycles: float = 0
    variant: Variant = Variant.PLAIN
    space: str = ""  # The address space of an `InstructionClass.LOAD_STORE` group.


def make_access_group(space: str, operation: str) -> InstructionGroup:
    return InstructionGroup(InstructionClass.LOAD_STORE, f"{space} {operation}s", space=space)


INTEGER_DIVISIONS = InstructionGroup(InstructionClass.DIVISION, "integer divisions by a run-time value", 3)
FP64_CONVERSIONS = InstructionGroup(InstructionClass.FP64, "conversions")
SPILLS = InstructionGroup(InstructionClass.SPILL, "spills")
MULTIPLIES = InstructionGroup(InstructionClass.UNFUSED_ARITHMETIC, "multiplies")
ADDS = InstructionGroup(InstructionClass.UNFUSED_ARITHMETIC, "adds")
_LOCAL_ARRAY_ACCESSES = InstructionGroup(InstructionClass.LOCAL_ARRAY, "local memory accesses")
_MIN_ARRAY_ELEMENTS = 3
_SCOPE_NAMES = {"CTA": "block", "SM": "block", "GPU": "device", "SYS": "system"}
_SCOPE_CYCLES = {"block": 1, "device": 2, "system": 4}
_HARDWARE_FUNCTIONS = {"SIN": "sines", "COS": "cosines", "EX2": "exponentials", "LG2": "logarithms", "TANH": "tanhs"}
_HARDWARE_DIVISIONS = {"RCP": "reciprocals", "RSQ": "reciprocal square roots", "SQRT": "square roots"}
_GROUPS_BY_OPCODE = {
    "FFMA": InstructionGroup(InstructionClass.FMA, "fused multiply-adds"),
    "DFMA": InstructionGroup(InstructionClass.FMA, "fused multiply-adds"),
    **dict.fromkeys(("FMUL", "DMUL", "HMUL2"), MULTIPLIES),
    **dict.fromkeys(("FADD", "DADD", "HADD2"), ADDS),
    **dict.fromkeys(("BAR", "UCGABAR_WAIT"), InstructionGroup(InstructionClass.BARRIER, "barriers", 2)),
    **dict.fromkeys(("SHFL", "REDUX", "MATCH"), InstructionGroup(InstructionClass.SHUFFLE, "warp shuffles")),
    "LDGSTS": InstructionGroup(InstructionClass.ASYNC_COPY, "asynchronous copies", 4),
    **dict.fromkeys(
        ("UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP"),
        InstructionGroup(InstructionClass.ASYNC_COPY, "bulk (TMA) copies", 16),
    ),
}
_UNMODELLED_OPCODES = (
    "NANOSLEEP",
    "SYNCS",
    "CCTL",
    "TEX",
    "TLD",
    "TLD4",
    "TXD",
    "UBLKPF",
    "UTMAPF",
    "LDTM",
    "STTM",
    "PREEXIT",
)


def group_instructions(listing: Listing, demangle: Demangler) -> dict[InstructionGroup, list[int]]:
    """Return the indices of the instructions of `listing` in each group. An instruction can be in several groups."""
    groups: defaultdict[InstructionGroup, list[int]] = defaultdict(list)
    for form, indices in listing.indices_by_form.items():
        for group in classify_form(form):
            groups[group] += indices
        for group, index in _classify_by_operands(listing, form, indices, demangle):
            groups[group].append(index)
    local_indices = [
        index for form, indices in listing.indices_by_form.items() if form.opcode in ("LDL", "STL") for index in indices
    ]
    spill_indices = _find_spills(listing, local_indices)
    for index in local_indices:
        groups[SPILLS if index in spill_indices else _LOCAL_ARRAY_ACCESSES].append(index)
    return {
        **groups,
        InstructionGroup(
            InstructionClass.REGISTER_INDEXING, "comparisons that select an array element", 0.5
        ): _find_register_indexing(listing),
    }


def _classify_by_operands(
    listing: Listing, form: InstructionForm, indices: list[int], demangle: Demangler
) -> Iterator[tuple[InstructionGroup, int]]:
    instructions = listing.instructions
    if form.opcode in builtin_routines.OPCODES_WITH_DISTINGUISHING_CONSTANTS:
        for index in indices:
            if name := builtin_routines.identify_math_function(instructions[index].alignment_key):
                yield InstructionGroup(InstructionClass.MATH_FUNCTION, f"uses of the precise {name}", 6), index
    elif form.opcode == "HFMA2":
        yield from ((group, index) for index in indices if (group := _classify_hfma2(instructions[index].operand_text)))
    elif get_opcode_info(form.opcode).transfer is ControlTransfer.CALL:
        yield from ((_classify_call(listing, index, demangle), index) for index in indices if listing.is_call(index))


@lru_cache(maxsize=1 << 14)
def classify_form(form: InstructionForm) -> tuple[InstructionGroup, ...]:
    """Return the groups that every instruction of `form` is in, regardless of its operands."""
    if form.never_executes:
        return ()
    groups = [
        *filter(None, [_GROUPS_BY_OPCODE.get(form.opcode)]),
        *_classify_arithmetic(form),
        *_classify_control(form),
    ]
    if access := get_memory_access(form):
        groups += _classify_access(form, access)
    return tuple(groups)


def _classify_arithmetic(form: InstructionForm) -> Iterator[InstructionGroup]:
    if is_double_precision(form):
        yield (
            FP64_CONVERSIONS
            if form.opcode == "F2F"
            else InstructionGroup(InstructionClass.FP64, "double-precision operations")
        )
    if is_matrix_multiply(form):
        yield InstructionGroup(InstructionClass.MMA, f"{form.mnemonic} operations", 2)
    if form.opcode == "MUFU" and (function := _HARDWARE_FUNCTIONS.get(form.modifiers[0])):
        yield InstructionGroup(
            InstructionClass.MATH_FUNCTION, f"hardware {function}", variant=Variant.HARDWARE_APPROXIMATION
        )
    if form.opcode == "MUFU" and (division := _HARDWARE_DIVISIONS.get(form.modifiers[0])):
        yield InstructionGroup(
            InstructionClass.DIVISION, f"hardware {division}", variant=Variant.HARDWARE_APPROXIMATION
        )


def _classify_control(form: InstructionForm) -> Iterator[InstructionGroup]:
    if form.opcode == "MEMBAR":
        scope = _get_memory_scope(form)
        yield InstructionGroup(InstructionClass.MEMORY_ORDERING, f"{scope}-scope fences", 20 * _SCOPE_CYCLES[scope])
    elif form.mnemonic.startswith("WARPGROUP.DEPBAR"):
        yield InstructionGroup(InstructionClass.MMA_WAIT, "waits for wgmma", 8)
    elif form.mnemonic.startswith("BRA.DIV"):
        yield InstructionGroup(InstructionClass.DIVERGENCE_FALLBACK, "fallback paths for a diverged warp", 1)
    elif form.opcode in _UNMODELLED_OPCODES or (
        get_opcode_info(form.opcode).result_kind is ResultKind.UNKNOWN and form.opcode != "BMOV"
    ):
        yield InstructionGroup(InstructionClass.UNMODELLED, f"{form.opcode} instructions")


def _classify_access(form: InstructionForm, access: MemoryAccess) -> Iterator[InstructionGroup]:
    modifiers = form.modifiers
    if access.operation == "atomic":
        yield _classify_atomic(form, access)
    elif access.space in ("global", "shared", "generic") and not form.opcode.startswith("U"):
        yield make_access_group(access.space, access.operation)
        if access.space == "generic":
            yield InstructionGroup(InstructionClass.GENERIC_ACCESS, "generic accesses", 1)
        if "CONSTANT" in modifiers:
            yield InstructionGroup(InstructionClass.READ_ONLY_LOAD, "read-only loads")
        if "STRONG" in modifiers or "MMIO" in modifiers:
            scope = _get_memory_scope(form)
            label = f"{'volatile or ' if scope == 'system' else ''}{scope}-scope {access.operation}s"
            yield InstructionGroup(InstructionClass.MEMORY_ORDERING, label, _SCOPE_CYCLES[scope])


def _classify_atomic(form: InstructionForm, access: MemoryAccess) -> InstructionGroup:
    variant = Variant.PLAIN
    if is_compare_and_swap(form):
        kind, cycles, variant = "compare-and-swaps", 2, Variant.COMPARE_AND_SWAP
    elif form.opcode in ("ATOMG", "ATOM"):
        kind, cycles = "atomics that return a value", 1
    else:
        kind, cycles = "atomics", 0
    label = f"{'64-bit ' if access.bits == 64 else ''}{'shared' if access.space == 'shared' else 'global'} {kind}"
    if "STRONG.SYS" in access.policy:
        return InstructionGroup(InstructionClass.ATOMIC, f"{label} at system scope", cycles + 1, variant)
    return InstructionGroup(InstructionClass.ATOMIC, label, cycles, variant)


def _get_memory_scope(form: InstructionForm) -> str:
    return next((_SCOPE_NAMES[modifier] for modifier in form.modifiers if modifier in _SCOPE_NAMES), "device")


def _classify_call(listing: Listing, index: int, demangle: Demangler) -> InstructionGroup:
    callee = listing.get_callee_name(index)
    if ASSERT_FAIL in callee or "__assert_fail" in callee:
        return InstructionGroup(InstructionClass.ASSERT, "asserts", 1)
    if callee == PRINTF:
        return InstructionGroup(InstructionClass.PRINTF, "calls of printf", machine_model.DRIVER_CALL_CYCLES)
    if division := builtin_routines.identify_division_routine(callee):
        return InstructionGroup(InstructionClass.DIVISION, division, 6)
    if builtin_routines.is_builtin_routine(callee):
        return InstructionGroup(
            InstructionClass.MATH_FUNCTION,
            f"calls of {callee.rpartition('$')[2]}",
            0 if builtin_routines.is_slow_path(callee) else 20,
        )
    name = parse_name(demangle(callee)).qualified
    is_in_listing = listing.instructions[index].jump_offset is not None and not listing.flow.is_external_transfer(index)
    instruction_class = InstructionClass.CALL if is_in_listing else InstructionClass.OPAQUE_CALL
    return (
        InstructionGroup(instruction_class, name, 3)
        if name
        else InstructionGroup(instruction_class, "a function pointer", 3, Variant.INDIRECT_CALL)
    )


def _classify_hfma2(operand_text: str) -> InstructionGroup | None:
    """Return the group of an HFMA2, which the compiler also uses as a multiply, an add or a move. A move has none."""
    if "-RZ, RZ" in operand_text:
        return None
    return _GROUPS_BY_OPCODE[
        "FMUL" if operand_text.endswith("-RZ") else "FADD" if ", 1, 1, " in operand_text else "FFMA"
    ]


def _find_register_indexing(listing: Listing) -> list[int]:
    """Return the indices of the comparisons that select an element of an array in registers.

    The compiler can keep a dynamically indexed array in registers by comparing the byte offset with each element's.
    """
    indices_by_selector = defaultdict(list)
    comparison_indices = listing.indices_by_form.get(InstructionForm("ISETP.EQ.AND"), [])
    for index in comparison_indices if len(comparison_indices) >= _MIN_ARRAY_ELEMENTS else ():
        selector, offset = listing.instructions[index].operands[2:4]
        if isinstance(offset, Immediate) and not offset.value % 4:
            indices_by_selector[selector].append(index)
    return [
        index for indices in indices_by_selector.values() if len(indices) >= _MIN_ARRAY_ELEMENTS for index in indices
    ]


def _find_spills(listing: Listing, local_indices: list[int]) -> set[int]:
    """Return the indices of the spill loads and stores, given the local memory accesses at `local_indices`.

    If the assembler does not annotate spills, all those accesses are spills if the stack's address is never taken.
    """
    if (annotated := get_spill_indices(listing.function) if local_indices else set()) is not None:
        return annotated
    non_local = (instruction for instruction in listing.instructions if instruction.info.space != "local")
    readers = [instruction for instruction in non_local if STACK_POINTER in get_register_effects(instruction).reads]
    return (
        set(local_indices) if all(STACK_POINTER in get_register_effects(reader).writes for reader in readers) else set()
    )
