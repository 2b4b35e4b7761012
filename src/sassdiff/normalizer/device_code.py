"""Collects all cubins of one side on one architecture."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.model.errors import FormatError
from sassdiff.model.units import Build, DeviceLink
from sassdiff.normalizer.cubin import read_cubin
from sassdiff.normalizer.entities import Entity, Module
from sassdiff.runtime.cache import Cache


class TargetModule(NamedTuple):
    """One object file's module, with the target that produced it."""

    target: str
    module: Module
    device_links: tuple[DeviceLink, ...]

    @property
    def final_links(self) -> list[DeviceLink]:
        return [link for link in self.device_links if not link.is_intermediate]


class TargetEntity(NamedTuple):
    target: str
    entity: Entity
    programs: frozenset[str] = frozenset()  # The programs that the entity is linked into, if they are known.


@dataclass(frozen=True)
class DeviceCode:
    objects: list[TargetModule]

    @cached_property
    def target_by_module(self) -> dict[Module, str]:
        return {target_module.module: target_module.target for target_module in self.objects}

    def get_root_entities(self) -> list[TargetEntity]:
        """Return the kernels and the entities that other objects can link to."""
        return [
            TargetEntity(target_module.target, entity, frozenset(link.name for link in target_module.final_links))
            for target_module in self.objects
            for entity in target_module.module.entities
            if entity.is_root
        ]

    def get_host_visible_variables(self) -> list[TargetEntity]:
        """Return the variables that the host can access and that are not root entities."""
        return [
            TargetEntity(target_module.target, entity)
            for target_module in self.objects
            for entity in target_module.module.entities
            if entity.is_host_visible and not entity.is_root
        ]

    def get_symbol_names(self) -> list[str]:
        entities = (entity for target_module in self.objects for entity in target_module.module.entities)
        return [name for entity in entities for name in (entity.name, *entity.subroutines.values())]


class DeviceCodeReader:
    """Reads a cubin that both sides share only once, but keeps two equal cubins in one binary distinct."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._modules: dict[tuple[str, str, int], Module] = {}

    def read_builds(self, builds: Mapping[str, Build], role: str) -> DeviceCode:
        """Return the device code of `builds`, which is keyed by target. `role` names the side in error messages."""
        objects = []
        for target, build in builds.items():
            try:
                objects += [TargetModule(target, module, build.links) for module in self._iter_modules(target, build)]
            except FormatError as error:
                raise FormatError(f"A cubin of {target} in the {role} is {error}") from error
        return DeviceCode(objects)

    def _iter_modules(self, target: str, build: Build) -> Iterator[Module]:
        occurrences: Counter[str] = Counter()
        for image in build.images:
            identity = repr(replace(image, ptx=None))
            occurrences[identity] += 1
            key = target, identity, occurrences[identity]
            if key not in self._modules:
                self._modules[key] = read_cubin(self._cache.get_blob(image.digest), image)
            yield self._modules[key]
