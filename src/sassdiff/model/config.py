"""Defines the schema of `sassdiff.toml`, and reads and validates that file."""

import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from sassdiff.model.errors import SassdiffError, format_suggestion
from sassdiff.model.variables import expand_variables

Strings = tuple[str, ...]
Archs = tuple[str | int | float, ...]
FailOn = Literal["change", "risk"]
MAX_BLOCK_SIZE = 1024
GrowthLimit = Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^\+?\d+(\.\d+)? ?%$")]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class TargetSpec(_Table, frozen=True, kw_only=True, tag_field="kind"):
    name: str | None = None
    archs: Archs = ()


class _CompiledSpec(TargetSpec, frozen=True, kw_only=True):
    flags: Strings = ()
    exclude: Strings = ()


class NvccSpec(_CompiledSpec, frozen=True, kw_only=True, tag="nvcc"):
    sources: Strings = ("**/*.cu",)


class UnconfiguredSpec(NvccSpec, frozen=True, kw_only=True, tag="nvcc"):
    """Sources without configured flags. They are compiled with the conventional include directories."""


class NvrtcSpec(_CompiledSpec, frozen=True, kw_only=True, tag="nvrtc"):
    sources: Strings
    instantiate: Strings = ()


class DatabaseSpec(_CompiledSpec, frozen=True, kw_only=True):
    targets: Strings = ()
    env: dict[str, str] = {}


class CmakeSpec(DatabaseSpec, frozen=True, kw_only=True, tag="cmake"):
    options: Strings = ()
    preset: str | None = None
    source_dir: str = "."
    prepare: Strings = ()


class CompileCommandsSpec(DatabaseSpec, frozen=True, kw_only=True, tag="compile-commands"):
    run: str | None = None
    database: str = "build/compile_commands.json"


class BuildSpec(DatabaseSpec, frozen=True, kw_only=True, tag="build"):
    run: str


class CommandSpec(TargetSpec, frozen=True, kw_only=True, tag="command"):
    run: str
    artifacts: Strings
    flags: Strings = ()
    env: dict[str, str] = {}


class InterpretedSpec(TargetSpec, frozen=True, kw_only=True):
    python: str | None = None
    paths: Strings = ()
    env: dict[str, str] = {}


class ScriptSpec(InterpretedSpec, frozen=True, kw_only=True, tag="script"):
    run: str


class PythonSpec(InterpretedSpec, frozen=True, kw_only=True):
    module: str
    ignore: Strings = ()
    fixed: bool = False  # The configured specializations apply regardless of the host code.


class NumbaSpec(PythonSpec, frozen=True, kw_only=True, tag="numba"):
    signatures: dict[str, Strings | str] = {}


class TritonKernel(_Table, frozen=True, kw_only=True):
    name: str
    signature: dict[str, str]
    constexprs: dict[str, bool | int | float | str] = {}
    divisible_by_16: Strings = ()
    options: dict[str, bool | int | str] = {}


class TritonSpec(PythonSpec, frozen=True, kw_only=True, tag="triton"):
    kernels: tuple[TritonKernel, ...] = ()


AnySpec = (
    NvccSpec
    | NvrtcSpec
    | CmakeSpec
    | BuildSpec
    | CompileCommandsSpec
    | CommandSpec
    | ScriptSpec
    | NumbaSpec
    | TritonSpec
)


class Budget(_Table, frozen=True, kw_only=True):
    """The regressions that a changed kernel may have and still pass. An omitted limit is zero."""

    kernels: Strings = ("*",)
    instructions: GrowthLimit = 0
    registers: GrowthLimit = 0
    stack_bytes: GrowthLimit = 0
    shared_bytes: GrowthLimit = 0
    occupancy: GrowthLimit = 0
    slower: bool = False  # Whether the impact `slower` is allowed.
    loop_cycles: GrowthLimit | None = None  # Per iteration of any loop. The two loop limits default to unlimited.
    loop_spills: GrowthLimit | None = None


class LaunchRule(_Table, frozen=True, kw_only=True):
    """The launch configuration of the kernels that match `kernels`."""

    kernels: Strings = ("*",)
    block: Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(max_length=3)] = ()
    dynamic_shared_bytes: Annotated[int, Meta(ge=0, le=1 << 20)] | None = None

    def __post_init__(self) -> None:
        if math.prod(self.block) > MAX_BLOCK_SIZE:
            raise ValueError(f"A block has at most {MAX_BLOCK_SIZE} threads")


