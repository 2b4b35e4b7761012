"""Plans the jobs of the `cmake` target kind, by configuring each side with its own build files.

No host code is compiled for the comparison.
"""

import os
import shutil
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from sassdiff.builder.flags import has_relocatable_flag
from sassdiff.builder.jobs import Job
from sassdiff.builder.kinds.cmake.build_files import BuildCommand, BuildFiles, read_build_files
from sassdiff.builder.kinds.cmake.code_model import CodeModel
from sassdiff.builder.kinds.cmake.configure import configure_project
from sassdiff.builder.kinds.cmake.custom_compiles import find_command_compilations
from sassdiff.builder.kinds.cmake.generators import run_generators
from sassdiff.builder.kinds.cmake.links import find_device_links
from sassdiff.builder.kinds.cmake.opaque_steps import OpaqueStep, OpaqueStepJob, find_opaque_steps
from sassdiff.builder.kinds.cmake.post_processing import record_post_processing
from sassdiff.builder.kinds.cmake.presets import Preset, hash_preset_settings, read_preset
from sassdiff.builder.kinds.cmake.project_detection import (
    format_enable_cuda_hint,
    is_cuda_always_enabled,
    list_presets,
    select_default_preset,
)
from sassdiff.builder.kinds.cmake.wrapper_commands import find_wrapped_compiles, record_command, record_opaque_steps
from sassdiff.builder.kinds.command import get_build_environment
from sassdiff.builder.kinds.compile_commands import DatabaseKind, is_target_selected, plan_compilations
from sassdiff.builder.kinds.nvcc.build_compiler import record_replaced_compiler
from sassdiff.builder.kinds.nvcc.device_link import read_device_link
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation, read_compilation_database
from sassdiff.builder.sides import OpaqueInput, Side
from sassdiff.model.arch import get_arch_number
from sassdiff.model.config import CmakeSpec
from sassdiff.model.errors import BuildError
from sassdiff.runtime.processes import run_command


class CmakeKind(DatabaseKind[CmakeSpec]):
    def plan_jobs(self, side: Side) -> list[Job]:
        build_directory, env = _get_build_directory(self.spec, side), _build_cmake_environment(self.spec, side)
        spec, preset_env = _resolve_settings(self.spec, side, env)
        configure_project(spec, side, build_directory, env)
        if spec.prepare:
            command = [
                "cmake",
                "--build",
                str(build_directory),
                "--parallel",
                str(side.session.scheduler.worker_count),
                "--target",
            ]
            timeout = side.session.options.timeout
            run_command(
                [*command, *spec.prepare], env=env | preset_env, timeout=timeout, description="Building `prepare`"
            )
        model = CodeModel(build_directory)
        build_files = read_build_files(build_directory, env)
        run_generators(spec, side, model, self._find_cuda_targets(side, model, build_files), env | preset_env)
        compilations, opaque_steps = self._find_compilations(side, build_directory, build_files, env | preset_env)
        compilations = [
            compilation._replace(
                arguments=_remove_placeholder_archs(compilation.arguments, side), env=preset_env | compilation.env
            )
            for compilation in compilations
        ]
        if not (jobs := plan_compilations(spec, side, compilations)):
            raise BuildError(self._format_no_jobs_error(side))
        record_post_processing(side, build_files, compilations)
        _assign_links(jobs, model, build_files, side)
        arch = jobs[0].arch
        return jobs + [
            OpaqueStepJob(side=side, source=step.subject, arch=arch, variant="build step", step=step)
            for step in opaque_steps
        ]

    def _find_cuda_targets(self, side: Side, model: CodeModel, build_files: BuildFiles) -> set[str]:
        """Return the names of the CMake targets that compile a selected CUDA source."""
        sources = [(name, path) for name in model.targets for path in model.get_cuda_sources(name)]
        custom_commands = (command for command in build_files.commands if "-c" not in command.argv)
        sources += [
            (compilation.target, compilation.path)
            for command in custom_commands
            for compilation in find_command_compilations(command)
        ]
        sources += [
            (wrapped.command.target, wrapped.source) for wrapped in find_wrapped_compiles(build_files.commands, side)
        ]
        return {
            name for name, path in sources if is_target_selected(self.spec, side.tree.format_for_display(path), name)
        }

    def _find_compilations(
        self, side: Side, build_directory: Path, build_files: BuildFiles, env: dict[str, str]
    ) -> tuple[list[Compilation], list[OpaqueStep]]:
        """Return the CUDA compilations, and the steps that may generate device code and could not be recorded."""
        spec, tree = self.spec, side.tree
        wrapped_compiles = find_wrapped_compiles(build_files.commands, side)
        direct_commands = [
            command
            for command in build_files.commands
            if not any(command is wrapped.command for wrapped in wrapped_compiles)
        ]
        selected_commands = [
            wrapped.command
            for wrapped in wrapped_compiles
            if is_target_selected(spec, tree.format_for_display(wrapped.source), wrapped.command.target)
        ]
        recorded = side.session.scheduler.map(lambda command: record_command(command, side, env), selected_commands)
        wrapped_keys = {(wrapped.source, wrapped.command.target) for wrapped in wrapped_compiles}
        compilations = [
            compilation
            for compilation in _collect_direct_compilations(build_directory, direct_commands, side)
            if (compilation.path, compilation.target) not in wrapped_keys
        ]
        compilations += [compilation for group in recorded for compilation in group]
        compiled_sources = {compilation.path for compilation in compilations} | {
            wrapped.source for wrapped in wrapped_compiles
        }
        steps = [
            step
            for step in find_opaque_steps(build_files._replace(commands=direct_commands), tree, compiled_sources)
            if is_target_selected(spec, step.subject, step.commands[0].target if step.commands else "")
        ]
        step_compilations = record_opaque_steps(steps, side, env)
        recorded_subjects = {tree.format_for_display(compilation.path) for compilation in step_compilations}
        return compilations + step_compilations, [step for step in steps if step.subject not in recorded_subjects]

    def can_ignore_failure(self, side: Side) -> bool:
        """Return whether CMake was only auto-detected, the user supplied flags, and CUDA is optional in the project."""
        is_cmake_requested = side.config.target or side.session.options.preset or side.session.options.like
        return not is_cmake_requested and side.has_user_flags and not is_cuda_always_enabled(side.tree.root)

    def _format_no_jobs_error(self, side: Side) -> str:
        if self.spec.targets or self.spec.exclude:
            return "The CMake project has no CUDA file that `targets` and `exclude` select. Correct them."
        hint = format_enable_cuda_hint(side.tree.root / self.spec.source_dir)
        return f"The CMake project compiles no CUDA as it was configured. {hint}"


