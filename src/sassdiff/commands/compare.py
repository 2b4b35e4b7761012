"""Compares two built files, directories or snapshots."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from sassdiff.binaries.snapshot import read_snapshot
from sassdiff.builder.artifacts import Artifact, assemble_for_later_gpus, read_artifact
from sassdiff.commands.redaction import redact_command_output
from sassdiff.differ.hunks.source_attribution import SourceFiles
from sassdiff.gate.policy import make_policy
from sassdiff.model.arch import get_arch_sort_key, is_ptx_arch, is_selected_by, match_arch_variants, parse_archs
from sassdiff.model.config import load_working_config
from sassdiff.model.errors import SassdiffError, format_suggestion
from sassdiff.model.options import Options
from sassdiff.model.patterns import match_path
from sassdiff.model.result import Report, Source
from sassdiff.model.units import Build, Builds, BuiltUnit
from sassdiff.pipeline import provenance
from sassdiff.pipeline.compare_units import compare_units
from sassdiff.pipeline.line_info import add_line_info
from sassdiff.runtime.cache import Cache
from sassdiff.runtime.session import Progress, Session, open_session
from sassdiff.toolkit.discovery import Toolkit, find_disassemblers, find_toolkit

type ReportPostprocessor = Callable[[Report, list[BuiltUnit], Cache], Report]
_SOURCE_ONLY_OPTIONS = (
    "flags",
    "base_flags",
    "head_flags",
    "run",
    "python",
    "like",
    "preset",
    "shard",
    "require_coverage",
)


class _Input(NamedTuple):
    source: Source
    artifact: Artifact
    kind: Literal["file", "directory", "snapshot"]
    toolkit: Toolkit
    has_ptx_info: bool  # A standalone cubin does not record whether PTX is shipped with it.


@redact_command_output
def compare(
    old: Path | str, new: Path | str, options: Options | None = None, progress: Progress | None = None
) -> Report:
    """Compare the device code in `old` with that in `new`.

    Each is a cubin, PTX file, fatbin, object, archive, library, executable, wheel, directory or snapshot.
    """
    return compare_files(old, new, options or Options(), progress)


def compare_files(
    base_path: Path | str,
    head_path: Path | str,
    options: Options,
    progress: Progress | None,
    postprocess: ReportPostprocessor | None = None,
) -> Report:
    """Compare the device code in `base_path` with that in `head_path`.

    With `postprocess`, each kernel has a single hunk with all of its code, and the result of that function is returned.
    """
    _reject_source_only_options(options)
    with open_session(options, progress) as shared_session:
        # Rereading the cubins of a library is as fast as a cache hit, and caching them would evict compilations.
        session = dataclasses.replace(shared_session, cache=Cache(shared_session.scratch_directory))
        paths = [session.cwd / Path(path).expanduser() for path in (base_path, head_path)]
        for path in paths:
            if not path.exists():
                raise SassdiffError(f"{path} does not exist. To compare revisions, run `sassdiff A..B`.")
        if paths[0].samefile(paths[1]) and options.base_toolkit == options.head_toolkit and not postprocess:
            raise SassdiffError(f"Nothing to compare: both sides are {paths[0]}. Name two files.")
        toolkits = [
            find_toolkit(side_toolkit or options.toolkit, session.cwd, shared_session)
            for side_toolkit in (options.base_toolkit, options.head_toolkit)
        ]
        sides = zip(paths, map(str, (base_path, head_path)), toolkits, strict=True)
        base, head = session.scheduler.map(lambda side: _read_input(session, *side), sides)
        base, head = _normalize_inputs(base, head)
        config, _ = load_working_config(session.cwd, options.config)
        command = provenance.format_command_line(["compare", str(base_path), str(head_path)], options)
        report = Report(base=base.source, head=head.source, policy=make_policy(config, options), command=command)
        report, built_units = _compare_inputs(session, report, base, head, single_hunk=postprocess is not None)
        return postprocess(report, built_units, session.cache) if postprocess else report


def read_builds(session: Session, raw_path: str, toolkit: Toolkit) -> tuple[Source, Builds]:
    """Return the source of the built file `raw_path`, and those of its builds that the options of `session` select."""
    _reject_source_only_options(session.options)
    source, artifact, *_ = _read_input(session, session.cwd / Path(raw_path).expanduser(), raw_path, toolkit)
    sass_keys = {key for key in artifact.builds if not is_ptx_arch(key[1])}
    return source, {key: artifact.builds[key] for key in _select_unit_keys(sass_keys, session.options)}


def _reject_source_only_options(options: Options) -> None:
    for name in (name for name in _SOURCE_ONLY_OPTIONS if getattr(options, name)):
        raise SassdiffError(f"--{name.replace('_', '-')} has no effect on built files. Omit it.")


def _compare_inputs(
    session: Session, report: Report, base: _Input, head: _Input, single_hunk: bool
) -> tuple[Report, list[BuiltUnit]]:
    disassembler_tools = find_disassemblers([base.toolkit, head.toolkit])
    base_artifact, head_artifact = base.artifact, head.artifact
    deferred_keys = _find_differing_ptx_keys(base, head)
    selected_keys = set(
        _select_unit_keys({*base_artifact.builds, *head_artifact.builds, *deferred_keys}, session.options)
    )
    variants = match_arch_variants(
        selected_keys & base_artifact.builds.keys(), selected_keys & head_artifact.builds.keys()
    )
    base_builds = {variants.get(key, key): build for key, build in base_artifact.builds.items()}
    keys = sorted(selected_keys - variants.keys())
    built_units = [
        BuiltUnit(*key, base_builds.get(key), head_artifact.builds.get(key)) for key in keys if key not in deferred_keys
    ]
    result = compare_units(session, report, built_units, disassembler_tools, single_hunk)
    # Assembling the PTX of a library takes far longer than all other steps, and cannot make a failed gate pass.
    if ptx_keys := [key for key in keys if key in deferred_keys]:
        if result.exit_code == 1:
            result = replace(result, notes=(_describe_unassembled_ptx(ptx_keys),))
        else:
            built_units += [
                BuiltUnit(
                    *key, _assemble_deferred_build(session, base, key), _assemble_deferred_build(session, head, key)
                )
                for key in ptx_keys
            ]
            result = compare_units(session, report, built_units, disassembler_tools, single_hunk)
    return add_line_info(
        session, result, built_units, lambda unit: unit.head or Build(), SourceFiles(), disassembler_tools
    ), built_units


def _find_differing_ptx_keys(base: _Input, head: _Input) -> set[tuple[str, str]]:
    """Return the keys of the units whose PTX for later GPUs may assemble to different code in `base` and `head`."""
    base_ptx, head_ptx = base.artifact.later_gpu_ptx, head.artifact.later_gpu_ptx
    toolkits_differ = base.toolkit.path_or_version != head.toolkit.path_or_version
    return {
        key
        for key in base_ptx | head_ptx
        if toolkits_differ or sorted(base_ptx.get(key, [])) != sorted(head_ptx.get(key, []))
    }


def _describe_unassembled_ptx(unit_keys: list[tuple[str, str]]) -> str:
    archs = ", ".join(sorted({arch for _, arch in unit_keys}, key=get_arch_sort_key))
    return f"The PTX for later GPUs ({archs}) differs too. It was not assembled, since the gate fails anyway."


def _assemble_deferred_build(session: Session, side: _Input, key: tuple[str, str]) -> Build | None:
    if key in side.artifact.later_gpu_ptx:
        return assemble_for_later_gpus(side.artifact.later_gpu_ptx[key], side.toolkit, session)
    return side.artifact.builds.get(key)


def _read_input(session: Session, path: Path, raw_path: str, toolkit: Toolkit) -> _Input:
    if snapshot := read_snapshot(path, session.cache):
        source = Source(raw_path, snapshot.commit, snapshot.revision)
        return _Input(source, Artifact(snapshot.builds), "snapshot", toolkit, snapshot.knows_ptx)
    is_single_file = not path.is_dir() and path.suffix != ".whl"
    name = os.fsencode(path.name).decode(errors="replace") if is_single_file else ""
    artifact = read_artifact(path, name, parse_archs(session.options.archs), toolkit, session, skip_other_archs=True)
    if not artifact.builds:
        raise SassdiffError(
            f"{raw_path} holds no device code. Name an output of the CUDA compiler; for kernels that are compiled "
            'at run time, use a target of kind "script" or "nvrtc".'
        )
    return _Input(Source(raw_path), artifact, "file" if is_single_file else "directory", toolkit, artifact.has_fatbins)


def _normalize_inputs(base: _Input, head: _Input) -> tuple[_Input, _Input]:
    """Return `base` and `head` without the differences that result only from their file names and formats."""
    base_targets, head_targets = ({target for target, _ in side.artifact.builds} for side in (base, head))
    if "file" in (base.kind, head.kind) and len(base_targets) == len(head_targets) == 1:
        base = _rename_target(base, min(head_targets))
    if not base.kind == head.kind == "snapshot":  # Only snapshots record their flags.
        base, head = _remove_flags(base), _remove_flags(head)
    if not (base.has_ptx_info and head.has_ptx_info):
        base, head = _remove_ptx(base), _remove_ptx(head)
    return base, head


def _rename_target(side: _Input, target: str) -> _Input:
    builds = {(target, arch): build for (_, arch), build in side.artifact.builds.items()}
    later_ptx = {(target, arch): ptx_modules for (_, arch), ptx_modules in side.artifact.later_gpu_ptx.items()}
    return side._replace(artifact=Artifact(builds, later_ptx))


def _remove_flags(side: _Input) -> _Input:
    builds = {key: replace(build, flags=()) for key, build in side.artifact.builds.items()}
    return side._replace(artifact=Artifact(builds, side.artifact.later_gpu_ptx))


def _remove_ptx(side: _Input) -> _Input:
    builds = {
        (target, arch): replace(build, images=tuple(replace(image, packaging="SASS") for image in build.images))
        for (target, arch), build in side.artifact.builds.items()
        if not is_ptx_arch(arch)
    }
    return side._replace(artifact=Artifact(builds))


def _select_unit_keys(keys: set[tuple[str, str]], options: Options) -> list[tuple[str, str]]:
    archs = _select_archs({arch for _, arch in keys}, options)
    targets = _select_targets({target for target, _ in keys}, options)
    return [(target, arch) for target, arch in sorted(keys) if target in targets and arch in archs]


def _select_archs(available_archs: set[str], options: Options) -> set[str]:
    selected_archs: set[str] = set()
    for requested_arch in parse_archs(options.archs):
        if not (matches := {arch for arch in available_archs if is_selected_by(arch, requested_arch)}):
            archs_text = ", ".join(sorted(available_archs, key=get_arch_sort_key))
            raise SassdiffError(f"There is no code for {requested_arch}, only for: {archs_text}.")
        selected_archs |= matches
    return selected_archs or available_archs


def _select_targets(available_targets: set[str], options: Options) -> set[str]:
    selected_targets: set[str] = set()
    for pattern in options.targets:
        if not (matches := {target for target in available_targets if match_path(pattern, target)}):
            raise SassdiffError(
                f"--target '{pattern}' matches nothing. {format_suggestion(pattern, available_targets)}"
            )
        selected_targets |= matches
    return selected_targets or available_targets
