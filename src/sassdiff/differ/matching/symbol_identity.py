"""Decides whether two functions reference the same variable or callee, under the same name or after a rename."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cache, cached_property

from sassdiff.differ.matching.kernels import KernelPair
from sassdiff.differ.matching.name_similarity import NameEncoder, NameIndex
from sassdiff.normalizer.entities import EXTERN, Entity, Module

type TargetsByModule = dict[Module, str]
"""The modules of one side, each with its target."""


class _SymbolIndex:
    """The variable definitions of one side, by defining object: a target, or one of several objects in a target."""

    def __init__(self, targets: TargetsByModule, multi_module_targets: set[str]) -> None:
        self.defining_objects: dict[Module, Hashable] = {}
        self.copy_counts: defaultdict[str, Counter[Hashable]] = defaultdict(Counter)  # By label and defining object.
        self.module_counts: Counter[str] = Counter()  # The number of modules that define or declare each label.
        for module, target in targets.items():
            defining_object: Hashable = target
            if target in multi_module_targets:
                defining_object = (
                    target,
                    module.origin or frozenset(entity.label for entity in module.entities if entity.is_root),
                )
            self.defining_objects[module] = defining_object
            self.module_counts.update(module.labels)
            for label in module.variables:
                self.copy_counts[label][defining_object] += 1


class SymbolIdentity:
    def __init__(self, base: TargetsByModule, head: TargetsByModule, pairs: list[KernelPair]) -> None:
        multi_module_targets = {
            target for side in (base, head) for target, count in Counter(side.values()).items() if count > 1
        }
        self._base, self._head = _SymbolIndex(base, multi_module_targets), _SymbolIndex(head, multi_module_targets)
        self._matched_names = {
            pair.base.entity.name: pair.head.entity.name for pair in pairs if pair.base and pair.head
        }
        self._base_to_head: dict[Hashable, Entity] = {}
        self._head_to_base: dict[Hashable, Entity] = {}
        self._encode_name = cache(NameEncoder())
        self._get_rename_candidates = cache(self._find_rename_candidates)
        self.has_same_variable_copies = cache(self._has_same_variable_copies)

    def is_same_entity(self, base: Entity, head: Entity) -> bool:
        """Return whether `base` and `head` are the same entity. An accepted mapping constrains later calls."""
        if base.is_anonymous and head.is_anonymous:
            # Equal strings are interchangeable.
            return base.section != "shared" or self._try_map_within_modules(base, head)
        if base.is_anonymous or head.is_anonymous:
            return False
        if self._changes_sharing(base, head):
            return False
        if EXTERN in (base.kind, head.kind):
            return base.name == head.name or self._matched_names.get(base.name) == head.name
        if base.kind != head.kind:
            return False
        if _has_persistent_state(base) or _has_persistent_state(head):
            return self._is_same_variable(base, head)
        if base.label == head.label:
            return True
        is_new_name = base.label not in head.module.labels and head.label not in base.module.labels
        return is_new_name and self._try_map_within_modules(base, head)

    def _has_same_variable_copies(self, base: Module, head: Module) -> bool:
        """Return whether each variable name denotes the same copy in `base` and `head`, whichever kernel uses it."""
        defining_object = self._base.defining_objects[base]
        if defining_object != self._head.defining_objects[head]:
            return not base.variables
        return all(
            self._head.copy_counts[label][defining_object] in (0, self._base.copy_counts[label][defining_object])
            for label in base.variables
        )

    def _changes_sharing(self, base: Entity, head: Entity) -> bool:
        """Return whether the linkage of a variable differs in `base` and `head` while another object has its name."""
        if base.is_linkable == head.is_linkable or base.is_code:
            return False
        return self._base.module_counts[base.label] > 1 or self._head.module_counts[head.label] > 1

    def _is_same_variable(self, base: Entity, head: Entity) -> bool:
        if base.label == head.label:
            if base.is_linkable and head.is_linkable and base.module.is_relocatable:
                return True  # The device link resolves them to one variable.
            return self._is_same_copy(base, head) and self._try_map_entities(base, head, base, head)
        return (
            self._is_rename(base, head)
            and not self._has_competing_candidates(base, head)
            and self._try_map_entities(base, head, base, head)
        )

    def _count_removed_copies(self, label: str) -> Counter[Hashable]:
        return self._base.copy_counts[label] - self._head.copy_counts[label]

    def _count_added_copies(self, label: str) -> Counter[Hashable]:
        return self._head.copy_counts[label] - self._base.copy_counts[label]

    def _is_same_copy(self, base: Entity, head: Entity) -> bool:
        """Return whether `base` and `head` are the same copy. Each file has its own copy of a `static` variable."""
        defining_object = self._base.defining_objects[base.module]
        if defining_object == self._head.defining_objects[head.module]:
            return (
                self._base.copy_counts[base.label][defining_object]
                == self._head.copy_counts[base.label][defining_object]
            )
        return self._has_moved(base, head)

    def _has_moved(self, base: Entity, head: Entity) -> bool:
        """Return whether the object of `base` lost a copy and that of `head` gained one, with no net change."""
        removed, added = self._count_removed_copies(base.label), self._count_added_copies(head.label)
        is_removed_and_added = (
            self._base.defining_objects[base.module] in removed and self._head.defining_objects[head.module] in added
        )
        return is_removed_and_added and removed.total() == added.total()

    def _is_rename(self, base: Entity, head: Entity) -> bool:
        """Return whether the name of `base` was removed and the name of `head` was added."""
        defining_object = self._base.defining_objects[base.module]
        if defining_object == self._head.defining_objects[head.module]:
            is_removed, is_added = (
                not self._head.copy_counts[base.label][defining_object],
                not self._base.copy_counts[head.label][defining_object],
            )
            # A variable that other objects link to may only have moved to one of them.
            may_have_moved = base.is_linkable and (
                self._count_added_copies(base.label) or self._count_removed_copies(head.label)
            )
            return is_removed and is_added and not may_have_moved
        return (
            self._has_moved(base, head)
            and not self._count_added_copies(base.label)
            and not self._count_removed_copies(head.label)
        )

    def _has_competing_candidates(self, base: Entity, head: Entity) -> bool:
        """Return whether the names indicate that `base` swapped roles with another variable when both were renamed."""
        removed_names, added_names, net_added = self._get_rename_candidates(base.size, base.content)
        base_name, head_name = self._encode_name(base.name), self._encode_name(head.name)
        closer_heads, closer_bases = (
            added_names.find_closer_names(base_name, head_name),
            removed_names.find_closer_names(head_name, base_name),
        )
        # If one side has surplus names, a closer name on that side is sufficient, because it needs no other match.
        return bool((closer_heads and (closer_bases or net_added > 0)) or (closer_bases and net_added < 0))

    def _find_rename_candidates(self, size: int, content: bytes) -> tuple[NameIndex, NameIndex, int]:
        """Return the removed and the added names of variables with `size` and `content`, and the net number added."""
        removed, added = (
            [self._encode_name(name) for name in names.get((size, content), ())]
            for names in self._removed_and_added_names
        )
        return NameIndex(removed), NameIndex(added), len(added) - len(removed)

    @cached_property
    def _removed_and_added_names(self) -> list[dict[tuple[int, bytes], set[str]]]:
        names_by_side = []
        for side, opposite_side in ((self._base, self._head), (self._head, self._base)):
            names = defaultdict(set)
            for module in side.defining_objects:
                for label, variable in module.variables.items():
                    if (
                        not variable.is_unused
                        and side.copy_counts[label].total() > opposite_side.copy_counts[label].total()
                    ):
                        names[variable.size, variable.content].add(variable.name)
            names_by_side.append(dict(names))
        return names_by_side

    def _try_map_within_modules(self, base: Entity, head: Entity) -> bool:
        return self._try_map_entities(base, head, (base, head.module), (head, base.module))

    def _try_map_entities(self, base: Entity, head: Entity, base_key: Hashable, head_key: Hashable) -> bool:
        """Record that `base` became `head`, or return False if `base_key` or `head_key` has a conflicting mapping.

        All uses of an entity must agree on one mapping.
        """
        if self._base_to_head.get(base_key, head) is not head or self._head_to_base.get(head_key, base) is not base:
            return False
        self._base_to_head[base_key], self._head_to_base[head_key] = head, base
        return True


def _has_persistent_state(entity: Entity) -> bool:
    """Return whether `entity` is a mutable variable that outlives a kernel launch.

    Copies of a read-only table are interchangeable, and shared memory does not outlive a launch.
    """
    return entity.is_variable and not entity.is_read_only and entity.section != "shared"
