"""Tests builds whose compiler calls are intercepted, and the installation of missing toolkit components."""

import json
import os

import pytest
from cmake_toolchain import cmake_toolchain  # noqa: F401
from helpers import (
    NVCC,
    TOOLKIT,
    assert_error_exit,
    compile_to,
    get_kernel_statuses,
    get_unit_statuses,
    make_kernel,
    make_toolkit,
    write_files,
    write_script,
)
from minimal_runtime import minimal_runtime, use_full_runtime  # noqa: F401

import sassdiff
from sassdiff.toolkit import discovery

BUILD_CONFIG = '[[target]]\nkind = "build"\nrun = "make"\n'
DIVISION_KERNEL = "__global__ void k(float* x) { *x /= x[1]; }"
MAKEFILE = """NVCC ?= nvcc
FLAGS = -arch=sm_90 --use_fast_math
app: main.o libk.a
\t$(CXX) $^ -lcudart -o $@
libk.a: k.o other.o
\tar rcs $@ $^
%.o: %.cu
\t$(NVCC) $(FLAGS) -c $< -o $@
"""
FILES = {
    "Makefile": MAKEFILE,
    "k.cu": DIVISION_KERNEL,
    "other.cu": make_kernel(name="other"),
    "main.cpp": "#error Not compiled.",
}
PRECISE_MAKEFILE = MAKEFILE.replace(" --use_fast_math", "")


@pytest.mark.parametrize("nvcc", ["nvcc", str(NVCC), "./launch.sh nvcc", "sccache nvcc"])
def test_makefile_supplies_flags(repo, nvcc, tmp_path, monkeypatch):
    write_script(repo.root / "launch.sh", 'exec "$@"')
    monkeypatch.setenv("PATH", f"{write_script(tmp_path / 'bin/sccache', 'exit 1').parent}:{os.environ['PATH']}")
    repo.commit_change(
        FILES | {"sassdiff.toml": f'{BUILD_CONFIG}env.NVCC = "{nvcc}"', "k.o": "stale"}, {"Makefile": PRECISE_MAKEFILE}
    )
    assert get_kernel_statuses(repo.diff()) == {"k": "changed", "other": "identical"}


def test_unaffected_units_are_skipped_and_labeled_by_output(repo):
    makefile = "all: a.o b.o other.o\na.o b.o: k.cu\n\tnvcc -DNAME=$(basename $@) -c k.cu -o $@\nother.o:\n\tnvcc -c other.cu\n"
    repo.commit_change(
        FILES | {"Makefile": makefile, "sassdiff.toml": BUILD_CONFIG}, {"other.cu": make_kernel(2, "other")}
    )
    assert get_unit_statuses(repo.diff()) == {
        "k.cu [a.o]": "unaffected",
        "k.cu [b.o]": "unaffected",
        "other.cu": "compared",
    }


def test_changed_build_script_does_not_pass_until_init(repo):
    files = {f"src/{name}": text for name, text in FILES.items()}
    repo.commit_change(files, {"src/Makefile": "# A comment.\n" + MAKEFILE})
    assert repo.diff().exit_code == 0
    repo.commit({"src/Makefile": PRECISE_MAKEFILE})
    assert_error_exit(
        repo.run_cli("HEAD~1..HEAD", "-a", "90"), "src/Makefile changed", 'kind = "build"', 'run = "cd src && make"'
    )
    assert "fast_math" not in repo.run_cli("init").stdout
    assert repo.diff().exit_code == 1


def test_duplicate_output_name_and_failed_gpu_query_are_supported(repo):
    makefile = "all:\n\tnvcc -arch=sm_$(shell true) -DN=2 -c k.cu; mv k.o a.o; nvcc -DN=7 -c k.cu"
    repo.commit_change(
        {"Makefile": makefile, "k.cu": make_kernel("N"), "sassdiff.toml": BUILD_CONFIG},
        {"Makefile": makefile.replace("=2", "=3")},
    )
    assert get_unit_statuses(repo.diff()) == {"k.cu": "compared", "k.cu #2": "unaffected"}


