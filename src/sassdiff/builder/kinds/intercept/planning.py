"""Converts a recording into jobs: one per compilation and architecture, and one per file with other device code."""

import os
from pathlib import Path

from sassdiff.builder.flags import has_relocatable_flag
from sassdiff.builder.jobs import FinishedJob, Job
from sassdiff.builder.kinds.command import read_builds
from sassdiff.builder.kinds.compile_commands import is_target_selected, plan_compilation
from sassdiff.builder.kinds.intercept.interception import Recording
from sassdiff.builder.kinds.intercept.links import CompiledSource, LinkGraph, PrebuiltObject
from sassdiff.builder.kinds.intercept.unrecorded_code import find_unrecorded_files
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation
from sassdiff.builder.sides import Side
from sassdiff.model.arch import is_requested
from sassdiff.model.config import BuildSpec
from sassdiff.model.errors import BuildError
from sassdiff.model.units import DeviceLink
from sassdiff.vcs.source_trees import SourceTree


def plan_recorded_jobs(spec: BuildSpec, side: Side, recording: Recording) -> list[Job]:
    compilations = recording.find_compilations()
    graph = LinkGraph(side, recording, compilations)
    links, program_names = graph.links, graph.get_program_names()
    jobs_by_command: dict[tuple[object, ...], list[Job]] = {}
    for call, compilation in ((call, compilation) for call, group in compilations.items() for compilation in group):
        key = _compute_command_key(compilation)
        if key not in jobs_by_command:
            named_compilation = compilation._replace(target=_get_variant(side.tree, compilation))
            jobs_by_command[key] = plan_compilation(spec, side, named_compilation)
        for job in jobs_by_command[key]:
            job.links += _adapt_links(links.get(CompiledSource(call, compilation.path), []), job, program_names)
    # A parallel build calls nvcc in a nondeterministic order.
    jobs = [job for key in sorted(jobs_by_command, key=lambda key: repr(key[0])) for job in jobs_by_command[key]]

    prebuilt_states = graph.find_prebuilt_files()
    for path, file in find_unrecorded_files(side, recording, prebuilt_states):
        jobs += _plan_artifact(
            spec,
            side,
            side.tree.format_for_display(path),
            file,
            links.get(PrebuiltObject(path, prebuilt_states[path]), []),
        )
    if not jobs:
        has_compilations = any(compilations.values())
        hint = "Check `targets` and `exclude`." if has_compilations else "Name the goal that builds the kernels."
        raise BuildError(f"`{spec.run}` gave nvcc no CUDA file to compare. {hint}")
    return jobs


def _compute_command_key(compilation: Compilation) -> tuple[object, ...]:
    """Return a key for `compilation` that is equal if a build repeats it on the same inputs, such as for two goals."""
    modified_later = compilation.later_changes and compilation.later_changes.modified
    return compilation.identity[:2], *compilation.arguments, repr(compilation.env), modified_later


def _plan_artifact(spec: BuildSpec, side: Side, name: str, file: Path, links: list[DeviceLink]) -> list[Job]:
    """Return jobs that compare the device code in `file` without recompiling it.

    If `file` has none of the requested architectures, all those that it has are used.
    """
    if not is_target_selected(spec, name, ""):
        return []
    archs = side.get_requested_archs(spec)
    builds = read_builds(file, name, archs, side)
    selected = {key: build for key, build in builds.items() if is_requested(key[1], archs)}
    description = f"(built by `{spec.run}`, and read as an artifact)"
    return [
        FinishedJob(side=side, source=target, arch=arch, links=tuple(links), result=build, description=description)
        for (target, arch), build in (selected or builds).items()
    ]


def _adapt_links(links: list[DeviceLink], job: Job, program_names: set[str]) -> tuple[DeviceLink, ...]:
    if not has_relocatable_flag(job.flags):
        return tuple(link.drop_device_link() for link in links)
    if links and program_names.isdisjoint(link.name for link in links):
        return DeviceLink("", 0), *links  # The object is in no program, so a consumer may link it with any other.
    return tuple(links)


def _get_variant(tree: SourceTree, compilation: Compilation) -> str:
    """Return the output path of `compilation` in `tree`, which distinguishes two compilations of one source."""
    return (
        tree.format_for_display(os.path.normpath(compilation.output))
        if compilation.output.startswith(str(tree.workspace_directory))
        else ""
    )
