"""Tests that skipping units and caching give the same result as a run that compiles everything."""

import os
import subprocess

import pytest
from cmake_toolchain import cmake_toolchain  # noqa: F401
from helpers import (
    COMMAND,
    Repo,
    Symlink,
    assert_error_exit,
    check_random_edits,
    get_kernel_statuses,
    get_unit_statuses,
    make_kernel,
    make_toolkit,
    write_files,
    write_script,
)
from minimal_runtime import MINIMAL_RUNTIME_FLAG, minimal_runtime, use_full_runtime  # noqa: F401

from sassdiff.runtime.cache import Cache

DIFF_OPTIONS = ("--arch=90", "--lines=none")
HEADER_KERNEL = make_kernel("VALUE", before="#include <value.h>")
# The base uses VALUE and the head uses 1, so the sides are identical only if value.h defines VALUE as 1.
BASE_AND_HEAD_FILES = {"k.cu": HEADER_KERNEL}, {"k.cu": make_kernel("1", before="#include <value.h>")}


def render_define(value, name="VALUE"):
    return f"#define {name} {value}\n"


def diff_with_and_without_cache(repo, revisions="HEAD~1..HEAD", **options):
    """Return the report of a cached run, after asserting that a run that compiles everything has the same verdict."""
    cached_report = repo.diff(revisions, **options)
    uncached_report = repo.diff(revisions, no_cache=True, all=True, **options)
    assert cached_report.verdict == uncached_report.verdict
    assert get_kernel_statuses(cached_report).items() <= get_kernel_statuses(uncached_report).items()
    return cached_report


def compute_verdict(repo, revisions="HEAD~1..HEAD", **options):
    return diff_with_and_without_cache(repo, revisions, **options).verdict


def pop_tool_calls(log_path):
    """Return the sorted tool names in `log_path`, and truncate it."""
    tool_names = sorted(log_path.read_text().split())
    log_path.write_text("")
    return tool_names


def test_only_affected_and_uncached_units_are_compiled(repo, tmp_path, cache):
    log_path = tmp_path / "calls"
    scripts = {tool: f'echo {tool} >> {log_path}; exec "$REAL" "$@"' for tool in ("cicc", "ptxas")}
    toolkit = str(make_toolkit(tmp_path / "toolkit", **scripts))
    repo.commit_change(
        {"a.cu": make_kernel(name="a"), "b.cu": make_kernel(name="b") + "int f() { return 1; }"},
        {"b.cu": make_kernel(name="b") + "int f() { return 2; }"},
    )
    assert get_unit_statuses(repo.diff(toolkit=toolkit)) == {"a.cu": "unaffected", "b.cu": "compared"}
    assert pop_tool_calls(log_path) == ["cicc", "cicc", "ptxas"]
    clone = Repo(tmp_path / "clone", repo)
    assert get_kernel_statuses(clone.diff(toolkit=toolkit)) == {"b": "identical"}
    assert pop_tool_calls(log_path) == []


def test_added_header_invalidates_preprocessed_source(repo):
    optional_header = '#if __has_include("extra.h")\n#define N 2\n#else\n#define N 1\n#endif'
    base = {
        "shadowed.cu": make_kernel("VALUE", "shadowed", "#include <value.h>"),
        "second/value.h": render_define(1),
        "has_include.cu": make_kernel("N", "has_include", optional_header),
    }
    repo.commit_change(base, {"first/value.h": render_define(2), "extra.h": ""})
    report = diff_with_and_without_cache(repo, flags="-Ifirst -Isecond")
    assert get_kernel_statuses(report) == {"shadowed": "changed", "has_include": "changed"}


def test_edit_of_header_skipped_by_pragma_once_is_detected(repo):
    files = {
        "a.h": "#pragma once\n",
        "b.h": "#pragma once\n",
        "k.cu": make_kernel("N", before='#include "a.h"\n#include "b.h"\n#ifndef N\n#define N 1\n#endif'),
    }
    repo.commit_change(files, {"b.h": "#pragma once\n#define N 2"})
    assert compute_verdict(repo) == "changed"