@pytest.mark.parametrize(
    ("name", "text"), [("src/config.mk", "N=2"), ("run.sh", "nvcc -DN=2 src/k.cu"), ("go.py", "run(['nvcc', '-DN=2'])")]
)
def test_edit_of_file_that_sets_flags_does_not_pass_without_config(repo, name, text):
    makefile = "-include config.mk\nall:\n\tnvcc -DN=$(N) -c k.cu"
    repo.commit_change(
        {"src/Makefile": makefile, "src/k.cu": "#ifndef N\n#define N 1\n#endif" + make_kernel("N"), name: text},
        {name: text.replace("2", "3")},
    )
    assert repo.diff().exit_code == 2
    if "N=2" in text.partition("\n")[0].split():
        repo.run_cli("init")
        assert repo.diff().exit_code == 1


def test_compiler_probe_gets_real_exit_code(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    probe = (
        "WORKS := $(shell echo 'int main(){}' > t.cu; nvcc -arch=sm_1 -c t.cu -o t.o 2>/dev/null && echo y; rm t.cu)\n"
    )
    makefile = probe + MAKEFILE.replace("--use_fast_math", "$(if $(WORKS),,--use_fast_math)")
    report = repo.commit_change(FILES | {"Makefile": makefile, "sassdiff.toml": BUILD_CONFIG}, {"README": ""}).diff(
        all=True
    )
    assert {unit.target: unit.head.flags for unit in report.units} == dict.fromkeys(
        ["k.cu", "other.cu"], ("--use_fast_math",)
    )


def test_generator_is_built_and_deleted_source_is_compared(repo):
    makefile = (
        "k.o:\n\t$(CXX) gen.cpp -o gen\n\t-./gen > generated.cu\n\tnvcc -c generated.cu -o k.o\n\trm generated.cu\n"
    )
    generator = '#include <cstdio>\nint main() { puts("__global__ void k(int* x) { *x = 1; }"); }'
    repo.commit_change(
        {"Makefile": makefile, "gen.cpp": generator, "sassdiff.toml": BUILD_CONFIG},
        {"gen.cpp": generator.replace("1", "2")},
    )
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}


@pytest.mark.parametrize(
    ("recipe", "expected_message"),
    [
        ('for n in 1 2; do echo "#define N $$n" > n.h; nvcc -include n.h -c k.cu -o $$n.o; done', "rewrote n.h"),
        ("nvcc -c k.cu -o OUTSIDE/k.o", "outside its tree"),
        ("for n in 1 2; do cp -p $$n.in n.h; nvcc -include n.h -c k.cu -o $$n.o; done", "rewrote n.h"),
        ("for n in 1 2; do ln -sf $$n.in n.h; nvcc -include n.h -c k.cu -o $$n.o; done", "rewrote n.h"),
        (
            "for n in 1 2; do mkdir d; cp -p $$n.in d/n.h; nvcc -include d/n.h -c k.cu -o $$n.o; mv d d$$n; done",
            "rewrote d/n.h",
        ),
        ("for n in 1 2; do cp -p $$n.in OUTSIDE/n.h; nvcc -include OUTSIDE/n.h -c k.cu -o $$n.o; done", "n.h after"),
        ("mkdir d; cp 2.in d/1.in; nvcc -I. -Id -c g.cu; rm 1.in", "rewrote 1.in"),
        ("nvcc -c probe.cu; touch late.h", "rewrote late.h"),
        ("nvcc -ptx k.cu; ptxas -O1 k.ptx -o k.cubin", "with ptxas"),
        ('for n in 1 2; do echo "-O$$n" > o.txt; nvcc -Xptxas -optf=o.txt -c k.cu -o $$n.o; done', "rewrote o.txt"),
        ("for n in 1 2; do sed s/1/$$n/ k.cu > h.cu; nvcc -c h.cu -o $$n.o; rm h.cu; done", "rewrote h.cu"),
        ("cd `mktemp -d`; cp $(CURDIR)/k.cu .; nvcc -cubin k.cu; mv k.cubin $(CURDIR)", "in a temporary directory"),
        ("true", "gave nvcc no CUDA file"),
        ("nvcc -c k.cu; false", "`make` failed"),
    ],
)
def test_unsupported_build_exits_with_error(repo, tmp_path, recipe, expected_message):
    makefile = "all:\n\t" + recipe.replace("OUTSIDE", str(tmp_path))
    headers = {
        "1.in": "#define N 1",
        "2.in": "#define N 2",
        "g.cu": "#include <1.in>",
        "probe.cu": '#if __has_include("late.h")\n#endif',
    }
    report = repo.commit_change(
        FILES | headers | {"Makefile": makefile, "sassdiff.toml": BUILD_CONFIG}, {"README": ""}
    ).diff()
    assert report.exit_code == 2 and expected_message in report.units[0].error
    assert not (tmp_path / "k.o").exists()


