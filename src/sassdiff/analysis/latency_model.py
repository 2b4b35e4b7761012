"""Estimates the cycles of one warp that runs alone, from the stall counts and scoreboards that the compiler encoded."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from sassdiff.analysis import machine_model
from sassdiff.normalizer.fingerprints import split_instruction_words
from sassdiff.normalizer.listing import Listing
from sassdiff.sass import encoding
from sassdiff.sass.instructions import Instruction
from sassdiff.sass.operands import Immediate

_SCOREBOARD_COUNT = 6
_HIGH_WORD_START_BIT = 64
_SYNC_LATENCIES = {
    "BAR": machine_model.BARRIER_LATENCY,
    "MEMBAR": machine_model.FENCE_LATENCIES["GPU"],
    "DEPBAR": 0,
    "LDGDEPBAR": 0,
    "LDGSTS": 0,
}
_MAX_COPY_GROUPS = 8


class ScoreboardState(NamedTuple):
    """The cycles until each operation in flight completes."""

    scoreboards: tuple[float, ...] = (0,) * _SCOREBOARD_COUNT
    copy_groups: tuple[float, ...] = (0,)  # The groups of asynchronous copies; the last is not committed yet.


class _Event(NamedTuple):
    instruction_index: int
    stall_cycles: int  # The cycles from the function's start, if every instruction executed once and none waited.
    wait_scoreboards: tuple[int, ...]
    write_scoreboard: int


class LatencyModel:
    def __init__(self, listing: Listing) -> None:
        self._instructions = listing.instructions
        high_words = split_instruction_words(listing.function.content)[: len(listing.instructions), 1].astype(np.int64)

        def extract_field(field: encoding.BitField) -> list[int]:
            return list((high_words >> field.start - _HIGH_WORD_START_BIT & (1 << field.width) - 1).tolist())

        self._cumulative_stalls = [0, *np.cumsum(np.maximum(extract_field(encoding.STALL), 1)).tolist()]
        self._wait_masks, self._write_scoreboards = (
            extract_field(encoding.WAIT_MASK),
            extract_field(encoding.WRITE_BARRIER),
        )
        self._state = ScoreboardState()
        self._result_cache: dict[object, tuple[float, ScoreboardState]] = {}
        self._events_by_block: dict[range, list[_Event]] = {}

    def issue_block(self, indices: range, latencies: tuple[tuple[int, float], ...]) -> float:
        """Return the cycles that the instructions at `indices` take after the block that was issued last.

        `latencies` holds the instruction index and the latency of each memory access.
        """
        key = indices, self._state, latencies
        if key not in self._result_cache:
            self._result_cache[key] = self._compute_block_timing(indices, self._state, dict(latencies))
        cycles, self._state = self._result_cache[key]
        return cycles

    def _compute_block_timing(
        self, indices: range, entry_state: ScoreboardState, latencies: Mapping[int, float]
    ) -> tuple[float, ScoreboardState]:
        start_cycle = self._cumulative_stalls[indices.start]
        ready_cycles, copy_groups = list(entry_state.scoreboards), list(entry_state.copy_groups)
        wait_cycles = 0.0
        for index, stall_cycles, wait_scoreboards, write_scoreboard in self._get_events(indices):
            now = issue_cycle = stall_cycles - start_cycle + wait_cycles
            for scoreboard in wait_scoreboards:
                now = max(now, ready_cycles[scoreboard])
            instruction = self._instructions[index]
            if instruction.opcode in _SYNC_LATENCIES:
                now = _apply_synchronization(instruction, now, copy_groups, latencies.get(index, 0))
            if write_scoreboard < _SCOREBOARD_COUNT and instruction.opcode != "LDGDEPBAR":
                ready_cycles[write_scoreboard] = max(
                    ready_cycles[write_scoreboard], now + latencies.get(index, machine_model.DEFAULT_LATENCY)
                )
            wait_cycles += now - issue_cycle
        cycles = self._cumulative_stalls[indices.stop] - start_cycle + wait_cycles
        if self._instructions[indices[-1]].info.transfer:
            cycles += machine_model.BRANCH_LATENCY
        return cycles, ScoreboardState(
            _compute_remaining_cycles(ready_cycles, cycles),
            _compute_remaining_cycles(copy_groups[-_MAX_COPY_GROUPS:], cycles),
        )

    def _get_events(self, indices: range) -> list[_Event]:
        """Return an event for each instruction at `indices` that synchronizes, or waits for or sets a scoreboard."""
        if indices not in self._events_by_block:
            self._events_by_block[indices] = [
                _Event(
                    index,
                    self._cumulative_stalls[index],
                    _SCOREBOARDS_BY_MASK[self._wait_masks[index]],
                    self._write_scoreboards[index],
                )
                for index in indices
                if self._wait_masks[index]
                or self._write_scoreboards[index] < _SCOREBOARD_COUNT
                or self._instructions[index].opcode in _SYNC_LATENCIES
            ]
        return self._events_by_block[indices]


_SCOREBOARDS_BY_MASK = [
    tuple(bit for bit in range(_SCOREBOARD_COUNT) if mask >> bit & 1) for mask in range(1 << _SCOREBOARD_COUNT)
]


def _apply_synchronization(instruction: Instruction, now: float, copy_groups: list[float], latency: float) -> float:
    """Update `copy_groups` for `instruction`, which issues at cycle `now`. Return the cycle when the warp resumes."""
    if instruction.opcode == "LDGSTS":
        copy_groups[-1] = max(copy_groups[-1], now + latency)
    elif instruction.opcode == "LDGDEPBAR":
        copy_groups.append(0)
    elif instruction.opcode == "DEPBAR":
        return max([now, *copy_groups[: -1 - get_pending_group_count(instruction)]])
    elif instruction.opcode == "MEMBAR":
        return now + machine_model.FENCE_LATENCIES.get(instruction.mnemonic[-3:], _SYNC_LATENCIES["MEMBAR"])
    return now + _SYNC_LATENCIES[instruction.opcode]


def get_pending_group_count(wait: Instruction) -> int:
    """Return how many groups of asynchronous copies the DEPBAR instruction `wait` leaves in flight."""
    return next((int(operand.value) for operand in wait.operands if isinstance(operand, Immediate)), 0)


def _compute_remaining_cycles(ready_cycles: Iterable[float], now: float) -> tuple[float, ...]:
    return tuple([cycle - now if cycle > now else 0 for cycle in ready_cycles])