def _resolve_settings(spec: CmakeSpec, side: Side, env: dict[str, str]) -> tuple[CmakeSpec, dict[str, str]]:
    """Return `spec` with the preset and the compiler option that apply, and the environment of that preset."""
    source_directory = Path(side.tree.resolve_user_path(spec.source_dir))
    # Listing the presets runs CMake, and some configurations do not need them.
    get_presets = cache(partial(list_presets, source_directory))
    preset_name = (
        side.session.options.preset or spec.preset or (None if spec.options else select_default_preset(get_presets()))
    )
    # CMake itself reports an unknown preset name.
    preset = (
        read_preset(source_directory, preset_name, env)
        if preset_name and preset_name in get_presets()
        else Preset({}, None)
    )
    if not preset_name and not side.config.target and get_presets():
        message = "A CMake preset or its toolchain file changed, and no preset was used. Choose one with --preset."
        side.opaque_inputs.add(OpaqueInput(message, hash_preset_settings(source_directory)))
    options = spec.options
    if side.toolkit.is_requested or (preset.compiler and not shutil.which(preset.compiler)):
        options = (f"-DCMAKE_CUDA_COMPILER={side.toolkit.get_environment()['CUDACXX']}", *options)
        if preset.compiler:
            record_replaced_compiler(side, preset.compiler)
    return replace(spec, preset=preset_name, options=options), preset.environment


def _get_build_directory(spec: CmakeSpec, side: Side) -> Path:
    cmake_specs = [target for target in side.config.target if isinstance(target, CmakeSpec)]
    if spec in cmake_specs[1:] or (cmake_specs and spec not in cmake_specs):
        return (
            side.tree.workspace_directory
            / f"build{cmake_specs.index(spec) if spec in cmake_specs else len(cmake_specs)}"
        )
    return side.tree.workspace_directory / "build"


def _get_oldest_arch(side: Side) -> int:
    return min(map(get_arch_number, side.toolkit.supported_archs))


def _build_cmake_environment(spec: CmakeSpec, side: Side) -> dict[str, str]:
    # CMake uses CUDAARCHS only if the project sets no architectures. Projects do not specify this pair themselves,
    # so its presence in a command means that the architectures were left unspecified.
    placeholder = f"{_get_oldest_arch(side)}-virtual;{_get_oldest_arch(side)}-real"
    requested = ";".join(str(get_arch_number(arch)) for arch in side.get_requested_archs(spec))
    env = {"CUDAARCHS": requested or placeholder} | get_build_environment(side, spec.env)
    # CPM's cache key omits the contents of patch files.
    if not any(path.endswith((".patch", ".diff")) for path in side.tree.files):
        env.setdefault("CPM_SOURCE_CACHE", str(side.session.cache.root / "downloads"))
    return env


def _remove_placeholder_archs(arguments: list[str], side: Side) -> list[str]:
    """Return `arguments` without the pair of flags that the placeholder value of CUDAARCHS produces."""
    oldest_arch = _get_oldest_arch(side)
    placeholder_flags = {
        f"--generate-code=arch=compute_{oldest_arch},code=[{prefix}_{oldest_arch}]" for prefix in ("compute", "sm")
    }
    return (
        [argument for argument in arguments if argument not in placeholder_flags]
        if placeholder_flags <= set(arguments)
        else arguments
    )


def _collect_direct_compilations(build_directory: Path, commands: list[BuildCommand], side: Side) -> list[Compilation]:
    """Merge the compilation database in `build_directory` with the compilations in `commands`.

    The database omits custom commands, targets that opt out of it, and the variables that a launcher sets.
    """
    database = build_directory / "compile_commands.json"
    entries = read_compilation_database(database, side.tree) if database.exists() and database.stat().st_size else []
    by_identity = {compilation.identity: compilation for compilation in entries}
    for command in commands:
        for compilation in find_command_compilations(command):
            by_identity[compilation.identity] = by_identity.get(compilation.identity, compilation)._replace(
                env=compilation.env
            )
    return list(by_identity.values())


def _assign_links(jobs: list[Job], model: CodeModel, build_files: BuildFiles, side: Side) -> None:
    links = find_device_links(model, side.tree, _read_device_link_archs(build_files, side))
    for job in jobs:
        job.links = links.get((job.variant, os.path.normpath(side.tree.root / job.source)), ())
        if not has_relocatable_flag(job.flags):
            job.links = tuple(link.drop_device_link() for link in job.links)


def _read_device_link_archs(build_files: BuildFiles, side: Side) -> dict[str, tuple[str, ...]]:
    archs_by_target = {}
    for command in build_files.commands:
        if "-dlink" in command.argv:
            archs_by_target[command.target] = read_device_link(side, _remove_placeholder_archs(command.argv, side))
    return archs_by_target
