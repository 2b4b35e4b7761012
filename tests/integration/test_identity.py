"""Tests how kernels, variables and definitions are matched across files."""

import pytest
from helpers import Repo, compile_to, get_kernel_statuses, get_unit_statuses, make_kernel, run_command
from minimal_runtime import minimal_runtime, use_full_runtime  # noqa: F401

import sassdiff

INCLUDE_STATE = '#include "state.h"\n'
WRITER_KERNEL = "__global__ void put(int x) { atomicMin(&state, x); }\n"
READER_KERNEL = "__global__ void get(int* x) { *x = state; }\n"
HOOK_CALLER = "__device__ float hook(float); __global__ void k(float* x) { *x = hook(*x); }"
RDC_FLAG = "-rdc=true"


def make_hook(factor, name="hook", is_weak=False):
    attribute = "__attribute__((weak))" if is_weak else ""
    return f"__device__ {attribute} float {name}(float v) {{ return v * {factor}; }}"


def make_instantiations(*arguments, name="fill_with"):
    template = f"template <int N> __global__ void {name}(int* x) {{ *x = N; }}\n"
    return template + "".join(f"template __global__ void {name}<{argument}>(int*);" for argument in arguments)


def make_cmake_lists(*commands):
    return "\n".join(["cmake_minimum_required(VERSION 3.25)", "project(p CUDA)", *commands])


def run_and_merge_shards(repo, **options):
    """Compare the last commit of `repo` in three shards, and return the merged report."""
    paths = [repo.root.parent / f"{index}.json" for index in (1, 2, 3)]
    for index, path in enumerate(paths, 1):
        path.write_text(repo.diff(shard=f"{index}/3", **options).render("json"))
    return sassdiff.load(*paths)


@pytest.mark.parametrize("initializer", ["", "= 99"])
@pytest.mark.parametrize("writer_file", ["all.cu", "a.cu"])
def test_splitting_or_merging_static_variable_is_change(repo, initializer, writer_file):
    base_files = {
        "state.h": f"#pragma once\nstatic __device__ int state {initializer};",
        "all.cu": INCLUDE_STATE + WRITER_KERNEL + READER_KERNEL,
    }
    split_files = {writer_file: INCLUDE_STATE + WRITER_KERNEL, "b.cu": INCLUDE_STATE + READER_KERNEL}
    repo.commit_change(base_files, {"all.cu": None} | split_files)
    assert get_kernel_statuses(repo.diff())["get"] == "changed"
    assert get_kernel_statuses(repo.diff("HEAD..HEAD~1"))["get"] == "changed"


def test_splitting_static_variable_across_objects_of_library_is_change(tmp_path):
    def build_library(output_directory, *kernel_sources):
        objects = []
        for index, kernel_source in enumerate(kernel_sources):
            source = "static __device__ int state;\n" + kernel_source
            objects.append(compile_to(output_directory / f"{index}.o", source, "-c", "-arch=sm_90", "-Xcompiler=-fPIC"))
        run_command("g++", "-shared", *objects, "-o", output_directory / "lib.so")
        return output_directory / "lib.so"

    base_library = build_library(tmp_path / "base", WRITER_KERNEL + READER_KERNEL)
    head_library = build_library(tmp_path / "head", WRITER_KERNEL, READER_KERNEL)
    assert sassdiff.compare(base_library, head_library).exit_code == 1


