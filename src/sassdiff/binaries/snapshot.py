"""Reads and writes snapshots: zip files with a JSON manifest and zstd-compressed cubins.

A snapshot stores the cubins themselves, so that later releases can extract more information from them.
"""

import io
import zipfile
from pathlib import Path

import msgspec
from msgspec import Struct

from sassdiff.binaries.archives import ZIP_MAGIC, open_zip
from sassdiff.binaries.elf import build_corruption_error
from sassdiff.model import limits
from sassdiff.model.errors import FormatError
from sassdiff.model.units import Build, Builds
from sassdiff.runtime.cache import Cache, compress_zstd, decompress_zstd, write_file_atomically

FORMAT_VERSION = 1
_MANIFEST_NAME = "sassdiff-snapshot.json"
_COMPRESSION_LEVEL = 12


class _Version(Struct):
    format: int


class _Unit(Struct):
    target: str
    arch: str
    build: Build


class _Manifest(_Version):
    revision: str
    commit: str | None
    units: list[_Unit]
    knows_ptx: bool = False


class Snapshot(Struct, frozen=True):
    revision: str
    commit: str | None
    builds: Builds
    knows_ptx: bool = True  # Release 0.1.0 recorded neither the PTX for later GPUs nor the absence of SASS.


def write_snapshot(path: Path, snapshot: Snapshot, cache: Cache) -> None:
    units = [_Unit(target, arch, remove_ptx(build)) for (target, arch), build in snapshot.builds.items()]
    manifest = _Manifest(FORMAT_VERSION, snapshot.revision, snapshot.commit, units, snapshot.knows_ptx)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), msgspec.json.encode(manifest), zipfile.ZIP_DEFLATED)
        for digest in sorted({image.digest for unit in units for image in unit.build.images}):
            archive.writestr(
                zipfile.ZipInfo(_get_member_name(digest)), compress_zstd(cache.get_blob(digest), _COMPRESSION_LEVEL)
            )
    write_file_atomically(path, buffer.getvalue())


def read_snapshot(path: Path, cache: Cache) -> Snapshot | None:
    """Return the snapshot at `path` and add its cubins to `cache`. Return None if `path` is not a snapshot."""
    if path.is_dir():
        return None
    with path.open("rb") as file:
        if file.read(4) != ZIP_MAGIC:
            return None
    try:
        with open_zip(path) as archive:
            return _load_snapshot(archive, cache) if _MANIFEST_NAME in archive.namelist() else None
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def remove_ptx(build: Build) -> Build:
    images = tuple(msgspec.structs.replace(image, ptx=None) for image in build.images)
    return msgspec.structs.replace(build, images=images)


def restore_cubin(digest: str, compressed: bytes, cache: Cache) -> int:
    """Add the cubin in `compressed` to `cache`, and return its uncompressed size in bytes.

    `compressed` comes from a user's file, so the cubin is verified against `digest`.
    """
    cubin = decompress_zstd(compressed)
    if cubin is None or cache.put_blob(cubin) != digest:
        raise build_corruption_error("a cubin does not match its checksum")
    return len(cubin)


def _load_snapshot(archive: zipfile.ZipFile, cache: Cache) -> Snapshot:
    try:
        manifest_json = _read_member(archive, _MANIFEST_NAME)
        if (version := msgspec.json.decode(manifest_json, type=_Version).format) != FORMAT_VERSION:
            raise FormatError(f"a snapshot of format {version}; this release reads {FORMAT_VERSION}. Upgrade sassdiff.")
        manifest = msgspec.json.decode(manifest_json, type=_Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise build_corruption_error(f"manifest: {error}") from error
    total_size = 0
    for digest in {image.digest for unit in manifest.units for image in unit.build.images}:
        total_size += restore_cubin(digest, _read_member(archive, _get_member_name(digest)), cache)
        limits.validate_size(total_size, limits.MAX_UNPACKED_BYTES, "the uncompressed content")
    builds = {(unit.target, unit.arch): remove_ptx(unit.build) for unit in manifest.units}
    return Snapshot(manifest.revision, manifest.commit, builds, manifest.knows_ptx)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if name not in archive.namelist():
        raise build_corruption_error("a cubin is missing")
    limits.validate_size(archive.getinfo(name).file_size, limits.MAX_IMAGE_BYTES, name)
    return archive.read(name)


def _get_member_name(digest: str) -> str:
    return f"cubins/{digest}.zst"
