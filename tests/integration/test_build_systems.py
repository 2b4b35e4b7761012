"""Tests the target kinds `cmake`, `compile-commands` and `command`."""

import json
import os
import sys

import pytest
from cmake_toolchain import cmake_toolchain, use_compiler_detection  # noqa: F401
from helpers import (
    NVCC,
    assert_error_exit,
    compile_to,
    get_kernel_statuses,
    get_unit_statuses,
    make_kernel,
    run_command,
    write_script,
)
from minimal_runtime import minimal_runtime, use_full_runtime  # noqa: F401

import sassdiff

PROJECT = "cmake_minimum_required(VERSION 3.25)\nproject(p LANGUAGES CUDA)\n"


def test_compile_definition_is_compared_and_configuration_is_reused(repo, monkeypatch):
    use_compiler_detection(monkeypatch)

    def render_cmake_lists(value):
        return f"{PROJECT}find_package(CUDAToolkit)\nadd_library(lib k.cu)\ntarget_link_libraries(lib CUDA::cudart)\ntarget_compile_definitions(lib PRIVATE N={value})"

    repo.commit_change(
        {"k.cu": make_kernel("N"), "CMakeLists.txt": render_cmake_lists(1)}, {"CMakeLists.txt": render_cmake_lists(2)}
    )
    process = repo.run_cli("HEAD~1", "-a", "90", "--lines=none")
    assert process.returncode == 1 and "only the head has -DN=2" in process.stdout
    assert process.stderr.count("Configuring") == 2
    repo.write({"k.cu": make_kernel("N - 1")})
    second_process = repo.run_cli("HEAD~1", "-a", "90", "--lines=none")
    assert second_process.returncode == 0 and "Configuring" not in second_process.stderr


def test_cmake_project_with_launcher_generated_headers_and_shared_source(repo, tmp_path):
    launcher = write_script(tmp_path / "sccache", 'exec "$@"')
    cmake_lists = f"""{PROJECT}set(CMAKE_CUDA_COMPILER_LAUNCHER {launcher})
set(CMAKE_CUDA_ARCHITECTURES 80-real 90-virtual)
file(STRINGS seed.h SEED)
configure_file(gen.h.in gen/gen.h)
add_custom_target(late COMMAND ${{CMAKE_COMMAND}} -E touch gen/late.h)
foreach(name first second)
  add_library(${{name}} k.cu host.cpp)
  target_include_directories(${{name}} PRIVATE ${{CMAKE_BINARY_DIR}}/gen)
endforeach()
target_compile_definitions(first PRIVATE N=SEED)
target_compile_definitions(second PRIVATE N=5 "TEXT=\\"a b\\"")
"""
    files = {
        "CMakeLists.txt": cmake_lists,
        "host.cpp": "not C++",
        "seed.h": "1",
        "gen.h.in": '#define SEED @SEED@\n#define WHERE "@CMAKE_SOURCE_DIR@"',
    }
    files |= {
        "k.cu": make_kernel("N + WHERE[*x]", before='#include "gen.h"\n#include "late.h"'),
        "sassdiff.toml": '[[target]]\nkind = "cmake"\nprepare = "late"',
    }
    repo.commit_change(files, {"seed.h": "2"})
    report = repo.diff(archs=[])
    assert [(unit.target, unit.arch, kernel.status) for unit, kernel in report.kernels()] == [
        ("k.cu [first]", "sm_80", "changed"),
        ("k.cu [first]", "sm_90", "changed"),
        ("k.cu [first]", "compute_90", "changed"),
        ("k.cu [second]", "sm_80", "identical"),
        ("k.cu [second]", "sm_90", "identical"),
        ("k.cu [second]", "compute_90", "identical"),
    ]
    assert repo.diff(archs=[], targets=["second"]).exit_code == 0


