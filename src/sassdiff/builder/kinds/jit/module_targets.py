"""The numba-cuda and Triton target kinds. Importing a module can depend on anything, so no build is cached."""

import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import msgspec

from sassdiff.builder.jobs import InputFiles, Job, PythonKernels
from sassdiff.builder.kinds.jit.interpreter import (
    DEFAULT_IMPORT_ROOTS,
    build_python_environment,
    build_python_request,
    reject_per_side_options,
    resolve_import_roots,
    resolve_requested_interpreter,
)
from sassdiff.builder.kinds.jit.worker_client import compile_in_worker
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.sides import Side
from sassdiff.jit_worker.protocol import ModuleRequest, NumbaRequest, TritonEntry, TritonRequest
from sassdiff.model.arch import get_arch_number
from sassdiff.model.config import NumbaSpec, PythonSpec, TritonSpec
from sassdiff.model.errors import SassdiffError
from sassdiff.model.units import Build


class PythonKind[Spec: PythonSpec](Kind[Spec]):
    min_default_arch = 0

    @abstractmethod
    def extend_request(self, module_request: ModuleRequest) -> NumbaRequest | TritonRequest:
        pass

    @abstractmethod
    def get_configured_kernels(self) -> list[str]:
        """Return the names of the kernels that have configured specializations."""

    def format_settings(self) -> list[str]:
        """Return the settings that a report shows as flags."""
        return [f"{name}={value}" for name, value in self.spec.env.items()]

    @property
    def label(self) -> str:
        return self.spec.name or self.spec.module

    def plan_jobs(self, side: Side) -> list[Job]:
        reject_per_side_options(side, self.spec.module)
        if (location := locate_module(self.spec, side)) is None:
            return []  # The module may exist on the other side only.
        source, root = location
        module = os.path.relpath(source, root).removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        roots = resolve_import_roots(side, (root, *self.spec.paths))
        return [
            PythonJob(
                side=side,
                source=source,
                arch=arch,
                variant=self.spec.name or module,
                flags=self.format_settings(),
                spec=self.spec,
                extend_request=self.extend_request,
                module=module,
                import_roots=roots,
                configured_kernels=self.get_configured_kernels(),
            )
            for arch in self._select_archs(side)
        ]

    def validate_file_patterns(self, sides: list[Side], jobs: list[Job]) -> None:
        if not any(locate_module(self.spec, side) for side in sides):
            raise SassdiffError(
                f"module = '{self.spec.module}' is not in the repository. Add its directory to `paths`."
            )

    def _select_archs(self, side: Side) -> Sequence[str]:
        requested = side.get_requested_archs(self.spec)
        return requested or [
            arch for arch in side.get_default_archs() if get_arch_number(arch) >= self.min_default_arch
        ]


class NumbaKind(PythonKind[NumbaSpec]):
    def extend_request(self, module_request: ModuleRequest) -> NumbaRequest:
        signatures = {
            name: [value] if isinstance(value, str) else list(value) for name, value in self.spec.signatures.items()
        }
        return NumbaRequest(**vars(module_request), signatures=signatures)

    def get_configured_kernels(self) -> list[str]:
        return list(self.spec.signatures)


class TritonKind(PythonKind[TritonSpec]):
    min_default_arch = 80

    def extend_request(self, module_request: ModuleRequest) -> TritonRequest:
        kernels = msgspec.convert(msgspec.to_builtins(self.spec.kernels), list[TritonEntry])
        return TritonRequest(**vars(module_request), kernels=kernels)

    def get_configured_kernels(self) -> list[str]:
        return [kernel.name for kernel in self.spec.kernels]

    def format_settings(self) -> list[str]:
        settings = super().format_settings()
        for kernel in self.spec.kernels:
            values = kernel.constexprs | kernel.options
            settings += [f"{kernel.name}: {name}={value}" for name, value in values.items()]
            settings += [f"{kernel.name}: {name} divisible by 16" for name in kernel.divisible_by_16]
        return settings


def locate_module(spec: PythonSpec, side: Side) -> tuple[str, str] | None:
    """Return the file of `spec.module` and its import root, relative to the tree's root, or None if it is absent."""
    files = side.tree.files
    if spec.module.endswith(".py"):
        source = os.path.normpath(spec.module)
        packages = [parent for parent in PurePath(source).parents[:-1] if f"{parent}/__init__.py" in files]
        root = packages[-1].parent if packages else PurePath(source).parent
        return (source, str(root)) if source in files else None
    for directory in (*spec.paths, *DEFAULT_IMPORT_ROOTS):
        stem = os.path.normpath(os.path.join(directory, *spec.module.split(".")))
        for source in (f"{stem}/__init__.py", f"{stem}.py"):
            if source in files:
                return source, directory
    return None


@dataclass(kw_only=True, eq=False)
class PythonJob(Job):
    builds_ignored_kernels = False  # An ignored kernel needs no signature.
    source_suffixes = (".py",)
    spec: PythonSpec
    extend_request: Callable[[ModuleRequest], NumbaRequest | TritonRequest]
    module: str
    import_roots: list[str]
    configured_kernels: list[str]
    _input_files: InputFiles | None = field(default=None, init=False)
    _interpreter: str = field(default="", init=False)
    _ir_lines: dict[str, set[int]] = field(default_factory=dict, init=False)

    def get_input_files(self) -> InputFiles | None:
        return self._input_files

    def get_python_kernels(self) -> PythonKernels:
        return PythonKernels(
            module=self.source,
            configured_names=self.configured_kernels,
            is_fixed=self.spec.fixed,
            files=self._input_files.in_tree if self._input_files else frozenset(),
            interpreter=self._interpreter,
            ir_lines=self._ir_lines,
        )

    def build_unit(self) -> Build:
        return self._compile_module(with_line_info=False)

    def build_with_line_info(self) -> Build:
        return self._compile_module(with_line_info=True)

    def format_command(self) -> str:
        return f"{self.spec.python or 'python'}: import {self.module}, compile with {self.spec.__struct_config__.tag}"

    def _compile_module(self, with_line_info: bool) -> Build:
        spec, side = self.spec, self.side
        python = self._interpreter = resolve_requested_interpreter(spec.python, side) or sys.executable
        build, self._input_files, self._ir_lines = compile_in_worker(
            side, python, self._build_request(with_line_info), build_python_environment(spec, side)
        )
        return msgspec.structs.replace(build, flags=self.format_flags())

    def _build_request(self, with_line_info: bool) -> NumbaRequest | TritonRequest:
        spec, side = self.spec, self.side
        ignore_patterns = [*spec.ignore, *side.config.ignore, *side.session.options.ignore]
        common_request = build_python_request(side, self.import_roots, self.arch, with_line_info)
        return self.extend_request(
            ModuleRequest(**vars(common_request), module=self.module, ignore_patterns=ignore_patterns)
        )