class Config(_Table, frozen=True, kw_only=True):
    archs: Archs = ()
    flags: Strings = ()
    toolkit: str | None = None
    carry: Strings = ()
    kernels: Strings = ()
    ignore: Strings = ()
    strict: bool = False
    allow: Strings = ()
    fail_on: FailOn = "change"
    deny: Strings = ()
    require_coverage: bool = False
    block_size: Annotated[int, Meta(ge=1, le=MAX_BLOCK_SIZE)] | None = None
    target: tuple[AnySpec, ...] = ()
    budget: tuple[Budget, ...] = ()
    launch: tuple[LaunchRule, ...] = ()


def find_config(start: Path, root: Path) -> Config | None:
    """Return the first configuration in `start` or one of its parents up to `root`."""
    for directory in (start, *start.parents):
        for path in (directory / "sassdiff.toml", directory / "pyproject.toml"):
            if path.is_file() and (path.name == "sassdiff.toml" or b"tool.sassdiff" in path.read_bytes()):
                config = _parse_config_file(path, str(path.relative_to(root)))
                if config is not None:
                    return config
        if directory == root:
            break
    return None


def load_working_config(directory: Path, config_path: Path | str | None) -> tuple[Config, Path]:
    """Return the configuration on disk and the root of its paths, for commands that build no revision."""
    root = next((parent for parent in (directory, *directory.parents) if (parent / ".git").exists()), directory)
    return read_config(directory / config_path) if config_path else find_config(directory, root) or Config(), root


def read_config(path: Path) -> Config:
    if not path.is_file():
        raise SassdiffError(f"The configuration {path} does not exist. `sassdiff init` writes one.")
    if (config := _parse_config_file(path, str(path))) is None:
        raise SassdiffError(f"{path} has no [tool.sassdiff] table. Add one, or name another file.")
    return config


def _parse_config_file(path: Path, label: str) -> Config | None:
    try:
        table: Any = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SassdiffError(f"{label} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SassdiffError(f"{label} is not valid TOML: {error}. Correct that line.") from error
    if path.name == "pyproject.toml" and (table := table.get("tool", {}).get("sassdiff")) is None:
        return None
    table = expand_variables(table, label)
    _normalize_table(table, Config, label)
    try:
        return msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        message = re.sub(r"matching regex \S+ \S+", 'such as "5%"', str(error)).replace("`$.", "`")
        raise SassdiffError(f"{label}: {message}. Correct that key.") from error


def _normalize_table(table: object, schema: type[_Table], label: str) -> None:
    """Reject the keys of `table` that `schema` lacks, and wrap single values where it expects a list."""
    if not isinstance(table, dict):
        return
    if schema is TargetSpec:
        schema = _get_spec_class(str(table.setdefault("kind", "nvcc")), label)
    field_types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    if issubclass(schema, TargetSpec):
        field_types["kind"] = str
    for key, value in table.items():
        if key not in field_types:
            is_top_level_key = key in Config.__struct_fields__
            hint = "Move it above the first [[table]]." if is_top_level_key else format_suggestion(key, field_types)
            raise SassdiffError(f"{label}: unknown key '{key}' here. {hint}")
        kind = get_args(field_types[key])[0] if get_origin(field_types[key]) is Annotated else field_types[key]
        if get_origin(kind) is tuple:
            table[key] = _normalize_list(value, TargetSpec if key == "target" else get_args(kind)[0], label)


def _normalize_list(value: object, item_type: object, label: str) -> list[object]:
    entries = value if isinstance(value, list) else [value]
    if isinstance(item_type, type) and issubclass(item_type, _Table):
        for entry in entries:
            _normalize_table(entry, item_type, label)
    return entries


def _get_spec_class(kind: str, label: str) -> type[TargetSpec]:
    kinds: dict[str, type[TargetSpec]] = {spec.__struct_config__.tag: spec for spec in get_args(AnySpec)}
    if kind not in kinds:
        raise SassdiffError(
            f"{label}: unknown kind '{kind}'. {format_suggestion(kind, kinds)} Any build can be a 'command'."
        )
    return kinds[kind]