def test_edit_of_configure_input_invalidates_configuration(repo):
    cmake_lists = f'{PROJECT}option(BIG "" OFF)\nfile(READ n.h N)\nadd_library(lib k.cu)\ntarget_compile_definitions(lib PRIVATE N=${{N}} BIG=$<BOOL:${{BIG}}>)'
    repo.commit_change(
        {"k.cu": make_kernel("N + BIG"), "n.h": "1", "CMakeLists.txt": cmake_lists}, {"k.cu": make_kernel("BIG + N")}
    )
    assert repo.diff("HEAD~1").exit_code == 0
    repo.write({"n.h": "2"})
    assert repo.diff("HEAD~1").exit_code == 1
    repo.write({"n.h": "1", "CMakeLists.txt": cmake_lists.replace("OFF", "ON")})
    assert repo.diff("HEAD~1").exit_code == 1


def test_ambiguous_preset_that_enables_cuda_must_be_selected(repo, monkeypatch):
    use_compiler_detection(monkeypatch)
    cmake_lists = 'cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\noption(WITH_CUDA "")\nif(WITH_CUDA)\n  enable_language(CUDA)\n  add_library(lib k.cu)\nendif()'
    presets = {
        "version": 3,
        "configurePresets": [
            {
                "name": "gpu",
                "binaryDir": "out",
                "cacheVariables": {"WITH_CUDA": "ON", "CMAKE_CUDA_ARCHITECTURES": "native"},
            },
            {"name": "cpu"},
        ],
    }
    repo.commit_change(
        {"k.cu": make_kernel(1), "CMakeLists.txt": cmake_lists, "CMakePresets.json": json.dumps(presets)},
        {"k.cu": make_kernel(2)},
    )
    assert_error_exit(repo.run_cli("HEAD~1"), "--preset: gpu, cpu", "WITH_CUDA")
    assert len(sassdiff.targets(None, sassdiff.Options(cwd=repo.root, preset="gpu"))) == 7
    assert repo.diff(targets=["k.cu"], flags="-O3").verdict == "changed"
    assert "-DWITH_CUDA=ON" in repo.run_cli("init").stdout


def test_compilation_database_supplies_flags_and_architectures(repo):
    entry = {
        "directory": "@/build",
        "file": "../k.cu",
        "arguments": [
            "ccache",
            "nvcc",
            "@flags.rsp",
            "-arch",
            "sm_86",
            "-MD",
            "-MF",
            "k.d",
            "-c",
            "../k.cu",
            "-o",
            "k.o",
        ],
    }
    config = '[[target]]\nkind = "compile-commands"\nrun = \'mkdir build; cp flags.rsp build; sed "s|@/|$PWD/|" db.in > build/compile_commands.json\''
    repo.commit_change(
        {"k.cu": make_kernel("N"), "db.in": json.dumps([entry]), "flags.rsp": "-DN=1\r\n", "sassdiff.toml": config},
        {"flags.rsp": "-D N=2"},
    )
    assert [(unit.target, unit.arch, kernel.status) for unit, kernel in repo.diff(archs=[]).kernels()] == [
        ("k.cu", "sm_86", "changed"),
        ("k.cu", "compute_86", "changed"),
    ]


def render_command_config(command_line, artifacts="k.o"):
    return f'[[target]]\nkind = "command"\nrun = \'{command_line}\'\nartifacts = ["{artifacts}"]'


