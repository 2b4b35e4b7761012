"""Applies random edits to small projects, and builds them with make and CMake.

sassdiff must pass if and only if cuobjdump shows no difference between the builds.
"""

import os
import random
import re
import shutil

import pytest
from cmake_toolchain import cmake_toolchain  # noqa: F401
from helpers import TOOLKIT, run_command, write_files
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff
from sassdiff.runtime.session import open_session
from sassdiff.toolkit.discovery import find_toolkit

SEEDS = range(int(os.environ.get("SASSDIFF_TEST_SEED_COUNT", "1")))
STEP_COUNT = 5
COMMON_CHOICES = {
    "gain": ["2.5f", "7.5f"],
    "comment": ["", "// A comment.\n"],
    "macro_comment": ["", "// A comment.\n"],
    "definition": ["FAST", "EXACT"],
    "release_flag": ["-DUNUSED", "--use_fast_math", "-DOTHER"],
    "backend": ["fast", "exact"],
    "links_extra": [False, True],
    "generated_value": ["3", "5"],
    "buffer_size": ["1024", "16"],
    "other_suffix": ["cu", "cpp"],
    "other_value": ["11", "13"],
    "relocatable": [False, True],
}
CHOICES = {
    "make": COMMON_CHOICES
    | {"ptx_patch": ["", "cg", "cs"], "uses_options_file": [False, True], "archives": [False, True]},
    "cmake": COMMON_CHOICES | {"default_build_type": ["", "Release", "RelWithDebInfo"], "has_preset": [False, True]},
}


def render_sources(state):
    return {
        "generate.sh": f"echo '#define GENERATED {state['generated_value']}'",
        "generated.h": "#define GENERATED 3\n",
        "common.h": f"{state['comment']}#define GAIN {state['gain']}\n#define ONCE(...) if (!threadIdx.x) {{ __VA_ARGS__ }}\n",
        "main.cu": f"""#include "common.h"
#include "generated.h"
__device__ float buffer[{state["buffer_size"]}];
__global__ void scale(float* x) {{
#ifdef FAST
  x[1] = x[2] * x[2];
#endif
  ONCE(
{state["macro_comment"]}    x[3] = __LINE__;
  )
  x[0] = x[4] / x[5] * GAIN + GENERATED;
}}
""",
        "fast.cu": "__global__ void divide(float* x) { *x *= 1 / x[1]; }",
        "exact.cu": "__global__ void divide(float* x) { *x /= x[1]; }",
        "extra.cu": "__global__ void extra(int* x) { *x = 1; }",
        f"other.{state['other_suffix']}": "__global__ void other(int* x) { *x = VALUE; }",
    }


def render_makefile(state):
    objects = f"main.o other.o {state['backend']}.o {'extra.o' * state['links_extra']}"
    flags = f"-D{state['definition']} {state['release_flag']} -DVALUE={state['other_value']}"
    patch = f"\n\tsed -i s/ld.global.f32/ld.global.{state['ptx_patch']}.f32/ $@" * bool(state["ptx_patch"])
    inputs = "-Xlinker --whole-archive -L. -lparts -Xlinker --no-whole-archive" if state["archives"] else objects
    makefile = f"""NVCC = nvcc -arch=sm_90 -Xcompiler -fPIC {"-rdc=true" * state["relocatable"]}
FLAGS = {"--options-file flags.txt" if state["uses_options_file"] else flags}
all: libkernels.so fast.o exact.o extra.o module.ptx
libkernels.so: {objects}
	ar rcs libparts.a $^
	{"g++" if state["archives"] else "$(NVCC) -cudart none"} -shared {inputs} -o $@
	rm libparts.a
module.ptx: exact.cu
	nvcc -arch=sm_90 -ptx $< -o $@{patch}
other.o: other.{state["other_suffix"]}
	$(NVCC) $(FLAGS) -x cu -c $< -o $@
main.o: generated.h
generated.h: generate.sh
	sh $< > $@
%.o: %.cu
	$(NVCC) $(FLAGS) -c $< -o $@
"""
    return {"Makefile": makefile, "flags.txt": flags}