def test_edit_of_header_with_whitespace_in_name_is_detected(repo):
    separators = {
        "no_break_space": "\u00a0",
        "em_space": "\u2003",
        "tab": "\t",
        "backslash": "\\ ",
        "form_feed": "\x0c",
    }
    base, head = {}, {}
    for name, separator in separators.items():
        header = f"a{separator}b.h"
        base[f"{name}.cu"] = make_kernel("VALUE", name, f'#include "{header}"')
        base[header] = render_define(1)
        head[header] = render_define(2)
    report = diff_with_and_without_cache(repo.commit_change(base, head), jobs=1)
    assert get_kernel_statuses(report) == dict.fromkeys(separators, "changed")


def test_edit_of_file_named_by_flag_is_detected(repo):
    cases = [
        ("response_file", "-Xcompiler=@host.rsp", "host.rsp", "-DVALUE={}"),
        ("specs_file", "-Xcompiler=-specs=host.specs", "host.specs", "*cpp:\n+ -DVALUE={}\n"),
        ("compiler_script", "-ccbin=./g++", "g++", '#!/bin/sh\nexec g++ -DVALUE={} "$@"'),
        ("nvcc_options", "-optf nvcc.rsp", "nvcc.rsp", "-DVALUE={}"),
        ("ptxas_options", "-DVALUE=1 -Xptxas=-optf=ptxas.rsp", "ptxas.rsp", "-O{}"),
        ("nested_ptxas_options", "-DVALUE=1 -Xptxas=-optf=outer.rsp", "inner.rsp", "-O{}"),
    ]
    write_script(repo.root / "g++", "")
    base, head = {"sassdiff.toml": "", "outer.rsp": "-optf inner.rsp"}, {}
    for name, flags, path, template in cases:
        base["sassdiff.toml"] += f'[[target]]\nsources = "{name}.cu"\nflags = "{flags}"\n'
        base[f"{name}.cu"] = make_kernel("VALUE", name)
        base[path] = template.format(3)
        head[path] = template.format(0)
    report = diff_with_and_without_cache(repo.commit_change(base, head), jobs=1)
    assert get_kernel_statuses(report) == {name: "changed" for name, *_ in cases}


def rewrite_preserving_size_and_mtime(path, text):
    original_stat = path.stat()
    path.write_text(text)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert path.stat().st_size == original_stat.st_size


def test_system_header_change_invalidates_cache(repo, tmp_path):
    repo.commit_change(*BASE_AND_HEAD_FILES)
    write_files(tmp_path, {"system/value.h": "#define VALUE 1"})
    flags = f"-I{tmp_path}/earlier -I{tmp_path}/system"
    assert compute_verdict(repo, flags=flags) == "identical"
    rewrite_preserving_size_and_mtime(tmp_path / "system/value.h", "#define VALUE 2")
    assert compute_verdict(repo, flags=flags) == "changed"
    write_files(tmp_path, {"earlier/value.h": "#define VALUE 1"})
    assert compute_verdict(repo, flags=flags) == "identical"


def test_carried_header_edit_invalidates_cache(repo):
    repo.commit_change(*BASE_AND_HEAD_FILES)
    repo.write({".gitignore": "value.h", "value.h": "#define VALUE 1", "sassdiff.toml": 'carry = "value.h"'})
    assert compute_verdict(repo) == "identical"
    rewrite_preserving_size_and_mtime(repo.root / "value.h", "#define VALUE 2")
    assert compute_verdict(repo) == "changed"


def test_edit_that_preserves_size_and_mtime_is_detected(repo):
    repo.commit_change({"k.cu": HEADER_KERNEL, "value.h": "#define VALUE 1"}, {"README": ""})
    assert compute_verdict(repo, "HEAD~1") == "identical"
    rewrite_preserving_size_and_mtime(repo.root / "value.h", "#define VALUE 2")
    assert compute_verdict(repo, "HEAD~1") == "changed"


def test_environment_variable_change_invalidates_cache(repo, tmp_path, monkeypatch):
    repo.commit_change(*BASE_AND_HEAD_FILES)
    write_files(tmp_path, {"one/value.h": "#ifndef VALUE\n#define VALUE 1\n#endif", "two/value.h": "#define VALUE 2"})
    for name, value, expected in (
        ("CPATH", tmp_path / "two", "changed"),
        ("CPATH", tmp_path / "one", "identical"),
        ("NVCC_APPEND_FLAGS", f"{MINIMAL_RUNTIME_FLAG} -DVALUE=3", "changed"),
    ):
        monkeypatch.setenv(name, str(value))
        assert compute_verdict(repo) == expected


