"""Compiles one source file for one architecture, with each device phase cached by the contents of its inputs."""

import os
import re
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import msgspec
from msgspec import Struct

from sassdiff.binaries.elf import Elf
from sassdiff.builder.arguments import expand_option_files
from sassdiff.builder.compiled_lines import select_file_lines, split_preprocessed_lines
from sassdiff.builder.jobs import CompiledLines, InputFiles, Job, ScanResult
from sassdiff.builder.kinds.nvcc.cicc_split import split_cicc_stage
from sassdiff.builder.kinds.nvcc.gencodes import Architectures, Gencode
from sassdiff.builder.kinds.nvcc.phases import SOURCE_PLACEHOLDER, CompilePhases, get_device_phases
from sassdiff.builder.kinds.nvcc.preprocess import PreprocessedSource, PreprocessRequest, preprocess_source
from sassdiff.builder.kinds.nvcc.ptx_compilation import PtxCompilation
from sassdiff.builder.kinds.nvcc.stale_inputs import LaterChanges, find_stale_input
from sassdiff.builder.kinds.nvcc.token_comparison import are_token_equivalent
from sassdiff.builder.ptx_declarations import read_declarations
from sassdiff.builder.ptxas_diagnostics import parse_ptxas_diagnostics
from sassdiff.builder.stages import (
    DEVICE_SOURCE_FILE_NAME,
    INPUT_FILE_NAME,
    OUTPUT_FILE_NAME,
    WARNINGS_AS_ERRORS,
    Stage,
    create_stage,
    run_stage,
)
from sassdiff.model.arch import get_arch_number, is_ptx_arch, select_assembly_arch
from sassdiff.model.errors import BuildError, FormatError
from sassdiff.model.units import Build, Image, Packaging
from sassdiff.runtime.cache import compute_key, compute_request_key

MIN_SHORTCUT_SOURCE_BYTES = 3_000_000
"""The minimum size of a preprocessed source for which comparing tokens or bitcode may replace compiling.

A smaller unit compiles quickly, and the report can then list its kernels.
"""
_DEBUG_INFO_FLAG = re.compile(r"^-(g$|.*(debug|line-?info))")


class _TokenComparisonInputs(Struct, frozen=True):
    first_digest: str
    second_digest: str


class _ImageInputs(Struct, frozen=True):
    """The inputs that determine an image.

    A stage runs in an empty directory, so it can read only the preprocessed source and what its key covers.
    """

    source_digest: str
    compiler_key: str
    assembler_key: str
    is_for_verdict: bool


