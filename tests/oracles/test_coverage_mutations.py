"""Checks coverage against the compiler, by putting a visible side effect on random lines of CUB's headers."""

import random
import re
import shutil

from helpers import NVCC, TOOLKIT, run_command

from sassdiff.coverage.cpp_source import CppSource
from sassdiff.model.cpp_lexer import mask_comments

CCCL_DIRECTORY = TOOLKIT / "include/cccl"
HEADERS = (
    "cub/block/block_load.cuh",
    "cub/block/block_exchange.cuh",
    "cub/block/block_scan.cuh",
    "cub/block/specializations/block_scan_raking.cuh",
    "cub/block/specializations/block_reduce_warp_reductions.cuh",
    "cub/warp/specializations/warp_scan_shfl.cuh",
    "cub/warp/specializations/warp_reduce_shfl.cuh",
)
SOURCE = """#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
__global__ void k(const float* input, float* output, int count) {
  float items[4];
  cub::BlockLoad<float, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>().Load(input, items, count);
  cub::BlockScan<float, 128>().InclusiveSum(items, items);
  output[threadIdx.x] = items[0] + cub::BlockReduce<float, 128>().Sum(items);
}
"""
FIRST_MARKER = 0x70000
MUTATION_COUNT = 150


def find_statement_lines(text):
    """Return the lines on which a statement of a block starts, in device functions that are not constexpr."""
    source = CppSource(mask_comments(text))
    lines = []
    for line, line_text in enumerate(source.text.split(b"\n"), 1):
        offset = source.get_line_offsets(line).start + len(line_text) - len(line_text.lstrip())
        functions = source.find_enclosing_functions(offset) if line_text.strip() else []
        if functions and b"DEVICE" in functions[0].header and b"constexpr" not in functions[0].header:
            nodes = (node for node in source.iter_ancestors(offset) if node.start_byte == offset)
            if any(node.type == "expression_statement" and node.parent.type == "compound_statement" for node in nodes):
                lines.append(line)
    return lines


def test_covered_lines_are_exactly_those_that_change_the_sass(repo, tmp_path):
    shutil.copytree(CCCL_DIRECTORY / "cub", repo.root / "cub")
    repo.commit({"k.cu": SOURCE})
    texts = {path: (repo.root / path).read_bytes() for path in HEADERS}
    candidates = [(path, line) for path, text in texts.items() for line in find_statement_lines(text)]
    markers = dict(enumerate(random.Random(1).sample(candidates, MUTATION_COUNT), FIRST_MARKER))
    lines_by_path = {path: text.split(b"\n") for path, text in texts.items()}
    for marker, (path, line) in markers.items():
        side_effect = b'asm volatile("nanosleep.u32 %d;"); ' % marker
        lines_by_path[path][line - 1] = side_effect + lines_by_path[path][line - 1]
    repo.commit({path: b"\n".join(lines) for path, lines in lines_by_path.items()})

    coverage = repo.diff(flags="-std=c++17 -I.").coverage
    run_command(NVCC, "-std=c++17", "-I.", "-arch=sm_90", "-cubin", "k.cu", "-o", tmp_path / "k.cubin", cwd=repo.root)
    sass = run_command(TOOLKIT / "bin/cuobjdump", "-sass", tmp_path / "k.cubin")
    compiled_markers = {int(digits, 16) for digits in re.findall(r"NANOSLEEP 0x(\w+)", sass)}
    uncovered_markers = {
        marker
        for marker, (path, line) in markers.items()
        if any(entry.path == path and line in entry.lines for entry in coverage.uncovered)
    }
    assert coverage.edited_line_count == MUTATION_COUNT
    assert min(len(compiled_markers), len(uncovered_markers)) >= 10
    assert [markers[marker] for marker in compiled_markers & uncovered_markers] == []
    assert [markers[marker] for marker in markers.keys() - compiled_markers - uncovered_markers] == []
