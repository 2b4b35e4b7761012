"""Aligns two listings, ignoring their registers, and splits the aligned rows into hunks.

Here a `row` is a position in the aligned diff, and an `index` is the position of an instruction in one listing.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.differ.hunks.sequence_alignment import align_sequences
from sassdiff.model.packed_rows import PackedRow, pack_rows
from sassdiff.model.result import Finding, Hunk, Mark, Row
from sassdiff.normalizer.listing import Demangler, Listing
from sassdiff.sass.encoding import SCHEDULING, describe_scheduling
from sassdiff.sass.operands import REGISTER_PATTERN

CONTEXT_ROWS = 3
MAX_HUNK_ROWS = 60
_MOVED_MARKS = {"-": "<", "+": ">"}
_MNEMONIC_PREFIX_LENGTH = 3  # Instructions that remain unaligned are paired if their mnemonics share this prefix.


class DiffExcerpt(NamedTuple):
    hunks: tuple[Hunk, ...]
    example_index: int  # The index of the hunk that best shows the focus opcodes.
    omitted_row_count: int


class _DiffSide:
    """One side of a diff. It has no instructions if `listing` is None."""

    def __init__(self, listing: Listing | None, demangle: Demangler) -> None:
        self.listing = listing
        self.instructions = listing.instructions if listing else []
        self.targets = listing.references.code_targets if listing else {}
        self._demangle = demangle
        self.keys = self._compute_alignment_keys()
        self.mnemonic_prefixes = [instruction.mnemonic[:_MNEMONIC_PREFIX_LENGTH] for instruction in self.instructions]
        self.rows: list[int] = []  # The row of each instruction.
        self.labels: dict[int, str] = {}

    def format_instruction(self, index: int | None) -> str:
        if self.listing is None or index is None:
            return ""
        return self.listing.format_instruction(index, lambda target: self.labels.get(target, "outside"), self._demangle)

    def prepend_label(self, index: int | None, text: str) -> str:
        return f"{self.labels[index]}: {text}" if index is not None and index in self.labels else text

    def get_word(self, index: int) -> int:
        return self.listing.get_instruction_word(index) if self.listing else 0

    def _compute_alignment_keys(self) -> list[str]:
        keys = [instruction.alignment_key for instruction in self.instructions]
        if self.listing:
            references = self.listing.references
            for index in {*references.data, *references.bank_offset_loads, *references.code_targets}:
                if index < len(keys) and self.instructions[index].jump_offset is None:
                    keys[index] = REGISTER_PATTERN.sub(
                        "_", self.listing.format_instruction(index, lambda _: "", self._demangle)
                    )
        return keys


class _TargetSpan(NamedTuple):
    """The rows that a branch target can denote: its own row, and the adjacent preceding rows that its side lacks."""

    first_row: int
    last_row: int
    is_head: bool
    target_index: int


class ListingDiff:
    """The aligned rows of two listings. One side is None for a kernel that was added or removed."""

    def __init__(self, base: Listing | None, head: Listing | None, demangle: Demangler) -> None:
        self._base, self._head = base_side, head_side = _DiffSide(base, demangle), _DiffSide(head, demangle)
        keys = [(base_side.keys, head_side.keys), (base_side.mnemonic_prefixes, head_side.mnemonic_prefixes)]
        self._alignment = list(align_sequences(keys, range(len(base_side.keys)), range(len(head_side.keys))))
        self._is_one_to_one = len(self._alignment) == len(base_side.keys) == len(head_side.keys)
        base_side.rows = [row for row, (index, _) in enumerate(self._alignment) if index is not None]
        head_side.rows = [row for row, (_, index) in enumerate(self._alignment) if index is not None]
        self._assign_labels()

    def build_full_hunks(self) -> tuple[Hunk, ...]:
        """Return a single hunk that contains every row."""
        return (self._build_hunk(range(len(self._alignment))),)

    def serialize_rows(self, base_costs: Sequence[int], head_costs: Sequence[int]) -> bytes:
        """Return every row in packed form, with its loop depth and its entries of `base_costs` and `head_costs`."""
        base, head = self._base, self._head
        loop_depths = [side.listing.loop_depths if side.listing else [] for side in (base, head)]

        def build_packed_row(row: int) -> PackedRow:
            base_index, head_index = self._alignment[row]
            mark, base_text, head_text = self._format_row(base_index, head_index)
            return (
                _MOVED_MARKS[mark] if row in self._moved_rows else mark,
                "" if base_text == head_text else base_text,
                head_text,
                loop_depths[0][base_index or 0] if head_index is None else loop_depths[1][head_index],
                base_costs[base_index] if base_costs and base_index is not None else 0,
                head_costs[head_index] if head_costs and head_index is not None else 0,
            )

        return pack_rows(map(build_packed_row, range(len(self._alignment))))

    def select_hunks(self, findings: Iterable[Finding], focus_opcodes: tuple[str, ...], row_limit: int) -> DiffExcerpt:
        """Return hunks with at most `row_limit` rows in total.

        The rows of `findings` are selected first, then those that change one of `focus_opcodes`, then other changes.
        """
        changed_rows = self._find_changed_rows()
        finding_rows = [row for row in map(self._get_finding_row, findings) if row is not None]
        focus_rows = [row for row in changed_rows if self._changes_opcode(row, focus_opcodes)] if focus_opcodes else []
        selected_rows = self._select_rows_with_context(chain(finding_rows, focus_rows, changed_rows), row_limit)
        runs = _split_into_runs(selected_rows)
        key_rows = selected_rows.intersection(finding_rows[:1] or focus_rows or changed_rows)

        def rank_example(run_index: int) -> tuple[bool, bool, int]:
            return key_rows.isdisjoint(runs[run_index]), len(runs[run_index]) <= 2 * CONTEXT_ROWS, len(runs[run_index])

        example_index = min(range(len(runs)), key=rank_example, default=0)
        return DiffExcerpt(
            tuple(map(self._build_hunk, runs)),
            example_index,
            len(changed_rows) - len(selected_rows.intersection(changed_rows)),
        )

    def add_head_position(self, finding: Finding) -> Finding:
        """Return `finding` with the head position that is aligned with its `base_position`, if it has one."""
        if finding.base_position is None:
            return finding
        return replace(finding, position=bisect_left(self._head.rows, self._base.rows[finding.base_position]))

    def _get_finding_row(self, finding: Finding) -> int | None:
        if finding.base_position is not None:
            return self._base.rows[finding.base_position]
        return None if finding.position is None else self._head.rows[finding.position]

    def _select_rows_with_context(self, rows: Iterable[int], row_limit: int) -> set[int]:
        selected: set[int] = set()
        for row in rows:
            if len(selected) + 2 * CONTEXT_ROWS >= row_limit:
                break
            selected.update(range(max(0, row - CONTEXT_ROWS), min(len(self._alignment), row + CONTEXT_ROWS + 1)))
        return selected

    def _changes_opcode(self, row: int, opcodes: tuple[str, ...]) -> bool:
        """Return whether the instruction forms in `row` differ, and either has one of `opcodes`."""
        base_index, head_index = self._alignment[row]
        base_form = None if base_index is None else self._base.instructions[base_index].form
        head_form = None if head_index is None else self._head.instructions[head_index].form
        return base_form != head_form and any(form.opcode in opcodes for form in (base_form, head_form) if form)

    def _find_changed_rows(self) -> list[int]:
        """Return the rows that differ in more than registers, or else in registers, or else in any bit."""
        base_keys, head_keys = self._base.keys, self._head.keys
        changed = {
            row for row, (i, j) in enumerate(self._alignment) if i is None or j is None or base_keys[i] != head_keys[j]
        }
        changed.update(self._iter_retargeted_rows())
        return sorted(changed) if changed else self._find_rows_with_different_encoding()

    def _iter_retargeted_rows(self) -> Iterator[int]:
        base, head = self._base, self._head
        for base_index, target in base.targets.items():
            head_index = self._alignment[base.rows[base_index]][1]
            if head_index is not None and base.labels.get(target) != head.labels.get(head.targets.get(head_index, -1)):
                yield base.rows[base_index]

    def _find_rows_with_different_encoding(self) -> list[int]:
        base, head = self._base, self._head
        differing = [row for row in range(len(self._alignment)) if base.get_word(row) != head.get_word(row)]
        return [
            row for row in differing if base.instructions[row].format_text() != head.instructions[row].format_text()
        ] or differing

    def _assign_labels(self) -> None:
        """Number the branch targets. Two targets share a label if only added or removed rows are between them."""
        label_number = 0
        unmatched: _TargetSpan | None = None
        for span in sorted([*self._get_target_spans(self._base), *self._get_target_spans(self._head)]):
            if unmatched and span.first_row <= unmatched.last_row and span.is_head != unmatched.is_head:
                unmatched = None
            else:
                label_number, unmatched = label_number + 1, span
            (self._head if span.is_head else self._base).labels[span.target_index] = f".L{label_number}"

    def _get_target_spans(self, side: _DiffSide) -> list[_TargetSpan]:
        bounds = [-1, *side.rows, len(self._alignment)]
        targets = {index for index in side.targets.values() if 0 <= index <= len(side.rows)}
        return [_TargetSpan(bounds[index] + 1, bounds[index + 1], side is self._head, index) for index in targets]

    def _build_hunk(self, rows: Sequence[int]) -> Hunk:
        moved_offsets = (offset for offset, row in enumerate(rows) if row in self._moved_rows)
        return Hunk(tuple(map(self._build_row, rows)), moved=tuple(moved_offsets))

    def _build_row(self, row: int) -> Row:
        mark, base_text, head_text = self._format_row(*self._alignment[row])
        return Row(mark, base_text, head_text, bisect_left(self._head.rows, row))

    def _format_row(self, base_index: int | None, head_index: int | None) -> tuple[Mark, str, str]:
        base_text, head_text = self._base.format_instruction(base_index), self._head.format_instruction(head_index)
        if base_index is not None and head_index is not None and base_text == head_text and self._is_one_to_one:
            base_word, head_word = self._base.get_word(base_index), self._head.get_word(head_index)
            if (base_word ^ head_word) & SCHEDULING.mask:
                base_text, head_text = (
                    f"{base_text}  [{describe_scheduling(base_word)}]",
                    f"{head_text}  [{describe_scheduling(head_word)}]",
                )
            elif base_word != head_word and self._has_same_operand_text:
                base_text, head_text = f"{base_text}  [{base_word:#x}]", f"{head_text}  [{head_word:#x}]"
        return (
            get_row_mark(base_text, head_text, REGISTER_PATTERN),
            self._base.prepend_label(base_index, base_text),
            self._head.prepend_label(head_index, head_text),
        )

    @cached_property
    def _has_same_operand_text(self) -> bool:
        """Whether all operands have the same text, so that only the instruction words can show the difference."""
        base_operands, head_operands = (
            [instruction.operand_text for instruction in side.instructions] for side in (self._base, self._head)
        )
        return base_operands == head_operands

    @cached_property
    def _moved_rows(self) -> set[int]:
        """The added and removed rows that each have their own unmatched row with an equal key on the opposite side."""
        base_keys, head_keys = self._base.keys, self._head.keys
        unmatched = [
            (row, i, j)
            for row, (i, j) in enumerate(self._alignment)
            if i is None or j is None or base_keys[i] != head_keys[j]
        ]
        removed = Counter(base_keys[i] for _, i, _ in unmatched if i is not None)
        added = Counter(head_keys[j] for _, _, j in unmatched if j is not None)
        moved = set()
        for row, i, j in unmatched:
            if i is None or j is None:
                key, opposite_counts = (head_keys[j or 0], removed) if i is None else (base_keys[i], added)
                if opposite_counts[key]:
                    opposite_counts[key] -= 1
                    moved.add(row)
        return moved


def get_row_mark(base_text: str, head_text: str, register_pattern: re.Pattern[str]) -> Mark:
    """Return the diff mark for a row with `base_text` and `head_text`. A side that lacks the row has empty text."""
    if base_text == head_text:
        return " "
    if not base_text or not head_text:
        return "+" if head_text else "-"
    return "~" if register_pattern.sub("", base_text) == register_pattern.sub("", head_text) else "!"


def _split_into_runs(rows: set[int]) -> list[list[int]]:
    """Split `rows` into runs of consecutive rows, each with at most `MAX_HUNK_ROWS` elements."""
    runs: list[list[int]] = []
    for row in sorted(rows):
        if not runs or runs[-1][-1] != row - 1 or len(runs[-1]) >= MAX_HUNK_ROWS:
            runs.append([])
        runs[-1].append(row)
    return runs
