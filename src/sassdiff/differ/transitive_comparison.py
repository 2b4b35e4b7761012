"""Collects the findings for pairs of kernels by following their callees and data transitively, including cycles."""

from collections import Counter, defaultdict
from typing import NamedTuple

from sassdiff.differ.entity_comparison import ComparisonContext, EntityComparison, EntityPair
from sassdiff.differ.matching.kernels import KernelPair
from sassdiff.model import finding_kinds
from sassdiff.model.result import Finding
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.listing import Demangler, describe_entity
from sassdiff.runtime.graphs import find_reachable_nodes

MAX_INHERITED_FINDINGS = 20  # The limit for each reason on the findings that a kernel inherits from reachable entities.


class TransitiveComparison(NamedTuple):
    findings: dict[KernelPair, list[Finding]]
    compared_pairs: list[EntityPair]  # The root pairs, and all pairs that are reachable from them.


def compare_transitively(
    pairs: list[KernelPair], context: ComparisonContext, link_findings: dict[Entity, Finding]
) -> TransitiveComparison:
    """Compare each of `pairs` that has both sides, and every pair of entities that is reachable from it.

    `link_findings` has the finding for each base entity that the head links differently.
    """
    roots = {pair: EntityPair(pair.base.entity, pair.head.entity) for pair in pairs if pair.base and pair.head}
    comparisons: dict[EntityPair, EntityComparison] = {}

    def compare_entities(entities: EntityPair) -> dict[EntityPair, None]:
        comparisons[entities] = EntityComparison(entities, context)
        if entities.base in link_findings:
            comparisons[entities].findings.append(link_findings[entities.base])
        return comparisons[entities].referenced_pairs

    find_reachable_nodes(roots.values(), compare_entities)
    inherited = _propagate_findings(comparisons, context.demangle)
    findings = {
        pair: list(dict.fromkeys([*comparisons[root].findings, *inherited[root]])) for pair, root in roots.items()
    }
    return TransitiveComparison(findings, list(comparisons))


def _propagate_findings(
    comparisons: dict[EntityPair, EntityComparison], demangle: Demangler
) -> defaultdict[EntityPair, dict[Finding, None]]:
    """Return the findings that each pair in `comparisons` inherits from the pairs that are reachable from it.

    `MAX_INHERITED_FINDINGS` keeps the running time linear when all pairs are reachable from each other.
    """
    users: defaultdict[EntityPair, list[EntityPair]] = defaultdict(list)
    for entities, comparison in comparisons.items():
        for referenced in comparison.referenced_pairs:
            users[referenced].append(entities)
    inherited: defaultdict[EntityPair, dict[Finding, None]] = defaultdict(dict)
    counts: Counter[tuple[EntityPair, str]] = Counter()
    for origin, comparison in comparisons.items():
        for finding in _get_inheritable_findings(origin, comparison, demangle):
            worklist = list(users[origin])
            while worklist:
                user = worklist.pop()
                if (
                    user != origin
                    and finding not in inherited[user]
                    and counts[user, finding.reason] < MAX_INHERITED_FINDINGS
                ):
                    inherited[user][finding] = None
                    counts[user, finding.reason] += 1
                    worklist += users[user]
    return inherited


def _get_inheritable_findings(entities: EntityPair, comparison: EntityComparison, demangle: Demangler) -> list[Finding]:
    """Return the findings that the users of `entities` inherit. A changed callee is summarized by one finding."""
    is_only_relinked = all(finding.code == finding_kinds.RELINKED.code for finding in comparison.findings)
    if not entities.base.is_code or comparison.is_equivalent or is_only_relinked:
        return comparison.findings
    name = describe_entity(entities.head, demangle)
    return [finding_kinds.CALLEE.make_finding(name, "changed", f"the callee {name} changed")]
