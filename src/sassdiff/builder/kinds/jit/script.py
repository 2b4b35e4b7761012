"""The target kind that runs a user's script or tests. Each launched kernel is compiled by its JIT, and not run."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from sassdiff.builder.arguments import split_flags
from sassdiff.builder.jobs import InputFiles, Job, PythonKernels
from sassdiff.builder.kinds.jit import interpreter
from sassdiff.builder.kinds.jit.launch_log_reader import LaunchLogReader
from sassdiff.builder.kinds.jit.worker_client import send_request
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.sides import Side
from sassdiff.builder.target_patterns import get_root_relative_path, inject_probes
from sassdiff.jit_worker.protocol import ScriptRequest
from sassdiff.model.arch import get_arch_number
from sassdiff.model.config import ScriptSpec
from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.model.units import Build, Image
from sassdiff.runtime.processes import open_scratch_directory

_MIN_DEFAULT_ARCH = 80  # Triton supports no older architecture.


class ScriptKind(Kind[ScriptSpec]):
    @property
    def label(self) -> str:
        return self.spec.name or self.spec.run

    def prepare_trees(self, sides: list[Side]) -> ScriptSpec:
        """Inject the script into the trees that lack it, and return the spec with paths relative to their roots.

        A script that is in neither commit is a probe. A script that is only in the head runs on the base too.
        """
        base, head = sides[0].tree, sides[-1].tree
        start_directory = (
            sides[0].session.cwd if self.spec.run in sides[0].session.options.run else base.repository.root
        )
        arguments = _parse_run_arguments(self.spec.run)
        for index, argument in enumerate(arguments):
            name, separator, test_name = argument.partition("::")
            file = start_directory / os.path.expanduser(name)
            path = get_root_relative_path(sides[0], str(file))
            if name.endswith(".py") and path in head.committed_paths - base.files.keys():
                base.inject_file(head.root / path, path)
            elif name.endswith(".py") and file.is_file():
                path = next(iter(inject_probes(sides, str(file))), path)
            if arguments[index - 1 : index] != ["-m"] and not path.startswith("../") and (head.root / path).exists():
                arguments[index] = path + separator + test_name
        return msgspec.structs.replace(self.spec, run=shlex.join(arguments))

    def plan_jobs(self, side: Side) -> list[Job]:
        interpreter.reject_per_side_options(side, self.label)
        arguments = _parse_run_arguments(self.spec.run)
        if arguments[0] != "-m" and not (side.tree.root / arguments[0]).is_file():
            raise BuildError(f"There is no script {arguments[0]}. Name a Python file, or a module as in '-m pytest'.")
        requested = side.get_requested_archs(self.spec)
        archs = requested or tuple(
            arch for arch in side.get_default_archs() if get_arch_number(arch) >= _MIN_DEFAULT_ARCH
        )
        return [
            ScriptJob(
                side=side,
                source=self.spec.name or shlex.join(arguments),
                arch=arch,
                variant=self.spec.name or "",
                flags=[f"{name}={value}" for name, value in self.spec.env.items()],
                spec=self.spec,
                arguments=arguments,
                default_archs=() if requested else archs,
            )
            for arch in archs
        ]


def _parse_run_arguments(run: str) -> list[str]:
    """Split `run` into interpreter arguments, dropping a leading `python`, which users often include."""
    arguments = split_flags(run)
    if arguments and re.fullmatch(r"python[\d.]*", arguments[0]):
        del arguments[0]
    if arguments[:1] == ["pytest"]:
        arguments.insert(0, "-m")
    if arguments in ([], ["-m"]) or (arguments[0].startswith("-") and arguments[0] != "-m"):
        raise SassdiffError(f"Cannot run '{run}'. Name a Python file, or a module as in '-m pytest tests'.")
    return arguments


@dataclass(kw_only=True, eq=False)
class ScriptJob(Job):
    builds_ignored_kernels = False
    source_suffixes = (".py",)
    spec: ScriptSpec
    arguments: list[str]
    default_archs: Sequence[str]  # Empty if the user requested the architectures.
    _input_files: InputFiles | None = field(default=None, init=False)
    _kernels: PythonKernels = field(default=PythonKernels(is_script=True), init=False)
    _build: Build = field(default=Build(), init=False)

    def get_input_files(self) -> InputFiles | None:
        return self._input_files

    def get_python_kernels(self) -> PythonKernels:
        return self._kernels

    def build_unit(self) -> Build:
        self._build = self._run_script(with_line_info=False)
        return self._build

    def build_with_line_info(self) -> Build:
        cache, images = self.side.session.cache, self._build.images
        if images and all(b".debug_line" in cache.get_blob(image.digest) for image in images):
            return self._build
        return self._run_script(with_line_info=True)

    def format_command(self) -> str:
        return shlex.join([self._select_interpreter(), *self.arguments])

    def _select_interpreter(self) -> str:
        return interpreter.resolve_requested_interpreter(
            self.spec.python, self.side
        ) or interpreter.find_project_interpreter(self.side)

    def _run_script(self, with_line_info: bool) -> Build:
        side = self.side
        common_request = interpreter.build_python_request(
            side, interpreter.resolve_import_roots(side, self.spec.paths), self.arch, with_line_info
        )
        request = ScriptRequest(**vars(common_request), arguments=self.arguments)
        with open_scratch_directory() as exchange_directory:
            response = send_request(
                side,
                self._select_interpreter(),
                request,
                self._build_environment(exchange_directory),
                exchange_directory,
            )
            log_reader = LaunchLogReader(side, exchange_directory)
            if errors := log_reader.read_errors()[:3] or ([] if response.error is None else [response.error]):
                raise BuildError("\n".join(errors))
            images_by_arch = log_reader.read_images(self.arch)
            self._input_files = log_reader.collect_input_files(response)
            self._kernels = log_reader.read_python_kernels(self._input_files, self._select_interpreter())
        return Build(self._select_images(images_by_arch), flags=self.format_flags(), tools=response.tool_versions)

    def _build_environment(self, exchange_directory: Path) -> dict[str, str]:
        env = interpreter.build_python_environment(self.spec, self.side)
        sm_version = get_arch_number(self.arch)
        # pytest's assertion rewriting would replace that of the worker.
        pytest_options = shlex.join(["--assert=plain", "-o", f"cache_dir={exchange_directory}/pytest"])
        return env | {
            "SASSDIFF_ARCH": str(sm_version),
            "CUTE_DSL_ARCH": f"sm_{sm_version}{'a' if sm_version >= 90 else ''}",
            "CUTE_DSL_KEEP_CUBIN": "1",
            "PYTEST_ADDOPTS": f"{env.get('PYTEST_ADDOPTS', '')} {pytest_options}",
        }

    def _select_images(self, images_by_arch: dict[int, list[Image]]) -> tuple[Image, ...]:
        """Return the images for the architecture of this job.

        A script may compile for architectures that it selects itself. Each is compared in that architecture's unit.
        """
        images = images_by_arch.get(get_arch_number(self.arch), [])
        if not images_by_arch:
            raise BuildError(
                "The script launched no kernel that sassdiff can intercept. sassdiff supports Triton, numba-cuda, "
                "CuPy's raw kernels and cuda-python's launches, and what CuTe DSL, Warp and cuTile compile ahead of "
                "time."
            )
        has_arch_mismatch = (
            images_by_arch.keys() - set(map(get_arch_number, self.default_archs)) if self.default_archs else not images
        )
        if has_arch_mismatch:
            raise BuildError(
                "The script compiles for architectures other than the selected ones. "
                f"Set archs = {sorted(images_by_arch)}, or --arch."
            )
        return tuple(images)
