"""Reads built artifacts into `Build` values, and assembles the PTX that the driver would have to JIT-compile."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.binaries.containers import CodeObject, Module, read_modules
from sassdiff.binaries.elf import Elf
from sassdiff.builder.ptx_declarations import read_declarations
from sassdiff.builder.ptxas_diagnostics import parse_ptxas_diagnostics
from sassdiff.builder.stages import INPUT_FILE_NAME, OUTPUT_FILE_NAME, WARNINGS_AS_ERRORS, create_stage, run_stage
from sassdiff.model.arch import (
    find_runnable_ptx,
    get_arch_number,
    is_arch_variant,
    is_requested,
    select_assembly_arch,
    to_ptx_arch,
)
from sassdiff.model.errors import BuildError, FormatError
from sassdiff.model.units import Build, Builds, DeviceLink, Image, Packaging
from sassdiff.runtime.session import Session
from sassdiff.toolkit.discovery import Toolkit

_KNOWN_GPUS = tuple(f"sm_{number}" for number in (70, 75, 80, 86, 89, 90, 100, 103, 107, 110, 120, 121))
# The ptxas options come from the artifact that is being read, so they must not name another file.
_SAFE_OPTIONS = re.compile(r"(?!.*(optf|options-file))[-\w=,.+ ]*")


class EmbeddedPtx(NamedTuple):
    digest: str
    arch: str
    options: str
    member: str


@dataclass
class Artifact:
    builds: Builds = field(default_factory=dict)
    # The PTX that later GPUs would run, by target and PTX architecture. It is assembled on demand.
    later_gpu_ptx: dict[tuple[str, str], list[EmbeddedPtx]] = field(default_factory=dict)
    has_fatbins: bool = False
    toolkit_versions: dict[tuple[str, str], set[str]] = field(default_factory=dict)  # The toolkits of each build.


def read_artifact(
    path: Path,
    name: str,
    archs: tuple[str, ...],
    toolkit: Toolkit,
    session: Session,
    virtualize_paths: Callable[[bytes], bytes] = bytes,
    skip_other_archs: bool = False,
) -> Artifact:
    """Read every unit in `path` under the target name `name`. PTX without SASS is assembled for `archs`.

    With `skip_other_archs`, the units of other architectures are listed but empty, because unpacking them takes
    most of the time.
    """
    artifact = Artifact()
    requested_archs = archs if skip_other_archs else ()
    for module in read_modules(path):
        target = os.path.join(name, module.file).rstrip("/")
        try:
            _ModuleReader(artifact, target, module, session, virtualize_paths, requested_archs).read_module(
                archs, toolkit
            )
        except (FormatError, BuildError) as error:
            raise FormatError(f"{os.path.join(path, module.file, module.member).rstrip('/')}: {error}") from error
    for unit_key, versions in artifact.toolkit_versions.items():
        tools = ", ".join(f"CUDA {version}" for version in sorted(versions))
        artifact.builds[unit_key] = replace(artifact.builds[unit_key], tools=tools)
    return artifact


@dataclass(frozen=True)
class _ModuleReader:
    """Adds the code of `module` to `artifact`."""

    artifact: Artifact
    target: str
    module: Module
    session: Session
    virtualize_paths: Callable[[bytes], bytes]
    requested_archs: tuple[str, ...]  # An empty tuple selects all architectures.

    def read_module(self, archs: tuple[str, ...], toolkit: Toolkit) -> None:
        module = self.module
        self.artifact.has_fatbins |= module.is_fatbin
        packaging: Packaging = "SASS and LTO-IR" if _select_code_by_kind(module, "lto") else "SASS"
        for code in _select_code_by_kind(module, "cubin"):
            if self._register_unit_and_check_skip(code.arch):
                continue
            cubin = self.virtualize_paths(code.read_contents())
            image = Image(self.session.cache.put_blob(cubin), module.member, packaging=packaging)
            self._add_image(code.arch, image, Elf(memoryview(cubin)).get_toolkit_version())
        for arch, code in _select_ptx_without_sass(module, archs, toolkit).items():
            if self._register_unit_and_check_skip(arch):
                continue
            image = _assemble_ptx(self._store_ptx(code), arch, toolkit, self.session)
            self._add_image(arch, replace(image, packaging="PTX only") if module.is_fatbin else image, toolkit.version)
        for code in _select_ptx_for_later_gpus(module):
            if is_requested(to_ptx_arch(code.arch), self.requested_archs):
                self.artifact.later_gpu_ptx.setdefault((self.target, to_ptx_arch(code.arch)), []).append(
                    self._store_ptx(code)
                )

    def _register_unit_and_check_skip(self, arch: str) -> bool:
        """List the unit for `arch` in the artifact, and return whether it stays empty because it is not requested."""
        self.artifact.builds.setdefault((self.target, arch), Build())
        return not is_requested(arch, self.requested_archs)

    def _add_image(self, arch: str, image: Image, toolkit_version: str) -> None:
        unit_key = self.target, arch
        previous = self.artifact.builds.get(unit_key, Build())
        self.artifact.builds[unit_key] = Build(
            (*previous.images, image),
            assembled=previous.assembled or bool(image.ptx),
            links=(DeviceLink(self.target, 0),) if self.module.is_linked else previous.links,
        )
        if toolkit_version:
            self.artifact.toolkit_versions.setdefault(unit_key, set()).add(toolkit_version)

    def _store_ptx(self, code: CodeObject) -> EmbeddedPtx:
        digest = self.session.cache.put_blob(self.virtualize_paths(code.read_contents()).rstrip(b"\0"))
        return EmbeddedPtx(digest, code.arch, code.ptxas_options, self.module.member)


def assemble_for_later_gpus(ptxs: list[EmbeddedPtx], toolkit: Toolkit, session: Session) -> Build:
    def try_assemble_ptx(ptx: EmbeddedPtx) -> Image | BuildError:
        try:
            return _assemble_ptx(ptx, select_assembly_arch(ptx.arch, toolkit.supported_archs), toolkit, session)
        except BuildError as error:
            return error

    results = session.scheduler.map(try_assemble_ptx, ptxs)
    for result in results:
        if isinstance(result, BuildError):
            return Build(error=str(result))
    images = tuple(result for result in results if isinstance(result, Image))
    return Build(images, tools=f"CUDA {toolkit.version}", assembled=True)


def _select_code_by_kind(module: Module, kind: str) -> list[CodeObject]:
    return [code for code in module.code_objects if code.kind == kind]


def _select_ptx_for_later_gpus(module: Module) -> list[CodeObject]:
    ptxs = _select_code_by_kind(module, "ptx") if module.is_fatbin else []
    sass_archs = [code.arch for code in _select_code_by_kind(module, "cubin")]
    runnable_archs = find_runnable_ptx([code.arch for code in ptxs], sass_archs, _KNOWN_GPUS)
    return [code for code in ptxs if code.arch in runnable_archs]


def _select_ptx_without_sass(module: Module, archs: tuple[str, ...], toolkit: Toolkit) -> dict[str, CodeObject]:
    """Return the PTX of `module` that has no corresponding SASS, by the architecture to assemble it for.

    Each architecture gets the newest PTX that is compatible with it.
    """
    cubins = _select_code_by_kind(module, "cubin")
    ptxs = sorted(_select_code_by_kind(module, "ptx"), key=lambda code: get_arch_number(code.arch))
    if cubins:
        generations = {get_arch_number(code.arch) // 10 for code in cubins}
        ptx_only = [ptx for ptx in ptxs if get_arch_number(ptx.arch) // 10 not in generations]
        return {ptx.arch: ptx for ptx in ptx_only if ptx.arch.rstrip("af") in toolkit.supported_archs}
    # PTX that accompanies LTO-IR is only a fallback, and is not what the device link would produce.
    if _select_code_by_kind(module, "lto"):
        raise FormatError(
            "holds no SASS, only LTO-IR or another intermediate form from which SASS is made later. "
            "Compare the file that the device link (`nvcc -dlink -dlto`) makes."
        )
    return _select_ptx_for_archs(ptxs, archs, toolkit)


def _select_ptx_for_archs(ptxs: list[CodeObject], archs: tuple[str, ...], toolkit: Toolkit) -> dict[str, CodeObject]:
    ptx_by_arch = {}
    for ptx in ptxs:
        for arch in archs or [max(ptx.arch, min(toolkit.supported_archs, key=get_arch_number), key=get_arch_number)]:
            if get_arch_number(arch) >= get_arch_number(ptx.arch):
                ptx_by_arch[ptx.arch if is_arch_variant(arch, ptx.arch) else arch] = ptx
    if ptxs and not ptx_by_arch:
        raise FormatError(f"holds only PTX for {ptxs[0].arch}, which is newer than --arch. Request that architecture.")
    return ptx_by_arch


def _assemble_ptx(ptx: EmbeddedPtx, arch: str, toolkit: Toolkit, session: Session) -> Image:
    if not _SAFE_OPTIONS.fullmatch(ptx.options):
        raise BuildError(f"Its PTX has ptxas options that name a file ({ptx.options}). Build it without them.")
    source = session.cache.get_blob(ptx.digest)
    options = [option for option in ptx.options.split() if option not in WARNINGS_AS_ERRORS]
    if "--compile-only" not in options and _is_relocatable_ptx(source):
        options.append("--compile-only")
    command = (str(toolkit.root / "bin/ptxas"), f"-arch={arch}", *options, INPUT_FILE_NAME, "-o", OUTPUT_FILE_NAME)
    try:
        cubin, log, *_ = run_stage(session, create_stage(session, command, os.environ), source)
    except BuildError as error:
        raise BuildError(
            f"CUDA {toolkit.version} cannot assemble its PTX for {arch}. {error}\n"
            "Name a toolkit at least as new as the one that built it with --toolkit."
        ) from error
    return Image(
        session.cache.put_blob(cubin),
        ptx.member,
        ptx=ptx.digest,
        declarations=read_declarations(source),
        diagnostics=parse_ptxas_diagnostics(log),
    )


def _is_relocatable_ptx(ptx: bytes) -> bool:
    """Return whether `ptx` was compiled with -rdc, so that other objects can link to it."""
    if any(marker in ptx for marker in (b".visible .func", b".visible .global", b".visible .const")):
        return True
    not_builtin = rb"(?!vprintf|malloc|free|__assertfail)"  # The driver provides these functions.
    return bool(re.search(rb"\.extern \.(global|const)|\.extern \.func\s+(\([^)]*\)\s*)?" + not_builtin + rb"\w", ptx))