COMPILE_OBJECTS = "nvcc -arch=sm_90 -c fast.cu; nvcc -arch=sm_90 -c exact.cu; nvcc -arch=sm_90 -c other.cu; "
SOURCES = {
    "fast.cu": make_kernel(1),
    "exact.cu": make_kernel(2),
    "other.cu": make_kernel(name="other"),
    "k.cu": make_kernel("N"),
    "k.hip": make_kernel("N"),
}


def diff_recipes(repo, recipe, base_value, head_value, files=None):
    """Compare two Makefiles, whose only recipe is `recipe` with `@` replaced by each value."""
    base, head = ({"Makefile": f"all:\n\tset -e; {recipe.replace('@', value)}"} for value in (base_value, head_value))
    return repo.commit_change(SOURCES | (files or {}) | base | {"sassdiff.toml": BUILD_CONFIG}, head).diff()


@pytest.mark.parametrize(
    ("recipe", "base_value", "head_value"),
    [
        ("g++ -shared @.o -o lib.so", "fast", "exact"),
        ("g++ -shared fast.o @ -o lib.so", "other.o", ""),
        ("ar rcs lib.a other.o @.o", "fast", "exact"),
        ("ar rcs libf.a fast.o; ar rcsT libe.a exact.o; g++ other.o -L . -l@ -o app", "f", "e"),
        ("ld -r @.o other.o -o all.o; nvcc all.o -o app; rm *.o", "fast", "exact"),
        ("ar rcs libo.a other.o; g++ -shared fast.o @ -o lib.so", "libo.a", ""),
        (
            "g++ -shared fast.o -o fast.so; g++ -shared exact.o -o exact.so; g++ -shared @.o other.o -o @.so",
            "fast",
            "exact",
        ),
        ("mkdir out; objcopy @.o out/copy.o; g++ -shared out/copy.o -o lib.so", "fast", "exact"),
        ("cp @.o kernel.o", "fast", "exact"),
    ],
)
def test_link_of_different_objects_is_change(repo, recipe, base_value, head_value):
    assert diff_recipes(repo, COMPILE_OBJECTS + recipe, base_value, head_value).exit_code == 1


@pytest.mark.parametrize(
    ("recipe", "base_value", "head_value"),
    [
        (COMPILE_OBJECTS + "nvcc -arch=sm_90 -DN=1 -c k.cu; g++ -shared @.o -o lib.so", "fast", "k"),
        (COMPILE_OBJECTS + "g++ -shared @ -o lib.so", "fast.o other.o", "other.o fast.o"),
        (COMPILE_OBJECTS + "g++ -shared fast.o -o lib@.so; g++ -shared other.o -o other@.so", "1", "2"),
        (COMPILE_OBJECTS + "ar rcs lib.a fast.o; g++ lib.a -o app; @", "true", "g++ lib.a -o tests"),
        ("nvcc --generate-nonsystem-dependencies -DN=@ k.cu -o k.d; nvcc -DN=1 -c k.cu", "1", "2"),
        ("nvcc -DN=1 -DUNUSED=@ -ptx k.cu; date +%N > version.h", "1", "2"),
        (
            "mkdir out; sed -i 's/+= N/+= N + @/;s/+ 2 + 2/+ 9/' k.cu; nvcc -arch=sm_90 -DN=1 -c k.cu; objdump -h k.o",
            "2",
            "1 + 1",
        ),
        ("nvcc -MD --generate-dependency-targets --dependency-output @.d -DN=1 -c k.cu", "a", "b"),
        ("echo '-DN=1 -DUNUSED=@ -c k.cu -o k.o' > k.rsp; nvcc --options-file k.rsp; rm k.rsp", "1", "2"),
        (
            "for n in a b; do echo '#define N 1' > n.h; nvcc -include n.h -DUNUSED=@ -c k.cu -o $$n.o; done; rm n.h",
            "1",
            "2",
        ),
        (
            "echo 'int main(){}' > g.c; gcc -fsanitize=address g.c -o g; ASAN_OPTIONS=detect_leaks=0 ./g; nvcc -DN=1 -DUNUSED=@ -c k.cu",
            "1",
            "2",
        ),
    ],
)
def test_build_edit_that_preserves_code_passes(repo, recipe, base_value, head_value):
    report = diff_recipes(repo, recipe, base_value, head_value)
    assert report.exit_code == 0, report.render("text")


