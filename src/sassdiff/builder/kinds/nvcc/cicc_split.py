"""Splits a cicc command into its front end, which emits LLVM bitcode, and its back end, which compiles that to PTX.

cicc runs both parts itself, and translates its flags for them as this module does. The translation is undocumented,
so a command is split only for the releases and flags whose translation has been observed in a running cicc.
"""

import re

from msgspec.structs import replace

from sassdiff.builder.stages import INPUT_FILE_NAME, OUTPUT_FILE_NAME, Stage
from sassdiff.model.arch import get_arch_number

_SUPPORTED_RELEASES = ("12.9", "13.0", "13.2", "13.4", "13.5")
_RELEASES_WITH_FRONT_END_FMAD = ("13.4", "13.5")
_MIN_NVVM_LATEST_ARCH = 100
_FRONT_END_SWITCH = re.compile(
    r"-tused|--(c\+\+\d\d|(gnu|clang)_version=\d+|clang|diag_suppress=[\w,]+|display_error_number|allow_managed"
    r"|static-host-stub|device-hidden-visibility|extended-lambda|relaxed_constexpr|no-version-ident"
    r"|gen_div_approx_ftz|gen_module_id_file|simt-only)"
)
_FRONT_END_OPTION = re.compile(r"--(\w+_(file|path)_name|frandom-seed|diag_suppress)")
# Each cicc flag maps to the flags that replace it for the front end and for the back end.
_FLAG_TRANSLATIONS: dict[str, tuple[list[str], list[str]]] = {
    "-m64": (["--m64"], []),
    "-w": (["-w"], ["-w"]),
    "--promote_warnings": (["--promote_warnings"], ["-Werror"]),
    "--device-c": (["--device-c"], ["--device-c"]),
    "-generate-line-info": (["--generate-line-info"], ["-generate-line-info"]),
    "-fast-math": ([], ["-fast-math"]),
    "-ftz=0": ([], ["-ftz=0"]),
    "-ftz=1": ([], ["-ftz=1"]),
    "-prec_div=0": ([], ["-prec-div=0"]),
    "-prec_div=1": ([], ["-prec-div=1"]),
    "-prec_sqrt=0": ([], ["-prec-sqrt=0"]),
    "-prec_sqrt=1": ([], ["-prec-sqrt=1"]),
    "-fmad=0": ([], ["-fma=0"]),
    "-fmad=1": ([], ["-fma=1"]),
}


def split_cicc_stage(cicc_stage: Stage, toolkit_version: str) -> tuple[Stage, Stage] | None:
    """Return the front-end and back-end stages of `cicc_stage`, or None if it cannot be split."""
    release = ".".join(toolkit_version.split(".")[:2])
    if release not in _SUPPORTED_RELEASES or cicc_stage.extra_files or cicc_stage.env:
        return None
    program, *arguments = cicc_stage.command
    front_end = [program, "-lgenfe", "--emit-llvm-bc"]
    back_end = [program, "-libnvvm", INPUT_FILE_NAME]
    remaining = iter(arguments)
    for argument in remaining:
        if argument == INPUT_FILE_NAME or _FRONT_END_SWITCH.fullmatch(argument):
            front_end.append(argument)
        elif _FRONT_END_OPTION.fullmatch(argument):
            front_end += [argument, next(remaining)]
        elif argument in _FLAG_TRANSLATIONS:
            front_end += _FLAG_TRANSLATIONS[argument][0]
            back_end += _FLAG_TRANSLATIONS[argument][1]
        elif argument == "-maxreg":
            back_end.append(f"-maxreg={next(remaining)}")
        elif argument == "-arch":
            arch = next(remaining)
            uses_nvvm_latest = get_arch_number(arch) >= _MIN_NVVM_LATEST_ARCH
            front_end += ["--nv_arch", arch, *([] if uses_nvvm_latest else ["--no-device-float128"])]
            back_end += [f"-arch={arch}", f"-nvvm-version={'nvvm-latest' if uses_nvvm_latest else 'nvvm70'}"]
        elif argument not in ("-o", OUTPUT_FILE_NAME):
            return None
    if "-fmad=1" in arguments and release in _RELEASES_WITH_FRONT_END_FMAD:
        front_end.append("--fmad")
    return replace(cicc_stage, command=(*front_end, "-o", OUTPUT_FILE_NAME)), replace(
        cicc_stage, command=(*back_end, "-o", OUTPUT_FILE_NAME)
    )
