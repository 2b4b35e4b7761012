"""Tests the comparison of binaries and snapshots."""

import json
import shutil
import zipfile

import pytest
from helpers import (
    STORED_DIRECTORY,
    assert_error_exit,
    compile_to,
    expect_error,
    get_kernel_statuses,
    make_kernel,
    run_cli,
    run_command,
)
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff
from sassdiff.runtime.cache import Cache

FILE_PATTERNS = [
    "*.cubin",
    "*.ptx",
    "speed.fatbin",
    "size.fatbin",
    "none.fatbin",
    "rdc.o",
    "object_*.o",
    "*.a",
    "k.so",
    "program",
    "*.whl",
]


def build_every_format(output_directory, increment):
    """Write one file for each of `FILE_PATTERNS` to `output_directory`. Only kernel `k` depends on `increment`."""
    source = make_kernel(increment) + make_kernel(name="same")
    compile_to(output_directory / "k.cubin", source, "-cubin", "-arch=sm_90")
    compile_to(output_directory / "k.ptx", source, "-ptx", "-arch=sm_90")
    for mode in ("speed", "size", "none"):
        flags = ["-fatbin", "-arch=sm_90", f"-compress-mode={mode}"]
        if mode != "none":
            flags.append("-Xfatbin=-compress-all")
        compile_to(output_directory / f"{mode}.fatbin", source, *flags)
    compile_to(output_directory / "rdc.o", source, "-dc", "-arch=sm_90")
    object_name = "object_with_long_name.o"  # A name of more than 15 characters needs the archive's name table.
    compile_to(output_directory / object_name, source + "int main() {}", "-c", "-arch=sm_90", "-Xcompiler=-fPIC")
    run_command("ar", "rcs", "k.a", object_name, cwd=output_directory)
    run_command("g++", "-shared", object_name, "-o", "k.so", cwd=output_directory)
    run_command("g++", object_name, "-Wl,--unresolved-symbols=ignore-all", "-o", "program", cwd=output_directory)
    (output_directory / "link.so").symlink_to("k.so")
    (output_directory / "notes.txt").write_text("No code here.")
    with zipfile.ZipFile(output_directory / f"k-{increment}.0-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(output_directory / "k.so", "package/k.so")
        wheel.writestr("package/__init__.py", "")
    return output_directory


@pytest.fixture(scope="module")
def base_directory(tmp_path_factory):
    return build_every_format(tmp_path_factory.mktemp("base"), 1)


@pytest.fixture(scope="module")
def head_directory(tmp_path_factory):
    return build_every_format(tmp_path_factory.mktemp("head"), 2)


@pytest.fixture(scope="module")
def multi_arch_fatbins(tmp_path_factory):
    """Two fatbins for sm_80 and sm_90, whose kernel differs on both architectures."""
    directory = tmp_path_factory.mktemp("fatbins")
    flags = ["-fatbin", "-arch=compute_80", "-code=sm_80,sm_90"]
    return [
        compile_to(directory / "base.fatbin", make_kernel(1) + make_kernel(name="same"), *flags),
        compile_to(directory / "head.fatbin", make_kernel("*x / x[1]") + make_kernel(name="same"), *flags),
    ]


def test_every_file_format_is_compared(base_directory, head_directory):
    for pattern in FILE_PATTERNS:
        (base_path,) = base_directory.glob(pattern)
        (head_path,) = head_directory.glob(pattern)
        report = sassdiff.compare(base_path, head_path, sassdiff.Options(lines="none"))
        assert get_kernel_statuses(report) == {"k": "changed", "same": "identical"}, pattern
        assert ("only PTX, which sassdiff assembled" in report.render("text")) == (pattern == "*.ptx")


def test_directories_are_compared_file_by_file(base_directory, head_directory):
    report = sassdiff.compare(base_directory, head_directory)
    assert [unit.status for unit in report.units] == ["compared"] * len(FILE_PATTERNS)


def test_cubin_is_identical_to_library_with_same_code(base_directory):
    assert sassdiff.compare(base_directory / "k.cubin", base_directory / "k.so").verdict == "identical"


def test_ptx_is_assembled_for_requested_architecture(base_directory, head_directory):
    report = sassdiff.compare(base_directory / "k.ptx", head_directory / "k.ptx", sassdiff.Options(archs=["120"]))
    assert [unit.arch for unit in report.units] == ["sm_120"]


def test_removed_architecture_fails_gate(multi_arch_fatbins, base_directory):
    report = sassdiff.compare(multi_arch_fatbins[0], base_directory / "k.cubin")
    assert (report.exit_code, report.units[0].status) == (1, "removed")


def test_invalid_input_is_rejected_with_hint(base_directory, head_directory, tmp_path):
    cubin = base_directory / "k.cubin"
    lto_object = compile_to(tmp_path / "lto.o", make_kernel(), "-dc", "-gencode=arch=compute_90,code=lto_90")
    assert_error_exit(run_cli("compare", cubin, base_directory / "notes.txt"), "not a cubin")
    for invalid_path, expected_message in (
        (lto_object, "nvcc -dlink"),
        (shutil.which("git"), "holds no device code"),
        (tmp_path / "absent", "does not exist"),
        (cubin, "Nothing to compare"),
    ):
        with expect_error(expected_message):
            sassdiff.compare(cubin, invalid_path)
    with expect_error("There is no code for sm_80"):
        sassdiff.compare(cubin, head_directory / "k.cubin", sassdiff.Options(archs=["80"]))


def test_unrequested_architecture_is_not_read(multi_arch_fatbins, monkeypatch):
    stored_blobs = []
    original_put_blob = Cache.put_blob

    def record_blob(cache, data):
        stored_blobs.append(data)
        return original_put_blob(cache, data)

    monkeypatch.setattr(Cache, "put_blob", record_blob)
    report = sassdiff.compare(*multi_arch_fatbins, sassdiff.Options(archs=["90"]))
    assert [unit.arch for unit in report.units] == ["sm_90"]
    assert report.verdict == "changed"
    assert len(stored_blobs) == 2
    with expect_error("only for: sm_80, sm_90"):
        sassdiff.compare(*multi_arch_fatbins, sassdiff.Options(archs=["120"]))


def test_same_named_kernels_in_different_objects_stay_distinct(tmp_path):
    def compile_object(name, increment):
        source = (
            f"static {make_kernel(increment).strip()}{make_kernel(name=name)}void launch_{name}() {{ k<<<1, 1>>>(0); }}"
        )
        return compile_to(tmp_path / str(increment) / f"{name}.o", source, "-c", "-arch=sm_90", "-Xcompiler=-fPIC")

    def link_library(name, *objects):
        run_command("g++", "-shared", *objects, "-o", tmp_path / name)
        return tmp_path / name

    first_object, second_object = compile_object("a", 3), compile_object("b", 5)
    base_library = link_library("base.so", first_object, second_object)
    relinked_library = link_library("relinked.so", second_object, first_object)
    assert sassdiff.compare(base_library, relinked_library).verdict == "identical"
    swapped_library = link_library("swapped.so", compile_object("a", 5), compile_object("b", 3))
    report = sassdiff.compare(base_library, swapped_library)
    assert [kernel.status for _, kernel in report.kernels() if kernel.name.startswith("k")] == ["changed", "changed"]


def test_missing_disassembler_falls_back_to_byte_comparison(base_directory, head_directory, monkeypatch):
    monkeypatch.setattr("sassdiff.commands.compare.find_disassemblers", lambda toolkits: [])
    report = sassdiff.compare(base_directory / "k.cubin", head_directory / "k.cubin")
    assert get_kernel_statuses(report) == {"k": "changed", "same": "identical"}
    assert report.units[0].kernels[0].head.instructions is None
    assert report.render("markdown").startswith("**Changed: 1 of 2 kernels")


def test_missing_demangler_does_not_change_verdict(base_directory, head_directory, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    cubins = base_directory / "k.cubin", head_directory / "k.cubin"
    assert get_kernel_statuses(sassdiff.compare(*cubins)) == {"_Z1kPi": "changed", "_Z4samePi": "identical"}
    with expect_error("need a demangler"):
        sassdiff.compare(*cubins, sassdiff.Options(ignore=["k"]))


def test_snapshot_is_readable_without_its_repository_and_cache(repo, tmp_path):
    asserting_kernel = "#include <cassert>\n__global__ void check(int n) { assert(n); }"
    repo.commit_change({"k.cu": make_kernel(1) + asserting_kernel}, {"k.cu": make_kernel(2) + asserting_kernel})
    # The cache paths differ in length, so a path that leaked into the message of the assertion would be detected.
    for name, revision, cache_name in (("base", "HEAD~1", "cache"), ("head", "HEAD", "cache-with-longer-path")):
        environment = {"SASSDIFF_CACHE_DIR": str(tmp_path / cache_name)}
        process = repo.run_cli("snapshot", revision, "-a", "90", "-o", tmp_path / name, env=environment)
        assert process.returncode == 0, process.stderr
    shutil.rmtree(repo.root)
    report = sassdiff.compare(tmp_path / "base", tmp_path / "head")
    assert get_kernel_statuses(report) == {"check": "identical", "k": "changed"}
    assert (tmp_path / "base").stat().st_size < 4000


def test_failed_snapshot_preserves_existing_file(repo):
    repo.commit({"k.cu": "broken", "baseline": "existing content"})
    assert_error_exit(repo.run_cli("snapshot", "HEAD", "-a", "90", "-o", "baseline"), "No snapshot was written")
    assert (repo.root / "baseline").read_text() == "existing content"


def assert_json_subset(expected, actual):
    """Assert that `actual` has every field of `expected`. A later release may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_json_subset(value, actual[key])
    elif isinstance(expected, list):
        for expected_item, actual_item in zip(expected, actual, strict=True):
            assert_json_subset(expected_item, actual_item)
    else:
        assert actual == expected


def test_snapshot_format_1_is_readable(head_directory):
    """Release 0.1.0 wrote snapshot-1.sassdiff. It must never be regenerated."""
    report = sassdiff.compare(STORED_DIRECTORY / "snapshot-1.sassdiff", head_directory / "k.cubin")
    # The code of `same` is equal, but ptxas 13.5 sets a different flag for hardware workarounds than 13.2 did.
    reasons = {kernel.name: kernel.reasons for _, kernel in report.kernels()}
    assert reasons == {"k(int*)": ("operands",), "same(int*)": ("resources",)}
    head_version = report.units[0].head.tools.removeprefix("CUDA ")
    assert report.render("text").split("\n\n")[2] == f"- The tools differ: nvcc 13.2.86 → CUDA {head_version}."


def test_result_schema_1_is_readable():
    """Release 0.1.0 wrote result-1.json. It must never be regenerated."""
    path = STORED_DIRECTORY / "result-1.json"
    report = sassdiff.load(path)
    assert_json_subset(json.loads(path.read_text()), json.loads(report.render("json")))
    assert report.render("text").startswith("Changed: 1 of 2 kernels")


def test_newer_format_is_rejected_with_upgrade_hint(base_directory, tmp_path):
    with zipfile.ZipFile(tmp_path / "future", "w") as archive:
        archive.writestr("sassdiff-snapshot.json", '{"format": 2}')
    (tmp_path / "future.json").write_text('{"schema": 2}')
    assert_error_exit(run_cli("compare", tmp_path / "future", base_directory / "k.cubin"), "Upgrade sassdiff")
    assert_error_exit(run_cli("report", tmp_path / "future.json"), "Upgrade sassdiff")


def test_parallel_comparison_matches_serial_comparison(tmp_path, monkeypatch, caplog):
    """There are more architectures than worker processes, so one process compares two of them."""
    flags = ["-fatbin", "-arch=compute_80", "-code=sm_80,sm_90,sm_120"]
    base_fatbin = compile_to(tmp_path / "base.fatbin", make_kernel(1), *flags)
    head_fatbin = compile_to(tmp_path / "head.fatbin", make_kernel("*x / x[1]"), *flags)
    with caplog.at_level("DEBUG", "sassdiff"):
        serial_report = sassdiff.compare(base_fatbin, head_fatbin, sassdiff.Options(no_cache=True))
        assert "Cache miss for comparing" in caplog.text
        caplog.clear()
        monkeypatch.setattr("sassdiff.pipeline.parallel_comparison._MIN_PARALLEL_BYTES", 1)
        parallel_report = sassdiff.compare(base_fatbin, head_fatbin, sassdiff.Options(no_cache=True, jobs=2))
    assert parallel_report == serial_report
    assert "run_process_pool" in caplog.text
    assert "Cache miss for comparing" not in caplog.text
