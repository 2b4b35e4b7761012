"""Finds the programs and libraries of a recorded build that contain each compilation, by matching file contents."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sassdiff.binaries import archives
from sassdiff.builder.kinds.intercept.calls import CompilerCall
from sassdiff.builder.kinds.intercept.interception import Recording
from sassdiff.builder.kinds.nvcc.device_link import read_device_link
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation
from sassdiff.builder.sides import Side
from sassdiff.model.errors import FormatError
from sassdiff.model.units import DeviceLink
from sassdiff.runtime.cache import compute_digest


class CompiledSource(NamedTuple):
    """One compilation of one source file."""

    call: CompilerCall
    path: str


class PrebuiltObject(NamedTuple):
    """A link input that no recorded call wrote."""

    path: str
    digest: str


type LinkMember = CompiledSource | PrebuiltObject


class LinkGraph:
    def __init__(self, side: Side, recording: Recording, compilations: dict[CompilerCall, list[Compilation]]) -> None:
        self._side, self._recording = side, recording
        # The three dictionaries are keyed by the digest of a recorded output.
        self._members: dict[str, list[LinkMember]] = {}
        self._archs: dict[str, tuple[str, ...]] = {}  # The architectures of the output's device link.
        self._libraries: dict[str, tuple[str, ...]] = {}
        # Programs include shared libraries. Linking against one copies none of its code.
        self._program_digests: set[str] = set()
        self._consumed_digests: set[str] = set()
        for call in recording.calls:
            self._add_call(call, [CompiledSource(call, compilation.path) for compilation in compilations[call]])
        self._containers = self._find_containers()
        self.links = self._find_links()

    def _find_links(self) -> dict[LinkMember, list[DeviceLink]]:
        links = defaultdict(list)
        for path, state in sorted(self._containers.items()):
            name = self._side.tree.format_for_display(path)
            libraries, archs = self._libraries.get(state, ()), self._archs.get(state, ())
            for position, member in enumerate(dict.fromkeys(self._iter_members(path, state))):
                links[member].append(DeviceLink(name, position, libraries, archs, state in self._consumed_digests))
        return links

    def get_program_names(self) -> set[str]:
        """Return the names of the links that a linker produced, as opposed to archives and copies."""
        return {
            self._side.tree.format_for_display(path)
            for path, state in self._containers.items()
            if state in self._program_digests
        }

    def find_prebuilt_files(self) -> dict[str, str]:
        """Return, by path, the state of each product or link input that does not consist only of recorded outputs."""
        products = self._recording.history.products.items()
        members = [*self.links, *(member for product in products for member in self._iter_members(*product))]
        return {member.path: member.digest for member in members if isinstance(member, PrebuiltObject)}

    def _add_call(self, call: CompilerCall, sources: list[CompiledSource]) -> None:
        if not call.is_link:
            has_output_per_source = len(sources) == len(call.outputs)
            for index, output in enumerate(call.outputs):
                self._members.setdefault(output.digest, []).extend(
                    sources[index : index + 1] if has_output_per_source else sources
                )
            return
        source_paths = {source.path for source in sources}
        inputs = [
            file for file in call.inputs if file.path not in source_paths and file.digest not in self._program_digests
        ]
        self._consumed_digests.update(file.digest for file in inputs)
        members = [*sources, *(member for file in inputs for member in self._iter_members(*file))]
        archs = read_device_link(self._side, call.arguments) if call.program_name == "nvcc" else ()
        for output in call.outputs:
            self._members.setdefault(output.digest, []).extend(members)
            self._archs[output.digest] = next(filter(None, (self._archs.get(file.digest) for file in inputs)), archs)
            self._libraries[output.digest] = tuple(path for path in call.external_inputs if "libcuda" not in path)
            if not call.is_partial_link:
                self._program_digests.add(output.digest)

    def _iter_members(self, path: str, state: str) -> Iterator[LinkMember]:
        if state in self._members:
            yield from self._members[state]
            return
        member_digests = self._hash_archive_members(path, state)
        for member_digest in member_digests:
            yield from self._members.get(member_digest, ())
        if not member_digests or not self._members.keys() >= set(member_digests):
            yield PrebuiltObject(path, state)

    def _hash_archive_members(self, path: str, state: str) -> list[str]:
        """Return the digest of each member of the file `path` in `state`, or an empty list if it is not an archive."""
        file = Path(self._recording.tree_log.find_contents_path(path, state))
        with file.open("rb") as stream:
            if stream.read(len(archives.AR_MAGIC)) != archives.AR_MAGIC:
                return []
        try:
            return [compute_digest(bytes(body)) for _, body in archives.iter_ar_members(memoryview(file.read_bytes()))]
        except FormatError:
            return []

    def _find_containers(self) -> dict[str, str]:
        """Return, by path, the state of each program, library and copied object that may contain code."""
        calls, products = self._recording.calls, self._recording.history.products
        objects = {(output.path, output.digest) for call in calls if not call.is_link for output in call.outputs}
        # A program that the build deleted, for example after running it, still counts under its linker output path.
        product_states = set(products.values())
        deleted_outputs = {
            output.path: output.digest
            for call in calls
            if call.is_link
            for output in call.outputs
            if output.digest not in product_states
        }
        return {
            path: state
            for path, state in (deleted_outputs | products).items()
            if (path, state) not in objects
            and (
                (state in self._members and state not in self._consumed_digests)
                or self._hash_archive_members(path, state)
            )
        }
