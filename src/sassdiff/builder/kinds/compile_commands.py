"""Plans targets from a `compile_commands.json`, with the exact flags that their build would use."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from sassdiff.builder.arguments import expand_option_files
from sassdiff.builder.jobs import Job
from sassdiff.builder.kinds.command import run_shell_command
from sassdiff.builder.kinds.nvcc.build_compiler import select_compiler
from sassdiff.builder.kinds.nvcc.kind import plan_nvcc_jobs
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation, is_cuda_source, read_compilation_database
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.sides import Side
from sassdiff.builder.target_patterns import TargetPattern
from sassdiff.model.config import CompileCommandsSpec, DatabaseSpec
from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.model.patterns import match_any_name, match_path


class DatabaseKind[Database: DatabaseSpec](Kind[Database]):
    """The base class of the kinds whose build provides a compilation database."""

    def may_match_patterns(self, patterns: Sequence[TargetPattern], side: Side) -> bool:
        has_only_probes = all(pattern.probes and not glob.has_magic(pattern.raw_value) for pattern in patterns)
        return bool(side.session.options.like) or not has_only_probes

    def validate_file_patterns(self, sides: list[Side], jobs: list[Job]) -> None:
        for pattern in self.spec.targets:
            if not any(match_path(pattern, job.source) or match_any_name(pattern, [job.variant]) for job in jobs):
                raise SassdiffError(f"targets = '{pattern}' matches no CUDA target. `sassdiff targets` lists them.")


class CompileCommandsKind(DatabaseKind[CompileCommandsSpec]):
    def plan_jobs(self, side: Side) -> list[Job]:
        spec = self.spec
        database = Path(side.tree.resolve_user_path(spec.database))
        if spec.run:
            if database.resolve().is_relative_to(side.tree.root):
                database.unlink(missing_ok=True)
            run_shell_command(side, spec.run, spec.env)
        if not (jobs := plan_compilations(spec, side, read_compilation_database(database, side.tree))):
            raise BuildError(f"{spec.database} has no nvcc command to compare. Check `run`, `targets` and `exclude`.")
        return jobs


def plan_compilations(spec: DatabaseSpec, side: Side, compilations: list[Compilation]) -> list[Job]:
    return [job for compilation in compilations for job in plan_compilation(spec, side, compilation)]


def plan_compilation(spec: DatabaseSpec, side: Side, compilation: Compilation) -> list[Job]:
    """Return a job for each architecture of `compilation`, or none if `spec` excludes it or it is not CUDA."""
    tree, path, cwd = side.tree, compilation.path, compilation.cwd
    variant = compilation.target or spec.name or ""
    if not is_target_selected(spec, tree.format_for_display(path), variant):
        return []
    if not compilation.compiler:
        raise BuildError(
            f'{tree.format_for_display(path)} is not compiled by nvcc. Use kind = "command" for other compilers.'
        )
    arguments = expand_option_files(compilation.arguments, cwd, tree.remap_paths)
    flags = [argument for argument in arguments if os.path.normpath(cwd / argument) != path]
    env = spec.env | compilation.env
    if not is_cuda_source(path, flags, side.get_environment(env)):
        return []
    if cwd.resolve().is_relative_to(tree.workspace_directory):
        cwd.mkdir(parents=True, exist_ok=True)
    source = os.path.relpath(path, tree.root) if Path(path).is_relative_to(tree.workspace_directory) else path
    flags += side.resolve_flags(spec.flags)
    archs = side.get_requested_archs(spec)
    return plan_nvcc_jobs(
        select_compiler(side, compilation), source, flags, archs, variant, cwd, env, compilation.later_changes
    )


def is_target_selected(spec: DatabaseSpec, source: str, name: str) -> bool:
    def matches_any_pattern(patterns: tuple[str, ...]) -> bool:
        return any(match_path(pattern, source) or match_any_name(pattern, [name]) for pattern in patterns)

    return (not spec.targets or matches_any_pattern(spec.targets)) and not matches_any_pattern(spec.exclude)
