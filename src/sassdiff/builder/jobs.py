"""Defines the jobs that a target kind plans: one for each unit of a side."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.structs import replace

from sassdiff.builder.sides import Side
from sassdiff.model.units import Build, DeviceLink


@dataclass(frozen=True)
class InputFiles:
    """The files that a job read, with symbolic links resolved."""

    in_tree: frozenset[str]  # Paths relative to the root of the source tree.
    external: tuple[str, ...]
    search_directories: tuple[str, ...]  # The directories that were searched for the external files.


@dataclass(frozen=True)
class ScanResult:
    """A summary of a job's inputs. Jobs with equal `key` run the same tools and options on the same contents."""

    key: str
    cost: float  # The estimated compile time in seconds, or 0 if the result is cached.
    is_relocatable: bool = False  # If true, a device link decides what the code calls and reads.
    settings_key: str = ""  # A key that covers everything except the file contents.


@dataclass(frozen=True, kw_only=True)
class PythonKernels:
    """The kernels of the tree's Python code that a job compiles."""

    module: str = ""  # The file whose kernels are all compiled.
    configured_names: list[str] = field(default_factory=list)  # Kernels of `module` with configured specializations.
    is_fixed: bool = False  # If true, host code can launch only the configured specializations.
    is_script: bool = False
    launched: frozenset[tuple[str, int]] = frozenset()  # The file and one line of each kernel that a script launched.
    symbols: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()  # The files that the job read.
    interpreter: str = ""
    # Each entry is a file, and the first and last of its lines whose launches depend on kernel outputs.
    # See MockDependence.
    mock_dependences: frozenset[tuple[str, int, int | None]] = frozenset()
    ir_lines: dict[str, set[int]] = field(default_factory=dict)  # By file, the statements that Triton compiled.
    executed_lines: dict[str, set[int]] = field(default_factory=dict)  # By file, the host lines that a script ran.
    grids: dict[str, set[tuple[int, ...]]] = field(default_factory=dict)  # By kernel name, the grids of its launches.


@dataclass(frozen=True)
class CompiledLines:
    """The lines of one file that have a location in a job's kernels."""

    lines: frozenset[int]
    is_optimized: bool = False  # If true, a line that was compiled may have lost its location.


@dataclass(kw_only=True, eq=False)
class Job(ABC):
    side: Side
    source: str  # The source file or artifact, relative to the root of the tree.
    arch: str
    variant: str = ""  # The name that distinguishes and selects targets that share a source.
    flags: list[str] = field(default_factory=list)
    links: tuple[DeviceLink, ...] = ()
    has_guessed_flags: bool = False  # If true, neither a build nor a configuration specifies the flags.
    builds_ignored_kernels: ClassVar[bool] = True
    source_suffixes: ClassVar[tuple[str, ...]] = ()  # The suffixes of its input files, besides those of C++.

    def scan_inputs(self) -> ScanResult | None:
        """Return a cheaply computed summary of the job's inputs, or None if only a build can determine them."""
        return None

    @abstractmethod
    def build_unit(self) -> Build:
        pass

    @abstractmethod
    def get_input_files(self) -> InputFiles | None:
        """Return the files that the job read, or None if they are unknown.

        This is called after `scan_inputs` and after `build_unit`, to check that the job read from its own tree.
        """

    def build_with_line_info(self) -> Build:
        """Build the same code as `build_unit`, with line information if this kind can add it."""
        return self.build_unit()

    def has_same_tokens(self, other: "Job") -> bool:
        """Return whether the compiler sees no difference between the sources of this job and `other`.

        This is called only for jobs with equal settings and different file contents.
        """
        return False

    def compile_common_prefix(self, other: "Job") -> None:  # noqa: B027
        """Do once the compilation that this job shares with `other`, the other side's job, if this kind can."""

    def compute_front_end_key(self) -> str | None:
        """Return a key that, with the settings, determines the code. It runs only the first stage of `build_unit`."""
        return None

    def read_preprocessed_lines(self, path: str) -> dict[int, bytes] | None:
        """Return the preprocessor's output for each line of the in-tree file `path`, or None if it is unknown."""
        return None

    def find_compiled_lines(self, path: str) -> CompiledLines | None:
        """Return the lines of the in-tree C++ file `path` that are in the kernels, or None if they are unknown."""
        return None

    def get_python_kernels(self) -> PythonKernels | None:
        return None

    def may_define_kernel(self, names: list[list[str]]) -> bool:
        """Return False if this job defines no kernel with any of `names`, each given as a list of identifiers."""
        return True

    @abstractmethod
    def format_command(self) -> str:
        """Return the command that `sassdiff targets` prints for this job."""

    def format_flags(self) -> tuple[str, ...]:
        """Return the flags with paths relative to the tree's root, so that sides that build alike have equal flags."""
        return tuple(map(self.side.tree.format_for_display, self.flags))


@dataclass(kw_only=True, eq=False)
class FinishedJob(Job):
    """A job whose unit was built, or failed, while its side was being planned."""

    result: Build
    description: str = ""

    def build_unit(self) -> Build:
        return replace(self.result, links=self.links) if self.links else self.result

    def get_input_files(self) -> None:
        return None

    def format_command(self) -> str:
        return self.description


class Batch(ABC):
    """One build that produces many units, which are known only after it has run."""

    @abstractmethod
    def run_build(self) -> list[Job]:
        pass

    @abstractmethod
    def preview_jobs(self) -> list[Job]:
        """Return placeholder jobs for `sassdiff targets`, which runs no build."""
