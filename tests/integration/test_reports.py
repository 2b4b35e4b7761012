"""Checks the content, size and escaping of every report format."""

import csv
import io
import json
import os
import pty
import re
import subprocess

import jsonschema
import pytest
from helpers import COMMAND, PROJECT_ROOT, make_kernel, run_cli, run_command
from markdown_it import MarkdownIt
from msgspec.structs import replace

import sassdiff
from sassdiff.model.result import Finding, Unit
from sassdiff.report.json_reader import generate_json_schema
from sassdiff.report.render import render_result

FORMATS = ("text", "markdown", "html", "json", "csv")


@pytest.mark.parametrize("format", FORMATS)
def test_format_escapes_terminal_sequences_and_workflow_commands(hostile, format):
    for text in (hostile.render(format), render_result(hostile, format, width=20)):
        assert not re.search("[\x1b\x9b\u202e]|##\\[|^\\s*::", text, re.MULTILINE)


def test_markdown_escapes_user_text(hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse(hostile.render("markdown"))
    inline = [child for token in tokens for child in token.children or []]
    assert not {token.type for token in tokens + inline} & {
        "html_block",
        "html_inline",
        "link_open",
        "image",
        "em_open",
    }
    assert {token.tag for token in tokens if token.type == "heading_open"} == {"h4"}
    assert not any(re.search(r"@\w|#\d|://", token.content) for token in inline if token.type == "text")
    assert sum(token.type == "table_open" for token in tokens) == 2 and tokens[-1].type == "fence"


def test_csv_escapes_formulas(hostile):
    rows = list(csv.DictReader(io.StringIO(hostile.render("csv"))))
    assert len(rows) == 3 and all(row[column].startswith("'=1+1") for row in rows for column in ("target", "evidence"))


def test_json_round_trip_preserves_report(hostile, tmp_path):
    (tmp_path / "r.json").write_text(hostile.render("json"))
    assert sassdiff.load(tmp_path / "r.json") == hostile
    assert run_cli("report", tmp_path / "r.json", "-f", "markdown").stdout == hostile.render("markdown")


def test_published_schema_is_current(stored):
    published = (PROJECT_ROOT / "docs/schema.json").read_text()
    assert published == generate_json_schema(), "docs/schema.json is stale. Run `make generated`."
    jsonschema.validate(json.loads(stored.render("json")), json.loads(published))


def test_dataframe_has_one_row_per_kernel(stored):
    frame = stored.to_frame()
    assert frame[["name", "arch", "status"]].values.tolist() == [
        ["k(int*)", "sm_90", "changed"],
        ["same(int*)", "sm_90", "identical"],
    ]
    assert frame["delta_instructions"][0] == 0 and frame["head_instructions"].isna()[1]


def test_markdown_is_truncated_to_size_limit(stored):
    long_text = "é" * 3000
    unit = stored.units[0]
    kernels = []
    for index in range(400):
        finding = Finding("data", 1, f"{index // 20}{long_text}", "changed", long_text)
        kernels.append(replace(unit.kernels[0], name=f"k{index}<{long_text}>()", findings=(finding,) * 9))
    failed_units = [
        Unit(target=f"{index}{long_text}", arch="sm_90", status="error", error=f"{index}\n" + f"{long_text}\n" * 50)
        for index in range(50)
    ]
    units = (replace(unit, kernels=tuple(kernels)), *failed_units)
    text = replace(stored, units=units, notes=(long_text,) * 50, command=long_text * 9).render("markdown")
    assert len(text.encode()) <= 65_000
    assert "Omitted:" in text
    assert text.count("```") % 2 == 0


def test_report_of_600_changed_kernels_is_short(many):
    text = many.render("markdown")
    assert text.startswith(
        "**Changed: 600 of 700 kernels on sm_80, sm_90 and sm_120; all are likely neutral.** All are `step<…, Checked>`. Their `LDG` became predicated"
    )
    assert len(text) < 6000 and "584 more" in text
    assert max(map(len, render_result(many, "text", width=70).splitlines())) <= 70


def test_demo_reproduces_reference_case(tmp_path):
    process = run_cli("demo", "--keep", tmp_path / "demo", "-o", tmp_path / "r.md", "-o", tmp_path / "r.json")
    assert process.returncode == 0
    assert "(exit 0)\n\nIdentical: 40 kernels on sm_89." in process.stdout
    assert "(exit 1)" in process.stdout
    text = (tmp_path / "r.md").read_text()
    expected_headline = "**Changed: 16 of 40 kernels on sm_89; all are likely neutral.** All are `partial<…, plus>`. Their `LDS` became predicated, and instruction counts change by -7 to +3."
    assert text.startswith(expected_headline)
    assert re.search(r"^@@ include/cub/warp/specializations/warp_scan_smem.cuh:\d+", text, re.MULTILINE)
    kernels = {
        kernel["name"]: kernel for kernel in json.loads((tmp_path / "r.json").read_text())["units"][0]["kernels"]
    }
    reference_kernel = kernels["void partial<int, 7, cuda::std::plus<void>>(int const*, int*, int)"]
    assert [
        (reference_kernel[side]["instructions"], reference_kernel[side]["predicated_loads"])
        for side in ("base", "head")
    ] == [(39, 0), (38, 3)]
    assert len(run_cli("main..int-lambda", "-f", "markdown", cwd=tmp_path / "demo").stdout.splitlines()) <= 7
    assert expected_headline in (PROJECT_ROOT / "README.md").read_text()


def test_source_lines_prefer_edited_lines_and_affect_only_hunks(repo):
    header = "__device__ int inner(int x) {{ return __popc(x); }}\n__device__ int outer(int x) {{\n  return inner(x) + {};\n}}"
    repo.commit_change(
        {"k.cu": make_kernel("outer(*x)", before='#include "f.h"'), "f.h": header.format(3)}, {"f.h": header.format(5)}
    )
    ((_, kernel_with_lines),) = repo.diff(lines="examples").kernels()
    ((_, kernel_without_lines),) = repo.diff(lines="none").kernels()
    assert kernel_with_lines.hunks[0].sources[-1] == "k.cu:2"
    assert replace(kernel_with_lines, hunks=()) == replace(kernel_without_lines, hunks=())
    repo.commit({"f.h": header.format("__brev(x)")})
    hunks = repo.diff(lines="all").units[0].kernels[0].hunks
    assert (hunks[0].sources, hunks[0].source_text) == (("f.h:3", "k.cu:2"), "return inner(x) + __brev(x);")


def test_show_prints_sass_diff_ptx_diff_and_listing(repo):
    repo.commit_change(
        {"k.cu": make_kernel(17) + make_kernel(name="same")}, {"k.cu": make_kernel(19) + make_kernel(name="same")}
    )
    sass = repo.run_cli("show", "HEAD~1", "-k", "k", "-a", "90").stdout
    ptx = repo.run_cli("show", "HEAD~1", "-k", "k", "--ptx", "-a", "90").stdout
    listing = repo.run_cli("show", "-k", "same", "-a", "90").stdout
    assert re.search(r"^  - .*0x11.*\n  \+ .*0x13", sass, re.MULTILINE) and "EXIT" in sass and "same" not in sass
    assert re.search(r"^  - +add.s32.*17;\n  \+ +add.s32.*19;", ptx, re.MULTILINE)
    assert "identical" in listing and "# k.cu:4" in listing and "/*" not in listing and "NOP" not in listing


@pytest.mark.parametrize("disable_color", [False, True])
def test_terminal_output_has_progress_bar_and_optional_color(repo, disable_color):
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2)})
    master_descriptor, terminal_descriptor = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "60"} | ({"NO_COLOR": "1"} if disable_color else {})
    child = subprocess.Popen(
        [*COMMAND, "HEAD~1", "-a", "90", "--no-cache"],
        cwd=repo.root,
        env=env,
        stdout=terminal_descriptor,
        stderr=terminal_descriptor,
    )
    os.close(terminal_descriptor)
    output = b""
    with pytest.raises(OSError):
        while True:
            output += os.read(master_descriptor, 65536)
    assert child.wait() == 1 and "━".encode() in output and b"Compiling [" not in output
    assert bool(re.search(rb"\x1b\[(1;)?3[1-6]m", output)) != disable_color


