"""Executes the instructions of one basic block on the registers of a path."""

from collections.abc import Iterator

from msgspec import Struct

from sassdiff.analysis.machine_model import COMPARE_AND_SWAP_FACTOR
from sassdiff.analysis.simulation.access_patterns import LaneMask
from sassdiff.analysis.simulation.decoder import decode_instruction
from sassdiff.analysis.simulation.memory_traffic import MemoryFootprint, MemoryTraffic, compute_memory_traffic
from sassdiff.analysis.simulation.operations import (
    AddressExpression,
    DecodedOperation,
    OperationKind,
    SourceOperand,
    copy_values,
)
from sassdiff.analysis.simulation.path_state import PathState, select_by_lane
from sassdiff.analysis.simulation.slicing import compute_backward_slice
from sassdiff.analysis.simulation.values import (
    ARGUMENTS,
    DATA,
    RECIPROCAL,
    Comparison,
    InputValues,
    Registers,
    Value,
    get_first_lane,
)
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.instructions import Instruction
from sassdiff.sass.memory import MemoryAccess, get_memory_access, is_compare_and_swap, is_l1_bypassed
from sassdiff.sass.opcodes import MemoryOperation, MemorySpace

_MAX_COMPARISONS = 6
_TRUE = Value(1)
_MIN_WINDOW_HIGH_WORD = 1 << 16  # A generic address with at least this high word is in shared or local memory.


class BlockEffects(Struct, gc=False):
    traffic: list[MemoryTraffic]
    skipped_traffic: list[MemoryTraffic]  # The accesses whose predicate is false for the sample arguments.
    division_indices: list[int]