def test_compiler_replaced_at_same_path_invalidates_cache(repo, tmp_path):
    repo.commit_change({"k.cu": make_kernel("VALUE")}, {"k.cu": make_kernel(17)})
    for value, expected in ((17, "identical"), (18, "changed")):
        host_compiler = write_script(tmp_path / "g++", f'exec g++ -DVALUE={value} "$@"')
        assert compute_verdict(repo, flags=f"-ccbin={host_compiler}") == expected
    for edit, expected in (("", "changed"), ("sed -i 's/, 18;/, 17;/' input.ii;", "identical")):
        toolkit = make_toolkit(tmp_path / "toolkit", ptxas=f'{edit} exec "$REAL" "$@"')
        assert compute_verdict(repo, flags=f"-ccbin={host_compiler}", toolkit=str(toolkit)) == expected


@pytest.mark.parametrize("flags", ["", "-isystem include"])
def test_retargeted_or_repaired_symlink_is_detected(repo, flags):
    includes = '#if __has_include("local.h")\n#include "local.h"\n#else\n#define EXTRA 0\n#endif\n#include <value.h>'
    files = {
        "one.h": render_define(1),
        "two.h": render_define(2),
        "tuned.h": render_define(5, "EXTRA"),
        "local.h": Symlink("missing.h"),
    }
    repo.commit(files | {"k.cu": make_kernel("VALUE + EXTRA", before=includes), "include/value.h": Symlink("../one.h")})
    for edit in ({"include/value.h": Symlink("../two.h")}, {"local.h": Symlink("tuned.h")}):
        repo.commit(edit)
        assert compute_verdict(repo, flags=flags, jobs=1) == "changed"


def test_cache_path_may_contain_no_break_space(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("SASSDIFF_CACHE_DIR", str(tmp_path / "Jo\u00a0Doe"))
    assert compute_verdict(repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)}), jobs=1) == "changed"


def test_cached_result_matches_uncached_after_random_edits(repo):
    includes = "#if __has_include(<extra.h>)\n#include <extra.h>\n#else\n#define EXTRA 0\n#endif\n#include <value.h>"
    config = '[[target]]\nsources = "[ab].cu"\nflags = ["-Iearly", "-isystem", "late"]\n'
    config += '[[target]]\nsources = "c.cu"\nflags = "-Xcompiler=@host.rsp"'
    choices = {
        "sassdiff.toml": [config],
        "a.cu": [make_kernel("VALUE + EXTRA", "a", includes)],
        "b.cu": [make_kernel("ESCAPED", "b", '#include "escaped\u00a0name #1.h"')],
        "c.cu": [make_kernel("HOST", "c"), make_kernel("HOST + 0", "c")],
        "host.rsp": ["-DHOST=1", "-DHOST=2"],
        "escaped\u00a0name #1.h": [render_define(1, "ESCAPED"), render_define(2, "ESCAPED")],
        "one.h": [render_define(1), render_define(3)],
        "two.h": [render_define(2)],
        "five.h": [render_define(5, "EXTRA")],
        "early/value.h": [None, render_define(7)],
        "late/value.h": [Symlink("../one.h"), Symlink("../two.h")],
        "late/extra.h": [Symlink("../missing.h"), Symlink("../five.h"), None],
    }
    check_random_edits(repo, choices, 14)


def test_cached_result_matches_uncached_after_random_cmake_input_edits(repo):
    cmake_lists = """cmake_minimum_required(VERSION 3.25)
project(p CUDA)
configure_file(linked.h copied.h COPYONLY)
if(EXISTS ${CMAKE_SOURCE_DIR}/switch.h)
  add_compile_definitions(SWITCH=9)
else()
  add_compile_definitions(SWITCH=0)
endif()
add_library(k OBJECT k.cu)
target_include_directories(k PRIVATE ${CMAKE_BINARY_DIR})
"""
    source = make_kernel("VALUE + SWITCH", before='#include "copied.h"')
    choices = {
        "CMakeLists.txt": [cmake_lists],
        "k.cu": [source, source + "//"],
        "one.h": [render_define(1), render_define(3)],
        "two.h": [render_define(2)],
        "middle.h": [Symlink("one.h"), Symlink("two.h")],
        "linked.h": [Symlink("middle.h")],
        "switch.h": [Symlink("missing.h"), Symlink("two.h")],
    }
    check_random_edits(repo, choices, 8)