def test_command_target_receives_toolkit_flags_and_architectures(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    makefile = "k.o: k.cu\n\t$(CUDACXX) -arch=$(SASSDIFF_ARCHS) -c $(CURDIR)/k.cu"
    source = "#include <cstdio>\n" + make_kernel("N") + "__global__ void where() { printf(__FILE__); }"
    repo.commit({"Makefile": makefile, "k.cu": source, "sassdiff.toml": render_command_config("make")})
    assert get_kernel_statuses(repo.diff(None, base_flags="-DN=1", head_flags="-DN=2")) == {
        "k": "changed",
        "where": "identical",
    }


def test_stale_artifact_is_not_read(repo):
    repo.commit_change(
        {"k.cu": make_kernel(1), "sassdiff.toml": render_command_config("test -e k.o || nvcc -arch=sm_90 -c k.cu")},
        {"k.cu": make_kernel("1 + 0")},
    )
    assert repo.diff().verdict == "identical"
    run_command(NVCC, "-arch=sm_90", "-c", "k.cu", cwd=repo.root)
    repo.commit({"k.cu": make_kernel(2)})
    assert repo.diff().verdict == "changed"
    repo.commit({"sassdiff.toml": render_command_config("true")})
    assert "produced no file that matches 'k.o'" in repo.diff().units[0].error


def test_artifact_must_match_requested_architecture_and_toolkit(repo):
    repo.commit_change(
        {"k.cu": make_kernel(1), "sassdiff.toml": render_command_config("nvcc -arch=sm_80 -c k.cu")},
        {"k.cu": make_kernel(2)},
    )
    assert "has sm_80 but not sm_90" in repo.diff().units[0].error
    repo.write(
        {
            "other.toml": render_command_config(
                'nvcc -arch=sm_90 -cubin k.cu && sed -i "s/V13.5./V13.1./" k.cubin', "k.cubin"
            )
        }
    )
    assert "not by the requested 13.5" in repo.diff(config="other.toml", toolkit="bundled").units[0].error


def test_link_time_optimization_requires_linked_artifact(repo):
    link_command = "nvcc -arch=sm_90 -dlto -dc k.cu f.cu && nvcc -arch=sm_90 -dlto -dlink k.o f.o -o linked.o"
    files = {
        "k.cu": make_kernel("f(*x)", before="__device__ int f(int);") + "void go() { k<<<1, 1>>>(0); }",
        "f.cu": "__device__ int f(int x) { return x * 3; }",
    }
    repo.commit_change(files, {"f.cu": "__device__ int f(int x) { return x * 5; }"})
    assert 'kind = "command"' in repo.diff(flags="-dlto -rdc=true").units[0].error
    repo.write({"sassdiff.toml": render_command_config(link_command, "linked.o")})
    report = repo.diff()
    assert (get_unit_statuses(report), get_kernel_statuses(report)["k"]) == ({"linked.o": "compared"}, "changed")
    repo.write({"sassdiff.toml": render_command_config(link_command)})
    assert "only LTO-IR" in repo.diff().units[0].error


def test_edit_of_fetchcontent_directory_invalidates_configuration(repo):
    cmake_lists = f"""{PROJECT}include(FetchContent)
FetchContent_Declare(dep URL ${{CMAKE_SOURCE_DIR}}/vendor)
FetchContent_MakeAvailable(dep)
add_library(k OBJECT k.cu)
target_include_directories(k PRIVATE ${{dep_SOURCE_DIR}})
"""
    source = make_kernel("N", before='#include "dep.h"')
    repo.commit({"CMakeLists.txt": cmake_lists, "vendor/dep.h": "#define N 1", "k.cu": source})
    repo.write({"k.cu": source + "//"})
    assert repo.diff(None).exit_code == 0
    repo.write({"vendor/dep.h": "#define N 2"})
    assert repo.diff(None).exit_code == 1


@pytest.mark.parametrize("generator", ["Unix Makefiles", pytest.param("Ninja", marks=pytest.mark.external)])
def test_compilations_missing_from_database_are_compared_or_reported(repo, monkeypatch, generator):
    monkeypatch.setenv("CMAKE_GENERATOR", generator)
    cmake_lists = f"""{PROJECT}add_library(a a.cu)
add_library(b b.cu)
set_target_properties(b PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(b PRIVATE "N=(1 + 2)")
add_custom_command(OUTPUT c.cubin COMMAND ${{CMAKE_CUDA_COMPILER}} -cubin ${{CMAKE_SOURCE_DIR}}/c.cu -o c.cubin)
add_custom_command(OUTPUT d.cubin COMMAND sh ${{CMAKE_SOURCE_DIR}}/make.sh ${{CMAKE_SOURCE_DIR}}/d.cu)
add_custom_target(cubins ALL DEPENDS c.cubin d.cubin)
include(ExternalProject)
ExternalProject_Add(nested SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/nested)
"""
    files = {
        "a.cu": make_kernel(name="a"),
        "b.cu": make_kernel("N", "b"),
        "c.cu": make_kernel(name="c"),
        "make.sh": "",
        "d.h": "",
    }
    files |= {
        "d.cu": make_kernel(name="d", before='#include "d.h"'),
        "nested/e.cu": make_kernel(name="e"),
        "nested/CMakeLists.txt": "",
    }
    repo.commit_change(
        files | {"CMakeLists.txt": cmake_lists}, {"b.cu": make_kernel("N + 1", "b"), "c.cu": make_kernel(2, "c")}
    )
    report = repo.diff()
    assert (report.exit_code, get_kernel_statuses(report)) == (1, {"b": "changed", "c": "changed"})
    for edited_path, expected_target in (
        ("d.h", "d.cu"),
        ("make.sh", "d.cu"),
        ("nested/CMakeLists.txt", "nested/e.cu"),
    ):
        repo.commit({edited_path: "#\n"})
        assert [unit.target for unit in repo.diff().units if unit.error] == [expected_target]


@pytest.mark.parametrize("env_source", ["configure", "build", "launcher"])
def test_build_environment_is_passed_to_nvcc(repo, env_source):
    def render_files(value):
        environment = {"environment": {"N": str(value), "NVCC_APPEND_FLAGS": "-DN=$env{N}"}}
        parent = {"name": "parent", "hidden": True} | (environment if env_source == "configure" else {})
        build = {"name": "b", "configurePreset": "p"} | (environment if env_source == "build" else {})
        presets = {
            "version": 3,
            "configurePresets": [parent, {"name": "p", "inherits": "parent"}],
            "buildPresets": [build],
        }
        launcher = (
            f"set(CMAKE_CUDA_COMPILER_LAUNCHER env NVCC_APPEND_FLAGS=-DN={value})\n" if env_source == "launcher" else ""
        )
        return {"CMakePresets.json": json.dumps(presets), "CMakeLists.txt": f"{PROJECT}{launcher}add_library(k k.cu)"}

    repo.commit_change(render_files(1) | {"k.cu": make_kernel("N")}, render_files(2))
    assert get_kernel_statuses(repo.diff(preset="p")) == {"k": "changed"}


def test_interprocedural_optimization_fails_only_its_target(repo):
    cmake_lists = f"""{PROJECT}add_library(lto k.cu)
set_target_properties(lto PROPERTIES CUDA_SEPARABLE_COMPILATION ON INTERPROCEDURAL_OPTIMIZATION ON)
add_library(plain plain.cu)
"""
    report = repo.commit_change(
        {"CMakeLists.txt": cmake_lists, "k.cu": make_kernel(), "plain.cu": make_kernel(1)}, {"plain.cu": make_kernel(2)}
    ).diff()
    assert "link-time optimization" in report.units[0].error and get_kernel_statuses(report) == {"k": "changed"}


def test_cmake_3_18_uses_default_architectures(repo, tmp_path, monkeypatch):
    use_compiler_detection(monkeypatch)
    run_command(sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path / "packages", "cmake==3.18.4.post1")
    monkeypatch.setenv("PATH", f"{tmp_path}/packages/cmake/data/bin:{os.environ['PATH']}")
    repo.commit({"CMakeLists.txt": PROJECT.replace("3.25", "3.18") + "add_library(k k.cu)", "k.cu": make_kernel()})
    assert len(sassdiff.targets(None, sassdiff.Options(cwd=repo.root))) == 7


def render_custom_step(command, options=""):
    """Return a custom command and a target that runs it. The length of `command` makes their names unique."""
    name = f"step{len(command)}"
    return (
        f"add_custom_command(OUTPUT {name}.out COMMAND {command} {options})\n"
        f"add_custom_target({name} ALL DEPENDS {name}.out)\n"
    )


CMAKE_NVCC = "${CMAKE_CUDA_COMPILER}"
SOURCE_DIRECTORY = "${CMAKE_SOURCE_DIR}"


@pytest.mark.parametrize(
    ("steps", "edited_path", "exit_code"),
    [
        (render_custom_step(f"{CMAKE_NVCC} -cubin {SOURCE_DIRECTORY}/input.ptx"), "input.ptx", 2),
        (render_custom_step("ptxas -O3 generated.ptx"), "CMakeLists.txt", 2),
        (
            render_custom_step(f"sh make.sh {SOURCE_DIRECTORY}/k.cu", f"DEPENDS {SOURCE_DIRECTORY}/flags.sh"),
            "flags.sh",
            2,
        ),
        ("configure_file(flags.sh generated.cu)\n" + render_custom_step("sh make.sh generated.cu"), "flags.sh", 2),
        (f"set_target_properties(k PROPERTIES CUDA_COMPILER_LAUNCHER {SOURCE_DIRECTORY}/flags.sh)", "flags.sh", 2),
        (f"add_custom_target(format clang-format -i {SOURCE_DIRECTORY}/unused.cu)", "unused.cu", 0),
        (
            render_custom_step(f"{CMAKE_NVCC} -cubin {SOURCE_DIRECTORY}/unused.cu -o k.cubin")
            + render_custom_step(
                f"{CMAKE_NVCC} -Xptxas -O3 -cubin {SOURCE_DIRECTORY}/unused.cu -o k.cubin",
                "WORKING_DIRECTORY CMakeFiles",
            ),
            "CMakeLists.txt",
            1,
        ),
    ],
    ids=["ptx", "ptxas", "prerequisite", "generated", "launcher", "formatter", "duplicate-output-name"],
)
def test_edit_of_custom_step_fails_only_if_it_may_affect_device_code(repo, steps, edited_path, exit_code):
    files = {
        "k.cu": make_kernel(),
        "unused.cu": make_kernel(name="unused") + "// -O3",
        "input.ptx": "-O3",
        "flags.sh": "-O3",
    }
    files["CMakeLists.txt"] = f"{PROJECT}add_library(k k.cu)\n{steps}"
    repo.commit_change(files, {edited_path: files[edited_path].replace("-O3", "-O0")})
    assert repo.diff().exit_code == exit_code


@pytest.mark.parametrize("target", ["k", "app"])
def test_removal_of_requested_architecture_from_build_is_change(repo, target):
    cmake_lists = f"""set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real)
{PROJECT}set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)
add_library(k k.cu)
add_executable(app app.cu)
target_link_libraries(app k)
"""
    head_cmake_lists = f"{cmake_lists}set_target_properties({target} PROPERTIES CUDA_ARCHITECTURES 80-real)"
    repo.commit_change(
        {"CMakeLists.txt": cmake_lists, "k.cu": make_kernel(), "app.cu": ""}, {"CMakeLists.txt": head_cmake_lists}
    )
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}