class Interpreter:
    def __init__(self, listing: Listing, inputs: InputValues) -> None:
        self._instructions = listing.instructions
        self._inputs = inputs
        self._slice = compute_backward_slice(listing)
        self._footprint = MemoryFootprint()
        self._decoded_blocks: dict[range, list[tuple[int, DecodedOperation]]] = {}

    def execute_block(self, indices: range, path: PathState) -> BlockEffects:
        """Execute the instructions at `indices` that are in the slice, and update the registers of `path`."""
        if indices not in self._decoded_blocks:
            operations = (
                (index, decode_instruction(self._instructions[index])) for index in indices if index in self._slice
            )
            self._decoded_blocks[indices] = [
                (index, operation)
                for index, operation in operations
                if operation.results or operation.kind is OperationKind.ACCESS
            ]
        registers, effects = path.registers, BlockEffects([], [], [])
        for index, operation in self._decoded_blocks[indices]:
            condition = self.evaluate_predicates(operation, registers) if operation.predicates else _TRUE
            if operation.function:
                results = self._compute_results(index, operation, registers, effects)
            elif operation.kind is OperationKind.ACCESS:
                results = self._execute_access(index, operation, condition, path, effects)
            else:
                results = self._read_sources_or_unknown(operation, registers)
            for location, value in zip(operation.results, results, strict=False):
                if location is not None:
                    is_predicated = operation.predicates and location in registers
                    registers[location] = (
                        _apply_predicate(condition, value, registers[location]) if is_predicated else value
                    )
        return effects

    def evaluate_predicates(self, operation: DecodedOperation, registers: Registers) -> Value:
        """Return the conjunction of the predicates of `operation`."""
        conjunction = _TRUE
        for source in operation.predicates:
            predicate = self._read_source(source, registers)
            conjunction = (
                predicate
                if conjunction is _TRUE
                else Value(
                    conjunction.concrete & predicate.concrete,
                    conjunction.dependence_mask | predicate.dependence_mask,
                    conjunction.comparisons + predicate.comparisons,
                )
            )
        return conjunction

    def _read_source(self, source: SourceOperand, registers: Registers) -> Value:
        key, transform = source
        value = registers.get(key) or self._inputs[key]
        return Value(transform(value.concrete), value.dependence_mask, value.comparisons) if transform else value

    def _compute_results(
        self, index: int, operation: DecodedOperation, registers: Registers, effects: BlockEffects
    ) -> list[Value]:
        assert operation.function
        values, arguments, dependence_mask = [], [], operation.added_dependence_mask
        for key, transform in operation.sources:  # This inlines `_read_source`, which is too slow to call here.
            value = registers.get(key) or self._inputs[key]
            values.append(value)
            arguments.append(transform(value.concrete) if transform else value.concrete)
            dependence_mask |= value.dependence_mask
        if operation.function is copy_values:  # Each word keeps its own dependence mask.
            return values
        if (
            operation.kind is OperationKind.DIVIDE
            and (values[0].dependence_mask ^ values[1].dependence_mask) & RECIPROCAL
        ):
            effects.division_indices.append(index)
            dependence_mask &= ~RECIPROCAL
        dependence_mask &= ~operation.cleared_dependence_mask
        comparisons = self._collect_comparisons(index, operation, values) if operation.tracks_comparisons else ()
        return [Value(result, dependence_mask, comparisons) for result in operation.function(*arguments)]

    def _collect_comparisons(
        self, index: int, operation: DecodedOperation, values: list[Value]
    ) -> tuple[Comparison, ...]:
        comparisons = [comparison for value in values for comparison in value.comparisons]
        if operation.kind is OperationKind.COMPARE:
            modifiers = self._instructions[index].modifiers
            left, right = values[0], values[2 if "U64" in modifiers or "S64" in modifiers else 1]
            comparisons.insert(
                0,
                Comparison(
                    index,
                    modifiers[0],
                    left.concrete,
                    right.concrete,
                    left.dependence_mask | right.dependence_mask | operation.added_dependence_mask,
                ),
            )
        return tuple(comparisons[:_MAX_COMPARISONS])

    def _execute_access(
        self, index: int, operation: DecodedOperation, condition: Value, path: PathState, effects: BlockEffects
    ) -> list[Value]:
        """Add the memory traffic of the instruction at `index` to `effects`, and return its results."""
        instruction = self._instructions[index]
        access = get_memory_access(instruction.form)
        assert access
        lanes = _get_active_lanes(condition, path.lanes)
        size, is_matrix = max(1, access.bits // 8), instruction.opcode in ("LDSM", "STSM")
        address = self._inputs[0]
        for access_kind, space, address in self._iter_addresses(operation, access, path.registers):
            traffic = compute_memory_traffic(
                index, access_kind, space, size, address, path.lanes if lanes is None else lanes, is_matrix
            )
            if access_kind == "atomic":
                _annotate_atomic(
                    traffic,
                    instruction,
                    is_conditional=bool((condition.dependence_mask | path.control_dependence_mask) & DATA),
                )
            if space == "global":
                traffic.bypasses_l1, traffic.is_async_copy = is_l1_bypassed(access), len(operation.addresses) > 1
                self._footprint.count_new_sectors(
                    traffic, address, update_footprint=bool(path.probability) and lanes is not None
                )
            (effects.skipped_traffic if lanes is None else effects.traffic).append(traffic)
        if access.space == "local" or access.operation == "atomic" or is_matrix:
            return self._read_sources_or_unknown(operation, path.registers)
        return [self._inputs.make_loaded_value(address, size, location or 0) for location in operation.results]

    def _read_sources_or_unknown(self, operation: DecodedOperation, registers: Registers) -> list[Value]:
        """Return the values of the sources of `operation`, or an unknown value for each result if it has no sources."""
        return [self._read_source(source, registers) for source in operation.sources] or [
            self._inputs[location] for location in operation.results
        ]

    def _iter_addresses(
        self, operation: DecodedOperation, access: MemoryAccess, registers: Registers
    ) -> Iterator[tuple[MemoryOperation, MemorySpace, Value]]:
        access_kind, space = access.operation, access.space
        if space == "texture":
            yield access_kind, "global", self._inputs[0]
        elif operands := operation.addresses:
            if len(operands) > 1:  # Only an asynchronous copy has two addresses.
                yield "store", "shared", self._evaluate_address(operands[0], registers)
            address = self._evaluate_address(operands[-1], registers)
            yield (
                access_kind,
                self._infer_address_space(operands[-1], registers) if space == "generic" else space,
                address,
            )

    def _evaluate_address(self, address: AddressExpression, registers: Registers) -> Value:
        """Return the low word of `address`, which is all that an access pattern needs."""
        low_word, dependence_mask = address.offset, 0
        for source in address.terms:
            value = self._read_source(source, registers)
            low_word = low_word + value.concrete
            dependence_mask |= value.dependence_mask
        return Value(low_word, dependence_mask)

    def _infer_address_space(self, address: AddressExpression, registers: Registers) -> MemorySpace:
        """Return the address space of the generic `address`.

        It can be global only if its high word comes from a pointer that was passed as an argument or loaded.
        """
        high_word = self._read_source(address.high_word, registers)
        return (
            "global"
            if high_word.dependence_mask & (ARGUMENTS | DATA)
            and get_first_lane(high_word.concrete) < _MIN_WINDOW_HIGH_WORD
            else "shared"
        )


def _annotate_atomic(traffic: MemoryTraffic, instruction: Instruction, is_conditional: bool) -> None:
    traffic.is_conditional = is_conditional
    if is_compare_and_swap(instruction.form):
        traffic.attempt_count = (
            COMPARE_AND_SWAP_FACTOR * traffic.pattern.thread_count / max(1, traffic.pattern.address_count)
        )


def _get_active_lanes(condition: Value, lanes: LaneMask) -> LaneMask | None:
    """Return the `lanes` in which `condition` can be true, or None if there are none."""
    if condition.dependence_mask & DATA:
        return lanes
    if isinstance(condition.concrete, int):
        return lanes if condition.concrete else None
    active: LaneMask = lanes & (condition.concrete != 0)
    return active if active.any() else None


def _apply_predicate(condition: Value, result: Value, previous: Value) -> Value:
    """Return `result` in the lanes where `condition` is true, and `previous` in the other lanes."""
    if isinstance(condition.concrete, int) and not condition.dependence_mask & DATA:
        selected = result if condition.concrete else previous
    else:
        selected = select_by_lane(condition.concrete, result, previous)
    return Value(selected.concrete, selected.dependence_mask | condition.dependence_mask, selected.comparisons)