def test_hfma2_immediate_is_shown_as_integer(repo):
    source = "__global__ void k(int* x) {{ *x = {}; }}"
    text = repo.commit_change({"k.cu": source.format(2)}, {"k.cu": source.format(7)}).diff().render("text")
    assert re.search(r"\+ HFMA2.MMA R\d+, =0x7$", text, re.MULTILINE)


def test_target_grid_lists_only_changed_targets(repo):
    repo.commit_change(
        {f"{name}.cu": make_kernel(name=name) for name in "abcd"},
        {"a.cu": make_kernel(2, "a"), "b.cu": make_kernel(2, "b")},
    )
    grid = repo.diff(archs=["80", "90"]).render("text").partition("changed in")[2].partition("\n\n")[0]
    assert re.findall(r"\w\.cu|unaffected", grid) == ["a.cu", "b.cu"]


@pytest.mark.external
def test_unsupported_architecture_gets_disassembler_hint(tmp_path):
    nvcc = os.environ["SASSDIFF_TEST_CUDA_12"] + "/bin/nvcc"
    for increment in (1, 2):
        (tmp_path / "k.cu").write_text(make_kernel(increment))
        run_command(nvcc, "-cubin", "-arch=sm_70", "k.cu", "-o", f"{increment}.cubin", cwd=tmp_path)
    text = sassdiff.compare(tmp_path / "1.cubin", tmp_path / "2.cubin").render("text")
    assert "cuda-version=12.9 cuda-nvdisasm" in text and "?" not in text
