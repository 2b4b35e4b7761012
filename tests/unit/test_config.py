"""Tests the parsing, validation and discovery of the configuration, and the expansion of its variables."""

import re

import pytest
from helpers import expect_error, write_files

from sassdiff.model.arch import parse_archs
from sassdiff.model.config import (
    Budget,
    BuildSpec,
    CmakeSpec,
    CommandSpec,
    CompileCommandsSpec,
    Config,
    LaunchRule,
    NumbaSpec,
    NvccSpec,
    NvrtcSpec,
    ScriptSpec,
    TritonKernel,
    TritonSpec,
    find_config,
    load_working_config,
    read_config,
)
from sassdiff.model.variables import expand_variables


def parse_config(directory, text):
    write_files(directory, {"sassdiff.toml": text})
    return read_config(directory / "sassdiff.toml")


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setenv("DEFINED", "value")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.setenv("NESTED", "${DEFINED}")
    monkeypatch.delenv("UNDEFINED", raising=False)


def test_empty_config_fails_on_any_change_and_has_no_waivers(tmp_path):
    config = parse_config(tmp_path, "")
    assert config.fail_on == "change"
    assert (config.ignore, config.allow, config.budget, config.target) == ((), (), (), ())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("archs = 90", Config(archs=(90,))),
        ('archs = [80, 9.0, "sm_120"]', Config(archs=(80, 9.0, "sm_120"))),
        ('flags = "-O3 -DN=1"', Config(flags=("-O3 -DN=1",))),
        ("\ufeffarchs = 90\r\nstrict = true\r\n", Config(archs=(90,), strict=True)),
        ('[target]\nsources = "a.cu"', Config(target=(NvccSpec(sources=("a.cu",)),))),
        (
            '[[budget]]\nregisters = 2\ninstructions = "+2.5 %"',
            Config(budget=(Budget(registers=2, instructions="+2.5 %"),)),
        ),
        ("[[launch]]\nblock = 256", Config(launch=(LaunchRule(block=(256,)),))),
        ("[[launch]]\nblock = [32, 8, 4]", Config(launch=(LaunchRule(block=(32, 8, 4)),))),
    ],
)
def test_valid_config_is_parsed(tmp_path, text, expected):
    assert parse_config(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("", NvccSpec(sources=("**/*.cu",))),
        ('kind = "nvrtc"\nsources = "k.cu"', NvrtcSpec(sources=("k.cu",))),
        ('kind = "cmake"\nenv.CC = "gcc"', CmakeSpec(source_dir=".", env={"CC": "gcc"})),
        ('kind = "compile-commands"', CompileCommandsSpec(database="build/compile_commands.json")),
        ('kind = "build"\nrun = "make"', BuildSpec(run="make")),
        ('kind = "command"\nrun = "make"\nartifacts = "k.o"', CommandSpec(run="make", artifacts=("k.o",))),
        ('kind = "script"\nrun = "k.py"', ScriptSpec(run="k.py")),
        ('kind = "numba"\nmodule = "k"', NumbaSpec(module="k", fixed=False)),
        (
            'kind = "triton"\nmodule = "k"\nkernels = {name = "add", signature = {x = "*fp32"}, divisible_by_16 = "x"}',
            TritonSpec(
                module="k", kernels=(TritonKernel(name="add", signature={"x": "*fp32"}, divisible_by_16=("x",)),)
            ),
        ),
    ],
)
def test_kind_selects_target_schema(tmp_path, table, expected):
    assert parse_config(tmp_path, f"[[target]]\n{table}").target == (expected,)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("arch = [90]", "Did you mean 'archs'"),
        ('[[target]]\nsource = "a.cu"', "Did you mean 'sources'"),
        ('[[target]]\nkind = "CMake"', "Did you mean 'cmake'"),
        ('[[target]]\nkind = "command"', "missing required field `run`"),
        ('[[target]]\npreset = "gpu"', "unknown key 'preset'"),
        ("[[target]]\nstrict = true", "Move it above the first [[table]]"),
        ("[[budget]]\nregister = 1", "Did you mean 'registers'"),
        ('[[budget]]\nregisters = "many"', 'such as "5%"'),
        ("[[budget]]\nregisters = -1", "`budget[0].registers`"),
        ("[[launch]]\nblock = [32, 33]", "at most 1024 threads"),
        ("[[launch]]\nblock = [1, 1, 1, 1]", "`launch[0].block`"),
        ("block_size = 0", "`block_size`"),
        ("block_size = 1025", "`block_size`"),
        ('fail_on = "never"', "`fail_on`"),
        ('strict = "yes"', "Expected `bool`"),
        ("archs = [90", "not valid TOML"),
        (b"# caf\xe9", "Save it as UTF-8"),
        ("archs = 90".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_invalid_config_is_rejected_with_hint(tmp_path, text, expected_message):
    with expect_error(re.escape(expected_message)):
        parse_config(tmp_path, text)


def test_explicit_path_must_contain_config(tmp_path):
    with expect_error("missing.toml does not exist"):
        read_config(tmp_path / "missing.toml")
    write_files(tmp_path, {"pyproject.toml": "[tool.ruff]"})
    with expect_error(re.escape("has no [tool.sassdiff] table")):
        read_config(tmp_path / "pyproject.toml")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"root/sassdiff.toml": "archs = 80"}, Config(archs=(80,))),
        (
            {"root/sassdiff.toml": "archs = 80", "root/lib/pyproject.toml": "[tool.sassdiff]\narchs = 90"},
            Config(archs=(90,)),
        ),
        (
            {"root/sassdiff.toml": "archs = 80", "root/pyproject.toml": "[tool.sassdiff]\narchs = 90"},
            Config(archs=(80,)),
        ),
        ({"root/sassdiff.toml": "archs = 80", "root/lib/pyproject.toml": "# tool.sassdiff"}, Config(archs=(80,))),
        ({"root/pyproject.toml": "invalid ["}, None),
        ({"sassdiff.toml": "archs = 80"}, None),
    ],
    ids=["parent", "nearest", "sassdiff-toml-first", "comment", "unrelated-pyproject", "outside-root"],
)
def test_discovery_finds_nearest_config_inside_root(tmp_path, files, expected):
    write_files(tmp_path, files)
    assert find_config(tmp_path / "root/lib", tmp_path / "root") == expected


