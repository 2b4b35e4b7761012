import pytest

from sassdiff.builder.arguments import FORCED_INCLUDE, INCLUDE_DIRECTORY, get_option_values
from sassdiff.builder.flags import select_codegen_flags, split_flag_entries
from sassdiff.builder.kinds.nvcc.gencodes import parse_architectures


def test_path_options_are_parsed_in_every_syntax():
    arguments = ["-Ia", "-I", "b", "-I=c", "-isystem", "d", "--include-path=e", "-include", "f.h", "-DI=g"]
    assert (get_option_values(arguments, INCLUDE_DIRECTORY), get_option_values(arguments, FORCED_INCLUDE)) == (
        list("abcde"),
        ["f.h"],
    )


def test_only_codegen_flags_are_selected():
    arguments = ["-O3", "-o", "k.o", "-MD", "-MF", "k.d", "-t4", "-dc", "-arch", "sm_90", "-D", "N=1", "-Xptxas", "-v"]
    assert select_codegen_flags(arguments) == ["-O3", "-rdc=true", "-DN=1", "-Xptxas=-v"]


def test_entries_are_split_between_flags_but_not_inside_values():
    assert split_flag_entries(("-I include", "-O3 -g", "-DTEXT=a b")) == ["-I", "include", "-O3", "-g", "-DTEXT=a b"]


@pytest.mark.parametrize(
    ("arguments", "gencodes", "embedded"),
    [
        ("-arch=sm_90", [("sm_90", "sm_90", "SASS")], ("sm_90",)),
        ("-gencode arch=compute_80,code=sm_86", [("sm_80", "sm_86", "SASS")], ()),
        ("-gencode=arch=compute_80,code=compute_80", [("sm_80", "sm_80", "PTX only")], ("sm_80",)),
        ("-arch=sm_90 -cubin", [("sm_90", "sm_90", "SASS")], ()),
        ("-O3", [], ()),
    ],
)
def test_architecture_flags_are_parsed(arguments, gencodes, embedded):
    architectures = parse_architectures(arguments.split(), lambda: ("sm_80", "sm_86", "sm_90"))
    assert [
        (gencode.virtual_arch, gencode.real_arch, gencode.packaging) for gencode in architectures.gencodes
    ] == gencodes
    assert architectures.embedded_ptx == embedded
