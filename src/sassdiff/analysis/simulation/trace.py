"""Defines the execution trace that a simulation produces."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from sassdiff.analysis.simulation.memory_traffic import MemoryTraffic
from sassdiff.analysis.simulation.path_state import Likelihood
from sassdiff.analysis.simulation.values import Value


@dataclass(frozen=True, eq=False)
class LoopInvocation:
    """One entry into a loop."""

    header_index: int  # The index of the loop header's first instruction.
    bound_dependence_mask: int  # What the trip count depends on; 0 if it is a compile-time constant.
    has_known_trip_count: bool
    stride: int  # The stride of the induction variable; 0 if there is none.
    may_exit_early: bool  # Whether a data-dependent exit can precede the exit on the induction variable.


class BlockExecution(Struct, gc=False):
    """One execution of a basic block by some of the warps."""

    indices: range
    warp_count: int
    thread_count: int
    likelihood: Likelihood
    traffic: list[MemoryTraffic]
    division_indices: list[int]  # The instructions that divide integers.
    slow_path_index: int | None = None  # The slow-path call or trap that the block may branch to.
    branch_condition: Value | None = None
    execution_count: float = 1  # The number of executions that this record represents.
    loops: tuple[LoopInvocation, ...] = ()  # The enclosing loops, outermost first.


class Trace(NamedTuple):
    executions: list[BlockExecution]
    warp_count: int
    block_axes_mask: int  # The axes of `blockIdx` that the code reads, as dependence bits.
    is_complete: bool = True  # False if nothing was simulated, and every instruction is counted once.
