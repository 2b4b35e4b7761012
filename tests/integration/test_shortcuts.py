"""Tests that skipping a compilation or a CMake configuration after an edit does not alter the verdict."""

import pytest
from helpers import LARGE_HEADER, get_kernel_statuses, get_unit_statuses, make_kernel

pytestmark = pytest.mark.usefixtures("cache")


def test_formatting_edit_in_unit_that_includes_cub_is_not_compiled(repo, caplog):
    header = "#include <cub/cub.cuh>\n__device__ int twice(int x) { return 2*x; }\n"
    reformatted = "// A licence.\n" * 20 + header.replace("2*x;", "\n  2 * x; /* Even. */\n")
    repo.commit_change({"k.cu": make_kernel("twice(*x)", before='#include "a.h"'), "a.h": header}, {"a.h": reformatted})
    with caplog.at_level("DEBUG", "sassdiff"):
        report = repo.diff()
    assert (report.exit_code, get_unit_statuses(report), report.unread_files) == (0, {"k.cu": "unaffected"}, ())
    assert "/cicc " not in caplog.text


def diff_inserted_comment(repo, source, **options):
    return repo.commit_change(LARGE_HEADER | {"k.cu": source}, {"k.cu": "// A comment.\n" + source}).diff(**options)


@pytest.mark.parametrize(
    ("expression", "declarations"),
    [
        ("__LINE__", ""),
        ("__builtin_LINE()", ""),
        ("get_line()", "__device__ int get_line(int n = __builtin_LINE()) { return n; }"),
        ("cuda::std::source_location::current().line()", "#include <cuda/std/source_location>"),
    ],
    ids=["macro", "builtin", "default-argument", "source-location"],
)
def test_comment_that_shifts_used_line_number_is_change(repo, expression, declarations):
    source = make_kernel(expression, before=f'#include "bulk.h"\n{declarations}')
    assert diff_inserted_comment(repo, source).verdict == "changed"


def test_comment_that_shifts_deduced_source_location_is_change(repo):
    source = """#include "bulk.h"
struct source_location {
  int line;
  __host__ __device__ static constexpr auto current(int line = __builtin_LINE()) { return source_location{line}; }
};
template <class Location> __global__ void trace(int* line, Location) { *line = Location::current().line; }
void launch(int* line, source_location caller = source_location::current()) { trace<<<1, 1>>>(line, caller); }
"""
    assert diff_inserted_comment(repo, source).verdict == "changed"


@pytest.mark.parametrize("options", [{"flags": "-G"}, {"flags": "-lineinfo"}, {"head_flags": "-Xptxas=-O1"}], ids=str)
def test_equal_tokens_are_compiled_with_debug_info_or_different_flags(repo, options):
    report = diff_inserted_comment(repo, make_kernel(before='#include "bulk.h"'), **options)
    assert get_unit_statuses(report) == {"k.cu": "compared"}


def test_whitespace_edits_with_warm_cache(repo):
    function = "__device__ int f(int a, int b) {{\n{}\n}}"
    line_function = "__device__ int g() { return __builtin_LINE(); }"
    source = make_kernel("f(x[1], x[2]) + g()", before='#include "bulk.h"\n#include "f.h"\n#include "g.h"')
    headers = {"f.h": function.format("return a+++b;"), "g.h": "__device__ int g() { return 1; }"}
    repo.commit(LARGE_HEADER | {"k.cu": source} | headers)

    repo.write({"f.h": function.format("// A comment.\nreturn a +++ b ;")})
    assert get_unit_statuses(repo.diff("HEAD")) == {"k.cu": "unaffected"}
    assert get_kernel_statuses(repo.diff("HEAD", all=True, jobs=1)) == {"k": "identical"}

    for edit, expected_verdict in (
        ({"f.h": function.format("return a+ ++b;")}, "changed"),
        ({"f.h": function.format("\nreturn a + ++b ;")}, "identical"),
        ({"g.h": line_function}, "identical"),
        ({"g.h": "\n" + line_function}, "changed"),
    ):
        repo.commit()
        repo.write(edit)
        assert repo.diff("HEAD", jobs=1).verdict == expected_verdict, edit


CMAKE_LISTS = """cmake_minimum_required(VERSION 3.25)
project(p CUDA)
{}
add_library(k OBJECT k.cu)
target_compile_definitions(k PRIVATE VALUE=${{value}})
"""
TRACEABLE_COMMANDS = """
execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
execute_process(COMMAND git diff HEAD -- diffed.h WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE output)
string(LENGTH "${output}" output_length)
file(READ value.h value)
math(EXPR value "${value} + ${output_length}")
"""
UNTRACEABLE_COMMANDS = """
execute_process(COMMAND /nonexistent/git describe)
execute_process(COMMAND cat value.h WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE value)
"""


def diff_working_tree(repo, caplog, edit):
    """Write the files in `edit`, and return the verdict and whether CMake configured the head."""
    repo.write(edit)
    caplog.clear()
    with caplog.at_level("DEBUG", "sassdiff"):
        report = repo.diff("HEAD")
    return report.verdict, "Cache miss for configuring the head" in caplog.text


def test_cmake_reconfigures_only_if_read_file_or_git_output_changes(repo, caplog):
    """`tests/unit/test_configure_git_queries.py` covers other forms of `execute_process`."""
    headers = {"value.h": "1", "diffed.h": "1"}
    repo.commit({"CMakeLists.txt": CMAKE_LISTS.format(TRACEABLE_COMMANDS), "k.cu": make_kernel("VALUE")} | headers)
    assert diff_working_tree(repo, caplog, {"k.cu": make_kernel("VALUE + 1")}) == ("changed", True)
    assert diff_working_tree(repo, caplog, {"k.cu": make_kernel("VALUE + 0")}) == ("identical", False)
    assert diff_working_tree(repo, caplog, {"value.h": "2"}) == ("changed", True)
    assert diff_working_tree(repo, caplog, {"diffed.h": "2"}) == ("changed", True)
    assert "the output of a git command in its scripts may have changed" in caplog.text


def test_cmake_with_arbitrary_command_reconfigures_after_edit(repo, caplog):
    # CMAKE_CUDA_COMPILER_FORCED skips CMake's test compilation, which is slow and unrelated to the commands.
    cmake_lists = "set(CMAKE_CUDA_COMPILER_FORCED TRUE)\n" + CMAKE_LISTS.format(UNTRACEABLE_COMMANDS)
    repo.commit({"CMakeLists.txt": cmake_lists, "k.cu": make_kernel("VALUE"), "value.h": "1"})
    assert diff_working_tree(repo, caplog, {"k.cu": make_kernel("VALUE + 0")}) == ("identical", True)
    assert diff_working_tree(repo, caplog, {"value.h": "22"}) == ("changed", True)
