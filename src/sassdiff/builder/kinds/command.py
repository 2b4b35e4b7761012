"""Implements `kind = "command"`: runs any build command in the side's tree, and reads the artifacts that it writes."""

import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from sassdiff.builder.artifacts import assemble_for_later_gpus, read_artifact
from sassdiff.builder.jobs import Batch, FinishedJob, Job
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.sides import Side
from sassdiff.builder.target_patterns import TargetPattern
from sassdiff.model.arch import is_arch_variant, is_ptx_arch, is_requested
from sassdiff.model.config import CommandSpec
from sassdiff.model.errors import BuildError, FormatError
from sassdiff.model.patterns import match_any_name, match_path
from sassdiff.model.units import Build, Builds
from sassdiff.runtime.files import remove_path
from sassdiff.runtime.processes import run_command
from sassdiff.toolkit.discovery import Toolkit

_ARTIFACT_SUFFIXES = (".o", ".a", ".so", ".cubin", ".fatbin", ".ptx")


class CommandKind(Kind[CommandSpec]):
    def plan_jobs(self, side: Side) -> Batch:
        return _CommandBatch(self.spec, side, self.label)

    @property
    def label(self) -> str:
        return self.spec.name or ", ".join(self.spec.artifacts)

    def may_match_patterns(self, patterns: Sequence[TargetPattern], side: Side) -> bool:
        return any(map(self._may_match_pattern, patterns))

    def _may_match_pattern(self, pattern: TargetPattern) -> bool:
        path = pattern.relative_path
        matches_path = any(match_path(path, artifact) or match_path(artifact, path) for artifact in self.spec.artifacts)
        return matches_path or match_any_name(pattern.raw_value, [self.spec.name or ""])


class _CommandBatch(Batch):
    def __init__(self, spec: CommandSpec, side: Side, label: str) -> None:
        self._spec, self._side, self._label = spec, side, label
        self._archs = side.get_requested_archs(spec)

    def preview_jobs(self) -> list[Job]:
        return [self._create_job(self._label, arch, Build()) for arch in self._archs or ("as built",)]

    def run_build(self) -> list[Job]:
        spec, side = self._spec, self._side
        for pattern in spec.artifacts:
            _remove_stale_artifacts(side.tree.root, pattern)
        flags = side.resolve_flags(spec.flags)
        appended_flags = [side.get_environment(spec.env).get("NVCC_APPEND_FLAGS", ""), shlex.join(flags)]
        variables = {
            "NVCC_APPEND_FLAGS": " ".join(appended_flags).strip(),
            "SASSDIFF_ARCHS": " ".join(self._archs or side.get_default_archs()),
        }
        run_shell_command(side, spec.run, spec.env | variables)
        builds: Builds = {}
        for pattern in spec.artifacts:
            builds |= self._read_matching_artifacts(pattern)
        _validate_archs(builds, self._archs)
        assignments = (f"{name}={value}" for name, value in spec.env.items())
        display_flags = (f"run = {spec.run}", *assignments, *map(side.tree.format_for_display, flags))
        return [
            self._create_job(target, arch, msgspec.structs.replace(build, flags=display_flags))
            for (target, arch), build in builds.items()
            if is_requested(arch, self._archs)
        ]

    def _create_job(self, target: str, arch: str, build: Build) -> Job:
        name, command = self._spec.name or "", self._spec.run
        return FinishedJob(side=self._side, source=target, arch=arch, variant=name, result=build, description=command)

    def _read_matching_artifacts(self, pattern: str) -> Builds:
        if not (paths := _find_artifacts(self._side.tree.root, pattern)):
            raise BuildError(f"`{self._spec.run}` produced no file that matches '{pattern}'. Correct `artifacts`.")
        return {key: build for path in paths for key, build in self._read_artifact(path).items()}

    def _read_artifact(self, path: Path) -> Builds:
        side = self._side
        builds = read_builds(path, str(path.relative_to(side.tree.root)), self._archs, side)
        for (target, arch), build in builds.items():
            if side.toolkit.is_requested and is_requested(arch, self._archs):
                _validate_toolkit_version(target, set(re.findall(r"[\d.]+", build.tools)), side.toolkit)
        return builds