@dataclass(kw_only=True, eq=False)
class NvccJob(Job):
    architectures: Architectures
    cwd: Path
    env: dict[str, str]
    later_changes: LaterChanges | None = None  # The changes that a recorded build made after this compilation.
    _preprocessed_sources: dict[CompilePhases, PreprocessedSource] = field(default_factory=dict, init=False)
    _input_files: InputFiles | None = field(default=None, init=False)

    def get_input_files(self) -> InputFiles | None:
        return self._input_files

    def scan_inputs(self) -> ScanResult:
        cubin_phases = self._get_cubin_phases()
        sources = [self._get_preprocessed_source(phases) for phases in cubin_phases]
        self._input_files = InputFiles(
            frozenset().union(*(source.input_files.in_tree for source in sources)),
            tuple(path for source in sources for path in source.input_files.external),
            sources[0].input_files.search_directories,
        )
        self._reject_stale_inputs(sources)
        relocatable = not {"--compile-only", "-c"}.isdisjoint(cubin_phases[0].assemble_command)
        stage_keys = [stage.key for phases in cubin_phases for stage in self._get_stages(phases)]
        links = self.links if relocatable else [link.name for link in self.links]
        settings_key = compute_key(self.format_flags(), self._packaging, stage_keys, links)
        key = compute_key(settings_key, [(source.digest, source.tree_digests) for source in sources])
        return ScanResult(key, self._estimate_build_seconds(cubin_phases), relocatable, settings_key)

    def has_same_tokens(self, other: Job) -> bool:
        return isinstance(other, NvccJob) and all(
            self._has_equivalent_tokens(phases, other, other_phases)
            for phases, other_phases in zip(self._get_cubin_phases(), other._get_cubin_phases(), strict=True)
        )

    def compile_common_prefix(self, other: Job) -> None:
        if isinstance(other, NvccJob):
            for phases, other_phases in zip(self._get_cubin_phases(), other._get_cubin_phases(), strict=False):
                self._create_ptx_compilation(phases).share_first_stage(other._create_ptx_compilation(other_phases))

    def compute_front_end_key(self) -> str | None:
        cubin_phases = self._get_cubin_phases()
        digests = [self._create_ptx_compilation(phases).compile_to_bitcode() for phases in cubin_phases]
        return compute_key(digests) if all(digests) else None

    def build_unit(self) -> Build:
        return self._build_images(self._get_cubin_phases())

    def build_with_line_info(self) -> Build:
        line_info_phases = self._get_cubin_phases("-lineinfo")
        for phases, plain_phases in zip(line_info_phases, self._get_cubin_phases(), strict=True):
            self._create_ptx_compilation(phases).derive_line_info_bitcode(self._create_ptx_compilation(plain_phases))
        return self._build_images(line_info_phases, is_for_verdict=False)

    def read_preprocessed_lines(self, path: str) -> dict[int, bytes] | None:
        sections = [
            lines
            for phases in self._get_cubin_phases()
            for name, lines in split_preprocessed_lines(
                self._read_preprocessed_source(phases), os.path.basename(path)
            ).items()
            if self.side.tree.is_same_file(name, self.cwd, path)
        ]
        return {line: text for lines in sections for line, text in lines.items()} if sections else None

    def find_compiled_lines(self, path: str) -> CompiledLines | None:
        lines: set[int] = set()
        for phases in self._get_cubin_phases():
            if (lines_by_path := self._create_ptx_compilation(phases).find_lowered_lines()) is None:
                return None
            lines |= select_file_lines(lines_by_path, self.side.tree, self.cwd, path)
        return CompiledLines(frozenset(lines))

    def may_define_kernel(self, names: list[list[str]]) -> bool:
        text = b"".join(map(self._read_preprocessed_source, self._get_cubin_phases()))
        present = {identifier for identifier in set().union(*names) if identifier.encode() in text}
        return any(map(present.issuperset, names))

    def format_command(self) -> str:
        return shlex.join(["nvcc", *self.format_flags(), *self.architectures.format_flags(), "-c", self.source])

    def _has_equivalent_tokens(self, phases: CompilePhases, other_job: "NvccJob", other_phases: CompilePhases) -> bool:
        sources = self._get_preprocessed_source(phases), other_job._get_preprocessed_source(other_phases)
        # An unrecognized host compiler flag could keep comments in the source. It leaves `external_digest` empty.
        if not all(source.size >= MIN_SHORTCUT_SOURCE_BYTES and source.external_digest for source in sources):
            return False
        if any(map(_DEBUG_INFO_FLAG.search, (*phases.compile_command[1:], *phases.assemble_command[1:]))):
            return False
        return self.side.session.cache.get_or_compute(
            lambda _: are_token_equivalent(
                self._read_preprocessed_source(phases),
                other_job._read_preprocessed_source(other_phases),
                self.side.tree.get_file_digest,
            ),
            _TokenComparisonInputs(sources[0].digest, sources[1].digest),
            bool,
            description=f"comparing the tokens of {self.source}",
        )

    def _reject_stale_inputs(self, sources: list[PreprocessedSource]) -> None:
        if not self.later_changes:
            return
        tree = self.side.tree
        tree_files = [tree.devirtualize_paths(path) for source in sources for path in source.tree_digests]
        external_files = [path for source in sources for path in source.input_files.external]
        if path := find_stale_input(self.later_changes, self.side, tree_files, external_files, self.flags):
            raise BuildError(
                f"The build rewrote {tree.format_for_display(path)} after it had compiled {self.source}, so what "
                'nvcc read is not known. Use kind = "command".'
            )

    @cached_property
    def _virtual_source_path(self) -> str:
        return self.side.tree.virtualize_paths(os.path.normpath(self.side.tree.root / self.source))

    @property
    def _timing_key(self) -> str:
        return compute_key("seconds", self.source, self.arch)

    @property
    def _packaging(self) -> Packaging:
        """What the build ships for `arch`.

        Without it, a build that stops shipping an architecture would pass as long as that architecture is requested.
        """
        if is_ptx_arch(self.arch):
            return "SASS"
        if any(
            link.archs and get_arch_number(self.arch) not in map(get_arch_number, link.archs) for link in self.links
        ):
            return "nothing"
        packagings = [gencode.packaging for gencode in self.architectures.gencodes if gencode.real_arch == self.arch]
        return "SASS" if "SASS" in packagings else packagings[0]

    def _estimate_build_seconds(self, cubin_phases: list[CompilePhases]) -> float:
        cache = self.side.session.cache
        if all(
            cache.get_record(self._compute_image_key(phases), Image)
            or self._create_ptx_compilation(phases).find_cached_bitcode()
            for phases in cubin_phases
        ):
            return 0
        return cache.get_record(self._timing_key, float) or self._get_preprocessed_source(cubin_phases[0]).size / 1e6

    def _get_cubin_phases(self, *extra_flags: str) -> list[CompilePhases]:
        """Return the phases of each cubin that nvcc builds for `arch`, with `extra_flags` added to its flags."""
        if is_ptx_arch(self.arch):
            cubin_phases = self._get_embedded_ptx_phases(*extra_flags)
        else:
            cubin_phases = [
                phases for phases in self._get_all_arch_phases(*extra_flags) if phases.real_arch == self.arch
            ]
        if not cubin_phases:
            raise BuildError(f'With these flags nvcc generates no SASS for {self.arch}. Use kind = "command".')
        return cubin_phases

    def _get_embedded_ptx_phases(self, *extra_flags: str) -> list[CompilePhases]:
        """Return the phases that assemble the PTX for `arch` for a GPU that represents those that would run it."""
        virtual_arch = self.arch.replace("compute_", "sm_")
        gencode = Gencode(virtual_arch, select_assembly_arch(virtual_arch, self.side.toolkit.supported_archs))
        for phases in self._get_all_arch_phases(str(gencode), *extra_flags):
            if (phases.virtual_arch, phases.real_arch) == (gencode.virtual_arch, gencode.real_arch):
                return [
                    replace(
                        phases,
                        assemble_command=tuple(
                            argument for argument in phases.assemble_command if argument not in WARNINGS_AS_ERRORS
                        ),
                    )
                ]
        return []

    def _get_all_arch_phases(self, *extra_flags: str) -> list[CompilePhases]:
        flags = tuple(
            map(self.side.tree.virtualize_paths, [*self.flags, *self.architectures.format_flags(), *extra_flags])
        )
        return get_device_phases(self.side, flags, self.env)

    def _substitute_source_path(self, command: tuple[str, ...]) -> tuple[str, ...]:
        replacements = {
            SOURCE_PLACEHOLDER: self._virtual_source_path,
            os.path.basename(SOURCE_PLACEHOLDER): os.path.basename(self._virtual_source_path),
        }
        return tuple(replacements.get(argument, argument) for argument in command)

    def _get_preprocessed_source(self, phases: CompilePhases, force: bool = False) -> PreprocessedSource:
        if force or phases not in self._preprocessed_sources:
            component_flags = [
                argument
                for directory in self.side.toolkit.get_component_directories("include")
                for argument in ("-idirafter", str(directory))
            ]
            request = PreprocessRequest(
                (*self._substitute_source_path(phases.preprocess_command), *component_flags),
                self._virtual_source_path,
                self.side.tree.virtualize_paths(str(self.cwd)),
            )
            self._preprocessed_sources[phases] = preprocess_source(self.side, request, self.env, force)
        return self._preprocessed_sources[phases]

    def _read_preprocessed_source(self, phases: CompilePhases) -> bytes:
        cache = self.side.session.cache
        return cache.find_blob(self._get_preprocessed_source(phases).digest) or cache.get_blob(
            self._get_preprocessed_source(phases, force=True).digest
        )

    def _get_stages(self, phases: CompilePhases) -> tuple[Stage, Stage]:
        """Return the cicc stage and the ptxas stage of `phases`."""
        return self.side.session.memoize(
            (self, phases),
            lambda: (
                self._create_stage(phases.compile_command, phases.libdevice_directory),
                self._create_stage(phases.assemble_command),
            ),
        )

    def _create_stage(self, command: tuple[str, ...], libdevice_directory: str = "") -> Stage:
        """Return a stage that runs `command`.

        Any file that a flag may name is also an input. The stage runs in an empty directory, so it receives a copy.
        """
        tree = self.side.tree
        arguments = list(command[1:])
        if any(argument.startswith(("-optf", "--options-file")) for argument in arguments):
            arguments = list(
                map(
                    tree.virtualize_paths,
                    expand_option_files(list(map(tree.devirtualize_paths, arguments)), self.cwd, tree.remap_paths),
                )
            )
        stage_command = [command[0]]
        files: dict[str, bytes] = {}
        for argument in arguments:
            value = re.split("[=@]", argument)[-1]
            path = self.cwd / tree.devirtualize_paths(value)
            if value not in (
                INPUT_FILE_NAME,
                OUTPUT_FILE_NAME,
                DEVICE_SOURCE_FILE_NAME,
                SOURCE_PLACEHOLDER,
                os.path.basename(SOURCE_PLACEHOLDER),
            ) and os.path.isfile(path):
                name = f"file{len(files)}" if "/" in value else value
                files[name] = path.read_bytes()
                argument = argument.removesuffix(value) + name
            stage_command.append(argument)
        return create_stage(
            self.side.session, self._substitute_source_path(tuple(stage_command)), self.env, libdevice_directory, files
        )

    def _build_images(self, cubin_phases: list[CompilePhases], is_for_verdict: bool = True) -> Build:
        images = [self._get_or_compile_image(phases, is_for_verdict) for phases in cubin_phases]
        return Build(
            tuple(msgspec.structs.replace(image, packaging=self._packaging) for image in images),
            flags=self.format_flags(),
            tools=f"nvcc {self.side.toolkit.version}",
            assembled=is_ptx_arch(self.arch) or self._packaging == "PTX only",
            links=self.links,
        )

    def _compute_image_key(self, phases: CompilePhases, is_for_verdict: bool = True) -> str:
        compiler, assembler = self._get_stages(phases)
        return compute_request_key(
            _ImageInputs(self._get_preprocessed_source(phases).digest, compiler.key, assembler.key, is_for_verdict)
        )

    def _get_or_compile_image(self, phases: CompilePhases, is_for_verdict: bool) -> Image:
        description = f"compiling {self.source} for {self.arch} in the {self.side.role}"
        cache = self.side.session.cache
        compile_image = partial(self._compile_image, phases, is_for_verdict)
        return cache.memoize(
            self._compute_image_key(phases, is_for_verdict), Image, compile_image, self._is_image_cached, description
        )

    def _is_image_cached(self, image: Image) -> bool:
        cache = self.side.session.cache
        return cache.find_blob(image.digest) is not None and cache.find_blob(image.ptx or "") is not None

    def _create_ptx_compilation(self, phases: CompilePhases, allow_split: bool = True) -> PtxCompilation:
        unsplit_stage, source = self._get_stages(phases)[0], self._get_preprocessed_source(phases)
        split_stages = (
            split_cicc_stage(unsplit_stage, self.side.toolkit.version)
            if allow_split and source.size >= MIN_SHORTCUT_SOURCE_BYTES
            else None
        )
        first_stage, back_end = split_stages or (unsplit_stage, None)
        return PtxCompilation(
            self.side.session,
            first_stage,
            back_end,
            source.digest,
            partial(self._read_preprocessed_source, phases),
            self._timing_key,
        )

    def _compile_image(self, phases: CompilePhases, is_for_verdict: bool) -> Image:
        cache = self.side.session.cache
        # Unsplit cicc is slightly faster, and bitcode is compared later only if the image is for a verdict.
        compilation = self._create_ptx_compilation(
            phases, allow_split=is_for_verdict or bool(self._create_ptx_compilation(phases).find_cached_bitcode())
        )
        assembler = self._get_stages(phases)[1]
        ptx_digest = compilation.compile_to_ptx()
        cubin_key = compute_key("cubin", assembler.key, ptx_digest)
        description = f"assembling {self.source} for {self.arch}"
        image = cache.memoize(
            cubin_key, Image, partial(self._assemble_ptx, assembler, ptx_digest), self._is_image_cached, description
        )
        compilation.cache_ptx()
        declarations = read_declarations(cache.get_blob(ptx_digest), compilation.get_const_symbols())
        return msgspec.structs.replace(image, declarations=declarations)

    def _assemble_ptx(self, assembler: Stage, ptx_digest: str) -> Image:
        cache = self.side.session.cache
        cubin, log, *_ = run_stage(self.side.session, assembler, cache.get_blob(ptx_digest))
        try:
            Elf(memoryview(cubin))
        except FormatError as error:
            raise BuildError("ptxas wrote a corrupt cubin. Run `sassdiff doctor`.") from error
        return Image(cache.put_blob(cubin), ptx=ptx_digest, diagnostics=parse_ptxas_diagnostics(log))
