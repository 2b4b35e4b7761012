"""Recognizes the compiler's built-in routines by the names of their slow paths and by their constants."""

import math
import re
from functools import lru_cache

_SLOW_PATH = re.compile(r"slowpath|mediumpath|_rn_f64_full|_sm20_(div|rem)_[su]64|^__assertfail$|__assert_fail")
_BUILTIN_ROUTINE = re.compile(r"__cuda_|__internal_")
# The large-argument range reductions of sinf and sin begin at these angles.
RANGE_REDUCTION_THRESHOLDS = (105615, 2147483648)
_NEAR_ZERO_THRESHOLD = 1e-30
_DIVISION_LABELS = {
    r"div_r\w+_f32": "precise float divisions",
    r"div_r\w*_f64|div_f64": "double divisions",
    r"rcp_r": "precise reciprocals",
    r"sqrt": "precise square roots",
    r"(div|rem)_[su]64": "64-bit integer divisions",
    r"(div|rem)_[su]\d+": "integer divisions",
}
_MATH_FUNCTIONS_BY_PATTERN = {
    r"^@?FSETP.* 105615,": "sinf or cosf",
    r"^@?DSETP.* 2\.147483648\d*e\+09,": "sin or cos",
    r"^@?FFMA\.RM .* 12582913": "expf",
    r"^@?DFMA .* 6\.755399441\d*e\+15": "exp",
    r"-0x3f2aaaab|0xc0d55555": "logf",
    r"-0x3f3504f3|0xc0cafb0d": "powf or log2f",
    r"0x3ff6a09f": "log or pow",
    r"^@?FSETP.* 9\.0109\d*,": "tanhf",
    r"^@?FSETP.* 1\.00[23]\d{10,},": "erff",
}
OPCODES_WITH_DISTINGUISHING_CONSTANTS = frozenset({"FSETP", "DSETP", "ISETP", "FFMA", "DFMA", "IADD", "IADD3", "VIADD"})
_ANY_MATH_FUNCTION = re.compile("|".join(f"({pattern})" for pattern in _MATH_FUNCTIONS_BY_PATTERN))
_MATH_FUNCTION_NAMES = list(_MATH_FUNCTIONS_BY_PATTERN.values())


def is_slow_path(callee: str) -> bool:
    """Return whether a conditional call to `callee` handles only rare cases."""
    return bool(_SLOW_PATH.search(callee))


def is_64_bit_division(callee: str) -> bool:
    return callee.endswith(("div_s64", "div_u64", "rem_s64", "rem_u64"))


def is_builtin_routine(callee: str) -> bool:
    return bool(_BUILTIN_ROUTINE.search(callee))


def is_extreme_value(value: float) -> bool:
    """Return whether a comparison with `value` only detects rare inputs."""
    return math.isinf(value) or value in RANGE_REDUCTION_THRESHOLDS or 0 < abs(value) < _NEAR_ZERO_THRESHOLD


def identify_division_routine(callee: str) -> str | None:
    """Return the report label of `callee` if it is a built-in division, reciprocal or square root routine."""
    if not is_builtin_routine(callee):
        return None
    return next((label for pattern, label in _DIVISION_LABELS.items() if re.search(pattern, callee)), None)


@lru_cache(maxsize=1 << 16)
def identify_math_function(instruction_text: str) -> str | None:
    """Return the precise math library function whose unique constant occurs in `instruction_text`, if any."""
    match = _ANY_MATH_FUNCTION.search(instruction_text)
    return _MATH_FUNCTION_NAMES[match.lastindex - 1] if match and match.lastindex else None
