"""Finds build steps that may generate device code in an unknown way. A change that may affect one is an error."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from sassdiff.builder.hermeticity import is_source_file
from sassdiff.builder.include_scanner import parse_includes
from sassdiff.builder.jobs import InputFiles, Job, ScanResult
from sassdiff.builder.kinds.cmake.build_files import BuildCommand, BuildFiles
from sassdiff.builder.kinds.cmake.custom_compiles import find_command_compilations
from sassdiff.model.errors import BuildError
from sassdiff.model.units import Build
from sassdiff.runtime.cache import compute_key
from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.vcs.source_trees import SourceTree

_BUILD_TOOLS = ("make", "gmake", "ninja", "meson", "cmake")
_DEVICE_TOOLS = ("ptxas", "nvlink", "fatbinary")
_LINTER = re.compile(r".*(format|tidy|lint|cppcheck|doxygen|astyle|uncrustify|codespell).*")
_DEVICE_SOURCE_SUFFIXES = (".cu", ".ptx")


class OpaqueStep(NamedTuple):
    subject: str  # The source file, or else the program, relative to the root of the tree.
    commands: list[BuildCommand]
    inputs: set[str]  # Absolute paths.


def find_opaque_steps(build_files: BuildFiles, tree: SourceTree, compiled_sources: set[str]) -> list[OpaqueStep]:
    collector = _StepCollector(build_files, tree, compiled_sources)
    for command in build_files.commands:
        if find_command_compilations(command):
            collector.add_launchers(command)
        elif not _LINTER.fullmatch(os.path.basename(command.argv[0])):
            collector.add_command(command)
    collector.add_uncompiled_prerequisites()
    return sorted(collector.steps.values(), key=lambda step: step.subject)


class _StepCollector:
    def __init__(self, build_files: BuildFiles, tree: SourceTree, compiled_sources: set[str]) -> None:
        self.steps: dict[str, OpaqueStep] = {}
        self._tree, self._compiled_sources = tree, compiled_sources
        self._tree_files = {str(tree.root / path) for path in tree.files}
        self._prerequisites = build_files.prerequisites & self._tree_files
        # Prerequisites are not tracked per rule, so a script is assumed to read those of every rule.
        self._scripts = {path for path in self._prerequisites if not is_source_file(path)}

    def add_launchers(self, command: BuildCommand) -> None:
        for launcher in _get_launcher_paths(command) & self._tree_files:
            self._get_or_create_step(launcher).inputs.add(launcher)

    def add_command(self, command: BuildCommand) -> None:
        argument_paths = set(filter(self._is_in_workspace, _get_argument_paths(command)))
        nested_files = (
            _select_paths_under(argument_paths - {str(self._tree.root)}, self._tree_files)
            if _is_nested_build(command)
            else set()
        )
        for path in _find_step_subjects(command, argument_paths, nested_files - self._compiled_sources):
            self._get_or_create_step(path).commands.append(command)
            self._get_or_create_step(path).inputs.update(argument_paths, nested_files, self._scripts)

    def add_uncompiled_prerequisites(self) -> None:
        """Add a step for each `.cu` file that a rule depends on, and that no command compiles or names.

        Such a rule, like those of FindCUDA, can get its flags from any CMake script.
        """
        cmake_scripts = [path for path in self._tree_files if path.endswith(("CMakeLists.txt", ".cmake"))]
        for path in self._prerequisites - self._compiled_sources:
            if path.endswith(".cu") and not self._get_or_create_step(path).commands:
                self._get_or_create_step(path).inputs.update({path}, self._scripts, cmake_scripts)

    def _is_in_workspace(self, path: str) -> bool:
        return path.startswith(f"{self._tree.workspace_directory}/")

    def _get_or_create_step(self, path: str) -> OpaqueStep:
        subject = os.path.relpath(path, self._tree.root) if self._is_in_workspace(path) else os.path.basename(path)
        return self.steps.setdefault(subject, OpaqueStep(subject, [], set()))


def _find_step_subjects(command: BuildCommand, argument_paths: set[str], nested_files: set[str]) -> set[str]:
    """Return the device sources among `argument_paths` and `nested_files`, or else the device tool of `command`."""
    sources = {path for path in argument_paths | nested_files if path.endswith(_DEVICE_SOURCE_SUFFIXES)}
    # PTX that the build has not generated yet is compared in the nvcc compilation that generates it.
    sources = {path for path in sources if path.endswith(".cu") or os.path.exists(path)}
    if not sources and os.path.basename(command.argv[0]) in _DEVICE_TOOLS:
        return {command.argv[0]}
    return sources


def _get_argument_paths(command: BuildCommand) -> set[str]:
    """Return the working directory of `command`, and each of its arguments interpreted as a path."""
    values = (argument.rpartition("=")[2].removeprefix("-S").removeprefix("-C") for argument in command.argv)
    return {os.path.normpath(command.cwd / value) for value in (".", *values)}


def _get_launcher_paths(command: BuildCommand) -> set[str]:
    launchers = takewhile(lambda argument: os.path.basename(argument) != "nvcc", command.argv)
    return {os.path.normpath(command.cwd / launcher) for launcher in launchers}


def _select_paths_under(directories: set[str], paths: set[str]) -> set[str]:
    prefixes = tuple(f"{directory}/" for directory in directories)
    return {path for path in paths if path.startswith(prefixes)}


def _is_nested_build(command: BuildCommand) -> bool:
    return os.path.basename(command.argv[0]) in _BUILD_TOOLS and {"-E", "-P"}.isdisjoint(command.argv)


@dataclass(kw_only=True, eq=False)
class OpaqueStepJob(Job):
    step: OpaqueStep
    _input_files: InputFiles | None = field(default=None, init=False)

    def get_input_files(self) -> InputFiles | None:
        return self._input_files

    def scan_inputs(self) -> ScanResult:
        tree = self.side.tree
        paths = find_reachable_nodes(filter(os.path.isfile, self.step.inputs), self._find_possible_includes)
        self._input_files = InputFiles(frozenset(os.path.relpath(path, tree.root) for path in paths), (), ())
        digests = [
            (virtual_path, tree.get_file_digest(virtual_path))
            for virtual_path in sorted(map(tree.virtualize_paths, paths))
        ]
        commands = [tree.virtualize_paths(" ".join(command.argv)) for command in self.step.commands]
        return ScanResult(
            compute_key(commands, digests, self.side.extra_flags, str(self.side.toolkit.path_or_version)), 0
        )

    def build_unit(self) -> Build:
        raise BuildError(
            f"A build step uses {self.source} in a way that sassdiff cannot analyze, so its device code is unknown. "
            'Add a target of kind "command" for its output, and name it in this target\'s `exclude`.'
        )

    def may_define_kernel(self, names: list[list[str]]) -> bool:
        return False

    def format_command(self) -> str:
        return "(built by a script; a change that may affect it is an error)"

    def _find_possible_includes(self, path: str) -> list[str]:
        """Return the files that `path` may include. The include flags are unknown, so files match by base name."""
        if not is_source_file(path):
            return []
        includes = parse_includes(self.side.tree, path)
        if includes.has_computed_include:
            return [
                candidate
                for candidates in self._paths_by_base_name.values()
                for candidate in candidates
                if is_source_file(candidate)
            ]
        return [
            candidate
            for name in includes.header_names
            for candidate in self._paths_by_base_name.get(os.path.basename(name[1:]), ())
        ]

    @cached_property
    def _paths_by_base_name(self) -> dict[str, list[str]]:
        tree = self.side.tree
        generated_sources = [path for path in tree.workspace_directory.glob("build*/**/*") if is_source_file(path.name)]
        paths = defaultdict(list)
        for path in (*(tree.root / path for path in tree.files), *generated_sources):
            if path.is_file():
                paths[path.name].append(str(path))
        return paths
