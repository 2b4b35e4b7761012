"""Finds the programs and libraries that each CMake target's objects are linked into, and the link order."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from sassdiff.builder.kinds.cmake.code_model import CodeModel
from sassdiff.model.units import DeviceLink
from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.vcs.source_trees import SourceTree

_LINKED_TARGET_TYPES = ("EXECUTABLE", "SHARED_LIBRARY", "MODULE_LIBRARY")
_STATIC_TARGET_TYPES = ("STATIC_LIBRARY", "OBJECT_LIBRARY")
# This matches a linker input that may contain device code.
_DEVICE_LINKER_INPUT = re.compile(r"-l(?!(cudart\w*|cudadevrt|rt|pthread|dl|m)$).*|(?!.*libcuda(rt|devrt)).*\.[ao]")


def find_device_links(
    model: CodeModel, tree: SourceTree, archs_by_target: dict[str, tuple[str, ...]]
) -> dict[tuple[str, str], tuple[DeviceLink, ...]]:
    """Return the links of each CUDA source in `model`, keyed by target name and absolute source path."""
    links = defaultdict(list)
    final_links = _LinkReader(model, tree).find_final_links()
    for name in model.targets.keys() - final_links.keys():
        for source in model.get_cuda_sources(name):
            links[name, source].append(DeviceLink(name, 0, is_intermediate=True))
    for name, (input_targets, libraries) in final_links.items():
        sources = [(target, source) for target in input_targets for source in model.get_cuda_sources(target)]
        for position, key in enumerate(sources):
            links[key].append(DeviceLink(name, position, libraries, archs_by_target.get(name, ())))
    return {key: tuple(source_links) for key, source_links in links.items()}


class _LinkReader:
    def __init__(self, model: CodeModel, tree: SourceTree) -> None:
        self._model, self._tree = model, tree
        self._build_directory, self._targets = model.build_directory, model.targets
        self._targets_by_artifact = {
            os.path.normpath(model.build_directory / artifact["path"]): name
            for name, target in model.targets.items()
            for artifact in target.get("artifacts", [])
        }

    def find_final_links(self) -> dict[str, tuple[list[str], tuple[str, ...]]]:
        """Return, by target name, the targets whose objects each link includes, and its external libraries."""
        links = {
            name: self._find_link_inputs(name)
            for name, target in self._targets.items()
            if target["type"] in _LINKED_TARGET_TYPES
        }
        linked_targets = {name for input_targets, _ in links.values() for name in input_targets}
        for name, target in self._targets.items():
            if target["type"] in _STATIC_TARGET_TYPES and name not in linked_targets:
                # A consumer of this library also links its dependencies.
                links[name] = find_reachable_nodes([name], self._get_static_dependencies), ()
        return links

    def _find_link_inputs(self, name: str) -> tuple[list[str], tuple[str, ...]]:
        input_targets, libraries = self._find_object_targets(name), []
        for argument in self._iter_library_arguments(name):
            directories = (self._build_directory / self._targets[name]["paths"]["build"], self._build_directory)
            paths = (os.path.normpath(directory / argument) for directory in directories)
            if producer := next(
                (self._targets_by_artifact[path] for path in paths if path in self._targets_by_artifact), None
            ):
                input_targets += (
                    self._find_object_targets(producer)
                    if self._targets[producer]["type"] in _STATIC_TARGET_TYPES
                    else []
                )
            elif _DEVICE_LINKER_INPUT.fullmatch(argument):
                virtual_path = self._tree.virtualize_paths(argument)
                libraries.append(
                    f"{virtual_path} {self._tree.get_file_digest(virtual_path)}"
                    if virtual_path != argument
                    else argument
                )
        return list(dict.fromkeys(input_targets)), tuple(libraries)

    def _iter_library_arguments(self, name: str) -> Iterator[str]:
        for fragment in self._targets[name].get("link", {}).get("commandFragments", []):
            if fragment["role"] == "libraries":
                yield from (argument for token in shlex.split(fragment["fragment"]) for argument in token.split(","))

    def _find_object_targets(self, name: str) -> list[str]:
        """Return the target `name`, and the object libraries among its sources."""
        matches = (re.search(r"CMakeFiles/([^/]+)\.dir/.*\.o$", source) for source in self._model.get_sources(name))
        return [name, *(match[1] for match in matches if match and match[1] in self._targets)]

    def _get_static_dependencies(self, name: str) -> list[str]:
        return [
            dependency
            for dependency in self._model.get_dependencies(name)
            if self._targets[dependency]["type"] in _STATIC_TARGET_TYPES
        ]
