"""The target kind for programs that NVRTC compiles at run time."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from sassdiff.builder.arguments import ARCH, FORCED_INCLUDE, INCLUDE_DIRECTORY, Flag, get_option_values, parse_flags
from sassdiff.builder.compiled_lines import find_ptx_lines, select_file_lines
from sassdiff.builder.flags import has_relocatable_flag
from sassdiff.builder.hermeticity import classify_input_files
from sassdiff.builder.include_scanner import IncludeGraph, build_include_graph
from sassdiff.builder.jobs import CompiledLines, InputFiles, Job, ScanResult
from sassdiff.builder.kinds.jit.worker_client import compile_in_worker
from sassdiff.builder.kinds.nvcc.kind import find_matching_sources, validate_source_patterns
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.ptx_declarations import read_declarations
from sassdiff.builder.sides import Side
from sassdiff.jit_worker.protocol import NvrtcRequest
from sassdiff.model.arch import is_arch_variant, parse_archs
from sassdiff.model.config import NvrtcSpec
from sassdiff.model.errors import BuildError
from sassdiff.model.units import Build, Image
from sassdiff.runtime.cache import compute_key, compute_request_key
from sassdiff.runtime.session import Session
from sassdiff.toolkit.discovery import Toolkit, find_toolkit

_LIBRARY_PATTERNS = ("libnvrtc-builtins.so.*", "libnvrtc.so.*")
# Any other flag may name an untracked input file, such as a precompiled header or a file of ptxas options.
_CACHEABLE_FLAG = re.compile(
    r"-[DUI].*|--?(define-macro|undefine-macro|include-path|isystem|include|pre-include)=.*"
    r"|(?!.*pch)--?[\w-]+(=(true|false|\d+|c\+\+\d+))?"
    r"|(-Xptxas|--ptxas-options)=(-O\d|-v|-w|-dlcm=\w+)",
    re.DOTALL,
)


class NvrtcKind(Kind[NvrtcSpec]):
    def plan_jobs(self, side: Side) -> list[Job]:
        spec = self.spec
        toolkit = select_nvrtc_toolkit(side.toolkit, side.session)
        parsed_flags = list(parse_flags(side.resolve_flags(spec.flags)))
        flags = [str(flag) for flag in parsed_flags if flag.name not in ARCH]
        return [
            NvrtcJob(
                side=side,
                source=source,
                arch=arch,
                variant=spec.name or "",
                flags=flags,
                name_expressions=spec.instantiate,
                toolkit=toolkit,
            )
            for source in find_matching_sources(spec, side)
            for arch in self._select_archs(side, parsed_flags)
        ]

    def _select_archs(self, side: Side, flags: list[Flag]) -> Iterable[str]:
        flag_archs = parse_archs([flag.value or "" for flag in flags if flag.name in ARCH][-1:])
        # As with nvcc, an `a` variant in `flags`, such as sm_90a, satisfies a request for its architecture number.
        requested = [
            next((flag_arch for flag_arch in flag_archs if is_arch_variant(arch, flag_arch)), arch)
            for arch in side.get_requested_archs(self.spec)
        ]
        return dict.fromkeys(requested or flag_archs or side.get_default_archs())

    def validate_file_patterns(self, sides: list[Side], jobs: list[Job]) -> None:
        validate_source_patterns(self.spec.sources, sides)


def select_nvrtc_toolkit(toolkit: Toolkit, session: Session) -> Toolkit:
    """Return `toolkit`, or the bundled toolkit if `toolkit` has no NVRTC and was not explicitly requested."""
    if not toolkit.is_requested and not all(map(toolkit.find_library, _LIBRARY_PATTERNS)):
        toolkit = find_toolkit("bundled", session.cwd, session)
    if not all(map(toolkit.find_library, _LIBRARY_PATTERNS)):
        raise BuildError(f"{toolkit.root} has no NVRTC. Use --toolkit bundled, or a version such as 12.9.")
    return toolkit


class _CacheKeyInputs(Struct, frozen=True):
    """The worker's request, and the digests of all files that it can read."""

    request: NvrtcRequest
    library_digests: list[str]
    file_digests: list[tuple[str, str]]
    resolved_includes: list[str]  # The files that each #include resolves to.
    file_names_digest: str


