"""Decides whether an uncovered line fails the gate, and how the user can cover it."""

import re
from functools import cache
from typing import NamedTuple

from sassdiff.builder.jobs import Job
from sassdiff.builder.kinds import get_target_specs
from sassdiff.builder.kinds.jit.python_roles import qualify_function_name
from sassdiff.builder.sides import Side
from sassdiff.coverage.macro_index import search_files
from sassdiff.gate.policy import is_gated
from sassdiff.model.coverage import LineStatus
from sassdiff.model.errors import join_truncated
from sassdiff.model.result import Policy

_MAX_NAMED_TARGETS = 3
_UNSELECTED_TARGET_HINT = "No selected target compiles it."


class UncoveredLine(NamedTuple):
    path: str
    function: str
    status: LineStatus
    depends_on_arch: bool = False  # A preprocessor condition around it depends on the architecture.
    is_test_code: bool = False


class Requirement(NamedTuple):
    is_required: bool
    hint: str = ""


def has_user_archs(side: Side) -> bool:
    """Return whether the user's options or configuration select the architectures."""
    has_arch_flag = any(re.match(r"--?(arch|gencode|gpu-arch|generate-code)", flag) for flag in side.extra_flags)
    return has_arch_flag or any(map(side.get_requested_archs, get_target_specs(side)))


class CoverageRequirements:
    def __init__(self, side: Side, jobs: list[Job], policy: Policy) -> None:
        """`jobs` are all of `side`'s, including those of other shards."""
        self._side, self._policy = side, policy
        self._sources = {job.source for job in jobs}
        self._has_probe = not self._sources.isdisjoint(side.tree.injected_files.keys() - side.tree.committed_paths)
        self._has_script = any((kernels := job.get_python_kernels()) and kernels.is_script for job in jobs)
        self._has_guessed_flags = not side.config.target and all(job.has_guessed_flags for job in jobs)
        self.get_requirement = cache(self._compute_requirement)

    def _compute_requirement(self, line: UncoveredLine) -> Requirement:
        if line.status in ("covered", "compile-time", "host-launch"):
            return Requirement(False)
        if line.status == "no-line-information":
            return Requirement(self._policy.require_coverage)
        if line.depends_on_arch and has_user_archs(self._side):
            return Requirement(False, "It may be compiled for an architecture that was not selected.")
        if self._is_excluded_by_options(line):
            return Requirement(
                False, _UNSELECTED_TARGET_HINT if line.status == "no-target" else self._suggest_fix(line)
            )
        is_python = line.path.endswith(".py")
        is_required = (
            self._policy.require_coverage
            or (self._has_script and (is_python or line.status != "no-target") and not line.is_test_code)
            or (self._has_probe and not is_python)
            or (
                self._has_guessed_flags
                and line.status in ("inactive-conditional", "no-target")
                and not line.is_test_code
            )
        )
        return Requirement(is_required and self._is_gated(line), self._suggest_fix(line))

    def _is_excluded_by_options(self, line: UncoveredLine) -> bool:
        """Return whether a target that --target or --run leaves out may compile `line`."""
        options = self._side.session.options
        if not options.targets and not options.run:
            return False
        if line.path.endswith(".py"):
            return bool(options.targets) and line.path not in self._sources
        if line.path.endswith((".cu", ".ptx", ".cpp", ".cc", ".cxx")):
            return line.path not in self._sources
        if options.run or self._has_probe:  # A probe stands for all users of the headers.
            return line.status == "no-target" and not self._has_probe
        return line.status == "no-target" or bool(self._find_unselected_sources(line.function))

    def _is_gated(self, line: UncoveredLine) -> bool:
        """Return False if `ignore` or --kernel excludes the function of `line`."""
        name = qualify_function_name(line.path, line.function) if line.path.endswith(".py") else line.function
        return not line.function or is_gated(name, self._policy)

    def _suggest_fix(self, line: UncoveredLine) -> str:
        if line.path.endswith(".py"):
            if line.status == "inactive-branch":
                return "Launch the kernel with arguments that take this branch."
            return "Launch it in a script." if self._has_script else "Compare a script that launches it, with --run."
        if line.status == "inactive-conditional":
            return "Define the macros that select it, with --flags or --arch."
        if line.status == "inactive-branch":
            return "Instantiate the function with template arguments that take this branch."
        if sources := self._find_unselected_sources(line.function):
            return f"It is mentioned in {join_truncated(sources, _MAX_NAMED_TARGETS)}; select one with --target."
        if line.status == "no-target":
            return "Add a target that compiles this code."
        return f"Instantiate {line.function or 'it'} in a kernel of a probe, and name that with --target."

    def _find_unselected_sources(self, function: str) -> list[str]:
        """Return the CUDA files that are not compared and that mention `function`, or its class if it is a member."""
        name = function.rpartition("::")[0].rpartition("::")[2] or function
        if not name.isidentifier():
            return []
        tree = self._side.tree
        paths = tree.memoize(("mentions", name), [str(tree.root)], lambda: search_files(tree, rf"\b{name}\b", ["cu"]))
        return [path for path in paths if path not in self._sources]
