"""Parses, orders and matches GPU architecture names."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from sassdiff.model.errors import SassdiffError

ANY_ARCH = "any"
"""The architecture of a target that failed before its architectures were known."""
_FUTURE_GPU = 9990
_ARCH_PATTERN = re.compile(r"(?:sm|compute)?[_-]?(\d{1,2})\.?(\d)([af]?)(?:-real|-virtual|\+ptx)?")


def parse_archs(raw_values: Iterable[str | int | float]) -> tuple[str, ...]:
    """Convert values such as `90`, `SM_90a`, `9.0` and `80;90` to sorted names such as `sm_90`. Ignore `native`."""
    archs = set()
    for raw_value in raw_values:
        for token in re.findall(r"[^,;\s]+", str(raw_value).lower()):
            if match := _ARCH_PATTERN.fullmatch(token):
                archs.add(f"sm_{int(match[1])}{match[2]}{match[3]}")
            elif token != "native":
                raise SassdiffError(f"'{token}' is not a GPU architecture. Write it like sm_90, sm_90a, 90 or 9.0.")
    return tuple(sorted(archs, key=get_arch_sort_key))


@cache
def get_arch_number(arch: str) -> int:
    """Return the number in `arch`, such as 90 for `sm_90a`, or 0 for `ANY_ARCH`."""
    return int(re.sub(r"\D", "", arch) or 0)


def get_arch_sort_key(arch: str) -> tuple[int, str]:
    return get_arch_number(arch), arch.replace("compute_", "~")  # PTX comes after the SASS of its number.


def get_unit_sort_key(target: str, arch: str) -> tuple[str, tuple[int, str]]:
    return target, get_arch_sort_key(arch)


def select_arch_per_generation(supported: Iterable[str]) -> tuple[str, ...]:
    """Return the first `supported` architecture of each generation since Volta, as its `a` variant if it has one."""
    turing, ada = 75, 89  # These are separate generations, although they share an earlier one's major version.
    first_by_generation: dict[int, int] = {}
    for number in sorted(map(get_arch_number, supported)):
        if number >= 70:
            first_by_generation.setdefault(number if number in (turing, ada) else number // 10, number)
    return tuple(map(format_arch, first_by_generation.values()))


def format_arch(number: int) -> str:
    """Return the name of architecture `number`, as its `a` variant if it has one."""
    return f"sm_{number}{'a' if number >= 90 else ''}"


def is_arch_variant(requested: str, built: str) -> bool:
    """Return whether `built` is `requested` or its `a` or `f` variant."""
    return built in (requested, requested + "a", requested + "f")


def is_selected_by(built: str, requested: str) -> bool:
    """Return whether `built` is a variant of `requested`, or PTX with the same number."""
    return is_arch_variant(requested, built) or (
        is_ptx_arch(built) and get_arch_number(requested) == get_arch_number(built)
    )


def is_requested(arch: str, requested_archs: Collection[str]) -> bool:
    """Return whether one of `requested_archs` selects `arch`. An empty collection selects every architecture."""
    return not requested_archs or any(is_selected_by(arch, requested) for requested in requested_archs)


def to_ptx_arch(arch: str) -> str:
    """Convert `sm_90` to `compute_90`, the architecture of the unit that compares embedded PTX."""
    return arch.replace("sm_", "compute_")


def is_ptx_arch(arch: str) -> bool:
    return arch.startswith("compute_")


def find_runnable_ptx(ptx_archs: Collection[str], sass_archs: Collection[str], gpus: Iterable[str]) -> list[str]:
    """Return the `ptx_archs` that some GPU would run, because it can load no SASS and no newer PTX."""
    runnable = set()
    for gpu_number in (*map(get_arch_number, gpus), *map(get_arch_number, ptx_archs), _FUTURE_GPU):
        if not any(_can_load_sass(arch, gpu_number) for arch in sass_archs):
            suitable = [arch for arch in ptx_archs if _can_load_ptx(arch, gpu_number)]
            newest = max(map(get_arch_number, suitable), default=0)
            runnable |= {arch for arch in suitable if get_arch_number(arch) == newest}
    return sorted(runnable, key=get_arch_sort_key)


def select_assembly_arch(ptx: str, supported: Iterable[str]) -> str:
    """Return the architecture to assemble `ptx` for. The newest `supported` generation represents later GPUs."""
    newest = max(map(get_arch_number, supported)) // 10 * 10
    if ptx.endswith(("a", "f")) or get_arch_number(ptx) >= newest:
        return ptx
    return f"sm_{newest}"


def _can_load_sass(arch: str, gpu_number: int) -> bool:
    number = get_arch_number(arch)
    if arch.endswith("a"):
        return gpu_number == number
    return gpu_number // 10 == number // 10 and gpu_number >= number


def _can_load_ptx(arch: str, gpu_number: int) -> bool:
    return _can_load_sass(arch, gpu_number) if arch.endswith(("a", "f")) else gpu_number >= get_arch_number(arch)


def match_arch_variants(
    base_keys: Collection[tuple[str, str]], head_keys: Collection[tuple[str, str]]
) -> dict[tuple[str, str], tuple[str, str]]:
    """Map each (target, arch) of the base that moved to another variant, as from sm_120a to sm_120, to the head's."""
    added = {
        (target, get_arch_number(arch)): arch
        for target, arch in sorted(set(head_keys) - set(base_keys))
        if _is_sass_arch(arch)
    }
    matches = {}
    for target, arch in sorted(set(base_keys) - set(head_keys)):
        if _is_sass_arch(arch) and (head_arch := added.pop((target, get_arch_number(arch)), None)):
            matches[target, arch] = target, head_arch
    return matches


def _is_sass_arch(arch: str) -> bool:
    return arch.startswith("sm_")