@pytest.mark.parametrize(
    "recipe",
    [
        "nvcc -x cu -DN=@ -c k.hip",
        "NVCC_APPEND_FLAGS='-x cu' nvcc -DN=@ -c k.hip",
        "for n in @ 7; do echo -DN=$$n > o.txt; nvcc -optf o.txt -c k.cu -o $$n.o; done",
        "nvcc -DN=9 -ptx k.cu; sed -i 's/, 9;/, @;/' k.ptx",
        "nvcc -DN=9 -ptx k.cu; sed 's/, 9;/, @;/' k.ptx > module.txt",
        'env -i PATH="$$PATH" nvcc -arch=sm_90 -DN=@ -c k.cu -o k.bin',
        'env -i PATH="$$PATH" nvcc -arch=sm_80 -DN=@ -c k.cu; g++ -shared k.o -o lib.so; rm k.o',
        "nvcc -DN=9 -ptx k.cu; { echo '/* License */'; sed 's/, 9;/, @;/' k.ptx; } > module.ptx",
        "nvcc -DN=@ -ptx k.cu -o - | gzip > k.gz",
        "nvcc -arch=sm_90 -DN=@ -x cu -cubin -o k.cubin - < k.cu",
    ],
)
def test_device_code_is_found_by_contents(repo, recipe):
    report = diff_recipes(repo, f"nvcc -c other.cu; {recipe}", "2", "3")
    assert report.exit_code == 1 and get_kernel_statuses(report)["k"] != "identical", report.render("text")


@pytest.mark.parametrize(
    ("recipe", "expected_message"),
    [
        ("nvcc -DN=9 -ptx k.cu; sed 's/, 9;/, @;/' k.ptx | od > embedded.py", "generates embedded.py"),
        ("nvcc -dc other.cu; nvcc -dlink -Xnvlink --maxrregcount=@0 other.o -o linked.o", "to nvlink"),
    ],
)
def test_edit_of_opaque_step_does_not_pass(repo, recipe, expected_message):
    assert expected_message in diff_recipes(repo, recipe, "2", "3").errors[0]


def test_prebuilt_object_in_link_is_compared(repo, tmp_path):
    base, head = (
        compile_to(tmp_path / "k.o", make_kernel(value), "-c", "-arch=sm_90").read_bytes() for value in (1, 2)
    )
    makefile = "all:\n\tnvcc -c other.cu; g++ -shared other.o vendor.bin -o lib.so"
    repo.commit_change(
        {"Makefile": makefile, "other.cu": SOURCES["other.cu"], "vendor.bin": base}, {"vendor.bin": head}
    )
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}


def test_cicc_environment_variable_affects_unit(repo):
    report = diff_recipes(
        repo, "NV_NVVM_VERSION=@ nvcc -c divides.cu", "nvvm70", "nvvm-latest", {"divides.cu": DIVISION_KERNEL}
    )
    assert get_unit_statuses(report) == {"divides.cu": "compared"}


def test_committed_header_is_regenerated_on_every_run(repo):
    makefile = "k.o: k.cu n.h\n\tnvcc -include n.h -c k.cu\nn.h: generate.sh\n\tsh generate.sh > n.h"
    files = {
        "Makefile": makefile,
        "k.cu": make_kernel("N"),
        "n.h": "#define N 1\n",
        "generate.sh": "echo '#define N 1'",
    }
    repo.commit_change(files, {"generate.sh": "echo '#define N 2'"})
    assert [repo.diff().exit_code for _ in range(2)] == [1, 1]


