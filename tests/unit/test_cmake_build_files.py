"""Tests the readers of generated Makefiles and Ninja files, on excerpts in the syntax that CMake writes."""

import json

import pytest
from helpers import expect_error, write_files, write_script

from sassdiff.builder.kinds.cmake.build_files import BuildCommand, find_build_tool, read_build_files


def read_makefile(build_directory, makefile, extra_files=None):
    """Read a build directory in which the target `lib` has `makefile`, and the target `install` has no Makefile."""
    target_directory = build_directory / "CMakeFiles/lib.dir"
    write_files(target_directory, {"build.make": makefile} | (extra_files or {}))
    directory_list = f"{target_directory}\n{build_directory}/CMakeFiles/install.dir\n"
    write_files(build_directory, {"CMakeFiles/TargetDirectories.txt": directory_list})
    return read_build_files(build_directory, {})


def test_make_variables_are_expanded(tmp_path):
    makefile = "LAUNCHER = ccache\nk.o: k.cu\n\t$(LAUNCHER) nvcc $(CUDA_DEFINES) -DPREFIX=$$ORIGIN -c k.cu\n"
    flags = 'CUDA_DEFINES = -DN="(1 + 2)" -DTEXT=\\#$$\n'
    expected_argv = ["ccache", "nvcc", "-DN=(1 + 2)", "-DTEXT=#$", "-DPREFIX=$ORIGIN", "-c", "k.cu"]
    assert read_makefile(tmp_path, makefile, {"flags.make": flags}).commands == [
        BuildCommand(tmp_path, expected_argv, "lib")
    ]


def test_recipe_is_split_into_simple_commands_with_working_directories(tmp_path):
    makefile = "all:\n\tcd 'my lib' && nvcc -ptx k.cu ; cat k.ptx | gzip || true\n\t$(MAKE) -C nested\n"
    assert read_makefile(tmp_path, makefile).commands == [
        BuildCommand(tmp_path / "my lib", ["nvcc", "-ptx", "k.cu"], "lib"),
        BuildCommand(tmp_path / "my lib", ["cat", "k.ptx"], "lib"),
        BuildCommand(tmp_path / "my lib", ["gzip"], "lib"),
        BuildCommand(tmp_path / "my lib", ["true"], "lib"),
        BuildCommand(tmp_path, ["make", "-C", "nested"], "lib"),
    ]


def test_progress_messages_and_host_compilations_are_omitted(tmp_path):
    assert read_makefile(tmp_path, 'all:\n\t@echo "Building k.cu"\n\tg++ -c host.cpp -o host.o\n').commands == []


def test_device_link_script_is_read(tmp_path):
    commands = read_makefile(tmp_path, "", {"dlink.txt": "nvcc -dlink k.o\n"}).commands
    assert commands == [BuildCommand(tmp_path, ["nvcc", "-dlink", "k.o"], "lib")]


def test_make_prerequisites_are_absolute_paths(tmp_path):
    makefile = "# Comment: ignored.cu\nk.o: /src/my\\ lib/k.cu ../flags.sh\n\techo recipe: ignored.h\n"
    assert read_makefile(tmp_path / "build", makefile).prerequisites == {"/src/my lib/k.cu", f"{tmp_path}/flags.sh"}


def test_unbalanced_quote_is_rejected(tmp_path):
    with expect_error("Cannot read the build command nvcc 'k.cu"):
        read_makefile(tmp_path, "all:\n\tnvcc 'k.cu\n")


def test_ninja_commands_include_custom_commands_missing_from_database(tmp_path):
    database = [
        {"command": "nvcc -c k.cu", "output": "core/CMakeFiles/lib.dir/k.cu.o"},
        {"command": "nvcc -ptx k.cu", "output": "CMakeFiles/ptx"},
        {"command": "nvcc -cubin k.cu", "output": "k.cubin"},
    ]
    mock_ninja = write_script(tmp_path / "ninja", f"[ \"$*\" = '-t compdb' ] && echo '{json.dumps(database)}'")
    files = {
        "CMakeCache.txt": f"CMAKE_MAKE_PROGRAM:FILEPATH={mock_ninja}\n",
        "build.ninja": "build k.o: CUDA_COMPILER /src/my$ lib/k.cu\nbuild build.ninja: RERUN_CMAKE /src/CMakeLists.txt\n",
        "CMakeFiles/common.ninja": "build value.h: CUSTOM_COMMAND\n  COMMAND = cd /src && sh generate.sh $$HOME\n",
    }
    write_files(tmp_path, files)
    build_files = read_build_files(tmp_path, {})
    assert [(str(command.cwd), command.argv, command.target) for command in build_files.commands] == [
        (str(tmp_path), ["nvcc", "-c", "k.cu"], "lib"),
        (str(tmp_path), ["nvcc", "-ptx", "k.cu"], "ptx"),
        (str(tmp_path), ["nvcc", "-cubin", "k.cu"], ""),
        ("/src", ["sh", "generate.sh", "$HOME"], ""),
    ]
    assert "/src/my lib/k.cu" in build_files.prerequisites
    assert "/src/CMakeLists.txt" not in build_files.prerequisites


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"CMakeCache.txt": "CMAKE_MAKE_PROGRAM:FILEPATH=/usr/bin/gmake\n"}, "/usr/bin/gmake"),
        ({"CMakeCache.txt": "", "build.ninja": ""}, "ninja"),
        ({"CMakeCache.txt": ""}, "make"),
    ],
)
def test_build_tool_defaults_to_generator_program(tmp_path, files, expected):
    write_files(tmp_path, files)
    assert find_build_tool(tmp_path) == expected
