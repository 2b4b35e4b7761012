"""Tests which build system, flags and compiler are selected when there is no configuration."""

import json

import pytest
from cmake_toolchain import cmake_toolchain  # noqa: F401
from helpers import NVCC, assert_error_exit, get_kernel_statuses, get_unit_statuses, make_kernel, make_toolkit
from minimal_runtime import minimal_runtime  # noqa: F401

PROJECT = "cmake_minimum_required(VERSION 3.25)\nproject(p CUDA)\n"
LIBRARY = "add_library(k OBJECT k.cu)\n"
DIVISION_KERNEL = "__global__ void k(float* x) { *x /= x[1]; }"
GUARDED_KERNEL = "__global__ void k(int* x) {\n#ifdef FAST\n*x = 2;\n#endif\n}"
OPTIONAL_CUDA_FILES = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\noption(P_CUDA_TESTS Tests OFF)\nadd_subdirectory(core)",
    "core/CMakeLists.txt": 'option(P_ACCELERATE "Use the GPU" OFF)\nif(P_ACCELERATE)\nenable_language(CUDA)\nadd_library(k OBJECT k.cu)\ntarget_compile_definitions(k PRIVATE FAST)\nendif()',
    "core/k.cu": GUARDED_KERNEL,
}


def make_presets(**presets):
    entries = [{"name": name, "cacheVariables": variables} for name, variables in presets.items()]
    return {"CMakePresets.json": json.dumps({"version": 3, "configurePresets": entries})}


@pytest.mark.parametrize(
    ("default_script", "build_type"),
    [
        ("", "Release"),
        ('if(NOT CMAKE_BUILD_TYPE)\nset(CMAKE_BUILD_TYPE MinSizeRel CACHE STRING "" FORCE)\nendif()\n', "MinSizeRel"),
        ("if(NEVER)\nset(CMAKE_BUILD_TYPE Debug)\nendif()\n", "Release"),
    ],
)
def test_cmake_build_type_is_project_default_or_release(repo, default_script, build_type):
    cmake_lists = PROJECT + default_script + LIBRARY
    fast_math_option = f"target_compile_options(k PRIVATE $<$<CONFIG:{build_type}>:--use_fast_math>)"
    report = repo.commit_change(
        {"CMakeLists.txt": cmake_lists, "k.cu": DIVISION_KERNEL}, {"CMakeLists.txt": cmake_lists + fast_math_option}
    ).diff()
    assert get_kernel_statuses(report) == {"k": "changed"} and "-DNDEBUG" in report.units[0].head.flags


@pytest.mark.parametrize(("names", "exit_code"), [(["only"], 1), (["default", "other"], 1), (["one", "other"], 2)])
def test_preset_edit_does_not_pass(repo, names, exit_code):
    base, head = (
        make_presets(**{name: {"CMAKE_CUDA_FLAGS": flag} for name in names}) for flag in ("-O3", "--use_fast_math")
    )
    repo.commit_change(base | {"CMakeLists.txt": PROJECT + LIBRARY, "k.cu": DIVISION_KERNEL}, head)
    assert repo.diff().exit_code == exit_code


def test_option_that_enables_cuda_is_named_and_set_by_init(repo):
    repo.commit_change(OPTIONAL_CUDA_FILES, {"core/k.cu": GUARDED_KERNEL.replace("2", "3")})
    assert_error_exit(repo.run_cli("HEAD~1..HEAD", "-a", "90", "--target", "core/k.cu"), "-DP_ACCELERATE=ON")
    assert repo.diff(targets=["core/k.cu"], flags="-DFAST").exit_code == 1
    assert 'options = ["-DP_ACCELERATE=ON"]' in repo.run_cli("init").stdout
    assert repo.diff().exit_code == 1


@pytest.mark.parametrize("selection", ["script", "preset", "makefile", "database"])
def test_build_that_switches_nvcc_does_not_pass(repo, tmp_path, selection):
    head_nvcc = make_toolkit(tmp_path / "other", ptxas='exec "$REAL" -O0 "$@"') / "bin/nvcc"
    (head_nvcc.parents[1] / "lib").symlink_to(NVCC.parents[1] / "lib")
    cmake_lists = PROJECT + LIBRARY

    def render_files(nvcc):
        entry = {"directory": ".", "file": "k.cu", "arguments": [str(nvcc), "-c", "k.cu"]}
        return {
            "script": {"CMakeLists.txt": f"set(CMAKE_CUDA_COMPILER {nvcc})\n{cmake_lists}"},
            "preset": {"CMakeLists.txt": cmake_lists} | make_presets(only={"CMAKE_CUDA_COMPILER": str(nvcc)}),
            "makefile": {"Makefile": f"k.o: k.cu\n\t{nvcc} -c k.cu"},
            "database": {
                "db.json": json.dumps([entry]),
                "sassdiff.toml": '[[target]]\nkind = "compile-commands"\ndatabase = "db.json"',
            },
        }[selection]

    repo.commit_change(render_files(NVCC) | {"k.cu": DIVISION_KERNEL}, render_files(head_nvcc))
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}
    assert "sassdiff compiled with another nvcc" in repo.diff(toolkit="bundled").errors[0]


