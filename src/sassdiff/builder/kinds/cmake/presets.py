"""Reads the environment and the CUDA compiler of a CMake preset.

CMake passes the environment to the compilers, but does not write it to any generated file.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from sassdiff.model.errors import BuildError
from sassdiff.runtime.cache import compute_file_digest, compute_key
from sassdiff.runtime.graphs import find_reachable_nodes

type _JsonObject = dict[str, Any]
_MACRO = re.compile(r"\$(env|penv|)\{(\w+)\}")


class Preset(NamedTuple):
    environment: dict[str, str]
    compiler: str | None  # The CUDA compiler that the preset selects.


def read_preset(source_directory: Path, name: str, parent_env: dict[str, str]) -> Preset:
    """Read the configure preset `name`, and its associated build preset."""
    documents = _read_preset_files(source_directory, parent_env)
    configure_preset = _resolve_inheritance(name, _index_presets(documents, "configurePresets"))
    environment = _select_environment(
        name, configure_preset, _find_build_presets(name, _index_presets(documents, "buildPresets"))
    )
    macros = _get_builtin_macros(source_directory) | {
        "presetName": name,
        "generator": configure_preset.get("generator", ""),
    }
    variables = {variable: value for variable, value in environment.items() if value is not None}
    compiler = _get_cache_variable(configure_preset, "CMAKE_CUDA_COMPILER") or variables.get("CUDACXX")
    return Preset(
        {variable: _expand_macros(value, macros, variables, parent_env) for variable, value in variables.items()},
        _expand_macros(compiler, macros, variables, parent_env) if compiler else None,
    )


def hash_preset_settings(source_directory: Path) -> str:
    """Return a digest of the variables in all presets in `source_directory`, and of their toolchain files."""
    documents = _read_preset_files(source_directory, {})
    presets = [
        preset for kind in ("configurePresets", "buildPresets") for preset in _index_presets(documents, kind).values()
    ]
    keys = ("inherits", "cacheVariables", "environment", "toolchainFile")
    toolchain_names = [
        preset.get("toolchainFile") or _get_cache_variable(preset, "CMAKE_TOOLCHAIN_FILE") for preset in presets
    ]
    toolchain_paths = [
        source_directory / _expand_macros(name, _get_builtin_macros(source_directory), {}, {})
        for name in toolchain_names
        if isinstance(name, str)
    ]
    toolchain_digests = [compute_file_digest(path) for path in toolchain_paths if path.is_file()]
    return compute_key([[preset.get(key) for key in keys] for preset in presets], toolchain_digests)


def _get_cache_variable(preset: _JsonObject, name: str) -> Any:
    """Return the value of the cache variable `name`, which `preset` may give as an object with a type and a value."""
    variable = preset.get("cacheVariables", {}).get(name)
    return variable["value"] if isinstance(variable, dict) else variable


def _read_preset_files(source_directory: Path, parent_env: dict[str, str]) -> list[_JsonObject]:
    files = [
        path
        for path in (source_directory / "CMakePresets.json", source_directory / "CMakeUserPresets.json")
        if path.is_file()
    ]
    return [
        _read_preset_file(path)
        for path in find_reachable_nodes(files, lambda path: _find_included_files(path, source_directory, parent_env))
    ]


def _find_build_presets(configure_name: str, presets: dict[str, Any]) -> list[Any]:
    visible_presets = (
        _resolve_inheritance(name, presets) for name, preset in presets.items() if not preset.get("hidden")
    )
    return [preset for preset in visible_presets if preset.get("configurePreset") == configure_name]


def _select_environment(name: str, configure_preset: Any, build_presets: list[Any]) -> Any:
    """Return the build environment for `configure_preset`, preferring the build preset that is also named `name`."""
    same_name_presets = [preset for preset in build_presets if preset["name"] == name]
    environments = [_merge_environments(configure_preset, preset) for preset in same_name_presets or build_presets] or [
        configure_preset["environment"]
    ]
    if any(environment != environments[0] for environment in environments):
        names = ", ".join(preset["name"] for preset in build_presets)
        raise BuildError(
            f"The build presets of '{name}' ({names}) set different environments, so it is not known which to use. "
            f"Add a build preset that is also named '{name}'."
        )
    return environments[0]


def _read_preset_file(path: Path) -> _JsonObject:
    # `cmake --list-presets` has already validated this file.
    document: _JsonObject = json.loads(path.read_text(encoding="utf-8-sig"))
    return document


def _find_included_files(path: Path, source_directory: Path, parent_env: dict[str, str]) -> list[Path]:
    macros = _get_builtin_macros(source_directory) | {"fileDir": str(path.parent)}
    return [
        (path.parent / _expand_macros(name, macros, {}, parent_env)).resolve()
        for name in _read_preset_file(path).get("include", [])
    ]


def _index_presets(documents: list[_JsonObject], kind: str) -> dict[str, _JsonObject]:
    return {preset["name"]: preset for document in documents for preset in document.get(kind, [])}


def _resolve_inheritance(name: str, presets: dict[str, _JsonObject]) -> _JsonObject:
    """Return the preset `name` merged with its parents. Its own values take precedence, then its first parent's."""
    preset = presets[name]
    parents = [preset["inherits"]] if isinstance(preset.get("inherits"), str) else preset.get("inherits", [])
    merged: _JsonObject = {"environment": {}, "cacheVariables": {}}
    for layer in (*(_resolve_inheritance(parent, presets) for parent in reversed(parents)), preset):
        merged |= layer | {key: merged[key] | layer.get(key, {}) for key in ("environment", "cacheVariables")}
    return merged


def _merge_environments(configure_preset: _JsonObject, build_preset: _JsonObject) -> dict[str, str | None]:
    inherited: dict[str, str | None] = (
        configure_preset["environment"] if build_preset.get("inheritConfigureEnvironment", True) else {}
    )
    return inherited | dict(build_preset["environment"])


def _get_builtin_macros(source_directory: Path) -> dict[str, str]:
    return {
        "sourceDir": str(source_directory),
        "sourceParentDir": str(source_directory.parent),
        "sourceDirName": source_directory.name,
        "fileDir": str(source_directory),
        "hostSystemName": os.uname().sysname,
        "pathListSep": os.pathsep,
        "dollar": "$",
    }


def _expand_macros(text: str, macros: dict[str, str], variables: dict[str, str], parent_env: dict[str, str]) -> str:
    def resolve_macro(match: re.Match[str]) -> str:
        namespace, name = match.groups()
        if namespace == "env" and name in variables:
            remaining_variables = {variable: value for variable, value in variables.items() if variable != name}
            return _expand_macros(variables[name], macros, remaining_variables, parent_env)
        return parent_env.get(name, "") if namespace else macros.get(name, match[0])

    return _MACRO.sub(resolve_macro, text)
