"""Tests the handling of corrupt files, of Windows encodings, and of invalid command-line options."""

import io
import json
import random
import resource
import struct
import subprocess
import zipfile

import pytest
from helpers import (
    STORED_DIRECTORY,
    assert_error_exit,
    compile_to,
    expect_error,
    make_kernel,
    run_cli,
    run_command,
    write_files,
)
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff
from sassdiff.binaries.containers import read_modules
from sassdiff.binaries.snapshot import read_snapshot
from sassdiff.model.units import Image
from sassdiff.normalizer.cubin import read_cubin
from sassdiff.normalizer.fingerprints import Fingerprinter
from sassdiff.runtime.cache import Cache

SAMPLE_NAMES = ["a.cubin", "b.cubin", "a.fatbin", "a.o", "a.a", "a.whl", "snapshot", "a.json"]
MUTATION_COUNT = 150
MEMORY_LIMIT_BYTES = 1 << 30
SOURCE = (
    "#include <cassert>\n__constant__ int c[2] = {1, 2};\n__device__ int g = 1, *p = &g;\n"
    + make_kernel("c[1] + *p")
    + "__global__ void a(int n) { assert(n); }"
)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    compile_to(directory / "a.cubin", SOURCE, "-cubin", "-arch=sm_120", "-rdc=true")
    compile_to(directory / "b.cubin", SOURCE, "-cubin", "-arch=sm_80")
    compile_to(directory / "a.fatbin", SOURCE, "-fatbin", "-arch=sm_90", "-Xfatbin=-compress-all")
    compile_to(directory / "a.o", SOURCE, "-c", "-arch=sm_90", "-compress-mode=speed", "-Xfatbin=-compress-all")
    run_command("ar", "rcs", "a.a", "a.o", cwd=directory)
    with zipfile.ZipFile(directory / "a.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(directory / "b.cubin", "b.cubin")
    write_files(
        directory,
        {
            "snapshot": (STORED_DIRECTORY / "snapshot-1.sassdiff").read_bytes(),
            "a.json": (STORED_DIRECTORY / "result-1.json").read_bytes(),
        },
    )
    return directory


def parse_file(path):
    if path.suffix == ".json":
        return sassdiff.load(path).render("markdown")
    if read_snapshot(path, Cache(path.parent / "cache")):
        return None
    for module in read_modules(path):
        for code in module.code_objects:
            if (data := code.read_contents()) and code.kind == "cubin":
                list(map(Fingerprinter(), read_cubin(data, Image("0" * 64)).entities))
    return None


def mutate_bytes(original, generator):
    """Return `original` with random bytes overwritten, with a bias towards its header and its trailing tables."""
    data = bytearray(original)
    for _ in range(generator.choice([1, 1, 4, 30])):
        any_offset = generator.randrange(len(data))
        header_offset = generator.randrange(100)
        trailer_offset = len(data) - 1 - generator.randrange(min(len(data), 3000))
        offset = generator.choice([any_offset, header_offset, trailer_offset])
        flipped_byte = data[offset] ^ (1 << generator.randrange(8))
        data[offset] = generator.choice([0, 255, 128, flipped_byte, generator.randrange(256)])
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_corrupt_file_is_parsed_or_rejected(samples, tmp_path, name):
    generator = random.Random(name)
    rejection_count = 0
    for index in range(MUTATION_COUNT):
        path = tmp_path / f"{index}{name}"
        path.write_bytes(mutate_bytes((samples / name).read_bytes(), generator))
        try:
            parse_file(path)
        except sassdiff.SassdiffError:
            rejection_count += 1
    assert rejection_count > 10


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_truncated_file_is_rejected(samples, tmp_path, name):
    contents = (samples / name).read_bytes()
    for size in [0, 3, 20, *random.Random(name).sample(range(21, len(contents) - 2), 25)]:
        write_files(tmp_path, {f"{size}{name}": contents[:size]})
        with expect_error(f"{size}{name}|truncated"):
            parse_file(tmp_path / f"{size}{name}")


def run_cli_with_memory_limit(*arguments):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))

    return run_cli(*arguments, timeout=30, preexec_fn=limit_memory)


def test_wheel_members_cannot_traverse_paths_or_exceed_size_limit(samples, tmp_path):
    with zipfile.ZipFile(tmp_path / "traversal.whl", "w") as wheel:
        for name in ("../../../escaped.cubin", f"{tmp_path}/escaped.cubin"):
            wheel.writestr(name, (samples / "b.cubin").read_bytes())
    assert run_cli_with_memory_limit("compare", samples / "a.whl", tmp_path / "traversal.whl").returncode == 1
    assert not list(tmp_path.parent.rglob("escaped.cubin"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr("big.so", b"\x7fELF\x02\x01")
        wheel.filelist[0].file_size = 1 << 40
    write_files(tmp_path, {"oversized.whl": buffer.getvalue()})
    assert_error_exit(
        run_cli_with_memory_limit("compare", samples / "a.whl", tmp_path / "oversized.whl"), "over the limit of 64 GiB"
    )


def test_fatbin_entry_over_size_limit_is_rejected(samples, tmp_path):
    data = bytearray((samples / "a.fatbin").read_bytes())
    struct.pack_into("<Q", data, 16 + 56, 1 << 40)
    write_files(tmp_path, {"oversized.fatbin": bytes(data)})
    assert_error_exit(
        run_cli_with_memory_limit("compare", samples / "a.fatbin", tmp_path / "oversized.fatbin"),
        "over the limit of 1 GiB",
    )


def test_oversized_or_deeply_nested_json_is_rejected(tmp_path):
    subprocess.run(["truncate", "--size=2G", tmp_path / "big.json"], check=True)
    assert_error_exit(run_cli_with_memory_limit("report", tmp_path / "big.json"), "over the limit of 1 GiB")
    write_files(tmp_path, {"deep.json": '{"schema": 1, "x": ' + "[" * 1_000_000})
    assert_error_exit(run_cli_with_memory_limit("report", tmp_path / "deep.json"), "not a complete sassdiff result")


def test_result_with_bom_and_crlf_is_loaded(tmp_path):
    text = json.dumps(json.loads((STORED_DIRECTORY / "result-1.json").read_text()), indent=2)
    write_files(tmp_path, {"a.json": "\ufeff" + text.replace("\n", "\r\n")})
    assert sassdiff.load(tmp_path / "a.json") == sassdiff.load(STORED_DIRECTORY / "result-1.json")


def test_source_and_config_with_bom_and_crlf_are_identical(repo):
    windows_source = b"\xef\xbb\xbf// caf\xe9\r\n" + make_kernel().replace("\n", "\r\n").encode()
    repo.commit_change(
        {"k.cu": make_kernel(), "sassdiff.toml": "archs = 90"},
        {"k.cu": windows_source, "sassdiff.toml": "\ufeffarchs = 90\r\n"},
    )
    assert [kernel.status for _, kernel in repo.diff(archs=[]).kernels()] == ["identical"]


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--arch=hopper", "like sm_90"),
        ("--arch=35", "Choose with --arch"),
        ("--allow=shedule", "Did you mean 'schedule'"),
        ("--shard=3/2", "I/N"),
        ("--format=markdwn", "'markdown'"),
        ("--output=r.pdf", "Cannot infer a format"),
        ("--jobs=0", "above zero"),
        ("--flags='", "Quote them"),
        ("--toolkit=/nowhere", "does not exist"),
        ("--strcit", "--strict"),
    ],
)
def test_invalid_option_exits_with_hint(repo, option, expected_message):
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    assert_error_exit(repo.run_cli("HEAD~1", option), expected_message)