@pytest.mark.parametrize(
    ("source", "instructions_differ"),
    [("*x = 1;", False), ("\n#ifdef __CUDA_ARCH_SPECIFIC__\n*x = 1;\n#endif\n", True)],
)
def test_architecture_variant_change_reports_one_changed_kernel(repo, tmp_path, source, instructions_differ):
    source = f"__global__ void k(int* x) {{ {source} }}"
    base, head = (
        f"set(CMAKE_CUDA_ARCHITECTURES {arch}-real)\n{PROJECT}add_library(k k.cu)" for arch in ("120a", "120")
    )
    cubins = [compile_to(tmp_path / arch / "k.cubin", source, "-cubin", f"-arch=sm_{arch}") for arch in ("120a", "120")]
    for report in (
        repo.commit_change({"CMakeLists.txt": base, "k.cu": source}, {"CMakeLists.txt": head}).diff(archs=[]),
        sassdiff.compare(*cubins),
    ):
        ((unit, result),) = report.kernels()
        assert (unit.arch, result.status, "instructions" in result.reasons) == (
            "sm_120",
            "changed",
            instructions_differ,
        )
        assert "architecture: sm_120a → sm_120" in [finding.detail for finding in result.findings]


def test_kernel_moved_to_target_with_different_variant_is_matched(repo):
    config = '[[target]]\nsources = "a.cu"\nflags = "-gencode=arch=compute_120a,code=sm_120a"\n[[target]]\nsources = "b.cu"\nflags = "-gencode=arch=compute_120,code=sm_120"'
    repo.commit_change(
        {"sassdiff.toml": config, "a.cu": make_kernel(), "b.cu": ""}, {"a.cu": "", "b.cu": make_kernel()}
    )
    assert [result.status for _, result in repo.diff(archs=[]).kernels()] == ["changed"]
