"""Tests the extraction of a configuration's inputs from traces in CMake's json-v1 format."""

import json
from types import SimpleNamespace

import pytest
from helpers import write_files, write_script

from sassdiff.builder.kinds.cmake.trace import GitQuery, TracedInputs, read_traced_inputs, run_git_query

BUILTIN_MODULE = "/cmake/Modules/FindZLIB.cmake"
NO_INPUTS = TracedInputs([], [])


@pytest.fixture
def tree(tmp_path):
    files = dict.fromkeys(["version.h", "lib/version.h", "lib/subversion.h"], "")
    write_files(tmp_path / "src", files)
    write_files(
        tmp_path, {"build/CMakeCache.txt": "CMAKE_ROOT:INTERNAL=/cmake\n", "build/generated.h": "", "system.h": ""}
    )
    return SimpleNamespace(root=tmp_path / "src", files=files, symlinks=[])


def read_trace(tree, command, *arguments, script=None):
    """Return the inputs of a trace in which `script`, or else the project's CMakeLists.txt, calls `command`."""
    call = {"args": list(map(str, arguments)), "cmd": command, "file": script or f"{tree.root}/CMakeLists.txt"}
    trace_path = tree.root.parent / "trace.json"
    trace_path.write_text('{"version":{"major":1,"minor":2}}\n' + json.dumps(call, separators=(",", ":")) + "\n")
    return read_traced_inputs([trace_path], tree.root.parent / "build", tree)


@pytest.mark.parametrize(
    "call",
    [
        ("set", "NAME", "file"),
        ("file", "GLOB_RECURSE", "SOURCES", "*.cu"),
        ("file", "WRITE", "version.h", "1"),
        ("check_language", "CUDA"),
        ("check_cxx_compiler_flag", "-O3", "RESULT"),
    ],
)
def test_command_that_reads_no_file_has_no_inputs(tree, call):
    assert read_trace(tree, *call) == NO_INPUTS


@pytest.mark.parametrize(("command", "mode"), [("file", "READ"), ("FILE", "STRINGS"), ("file", "SHA256")])
def test_file_read_by_absolute_path_is_input(tree, command, mode):
    path = tree.root / "version.h"
    assert read_trace(tree, command, mode, path, "RESULT") == TracedInputs([path], [])


def test_relative_path_matches_file_in_every_directory(tree):
    inputs = read_trace(tree, "file", "READ", "version.h", "RESULT")
    assert inputs.files == [tree.root / "version.h", tree.root / "lib/version.h"]


def test_relative_path_is_unknown_in_tree_with_symlinks(tree):
    tree.symlinks = ["alias"]
    assert read_trace(tree, "file", "READ", "version.h", "RESULT") is None


@pytest.mark.parametrize(
    "call",
    [
        ("file", "READ", "../version.h", "RESULT"),
        ("file", "COPY", "version.h", "DESTINATION", "include"),
        ("try_compile", "RESULT", "SOURCES", "probe.c"),
        ("check_include_file", "version.h", "RESULT"),
        ("cmake_language", "EVAL", "CODE", "include(flags)"),
        ("execute_process", "COMMAND", "sh", "generate.sh"),
        ("execute_process", "COMMAND", "git", "submodule", "update"),
        ("execute_process", "COMMAND", "git", "log", "COMMAND", "sh"),
        ("execute_process", "COMMAND", "git", "log", "INPUT_FILE", "version.h"),
        ("execute_process", "COMMAND", "git", "log", "WORKING_DIRECTORY", "lib"),
    ],
)
def test_command_that_may_read_any_file_makes_inputs_unknown(tree, call):
    assert read_trace(tree, *call) is None


def test_read_only_git_command_is_query(tree):
    inputs = read_trace(
        tree,
        "execute_process",
        "COMMAND",
        "git;describe;--tags",
        "WORKING_DIRECTORY",
        tree.root,
        "OUTPUT_VARIABLE",
        "TAG",
    )
    assert inputs == TracedInputs([], [GitQuery(("git", "describe", "--tags"), str(tree.root))])


def test_git_query_without_working_directory_runs_in_build_and_source_directories(tree, tmp_path):
    command = ("git", "-C", "lib", "rev-parse", "HEAD")
    inputs = read_trace(tree, "execute_process", "COMMAND", *command)
    assert inputs.queries == [GitQuery(command, str(tmp_path / "build")), GitQuery(command, str(tree.root))]


def test_builtin_module_inputs_exclude_build_directory(tree, tmp_path):
    assert read_trace(tree, "file", "READ", tmp_path / "system.h", script=BUILTIN_MODULE).files == [
        tmp_path / "system.h"
    ]
    assert read_trace(tree, "file", "READ", tmp_path / "build/generated.h", script=BUILTIN_MODULE) == NO_INPUTS


def test_builtin_module_makes_inputs_unknown_only_if_argument_names_tree(tree):
    assert read_trace(tree, "execute_process", "COMMAND", "uname", script=BUILTIN_MODULE) == NO_INPUTS
    assert read_trace(tree, "try_compile", "RESULT", f"-I{tree.root}/lib", script=BUILTIN_MODULE) is None


def test_git_query_digest_covers_output_and_exit_code(tmp_path):
    def run_mock_git(script):
        git_path = write_script(tmp_path / "git", script)
        return run_git_query(GitQuery((str(git_path),), str(tmp_path)), {}, timeout=30)

    digests = [run_mock_git(script) for script in ("echo v1", "echo v2", "echo v1; exit 1", "echo v1 >&2")]
    assert len(set(digests)) == 4
    assert run_mock_git("echo v1") == digests[0]
    assert run_git_query(GitQuery(("git", "log"), str(tmp_path / "missing")), {}, timeout=30) == ""
