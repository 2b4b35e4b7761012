"""Finds device code that no recorded call accounts for: patched, prebuilt, or compiled without interception."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from sassdiff.binaries import archives, elf, fatbin
from sassdiff.binaries.containers import CodeObject, read_modules
from sassdiff.builder.kinds.intercept.compiler_wrapper import PLACEHOLDER_MARKER, PROBE_DIRECTORIES
from sassdiff.builder.kinds.intercept.interception import Recording
from sassdiff.builder.sides import OpaqueInput, Side
from sassdiff.model.errors import FormatError
from sassdiff.runtime.cache import compute_digest

_PTX_START = re.compile(rb"(?:\s|//.*+|/\*(?s:.*?)\*/)*+\.version\s")
_HEADER_BYTES = 65536
# A smaller file, such as a version header, cannot contain a placeholder or the smallest module, even compressed.
_MIN_EMBEDDED_PLACEHOLDER_BYTES, _MIN_EMBEDDED_MODULE_BYTES = 100, 200


def needs_real_outputs(recording: Recording) -> bool:
    """Return whether the build in `recording` processed a placeholder as it would have processed the real code."""
    tree_log = recording.tree_log
    outputs = [(call, output) for call in recording.calls for output in call.outputs]
    output_signatures = {(output.digest, output.mtime_ns) for _, output in outputs}
    # An edit that matches nothing in a placeholder is indistinguishable from a copy. Only objects and programs are
    # assumed to be copied unchanged.
    copyable_digests = {output.digest for call, output in outputs if not call.has_device_only_output}
    output_paths = recording.output_paths
    for path, state in recording.history.products.items():
        if (state, os.stat(path).st_mtime_ns) in output_signatures or (
            state in copyable_digests and path not in output_paths
        ):
            continue
        stored_path = Path(tree_log.get_stored_path(state))
        contents = stored_path.read_bytes() if stored_path.is_file() else b""
        is_archive = contents.startswith((archives.AR_MAGIC, archives.ZIP_MAGIC))
        if not is_archive and (PLACEHOLDER_MARKER in contents or path in output_paths):
            return True
    return bool(_find_embedding_candidates(recording))


def record_embedding_files(side: Side, recording: Recording, placeholder_run_states: dict[str, str]) -> None:
    """Add an opaque input to `side` for each generated file that may embed device code, possibly patched.

    `placeholder_run_states` has the state of each file after the run with placeholders. A file that has the same
    state in `recording` embeds no device code.
    """
    for path, state in _find_embedding_candidates(recording).items():
        is_large_enough = os.path.getsize(path) >= _MIN_EMBEDDED_MODULE_BYTES
        if is_large_enough and state != placeholder_run_states.get(path) and not _contains_device_code(Path(path)):
            message = (
                f"The build generates {side.tree.format_for_display(path)} after compiling device code that it may "
                "embed, and that file differs between the sides. "
                "Compare the code that it embeds with `sassdiff compare`."
            )
            contents = side.tree.virtualize_binary_paths(Path(path).read_bytes())
            side.opaque_inputs.add(OpaqueInput(message, compute_digest(contents)))


def _find_embedding_candidates(recording: Recording) -> dict[str, str]:
    """Return, by path, the state of each file that a non-compiler tool wrote after PTX or a cubin was generated."""
    snapshot_indices = [call.snapshot_index for call in recording.calls if call.has_device_only_output]
    if not snapshot_indices:
        return {}
    history = recording.history
    recorded_digests = {output.digest for call in recording.calls for output in call.outputs}
    dependency_files = {path for call in recording.calls for path in call.get_dependency_files()}
    return {
        path: state
        for path, state in history.products.items()
        if history.get_state(path, min(snapshot_indices)) != state
        and state not in recorded_digests
        and path not in dependency_files
        and os.path.getsize(path) >= _MIN_EMBEDDED_PLACEHOLDER_BYTES
        and not _read_header(Path(path)).startswith(archives.AR_MAGIC)
    }


def find_unrecorded_files(side: Side, recording: Recording, candidates: dict[str, str]) -> Iterator[tuple[str, Path]]:
    """Yield each path in `candidates` that contained device code, and a file with those contents.

    `candidates` maps each path to its state in `recording`.
    """
    for path, state in sorted(candidates.items()):
        file = Path(recording.tree_log.find_contents_path(path, state))
        if not any(name in side.tree.format_for_display(path) for name in PROBE_DIRECTORIES) and _contains_device_code(
            file
        ):
            yield path, file


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _contains_device_code(path: Path) -> bool:
    header = _read_header(path)
    if not header.startswith((elf.MAGIC, fatbin.MAGIC, archives.AR_MAGIC)) and not _PTX_START.match(header):
        return False
    try:
        return any(_has_definitions(code) for module in read_modules(path) for code in module.code_objects)
    except FormatError:
        # The error is reported when the file is read as a unit. A host file in an unknown format is irrelevant.
        return fatbin.MAGIC in path.read_bytes()


def _has_definitions(code: CodeObject) -> bool:
    """Return whether `code` defines a function or a variable.

    nvcc embeds an empty module in a host-only object, such as that of a compiler probe.
    """
    if code.kind == "ptx":
        return bool(re.search(rb"\.(entry|func|global|const)\b", code.read_contents()))
    if code.kind == "cubin":
        symbols = elf.Elf(memoryview(code.read_contents())).read_symbols()
        return any(
            symbol.section_index and symbol.size and not symbol.name.startswith((".nv.", "__nv_reserved"))
            for symbol in symbols
        )
    return True