def test_working_config_is_relative_to_repository_root(tmp_path):
    write_files(tmp_path, {".git/HEAD": "", "lib/explicit.toml": "archs = 90"})
    assert load_working_config(tmp_path / "lib", None) == (Config(), tmp_path)
    write_files(tmp_path, {"sassdiff.toml": "archs = 80"})
    assert load_working_config(tmp_path / "lib", None) == (Config(archs=(80,)), tmp_path)
    assert load_working_config(tmp_path / "lib", "explicit.toml") == (Config(archs=(90,)), tmp_path)


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        ("90", ("sm_90",)),
        ("sm90", ("sm_90",)),
        ("SM_90a", ("sm_90a",)),
        ("9.0", ("sm_90",)),
        ("80;90", ("sm_80", "sm_90")),
        ("120, 8.6+PTX", ("sm_86", "sm_120")),
        ("compute_100f", ("sm_100f",)),
        ("75-real", ("sm_75",)),
        (12.0, ("sm_120",)),
        ("native", ()),
    ],
)
def test_architecture_notations_are_normalized(raw_value, expected):
    assert parse_archs([raw_value]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-I${DEFINED}/${DEFINED}", "-Ivalue/value"),
        ("${DEFINED:-default}", "value"),
        ("${UNDEFINED:-default}", "default"),
        ("${UNDEFINED:-}", ""),
        ("${EMPTY:-default}", "default"),
        ("${EMPTY}", ""),
        ("${NESTED}", "${DEFINED}"),
        ("$${UNDEFINED}", "${UNDEFINED}"),
        ("$DEFINED $(DEFINED) ${1}", "$DEFINED $(DEFINED) ${1}"),
    ],
)
def test_variable_reference_is_expanded(variables, text, expected):
    assert expand_variables(text, "sassdiff.toml") == expected


def test_undefined_variable_is_rejected(variables, tmp_path):
    with expect_error(re.escape("sassdiff.toml uses ${UNDEFINED}, which is not set")):
        parse_config(tmp_path, 'flags = ["${UNDEFINED}"]')


def test_variables_are_expanded_everywhere_except_shell_commands(variables, tmp_path):
    text = """strict = true
[[target]]
kind = "build"
run = "make ${UNDEFINED}"
flags = ["-I${DEFINED}"]
env.HOME = "${DEFINED}"
[[target]]
kind = "script"
run = "${DEFINED}.py"
"""
    build_spec = BuildSpec(run="make ${UNDEFINED}", flags=("-Ivalue",), env={"HOME": "value"})
    assert parse_config(tmp_path, text) == Config(strict=True, target=(build_spec, ScriptSpec(run="value.py")))
