"""Assigns symbolic value numbers: two registers with the same value number are equal at run time."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from sassdiff.sass.operands import ALL_LOCATIONS, FIRST_PREDICATE, Location, Register

Value = int
type Registers = dict[Location, Value]
"""The value of each register. A missing location still has the value that it had at function entry."""


class Condition(NamedTuple):
    predicate: Value
    is_true: bool


class _Select(NamedTuple):
    """The value of a register after a predicated write."""

    predicate: Value
    if_true: Value
    if_false: Value


def get_register_value(registers: Registers, location: Location) -> Value:
    return registers.get(location, ~location)


def get_guard_condition(guard: Register | None, registers: Registers) -> Condition | None:
    if guard is None or guard.location is None:
        return None
    return Condition(get_register_value(registers, guard.location), "!" not in guard.prefix)


class ValueTable:
    """Assigns one value number to each distinct term."""

    def __init__(self) -> None:
        self._value_numbers: dict[Hashable, Value] = {}
        self._selects: dict[Value, _Select] = {}

    def intern_term(self, term: Hashable) -> Value:
        return self._value_numbers.setdefault(term, len(self._value_numbers))

    def simplify_value(self, value: Value, condition: Condition | None) -> Value:
        """Return what `value` equals whenever `condition` holds."""
        select = self._selects.get(value)
        if select is None or condition is None or select.predicate != condition.predicate:
            return value
        return select.if_true if condition.is_true else select.if_false

    def read_registers(
        self, registers: Registers, locations: Iterable[Location], condition: Condition | None
    ) -> list[Value]:
        values = [registers.get(location, ~location) for location in locations]
        return [self.simplify_value(value, condition) for value in values] if condition else values

    def write_register(
        self, registers: Registers, location: Location, value: Value, condition: Condition | None
    ) -> None:
        if condition:
            previous = self.simplify_value(
                get_register_value(registers, location), Condition(condition.predicate, not condition.is_true)
            )
            branches = (value, previous) if condition.is_true else (previous, value)
            value = self._intern_select(_Select(condition.predicate, *branches))
        registers[location] = value

    def assume_condition(self, registers: Registers, condition: Condition | None) -> Registers:
        """Return `registers` simplified for an edge that is taken only if `condition` holds."""
        if condition is None or self._selects.keys().isdisjoint(registers.values()):
            return registers
        return {location: self.simplify_value(value, condition) for location, value in registers.items()}

    def merge_paths(self, join_point: Hashable, paths: Sequence[Sequence[Registers]]) -> list[Registers]:
        """Return the registers of each program after `paths` meet at `join_point`.

        Each path has one register file per program. Values that are equal on all paths remain equal.
        """
        merger = _PathMerger(self, join_point, paths)
        return [merger.merge_registers([path[program] for path in paths]) for program in range(len(paths[0]))]

    def get_select_predicate(self, value: Value) -> Value | None:
        select = self._selects.get(value)
        return select.predicate if select else None

    def create_select(self, predicate: Value, if_true: Value, if_false: Value) -> Value:
        return self._intern_select(_Select(predicate, if_true, if_false))

    def _intern_select(self, select: _Select) -> Value:
        if select.if_true == select.if_false:
            return select.if_true
        value = self.intern_term(("choice", select))
        self._selects[value] = select
        return value


class _PathMerger:
    """Creates the phi values at one join point.

    An `incoming` tuple holds one register's value on each path. Phi values are numbered in order of creation.
    """

    def __init__(self, values: ValueTable, join_point: Hashable, paths: Sequence[Sequence[Registers]]) -> None:
        self._values = values
        self._join_point = join_point
        self._paths = paths
        self._phis: dict[tuple[Value, ...], Value] = {}
        self._guards: dict[tuple[int, Value], tuple[Value, ...]] | None = None

    def merge_registers(self, register_files: list[Registers]) -> Registers:
        merged = {}
        for location in sorted(set().union(*register_files)):
            incoming = tuple([registers.get(location, ~location) for registers in register_files])
            merged[location] = (
                incoming[0] if incoming.count(incoming[0]) == len(incoming) else self._merge_values(incoming)
            )
        return merged

    def _merge_values(self, incoming: tuple[Value, ...]) -> Value:
        """Return the merge of the `incoming` values, with the two cases of a predicated write merged separately.

        Where the guard is false, the register holds an arbitrary value, which must not affect the other case.
        """
        for path_index, value in enumerate(incoming):
            predicate = self._values.get_select_predicate(value)
            if predicate is not None and (guards := self._find_incoming_guards(path_index, predicate)):
                if_true, if_false = (
                    self._intern_phi(self._simplify_values(incoming, guards, is_true)) for is_true in (True, False)
                )
                return self._values.create_select(self._intern_phi(guards), if_true, if_false)
        return self._intern_phi(incoming)

    def _simplify_values(
        self, incoming: tuple[Value, ...], guards: tuple[Value, ...], is_true: bool
    ) -> tuple[Value, ...]:
        pairs = zip(incoming, guards, strict=True)
        return tuple(self._values.simplify_value(value, Condition(guard, is_true)) for value, guard in pairs)

    def _intern_phi(self, incoming: tuple[Value, ...]) -> Value:
        if incoming.count(incoming[0]) == len(incoming):
            return incoming[0]
        if incoming not in self._phis:
            self._phis[incoming] = self._values.intern_term(("join", self._join_point, len(self._phis)))
        return self._phis[incoming]

    def _find_incoming_guards(self, path_index: int, predicate: Value) -> tuple[Value, ...] | None:
        """Return the incoming values of a predicate register that holds `predicate` on path `path_index`."""
        if self._guards is None:
            self._guards = {}
            for location in range(FIRST_PREDICATE, ALL_LOCATIONS.stop):
                incoming = tuple(get_register_value(register_files[0], location) for register_files in self._paths)
                for index, value in enumerate(incoming):
                    self._guards.setdefault((index, value), incoming)
        return self._guards.get((path_index, predicate))
