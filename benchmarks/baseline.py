"""The baseline for sassdiff's timings: `nvcc -c` of both sides, `cuobjdump -sass | c++filt`, then `diff`.

Every step runs on all cores, and the slowest files start first. Checking out the two sides is not timed.
"""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from scenarios import NVCC_FLAGS, TOOL_DIRECTORY, run_command


def run_in_parallel(commands):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda command: subprocess.run(["bash", "-o", "pipefail", "-c", command], check=True), commands))


def check_out_sides(repo, directory, base, head):
    """Extract `base` and `head` into fixed subdirectories of `directory`, since sccache keys depend on the path."""
    for side, revision in (("base", base), ("head", head)):
        shutil.rmtree(directory / side, ignore_errors=True)
        (directory / side).mkdir(parents=True)
        run_in_parallel(
            [f"git -C {shlex.quote(str(repo))} archive {revision} | tar -x -C {shlex.quote(str(directory / side))}"]
        )


def compile_and_diff(directory, archs, compiler, launcher=""):
    gencodes = " ".join(f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs)
    sources = sorted(directory.glob("*/*.cu"), key=lambda path: not path.name.startswith(("thrust", "device")))
    nvcc, cuobjdump = (shlex.quote(str(tool)) for tool in (compiler, TOOL_DIRECTORY / "cuobjdump"))
    compile_command = f"{launcher} {nvcc} {' '.join(NVCC_FLAGS)} {gencodes} -c"
    run_in_parallel(
        f"cd {shlex.quote(str(path.parent))} && {compile_command} {path.name} -o {path.stem}.o"
        f" && {cuobjdump} -sass {path.stem}.o | c++filt > {path.stem}.sass"
        for path in sources
    )
    _diff_files([(path, directory / "head" / path.name) for path in directory.glob("base/*.sass")])


def compile_and_disassemble(source, arch, output):
    """Run the commands that `sassdiff inspect` replaces."""
    flags = [*NVCC_FLAGS, f"-arch=sm_{arch}", "-cubin", "-lineinfo"]
    run_command(TOOL_DIRECTORY / "nvcc", *flags, source.name, "-o", output, cwd=source.parent)
    run_command(TOOL_DIRECTORY / "nvdisasm", "-c", "-gi", output)


def diff_libraries(base, head, directory):
    directory.mkdir(exist_ok=True)
    cubin_list = subprocess.run(
        [TOOL_DIRECTORY / "cuobjdump", "-lelf", base], capture_output=True, text=True, check=True
    ).stdout
    archs = sorted({line.rsplit(".", 2)[1] for line in cubin_list.splitlines()})
    run_in_parallel(
        f"{shlex.join([str(TOOL_DIRECTORY / 'cuobjdump'), '-sass', '-arch', arch, str(library)])}"
        f" | c++filt > {shlex.quote(str(directory / f'{side}.{arch}'))}"
        for arch in archs
        for side, library in (("base", base), ("head", head))
    )
    _diff_files([(directory / f"base.{arch}", directory / f"head.{arch}") for arch in archs])
    shutil.rmtree(directory)


def _diff_files(pairs):
    run_in_parallel(f"diff {shlex.join(map(str, pair))} > /dev/null; test $? -le 1" for pair in pairs)
