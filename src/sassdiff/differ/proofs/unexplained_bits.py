"""Tracks which differences between the code of two functions are explained, and which bits remain unexplained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sassdiff.model.result import Finding
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.listing import Listing
from sassdiff.normalizer.references import Reference
from sassdiff.sass.calling_convention import ASSERT_STRING_REGISTERS
from sassdiff.sass.encoding import IMMEDIATE, OPCODE
from sassdiff.sass.instructions import Instruction, match_immediate_load


class InstructionPair(NamedTuple):
    base_index: int
    head_index: int
    base: Instruction
    head: Instruction


class ReferencePair(NamedTuple):
    """The corresponding references of a pair of instructions."""

    base_index: int
    base: Reference
    head: Reference


@dataclass
class CodeDifference:
    """The state that the proofs update. All instruction indices are those of the base, unless stated otherwise."""

    base: Listing
    head: Listing
    findings: list[Finding] = field(default_factory=list)
    # The head's index for each base instruction, or None if the instructions cannot be paired.
    index_map: Sequence[int] | None = None
    # The bits that differ and are not yet explained, by instruction index.
    unexplained_bits: dict[int, int] = field(default_factory=dict)
    # Whether paired instructions refer to different code, or to different offsets in a variable.
    has_target_mismatch: bool = False
    reference_pairs: list[ReferencePair] = field(default_factory=list)
    # The instructions whose text differs in an immediate or a constant offset that is explained.
    explained_immediate_indices: set[int] = field(default_factory=set)
    assert_string_indices: set[int] = field(default_factory=set)
    is_reordered: bool = False  # Whether the dataflow is equal although the instructions are not paired.

    @property
    def is_explained(self) -> bool:
        return self.is_reordered or (
            self.index_map is not None and not self.unexplained_bits and not self.has_target_mismatch
        )

    def get_instruction_pair(self, base_index: int) -> InstructionPair:
        head_index = self.index_map[base_index] if self.index_map else base_index
        return InstructionPair(
            base_index, head_index, self.base.instructions[base_index], self.head.instructions[head_index]
        )

    def get_unexplained_pairs(self) -> list[InstructionPair]:
        return [self.get_instruction_pair(index) for index in self.unexplained_bits]

    def explain_bits(self, base_index: int, bits: int, finding: Finding | None = None) -> None:
        """Toggle `bits`, which `finding` predicts to differ, in the unexplained bits of instruction `base_index`.

        A predicted bit that does not differ becomes set, so the instruction remains unexplained.
        """
        self.unexplained_bits[base_index] ^= bits
        if not self.unexplained_bits[base_index]:
            del self.unexplained_bits[base_index]
        if finding:
            self.add_finding(finding)

    def explain_immediate(self, pair: InstructionPair, finding: Finding | None) -> None:
        """Explain `pair` if its instructions load different immediates, possibly with different opcodes."""
        base_load, head_load = match_immediate_load(pair.base), match_immediate_load(pair.head)
        if not base_load or not head_load:
            return
        if not self.unexplained_bits[pair.base_index] & OPCODE.mask:
            self.explain_bits(pair.base_index, IMMEDIATE.get_flipped_bits(base_load.value, head_load.value), finding)
        elif (pair.base.guard_text, base_load.register) == (pair.head.guard_text, head_load.register):
            self.explain_bits(pair.base_index, self.unexplained_bits[pair.base_index], finding)
        self.explained_immediate_indices.add(pair.base_index)

    def add_finding(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)

    def clear_pairing(self) -> None:
        self.index_map, self.unexplained_bits, self.reference_pairs, self.has_target_mismatch = None, {}, [], False

    def get_unpaired_references(self) -> tuple[list[Entity], list[Entity]]:
        """Return the entities that the base and the head refer to in unpaired references, except assert strings."""
        base_indices = {pair.base_index for pair in self.reference_pairs} | self.assert_string_indices
        head_indices = {self.index_map[index] for index in base_indices} if self.index_map else set()
        return (
            list(_iter_referenced_entities(self.base, base_indices if self.index_map else set())),
            list(_iter_referenced_entities(self.head, head_indices)),
        )


def is_assert_string(listing: Listing, index: int, reference: Reference) -> bool:
    """Return whether `reference`, at instruction `index`, is to a string that is passed only to `__assertfail`."""
    return reference.target.is_anonymous and listing.is_used_only_by_assert(
        index, reference.register, ASSERT_STRING_REGISTERS
    )


def _iter_referenced_entities(listing: Listing, excluded_indices: set[int]) -> Iterator[Entity]:
    seen = set()
    for index, references in listing.references.data.items():
        for reference in references if index not in excluded_indices else ():
            if reference.target not in seen and not is_assert_string(listing, index, reference):
                seen.add(reference.target)
                yield reference.target
