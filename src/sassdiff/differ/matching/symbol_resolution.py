"""Compares the results of linking: the kernels in each program, and the definition that each symbol resolves to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

from sassdiff.differ.matching.kernels import KernelPair
from sassdiff.model import finding_kinds
from sassdiff.model.result import Finding
from sassdiff.model.units import DeviceLink
from sassdiff.normalizer.device_code import TargetEntity, TargetModule
from sassdiff.normalizer.entities import EXTERN, KERNEL, Entity
from sassdiff.normalizer.fingerprints import Fingerprinter
from sassdiff.normalizer.listing import describe_entity

_TOOLKIT_SYMBOL = re.compile(r"vprintf|malloc|free|__assertfail|_*cuda.*")
_DEFAULT_LINK = DeviceLink("", 0)


class _Link:
    """The kernels and the linkable definitions of the objects in one program or library."""

    def __init__(self, members: list[tuple[DeviceLink, TargetModule]]) -> None:
        self.name, self.libraries = members[0][0].name, members[0][0].libraries
        self.kernels = [entity for _, member in members for entity in member.module.entities if entity.kind == KERNEL]
        members = [(link, member) for link, member in members if member.module.is_relocatable]
        self.modules = [member.module for _, member in members]
        self.definitions: defaultdict[str, list[TargetEntity]] = defaultdict(list)
        for _, member in sorted(members, key=lambda entry: entry[0].position):
            for entity in member.module.entities:
                if entity.is_linkable and entity.kind != EXTERN:
                    self.definitions[entity.name].append(TargetEntity(member.target, entity))

    def get_defined_names(self) -> set[str]:
        return {*self.definitions, *(kernel.name for kernel in self.kernels)}

    def get_linkable_names(self) -> set[str]:
        return {entity.name for module in self.modules for entity in module.entities if entity.is_linkable}

    def collect_symbols_to_resolve(self) -> dict[str, list[Entity]]:
        """Return, by name, the symbols that the linker resolves. A strong definition always resolves to itself."""
        symbols = defaultdict(list)
        for module in self.modules:
            for entity in module.entities:
                if entity.is_linkable and (entity.is_weak != (entity.kind == EXTERN)):
                    symbols[entity.name].append(entity)
        return symbols


class LinkComparator:
    """Compares the links of the base and the head.

    Which of several definitions the linker selects depends on archives and link order, so all of them must correspond.
    """

    def __init__(self, pairs: list[KernelPair], fingerprint: Fingerprinter, demangle: Callable[[str], str]) -> None:
        self._head_matches: defaultdict[Entity, list[Entity]] = defaultdict(list)
        for pair in pairs:
            if pair.base and pair.head:
                self._head_matches[pair.base.entity].append(pair.head.entity)
        self._fingerprint = fingerprint
        self._demangle = demangle

    def find_link_changes(self, base: list[TargetModule], head: list[TargetModule]) -> dict[Entity, Finding]:
        """Return a finding for each symbol of `base` that is linked or resolved differently in `head`."""
        are_links_known = all(any(member.device_links for member in side) for side in (base, head))
        base_links, head_links = _build_links(base, are_links_known), _build_links(head, are_links_known)
        findings = dict(_find_membership_changes(base, head, self._fingerprint))
        for base_link, head_link in _match_links(base_links, head_links):
            findings |= self._find_resolution_changes(base_link, head_link, are_links_known)
            findings |= self._find_replaced_kernels(base_link, head_link)
        return findings

    def _find_replaced_kernels(self, base: _Link, head: _Link) -> Iterator[tuple[Entity, Finding]]:
        head_kernels = set(head.kernels)
        removed = [
            kernel
            for kernel in base.kernels
            if self._head_matches[kernel] and head_kernels.isdisjoint(self._head_matches[kernel])
        ]
        matched = {match for kernel in base.kernels for match in self._head_matches[kernel]}
        if base.name and removed and (added := head_kernels - matched):
            copies = {(kernel.label, self._fingerprint(kernel)) for kernel in head.kernels}
            detail = f"{base.name} no longer links it, and links {self._demangle(min(k.name for k in added))} instead"
            finding = finding_kinds.RELINKED.make_finding(base.name, "links other kernels", detail)
            yield from (
                (kernel, finding) for kernel in removed if (kernel.label, self._fingerprint(kernel)) not in copies
            )

    def _find_resolution_changes(
        self, base: _Link, head: _Link, is_order_known: bool
    ) -> Iterator[tuple[Entity, Finding]]:
        head_names = head.get_linkable_names()
        for name, symbols in base.collect_symbols_to_resolve().items():
            base_definitions = base.definitions[name]
            head_name = name if name in head_names else self._find_head_name(base_definitions)
            if head_name and (
                finding := self._compare_definitions(
                    name, base_definitions, head.definitions[head_name], is_order_known
                )
            ):
                yield from ((symbol, finding) for symbol in symbols)
            elif not base_definitions and base.libraries != head.libraries and not _TOOLKIT_SYMBOL.fullmatch(name):
                yield from self._iter_library_findings(symbols)

    def _iter_library_findings(self, symbols: list[Entity]) -> Iterator[tuple[Entity, Finding]]:
        return ((symbol, self._build_library_finding(symbol)) for symbol in symbols if not symbol.is_weak)

    def _find_head_name(self, definitions: list[TargetEntity]) -> str | None:
        return next((match.name for definition in definitions for match in self._head_matches[definition.entity]), None)

    def _compare_definitions(
        self, name: str, bases: list[TargetEntity], heads: list[TargetEntity], is_order_known: bool
    ) -> Finding | None:
        """Return a finding unless `bases` and `heads`, the definitions of `name` on each side, correspond."""
        bases, heads = self._deduplicate_definitions(bases), self._deduplicate_definitions(heads)
        has_multiple_definitions = len(bases) > 1

        def is_same_definition(base: TargetEntity, head: TargetEntity) -> bool:
            base_entity, head_entity = base.entity, head.entity
            is_match = head_entity in self._head_matches[base_entity] or (
                self._fingerprint(base_entity) == self._fingerprint(head_entity)
            )
            return is_match and (base_entity.is_weak == head_entity.is_weak or not has_multiple_definitions)

        if len(bases) == len(heads):
            if is_order_known and all(map(is_same_definition, bases, heads)):
                return None
            if not is_order_known and all(any(is_same_definition(base, head) for head in heads) for base in bases):
                return None
        subject = self._demangle(name).partition("(")[0] or name
        detail = f"{subject} is linked from {_format_targets(heads)}, and was from {_format_targets(bases)}"
        return finding_kinds.RELINKED.make_finding(subject, "is linked to another definition", detail)

    def _deduplicate_definitions(self, definitions: list[TargetEntity]) -> list[TargetEntity]:
        """Return one of each group of equal `definitions`, preferring a strong definition to a weak one."""
        unique: dict[bytes, TargetEntity] = {}
        for definition in definitions:
            key = self._fingerprint(definition.entity) if len(definitions) > 1 else b""
            if key not in unique or (unique[key].entity.is_weak and not definition.entity.is_weak):
                unique[key] = definition
        return list(unique.values())

    def _build_library_finding(self, symbol: Entity) -> Finding:
        name = describe_entity(symbol, self._demangle)
        detail = f"{name} comes from a library that no target builds, and the link's libraries changed"
        return finding_kinds.RELINKED.make_finding(name, "may come from another library", detail)


def _find_membership_changes(
    base: list[TargetModule], head: list[TargetModule], fingerprint: Fingerprinter
) -> Iterator[tuple[Entity, Finding]]:
    """Yield a finding for each kernel whose object is added to or removed from a link that both sides have.

    A kernel is skipped if the link contains an equal kernel on the side that does not link the object.
    """

    def get_kernels(member: TargetModule) -> list[Entity]:
        return [entity for entity in member.module.entities if entity.kind == KERNEL]

    @cache
    def get_linked_kernels(link_name: str, is_head: bool) -> set[tuple[str, bytes]]:
        members = (
            member
            for member in (head if is_head else base)
            if any(link.name == link_name for link in member.device_links)
        )
        return {(kernel.label, fingerprint(kernel)) for member in members for kernel in get_kernels(member)}

    head_members = {member.target: member for member in head}
    for base_member in (member for member in base if member.target in head_members):
        head_member = head_members[base_member.target]
        changes = [(name, True) for name in _subtract_links(base_member, head_member)]
        changes += [(name, False) for name in _subtract_links(head_member, base_member)]
        for (name, is_removed), kernel in product(changes, get_kernels(base_member)):
            if (kernel.label, fingerprint(kernel)) not in get_linked_kernels(name, is_head=is_removed):
                yield (
                    kernel,
                    finding_kinds.RELINKED.make_finding(name, "no longer links it" if is_removed else "now links it"),
                )


def _subtract_links(member: TargetModule, counterpart: TargetModule) -> list[str]:
    """Return the names of the links that exist on both sides and contain `member` but not `counterpart`."""
    names = {link.name for link in member.final_links if link.name and link.is_on_both_sides}
    return sorted(names - {link.name for link in counterpart.device_links})


def _build_links(members: list[TargetModule], are_links_known: bool) -> dict[str, _Link]:
    """Return the links of `members` by name. Objects whose links are unknown are assumed to be linked together."""
    members_by_link = defaultdict(list)
    for member in members:
        for link in (member.final_links if are_links_known else ()) or (_DEFAULT_LINK,):
            members_by_link[link.name].append((link, member))
    return {name: _Link(entries) for name, entries in members_by_link.items()}


def _match_links(base_links: dict[str, _Link], head_links: dict[str, _Link]) -> Iterator[tuple[_Link, _Link]]:
    """Match `base_links` and `head_links` by name.

    A removed link is matched with the added link that defines the most symbols in common with it.
    """
    added_links = [link for name, link in head_links.items() if name not in base_links]
    for name, link in base_links.items():
        if name in head_links:
            yield link, head_links[name]
        elif added_links:
            yield link, max(added_links, key=lambda added: len(link.get_defined_names() & added.get_defined_names()))


def _format_targets(definitions: list[TargetEntity]) -> str:
    names = [
        f"{definition.target} (weak)" if definition.entity.is_weak else definition.target
        for definition in definitions[:4]
    ]
    return " or ".join(names) or "no target"
