"""Determines which kernels of the base and the head correspond, and which pairs are identical without disassembly."""

from collections.abc import Iterator

from sassdiff.differ.entity_comparison import ComparisonContext, EntityPair
from sassdiff.differ.matching.kernels import KernelPair, MatchBasis, match_kernels
from sassdiff.differ.matching.symbol_identity import SymbolIdentity
from sassdiff.differ.matching.symbol_resolution import LinkComparator
from sassdiff.differ.transitive_comparison import TransitiveComparison, compare_transitively
from sassdiff.model.names import match_kernel_patterns
from sassdiff.model.result import EQUIVALENT_REASONS, Finding
from sassdiff.normalizer.demangle import build_demangler
from sassdiff.normalizer.device_code import DeviceCode, TargetEntity
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.fingerprints import Fingerprinter
from sassdiff.normalizer.listing import Listing

MAX_BATCH_BYTES = 32 << 20  # The amount of code whose disassembly is kept in memory at one time.


class Correspondence:
    def __init__(self, base: DeviceCode, head: DeviceCode, patterns: tuple[str, ...]) -> None:
        """Match `base` and `head`. Only kernels that match `patterns` are compared, or all if `patterns` is empty."""
        self._base, self._head, self._patterns = base, head, patterns
        self._fingerprint = Fingerprinter()
        self.demangle = build_demangler([*base.get_symbol_names(), *head.get_symbol_names()])
        all_pairs = match_kernels(base.get_root_entities(), head.get_root_entities(), self._fingerprint)
        self.pairs = self._select_pairs(all_pairs)
        self._identity = SymbolIdentity(base.target_by_module, head.target_by_module, all_pairs)
        self._link_findings = LinkComparator(all_pairs, self._fingerprint, self.demangle).find_link_changes(
            base.objects, head.objects
        )
        self._relinked_modules = {entity.module for entity in self._link_findings}

    def is_identical(self, pair: KernelPair) -> bool:
        """Return True only if disassembly cannot reveal a difference between the sides of `pair`."""
        base, head, basis = pair
        if not base or not head or basis != MatchBasis.EVIDENCE:
            return False
        base_entity, head_entity = base.entity, head.entity
        if (base.target, base_entity.name) != (
            head.target,
            head_entity.name,
        ) or base_entity.module in self._relinked_modules:
            return False
        if not self._identity.has_same_variable_copies(base_entity.module, head_entity.module):
            return False
        return base_entity is head_entity or (
            base_entity.content == head_entity.content
            and self._fingerprint(base_entity) == self._fingerprint(head_entity)
        )

    def compare_pairs(
        self, pairs: list[KernelPair], listings: dict[Entity, Listing], is_accessed: bool = True
    ) -> TransitiveComparison:
        return compare_transitively(
            pairs, ComparisonContext(listings, self._identity, self.demangle, is_accessed), self._link_findings
        )

    def match_unreached_variables(self, compared_pairs: list[EntityPair]) -> list[KernelPair]:
        """Return the pairs of variables that may differ and are not in `compared_pairs`, which the kernels reach.

        They must be compared because the host can pass the address of such a variable to any kernel.
        """
        bases = _find_unreached_variables(self._base, self._head, {entities.base for entities in compared_pairs})
        heads = _find_unreached_variables(self._head, self._base, {entities.head for entities in compared_pairs})
        pairs = self._select_pairs(match_kernels(bases, heads, self._fingerprint))
        return [pair for pair in pairs if pair.base and pair.head and not self.is_identical(pair)]

    def find_changed_variables(
        self, pairs: list[KernelPair], listings: dict[Entity, Listing]
    ) -> dict[KernelPair, list[Finding]]:
        findings_by_pair = self.compare_pairs(pairs, listings, is_accessed=False).findings
        return {
            pair: findings
            for pair, findings in findings_by_pair.items()
            if not EQUIVALENT_REASONS.issuperset(finding.reason for finding in findings)
        }

    def _select_pairs(self, pairs: list[KernelPair]) -> list[KernelPair]:
        def is_selected(side: TargetEntity) -> bool:
            return match_kernel_patterns(self._patterns, side.entity.symbol, self.demangle(side.entity.name))

        selected = [pair for pair in pairs if not self._patterns or any(map(is_selected, pair.sides))]
        return sorted(selected, key=lambda pair: [(side.target, side.entity.name) for side in pair.sides])


def _find_unreached_variables(side: DeviceCode, opposite_side: DeviceCode, compared: set[Entity]) -> list[TargetEntity]:
    return [
        variable
        for variable in side.get_host_visible_variables()
        if variable.entity not in compared and variable.entity.module not in opposite_side.target_by_module
    ]


def collect_entities(pairs: list[KernelPair]) -> list[Entity]:
    return [side.entity for pair in pairs for side in pair.sides]


def iter_batches(pairs: list[KernelPair]) -> Iterator[list[KernelPair]]:
    """Split `pairs` into consecutive batches, each of which ends once its code reaches `MAX_BATCH_BYTES`."""
    batch: list[KernelPair] = []
    batch_bytes = 0
    for pair in pairs:
        batch.append(pair)
        batch_bytes += sum(len(side.entity.content) for side in pair.sides)
        if batch_bytes >= MAX_BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
