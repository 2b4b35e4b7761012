"""Maps each target spec to its kind, which is imported on demand, and selects the default specs."""

import glob
import pkgutil
from typing import Any

from sassdiff.builder.build_scripts import root_makefile_calls_nvcc
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.sides import Side
from sassdiff.model import config

_KINDS: dict[type[config.TargetSpec], str] = {
    config.NvccSpec: "nvcc.kind:NvccKind",
    config.UnconfiguredSpec: "nvcc.kind:UnconfiguredKind",
    config.CmakeSpec: "cmake.kind:CmakeKind",
    config.CompileCommandsSpec: "compile_commands:CompileCommandsKind",
    config.BuildSpec: "intercept.kind:BuildKind",
    config.ScriptSpec: "jit.script:ScriptKind",
    config.CommandSpec: "command:CommandKind",
    config.NvrtcSpec: "jit.nvrtc:NvrtcKind",
    config.NumbaSpec: "jit.module_targets:NumbaKind",
    config.TritonSpec: "jit.module_targets:TritonKind",
}


def create_kind(spec: config.TargetSpec) -> Kind[Any]:
    kind: Kind[Any] = pkgutil.resolve_name(f"{__name__}.{_KINDS[type(spec)]}")(spec)
    return kind


def get_target_specs(side: Side) -> tuple[config.TargetSpec, ...]:
    if scripts := side.session.options.run:
        return tuple(config.ScriptSpec(run=script) for script in scripts)
    return side.config.target or (detect_default_spec(side),)


def detect_default_spec(side: Side) -> config.TargetSpec:
    """Return the spec to use if `side` has no configured target."""
    if "CMakeLists.txt" in side.tree.files or side.session.options.preset:
        from sassdiff.builder.kinds.cmake.project_detection import mentions_cuda

        if side.session.options.preset or mentions_cuda(side.tree.root, list(side.tree.files)):
            return config.CmakeSpec()
    if root_makefile_calls_nvcc(side.tree.root, side.tree.files):
        return config.BuildSpec(run="make")
    return config.UnconfiguredSpec()


def runs_default_makefile(side: Side) -> bool:
    return not side.config.target and isinstance(get_target_specs(side)[0], config.BuildSpec)


def detect_spec_for_file(side: Side, source: str) -> config.TargetSpec:
    """Return the spec for `source`, a file that --target names and that no known target covers."""
    if not source.endswith(".py"):
        return config.UnconfiguredSpec(sources=(glob.escape(source),))
    if b"@triton." in (side.tree.root / source).read_bytes():
        return config.TritonSpec(module=source)
    return config.NumbaSpec(module=source)
