"""Runs compile stages: self-contained commands from bytes to bytes, which any machine with the toolkit can run."""

import os
import re
import sys
import time
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from sassdiff.model.errors import BuildError
from sassdiff.runtime.cache import compute_file_digest, compute_key, get_stat_signature
from sassdiff.runtime.processes import decode_output, describe_failure, open_scratch_directory, run_command
from sassdiff.runtime.session import Session
from sassdiff.toolkit.discovery import find_bundled_root

# The compilers make many small allocations. Huge pages and a padded heap save about 10% of their time.
ALLOCATOR_ENV = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}
INPUT_FILE_NAME, OUTPUT_FILE_NAME = "input.ii", "output"  # cicc requires the suffix, and ptxas accepts it.
DEVICE_SOURCE_FILE_NAME = "device_source"
"""The name of cicc's second output, which is the device code lowered to C."""
WARNINGS_AS_ERRORS = ("--warning-as-error", "-Werror")
"""These are omitted when PTX is assembled for a later GPU, where launch bounds for the build's own GPU only warn."""
_STABLE_PWD_ENV = {"PWD": "/proc/self/cwd"}  # cicc writes the path of its working directory into bitcode.
# cicc and ptxas read these environment variables. NV_NVVM_VERSION, for example, selects cicc's back end.
_TOOL_VARIABLES = re.compile(r"NV_NVVM_.*|NVVM_IR_.*|LIBNVVM_.*|LLVM_OVERRIDE_.*|EDG_.*|FINALIZER_.*|CAN_FINALIZE_.*")
_LIBDEVICE = "libdevice.10.bc"
_FORKED_COMPILER = str(Path(__file__).with_name("forked_compiler.py"))


class Stage(Struct, frozen=True):
    """A command that reads the file `INPUT_FILE_NAME` and writes the file `OUTPUT_FILE_NAME`."""

    command: tuple[str, ...]
    tool_digests: dict[str, str]  # The digest of the program, and of any file that it loads, by path.
    extra_files: dict[str, bytes] = {}  # The other input files that the command names.
    env: dict[str, str] = {}  # The variables of the build's environment that the tool reads.

    @property
    def key(self) -> str:
        return compute_key(self.command[1:], list(self.tool_digests.values()), self.extra_files, self.env)


def create_stage(
    session: Session,
    command: tuple[str, ...],
    env: Mapping[str, str],
    libdevice_directory: str = "",
    extra_files: dict[str, bytes] | None = None,
) -> Stage:
    paths = [command[0], *([os.path.join(libdevice_directory, _LIBDEVICE)] if libdevice_directory else [])]
    for path in paths:
        if not os.path.isfile(path):
            raise BuildError(f"The toolkit lacks {path}. Run `sassdiff doctor`, or use --toolkit bundled.")
    digests = {path: session.memoize(("tool", path), partial(session.cache.get_tool_digest, path)) for path in paths}
    tool_env = {name: env[name] for name in sorted(env) if _TOOL_VARIABLES.fullmatch(name)}
    return Stage(command, digests, extra_files or {}, tool_env)


class StageResult(NamedTuple):
    output: bytes
    log: str
    seconds: float
    device_source: bytes  # This is empty unless the tool wrote `DEVICE_SOURCE_FILE_NAME`.


def run_stage(session: Session, stage: Stage, source: bytes) -> StageResult:
    return _schedule_stage(session, stage, source, [])[0]


def run_forked_stage(session: Session, stage: Stage, prefix: bytes, suffixes: list[bytes]) -> list[StageResult]:
    """Return the result of `stage` on `prefix` followed by each of `suffixes`. The tool reads `prefix` only once."""
    return _schedule_stage(session, stage, prefix, suffixes)


def _schedule_stage(session: Session, stage: Stage, source: bytes, suffixes: list[bytes]) -> list[StageResult]:
    on_cluster = session.options.scheduler is not None
    return session.scheduler.run_on_any_worker(
        partial(_execute_stage, stage, source, suffixes, session.options.timeout, on_cluster)
    )


def _execute_stage(
    stage: Stage, source: bytes, suffixes: list[bytes], timeout: float, on_cluster: bool
) -> list[StageResult]:
    program, *libraries = [
        _find_identical_tool(*tool) if on_cluster else tool[0] for tool in stage.tool_digests.items()
    ]
    env = {name: value for name, value in os.environ.items() if not _TOOL_VARIABLES.fullmatch(name)}
    env |= stage.env | ALLOCATOR_ENV | _STABLE_PWD_ENV
    if libraries:
        env["NVVMIR_LIBRARY_DIR"] = os.path.dirname(libraries[0])
    command = [program, *stage.command[1:]]
    suffix_files = {f"ending{index}": suffix for index, suffix in enumerate(suffixes)}
    if suffixes:
        command = [sys.executable, "-I", "-S", _FORKED_COMPILER, INPUT_FILE_NAME, *suffix_files, "--", *command]
    start_time = time.monotonic()
    with open_scratch_directory() as directory:
        for name, data in {INPUT_FILE_NAME: source, **suffix_files, **stage.extra_files}.items():
            (directory / name).write_bytes(data)
        result = run_command(command, cwd=directory, env=env | {"TMPDIR": str(directory)}, timeout=timeout)
        outputs = [directory / f"{name}.outputs" / OUTPUT_FILE_NAME for name in suffix_files] or [
            directory / OUTPUT_FILE_NAME
        ]
        log = result.stdout + result.stderr
        if not all(output.is_file() and output.stat().st_size for output in outputs):
            if b"error" in log:  # When cicc runs only its front end, it exits with status 0 even after an error.
                raise BuildError(describe_failure(Path(program).name, 1, log))
            raise BuildError(f"{program} succeeded but wrote nothing. Run `sassdiff doctor`.")
        seconds = (time.monotonic() - start_time) / len(outputs)
        return [
            StageResult(output.read_bytes(), decode_output(log), seconds, _read_device_source(output.parent))
            for output in outputs
        ]


def _read_device_source(directory: Path) -> bytes:
    path = directory / DEVICE_SOURCE_FILE_NAME
    return path.read_bytes() if path.is_file() else b""


def _find_identical_tool(path: str, expected_digest: str) -> str:
    """Return a cluster worker's file with `expected_digest`, at the client's `path` or in the worker's toolkit."""
    roots = [root for root in (os.environ.get("CUDA_HOME"), find_bundled_root()) if root]
    directories = ("bin", "nvvm/bin", "nvvm/libdevice")
    candidates = [path, *(str(Path(root, directory, Path(path).name)) for root in roots for directory in directories)]
    for candidate in candidates:
        if os.path.isfile(candidate) and _get_file_digest(candidate, get_stat_signature(candidate)) == expected_digest:
            return candidate
    raise BuildError(f"A Dask worker has no copy of {path}. Give the workers the same toolkit.")


@cache
def _get_file_digest(path: str, signature: str | None) -> str:
    """Return the memoized digest of `path`. `signature` is only part of the key, so a modified file is read again."""
    return compute_file_digest(path)
