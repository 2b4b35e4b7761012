"""Finds the architectures that the conditions around an edit distinguish."""

import re
from bisect import bisect_right
from collections.abc import Iterable

from sassdiff.coverage.macro_index import MacroIndex
from sassdiff.model.arch import get_arch_number

_ARCH_MACRO = re.compile(r"__CUDA_ARCH(_FEAT|_FAMILY|_SPECIFIC|__\s*[<>=!)])|[<>=]\s*__CUDA_ARCH__|^\W*__CUDA_ARCH__")
_NV_TARGET_CONDITION = re.compile(r"(?:NV_(PROVIDES)|NV_IS_EXACTLY|NV_HAS_FEATURE|__CUDA_ARCH_FEAT)_SM_?(\d+)")
_COMPARISON = re.compile(r"([<>=!]=|[<>])\s*\(?\s*(\w+)|(\d+)\s*[<>=!]")
_ARCH_VALUE = re.compile(r"\W*(\d{2,3})0[uUlL]*\W*")


def depends_on_arch(conditions: Iterable[str], macros: MacroIndex) -> bool:
    """Return whether one of the preprocessor `conditions` may be true for some architectures and false for others."""
    return any(map(_mentions_arch, macros.expand_texts(conditions, with_conditions=True)))


def find_arch_boundaries(conditions: Iterable[str], macros: MacroIndex) -> set[int]:
    """Return each architecture number at which one of `conditions` may differ from its value for the number before."""
    texts = macros.expand_texts(conditions, with_conditions=True)
    if not any(map(_mentions_arch, texts)):
        return set()
    boundaries = set()
    for text in texts:
        for is_lower_bound, digits in _NV_TARGET_CONDITION.findall(text):
            boundaries |= _get_boundaries(">=" if is_lower_bound else "==", int(digits))
        for operator, right_operand, left_operand in _COMPARISON.findall(text) if "ARCH" in text.upper() else ():
            for value in macros.expand_texts([right_operand or left_operand]):
                if match := _ARCH_VALUE.fullmatch(value):
                    boundaries |= _get_boundaries(operator, int(match[1]))
    return boundaries


def select_missing_archs(boundaries: set[int], chosen: Iterable[str], supported: Iterable[str]) -> set[int]:
    """Return the first `supported` architecture number of each interval between `boundaries` that `chosen` misses."""
    sorted_boundaries = sorted(boundaries)
    intervals = {bisect_right(sorted_boundaries, get_arch_number(arch)) for arch in chosen}
    missing: dict[int, int] = {}
    for number in sorted(map(get_arch_number, supported)):
        if (interval := bisect_right(sorted_boundaries, number)) not in intervals and number >= 70:
            missing.setdefault(interval, number)
    return set(missing.values())


def _mentions_arch(text: str) -> bool:
    return bool(_ARCH_MACRO.search(text.replace("defined(__CUDA_ARCH__)", "")) or _NV_TARGET_CONDITION.search(text))


def _get_boundaries(operator: str, number: int) -> set[int]:
    if operator in (">=", "<"):
        return {number}
    return {number + 1} if operator in (">", "<=") else {number, number + 1}