@pytest.mark.parametrize(
    "makefiles",
    [
        {"Makefile": "k.o: k.cu\n\tnvcc -DFAST -c k.cu"},
        {"GNUmakefile": "CC = nvcc\nk.o: k.cu\n\t$(CC) -DFAST -c k.cu"},
        {"Makefile": "include rules.mk", "rules.mk": "k.o: k.cu\n\t$(CUDACXX) -DFAST -c k.cu"},
    ],
)
def test_root_makefile_supplies_flags(repo, makefiles):
    repo.commit_change(makefiles | {"k.cu": GUARDED_KERNEL}, {"k.cu": GUARDED_KERNEL.replace("2", "3")})
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}


def test_makefile_without_nvcc_is_not_run(repo, tmp_path):
    makefile = f"all:\n\ttouch {tmp_path}/ran\nformat:\n\tclang-format -i k.cu"
    repo.commit_change({"Makefile": makefile, "k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    assert repo.diff().exit_code == 1
    assert not (tmp_path / "ran").exists()


def test_file_outside_default_goal_is_still_compared(repo):
    files = {
        "Makefile": "k.o: k.cu\n\tnvcc -arch=sm_90 -c k.cu",
        "part.cu": make_kernel("1", "part").replace("int", "T"),
    }
    repo.commit_change(
        files | {"k.cu": 'using T = int;\n#include "part.cu"', "tool.cu": make_kernel(1, "tool")},
        {"tool.cu": make_kernel(2, "tool")},
    )
    report = repo.diff()
    assert get_kernel_statuses(report) == {"tool": "changed"} and "`make` does not build" in report.notes[0]
    repo.commit({"part.cu": files["part.cu"] + "// A comment."})
    report = repo.diff()
    assert (report.exit_code, get_unit_statuses(report)) == (0, {"k.cu": "compared"})
    repo.commit({"Makefile": files["Makefile"] + "\ntool:\n\tnvcc --use_fast_math tool.cu"})
    assert "`make` does not build tool.cu" in repo.diff().errors[0]


def test_edit_of_script_that_make_runs_is_compared(repo):
    files = {"Makefile": "NVCC = nvcc\nall:\n\tsh compile.sh", "compile.sh": "nvcc -c k.cu", "k.cu": make_kernel()}
    assert repo.commit_change(files, {"compile.sh": "nvcc -w -c k.cu"}).diff().exit_code == 0


def test_edit_of_toolchain_file_of_unused_presets_does_not_pass(repo):
    toolchain = {"CMAKE_TOOLCHAIN_FILE": "${sourceDir}/gpu.cmake"}
    files = make_presets(one=toolchain, other=toolchain) | {
        "CMakeLists.txt": PROJECT + LIBRARY,
        "k.cu": DIVISION_KERNEL,
    }
    repo.commit_change(files | {"gpu.cmake": ""}, {"gpu.cmake": "set(CMAKE_CUDA_FLAGS_INIT --use_fast_math)"})
    assert "Choose one with --preset" in repo.diff().errors[0]


@pytest.mark.parametrize(
    ("files", "targets"),
    [
        ({"src/Makefile": "all:\n\tnvcc -DFAST -c k.cu"}, []),
        ({"setup.py": "CUDAExtension('k', ['src/k.cu'], extra_compile_args=['-DFAST'])"}, []),
        ({"CMakeLists.txt": PROJECT + "add_library(other OBJECT other.cu)", "other.cu": ""}, ["src/k.cu"]),
    ],
)
def test_default_flags_do_not_pass_if_build_script_exists(repo, files, targets):
    repo.commit_change(files | {"src/k.cu": GUARDED_KERNEL}, {"src/k.cu": GUARDED_KERNEL.replace("2", "3")})
    assert "src/k.cu was compiled without the flags" in repo.diff(targets=targets).errors[0]
    assert repo.diff(targets=targets, flags="-DFAST").exit_code == 1


GENERATOR_COMMAND = "COMMAND sh ${CMAKE_SOURCE_DIR}/generate.sh > ${CMAKE_SOURCE_DIR}/value.h"
GENERATOR_STEPS = {
    "custom-target": f"{LIBRARY}add_custom_target(generate {GENERATOR_COMMAND})\nadd_dependencies(k generate)",
    "source": f"add_custom_command(OUTPUT ${{CMAKE_SOURCE_DIR}}/value.h {GENERATOR_COMMAND})\nadd_library(k OBJECT k.cu value.h)",
    "post-build": """enable_language(C)
add_executable(generate generate.c)
add_custom_command(TARGET generate POST_BUILD COMMAND generate > ${CMAKE_SOURCE_DIR}/value.h)
add_library(k OBJECT k.cu)
add_dependencies(k generate)""",
    "program": """enable_language(C)
add_executable(generate generate.c)
add_custom_command(OUTPUT ${CMAKE_SOURCE_DIR}/value.h COMMAND generate > ${CMAKE_SOURCE_DIR}/value.h DEPENDS generate)
add_library(host STATIC host.c value.h)
add_library(k STATIC k.cu)
target_link_libraries(k host)""",
}


@pytest.mark.parametrize("generator", ["Unix Makefiles", pytest.param("Ninja", marks=pytest.mark.external)])
@pytest.mark.parametrize("step", GENERATOR_STEPS)
def test_committed_header_is_regenerated(repo, monkeypatch, generator, step):
    monkeypatch.setenv("CMAKE_GENERATOR", generator)

    def render_generators(value):
        return {
            "generate.sh": f"echo '#define VALUE {value}'",
            "generate.c": f'#include <stdio.h>\nint main(void) {{ puts("#define VALUE {value}"); }}',
        }

    files = {
        "CMakeLists.txt": PROJECT + GENERATOR_STEPS[step],
        "value.h": "#define VALUE 1\n",
        "host.c": "#error Not compiled.",
    }
    repo.commit_change(
        files | render_generators(1) | {"k.cu": make_kernel("VALUE", before='#include "value.h"')}, render_generators(2)
    )
    assert [get_kernel_statuses(repo.diff()) for _ in range(2)] == 2 * [{"k": "changed"}]


@pytest.mark.parametrize(("edited_path", "exit_code"), [("CMakeLists.txt", 2), ("patch.sed", 2), ("k.cu", 0)])
def test_edit_of_cmake_step_that_patches_ptx_does_not_pass(repo, edited_path, exit_code):
    compile_ptx = "COMMAND ${CMAKE_CUDA_COMPILER} -ptx ${CMAKE_SOURCE_DIR}/k.cu -o k.ptx"
    patch = "COMMAND sed -i -e s/global/global.cg/ -f ${CMAKE_SOURCE_DIR}/patch.sed k.ptx"
    files = {
        "CMakeLists.txt": f"{PROJECT}add_custom_target(ptx ALL {compile_ptx} {patch})",
        "patch.sed": "s/ld/ld.cg/",
        "k.cu": make_kernel() + "// .cg",
    }
    repo.commit_change(files, {edited_path: files[edited_path].replace(".cg", ".cs")})
    assert repo.diff().exit_code == exit_code


def test_failing_generator_can_be_excluded(repo):
    cmake_lists = f"{PROJECT}{LIBRARY}add_custom_target(stamp COMMAND false)\nadd_dependencies(k stamp)"
    repo.commit_change({"CMakeLists.txt": cmake_lists, "k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    assert "name it in `exclude`" in repo.diff().units[0].error
    repo.write({"sassdiff.toml": '[[target]]\nkind = "cmake"\nexclude = "stamp"'})
    assert repo.diff().exit_code == 1


def test_edit_of_file_read_by_cmake_module_invalidates_configuration(repo):
    find_zlib = "set(ZLIB_INCLUDE_DIR ${CMAKE_SOURCE_DIR}/vendor)\nset(ZLIB_LIBRARY z)\nfind_package(ZLIB)\n"
    cmake_lists = f"{PROJECT}{find_zlib}{LIBRARY}target_compile_definitions(k PRIVATE VALUE=${{ZLIB_VERSION_MINOR}})"
    repo.commit(
        {"CMakeLists.txt": cmake_lists, "k.cu": make_kernel("VALUE"), "vendor/zlib.h": '#define ZLIB_VERSION "1.2.0"\n'}
    )
    repo.write({"k.cu": make_kernel("VALUE + 0")})
    assert repo.diff("HEAD").exit_code == 0
    repo.write({"vendor/zlib.h": '#define ZLIB_VERSION "1.3.0"\n'})
    assert repo.diff("HEAD").exit_code == 1


def test_first_error_names_every_missing_include_directory(repo, tmp_path):
    files = {
        "cub/cub/version.cuh": "#include <thrust/version.h>\n#define VALUE 1",
        "thrust/thrust/version.h": "#include <cuda/std/version>",
        "libcudacxx/include/cuda/std/version": "#if 0\n#include <std/version>\n#endif",
    }
    repo.commit_change(files, {"cub/cub/version.cuh": files["cub/cub/version.cuh"].replace("1", "2")})
    probe = tmp_path / "probe.cu"
    probe.write_text(make_kernel(before="#include <cub/version.cuh>"))
    assert "Add -Icub -Ithrust -Ilibcudacxx/include to" in repo.diff(targets=[str(probe)]).units[0].error


@pytest.mark.parametrize("source_directory", ["missing", "docs"])
def test_source_directory_without_cmake_project_is_reported(repo, source_directory):
    config = f'[[target]]\nkind = "cmake"\nsource_dir = "{source_directory}"'
    repo.commit_change({"sassdiff.toml": config, "docs/index.md": "", "k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    assert "CMake Error: The source directory" in repo.diff().units[0].error
