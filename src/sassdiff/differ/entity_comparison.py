"""Compares two entities non-transitively, and collects the pairs of entities that they reference."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from sassdiff.differ.attribute_comparison import compare_attributes
from sassdiff.differ.data_comparison import compare_alignment, compare_data
from sassdiff.differ.indexed_constants import compute_offset_deltas, is_shifted_literal_pool, match_indexed_constants
from sassdiff.differ.matching.symbol_identity import SymbolIdentity
from sassdiff.differ.mercury import has_mercury_difference
from sassdiff.differ.proofs import compare_code
from sassdiff.differ.proofs.addresses import DATA_MOVED_FINDING
from sassdiff.model import finding_kinds
from sassdiff.model.result import EQUIVALENT_REASONS, Finding
from sassdiff.normalizer.entities import EXTERN, VARIABLES_BANK, Entity
from sassdiff.normalizer.fingerprints import find_referenced_banks
from sassdiff.normalizer.listing import Demangler, Listing, describe_entity
from sassdiff.sass.encoding import INSTRUCTION_BYTES

_UNDECODED_CODE_FINDING = finding_kinds.UNREAD_CODE.make_finding(
    "", "machine code changed", "the code differs; no available disassembler can decode it"
)
_MERCURY_FINDING = finding_kinds.MERCURY.make_finding(
    "",
    "Mercury code changed",
    "the Mercury form, which related GPUs run, differs, as when a scope changes between .gpu and .cluster",
)


class EntityPair(NamedTuple):
    base: Entity
    head: Entity


class ComparisonContext(NamedTuple):
    listings: dict[Entity, Listing]
    identity: SymbolIdentity
    demangle: Demangler
    is_accessed: bool = True  # False for variables that are not reachable from any kernel.


class EntityComparison:
    """The findings for one pair of entities, and the referenced pairs that must be compared in turn."""

    def __init__(self, pair: EntityPair, context: ComparisonContext) -> None:
        self._context = context
        self.findings: list[Finding] = []
        self.referenced_pairs: dict[EntityPair, None] = {}
        base, head = pair
        if EXTERN in (base.kind, head.kind):
            self._compare_declarations(base, head)
        elif base.is_code != head.is_code:
            self._add_replaced_finding(base, head)
        elif base.is_code:
            self._compare_functions(base, head)
        else:
            self.findings += compare_data(base, head, context.demangle)
            self.findings += compare_alignment(base, head, context.demangle, context.is_accessed)
            self._follow_relocations(base, head)

    @property
    def is_equivalent(self) -> bool:
        return all(finding.reason in EQUIVALENT_REASONS for finding in self.findings)

    def _format_name(self, entity: Entity) -> str:
        return describe_entity(entity, self._context.demangle)

    def _compare_declarations(self, base: Entity, head: Entity) -> None:
        """Compare `base` and `head`, at least one of which is extern. A definition is compared in its own unit."""
        if base.kind == head.kind:
            if (base.size, base.attributes) != (head.size, head.attributes):
                self.findings.append(
                    finding_kinds.DECLARATION.make_finding(self._format_name(head), "is declared differently")
                )
        elif base.is_linkable and head.is_linkable:
            self.findings.append(finding_kinds.MOVED.make_finding(self._format_name(head), "moved"))
        else:
            self._add_replaced_finding(base, head)

    def _compare_functions(self, base: Entity, head: Entity) -> None:
        base_listing, head_listing = self._context.listings.get(base), self._context.listings.get(head)
        if base_listing and head_listing:
            self._compare_listings(base_listing, head_listing)
        else:
            self._compare_undecoded_functions(base, head)
        self._compare_tables(base, head)
        self.findings += list(compare_attributes(base, head, self.findings))
        if self.is_equivalent and has_mercury_difference(base, head, base_listing, head_listing):
            self.findings.append(_MERCURY_FINDING)

    def _compare_undecoded_functions(self, base: Entity, head: Entity) -> None:
        if base.content != head.content or base.relocation_layout != head.relocation_layout:
            self.findings.append(_UNDECODED_CODE_FINDING)
        self._follow_relocations(base, head)
        reachable_banks = {*find_referenced_banks(base), *find_referenced_banks(head)}
        self._follow_banks(
            base,
            head,
            {number for side in (base, head) for number, bank in side.module.banks.items() if bank in reachable_banks},
        )

    def _compare_listings(self, base: Listing, head: Listing) -> None:
        difference = compare_code(base, head)
        self.findings += difference.findings
        for targets in dict.fromkeys((pair.base.target, pair.head.target) for pair in difference.reference_pairs):
            self._follow_reference(*targets)
        self._follow_unpaired_references(*difference.get_unpaired_references())
        bank_numbers = base.references.unresolved_banks | head.references.unresolved_banks
        if base.references.has_dynamic_constant_reads or head.references.has_dynamic_constant_reads:
            bank_numbers |= self._follow_indexed_constants(base.function, head.function)
        self._follow_banks(base.function, head.function, bank_numbers)
        if difference.index_map and self.is_equivalent:
            self._compare_subroutine_names(base.function, head.function, difference.index_map)

    def _compare_subroutine_names(self, base: Entity, head: Entity, index_map: Sequence[int]) -> None:
        demangle = self._context.demangle
        for offset, base_name in sorted(base.subroutines.items()):
            head_name = (
                head.subroutines.get(index_map[offset // INSTRUCTION_BYTES] * INSTRUCTION_BYTES, base_name)
                if offset // INSTRUCTION_BYTES < len(index_map)
                else base_name
            )
            if head_name != base_name:
                self._add_renamed_finding(demangle(base_name), demangle(head_name))

    def _compare_tables(self, base: Entity, head: Entity) -> None:
        offset_deltas = compute_offset_deltas(base, head)
        for name in sorted({*base.tables, *head.tables}):
            base_table, head_table = base.tables.get(name), head.tables.get(name)
            if (
                offset_deltas
                and base_table
                and head_table
                and is_shifted_literal_pool(base_table, head_table, offset_deltas)
            ):
                self.findings.append(DATA_MOVED_FINDING)
            else:
                self._follow_section(base_table, head_table)

    def _follow_indexed_constants(self, base: Entity, head: Entity) -> set[int]:
        """Follow the indexed constants of `base` and `head`, and return the banks to compare in full instead."""
        constant_pairs = match_indexed_constants(base, head)
        for pair in constant_pairs or ():
            self._follow_reference(*pair)
        return {VARIABLES_BANK} if constant_pairs is None else set()

    def _follow_banks(self, base: Entity, head: Entity, bank_numbers: set[int]) -> None:
        for number in sorted(bank_numbers):
            self._follow_section(base.module.banks.get(number), head.module.banks.get(number))

    def _follow_section(self, base: Entity | None, head: Entity | None) -> None:
        """Record the tables or banks `base` and `head` for comparison, or add a finding if only one exists."""
        if base and head:
            self.referenced_pairs[EntityPair(base, head)] = None
        elif unmatched := base or head:
            self.findings.append(finding_kinds.TABLE.make_finding(unmatched.name, "added" if head else "removed"))

    def _follow_relocations(self, base: Entity, head: Entity) -> None:
        if [(relocation.offset, relocation.type) for relocation in base.relocations] == [
            (relocation.offset, relocation.type) for relocation in head.relocations
        ]:
            for base_relocation, head_relocation in zip(base.relocations, head.relocations, strict=True):
                if base_relocation.target is not base or head_relocation.target is not head:
                    self._follow_reference(base_relocation.target, head_relocation.target)

    def _follow_reference(self, base: Entity, head: Entity) -> None:
        """Record the referenced entities `base` and `head` for comparison, or add a finding if they are distinct."""
        if not self._context.identity.is_same_entity(base, head):
            self._add_replaced_finding(base, head)
            return
        self.referenced_pairs[EntityPair(base, head)] = None
        if base.name != head.name and not base.is_anonymous:
            self._add_renamed_finding(self._format_name(base), self._format_name(head))

    def _follow_unpaired_references(self, bases: list[Entity], heads: list[Entity]) -> None:
        """Match `bases` and `heads`, the entities that differing code references, by name and then by contents."""
        for key in (_get_name_key, _get_contents_key):
            bases, heads = self._follow_matches(bases, heads, key)
        for entities, change in ((bases, "is no longer used"), (heads, "is now used")):
            self.findings += [
                finding_kinds.USAGE.make_finding(self._format_name(entity), change) for entity in entities
            ]

    def _follow_matches(
        self, bases: list[Entity], heads: list[Entity], key: Callable[[Entity], Hashable]
    ) -> tuple[list[Entity], list[Entity]]:
        """Follow the entities of `bases` and `heads` that match by `key`, and return the rest of each side."""
        unmatched_heads = defaultdict(list)
        for head in heads:
            unmatched_heads[key(head)].append(head)
        unmatched_bases = []
        for base in bases:
            candidates = unmatched_heads[key(base)] if key(base) else []
            if match := next((head for head in candidates if self._context.identity.is_same_entity(base, head)), None):
                candidates.remove(match)
                self._follow_reference(base, match)
            else:
                unmatched_bases.append(base)
        return unmatched_bases, [head for group in unmatched_heads.values() for head in group]

    def _add_replaced_finding(self, base: Entity, head: Entity) -> None:
        base_name, head_name = self._format_name(base), self._format_name(head)
        detail = (
            f"uses {head_name} instead of {base_name}"
            if base_name != head_name
            else f"uses another copy of {head_name}"
        )
        self.findings.append(finding_kinds.REPLACED.make_finding(base_name, "was replaced", detail))

    def _add_renamed_finding(self, base_name: str, head_name: str) -> None:
        self.findings.append(
            finding_kinds.RENAMED.make_finding(
                f"{base_name} → {head_name}", "renamed", f"{base_name} was renamed {head_name}"
            )
        )


def _get_name_key(entity: Entity) -> Hashable:
    return None if entity.is_anonymous else entity.label


def _get_contents_key(entity: Entity) -> Hashable:
    return entity.kind, entity.is_anonymous, entity.size, entity.content
