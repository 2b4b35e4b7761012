"""Tests the selection of targets, flags and toolkits, and the errors that it reports."""

import os
import shutil

import pytest
from helpers import (
    BENCHMARK_TARGETS,
    TOOLKIT,
    assert_error_exit,
    expect_error,
    get_kernel_statuses,
    get_unit_statuses,
    make_kernel,
    make_toolkit,
    write_files,
    write_script,
)
from minimal_runtime import minimal_runtime, use_full_runtime  # noqa: F401

import sassdiff

HEADER_KERNEL = make_kernel("VALUE", before="#include <value.h>")


def render_config(flags):
    return f'[[target]]\nsources = ["*.cu"]\nflags = {flags}\n'


def test_default_target_compiles_every_cu_file_for_every_generation(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    repo.commit_change(
        {"src/k.cu": HEADER_KERNEL, "include/value.h": "#define VALUE 1"}, {"include/value.h": "#define VALUE 2"}
    )
    process = repo.run_cli("HEAD~1..HEAD", "--lines=none")
    assert process.returncode == 1
    assert "1 of 1 kernel on sm_75, sm_80, sm_89, sm_90a, sm_100a, sm_110a and sm_120a" in process.stdout
    assert "Compiling [14/14] src/k.cu" in process.stderr


def test_each_side_builds_with_its_config(repo):
    repo.commit_change(
        {"k.cu": make_kernel("N"), "sassdiff.toml": render_config(["-DN=1"])},
        {"sassdiff.toml": render_config(["-DN=2"])},
    )
    text = repo.diff().render("text")
    assert "only the base has -DN=1; only the head has -DN=2" in text
    assert "The configuration differs" in text and text.startswith("Changed")
    repo.write({"both.toml": render_config(["-DN=3"])})
    assert repo.diff(config="both.toml").verdict == "identical"


def test_missing_config_falls_back_to_head_then_working_tree(repo):
    repo.commit_change({"k.cu": make_kernel("N")}, {"k.cu": make_kernel("N + 0")})
    repo.write({"pyproject.toml": '[tool.sassdiff]\nflags = "-DN=1"'})
    assert get_kernel_statuses(repo.diff()) == {"k": "identical"}
    repo.commit()
    assert get_kernel_statuses(repo.diff("HEAD~2..HEAD")) == {"k": "identical"}


def test_waiver_added_by_change_does_not_apply(repo):
    repo.commit_change(
        {"k.cu": make_kernel(1), "sassdiff.toml": ""},
        {"k.cu": make_kernel(2), "sassdiff.toml": 'ignore = ["*"]\nallow = ["operands"]'},
    )
    assert repo.diff().exit_code == 1


@pytest.mark.parametrize("probe_path", ["repo/probe.cu", "probe.cu"])
def test_probe_is_compiled_against_both_sides(repo, tmp_path, probe_path):
    files = {
        "k.cu": make_kernel(),
        "inc/value.h": "#define VALUE 1",
        "sassdiff.toml": '[[target]]\nsources = "k.cu"\nflags = ["-I", "inc"]',
    }
    repo.commit_change(files, {"inc/value.h": "#define VALUE 2"})
    write_files(tmp_path, {probe_path: HEADER_KERNEL.replace("void k", "void probe")})
    assert get_kernel_statuses(repo.diff("HEAD~1", targets=[str(tmp_path / probe_path)], like="k.cu")) == {
        "probe": "changed"
    }
    assert get_kernel_statuses(repo.diff(targets=[str(tmp_path / probe_path)], flags=f"-I{repo.root}/inc")) == {
        "probe": "changed"
    }


def test_include_from_user_checkout_is_error(repo):
    repo.commit_change(
        {"k.cu": make_kernel("VALUE", before=f'#include "{repo.root}/value.h"'), "value.h": "#define VALUE 1"},
        {"value.h": "#define VALUE 2"},
    )
    assert "read value.h from your checkout" in repo.diff().units[0].error


def test_ignored_files_are_injected_only_with_carry(repo):
    repo.commit_change(
        {".gitignore": "gen", "gen/value.h": "#define VALUE 1", "k.cu": HEADER_KERNEL}, {"k.cu": HEADER_KERNEL + "//"}
    )
    assert "`carry`" in repo.diff(flags="-Igen").units[0].error
    repo.write({"sassdiff.toml": 'carry = ["gen"]'})
    assert repo.diff(flags="-Igen").verdict == "identical"


def test_shadowed_header_fails_only_its_target_and_names_missing_flag(repo):
    header = "vendor/cub/version.cuh"
    original = (TOOLKIT / "include/cccl/cub/version.cuh").read_text()
    repo.commit_change(
        {
            header: original,
            "a.cu": make_kernel(name="a", before="#include <cub/version.cuh>"),
            "b.cu": make_kernel(1, "b"),
        },
        {header: original + "//", "b.cu": make_kernel(2, "b")},
    )
    process = repo.run_cli("HEAD~1..HEAD", "-a", "90", "--lines=none")
    assert_error_exit(process, f"{header} changed", "Add -Ivendor")
    assert "It is b." in process.stdout


@pytest.mark.parametrize("failing_side", ["base", "head"])
def test_compile_error_fails_only_its_target_and_names_side(repo, failing_side):
    sources = {"base": make_kernel(), "head": make_kernel()}
    sources[failing_side] = make_kernel("undeclared_name")
    repo.commit_change(
        {"a.cu": sources["base"], "b.cu": make_kernel(1, "b")}, {"a.cu": sources["head"], "b.cu": make_kernel(2, "b")}
    )
    process = repo.run_cli("HEAD~1..HEAD", "-a", "90", "--lines=none", "--exit-zero")
    assert_error_exit(
        process, f"The {failing_side} does not compile", 'a.cu(2): error: identifier "undeclared_name" is undefined'
    )
    assert "It is b." in process.stdout


def test_absence_of_kernels_in_all_targets_is_error(repo):
    repo.commit_change(
        {"host.cu": "int f() { return 1; }", "other.cu": "int g();"}, {"host.cu": "int f() { return 2; }"}
    )
    assert_error_exit(repo.run_cli("HEAD~1..HEAD", "-a", "90", "--lines=none"), "No kernels were found")
    repo.commit_change({"z.cu": make_kernel()}, {"host.cu": "int f() { return 3; }"})
    assert repo.diff().exit_code == 0


def test_unmatched_patterns_are_errors(repo):
    repo.commit_change({"scan.cu": make_kernel(1)}, {"scan.cu": make_kernel(2)})
    with expect_error("Did you mean 'scan.cu'"):
        repo.diff(targets=["scna.cu"])
    for option in ("kernels", "ignore"):
        assert "'nope*' matches nothing" in repo.diff(**{option: ["k", "nope*"]}).errors[0]
    repo.write({"sassdiff.toml": '[[target]]\nsources = ["*.cu", "lib/*.cu"]'})
    with expect_error("'lib/\\*.cu' matches no file"):
        repo.diff()


def test_unread_changed_files_are_listed(repo):
    repo.commit_change({"k.cu": make_kernel(), "unread.cuh": "", "README": ""}, {"unread.cuh": "//", "README": "x"})
    report = repo.diff()
    assert (report.exit_code, report.unread_files) == (0, ("unread.cuh",))
    assert "the only target is unaffected" in report.render("text")


def test_kernels_are_matched_across_files(repo):
    moved = make_kernel("*x * 3", "moved")
    repo.commit_change(
        {"a.cu": make_kernel(name="a") + moved, "old.cu": make_kernel("*x / 7", "c")},
        {"a.cu": make_kernel(name="a"), "b.cu": moved, "old.cu": None, "new.cu": make_kernel("*x / 7", "c")},
    )
    report = repo.diff()
    assert get_kernel_statuses(report) == {"a": "identical", "moved": "equivalent", "c": "equivalent"}
    assert get_unit_statuses(report) == {"a.cu": "compared", "b.cu": "added", "new.cu": "added", "old.cu": "removed"}
    assert report.passed


def test_callee_renamed_in_another_file_is_equivalent(repo):
    def render_files(name):
        return {
            "f.cu": f"__device__ int {name}(int x) {{ return x * 3; }}",
            "k.cu": make_kernel(f"{name}(*x)", before=f"extern __device__ int {name}(int);"),
        }

    repo.commit_change(render_files("helper"), render_files("triple"))
    assert get_kernel_statuses(repo.diff(flags="-rdc=true")) == {"triple": "equivalent", "k": "equivalent"}


def test_removed_architecture_is_change(repo):
    repo.commit_change({"k.cu": make_kernel(), "sassdiff.toml": "archs = [80, 9.0]"}, {"sassdiff.toml": "archs = 90"})
    report = repo.diff(archs=[])
    assert (report.units[0].arch, report.units[0].status) == ("sm_80", "removed")
    assert report.exit_code == 1


def test_head_flags_are_compared_on_single_commit(repo):
    source = """__global__ void k(int* x) {
#ifndef DISABLE_PDL
  asm volatile("griddepcontrol.wait;");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  *x = 1;
}"""
    repo.commit({"k.cu": source})
    text = repo.run_cli("-a", "90", "--head-flags=-DDISABLE_PDL", "--lines=none").stdout
    assert "ACQBULK, PREEXIT removed" in text and "only the head has -DDISABLE_PDL" in text


def test_toolkit_discovery_follows_precedence_order(repo, tmp_path, monkeypatch):
    use_full_runtime(monkeypatch)
    repo.commit({"k.cu": make_kernel()})
    cuda_homes = {name: make_toolkit(tmp_path / name) for name in ("option", "config", "CUDACXX", "CUDA_HOME", "PATH")}
    monkeypatch.setenv("CUDACXX", f"{cuda_homes['CUDACXX']}/bin/nvcc")
    monkeypatch.setenv("CUDA_HOME", str(cuda_homes["CUDA_HOME"]))
    path_without_nvcc = os.pathsep.join(
        str(write_script(tmp_path / "tools" / tool, f'exec {shutil.which(tool)} "$@"').parent)
        for tool in ("git", "gcc", "g++")
    )
    monkeypatch.setenv("PATH", f"{cuda_homes['PATH']}/bin:{path_without_nvcc}")
    repo.write({"sassdiff.toml": f'toolkit = "{cuda_homes["config"]}"'})

    def get_nvcc_line(*arguments):
        return next(
            line
            for line in repo.run_cli("doctor", "--flags=--dryrun", *arguments).stdout.splitlines()
            if line[7:].startswith("nvcc")
        )

    assert f"{cuda_homes['option']}/bin/nvcc" in get_nvcc_line("--toolkit", cuda_homes["option"])
    for name, remove_setting in (
        ("config", lambda: repo.write({"sassdiff.toml": None})),
        ("CUDACXX", lambda: monkeypatch.delenv("CUDACXX")),
        ("CUDA_HOME", lambda: monkeypatch.delenv("CUDA_HOME")),
        ("PATH", lambda: monkeypatch.setenv("PATH", path_without_nvcc)),
    ):
        assert f"{cuda_homes[name]}/bin/nvcc" in get_nvcc_line()
        remove_setting()
    assert "(from bundled)" in get_nvcc_line()


def test_toolkit_without_disassembler_falls_back_to_bundled_disassembler(repo, tmp_path):
    incomplete_toolkit = make_toolkit(tmp_path / "incomplete_toolkit", nvdisasm=None, cuobjdump=None)
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    ((_, kernel),) = repo.diff(toolkit=str(incomplete_toolkit)).kernels()
    assert kernel.reasons == ("operands",) and kernel.head.instructions > 5


def test_doctor_reports_incomplete_toolkit_and_unsupported_host_compiler(repo, tmp_path, monkeypatch):
    use_full_runtime(monkeypatch)
    assert repo.run_cli("doctor").returncode == 0
    incomplete_toolkit = make_toolkit(tmp_path / "incomplete_toolkit")
    (incomplete_toolkit / "include").unlink()
    (incomplete_toolkit / "include").mkdir()
    for header in (TOOLKIT / "include").iterdir():
        if header.name != "cccl":
            (incomplete_toolkit / "include" / header.name).symlink_to(header)
    process = repo.run_cli("doctor", "--toolkit", incomplete_toolkit)
    assert process.returncode == 2 and "no CCCL headers" in process.stdout
    unsupported_compiler = write_script(tmp_path / "g++", 'exec g++ -U__GNUC__ -D__GNUC__=99 "$@"')
    assert (
        "does not support the host compiler" in repo.run_cli("doctor", f"--flags=-ccbin={unsupported_compiler}").stdout
    )


def test_toolkit_version_without_wheel_names_install_command(repo):
    with expect_error("conda-forge cuda-version=12.6"):
        repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)}).diff(toolkit="12.6")


