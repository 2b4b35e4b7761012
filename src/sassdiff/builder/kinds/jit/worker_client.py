"""Sends requests to `jit_worker`, which runs JIT compilers and user code in a child Python process."""

import dataclasses
import json
from functools import partial
from pathlib import Path

import msgspec

from sassdiff import jit_worker
from sassdiff.builder.hermeticity import classify_input_files
from sassdiff.builder.jobs import InputFiles
from sassdiff.builder.kinds.jit.launch_log_reader import LaunchLogReader
from sassdiff.builder.ptxas_diagnostics import parse_ptxas_diagnostics
from sassdiff.builder.sides import Side
from sassdiff.builder.stages import ALLOCATOR_ENV
from sassdiff.jit_worker.protocol import (
    IR_LINES_FILE,
    NumbaRequest,
    NvrtcRequest,
    Response,
    ScriptRequest,
    TritonRequest,
)
from sassdiff.model.errors import BuildError
from sassdiff.model.units import Build, Image
from sassdiff.runtime.processes import (
    decode_output,
    describe_failure,
    extract_log_excerpt,
    open_scratch_directory,
    run_command,
)

WORKER_DIRECTORY = Path(jit_worker.__file__).parent
# This loads the worker's directory as a package, so that neither it nor the tree's root is on the worker's `sys.path`.
_BOOTSTRAP = """
import sys
sys.path[:] = [directory for directory in sys.path if directory]
import importlib, pathlib, types
_, worker_directory, worker_name, exchange_directory = sys.argv
del sys.argv[1:]
package = sys.modules["_sassdiff_workers"] = types.ModuleType("_sassdiff_workers")
package.__path__ = [worker_directory]
importlib.import_module("_sassdiff_workers.main").handle_request(worker_name, pathlib.Path(exchange_directory))
"""


_MISSING_MODULE_HINT = (
    "The interpreter was {}. Set `python`, or --python, to an interpreter that has the project's packages."
)
type Request = NvrtcRequest | NumbaRequest | TritonRequest | ScriptRequest
_WORKER_MODULES = {NvrtcRequest: "nvrtc", NumbaRequest: "numba", TritonRequest: "triton", ScriptRequest: "script"}
_CACHE_VARIABLES = (
    "TRITON_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "WARP_CACHE_PATH",
    "CUTE_DSL_CACHE_DIR",
    "CUTE_DSL_DUMP_DIR",
    "CUDA_TILE_CACHE_DIR",
)


def compile_in_worker(
    side: Side, python: str, request: Request, env: dict[str, str]
) -> tuple[Build, InputFiles, dict[str, set[int]]]:
    """Return the build for `request`, without flags, the files that the worker imported, and the lines in its IR."""
    session, tree = side.session, side.tree

    def cache_file(path: Path) -> str:
        return session.cache.put_blob(tree.virtualize_binary_paths(path.read_bytes()))

    with open_scratch_directory() as exchange_directory:
        response = send_request(side, python, request, env, exchange_directory)
        if response.error is not None:
            raise BuildError(response.error)
        images = tuple(
            Image(
                cache_file(exchange_directory / f"{index}.cubin"),
                names=metadata.kernel_names,
                dynamic_shared_bytes=metadata.dynamic_shared_bytes,
                diagnostics=parse_ptxas_diagnostics(metadata.log),
                ptx=cache_file(exchange_directory / f"{index}.ptx"),
            )
            for index, metadata in enumerate(response.images)
        )
        ir_lines = LaunchLogReader(side, exchange_directory).read_source_lines(IR_LINES_FILE)
    build = Build(images, tools=response.tool_versions, unmatched=tuple(response.unmatched_names))
    return build, classify_input_files(side, response.module_files, response.search_dirs), ir_lines


def send_request(side: Side, python: str, request: Request, env: dict[str, str], exchange_directory: Path) -> Response:
    """Run a worker for `request` with the interpreter `python`, and return its response.

    The request, the response and the worker's output files are passed through `exchange_directory`.
    """
    session, worker_name = side.session, _WORKER_MODULES[type(request)]
    (exchange_directory / "root").symlink_to(side.tree.root)
    (exchange_directory / "cache").mkdir()
    (exchange_directory / "request.json").write_text(json.dumps(dataclasses.asdict(request)))
    cache_env = dict.fromkeys(_CACHE_VARIABLES, str(exchange_directory / "cache"))
    env = ALLOCATOR_ENV | env | cache_env | {"CUDA_CACHE_DISABLE": "1", "PYTHONHASHSEED": "0"}
    command = [python, "-B", "-c", _BOOTSTRAP, str(WORKER_DIRECTORY), worker_name, str(exchange_directory)]
    description = f"The {worker_name} worker"
    process = session.scheduler.run_locally(
        partial(
            run_command,
            command,
            cwd=side.tree.root,
            env=env,
            timeout=session.options.timeout,
            check=False,
            description=description,
        )
    )
    try:
        response = msgspec.json.decode((exchange_directory / "answer.json").read_bytes(), type=Response)
    except (OSError, msgspec.DecodeError) as error:
        failure = describe_failure(description, process.returncode, process.stdout + process.stderr)
        raise BuildError(
            f"{failure}\nThe worker wrote no response. Check that the target loads without sassdiff."
        ) from error
    if response.error is not None:
        output = (
            [extract_log_excerpt(decode_output(process.stdout + process.stderr))] if response.has_exited_early else []
        )
        hints = [_MISSING_MODULE_HINT.format(python)] if response.is_module_missing else []
        response.error = "\n".join([extract_log_excerpt(response.error), *output, *hints]).strip()
    return response
