"""Checks the formatting of kernel names, renames, diff lines and tables."""

import pytest

from sassdiff.differ.rename_findings import build_rename_finding
from sassdiff.model.result import Row
from sassdiff.normalizer.demangle import build_demangler
from sassdiff.report.document import Table
from sassdiff.report.views.change_group import format_diff_lines
from sassdiff.report.views.short_names import compute_short_names
from sassdiff.report.writers.terminal import render_terminal

GEMM = "void cutlass::Kernel<cutlass::gemm::Gemm<cutlass::Mma<cutlass::Shape<128, 128, 32>, {}>::Base, {}>>(Params)"


@pytest.mark.parametrize(
    "arguments",
    [
        (("cutlass::RowMajor", "int"), ("cutlass::ColumnMajor", "int")),
        (("int", "sm80::Tag"), ("int", "sm90::Tag")),
        (("int", "(Mode)3"), ("int", "(Kind)3")),
    ],
)
def test_short_names_remain_distinct(arguments):
    names = [GEMM.format(*pair) for pair in arguments]
    first_name, second_name = compute_short_names(names).values()
    assert first_name != second_name and "#" not in first_name + second_name and len(first_name) < 80


@pytest.mark.parametrize(
    ("base_name", "head_name", "subject"),
    [
        (
            "void cub::V_200802::Reduce<int>(int*)",
            "void cub::detail::reduce::Reduce<int>(int*)",
            "V_200802::… → detail::reduce::…",
        ),
        (
            "void k<(nv::Mode_t)6, (nv::Format_t)1>(int)",
            "void k<(nv::Mode_t)5, (nv::Format_t)1>(int)",
            "(Mode_t)6 → (Mode_t)5",
        ),
        ("k(int*, int)", "k(int*, Size<2, 3>, int)", "+ Size<2, 3>"),
        ("void k<Policy<int, 128>>(int)", "void k<Policy<int, 256>>(int)", "128 → 256"),
        ("pkg.ops.old(float32[:])", "pkg.ops.new(float32[:])", "old → new"),
    ],
)
def test_rename_subject_has_complete_name_components(base_name, head_name, subject):
    assert build_rename_finding(base_name, head_name).subject == subject


def test_symbol_with_numeric_suffix_is_demangled():
    symbol = "_ZZN3cub6kernelEPiE7storage$290"
    assert build_demangler([symbol])(symbol) == "cub::kernel(int*)::storage"


@pytest.mark.parametrize("width", [None, 80, 30])
def test_table_fits_width_and_keeps_all_cells(width):
    cells = ["k" * 25 + " " + "m" * 25 + " " + "n" * 25, *(f"{n},000 → {n},111" for n in range(1, 6))]
    lines = render_terminal([Table(["kernel", *"abcde"], [[[cell] for cell in cells]])], width).splitlines()
    assert max(map(len, lines)) <= (width or 120) and all(any(cell in line for line in lines) for cell in cells[1:])


def test_short_names_keep_only_distinguishing_arguments():
    template = "void cub::detail::Scan<cub::policy_hub<{0}, {0}, unsigned int, cuda::std::plus<void>>::Policy1000, {0} const*, cub::TileState<{0}, true>, {0}, (Mode)3>({0}*)"
    expected_names = {
        template.format("int"): "Scan<…, int, …>",
        template.format("double"): "Scan<…, double, …>",
        "(anonymous namespace)::f(int)": "f(int)",
        "(anonymous namespace)::f(float)": "f(float)",
    }
    assert compute_short_names(list(expected_names)) == expected_names


def test_diff_line_marks_moved_instruction():
    rows = [Row("-", "STS [R0], R1", "", 0), Row("-", "BAR", "", 0)]
    assert list(format_diff_lines(rows, moved_indices={0})) == ["~ STS [R0], R1  (moved away)", "- BAR"]
