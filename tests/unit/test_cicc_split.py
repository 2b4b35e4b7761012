"""Tests which cicc commands are split into a front end and a back end."""

import pytest

from sassdiff.builder.kinds.nvcc.cicc_split import split_cicc_stage
from sassdiff.builder.stages import INPUT_FILE_NAME, OUTPUT_FILE_NAME, Stage


def make_cicc_stage(*flags):
    return Stage(("cicc", "--c++17", "-arch", "compute_90", *flags, INPUT_FILE_NAME, "-o", OUTPUT_FILE_NAME), {})


def test_command_with_known_flags_is_split():
    front_end, back_end = split_cicc_stage(make_cicc_stage("-prec_div=0"), "13.5.0")
    assert {"-lgenfe", "--c++17"} <= set(front_end.command)
    assert {"-libnvvm", "-arch=compute_90", "-prec-div=0"} <= set(back_end.command)


@pytest.mark.parametrize("flag", ["-O1", "-kernel-params-are-restrict", "-g"])
def test_command_with_unknown_flag_is_not_split(flag):
    assert split_cicc_stage(make_cicc_stage(flag), "13.5.0") is None


def test_command_of_unknown_release_is_not_split():
    assert split_cicc_stage(make_cicc_stage(), "99.0.0") is None