def read_builds(path: Path, name: str, archs: tuple[str, ...], side: Side) -> Builds:
    """Read the artifact of `side` at `path` as the target `name`. Only PTX that `archs` selects is assembled."""
    try:
        artifact = read_artifact(path, name, archs, side.toolkit, side.session, side.tree.virtualize_binary_paths)
    except FormatError as error:
        raise BuildError(str(error).replace(str(path), name)) from error
    return artifact.builds | {
        (target, arch): assemble_for_later_gpus(ptxs, side.toolkit, side.session)
        for (target, arch), ptxs in artifact.later_gpu_ptx.items()
        if is_requested(arch, archs)
    }


def _remove_stale_artifacts(root: Path, pattern: str) -> None:
    """Remove the artifacts under `root` that match `pattern`.

    The tree is clean, but make would consider a committed or carried artifact up to date.
    """
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts or not pattern.strip("./"):
        raise BuildError(f"The artifact '{pattern}' is not inside the tree, so it could be stale. Build it there.")
    for path in _find_artifacts(root, pattern):
        for file in (path, *path.rglob("*")):
            if file.is_file() and (file == path or file.suffix in _ARTIFACT_SUFFIXES):
                remove_path(file)


def get_build_environment(side: Side, target_env: dict[str, str]) -> dict[str, str]:
    """Return the environment for a build of `side`. `target_env` takes precedence, so that it can override PATH."""
    return (
        side.get_environment()
        | side.toolkit.get_environment()
        | {name: side.tree.remap_paths(target_env[name]) for name in target_env}
    )


def run_shell_command(side: Side, command: str, env: dict[str, str]) -> None:
    """Run `command` in the root of the tree of `side`, with the additional environment variables `env`."""
    side.session.progress.note(f"Running in the {side.role}: {command}")
    environment = get_build_environment(side, env)
    arguments = ["/bin/sh", "-c", side.tree.remap_paths(command)]
    timeout = side.session.options.timeout
    environment["PWD"] = str(side.tree.root)
    side.session.scheduler.run_locally(
        partial(
            run_command, arguments, cwd=side.tree.root, env=environment, timeout=timeout, description=f"`{command}`"
        )
    )


def _find_artifacts(root: Path, pattern: str) -> list[Path]:
    paths = sorted(root.glob(pattern))
    for path in paths:
        if not path.resolve().is_relative_to(root):
            raise BuildError(
                f"The artifact {path} resolves to a path outside the tree, so it could be stale. Build it in the tree."
            )
    return paths


def _validate_archs(builds: Builds, archs: tuple[str, ...]) -> None:
    if not builds:
        raise BuildError("The artifacts hold no device code. Name the objects or libraries that have the kernels.")
    archs_by_target: dict[str, list[str]] = {target: [] for target, _ in builds}
    for target, arch in builds:
        if not is_ptx_arch(arch):
            archs_by_target[target].append(arch)
    for target, built_archs in archs_by_target.items():
        if missing := [
            arch for arch in archs if not any(is_arch_variant(arch, built_arch) for built_arch in built_archs)
        ]:
            raise BuildError(
                f"{target} has {', '.join(built_archs)} but not {', '.join(missing)}. "
                "Make the build read $SASSDIFF_ARCHS."
            )


def _validate_toolkit_version(target: str, versions: set[str], toolkit: Toolkit) -> None:
    if unexpected := set(map(_get_major_minor, versions)) - {_get_major_minor(toolkit.version)}:
        raise BuildError(
            f"{target} was built by CUDA {min(unexpected)}, not by the requested {_get_major_minor(toolkit.version)}. "
            "Make the build use $CUDACXX, or the nvcc on its PATH."
        )


def _get_major_minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
