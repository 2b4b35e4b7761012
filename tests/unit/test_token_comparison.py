"""Checks which differences in preprocessed source allow a compilation to be skipped."""

import pytest
from helpers import TOOLKIT

from sassdiff.builder.kinds.nvcc.token_comparison import are_token_equivalent
from sassdiff.runtime.cache import compute_file_digest

LOCATION_HEADER = "cccl/cuda/std/source_location"
ERROR_HEADER = "cccl/cuda/std/__exception/cuda_error.h"


def are_equivalent(base_text, head_text, get_digest=None):
    return are_token_equivalent(*(f'# 1 "a.h"\n{text}\n'.encode() for text in (base_text, head_text)), get_digest)


@pytest.mark.parametrize(
    ("base_text", "head_text"),
    [
        ("int *p=a+b;", "int* p =\n  a + b ;"),
        ("x=-1; f(T*>)", "x = -1; f( T * > )"),
        ("a;\nb;", 'a;\n# 40 "a.h"\nb;'),
        ('a;\n# 1 "b.h" 1\nb;\n# 3 "a.h" 2\nc;', 'a;\n\n# 1 "b.h" 1\nb;\n# 9 "a.h" 2\n  c;'),
        ('n = 1\'000; s = R"(a\n")";', 'n=1\'000;s=R"(a\n")";'),
    ],
)
def test_formatting_change_is_equivalent(base_text, head_text):
    assert are_equivalent(base_text, head_text)


@pytest.mark.parametrize(
    ("base_text", "head_text"),
    [
        ("a+++b", "a+ ++b"),
        ("a- -b", "a--b"),
        ("a& &b", "a&&b"),
        ("a> >b", "a>>b"),
        ("unsigned x", "unsignedx"),
        ("1e+5", "1e +5"),
        ('L"a"', 'L "a"'),
        ('"a"_x', '"a" _x'),
        ('"a b"', '"a  b"'),
        ('"\\" a"', '"\\"a"'),
        ('\'"\'; " a"', '\'"\'; "a"'),
        ("1'0; ' '", "1'0; ''"),
        ('R"(")  )"', 'R"x(") )x"'),
        ('R"(" a")"', 'R"("a")"'),
        ('R"(a\n\nb)"', 'R"(a\nb)"'),
        ('R"(\n# 1 "a.h"\n)"', 'R"(\n# 2 "a.h"\n)"'),
        ("#pragma unroll 2\n+1;", "#pragma unroll 2 +1\n;"),
        ("a;\nb;", 'a;\n# 2 "b.h"\nb;'),
        ("a;\nb;", 'a;\n# 2 "a.h" 3\nb;'),
    ],
)
def test_significant_whitespace_or_line_marker_is_not_equivalent(base_text, head_text):
    assert not are_equivalent(base_text, head_text)


def include_cccl(code):
    location = f'# 1 "{LOCATION_HEADER}"\nclass source_location {{ static int current(int = __builtin_LINE()); }};\n'
    return f'{location}# 1 "{ERROR_HEADER}"\nstruct cuda_error {{ cuda_error(source_location); }};\n# 2 "a.h"\n{code}'


@pytest.mark.parametrize(
    ("code", "is_skippable"),
    [
        ("int check_cuda_error();", True),
        ('# 1 "cccl/cub/util.cuh"\nvoid fail() { throw cuda_error(); }', True),
        ("int line = __builtin_LINE();", False),
        ("void f(int column = __builtin_COLUMN());", False),
        ("auto p = __builtin_source_location();", False),
        ("void host_only(source_location);", False),
        ("auto deduced = get_parameter(&__format_cuda_error);", False),
    ],
)
def test_unaudited_use_of_source_position_is_compiled(code, is_skippable):
    def get_digest(path):
        return compute_file_digest(TOOLKIT / "include" / path)

    assert are_equivalent(include_cccl(code), include_cccl(f"\n{code}"), get_digest) == is_skippable


def test_unaudited_version_of_cccl_is_compiled():
    assert not are_equivalent(include_cccl("a;"), include_cccl("\na;"), lambda path: "0" * 64)
