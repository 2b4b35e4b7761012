"""Defines every kind of finding: its stable code, its reason and its rank in a report."""

from enum import IntEnum
from typing import NamedTuple

from sassdiff.model.result import Finding, Reason


class Rank(IntEnum):
    WEAKENED_SYNCHRONIZATION = 5
    CAUSE = 10  # A kernel's causes keep the order of their costs.
    MEMORY = 40
    DATA = 50
    MINOR_CAUSE = 55  # A side effect that makes no clear difference.
    NEW_OPCODES = 60
    MIX = 70
    RESOURCES = 80
    OPERANDS = 90
    SCHEDULE = 100
    CONSEQUENCE = 110
    ASSUMED_OCCUPANCY = 120
    ADDED_OR_REMOVED = 150
    HEURISTIC_MATCH = 160
    EQUIVALENT = 200


CAUSE_RANKS = (Rank.WEAKENED_SYNCHRONIZATION, Rank.CAUSE, Rank.MINOR_CAUSE)


class FindingKind(NamedTuple):
    code: str
    reason: Reason
    rank: Rank

    def make_finding(
        self, subject: str, change: str, detail: str = "", rank: Rank | None = None, opcodes: tuple[str, ...] = ()
    ) -> Finding:
        """Return a finding of this kind. `rank` overrides the kind's rank for a more or less severe change."""
        statement = detail or f"{subject} {change}".strip()
        return Finding(self.reason, int(rank or self.rank), subject, change, statement, self.code, opcodes)


RENAMED = FindingKind("renamed", "name", Rank.EQUIVALENT)
MOVED = FindingKind("moved", "name", Rank.EQUIVALENT)
DUPLICATE = FindingKind("duplicate", "name", Rank.EQUIVALENT)
MATCHED_HEURISTICALLY = FindingKind("guess", "name", Rank.EQUIVALENT)
DATA_MOVED = FindingKind("data-moved", "addresses", Rank.EQUIVALENT)
SUBROUTINES_MOVED = FindingKind("subroutines-moved", "addresses", Rank.EQUIVALENT)
ASSERT_MESSAGE = FindingKind("assert-message", "assert-lines", Rank.EQUIVALENT)
REGISTERS_REASSIGNED = FindingKind("registers-reassigned", "registers", Rank.EQUIVALENT)

REORDERED = FindingKind("reordered", "schedule", Rank.SCHEDULE)
SCHEDULING_BITS = FindingKind("scheduling-bits", "schedule", Rank.SCHEDULE)
PADDING = FindingKind("padding", "schedule", Rank.SCHEDULE)
OPERANDS = FindingKind("operands", "operands", Rank.OPERANDS)

CAUSE_CODES: list[str] = []
"""The codes of findings that can be regressions, and that `--deny` therefore accepts."""


def _register_cause(code: str, reason: Reason = "instructions") -> FindingKind:
    CAUSE_CODES.append(code)
    return FindingKind(code, reason, Rank.CAUSE)


SPILL = _register_cause("spill")
LOCAL_ARRAY = _register_cause("local-array")
ACCESS_WIDTH = _register_cause("access-width")
COALESCING = _register_cause("coalescing")
BANK_CONFLICTS = _register_cause("bank-conflicts")
CONSTANT_READS = _register_cause("constant-reads")
ADDRESS_SPACE = _register_cause("address-space")
READ_ONLY = _register_cause("read-only")
MEMORY_TRAFFIC = _register_cause("memory-traffic")
ATOMICS = _register_cause("atomics")
MEMORY_ORDER = _register_cause("memory-order")
FP64 = _register_cause("fp64")
DIVISION = _register_cause("division")
MATH_FUNCTION = _register_cause("math-function")
FMA = _register_cause("fma")
UNROLLING = _register_cause("unrolling")
CALL = _register_cause("call")
ASSERT = _register_cause("assert")
PRINTF = _register_cause("printf")
BARRIERS = _register_cause("barriers")
DIVERGENCE = _register_cause("divergence")
TENSOR_CORE = _register_cause("tensor-core")
ASYNC_COPY = _register_cause("async-copy")
ASYNC_WAIT = _register_cause("async-wait")
REGISTER_REALLOCATION = _register_cause("register-reallocation")
UNIFORMITY = _register_cause("uniformity")
CONVERSION = _register_cause("conversion")
LOOP_WORK = _register_cause("loop-work")
COMPILER_WARNING = _register_cause("compiler-warning")
OCCUPANCY = _register_cause("occupancy", "resources")
OTHER_WORK = FindingKind("other-work", "instructions", Rank.CAUSE)

PREDICATION = FindingKind("predication", "instructions", Rank.MEMORY)
CACHE_POLICY = FindingKind("cache-policy", "instructions", Rank.MEMORY)
OTHER_OPCODES = FindingKind("opcodes", "instructions", Rank.NEW_OPCODES)
INSTRUCTION_MIX = FindingKind("instruction-mix", "instructions", Rank.MIX)
UNREAD_CODE = FindingKind("unread-code", "instructions", Rank.MIX)
MERCURY = FindingKind("mercury", "instructions", Rank.MIX)

CONTENTS = FindingKind("contents", "data", Rank.DATA)
CALLEE = FindingKind("callee", "data", Rank.DATA)
REPLACED = FindingKind("replaced", "data", Rank.DATA)
RELINKED = FindingKind("relinked", "data", Rank.DATA)
TABLE = FindingKind("table", "data", Rank.CONSEQUENCE)
USAGE = FindingKind("usage", "data", Rank.CONSEQUENCE)

STACK_USE = FindingKind("stack", "resources", Rank.RESOURCES)
OTHER_ATTRIBUTE = FindingKind("other-attribute", "resources", Rank.RESOURCES)
ATTRIBUTE = FindingKind("attribute", "resources", Rank.RESOURCES)
DECLARATION = FindingKind("declaration", "resources", Rank.RESOURCES)


def classify_ptxas_warning(warning: str) -> FindingKind:
    return TENSOR_CORE if "wgmma" in warning else COMPILER_WARNING