@pytest.fixture
def changed_repo(repo):
    return repo.commit_change({"k.cu": make_kernel(1), "same.cu": make_kernel(name="same")}, {"k.cu": make_kernel(2)})


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: data[: len(data) // 2], lambda data: data[:-3] + b"???", lambda data: b""],
    ids=["truncated", "overwritten", "empty"],
)
def test_corrupt_cache_entries_are_recomputed(changed_repo, cache, corrupt_data):
    expected = changed_repo.diff(lines="all")
    for path in [path for path in cache.rglob("*") if path.is_file()]:
        path.write_bytes(corrupt_data(path.read_bytes()))
    assert changed_repo.diff(lines="all") == expected


def test_swapped_cache_entries_are_recomputed(changed_repo, cache):
    expected = changed_repo.diff()
    paths = sorted(cache.glob("entries/*/*"))
    contents = [path.read_bytes() for path in paths]
    for path, data in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(data)
    assert changed_repo.diff() == expected


def test_unwritable_cache_is_disabled_with_warning(changed_repo):
    process = changed_repo.run_cli("HEAD~1", *DIFF_OPTIONS, env={"SASSDIFF_CACHE_DIR": "/proc/sassdiff"})
    assert process.returncode == 1 and "Running without the cache" in process.stderr


def test_cache_inside_checkout_is_not_compared(changed_repo):
    for _ in range(2):
        report = changed_repo.run_json("HEAD~1", *DIFF_OPTIONS, env={"SASSDIFF_CACHE_DIR": ".cache"})
        assert [unit["target"] for unit in report["units"]] == ["k.cu", "same.cu"]
    assert changed_repo.run_git("status", "--porcelain") == ""


def test_concurrent_runs_share_cache(changed_repo, cache):
    changed_repo.commit({"k.cu": make_kernel("1 + 0")})
    revision_ranges = ["HEAD~2..HEAD~1", "HEAD~2..HEAD", "HEAD~1", "HEAD~2"]
    processes = [
        subprocess.Popen([*COMMAND, revision_range, *DIFF_OPTIONS], cwd=changed_repo.root, stdout=subprocess.DEVNULL)
        for revision_range in revision_ranges
    ]
    assert [process.wait() for process in processes] == [1, 0, 1, 0]


def test_size_limit_and_clear_command_remove_entries(changed_repo, cache, monkeypatch):
    use_full_runtime(monkeypatch)  # The preprocessed sources must exceed the size limit.
    assert changed_repo.run_cli("HEAD~1", *DIFF_OPTIONS, env={"SASSDIFF_CACHE_SIZE": "100K"}).returncode == 1
    assert 0 < sum(path.stat().st_size for path in cache.glob("entries/*/*")) <= 100 * 1024
    assert_error_exit(changed_repo.run_cli("HEAD~1", env={"SASSDIFF_CACHE_SIZE": "invalid"}), "such as 500M")
    (cache / "unrelated").write_text("kept")
    assert str(cache) in changed_repo.run_cli("cache", "clear").stdout
    assert not list(cache.glob("entries/*/*")) and not list(cache.rglob("*.cu")) and (cache / "unrelated").exists()
    assert changed_repo.diff().verdict == "changed"


def test_least_recently_used_entries_are_evicted_first(tmp_path):
    cache = Cache(tmp_path)
    digests = [cache.put_blob(os.urandom(1000)) for _ in range(3)]
    for path in tmp_path.glob("entries/*/*"):
        os.utime(path, (1, 1))
    cache.get_blob(digests[1])
    cache.evict_entries(1500)
    assert [cache.find_blob(digest) is not None for digest in digests] == [False, True, False]


def test_verbose_logs_commands_and_cache_miss_reasons(repo, cache):
    repo.commit_change(
        {"k.cu": make_kernel("N", before='#include "n.h"'), "n.h": "#define N 1"}, {"n.h": "#define N 2"}
    )
    arguments = ("HEAD~1", *DIFF_OPTIONS)
    cold_stderr = repo.run_cli(*arguments, "--verbose").stderr
    assert (
        "Running " in cold_stderr
        and "/ptxas " in cold_stderr
        and "Cache miss for compiling k.cu for sm_90 in the head" in cold_stderr
    )
    assert "Cache miss" not in repo.run_cli(*arguments, "--verbose").stderr
    repo.write({"n.h": "#define N 3"})
    assert "Cache miss for preprocessing k.cu in the head: n.h changed" in repo.run_cli(*arguments, "--verbose").stderr
    assert "Running " not in repo.run_cli(*arguments).stderr
