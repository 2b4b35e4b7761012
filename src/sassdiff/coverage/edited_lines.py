"""Connects the edits between two sides with the jobs that compiled them."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from sassdiff.builder.hermeticity import SOURCE_SUFFIXES
from sassdiff.builder.jobs import Job, PythonKernels
from sassdiff.builder.sides import Side
from sassdiff.coverage.arch_conditions import depends_on_arch, find_arch_boundaries, select_missing_archs
from sassdiff.coverage.edits import Edit, SourceFile, find_edits
from sassdiff.coverage.macro_index import MacroIndex
from sassdiff.coverage.requirements import CoverageRequirements, UncoveredLine, has_user_archs
from sassdiff.model.coverage import EditedLine, LineStatus
from sassdiff.model.result import Policy
from sassdiff.model.units import Role

if TYPE_CHECKING:
    from sassdiff.coverage.cpp_source import CppSource

_GPU_LIBRARY_NAME = re.compile(rb"triton|cuda|cutlass|warp|cupy|tilelang|__global__|\btl\.load\(")

type _Statuses = Iterator[tuple[Edit, UncoveredLine]]


class RangeCoverage:
    """The coverage of the edits from `base` to `head`. The parsers are imported only if there are edits."""

    def __init__(self, base: Side, head: Side, changed_paths: list[str]) -> None:
        self._sides = base, head
        self._changed_paths = changed_paths
        self._source_paths = [path for path in changed_paths if self._is_source_file(path)]
        self._edits = find_edits(base, head, self._source_paths)
        self._get_macro_index = cache(lambda side: MacroIndex(side.tree))
        self._get_cpp_source = cache(_parse_cpp_source)

    def find_additional_archs(self) -> set[int]:
        """Return the architecture numbers that the conditions around the edits select, and the default list misses."""
        head = self._sides[-1]
        if not self._edits or has_user_archs(head):
            return set()
        boundaries: set[int] = set()
        for file, edits in _group_by_file([edit for edit in self._edits if not edit.file.is_python]):
            conditions = {condition for edit in edits for condition in self._find_conditions(edit)}
            boundaries |= find_arch_boundaries(conditions, self._get_macro_index(file.side))
        if not boundaries:
            return set()
        return select_missing_archs(boundaries, head.get_default_archs(), head.get_supported_archs())

    def find_edited_lines(self, jobs: list[Job], planned_jobs: list[Job], policy: Policy) -> list[EditedLine]:
        """Return the edited lines that are not host code, with their status in `jobs`.

        `planned_jobs` also has the jobs of other shards.
        """
        read_paths = {path for job in jobs if (input_files := job.get_input_files()) for path in input_files.in_tree}
        # A compiler may read a file of any name. A script's data files are not source code.
        cpp_read_paths = read_paths if not any(job.get_python_kernels() for job in jobs) else set()
        other_paths = sorted(cpp_read_paths.intersection(self._changed_paths).difference(self._source_paths))
        hunk_count = max((edit.hunk_index + 1 for edit in self._edits), default=0)
        other_edits = [
            edit._replace(hunk_index=edit.hunk_index + hunk_count) for edit in find_edits(*self._sides, other_paths)
        ]
        lines = []
        for side in self._sides:
            side_jobs = [job for job in jobs if job.side.role == side.role]
            side_edits = [edit for edit in (*self._edits, *other_edits) if edit.file.side is side]
            requirements = CoverageRequirements(
                side, [job for job in planned_jobs if job.side.role == side.role], policy
            )
            has_opaque_job = any(job.get_input_files() is None for job in side_jobs)
            for edit, line in self._iter_statuses(side, side_edits, side_jobs):
                # The compiler reads what a build generates from a template, and not the template.
                may_be_compiled = has_opaque_job or line.path.endswith(".in")
                if may_be_compiled and line.status not in ("covered", "compile-time", "host-launch"):
                    line = line._replace(status="no-line-information")
                role: Role = "base" if side.role == "base" else "head"
                requirement = requirements.get_requirement(line)
                lines.append(
                    EditedLine(edit.hunk_index, role, line.path, edit.line, line.function, line.status, *requirement)
                )
        return lines

    def _is_source_file(self, path: str) -> bool:
        if not path.endswith(".py"):
            return path.removesuffix(".in").endswith((*SOURCE_SUFFIXES, ".ptx"))
        files = (side.tree.root / path for side in self._sides)
        return any(file.is_file() and _GPU_LIBRARY_NAME.search(file.read_bytes()) for file in files)

    def _find_conditions(self, edit: Edit) -> list[str]:
        return self._get_cpp_source(edit.file).find_conditions(edit.token_offsets[0])

    def _iter_statuses(self, side: Side, edits: list[Edit], jobs: list[Job]) -> _Statuses:
        if python_edits := [edit for edit in edits if edit.file.is_python]:
            targets = [kernels for job in jobs if (kernels := job.get_python_kernels())]
            yield from self._iter_python_statuses(side, python_edits, targets)
        for file, file_edits in _group_by_file([edit for edit in edits if not edit.file.is_python]):
            readers = [job for job in jobs if (inputs := job.get_input_files()) and file.path in inputs.in_tree]
            if file.path.endswith(".ptx"):
                status: LineStatus = "covered" if readers or file.path in (job.source for job in jobs) else "no-target"
                yield from ((edit, UncoveredLine(file.path, "", status)) for edit in file_edits)
            else:
                yield from self._iter_cpp_statuses(file, file_edits, readers)

    def _iter_cpp_statuses(self, file: SourceFile, edits: list[Edit], readers: list[Job]) -> _Statuses:
        from sassdiff.coverage.cpp_coverage import CppCoverage

        macros = self._get_macro_index(file.side)
        coverage = CppCoverage(file, self._get_cpp_source(file), readers, macros)
        for edit in edits:
            if result := coverage.find_status(edit):
                function, status = result
                is_arch_branch = status == "inactive-conditional" and depends_on_arch(
                    self._find_conditions(edit), macros
                )
                yield edit, UncoveredLine(file.path, function, status, is_arch_branch)

    def _iter_python_statuses(self, side: Side, edits: list[Edit], targets: list[PythonKernels]) -> _Statuses:
        from sassdiff.builder.kinds.jit.definition_graph import DefinitionGraph
        from sassdiff.coverage.python_coverage import PythonCoverage

        interpreters = [target.interpreter for target in targets if target.interpreter]
        other_side = next(other_side for other_side in self._sides if other_side is not side)
        graph = DefinitionGraph(side.tree, interpreters)
        coverage = PythonCoverage(graph, DefinitionGraph(other_side.tree, interpreters), targets)
        for edit in edits:
            path = edit.file.path
            if result := coverage.find_status(path, edit.line):
                yield edit, UncoveredLine(path, *result, is_test_code=not graph.is_production_file(path))


def _parse_cpp_source(file: SourceFile) -> "CppSource":
    from sassdiff.coverage.cpp_source import CppSource

    return CppSource(file.text)


def _group_by_file(edits: list[Edit]) -> Iterator[tuple[SourceFile, list[Edit]]]:
    sorted_edits = sorted(edits, key=lambda edit: (edit.file.side.role, edit.file.path, edit.line))
    return ((file, list(file_edits)) for file, file_edits in groupby(sorted_edits, lambda edit: edit.file))