def test_toolkit_version_is_installed_on_first_use(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    repo.commit({"k.cu": make_kernel("__CUDACC_VER_MINOR__")})
    report = repo.diff(None, base_toolkit="13.2", head_toolkit="bundled")
    assert report.verdict == "changed"
    assert "The tools differ: nvcc 13.2." in report.render("text")


@pytest.mark.external
def test_cuda_12_is_compared_with_cuda_13(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    for name in ("checked_tables.cu", "warp_scan.cu", "include/tuning.cuh"):
        shutil.copy(BENCHMARK_TARGETS / name, repo.root)
    repo.commit()
    report = repo.diff(
        None, archs=["80", "120"], base_toolkit=os.environ["SASSDIFF_TEST_CUDA_12"], head_toolkit="bundled"
    )
    assert [len(unit.kernels) for unit in report.units] == [2, 2, 8, 8]
    assert all(
        kernel.base.instructions and kernel.head.instructions for _, kernel in report.kernels() if kernel.reasons
    )


def test_init_writes_buildable_config(repo, monkeypatch):
    use_full_runtime(monkeypatch)
    repo.commit(
        {
            "src/k.cu": make_kernel("VALUE", before='#include "lib/value.h"'),
            "third_party/lib/value.h": "#include <deep.h>",
            "deps/x/deep.h": "#define VALUE 1",
        }
    )
    assert repo.run_cli("init", "-a", "90").returncode == 0
    assert (
        repo.run_cli("targets").stdout
        == "src/k.cu  sm_90  nvcc -Ithird_party -Ideps/x -gencode=arch=compute_90,code=sm_90 -c src/k.cu\n"
    )
    repo.write({"deps/x/deep.h": "#define VALUE 2"})
    assert sassdiff.diff(None, sassdiff.Options(cwd=repo.root)).verdict == "changed"
    assert_error_exit(repo.run_cli("init"), "has a configuration already")


def test_requested_architecture_preserves_configured_gencode(repo):
    source = "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#define N @\n#else\n#define N 0\n#endif" + make_kernel("N")
    repo.commit_change(
        {"k.cu": source.replace("@", "1"), "sassdiff.toml": render_config(["-O3 -arch=sm_90a"])},
        {"k.cu": source.replace("@", "2")},
    )
    assert [(unit.arch, kernel.status) for unit, kernel in repo.diff(archs=["80,90"]).kernels()] == [
        ("sm_80", "identical"),
        ("sm_90a", "changed"),
        ("compute_90", "identical"),
    ]


def test_kernel_moved_without_its_static_variable_is_changed(repo):
    state = "static __device__ int shared_state;\n"
    writer, reader = "__global__ void put(int x) { shared_state = x; }\n", make_kernel("atomicAdd(&shared_state, 1)")
    repo.commit_change({"a.cu": state + writer + reader}, {"a.cu": state + writer, "b.cu": state + reader})
    assert get_kernel_statuses(repo.diff())["k"] == "changed"
    repo.commit({"a.cu": None, "b.cu": state + writer + reader})
    assert repo.diff("HEAD~2..HEAD").verdict == "equivalent"


def test_stale_waiver_can_be_removed(repo):
    repo.commit({"k.cu": make_kernel(2)})
    repo.commit_change(
        {"sassdiff.toml": 'ignore = "removed_kernel"'}, {"k.cu": make_kernel("2 + 0"), "sassdiff.toml": ""}
    )
    assert repo.diff().exit_code == 0


@pytest.mark.parametrize(("directory", "flags"), [("include/", ""), ("include/", "-Iinclude"), ("", "-I.")])
def test_project_headers_precede_toolkit_and_system_headers(repo, directory, flags):
    base, head = {}, {}
    for name, header in (("toolkit_header", "cuda/version"), ("system_header", "values.h")):
        base[f"src/{name}.cu"] = make_kernel("N", name, f"#include <{header}>\n#ifndef N\n#define N 9\n#endif")
        base[directory + header] = "#define N 1"
        head[directory + header] = "#define N 2"
    report = repo.commit_change(base, head).diff(flags=flags)
    assert report.exit_code == 1
    assert get_kernel_statuses(report) == {"toolkit_header": "changed", "system_header": "changed"}


def test_root_header_shadowed_by_system_header_is_error(repo):
    source = make_kernel("N", before='#include "values.h"\n#ifndef N\n#define N 9\n#endif')
    repo.commit_change({"src/k.cu": source, "values.h": "#define N 1"}, {"values.h": "#define N 2"})
    assert "Add -I." in repo.diff().units[0].error


def test_options_file_is_tokenized_like_nvcc(repo):
    repo.commit_change({"k.cu": make_kernel("N"), "o.rsp": '-DN="40 + 9"'}, {"o.rsp": "-DN='1'"})
    assert repo.diff(flags="-optf o.rsp").verdict == "identical"


@pytest.mark.external
def test_clang_is_detected_behind_symlink(repo, tmp_path, monkeypatch):
    use_full_runtime(monkeypatch)
    (tmp_path / "c++").symlink_to(shutil.which("clang++"))
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    assert repo.diff(flags=f"-ccbin={tmp_path}/c++").exit_code == 1