@dataclass(kw_only=True, eq=False)
class NvrtcJob(Job):
    name_expressions: tuple[str, ...]
    toolkit: Toolkit
    _cache_key: str | None = field(default=None, init=False)
    _input_files: InputFiles | None = field(default=None, init=False)

    def get_input_files(self) -> InputFiles | None:
        return self._input_files

    def scan_inputs(self) -> ScanResult | None:
        session, tree = self.side.session, self.side.tree
        include_dirs = [*get_option_values(self.flags, INCLUDE_DIRECTORY), *self._get_toolkit_include_dirs()]
        source_dirs = [str(tree.root), str((tree.root / self.source).parent)]
        forced_names = get_option_values(self.flags, FORCED_INCLUDE)
        forced_paths = [
            os.path.join(directory, name) for name in forced_names for directory in source_dirs + include_dirs
        ]
        includes = build_include_graph(tree, [str(tree.root / self.source), *forced_paths], include_dirs)
        self._input_files = classify_input_files(self.side, list(includes.files), include_dirs)
        if not includes.is_complete or not all(map(_CACHEABLE_FLAG.fullmatch, self.flags)):
            return None
        # `__has_include` can test for a header whose name comes from a macro, without reading it.
        has_macro_probe = any(
            file.has_computed_probe
            for path, file in includes.files.items()
            if path.startswith(str(tree.workspace_directory))
        )
        if (file_names_digest := tree.directory_digest if has_macro_probe else "") is None:
            return None
        self._cache_key = compute_request_key(self._collect_key_inputs(includes, file_names_digest))
        cost = 0 if session.cache.get_record(compute_key(self._cache_key, ()), Build) else len(includes.files) / 200
        return ScanResult(self._cache_key, cost, is_relocatable=has_relocatable_flag(self.flags))

    def build_unit(self) -> Build:
        return self._compile_with_cache()

    def build_with_line_info(self) -> Build:
        return self._compile_with_cache("-lineinfo")

    def find_compiled_lines(self, path: str) -> CompiledLines:
        cache, tree = self.side.session.cache, self.side.tree
        ptx_texts = (cache.get_blob(image.ptx or "") for image in self.build_with_line_info().images)
        lines = (line for ptx in ptx_texts for line in select_file_lines(find_ptx_lines(ptx), tree, tree.root, path))
        return CompiledLines(frozenset(lines), is_optimized=True)

    def format_command(self) -> str:
        command = shlex.join(["nvrtc", *self.format_flags(), f"-arch={self.arch}", self.source])
        return f"{command} (instantiates {', '.join(self.name_expressions)})" if self.name_expressions else command

    def _build_request(self, extra_options: tuple[str, ...] = ()) -> NvrtcRequest:
        return NvrtcRequest(
            self._find_libraries(), self.source, [*self._build_options(), *extra_options], list(self.name_expressions)
        )

    def _collect_key_inputs(self, includes: IncludeGraph, file_names_digest: str) -> _CacheKeyInputs:
        virtualize_paths = self.side.tree.virtualize_paths
        return _CacheKeyInputs(
            request=self._build_request(),
            library_digests=list(map(self.side.session.cache.get_tool_digest, self._find_libraries())),
            file_digests=sorted((virtualize_paths(path), file.digest) for path, file in includes.files.items()),
            resolved_includes=sorted(
                virtualize_paths("\0".join([*directive, *paths]))
                for directive, paths in includes.resolved_paths.items()
                if paths
            ),
            file_names_digest=file_names_digest,
        )

    def _get_toolkit_include_dirs(self) -> list[str]:
        return [
            str(directory)
            for directory in (*self.toolkit.include_directories, *self.toolkit.get_component_directories("include"))
        ]

    def _find_libraries(self) -> list[str]:
        return [str(self.toolkit.find_library(pattern)) for pattern in _LIBRARY_PATTERNS]

    def _build_options(self) -> list[str]:
        """Return the NVRTC options.

        Paths are relative to the tree's root, where the worker runs, so that `__FILE__` is the same in every tree.
        """
        include_flags = [str(Flag("-I", directory)) for directory in self._get_toolkit_include_dirs()]
        return [*self.format_flags(), *include_flags, f"-arch={self.arch}"]

    def _compile_with_cache(self, *extra_options: str) -> Build:
        cache = self.side.session.cache
        if self._cache_key is None:
            return self._compile_program(extra_options)

        def has_cached_images(build: Build) -> bool:
            return all(cache.find_blob(image.digest) and cache.find_blob(image.ptx or "") for image in build.images)

        return cache.memoize(
            compute_key(self._cache_key, extra_options),
            Build,
            lambda: self._compile_program(extra_options),
            has_cached_images,
            self.source,
        )

    def _compile_program(self, extra_options: tuple[str, ...]) -> Build:
        env = self.side.get_environment()
        env.pop("PYTHONPATH", None)  # This worker runs only sassdiff and its dependencies.
        build, *_ = compile_in_worker(self.side, sys.executable, self._build_request(extra_options), env)
        return replace(build, images=tuple(map(self._add_declarations, build.images)), flags=self.format_flags())

    def _add_declarations(self, image: Image) -> Image:
        return replace(image, declarations=read_declarations(self.side.session.cache.get_blob(image.ptx or "")))
