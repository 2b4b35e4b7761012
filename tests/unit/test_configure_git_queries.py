"""Tests which `execute_process` calls in a CMake trace can be repeated to validate a cached configuration."""

import json
import os
from types import SimpleNamespace

import pytest
from helpers import write_files

from sassdiff.builder.kinds.cmake.trace import GitQuery, TracedInputs, read_traced_inputs, run_git_query


def read_command_inputs(repo, command):
    """Return the traced inputs of a `CMakeLists.txt` that runs `command` in the root of `repo`."""
    build_directory = repo.root.parent / "build"
    call = {
        "cmd": "execute_process",
        "args": ["COMMAND", *command, "WORKING_DIRECTORY", str(repo.root), "OUTPUT_VARIABLE", "output"],
        "file": str(repo.root / "CMakeLists.txt"),
    }
    write_files(build_directory, {"CMakeCache.txt": "", "trace": json.dumps(call, separators=(",", ":"))})
    return read_traced_inputs([build_directory / "trace"], build_directory, SimpleNamespace(root=repo.root))


@pytest.mark.parametrize("command_line", ["git diff HEAD -- value.h", "git -C {root} status --short value.h"])
def test_git_query_result_changes_only_with_queried_file(repo, command_line):
    repo.commit({"value.h": "1", "k.cu": ""})
    command = tuple(argument.format(root=repo.root) for argument in command_line.split())
    query = GitQuery(command, str(repo.root))
    assert read_command_inputs(repo, command) == TracedInputs([], [query])
    initial_digest = run_git_query(query, dict(os.environ), timeout=60)
    repo.write({"k.cu": "// A comment."})
    assert run_git_query(query, dict(os.environ), timeout=60) == initial_digest
    repo.write({"value.h": "22"})
    assert run_git_query(query, dict(os.environ), timeout=60) != initial_digest


@pytest.mark.parametrize("command_line", ["cat value.h", "/nonexistent/git describe", "git checkout main"])
def test_other_command_may_read_any_file(repo, command_line):
    assert read_command_inputs(repo, command_line.split()) is None
