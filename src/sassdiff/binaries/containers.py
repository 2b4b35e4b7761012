"""Finds the device code in cubins, PTX, fatbins, objects, archives, libraries, wheels and directories."""

import mmap
import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sassdiff.binaries import archives, elf, fatbin
from sassdiff.model import limits
from sassdiff.model.errors import FormatError
from sassdiff.runtime.processes import open_scratch_directory

_FATBIN_KINDS = {fatbin.CUBIN: "cubin", fatbin.PTX: "ptx", fatbin.LTO_IR: "lto"}
_CONTAINER_MAGICS = (elf.MAGIC, fatbin.MAGIC, archives.AR_MAGIC, archives.THIN_AR_MAGIC)
_LTO_MAGICS = (b"\xed\x43\x4e\x7f", b"BC\xc0\xde")


class CodeObject(NamedTuple):
    """One cubin, PTX file or LTO-IR file, whose contents are read on demand."""

    kind: str  # "cubin", "ptx" or "lto".
    arch: str
    read_contents: Callable[[], bytes]
    ptxas_options: str = ""


class Module(NamedTuple):
    """The device code of one object file, in every form that the file contains."""

    file: str  # The path relative to the input directory or wheel, or empty if the input is a single file.
    member: str  # The name of the archive member, or empty if the file is not an archive.
    code_objects: list[CodeObject]
    is_fatbin: bool  # A standalone cubin or PTX file does not record which other forms are shipped with it.
    is_linked: bool = False  # Whether it is part of an executable or a shared library.


def read_modules(path: Path) -> Iterator[Module]:
    """Yield every module in the file or directory `path`, in a deterministic order."""
    if not path.is_dir():
        yield from _read_file_modules(path, "", str(path))
        return
    for file in _iter_unique_files(path):
        relative_path = os.fsencode(file.relative_to(path)).decode(errors="replace")
        with file.open("rb") as stream:
            is_candidate = _may_contain_device_code(relative_path, stream.read(8)) or file.suffix == ".whl"
        if is_candidate:
            yield from _read_file_modules(file, relative_path, str(file))


def _iter_unique_files(directory: Path) -> Iterator[Path]:
    """Yield each file under `directory` once, even if symlinks such as `libx.so` and `libx.so.1` resolve to it."""
    visited = set()
    pending = [directory]
    while pending:
        for path in sorted(pending.pop().iterdir(), key=lambda path: (path.is_symlink(), path.name)):
            if (real_path := path.resolve()) not in visited and path.name != ".git":
                visited.add(real_path)
                if path.is_dir():
                    pending.append(path)
                elif path.is_file():
                    yield path


def _may_contain_device_code(name: str, magic: bytes) -> bool:
    if magic.startswith(elf.MAGIC):
        return magic[4:6] == b"\x02\x01"
    return magic.startswith(_CONTAINER_MAGICS) or name.endswith((".cubin", ".fatbin", ".ptx"))


def _read_file_modules(path: Path, relative_path: str, display_name: str, nested: bool = False) -> Iterator[Module]:
    try:
        if not path.stat().st_size:
            raise elf.build_corruption_error("the file is empty")
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if data[:4] == archives.ZIP_MAGIC and not nested:
            yield from _read_wheel_modules(path, relative_path)
        elif data[:8] == archives.AR_MAGIC:
            for member, body in archives.iter_ar_members(data):
                if _may_contain_device_code(member, bytes(body[:8])):
                    yield from _parse_modules(relative_path, member, body)
        else:
            yield from _parse_modules(relative_path, "", data)
    except FormatError as error:
        raise FormatError(f"{display_name}: {error}") from error


def _read_wheel_modules(path: Path, relative_path: str) -> Iterator[Module]:
    with archives.open_zip(path) as wheel, open_scratch_directory() as temporary_directory:
        for member in wheel.infolist():
            with wheel.open(member) as source:
                magic = source.read(8)
                if not _may_contain_device_code(member.filename, magic):
                    continue
                extracted_path = temporary_directory / "member"
                with extracted_path.open("wb") as destination:
                    destination.write(magic)
                    shutil.copyfileobj(source, destination, 1 << 20)
            # The wheel's file name contains its version, so only its directory is kept.
            member_path = os.path.join(os.path.dirname(relative_path), member.filename)
            yield from _read_file_modules(extracted_path, member_path, member.filename, nested=True)
            extracted_path.unlink()


def _parse_modules(file: str, member: str, data: memoryview) -> Iterator[Module]:
    def build_standalone_module(code_object: CodeObject) -> Module:
        return Module(file, member, [code_object], is_fatbin=False)

    magic = bytes(data[:8])
    if magic.startswith(fatbin.MAGIC):
        yield from _parse_fatbin_modules(file, member, data)
    elif magic.startswith(elf.MAGIC):
        binary = elf.Elf(data)
        if binary.machine == elf.CUDA_MACHINE:
            yield build_standalone_module(CodeObject("cubin", binary.get_arch(), partial(_copy_contents, data)))
        else:
            yield from _parse_host_elf_modules(file, member, binary)
    elif magic == archives.THIN_AR_MAGIC:
        raise FormatError("a thin archive contains no code. Compare the objects that it lists.")
    elif magic.startswith(_LTO_MAGICS):
        yield build_standalone_module(CodeObject("lto", "", bytes))
    elif match := re.search(rb"^\s*\.target\s+(sm_\d+[af]?)", data[:65536], re.MULTILINE):
        yield build_standalone_module(CodeObject("ptx", match[1].decode(), partial(_copy_contents, data)))
    elif magic == b"version ":
        raise FormatError("a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    else:
        raise FormatError(
            "not a cubin, PTX, fatbin, Linux object, archive, library, executable, wheel or snapshot. "
            "Specify a file that a CUDA compiler built."
        )


def _parse_host_elf_modules(file: str, member: str, binary: elf.Elf) -> Iterator[Module]:
    # After a device link, the relocatable fatbins are only the inputs of that link.
    is_device_linked = binary.type != elf.RELOCATABLE and binary.find_section(".nv_fatbin")
    for section in binary.sections:
        if section.name == ".nv_fatbin" or (section.name == "__nv_relfatbin" and not is_device_linked):
            modules = _parse_fatbin_modules(file, member, section.data)
            yield from (module._replace(is_linked=binary.type != elf.RELOCATABLE) for module in modules)
        elif section.name == ".llvm.offloading" or section.name.startswith(".gnu.lto_.nvFatBin"):
            yield Module(file, member, [CodeObject("lto", "", bytes)], is_fatbin=False)


def _parse_fatbin_modules(file: str, member: str, data: memoryview) -> Iterator[Module]:
    for entries in fatbin.read_fatbins(data):
        for entry in entries:
            if entry.kind not in _FATBIN_KINDS:
                raise FormatError(
                    f"contains device code of a kind that sassdiff cannot read ({entry.kind:#x}, for {entry.arch}). "
                    "Build it as cubins or PTX only, or upgrade sassdiff."
                )
        code_objects = [
            CodeObject(_FATBIN_KINDS[entry.kind], entry.arch, entry.read_contents, entry.ptxas_options)
            for entry in entries
        ]
        yield Module(file, member, code_objects, is_fatbin=True)


def _copy_contents(data: memoryview) -> bytes:
    limits.validate_size(len(data), limits.MAX_IMAGE_BYTES, "a cubin or PTX file")
    return bytes(data)
