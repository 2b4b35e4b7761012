"""Tests the embedded PTX that later GPUs would run, and fatbin entries of other kinds."""

import pytest
from helpers import TOOLKIT, assert_error_exit, compile_to, make_kernel, run_cli, run_command
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff

SASS_AND_PTX = "-gencode=arch=compute_90,code=[sm_90,compute_90]"
SASS_ONLY = "-gencode=arch=compute_90,code=sm_90"
PTX_ONLY = "-gencode=arch=compute_90,code=compute_90"


def get_statuses_by_arch(report):
    return {unit.arch: kernel.status for unit, kernel in report.kernels()}


def compare_fatbins(directory, base_source, base_flags, head_source, head_flags):
    base_fatbin = compile_to(directory / "base/k.fatbin", base_source, "-fatbin", *base_flags.split())
    head_fatbin = compile_to(directory / "head/k.fatbin", head_source, "-fatbin", *head_flags.split())
    return sassdiff.compare(base_fatbin, head_fatbin)


def make_fallback_kernel(increment):
    """Return a kernel that uses `increment` only if it is not compiled for sm_90a."""
    macros = f"#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#define N 1\n#else\n#define N {increment}\n#endif"
    return make_kernel("N", before=macros)


def test_change_in_ptx_only_branch_is_detected(repo, tmp_path):
    expected_statuses = {"sm_90a": "identical", "compute_90": "changed"}
    base_source, head_source = make_fallback_kernel(2), make_fallback_kernel(3)
    repo.commit_change({"k.cu": base_source}, {"k.cu": head_source})
    assert get_statuses_by_arch(repo.diff(flags="-arch=sm_90a")) == expected_statuses
    report = compare_fatbins(tmp_path, base_source, "-arch=sm_90a", head_source, "-arch=sm_90a")
    assert get_statuses_by_arch(report) == expected_statuses


def test_ptx_change_that_affects_only_later_gpus_is_detected(repo):
    template = '__global__ void k(int* p) {{ asm volatile("ld.relaxed.{}.s32 %0, [%1];" : "=r"(p[1]) : "l"(p)); }}'
    repo.commit_change({"k.cu": template.format("gpu")}, {"k.cu": template.format("cluster")})
    assert get_statuses_by_arch(repo.diff(flags=SASS_AND_PTX)) == {"sm_90": "identical", "compute_90": "changed"}


@pytest.mark.parametrize(
    ("head_flags", "arch", "expected_status"), [(SASS_ONLY, "compute_90", "removed"), (PTX_ONLY, "sm_90", "changed")]
)
def test_removing_ptx_or_sass_fails_gate(repo, tmp_path, head_flags, arch, expected_status):
    repo.commit({"k.cu": make_kernel()})
    source_report = repo.diff(None, base_flags=SASS_AND_PTX, head_flags=head_flags)
    fatbin_report = compare_fatbins(tmp_path, make_kernel(), SASS_AND_PTX, make_kernel(), head_flags)
    for report in (source_report, fatbin_report):
        assert report.exit_code == 1
        assert get_statuses_by_arch(report)[arch] == expected_status


def test_removing_ptx_that_no_gpu_would_run_passes_gate(repo):
    repo.commit({"k.cu": make_kernel()})
    report = repo.diff(
        None,
        archs=[],
        flags=SASS_AND_PTX,
        base_flags="-gencode=arch=compute_80,code=[sm_80,compute_80]",
        head_flags="-gencode=arch=compute_80,code=[sm_80]",
    )
    assert report.exit_code == 0
    assert [unit.arch for unit in report.units] == ["sm_80", "sm_90", "compute_90"]


def test_embedded_ptxas_options_are_applied(tmp_path):
    report = compare_fatbins(tmp_path, make_kernel(), PTX_ONLY, make_kernel(), f"{PTX_ONLY} -Xptxas=-O0")
    assert report.exit_code == 1


def test_ptx_for_unsupported_architecture_is_rejected_only_if_it_differs(tmp_path):
    cubin = compile_to(tmp_path / "k.cubin", make_kernel(), "-cubin", "-arch=sm_90")

    def build_fatbin(name, increment):
        """Return a fatbin with PTX for sm_190. fatbinary rejects that number, so the entry header is patched."""
        ptx = compile_to(tmp_path / "k.ptx", make_kernel(increment), "-ptx", "-arch=sm_120")
        ptx.write_text(ptx.read_text().replace("sm_120", "sm_190"))
        fatbin = tmp_path / f"{name}.fatbin"
        images = [f"--image3=kind=elf,sm=90,file={cubin}", f"--image3=kind=ptx,sm=120,file={ptx}"]
        run_command(TOOLKIT / "bin/fatbinary", f"--create={fatbin}", *images)
        fatbin.write_bytes(fatbin.read_bytes().replace((120).to_bytes(12, "little"), (190).to_bytes(12, "little")))
        return fatbin

    base_fatbin = build_fatbin("base", 1)
    assert sassdiff.compare(base_fatbin, build_fatbin("same", 1)).exit_code == 0
    process = run_cli("compare", base_fatbin, build_fatbin("changed", 2))
    assert_error_exit(process, "cannot assemble its PTX for sm_190", "--toolkit")


@pytest.mark.parametrize("extra_flags", ["", "-rdc=true -Xptxas=-O2"])
def test_concatenated_entries_are_compared(tmp_path, extra_flags):
    gencodes = " ".join(f"-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]" for arch in (80, 90, 120))
    flags = f"{extra_flags} --concat {gencodes}"
    base_source, head_source = make_kernel("__CUDA_ARCH__ == 900 ? 1 : 7"), make_kernel("__CUDA_ARCH__ == 900 ? 2 : 7")
    report = compare_fatbins(tmp_path, base_source, flags, head_source, flags)
    assert get_statuses_by_arch(report) == {"sm_80": "identical", "sm_90": "changed", "sm_120": "identical"}


@pytest.mark.parametrize(
    ("gencode", "expected_arch"),
    [
        ("arch=compute_100f,code=sm_100", "sm_100f"),
        ("code=sm_90,arch=compute_90", "sm_90"),
        ("code=[sm_86],arch=compute_80", "sm_86"),
    ],
)
def test_gencode_syntax_variants_select_architecture(repo, gencode, expected_arch):
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    assert get_statuses_by_arch(repo.diff(archs=[], flags=f"-gencode {gencode}")) == {expected_arch: "changed"}


def test_reduced_alignment_is_detected_without_ptx(tmp_path):
    template = "__device__ __align__(16) char a[17]; __device__ {} char b[64];\n__global__ void k() {{ atomicAdd((unsigned long long*)b, a[1]); }}"
    base_cubin = compile_to(tmp_path / "base.cubin", template.format("__align__(16)"), "-cubin", "-arch=sm_90")
    head_cubin = compile_to(tmp_path / "head.cubin", template.format(""), "-cubin", "-arch=sm_90")
    assert sassdiff.compare(base_cubin, head_cubin).exit_code == 1


def test_removing_lto_ir_fails_gate(tmp_path):
    lto_flag = "-gencode=arch=compute_90,code=lto_90"
    base_object = compile_to(tmp_path / "base/k.o", make_kernel(), "-dc", SASS_ONLY, lto_flag)
    head_object = compile_to(tmp_path / "head/k.o", make_kernel(), "-dc", SASS_ONLY)
    assert sassdiff.compare(base_object, head_object).exit_code == 1
