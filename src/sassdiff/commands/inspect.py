"""Inspects the kernels of one revision or one built file."""

import dataclasses
import os
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff import __version__
from sassdiff.builder.job_runner import JobRunner
from sassdiff.builder.plan import PlannedUnit, get_toolkits, plan_units
from sassdiff.builder.sides import Side, open_sides
from sassdiff.commands.redaction import redact_command_output
from sassdiff.differ.hunks.source_attribution import SourceFiles
from sassdiff.differ.matching.jit_specializations import assign_specialization_names
from sassdiff.gate.policy import make_policy
from sassdiff.model.arch import get_unit_sort_key, is_ptx_arch
from sassdiff.model.config import load_working_config
from sassdiff.model.errors import SassdiffError
from sassdiff.model.inspection import InspectedUnit, Inspection
from sassdiff.model.options import Options
from sassdiff.model.result import Policy, Source
from sassdiff.model.units import Builds, BuiltUnit
from sassdiff.pipeline import provenance
from sassdiff.pipeline.compare_units import resolve_demangler_command
from sassdiff.pipeline.inspect_unit import UnitRequest, inspect_unit
from sassdiff.runtime.cache import Cache, ToolFile
from sassdiff.runtime.session import Progress, Session, open_session
from sassdiff.toolkit.discovery import find_disassemblers, find_toolkit
from sassdiff.vcs.git import find_repository
from sassdiff.vcs.revisions import resolve_single_revision

_SOURCE_SUFFIXES = (".cu", ".py")


class InspectionInput(NamedTuple):
    """The builds of a revision or a built file, and the context that is needed to inspect them."""

    source: Source
    builds: Builds
    policy: Policy
    disassemblers: list[ToolFile]
    sources: SourceFiles
    paths: dict[tuple[str, str], str]  # See `InspectedUnit.path`.


@redact_command_output
def inspect(
    what: Path | str | None = None,
    options: Options | None = None,
    stalls: bool = False,
    progress: Progress | None = None,
) -> Inspection:
    """Inspect `what`, which is a revision, a built file or a source file. The default is the working tree.

    The kernels that `options.kernels` selects include their listings. With `stalls`, those include scheduling bits.
    """
    what, options = convert_source_to_target(what, options or Options())
    with open_session(options, progress) as session:
        return call_with_inspection_input(
            session, what, lambda input_session, inputs: build_inspection(input_session, inputs, stalls)
        )


def convert_source_to_target(revision_or_path: Path | str | None, options: Options) -> tuple[str | None, Options]:
    """Return `revision_or_path` and `options`, with a source file moved from the former to `options.targets`."""
    if revision_or_path and str(revision_or_path).endswith(_SOURCE_SUFFIXES):
        return None, replace(options, targets=[*options.targets, str(revision_or_path)])
    return (str(revision_or_path) if revision_or_path else None), options


def is_built_file(cwd: Path, revision_or_path: str | None) -> bool:
    """Return whether `revision_or_path` names a file or a directory.

    A directory must be written with a slash, because it can have the same name as a branch.
    """
    path = cwd / os.path.expanduser(revision_or_path or "")
    return bool(revision_or_path) and (path.is_file() or (path.is_dir() and "/" in str(revision_or_path)))


def call_with_inspection_input[T](
    session: Session, revision_or_path: str | None, callback: Callable[[Session, InspectionInput], T]
) -> T:
    """Build or read `revision_or_path`, pass it to `callback`, and return the result.

    The source files of a revision are available only while `callback` runs.
    """
    if is_built_file(session.cwd, revision_or_path):
        # Caching the cubins of a library would evict compilations.
        temporary_session = dataclasses.replace(session, cache=Cache(session.scratch_directory))
        return callback(temporary_session, _read_built_file(temporary_session, session, str(revision_or_path)))
    if revision_or_path and (
        revision_or_path.startswith(("/", "./", "../", "~"))
        or revision_or_path.endswith((".cubin", ".fatbin", ".o", ".a", ".so"))
    ):
        raise SassdiffError(f"{revision_or_path} does not exist. Name a built file, a source file or a revision.")
    repository = find_repository(session.cwd)
    with open_sides(session, repository, {"head": resolve_single_revision(repository, revision_or_path)}) as (side,):
        policy = make_policy(side.config, session.options)
        planned_units = plan_units([side])
        builds = _build_matching_units(side, planned_units, policy.kernels)
        paths = {(unit.target, unit.arch): unit.find_representative_path() for unit in planned_units}
        disassembler_tools = find_disassemblers([side.toolkit, *get_toolkits(planned_units)])
        sources = SourceFiles(head=side.tree.root)
        return callback(
            session,
            InspectionInput(provenance.get_revision_source(side), builds, policy, disassembler_tools, sources, paths),
        )


