"""Builds the diffs of kernels as PTX. They are for display only, because verdicts are based on SASS."""

import re

from msgspec.structs import replace

from sassdiff.differ.hunks.listing_diff import get_row_mark
from sassdiff.differ.hunks.sequence_alignment import align_sequences
from sassdiff.differ.matching.jit_specializations import assign_specialization_names
from sassdiff.model.errors import SassdiffError
from sassdiff.model.result import Hunk, Kernel, Measures, Row, Unit
from sassdiff.model.units import Build, BuiltUnit
from sassdiff.normalizer.stable_names import normalize_symbol
from sassdiff.runtime.cache import Cache

_REGISTER_OR_LABEL = re.compile(r"(%[a-z]+|\$L__\w*?)\d[\d_]*")


def add_ptx_diffs(units: list[Unit], built_units: list[BuiltUnit], cache: Cache) -> list[Unit]:
    """Return `units` without their variables, and with the hunks of each function replaced by a diff of its PTX."""
    units_by_arch = {(unit.target, unit.arch): assign_specialization_names(unit) for unit in built_units}

    # A kernel may have moved to a target that is built for another variant of the architecture.
    units_by_generic_arch = {(target, arch.rstrip("af")): unit for (target, arch), unit in units_by_arch.items()}

    def get_unit(target: str, arch: str) -> BuiltUnit:
        return units_by_arch.get((target, arch)) or units_by_generic_arch[target, arch.rstrip("af")]

    def add_ptx_diff(kernel: Kernel, arch: str) -> Kernel:
        base_lines = kernel.base and _read_function_ptx(get_unit(kernel.base.target, arch).base, kernel.base, cache)
        head_lines = kernel.head and _read_function_ptx(get_unit(kernel.head.target, arch).head, kernel.head, cache)
        return replace(kernel, hunks=(_build_ptx_hunk(base_lines or [], head_lines or []),), example=0)

    return [
        replace(
            unit, kernels=tuple(add_ptx_diff(kernel, unit.arch) for kernel in unit.kernels if kernel.kind != "data")
        )
        for unit in units
    ]


def _read_function_ptx(build: Build | None, side: Measures, cache: Cache) -> list[str]:
    """Return the normalized lines of the PTX definition of `side.symbol` in `build`."""
    definition_pattern = re.compile(
        rf"^[^\n]*\.(?:entry|func)\b[^;{{]*?(?<![\w$]){re.escape(side.symbol)}(?![\w$])[^;{{]*\{{.*?^\}}", re.M | re.S
    )
    for image in build.images if build else ():
        if (
            image.ptx
            and side.name == image.names.get(side.symbol, side.name)
            and (match := definition_pattern.search(cache.get_blob(image.ptx).decode(errors="replace")))
        ):
            lines = match[0].replace(side.symbol + "_param", "param").expandtabs(4).splitlines()
            return [
                normalize_symbol(re.sub(r"\$L__BB\d+_", "$L__BB", line))[0]
                for line in lines
                if line.strip() and not line.lstrip().startswith((".loc\t", ".loc "))
            ]
    raise SassdiffError(f"There is no PTX for {side.name} in {side.target}. Omit --ptx to see its SASS.")


def _build_ptx_hunk(base_lines: list[str], head_lines: list[str]) -> Hunk:
    base_keys, head_keys = ([_REGISTER_OR_LABEL.sub(r"\1", line) for line in side] for side in (base_lines, head_lines))
    rows = []
    for i, j in align_sequences([(base_keys, head_keys)], range(len(base_lines)), range(len(head_lines))):
        base_text, head_text = "" if i is None else base_lines[i], "" if j is None else head_lines[j]
        rows.append(Row(get_row_mark(base_text, head_text, _REGISTER_OR_LABEL), base_text, head_text, j or 0))
    return Hunk(tuple(rows))
