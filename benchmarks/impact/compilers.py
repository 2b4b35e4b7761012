"""Compiles a source with one kernel to a cubin. Each function returns the launch metadata that its compiler sets."""

import runpy
import subprocess
import tempfile
from pathlib import Path

from cuda.pathfinder import find_nvidia_binary_utility


def run_tool(name: str, *arguments: str | Path) -> str:
    tool = find_nvidia_binary_utility(name)
    if tool is None:
        raise SystemExit(f"{name} was not found. Install the CUDA toolkit's wheels.")
    process = subprocess.run([tool, *arguments], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{name} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def compile_cuda(source: str, arch: str, flags: list[str], cubin: Path) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "kernels.cu")
        path.write_text(source)
        run_tool("nvcc", "-cubin", f"-arch={arch}", *flags, path, "-o", cubin)
    lines = run_tool("cuobjdump", "-symbols", cubin).splitlines()
    symbols = [line.split()[-1] for line in lines if "STO_ENTRY" in line]
    # CUB's headers define the kernel EmptyKernel.
    symbols = [symbol for symbol in symbols if "EmptyKernel" not in symbol]
    if len(symbols) != 1:
        raise SystemExit(f"Expected 1 kernel in {cubin}, found {len(symbols)}: {symbols}")
    return {"symbol": symbols[0]}


def compile_triton(source: str, arch: str, flags: list[str], cubin: Path) -> dict:
    """Compile `source`, which defines `kernel`, SIGNATURE, CONSTANTS, MULTIPLES_OF_16 (argument names) and OPTIONS."""
    # Triton is imported lazily, so that a set of CUDA C++ cases builds without it.
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    with tempfile.TemporaryDirectory() as directory, triton.knobs.cache.scope():
        triton.knobs.cache.dir = directory
        path = Path(directory, "kernels.py")
        path.write_text(source)
        module = runpy.run_path(str(path))
        kernel, constants = module["kernel"], module["CONSTANTS"]
        signature = module["SIGNATURE"] | dict.fromkeys(constants, "constexpr")
        hints = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in module["MULTIPLES_OF_16"]}
        target = GPUTarget("cuda", int(arch.removeprefix("sm_").removesuffix("a")), 32)
        compiled = triton.compile(ASTSource(kernel, signature, constants, hints), target, module["OPTIONS"])
        cubin.write_bytes(compiled.asm["cubin"])
    return {
        "symbol": compiled.metadata.name,
        "block": [32 * compiled.metadata.num_warps],
        "shared": compiled.metadata.shared,
        # Triton appends two pointers to scratch memory, one for the kernel and one for its profiler.
        "hidden_arguments": ["null", "null"],
    }


COMPILERS = {"cuda": compile_cuda, "triton": compile_triton}
