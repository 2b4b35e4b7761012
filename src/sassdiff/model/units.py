"""Defines built units, which are the input of the normalizer and the contents of a snapshot."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Packaging = Literal["SASS", "SASS and LTO-IR", "PTX only", "nothing"]
"""What the build itself ships for an architecture."""
Role = Literal["base", "head"]
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class IndexedConstants(Struct, frozen=True, array_like=True):
    """The `__constant__` variables that one function and its callees may read at a computed index."""

    symbols: tuple[str, ...]  # The constants whose address they take.
    ptx_digest: str


class Declarations(Struct, frozen=True, omit_defaults=True):
    """Facts, keyed by symbol, that the compiler's intermediate outputs have and a cubin lacks."""

    alignments: dict[str, int] = {}
    read_only: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # No device code refers to them. Host code may.
    indexed_constants: dict[str, IndexedConstants] = {}


class DeviceLink(Struct, frozen=True):
    """A program or library that an object is linked into."""

    name: str
    position: int  # The object's index among the link's inputs.
    libraries: tuple[str, ...] = ()  # The inputs that no target builds.
    archs: tuple[str, ...] = ()  # Those that its device link keeps, if it has one.
    is_intermediate: bool = False  # It is a library that the build itself links into something else.
    is_on_both_sides: bool = False  # Both builds of a comparison make a program or library of this name.

    def drop_device_link(self) -> "DeviceLink":
        """Return the link as it concerns code that is not relocatable, for which order and libraries do not matter."""
        return DeviceLink(self.name, 0, is_intermediate=self.is_intermediate)


class LaunchSite(Struct, frozen=True, array_like=True):
    """One launch. The digests are equal on two sides that launch from the same calls, and on the same arrays."""

    order: int
    site: str
    inputs: str


class Specialization(Struct, frozen=True):
    """The one kernel of an image that a script launched."""

    settings: dict[str, str]
    places: tuple[LaunchSite, ...]


class Image(Struct, frozen=True, omit_defaults=True):
    """One cubin in the cache, with the metadata that only its compiler or JIT provides."""

    digest: Digest
    origin: str = ""  # The archive member that held it.
    names: dict[str, str] = {}  # A JIT's kernel names by symbol. Other symbols are then not listed.
    dynamic_shared_bytes: int = 0
    ptx: Digest | None = None
    declarations: Declarations | None = None
    packaging: Packaging = "SASS"
    diagnostics: dict[str, tuple[str, ...]] = {}  # The performance warnings of ptxas, by symbol or "".
    block: tuple[int, ...] = ()  # The block dimensions of the launch.
    parameters: tuple[str, ...] = ()  # The parameter names, if a JIT provides them.
    specialization: Specialization | None = None  # Set until the kernel has been matched and named.


class Build(Struct, frozen=True, omit_defaults=True):
    """One side of a unit."""

    images: tuple[Image, ...] = ()
    flags: tuple[str, ...] = ()
    tools: str = ""
    assembled: bool = False  # The input had only PTX, which sassdiff assembled.
    error: str | None = None
    links: tuple[DeviceLink, ...] = ()  # Empty if the links are unknown.
    unmatched: tuple[str, ...] = ()  # Kernels that the configuration names, and this side lacks.


class BuiltUnit(Struct, frozen=True):
    """A target on one architecture. A side that lacks the target is None."""

    target: str
    arch: str
    base: Build | None
    head: Build | None
    unaffected: bool = False

    @property
    def failed(self) -> bool:
        return any(build and build.error for build in (self.base, self.head))


type Builds = dict[tuple[str, str], Build]
"""One side's builds by target and architecture."""
