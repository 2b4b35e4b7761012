"""Defines the requests, responses and log entries that the parent and a worker exchange as JSON."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple


@dataclass(frozen=True)
class NvrtcRequest:
    libraries: list[str]
    source: str
    options: list[str]
    name_expressions: list[str]


@dataclass(frozen=True)
class MockDevice:
    """The properties that the mock GPU reports to user code."""

    arch: int
    name: str
    sm_count: int
    shared_bytes_per_sm: int
    max_blocks_per_sm: int
    max_threads_per_sm: int
    driver_path: str  # The path of the mock libcuda.

    @property
    def compute_capability(self) -> tuple[int, int]:
        return divmod(self.arch, 10)


@dataclass(frozen=True)
class PythonRequest:
    import_roots: list[str]
    device: MockDevice
    with_line_info: bool


def decode_device_field(fields: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `fields` in which the JSON object under "device" is a `MockDevice`."""
    return fields | {"device": MockDevice(**fields["device"])}


@dataclass(frozen=True)
class ScriptRequest(PythonRequest):
    arguments: list[str]


@dataclass(frozen=True)
class ModuleRequest(PythonRequest):
    module: str
    ignore_patterns: list[str]

    def is_ignored(self, kernel_name: str) -> bool:
        """Return whether an ignore pattern matches `kernel_name`, with or without the module as its prefix."""
        variants = (kernel_name, kernel_name.removeprefix(f"{self.module}."), f"{self.module}.{kernel_name}")
        return any(fnmatchcase(variant, pattern) for pattern in self.ignore_patterns for variant in variants)


@dataclass(frozen=True)
class NumbaRequest(ModuleRequest):
    signatures: dict[str, list[str]]


@dataclass(frozen=True)
class TritonEntry:
    """One `[[target.kernels]]` table. The field names are its configuration keys."""

    name: str
    signature: dict[str, str]
    constexprs: dict[str, Any]
    divisible_by_16: list[str]
    options: dict[str, Any]


@dataclass(frozen=True)
class TritonRequest(ModuleRequest):
    kernels: list[TritonEntry]


class CompiledImage(NamedTuple):
    cubin: bytes
    ptx: str
    kernel_names: dict[str, str]  # The display name of each symbol.
    dynamic_shared_bytes: int = 0
    log: str = ""


class CompileResult(NamedTuple):
    tool_versions: str
    images: list[CompiledImage]
    unmatched_names: tuple[str, ...] = ()  # The configured kernel names that match no kernel.


@dataclass(frozen=True)
class ImageMetadata:
    """Describes `<index>.cubin` and `<index>.ptx` in the exchange directory, by its index in `Response.images`."""

    kernel_names: dict[str, str]
    dynamic_shared_bytes: int
    log: str


@dataclass
class Response:
    module_files: list[str] = field(default_factory=list)
    search_dirs: list[str] = field(default_factory=list)
    tool_versions: str = ""
    images: list[ImageMetadata] = field(default_factory=list)
    unmatched_names: list[str] = field(default_factory=list)
    error: str | None = None
    is_module_missing: bool = False
    has_exited_early: bool = False  # The script exited with a failure status, and its output gives the reason.


@dataclass(frozen=True)
class Specialization:
    kernel_name: str = ""  # Empty if the kernel has no name other than its symbol.
    settings: dict[str, str] = field(default_factory=dict)  # The types, constants and options that it was compiled for.
    source_locations: list[tuple[str, int]] = field(default_factory=list)  # A file and line for each Python function.
    parameter_names: list[str] = field(default_factory=list)  # The parameters of the compiled code.


@dataclass(frozen=True)
class Launch:
    """An entry of `LAUNCHES_FILE`. If `block` is empty, the code was only compiled or loaded."""

    code_file: str  # A file in the exchange directory.
    symbol: str  # Empty for all kernels in `code_file`.
    specialization: Specialization
    block: tuple[int, ...]
    dynamic_shared_bytes: int
    site_digest: str  # A digest of the launch site.
    inputs_digest: str  # A digest of the dtypes and shapes of the array arguments.
    grid: tuple[int, ...] = ()


@dataclass(frozen=True)
class SourceLine:
    """An entry of `IR_LINES_FILE` or `EXECUTED_LINES_FILE`."""

    file: str
    line: int


@dataclass(frozen=True)
class Program:
    """An entry of `PROGRAMS_FILE`: C++ source that was compiled at run time."""

    source_file: str  # A file in the exchange directory.
    include_dirs: list[str]


@dataclass(frozen=True)
class MockDependence:
    """An entry of `MOCK_DEPENDENCES_FILE`: lines whose launches may differ on a GPU, where kernels write results."""

    file: str
    first_line: int
    last_line: int | None  # None for all code that runs after `first_line` in its function or module.


IR_LINES_FILE, EXECUTED_LINES_FILE = "ir_lines.jsonl", "executed_lines.jsonl"
MOCK_DEPENDENCES_FILE = "mock_dependences.jsonl"
LAUNCHES_FILE, PROGRAMS_FILE, ERRORS_FILE, OPENED_PATHS_FILE = (
    "launches.jsonl",
    "programs.jsonl",
    "problems.jsonl",
    "opened.jsonl",
)
EXCHANGE_DIRECTORY_VARIABLE = "SASSDIFF_SCRIPT_EXCHANGE"


class WorkerError(Exception):
    """A failure that is reported without a traceback."""


class EarlyExitError(WorkerError):
    pass