def test_copies_of_read_only_table_are_interchangeable(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    header = "#pragma once\nstatic __device__ const int table[4] = {1, 2, 3, 4};"
    template = '#include "table.h"\n__global__ void {}(int* x) {{ *x = table[*x] + {} * sin(1.0 * *x); }}\n'
    first_kernel, second_kernel = template.format("a", 1), template.format("b", 2)
    repo.commit_change(
        {"table.h": header, "a.cu": first_kernel + second_kernel}, {"a.cu": first_kernel, "b.cu": second_kernel}
    )
    assert repo.diff().verdict == "equivalent"


def test_switch_to_existing_variable_is_not_rename(repo):
    hits_source = "__device__ int hits;\n" + make_kernel("hits++", "a")
    errors_source = "__device__ int errors;\n" + make_kernel("errors--", "b")
    repo.commit_change(
        {"a.cu": hits_source + make_kernel("hits", "get"), "b.cu": errors_source},
        {"a.cu": hits_source, "b.cu": errors_source + make_kernel("errors", "get")},
    )
    assert get_kernel_statuses(repo.diff())["get"] == "changed"


def test_same_named_static_kernels_are_matched_by_moved_file(repo):
    def make_source(launcher_name, increment):
        return f"static {make_kernel(increment).strip()}\nvoid {launcher_name}() {{ k<<<1, 1>>>(0); }}"

    repo.commit_change(
        {"a.cu": make_source("a", 3), "b.cu": make_source("b", 5)},
        {"a.cu": None, "b.cu": None, "src/a.cu": make_source("a", 3), "src/b.cu": make_source("b", 5)},
    )
    assert repo.diff().verdict == "equivalent"
    repo.commit({"src/a.cu": make_source("a", 5), "src/b.cu": make_source("b", 3)})
    assert repo.diff("HEAD~2..HEAD").verdict == "changed"


def test_duplicate_instantiation_may_be_removed_while_one_copy_remains(repo):
    launcher = '#include "fill.h"\nvoid {}(int* x) {{ fill_with_ones<<<1, 1>>>(x); }}'
    base_files = {
        "fill.h": "template <class T> __global__ void fill_with_ones(T* x) { *x = 1; }",
        "other.cu": make_kernel(),
        "a.cu": launcher.format("a"),
        "b.cu": launcher.format("b"),
    }
    repo.commit_change(base_files, {"b.cu": ""})
    for revisions in ("HEAD~1..HEAD", "HEAD..HEAD~1"):
        report = repo.diff(revisions)
        assert (report.verdict, get_unit_statuses(report)["other.cu"]) == ("equivalent", "unaffected")
    assert run_and_merge_shards(repo).verdict == "equivalent"
    repo.commit({"a.cu": ""})
    assert repo.diff().exit_code == 1


def test_same_named_non_template_kernel_is_not_duplicate(repo):
    repo.commit_change({"a.cu": make_kernel(), "b.cu": make_kernel()}, {"b.cu": None})
    assert repo.diff().exit_code == 1


def test_switch_to_another_instantiation_is_not_duplicate(repo):
    repo.commit_change(
        {"lib.cu": make_instantiations(3), "tests.cu": make_instantiations(3, 5)}, {"lib.cu": make_instantiations(5)}
    )
    assert repo.diff().exit_code == 1


def test_rewritten_kernel_with_unique_identifier_stays_matched(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    head_source = """template <int N> __global__ void step(double* x, int n) { for (int i = 0; i < n; ++i) x[i] = pow(x[i], sin(x[N])); }
    template __global__ void step<3>(double*, int);"""
    repo.commit_change({"k.cu": make_kernel(name="step")}, {"k.cu": head_source})
    assert list(get_kernel_statuses(repo.diff()).values()) == ["changed"]


def test_heuristic_match_is_flagged_and_does_not_lead_summary(repo):
    template = "__global__ void {}(int* x) {{ for (int i = 0; i < 9; ++i) x[i * x[99]] += i; {} }}"
    repo.commit_change(
        {"k.cu": make_kernel(1) + template.format("alpha", "")},
        {"k.cu": make_kernel(2) + template.format("gamma", "__syncthreads();")},
    )
    report = repo.diff()
    summary = report.render("text").partition("\n")[0]
    assert "operands changed" in summary
    assert "BAR" not in summary
    assert "barrier" not in summary
    assert "that match is heuristic" in summary
    assert [kernel.guessed for _, kernel in report.kernels()] == [True, False]


@pytest.mark.parametrize(
    "head_override", [make_hook(7, name="user_hook"), make_hook(7, is_weak=True)], ids=["renamed", "weak"]
)
def test_lost_override_of_weak_function_changes_caller(repo, head_override):
    base_files = {"default.cu": make_hook(3, is_weak=True), "user.cu": make_hook(7), "k.cu": HOOK_CALLER}
    repo.commit_change(base_files, {"user.cu": head_override})
    assert get_kernel_statuses(repo.diff(flags=RDC_FLAG))["k"] == "changed"
    assert run_and_merge_shards(repo, flags=RDC_FLAG).exit_code == 1


def test_relocatable_unit_is_skipped_if_device_link_is_unchanged(repo):
    repo.commit_change({"user.cu": make_hook(7), "k.cu": HOOK_CALLER}, {"user.cu": make_hook("7.0f")})
    assert get_unit_statuses(repo.diff(flags=RDC_FLAG)) == {"k.cu": "unaffected", "user.cu": "compared"}


def test_shared_variable_that_gains_internal_linkage_is_change(repo):
    first_source = "__device__ int count;" + make_kernel("count++", "a")
    second_source = "__device__ int count;" + make_kernel("count", "b")
    repo.commit_change(
        {"a.cu": first_source, "b.cu": f"extern {second_source}"},
        {"a.cu": f"static {first_source}", "b.cu": second_source},
    )
    assert get_kernel_statuses(repo.diff(flags=RDC_FLAG))["a"] == "changed"


def test_mutually_recursive_functions_have_bounded_finding_count(tmp_path):
    """A finding for every callee of every function would make the report quadratic in size."""
    names = [f"f{index}" for index in range(60)]
    declarations = "".join(f"__device__ int {name}(int);" for name in names)
    table = f"__device__ int (*table[])(int) = {{{', '.join(names)}}};"

    def build_cubin(first_addend):
        definitions = "".join(
            f"__device__ int {name}(int x) {{ return table[x](x + {addend}); }}"
            for addend, name in enumerate(names, first_addend)
        )
        source = declarations + table + definitions
        return compile_to(tmp_path / f"{first_addend}.cubin", source, "-cubin", RDC_FLAG, "-arch=sm_90")

    report = sassdiff.compare(build_cubin(100), build_cubin(200))
    assert {kernel.status for _, kernel in report.kernels()} == {"changed"}
    assert max(len(kernel.findings) for _, kernel in report.kernels()) < 25


def test_separating_static_variable_from_host_writer_is_change(repo):
    reader = make_kernel("tally")
    host_writer = "#ifndef __CUDA_ARCH__\nvoid set(int v) { cudaMemcpyToSymbol(tally, &v, 4); }\n#endif\n"
    repo.commit_change(
        {"state.h": "static __device__ int tally;", "a.cu": INCLUDE_STATE + reader + host_writer},
        {"a.cu": None, "b.cu": INCLUDE_STATE + reader, "host.cu": INCLUDE_STATE + host_writer},
    )
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}


@pytest.mark.parametrize(
    ("declaration", "expression", "expected_verdict"),
    [
        ("struct S { mutable int a[2]; }; static __device__ const S v = {{1, 2}};", "v.a[*x]", "changed"),
        (
            "namespace limits { static constexpr int v = 1; } static __device__ struct { int n; } v = {7};",
            "v.n",
            "changed",
        ),
        (
            "template <class T, class U> struct P { U n; }; static __device__ P<const float,\nint> v = {7};",
            "v.n",
            "changed",
        ),
        ("static __device__ const char* v = (const char*)8;", "*v", "changed"),
        ("namespace { struct S { int a[2]; }; __device__\nconstexpr\nS v = {{1, 2}}; }", "v.a[*x]", "equivalent"),
    ],
    ids=["mutable-member", "same-named-constant", "const-template-argument", "pointer-to-const", "constexpr"],
)
def test_compiler_determines_which_variables_are_const(repo, declaration, expression, expected_verdict):
    first_kernel, second_kernel = make_kernel(f"{expression} + 1", "first"), make_kernel(f"{expression} + 2", "second")
    repo.commit_change(
        {"state.h": declaration, "a.cu": INCLUDE_STATE + first_kernel + second_kernel},
        {"a.cu": INCLUDE_STATE + first_kernel, "b.cu": INCLUDE_STATE + second_kernel},
    )
    assert repo.diff().verdict == expected_verdict


def test_cmake_link_libraries_determine_resolved_callee(repo):
    lists_template = make_cmake_lists(
        "set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)",
        "add_library(fast STATIC fast.cu)",
        "add_library(exact STATIC exact.cu)",
        "add_library(app SHARED k.cu)",
        "target_link_libraries(app {})",
    )
    sources = {"fast.cu": make_hook(3), "exact.cu": make_hook(7), "k.cu": HOOK_CALLER}
    repo.commit(sources | {"CMakeLists.txt": lists_template.format("exact")})
    for libraries, expected_exit_code in (("exact m", 0), ("fast", 1), ("/opt/one.a", 1), ("/opt/two.a", 1)):
        repo.commit({"CMakeLists.txt": lists_template.format(libraries)})
        assert repo.diff().exit_code == expected_exit_code, libraries


def test_relinked_program_fails_gate_and_added_program_does_not(repo):
    targets = (
        "add_library(fast fast.cu)",
        "add_library(exact exact.cu)",
        "add_executable(app app.cpp)",
        "enable_language(CXX)",
    )
    sources = {"fast.cu": make_kernel(1), "exact.cu": make_kernel(2), "app.cpp": ""}
    repo.commit(sources | {"CMakeLists.txt": make_cmake_lists(*targets, "target_link_libraries(app exact)")})
    repo.commit({"CMakeLists.txt": make_cmake_lists(*targets, "target_link_libraries(app fast)")})
    assert repo.diff().exit_code == 1
    test_program = ("add_executable(tests app.cpp)", "target_link_libraries(tests fast)")
    repo.commit({"CMakeLists.txt": make_cmake_lists(*targets, "target_link_libraries(app fast)", *test_program)})
    assert set(get_unit_statuses(repo.diff()).values()) == {"unaffected"}


@pytest.fixture(scope="module")
def cmake_repo(tmp_path_factory):
    """A CMake project with three independent groups of targets. Each tagged commit removes a kernel from one group."""
    targets = (
        "add_library(lib SHARED lib.cu)",
        "add_executable(tests tests.cu)",
        "add_library(a a.cu)",
        "add_library(b b.cu)",
        "add_library(app SHARED app.cu)",
        "target_link_libraries(app a b)",
        "add_library(extra OBJECT extra.cu)",
        "add_library(plugin SHARED plugin.cu)",
    )
    repo = Repo(tmp_path_factory.mktemp("cmake") / "repo")
    repo.commit(
        {
            "CMakeLists.txt": make_cmake_lists(*targets, "target_link_libraries(plugin extra)"),
            "lib.cu": make_instantiations(3, 5, name="across_programs"),
            "tests.cu": make_instantiations(3, 5, name="across_programs"),
            "a.cu": make_instantiations(3, 5, name="within_program"),
            "b.cu": make_instantiations(5, name="within_program"),
            "app.cu": "",
            "extra.cu": make_kernel(name="extra"),
            "plugin.cu": make_kernel(name="plugin"),
        }
    )
    edits_by_tag = {
        "across-programs": {"lib.cu": make_instantiations(3, name="across_programs")},
        "within-program": {"a.cu": make_instantiations(3, name="within_program")},
        "unlink-object": {"CMakeLists.txt": make_cmake_lists(*targets)},
    }
    for tag, files in edits_by_tag.items():
        repo.run_git("tag", tag, repo.commit(files))
    return repo


def test_copy_in_another_program_is_not_duplicate(cmake_repo):
    assert cmake_repo.diff("across-programs~1..across-programs").exit_code == 1


def test_copy_in_another_library_of_same_program_is_duplicate(cmake_repo):
    assert cmake_repo.diff("within-program~1..within-program").verdict == "equivalent"


@pytest.mark.parametrize("revisions", ["unlink-object~1..unlink-object", "unlink-object..unlink-object~1"])
def test_unlinking_or_linking_object_library_changes_only_its_kernels(cmake_repo, revisions):
    assert get_kernel_statuses(cmake_repo.diff(revisions)) == {"extra": "changed"}