def render_cmake_project(state):
    default_script = f'if(NOT CMAKE_BUILD_TYPE)\n  set(CMAKE_BUILD_TYPE {state["default_build_type"]} CACHE STRING "" FORCE)\nendif()'
    cmake_lists = f"""cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 90-real)
project(p CUDA)
{default_script * bool(state["default_build_type"])}
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CUDA_SEPARABLE_COMPILATION {state["relocatable"]})
add_compile_options($<$<CONFIG:Release>:{state["release_flag"]}>)
add_compile_definitions(VALUE={state["other_value"]} {state["definition"] * (not state["has_preset"])})
add_custom_target(generate COMMAND sh generate.sh > generated.h WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})
foreach(name fast exact extra)
  add_library(${{name}} OBJECT ${{name}}.cu)
endforeach()
set_source_files_properties(other.{state["other_suffix"]} PROPERTIES LANGUAGE CUDA)
add_library(kernels SHARED main.cu other.{state["other_suffix"]})
add_dependencies(kernels generate)
target_link_libraries(kernels {state["backend"]} {"extra" * state["links_extra"]})
"""
    variables = f'{{"CMAKE_BUILD_TYPE": "Release", "CMAKE_CUDA_FLAGS": "-D{state["definition"]}"}}'
    presets = f'{{"version": 3, "configurePresets": [{{"name": "only", "cacheVariables": {variables}}}]}}'
    return {"CMakeLists.txt": cmake_lists} | ({"CMakePresets.json": presets} if state["has_preset"] else {})


def dump_real_build(system, state, files, directory, env):
    """Build `files` as the project's users would, and return the SASS of each function and the data size."""
    shutil.rmtree(directory, ignore_errors=True)
    write_files(directory, files)
    if system == "make":
        run_command("make", "--always-make", "libkernels.so", "module.ptx", cwd=directory, env=env)
        run_command("nvcc", "-arch=sm_90", "-cubin", "module.ptx", cwd=directory, env=env)
    else:
        build_type = [] if state["default_build_type"] else ["-DCMAKE_BUILD_TYPE=Release"]
        run_command(
            "cmake", "-B", ".", *(["--preset=only"] if state["has_preset"] else build_type), cwd=directory, env=env
        )
        run_command("make", "kernels", cwd=directory, env=env)
    outputs = [path for path in ("libkernels.so", "module.cubin") if (directory / path).exists()]
    dump = "".join(
        run_command(TOOLKIT / "bin/cuobjdump", "-sass", "-res-usage", path, cwd=directory) for path in outputs
    )
    functions = [re.findall(r"0x[0-9a-f]{16}|^\w+", text) for text in dump.split("Function : ")[1:]]
    return sorted(functions), sum(map(int, re.findall(r"GLOBAL:(\d+)", dump)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("system", CHOICES)
def test_verdict_agrees_with_real_build(repo, tmp_path, monkeypatch, system, seed):
    # This include guard omits the special functions of <cmath>, which take a third of the compile time.
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", "-D_GLIBCXX_BITS_SPECFUN_H")
    generator = random.Random(f"{system} {seed}")
    with open_session(sassdiff.Options()) as session:
        env = os.environ | find_toolkit("bundled", tmp_path, session).get_environment()
    state = {name: generator.choice(values) for name, values in CHOICES[system].items()}
    render_build = render_makefile if system == "make" else render_cmake_project
    # Switching -rdc changes attributes that cuobjdump does not print, so it varies only between projects.
    edited_names = generator.sample([name for name in state if name != "relocatable"], STEP_COUNT)
    previous_files, previous_dump, outcomes = {}, None, []
    for name in [None, *edited_names]:
        if name:
            state[name] = generator.choice([value for value in CHOICES[system][name] if value != state[name]])
        files = render_sources(state) | render_build(state)
        repo.commit(dict.fromkeys(previous_files) | files)
        dump = dump_real_build(system, state, files, tmp_path / "build", env)
        if name:
            report = repo.diff(archs=[])
            outcomes.append(dump != previous_dump)
            assert report.exit_code == outcomes[-1], f"{name} in {state}\n{report.render('text')}"
        previous_files, previous_dump = files, dump
    assert any(outcomes)
