"""Decides whether device code can depend on the line or column number of a token.

After preprocessing, only the position builtins expose a token's position, and a default argument propagates their
value to any call site. This module does not parse C++: a unit in which such a builtin occurs is assumed to depend on
positions, and is compiled. The only exception is CCCL's error reporting, which every user of CUB includes. Its two
headers are accepted by digest, in the versions where only host functions take a position, provided that no other
file names `source_location` and that no file outside CCCL names the error functions.
"""

import os
import re
from collections.abc import Callable, Iterable

_POSITION_NAMES = re.compile(rb"__builtin_LINE|__builtin_COLUMN|source_location")
# A template could deduce the type `source_location` from a parameter of these functions.
_ERROR_FUNCTION_NAMES = re.compile(rb"\b(?:__format_)?cuda_error\b")
# These are SHA-256 digests. Before adding one, check that no device or constexpr function in the header has a position
# as a default argument.
_AUDITED_HEADERS = {
    "cuda/std/source_location": ("1fcc4d7c6e05d1297941fb53094859a6e51171a67d7dddef147c3e39bd32b19a",),
    "cuda/std/__exception/cuda_error.h": (
        "f04d08e95a8f0517fa31de9a27a66cfde542e4d8ca18fc6abe2b29aba48c4c98",  # CUDA 13.4
        "e95aa8d800ccaf8653837e98d9dc89faea8bd00caefdc991412e780a9bf727a4",  # CUDA 13.5
    ),
}


def may_expose_positions(sections: Iterable[tuple[str, bytes]], get_digest: Callable[[str], str | None]) -> bool:
    """Return whether a line or column number may affect the device code of a preprocessed unit.

    `sections` is the unit as pairs of a file's path and text. `get_digest` hashes the file at a path.
    """
    cccl_roots: set[str] = set()
    error_function_users = set()
    for path, text in sections:
        if _POSITION_NAMES.search(text):
            if (root := _find_audited_root(path, get_digest)) is None:
                return True
            cccl_roots.add(root)
        elif b"cuda_error" in text and _ERROR_FUNCTION_NAMES.search(text):
            error_function_users.add(os.path.normpath(path))
    return bool(cccl_roots) and not all(path.startswith(tuple(cccl_roots)) for path in error_function_users)


def _find_audited_root(path: str, get_digest: Callable[[str], str | None]) -> str | None:
    """Return the include directory that contains `path`, or None if `path` is not an audited header."""
    for name, digests in _AUDITED_HEADERS.items():
        if path.endswith(f"/{name}") and get_digest(path) in digests:
            return os.path.normpath(path).removesuffix(name)
    return None
