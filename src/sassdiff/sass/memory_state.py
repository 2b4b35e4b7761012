"""Models the memory that a load may observe as a symbolic value, so that only non-aliasing accesses commute."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sassdiff.sass.instructions import Instruction
from sassdiff.sass.memory import MemoryAccess, get_memory_access, get_ordering
from sassdiff.sass.opcodes import Ordering
from sassdiff.sass.operands import ALL_LOCATIONS, Address, Location
from sassdiff.sass.value_numbering import Registers, Value, ValueTable, get_register_value

# The state of each memory space is stored in the register file, past the last register, so that merges cover it too.
_GLOBAL, _SHARED, _LOCAL, _FENCE = range(ALL_LOCATIONS.stop, ALL_LOCATIONS.stop + 4)
_ALL_SPACES = (_GLOBAL, _SHARED, _LOCAL)
_LOCATIONS_BY_SPACE = {"global": (_GLOBAL,), "texture": (_GLOBAL,), "shared": (_SHARED,), "local": (_LOCAL,)}
MAX_COMMUTING_STORES = 256  # Per store group.

type _RegisterReader = Callable[[Iterable[Location]], list[Value]]


class _MemoryLocation(NamedTuple):
    base: Hashable
    byte_range: range


@dataclass
class _SpaceState:
    """The latest group of stores to a memory space, and the state before that group.

    The stores of a group share one base address, and no two of them overlap.
    """

    prior_state: Value
    base: Hashable = None
    stores: set[Value] = field(default_factory=set)
    written_bytes: set[int] = field(default_factory=set)

    def is_disjoint_from(self, memory_location: _MemoryLocation | None) -> bool:
        return (
            memory_location is not None
            and memory_location.base == self.base
            and self.written_bytes.isdisjoint(memory_location.byte_range)
        )


class MemoryState:
    """The symbolic state of memory within one basic block."""

    def __init__(self, values: ValueTable, registers: Registers, fences_arithmetic: bool) -> None:
        """Read the initial state from `registers`. With `fences_arithmetic`, fences order pure instructions too."""
        self._values = values
        self._spaces = {location: _SpaceState(get_register_value(registers, location)) for location in _ALL_SPACES}
        self._last_fence = get_register_value(registers, _FENCE)
        self._fences_arithmetic = fences_arithmetic
        self.loads: Counter[Value] = Counter()  # A load can fault or poll a flag, so it must stay in its block.

    def apply_instruction(
        self, instruction: Instruction, block: int, inputs: Hashable, read_registers: _RegisterReader
    ) -> Value:
        """Update the state and return the result of `instruction`. `inputs` identifies its operation and operands."""
        ordering, access = get_ordering(instruction), get_memory_access(instruction.form)
        if ordering is Ordering.PURE:
            return self._values.intern_term((inputs, self._last_fence) if self._fences_arithmetic else inputs)
        if ordering is Ordering.CONVERGENT:
            return self._values.intern_term((inputs, block, self._last_fence))
        if ordering is Ordering.SERIALIZING or access is None:
            return self._apply_fence(inputs)
        spaces = [self._spaces[location] for location in _LOCATIONS_BY_SPACE.get(access.space, _ALL_SPACES)]
        memory_location = _get_memory_location(instruction, access, read_registers)
        if access.operation == "load":
            return self._apply_load(inputs, [] if "CONSTANT" in instruction.modifiers else spaces, memory_location)
        store = self._values.intern_term(inputs)
        for space in spaces:
            self._add_store(space, store, memory_location)
        return store

    def finish_block(self, registers: Registers) -> tuple[Value, ...]:
        """Write the state of each memory space and the last fence to `registers`, and return those values."""
        state = {location: self._intern_state(space) for location, space in self._spaces.items()} | {
            _FENCE: self._last_fence
        }
        registers.update(state)
        return tuple(state.values())

    def _apply_load(
        self, inputs: Hashable, spaces: list[_SpaceState], memory_location: _MemoryLocation | None
    ) -> Value:
        visible_states = (
            space.prior_state if space.is_disjoint_from(memory_location) else self._intern_state(space)
            for space in spaces
        )
        value = self._values.intern_term((inputs, self._last_fence, *visible_states))
        self.loads[value] += 1
        return value

    def _intern_state(self, space: _SpaceState) -> Value:
        return (
            self._values.intern_term((space.prior_state, frozenset(space.stores)))
            if space.stores
            else space.prior_state
        )

    def _add_store(self, space: _SpaceState, store: Value, memory_location: _MemoryLocation | None) -> None:
        if not space.is_disjoint_from(memory_location) or len(space.stores) >= MAX_COMMUTING_STORES:
            space.prior_state, space.stores, space.written_bytes = self._intern_state(space), set(), set()
        space.base = memory_location.base if memory_location else None
        space.stores.add(store)
        space.written_bytes.update(memory_location.byte_range if memory_location else ())

    def _apply_fence(self, inputs: Hashable) -> Value:
        self._last_fence = self._values.intern_term(
            (inputs, self._last_fence, *map(self._intern_state, self._spaces.values()))
        )
        self._spaces = {location: _SpaceState(self._last_fence) for location in _ALL_SPACES}
        return self._last_fence


def _get_memory_location(
    instruction: Instruction, access: MemoryAccess, read_registers: _RegisterReader
) -> _MemoryLocation | None:
    """Return the bytes that `instruction` accesses, or None if it has no address or may access shared memory.

    In shared memory, an access that other threads observe, such as a volatile one, looks like any other access.
    """
    address = next((operand for operand in instruction.operands if isinstance(operand, Address)), None)
    if address is None or access.space in ("shared", "generic"):
        return None
    width = 2 if "E" in instruction.modifiers else 1
    base = tuple((register.suffixes, *read_registers(register.get_locations(width))) for register in address.registers)
    return _MemoryLocation((access.space, base), range(address.offset, address.offset + access.bits // 8))
