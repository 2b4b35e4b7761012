"""Tests the reader of CMakePresets.json against the rules in the cmake-presets(7) manual."""

import json

import pytest
from helpers import expect_error, write_files

from sassdiff.builder.kinds.cmake.presets import Preset, hash_preset_settings, read_preset


def write_presets(path, configure_presets, build_presets=(), include=()):
    document = {"version": 7, "include": include, "configurePresets": configure_presets, "buildPresets": build_presets}
    write_files(path.parent, {path.name: json.dumps(document)})


def read_gpu_preset(directory, configure_presets, build_presets=()):
    write_presets(directory / "CMakePresets.json", configure_presets, build_presets)
    return read_preset(directory, "gpu", {"PATH": "/usr/bin"})


def make_build_preset(name, value, **fields):
    return {"name": name, "configurePreset": "gpu", "environment": {"BUILD": value}} | fields


def test_preset_overrides_parents_and_first_parent_overrides_second(tmp_path):
    presets = [
        {"name": "root", "environment": {"A": "root", "D": "root", "UNSET": "root"}},
        {"name": "first", "environment": {"A": "first", "B": "first"}},
        {"name": "second", "inherits": "root", "environment": {"B": "second", "C": "second"}},
        {"name": "gpu", "inherits": ["first", "second"], "environment": {"A": "gpu", "UNSET": None}},
    ]
    assert read_gpu_preset(tmp_path, presets) == Preset({"A": "gpu", "B": "first", "C": "second", "D": "root"}, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$env{PATH}", "/opt/bin:/usr/bin"),
        ("$penv{PATH}", "/usr/bin"),
        ("$env{UNDEFINED}", ""),
        ("${presetName} ${generator}", "gpu Ninja"),
        ("${sourceDirName}${dollar}", "project$"),
    ],
)
def test_macros_are_expanded(tmp_path, text, expected):
    environment = {"VALUE": text, "PATH": "/opt/bin${pathListSep}$penv{PATH}"}
    preset = read_gpu_preset(tmp_path / "project", [{"name": "gpu", "generator": "Ninja", "environment": environment}])
    assert preset.environment["VALUE"] == expected


@pytest.mark.parametrize(
    ("cache_variables", "expected_path"),
    [
        ({}, "environment/nvcc"),
        ({"CMAKE_CUDA_COMPILER": "${sourceDir}/cache/nvcc"}, "cache/nvcc"),
        ({"CMAKE_CUDA_COMPILER": {"type": "FILEPATH", "value": "${sourceDir}/typed/nvcc"}}, "typed/nvcc"),
    ],
)
def test_compiler_cache_variable_overrides_cudacxx(tmp_path, cache_variables, expected_path):
    preset = {
        "name": "gpu",
        "cacheVariables": cache_variables,
        "environment": {"CUDACXX": "${sourceDir}/environment/nvcc"},
    }
    assert read_gpu_preset(tmp_path, [preset]).compiler == str(tmp_path / expected_path)


@pytest.mark.parametrize(
    ("build_presets", "expected"),
    [
        ([make_build_preset("a", "1")], {"CONFIGURE": "1", "BUILD": "1"}),
        ([make_build_preset("a", "1"), make_build_preset("b", "1")], {"CONFIGURE": "1", "BUILD": "1"}),
        ([make_build_preset("a", "1"), make_build_preset("gpu", "2")], {"CONFIGURE": "1", "BUILD": "2"}),
        ([make_build_preset("a", "1", inheritConfigureEnvironment=False)], {"BUILD": "1"}),
        ([make_build_preset("a", "1", hidden=True)], {"CONFIGURE": "1"}),
        ([make_build_preset("a", "1", hidden=True), {"name": "b", "inherits": "a"}], {"CONFIGURE": "1", "BUILD": "1"}),
        ([make_build_preset("a", "1", configurePreset="cpu")], {"CONFIGURE": "1"}),
    ],
    ids=["single", "equal", "same-name", "not-inherited", "hidden", "hidden-parent", "unrelated"],
)
def test_build_preset_extends_environment(tmp_path, build_presets, expected):
    configure_presets = [{"name": "gpu", "environment": {"CONFIGURE": "1"}}, {"name": "cpu"}]
    assert read_gpu_preset(tmp_path, configure_presets, build_presets).environment == expected


def test_conflicting_build_presets_are_rejected(tmp_path):
    with expect_error(r"\(a, b\) set different environments"):
        read_gpu_preset(tmp_path, [{"name": "gpu"}], [make_build_preset("a", "1"), make_build_preset("b", "2")])


def test_user_presets_and_nested_includes_are_read(tmp_path):
    write_presets(tmp_path / "CMakeUserPresets.json", [{"name": "gpu", "inherits": "base"}])
    write_presets(tmp_path / "CMakePresets.json", [], include=["$penv{PRESETS}/outer.json"])
    write_presets(tmp_path / "cmake/outer.json", [], include=["inner.json"])
    write_presets(tmp_path / "cmake/inner.json", [{"name": "base", "environment": {"N": "1"}}])
    assert read_preset(tmp_path, "gpu", {"PRESETS": "cmake"}).environment == {"N": "1"}


@pytest.mark.parametrize(
    ("fields", "affects_digest"),
    [
        ({"cacheVariables": {"CMAKE_CUDA_FLAGS": "-G"}}, True),
        ({"environment": {"NVCC_APPEND_FLAGS": "-G"}}, True),
        ({"inherits": "base"}, True),
        ({"toolchainFile": "gpu.cmake"}, True),
        ({"displayName": "GPU", "binaryDir": "out"}, False),
    ],
)
def test_digest_covers_only_build_settings(tmp_path, fields, affects_digest):
    write_presets(tmp_path / "base/CMakePresets.json", [{"name": "base"}, {"name": "gpu"}])
    write_presets(tmp_path / "head/CMakePresets.json", [{"name": "base"}, {"name": "gpu"} | fields])
    assert (hash_preset_settings(tmp_path / "base") != hash_preset_settings(tmp_path / "head")) == affects_digest


@pytest.mark.parametrize(
    "fields",
    [
        {"toolchainFile": "gpu.cmake"},
        {"cacheVariables": {"CMAKE_TOOLCHAIN_FILE": "${sourceDir}/gpu.cmake"}},
        {"cacheVariables": {"CMAKE_TOOLCHAIN_FILE": {"type": "FILEPATH", "value": "${sourceDir}/gpu.cmake"}}},
    ],
    ids=["field", "cache-variable", "typed-cache-variable"],
)
def test_digest_covers_toolchain_file_contents(tmp_path, fields):
    write_presets(tmp_path / "CMakePresets.json", [{"name": "gpu"} | fields])
    write_files(tmp_path, {"gpu.cmake": ""})
    base_digest = hash_preset_settings(tmp_path)
    write_files(tmp_path, {"gpu.cmake": "set(CMAKE_CUDA_FLAGS_INIT -G)"})
    assert hash_preset_settings(tmp_path) != base_digest