def build_inspection(session: Session, inputs: InspectionInput, include_stalls: bool) -> Inspection:
    policy, options = inputs.policy, session.options

    def inspect_build(key: tuple[str, str]) -> InspectedUnit:
        target, arch = key
        build = assign_specialization_names(BuiltUnit(target, arch, None, inputs.builds[key])).head
        if not build or build.error:
            return InspectedUnit(target=target, arch=arch, error=f"It does not build.\n{build and build.error}")
        request = UnitRequest(
            target=target,
            images=build.images,
            patterns=policy.kernels,
            launches=policy.launches,
            block_size=policy.block_size,
            include_listings=bool(options.kernels or options.whole_diffs),
            include_stalls=include_stalls,
            disassemblers=inputs.disassemblers,
            demangler=resolve_demangler_command(policy),
        )
        kernels = inspect_unit(session, request, inputs.sources)
        session.progress.advance("")
        return InspectedUnit(target=target, arch=arch, path=inputs.paths.get(key, ""), kernels=tuple(kernels))

    session.progress.begin("Inspecting", len(inputs.builds))
    units = tuple(session.scheduler.map(inspect_build, sorted(inputs.builds, key=lambda key: get_unit_sort_key(*key))))
    source_locations = {line.source for unit in units for kernel in unit.kernels for line in kernel.listing}
    compilers = sorted({build.tools for build in inputs.builds.values() if build.tools})
    return Inspection(
        source=inputs.source,
        patterns=tuple(options.kernels),
        errors=_describe_missing_kernels(units, policy.kernels),
        tools=(*compilers, f"sassdiff {__version__}"),
        source_text=inputs.sources.get_context_lines(source_locations),
        units=units,
    )


def _describe_missing_kernels(units: tuple[InspectedUnit, ...], patterns: tuple[str, ...]) -> tuple[str, ...]:
    if any(unit.kernels or unit.error for unit in units):
        return ()
    if patterns:
        return (f"No kernel matches '{patterns[0]}'. Omit --kernel to list them.",)
    return ("No kernels were found. Templates must be instantiated: name a file that does so with --target.",)


def _read_built_file(session: Session, shared_session: Session, raw_path: str) -> InspectionInput:
    from sassdiff.commands.compare import read_builds

    config, root = load_working_config(session.cwd, session.options.config)
    toolkit = find_toolkit(session.options.toolkit, session.cwd, shared_session)
    source, builds = read_builds(session, raw_path, toolkit)
    policy = make_policy(config, session.options)
    return InspectionInput(source, builds, policy, find_disassemblers([toolkit]), SourceFiles(head=root), {})


def _build_matching_units(side: Side, planned_units: list[PlannedUnit], patterns: tuple[str, ...]) -> Builds:
    """Build the `planned_units` that may define a kernel matching `patterns`, or all of them if none may.

    The first build already has line information, because no verdict depends on this code.
    """
    units = [unit for unit in planned_units if not is_ptx_arch(unit.arch)] or planned_units
    builder = JobRunner(side.session, [], with_line_info=side.session.options.lines != "none")
    builder.scan_units(units)
    units = [
        unit for unit in units if builder.has_failed_in_base(unit) or _may_define_matching_kernel(unit, patterns)
    ] or units
    # The analysis modules are slow to import, so they are imported while the compiler runs.
    modules = ["sassdiff.inspector.kernel_results"] if builder.needs_compilation(units) else []
    side.session.scheduler.run_pair_concurrently(
        lambda: builder.build_units(units), lambda: list(map(import_module, modules))
    )
    return {(unit.target, unit.arch): build for unit in units for build in builder.get_builds(unit) if build}


def _may_define_matching_kernel(unit: PlannedUnit, patterns: tuple[str, ...]) -> bool:
    """Return whether `unit` may define a kernel that matches one of `patterns`.

    The test uses the last identifier before the template arguments of each pattern. A pattern with a mangled symbol or
    a character class has no usable identifier.
    """
    prefixes = (re.split(r"[<(]", pattern)[0] for pattern in patterns)
    identifiers = [
        [] if re.search(r"_Z|\[", prefix) else re.findall(r"[A-Za-z_]\w+", prefix)[-1:] for prefix in prefixes
    ]
    return not patterns or unit.present_jobs[0].may_define_kernel(identifiers)
