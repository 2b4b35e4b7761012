"""Parses the architectures that nvcc flags request with `-gencode`, `-arch` and `-code`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sassdiff.builder.arguments import ARCH, CODE, GENCODE, parse_flags
from sassdiff.model.arch import (
    find_runnable_ptx,
    get_arch_number,
    is_arch_variant,
    is_requested,
    parse_archs,
    to_ptx_arch,
)
from sassdiff.model.errors import BuildError
from sassdiff.model.units import Packaging


class Gencode(NamedTuple):
    """PTX that is generated for `virtual_arch` and assembled for `real_arch`. Both have the form `sm_90`."""

    virtual_arch: str
    real_arch: str
    packaging: Packaging = "SASS"

    @property
    def ships_sass(self) -> bool:
        return self.packaging == "SASS"

    def __str__(self) -> str:
        return f"-gencode=arch={to_ptx_arch(self.virtual_arch)},code={self.real_arch}"


class Architectures(NamedTuple):
    gencodes: tuple[Gencode, ...] = ()
    embedded_ptx: tuple[str, ...] = ()
    uses_lto: bool = False

    def format_flags(self) -> list[str]:
        ptx_flags = [f"-gencode=arch={arch},code={arch}" for arch in map(to_ptx_arch, self.embedded_ptx)]
        return [*map(str, self.gencodes), *ptx_flags]

    def add_requested_archs(
        self, requested: tuple[str, ...], get_supported_archs: Callable[[], tuple[str, ...]]
    ) -> "Architectures":
        """Return a copy that has a gencode for each architecture in `requested`.

        Where the build already compiles for one, its gencode is kept, including an `a` variant. If it compiles for
        none of them, its gencodes and embedded PTX are dropped.
        """
        matched = {
            gencode.real_arch
            for gencode in self.gencodes
            if any(is_arch_variant(arch, gencode.real_arch) for arch in requested)
        }
        packaging: Packaging = "nothing" if self.gencodes else "SASS"
        missing = tuple(
            Gencode(arch, arch, packaging)
            for arch in requested
            if not any(is_arch_variant(arch, real_arch) for real_arch in matched)
        )
        if not matched:
            return self._replace(gencodes=missing, embedded_ptx=())
        # An old commit may also request architectures that the toolkit no longer supports.
        retained = tuple(
            gencode
            for gencode in self.gencodes
            if gencode.real_arch in matched or gencode.virtual_arch.rstrip("af") in get_supported_archs()
        )
        ptx_archs = tuple(arch for arch in self.embedded_ptx if arch.rstrip("af") in get_supported_archs())
        return self._replace(gencodes=retained + missing, embedded_ptx=ptx_archs)

    def select_unit_archs(
        self, requested: tuple[str, ...], get_supported_archs: Callable[[], tuple[str, ...]]
    ) -> list[str]:
        """Return the architecture of each SASS, and of each PTX that some GPU would run, that `requested` selects."""
        archs = [gencode.real_arch for gencode in self.gencodes]
        if self.embedded_ptx:
            sass_archs = [gencode.real_arch for gencode in self.gencodes if gencode.ships_sass]
            archs += map(to_ptx_arch, find_runnable_ptx(self.embedded_ptx, sass_archs, get_supported_archs()))
        return [arch for arch in dict.fromkeys(archs) if is_requested(arch, requested)]


class _ArchRequest(NamedTuple):
    """The `arch=` and `code=` values of a `-gencode` option, or of equivalent flags."""

    virtual_arch: str
    codes: list[str]
    is_implicit: bool = False  # Whether nvcc adds it automatically.


def parse_architectures(arguments: list[str], get_supported_archs: Callable[[], tuple[str, ...]]) -> Architectures:
    gencodes: list[Gencode] = []
    embedded_ptx: list[str] = []
    uses_lto = False
    for request in _iter_arch_requests(arguments, get_supported_archs):
        uses_lto |= any(name.startswith("lto_") for name in (request.virtual_arch, *request.codes))
        (virtual_arch,) = parse_archs([request.virtual_arch.replace("lto_", "sm_")])
        gencodes += _build_gencodes(request, virtual_arch)
        if any(code.startswith("compute_") for code in request.codes):
            embedded_ptx.append(virtual_arch)
    if not {"-cubin", "--cubin"}.isdisjoint(arguments):
        embedded_ptx = []
    return Architectures(_deduplicate_gencodes(gencodes), tuple(dict.fromkeys(embedded_ptx)), uses_lto)


def _build_gencodes(request: "_ArchRequest", virtual_arch: str) -> list[Gencode]:
    if real_archs := parse_archs(code for code in request.codes if code.startswith("sm_")):
        return [Gencode(virtual_arch, _inherit_family_suffix(real_arch, virtual_arch)) for real_arch in real_archs]
    return [] if request.is_implicit else [Gencode(virtual_arch, virtual_arch, "PTX only")]


def _deduplicate_gencodes(gencodes: list[Gencode]) -> tuple[Gencode, ...]:
    sass_pairs = {(gencode.virtual_arch, gencode.real_arch) for gencode in gencodes if gencode.ships_sass}
    return tuple(
        dict.fromkeys(
            gencode
            for gencode in gencodes
            if gencode.ships_sass or (gencode.virtual_arch, gencode.real_arch) not in sass_pairs
        )
    )


def _inherit_family_suffix(real_arch: str, virtual_arch: str) -> str:
    """Return `real_arch` with the `f` suffix of `virtual_arch`, unless it already has a suffix.

    nvcc assembles `arch=compute_100f,code=sm_100` for sm_100f.
    """
    return real_arch + "f" if virtual_arch.endswith("f") and real_arch[-1].isdigit() else real_arch


def _iter_arch_requests(
    arguments: list[str], get_supported_archs: Callable[[], tuple[str, ...]]
) -> Iterator[_ArchRequest]:
    arch, codes = "", []
    for flag in parse_flags(arguments):
        value = re.sub(r"""["'\\\[\] ]""", "", flag.value or "")
        if re.search(r"(sm|compute)_(,|$)", value):
            continue  # The build queried the compute capability and found no GPU. This is treated like `native`.
        if flag.name in GENCODE:
            yield _parse_gencode(value)
        elif flag.name in ARCH:
            arch = value
        elif flag.name in CODE:
            codes += value.split(",")
    if arch in ("all", "all-major"):
        yield from _expand_arch_all(get_supported_archs(), only_major=arch == "all-major")
    elif arch not in ("", "native"):
        yield _ArchRequest(arch, codes or [arch, to_ptx_arch(arch)])
        if not codes and arch.endswith(("a", "f")):
            yield _ArchRequest(arch[:-1], [to_ptx_arch(arch[:-1])], is_implicit=True)


def _expand_arch_all(supported_archs: tuple[str, ...], only_major: bool) -> Iterator[_ArchRequest]:
    """Yield the requests that `-arch=all` implies, or those of `-arch=all-major` if `only_major` is true."""
    archs = [arch for arch in supported_archs if not only_major or arch.endswith(("0", "75"))]
    newest_major = max((arch for arch in archs if arch.endswith("0")), key=get_arch_number)
    yield from (_ArchRequest(arch, [arch]) for arch in archs)
    yield _ArchRequest(newest_major, [to_ptx_arch(newest_major)], is_implicit=True)


def _parse_gencode(value: str) -> _ArchRequest:
    _, *fields = re.split(r"(?:^|,)(arch|code)=", value)
    settings = list(zip(fields[::2], fields[1::2], strict=True))
    virtual_archs = [text for key, text in settings if key == "arch"]
    codes = [code for key, text in settings if key == "code" for code in text.split(",")]
    if len(virtual_archs) != 1 or not re.fullmatch(r"\w+", virtual_archs[0]) or not codes:
        raise BuildError(f"Cannot read -gencode {value}. Write it like arch=compute_90,code=sm_90.")
    return _ArchRequest(virtual_archs[0], codes)
