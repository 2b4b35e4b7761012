"""Implements the content-addressed cache: blobs are keyed by their digest, and records by a digest of their inputs.

Every read is verified, so a corrupt entry is a cache miss. Nothing that is read from the cache is executed.
"""

import hashlib
import logging
import marshal
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import zstandard
from msgspec import Struct

from sassdiff.model import limits
from sassdiff.model.errors import SassdiffError

DEFAULT_CACHE_SIZE = "2G"
CACHE_SUBDIRECTORIES = {
    "entries": "preprocessed sources, PTX, cubins, listings and results",
    "trees": "source trees and CMake build directories",
    "toolkits": "toolkits installed by version, and libraries that builds needed",
    "downloads": "packages that CPM.cmake downloaded",
}
_CHECKSUM_LENGTH = 64
_log = logging.getLogger(__name__)


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compute_key(*parts: object) -> str:
    # ascii() escapes the surrogates that represent undecodable bytes in a path.
    return compute_digest(ascii(parts).encode())


def compute_request_key(request: Struct) -> str:
    """Return a cache key that covers the type and fields of `request`, and sassdiff's source code."""
    type_name = f"{type(request).__module__}.{type(request).__name__}"
    fields = msgspec.to_builtins(request, builtin_types=(bytes,))
    # repr() is slow on bytes. marshal's version 2 serializes equal values identically, regardless of object identity.
    return compute_key(type_name, get_code_version(), compute_digest(marshal.dumps(fields, 2)))


def log_cache_miss(description: str, reason: str) -> None:
    _log.debug("Cache miss for %s: %s", description, reason)


def compute_file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_stat_signature(path: str | Path) -> str | None:
    """Return a string that changes whenever the file at `path` does, or None if `os.stat` fails.

    It includes the ctime, because a program can restore the size and the mtime, but not the ctime.
    """
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


class ToolFile(Struct, frozen=True):
    """The identity of a program, for use in the cache key of a result that depends on it."""

    path: str
    signature: str | None

    @classmethod
    def from_path(cls, path: str | Path) -> "ToolFile":
        return cls(str(path), get_stat_signature(path))


def get_ctime_ns(signature: str | None) -> int:
    """Return the ctime in `signature`, a result of `get_stat_signature`, or 0 if it is None."""
    return int(signature.rpartition(":")[2]) if signature else 0


@cache
def get_code_version() -> str:
    """Return a digest of sassdiff's source code, for the keys of results that depend on its logic."""
    return compute_digest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))))


def get_cache_directory() -> Path:
    if directory := os.environ.get("SASSDIFF_CACHE_DIR"):
        return Path(directory).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("sassdiff").resolve()


def get_max_cache_bytes() -> int:
    raw_value = os.environ.get("SASSDIFF_CACHE_SIZE") or DEFAULT_CACHE_SIZE
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", raw_value.strip().upper())
    if not match:
        raise SassdiffError(f"SASSDIFF_CACHE_SIZE is '{raw_value}'. Write a size such as 500M or 2G.")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def compress_zstd(data: bytes, level: int = 1) -> bytes:
    return zstandard.compress(data, level)


def decompress_zstd(frame: bytes) -> bytes | None:
    """Return the contents of the zstd `frame`, or None if it is corrupt or exceeds the size limit of an image."""
    with suppress(zstandard.ZstdError):
        if 0 <= zstandard.frame_content_size(frame) <= limits.MAX_IMAGE_BYTES:
            return zstandard.decompress(frame)
    return None


def write_file_atomically(path: Path, data: bytes) -> None:
    temporary_path = path.with_name(f".{path.name[:64]}.{os.getpid()}.{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_bytes(data)
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.entries_directory = root / "entries"
        self.has_new_entries = False
        self._key_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def put_blob(self, data: bytes) -> str:
        """Store `data`, and return its digest."""
        digest = compute_digest(data)
        if self.find_blob(digest) is None:
            self._write_entry(digest, data)
        return digest

    def find_blob(self, digest: str) -> bytes | None:
        data = self._read_entry(digest)
        return data if data is not None and compute_digest(data) == digest else None

    def get_blob(self, digest: str) -> bytes:
        if (data := self.find_blob(digest)) is None:
            raise SassdiffError(
                f"An entry of the cache in {self.root} was deleted or corrupted during the run. Run again."
            )
        return data

    def get_compressed_size(self, digest: str) -> int:
        """Return the size on disk in bytes of the blob `digest`, or 0 if it is not cached."""
        with suppress(OSError):
            return self._get_entry_path(digest).stat().st_size
        return 0

    def put_record(self, key: str, value: object) -> None:
        body = msgspec.json.encode(value)
        self._write_entry(key, compute_digest(key.encode() + body).encode() + body)

    def get_record[T](self, key: str, record_type: type[T]) -> T | None:
        data = self._read_entry(key) or b""
        checksum, body = data[:_CHECKSUM_LENGTH], data[_CHECKSUM_LENGTH:]
        if checksum == compute_digest(key.encode() + body).encode():
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(body, type=record_type)
        return None

    def memoize[T](
        self,
        key: str,
        record_type: type[T],
        compute: Callable[[], T],
        is_valid: Callable[[T], bool] = lambda _: True,
        description: str = "",
    ) -> T:
        """Return the record for `key`. If it is missing or fails `is_valid`, store and return the result of `compute`.

        Threads that request the same `key` wait for the first.
        """
        with self._key_locks[key]:
            value = self.get_record(key, record_type)
            if value is None or not is_valid(value):
                reason = "no record exists for these inputs" if value is None else "part of the result was evicted"
                log_cache_miss(description or record_type.__name__, reason)
                value = compute()
                self.put_record(key, value)
            return value

    def get_or_compute[T, Request: Struct](
        self,
        compute: Callable[[Request], T],
        request: Request,
        record_type: type[T],
        is_valid: Callable[[T], bool] = lambda _: True,
        *,
        description: str,
    ) -> T:
        """Return `compute(request)`, cached under a key that covers all of `request`, so that no input is omitted."""
        return self.memoize(compute_request_key(request), record_type, lambda: compute(request), is_valid, description)

    def get_tool_digest(self, path: str | Path) -> str:
        """Return the cached digest of `path`, a large file that rarely changes. It is the same on every machine."""
        return self.memoize(
            compute_key("tool", str(path), get_stat_signature(path)),
            str,
            lambda: compute_file_digest(path),
            description=f"the digest of {path}",
        )

    def evict_entries(self, max_bytes: int) -> None:
        """Delete the least recently used entries until the rest fit in `max_bytes`."""
        files = []
        for path in self.entries_directory.glob("*/*"):
            with suppress(OSError):
                stat = path.stat()
                files.append((stat.st_mtime, stat.st_size, path))
        total_bytes = 0
        for _, size, path in sorted(files, reverse=True):
            total_bytes += size
            if total_bytes > max_bytes:
                with suppress(OSError):
                    path.unlink()

    def _get_entry_path(self, key: str) -> Path:
        return self.entries_directory / key[:2] / key

    def _read_entry(self, key: str) -> bytes | None:
        try:
            frame = self._get_entry_path(key).read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._get_entry_path(key))
        return decompress_zstd(frame)

    def _write_entry(self, key: str, data: bytes) -> None:
        write_file_atomically(self._get_entry_path(key), compress_zstd(data))
        self.has_new_entries = True
