"""Defines the record that the compiler wrapper logs for each call of a compiler or linker."""

import os
import re
from typing import NamedTuple

from msgspec import Struct

from sassdiff.builder.arguments import DEPENDENCY_FILE, DEVICE_CODE_SUFFIXES, OUTPUT_FILE, get_option_values
from sassdiff.builder.kinds.intercept.compiler_wrapper import OUTPUT_SUFFIXES

_PARTIAL_LINK_FLAGS = {"-dlink", "--device-link", "-r", "--relocatable-link", "--relocatable", "-lib", "--lib"}
_INTERMEDIATE_SUFFIXES = (".ptx", ".cup", ".gpu")


class CallInput(NamedTuple):
    path: str
    digest: str


class CallOutput(NamedTuple):
    path: str
    digest: str
    mtime_ns: int


class CompilerCall(Struct, frozen=True, eq=False):
    program: str
    arguments: list[str]  # The arguments, with options files expanded.
    cwd: str
    env: dict[str, str]
    time_ns: int
    snapshot_index: int  # The index in the TreeLog; 0 for a program other than nvcc.
    inputs: list[CallInput]
    external_inputs: list[str]
    outputs: list[CallOutput]
    external_outputs: list[str]  # The outputs outside the tree.

    @property
    def program_name(self) -> str:
        return os.path.basename(self.program)

    @property
    def is_partial_link(self) -> bool:
        """Whether the call combines its inputs into an object or archive for a later link."""
        return not _PARTIAL_LINK_FLAGS.isdisjoint(self.arguments)

    @property
    def is_link(self) -> bool:
        return self.is_partial_link or OUTPUT_SUFFIXES.keys().isdisjoint(self.arguments)

    @property
    def has_device_only_output(self) -> bool:
        """Whether the outputs are PTX, cubins or fatbins, which a build may edit or embed with any tool."""
        return not DEVICE_CODE_SUFFIXES.keys().isdisjoint(self.arguments)

    @property
    def has_output(self) -> bool:
        """Whether the call wrote a file or wrote to stdout. It is False if the call failed or discarded its output."""
        return bool(self.outputs) or "-" in get_option_values(self.arguments, OUTPUT_FILE)

    def get_dependency_files(self) -> list[str]:
        """Return the paths at which `-MD` may have written a make rule."""
        explicit_paths = [
            os.path.normpath(os.path.join(self.cwd, path))
            for path in get_option_values(self.arguments, DEPENDENCY_FILE)
        ]
        return explicit_paths or [f"{os.path.splitext(output.path)[0]}.d" for output in self.outputs]

    def get_unsupported_reason(self) -> str | None:
        """Return a phrase for how the call generates device code if sassdiff cannot reproduce that, or else None."""
        name = self.program_name
        if name == "ptxas" or ("clang" in name and re.search(r"\.cu\b|-x=?cuda", " ".join(self.arguments))):
            return f"with {name}"
        paths = [*(file.path for file in self.inputs), *self.external_inputs] if name == "nvcc" else []
        return next((f"from {os.path.basename(path)}" for path in paths if path.endswith(_INTERMEDIATE_SUFFIXES)), None)