LAUNCHER_SCRIPT = """shift
for argument; do shift; case $argument in -o|-c|*.o|*.cpp) set -- "$@" "$argument";; esac; done
exec nvcc -x cu -DV=1 "$@"
"""


@pytest.mark.parametrize("generator", ["Unix Makefiles", pytest.param("Ninja", marks=pytest.mark.external)])
def test_cmake_launcher_that_passes_cpp_to_nvcc_is_intercepted(repo, generator, monkeypatch):
    monkeypatch.setenv("CMAKE_GENERATOR", generator)
    cmake_lists = "cmake_minimum_required(VERSION 3.20)\nproject(p CXX)\nset(WITH CUDA)\nset_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ${CMAKE_SOURCE_DIR}/bin/launch)\nadd_library(k k.cpp)"
    write_script(repo.root / "bin/launch", LAUNCHER_SCRIPT)
    repo.commit({"CMakeLists.txt": cmake_lists, "k.cpp": make_kernel("V")})
    write_script(repo.root / "bin/launch", LAUNCHER_SCRIPT.replace("V=1", "V=2"))
    repo.commit()
    assert get_kernel_statuses(repo.diff()) == {"k": "changed"}


NVTX_KERNEL = make_kernel(before="#include <nvtx3/nvToolsExt.h>\n#include <cuda_profiler_api.h>")


class NoteCollector(sassdiff.Progress):
    def __init__(self):
        self.messages = []

    def note(self, message):
        self.messages.append(message)


def test_missing_component_is_installed_once(repo, cache):
    repo.commit_change({"k.cu": NVTX_KERNEL}, {"k.cu": NVTX_KERNEL.replace("+= 1", "+= 2")})
    for expected_install_count in (2, 0):
        progress = NoteCollector()
        report = sassdiff.diff("HEAD~1..HEAD", sassdiff.Options(cwd=repo.root, archs=["90"], lines="none"), progress)
        assert get_kernel_statuses(report) == {"k": "changed"}
        assert (
            sum(message.startswith("Installed") and "MB" in message for message in progress.messages)
            == expected_install_count
        )


def test_missing_component_error_names_install_command(repo, cache, tmp_path):
    repo.commit_change({"k.cu": NVTX_KERNEL}, {"k.cu": NVTX_KERNEL + "//"})
    offline_process = repo.run_cli("HEAD~1..HEAD", "-a", "90", env={"PIP_NO_INDEX": "1"})
    assert_error_exit(offline_process, "needs NVTX", "pip install 'cuda-toolkit[nvtx]==13.5.*'")
    error = repo.diff(toolkit=str(make_toolkit(tmp_path / "system"))).units[0].error
    assert "apt install cuda-nvtx-13-5" in error and "-I" not in error


def test_mismatched_wheel_versions_resolve_to_nvcc_release(tmp_path):
    names = ("nvidia_cuda_nvcc-13.4.92", "nvidia_cuda_runtime-13.0.96")
    write_files(tmp_path, {f"{name}.dist-info/METADATA": "" for name in names})
    assert discovery._resolve_wheel_version_mismatch(tmp_path / "nvidia/cu13") == "13.4"
    assert discovery._resolve_wheel_version_mismatch(TOOLKIT) == TOOLKIT


def test_files_excluded_by_target_option_are_not_reported_as_unread(repo):
    repo.commit_change(
        {"a.cu": make_kernel(), "b.cu": make_kernel(name="b")}, {"a.cu": make_kernel(2), "b.cu": make_kernel(2, "b")}
    )
    assert repo.diff(targets=["a.cu"]).unread_files == ()


def test_long_preset_list_is_not_truncated(repo):
    names = [f"a-preset-with-a-long-name-{index:02}" for index in range(40)]
    presets = json.dumps({"version": 3, "configurePresets": [{"name": name} for name in names]})
    cmake_lists = "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\noption(WITH_CUDA CUDA)"
    repo.commit_change({"CMakeLists.txt": cmake_lists, "CMakePresets.json": presets}, {"README": ""})
    process = repo.run_cli("HEAD~1..HEAD")
    assert all(name in process.stdout for name in names)
