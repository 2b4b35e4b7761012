"""Reads the launch log of a script's processes: the launches as images, and the files that the script read."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from sassdiff.binaries.elf import FUNCTION_SYMBOL, Elf
from sassdiff.builder.artifacts import read_artifact
from sassdiff.builder.hermeticity import classify_input_files
from sassdiff.builder.include_scanner import build_include_graph
from sassdiff.builder.jobs import InputFiles, PythonKernels
from sassdiff.builder.sides import Side
from sassdiff.jit_worker import protocol
from sassdiff.jit_worker.protocol import Launch, MockDependence, Program, Response, SourceLine
from sassdiff.model.arch import get_arch_number
from sassdiff.model.errors import BuildError, FormatError
from sassdiff.model.mangling import parse_unqualified_name
from sassdiff.model.units import Image, LaunchSite, Specialization


class _Cubin(NamedTuple):
    arch: int
    image: Image
    kernels: list[str]
    functions: list[str]  # Kernels and device functions.


class LaunchLogReader:
    def __init__(self, side: Side, exchange_directory: Path) -> None:
        self._side, self._exchange_directory = side, exchange_directory
        self._get_cubins = cache(self._read_cubins)
        self._symbols: set[str] = set()

    def read_errors(self) -> list[str]:
        return list(dict.fromkeys(self._read_entries(protocol.ERRORS_FILE, str)))

    def read_images(self, arch: str) -> dict[int, list[Image]]:
        """Return the images by architecture number: one for each kernel and block shape that it was launched with."""
        launch_sites = defaultdict(list)
        unique_launches = {}
        for order, (cubin, launch) in enumerate(self._iter_kernel_launches(arch)):
            key = cubin.image.digest, repr(replace(launch, site_digest="", inputs_digest="", grid=()))
            unique_launches[key] = cubin, launch
            launch_sites[key].append(LaunchSite(order, launch.site_digest, launch.inputs_digest))
        images_by_arch = defaultdict(list)
        for key, (cubin, launch) in unique_launches.items():
            self._symbols.add(launch.symbol)
            image = msgspec.structs.replace(
                cubin.image,
                names={launch.symbol: launch.specialization.kernel_name or launch.symbol},
                block=launch.block,
                parameters=tuple(launch.specialization.parameter_names),
                dynamic_shared_bytes=launch.dynamic_shared_bytes,
                specialization=Specialization(launch.specialization.settings, tuple(launch_sites[key])),
            )
            images_by_arch[cubin.arch].append(image)
        return images_by_arch

    def read_python_kernels(self, input_files: InputFiles, interpreter: str) -> PythonKernels:
        """Return the kernels that the script covers. Call `read_images` first, which collects their symbols."""
        locations = {location for launch in self._launches for location in launch.specialization.source_locations}
        launched = frozenset((os.path.relpath(file, self._side.tree.root), line) for file, line in locations)
        mock_dependences = frozenset(
            (os.path.relpath(entry.file, self._side.tree.root), entry.first_line, entry.last_line)
            for entry in self._read_entries(protocol.MOCK_DEPENDENCES_FILE, MockDependence)
        )
        return PythonKernels(
            is_script=True,
            launched=launched,
            symbols=frozenset(self._symbols),
            files=input_files.in_tree,
            interpreter=interpreter,
            mock_dependences=mock_dependences,
            ir_lines=self.read_source_lines(protocol.IR_LINES_FILE),
            executed_lines=self.read_source_lines(protocol.EXECUTED_LINES_FILE),
            grids=self._collect_grids(),
        )

    def read_source_lines(self, file_name: str) -> dict[str, set[int]]:
        """Return the lines in the log `file_name`, by their path relative to the root of the tree."""
        lines_by_path = defaultdict(set)
        for entry in self._read_entries(file_name, SourceLine):
            lines_by_path[os.path.relpath(entry.file, self._side.tree.root)].add(entry.line)
        return dict(lines_by_path)

    def _collect_grids(self) -> dict[str, set[tuple[int, ...]]]:
        grids = defaultdict(set)
        for launch in (launch for launch in self._launches if launch.grid):
            name = launch.specialization.kernel_name or parse_unqualified_name(launch.symbol).identifier
            grids[name].add(launch.grid)
        return dict(grids)

    def collect_input_files(self, response: Response) -> InputFiles:
        """Return the modules that the script imported, the files it opened, and the headers its programs may read."""
        files = [*response.module_files, *filter(os.path.isfile, self._read_entries(protocol.OPENED_PATHS_FILE, str))]
        search_dirs = list(response.search_dirs)
        for program in self._read_entries(protocol.PROGRAMS_FILE, Program):
            source = str(self._exchange_directory / program.source_file)
            files += build_include_graph(self._side.tree, [source], program.include_dirs).files
            search_dirs += program.include_dirs
        return classify_input_files(self._side, files, search_dirs)

    @cached_property
    def _launches(self) -> list[Launch]:
        return self._read_entries(protocol.LAUNCHES_FILE, Launch)

    def _iter_kernel_launches(self, arch: str) -> Iterator[tuple[_Cubin, Launch]]:
        """Yield each launch with its cubin, and an entry for each kernel that was only compiled or loaded."""
        launched = {(launch.code_file, launch.symbol) for launch in self._launches if launch.block}
        for launch in self._launches:
            cubins = self._get_cubins(launch.code_file, arch)
            if launch.symbol and not any(launch.symbol in cubin.functions for cubin in cubins):
                raise BuildError(
                    f"The script launches {launch.symbol}, which its module does not define. Check the kernel's name."
                )
            for cubin in cubins:
                for symbol in {launch.symbol}.intersection(cubin.functions) if launch.symbol else cubin.kernels:
                    if launch.block or (launch.code_file, symbol) not in launched:
                        yield cubin, replace(launch, symbol=symbol)

    def _read_cubins(self, code_file: str, arch: str) -> list[_Cubin]:
        side, session = self._side, self._side.session
        try:
            artifact = read_artifact(
                self._exchange_directory / code_file,
                "",
                (arch,),
                side.toolkit,
                session,
                side.tree.virtualize_binary_paths,
            )
        except FormatError as error:
            raise BuildError(
                f"The script loads code that sassdiff cannot read: {str(error).partition(': ')[2]}"
            ) from error
        cubins = []
        for (_, build_arch), build in artifact.builds.items():
            for image in build.images:
                elf = Elf(memoryview(session.cache.get_blob(image.digest)))
                functions = [
                    symbol.name
                    for symbol in elf.read_symbols()
                    if symbol.type == FUNCTION_SYMBOL and symbol.section_index
                ]
                cubins.append(_Cubin(get_arch_number(build_arch), image, elf.read_kernel_names(), functions))
        return cubins

    def _read_entries[T](self, file_name: str, entry_type: type[T]) -> list[T]:
        file = self._exchange_directory / file_name
        return msgspec.json.Decoder(entry_type).decode_lines(file.read_bytes()) if file.exists() else []
