"""Runs nvdisasm. Instruction words repeat, so each distinct word is disassembled and parsed only once."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from subprocess import CompletedProcess

import numpy as np
from msgspec import Struct

from sassdiff.model.arch import get_arch_number
from sassdiff.model.errors import BuildError
from sassdiff.normalizer.entities import Entity, Module
from sassdiff.normalizer.fingerprints import get_dependencies, has_128_bit_instructions, split_instruction_words
from sassdiff.normalizer.listing import Listing
from sassdiff.normalizer.source_lines import SourceLine, parse_source_lines
from sassdiff.runtime.cache import Cache, ToolFile
from sassdiff.runtime.graphs import find_reachable_nodes
from sassdiff.runtime.processes import decode_output, open_scratch_directory, run_command
from sassdiff.runtime.scheduler import Scheduler
from sassdiff.runtime.tool_version import query_tool_version
from sassdiff.sass.encoding import INSTRUCTION_BYTES, NOP, SCHEDULING
from sassdiff.sass.instructions import Instruction, parse_instruction
from sassdiff.sass.opcodes import UNDECODED_OPCODE

WORDS_PER_PROCESS = 30_000  # Starting nvdisasm takes as long as disassembling this many instruction words.
_INSTRUCTION_LINE = re.compile(r"/\*([0-9a-f]{4,})\*/ +(.*?) *;")
_MAX_ATTEMPTS = 4


class _DisassemblyRequest(Struct, frozen=True):
    tool: ToolFile
    arch: str
    code: bytes


class Disassembler:
    """Disassembles code with the newest nvdisasm that supports it."""

    def __init__(self, candidates: Iterable[ToolFile], cache: Cache, scheduler: Scheduler, timeout: float) -> None:
        self._candidates = candidates
        self._cache = cache
        self._scheduler = scheduler
        self._timeout = timeout
        self.used_versions: set[str] = set()

    def build_listings(self, entities: Iterable[Entity]) -> dict[Entity, Listing]:
        """Return the listings of `entities` and of all functions reachable from them.

        Functions whose architecture no nvdisasm supports are omitted.
        """
        functions_by_arch = defaultdict(list)
        for function in find_reachable_nodes(entities, get_dependencies):
            if function.is_code and function.content and has_128_bit_instructions(function):
                functions_by_arch[function.module.arch].append(function)
        listings: dict[Entity, Listing] = {}
        for arch, functions in functions_by_arch.items():
            decoded = self._decode_functions(arch, [function.content for function in functions]) or []
            listings |= {
                function: Listing(function, instructions)
                for function, instructions in zip(functions, decoded, strict=False)
            }
        return listings

    def read_source_lines(
        self, module: Module, functions: list[Entity]
    ) -> Iterator[tuple[Entity, list[tuple[SourceLine, ...]]]]:
        with open_scratch_directory() as directory:
            (directory / "cubin").write_bytes(self._cache.get_blob(module.digest))
            symbol_indices = ",".join(str(function.symbol_index) for function in functions)
            for tool in self._tool_versions:
                result = self._run_nvdisasm(tool, "-c", "-ndf", "-gi", "-fun", symbol_indices, directory / "cubin")
                if not result.returncode:
                    chunks = re.split(
                        r"^\s*\.section\s+\.text\.([^\s,]+),", decode_output(result.stdout), flags=re.MULTILINE
                    )
                    sections = dict(zip(chunks[1::2], chunks[2::2], strict=True))
                    yield from (
                        (function, parse_source_lines(sections[function.symbol]))
                        for function in functions
                        if function.symbol in sections
                    )
                    return

    def _decode_functions(self, arch: str, code_sections: list[bytes]) -> list[list[Instruction]] | None:
        """Return the instructions of each of `code_sections`, or None if no nvdisasm can decode them.

        Words that differ only in their scheduling bits are decoded once.
        """
        all_words = split_instruction_words(b"".join(code_sections))
        low, high = all_words[:, 0], all_words[:, 1] & ~np.uint64(SCHEDULING.mask >> 64)
        order = np.lexsort((low, high))
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(low[order]) != 0) | (np.diff(high[order]) != 0)
        table_indices = np.empty(len(order), np.int64)
        table_indices[order] = np.cumsum(is_first) - 1
        unique_words = all_words[order[is_first]]
        batch_count = min(4 * self._scheduler.worker_count, len(unique_words) // WORDS_PER_PROCESS + 1)
        batches = [batch.tobytes() for batch in np.array_split(unique_words, batch_count)]
        decoded = self._scheduler.map(partial(self._decode_batch, arch), batches)
        if not all(decoded):
            return None
        table = np.fromiter((instruction for batch in decoded for instruction in batch), object, len(unique_words))
        section_ends = np.cumsum([len(code) // INSTRUCTION_BYTES for code in code_sections])
        return [table[indices].tolist() for indices in np.split(table_indices, section_ends[:-1])]

    @cached_property
    def _tool_versions(self) -> dict[ToolFile, str]:
        """The version of each candidate that runs, newest first."""
        versions = {}
        for tool in self._candidates:
            with suppress(BuildError):
                versions[tool] = query_tool_version(Path(tool.path))
        return dict(sorted(versions.items(), key=lambda item: [-int(digits) for digits in item[1].split(".")]))

    def _run_nvdisasm(self, tool: ToolFile, *arguments: str | Path) -> CompletedProcess[bytes]:
        return self._scheduler.run_locally(
            partial(run_command, [tool.path, *arguments], timeout=self._timeout, check=False)
        )

    def _decode_batch(self, arch: str, code: bytes) -> list[Instruction]:
        sm_version = get_arch_number(arch)
        for tool, version in self._tool_versions.items():
            if texts := self._cache.get_or_compute(
                self._disassemble_with_retries,
                _DisassemblyRequest(tool, arch, code),
                list[str],
                is_valid=bool,
                description=f"a listing for {arch}",
            ):
                self.used_versions.add(f"nvdisasm {version}")
                lines = zip(range(0, len(code), INSTRUCTION_BYTES), texts, strict=True)
                return [
                    parse_instruction(line, address, code[address : address + INSTRUCTION_BYTES], sm_version)
                    for address, line in lines
                ]
        return []

    def _disassemble_with_retries(self, request: _DisassemblyRequest) -> list[str]:
        """Return the text of each instruction in `request`, or an empty list on failure.

        A word that nvdisasm rejects is kept in hexadecimal, so that it is still compared.
        """
        words = [
            request.code[start : start + INSTRUCTION_BYTES] for start in range(0, len(request.code), INSTRUCTION_BYTES)
        ]
        rejected: set[int] = set()
        for _ in range(_MAX_ATTEMPTS):
            result = self._disassemble_words(request, words, rejected)
            if not result.returncode:
                matches = _INSTRUCTION_LINE.findall(decode_output(result.stdout).replace(".reuse", ""))
                lines = {int(address, 16) // INSTRUCTION_BYTES: line for address, line in matches}
                return [
                    lines[index]
                    if lines.get(index) and index not in rejected
                    else f"{UNDECODED_OPCODE} {word[::-1].hex()}"
                    for index, word in enumerate(words)
                ]
            if not (addresses := re.findall(r"at address 0x([0-9a-f]+)", decode_output(result.stderr))):
                break
            rejected.update(int(address, 16) // INSTRUCTION_BYTES for address in addresses)
        return []

    def _disassemble_words(
        self, request: _DisassemblyRequest, words: list[bytes], rejected: set[int]
    ) -> CompletedProcess[bytes]:
        # A NOP replaces each rejected word to preserve the addresses from which nvdisasm computes branch targets.
        nop_word = NOP.to_bytes(INSTRUCTION_BYTES, "little")
        with open_scratch_directory() as directory:
            (directory / "code").write_bytes(
                b"".join(nop_word if index in rejected else word for index, word in enumerate(words))
            )
            return self._run_nvdisasm(request.tool, "-ndf", "-b", request.arch.replace("sm_", "SM"), directory / "code")
