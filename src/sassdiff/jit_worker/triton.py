"""Compiles Triton and Gluon kernels through Triton's JIT, once for each configuration of an autotuned kernel."""

import ast
import gc
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from .adapters import install_mock_gpu
from .definitions import is_defined_in_tree, parse_module, reject_deferred_kernels, resolve_name
from .import_hook import import_from_tree
from .launch_log import LaunchLog
from .main import import_dependency
from .protocol import CompiledImage, CompileResult, TritonEntry, TritonRequest, WorkerError, decode_device_field
from .triton_arguments import build_sample_arguments


def read_request(fields: dict[str, Any]) -> TritonRequest:
    kernels = [TritonEntry(**entry) for entry in fields.pop("kernels")]
    return TritonRequest(**decode_device_field(fields), kernels=kernels)


def compile_target(request: TritonRequest, exchange_directory: Path) -> CompileResult:
    install_mock_gpu(LaunchLog(request, exchange_directory))
    triton = import_dependency("triton", "triton")
    module = import_from_tree(request.module, request.import_roots)
    kernels = _find_kernels(triton, module)
    _require_signatures(triton, module, kernels, request)
    configured_names = [entry.name for entry in request.kernels]
    images = []
    for entry in request.kernels:
        if entry.name in kernels:
            name = f"{module.__name__}.{entry.name}({', '.join(entry.signature.values())})"
            distinguishing_settings = entry.constexprs | entry.options if configured_names.count(entry.name) > 1 else {}
            for settings, compiled in _compile_specializations(triton, kernels[entry.name], entry):
                suffix = ", ".join(f"{key}={value}" for key, value in (distinguishing_settings | settings).items())
                kernel_names = {compiled.name: f"{name} [{suffix}]" if suffix else name}
                images.append(
                    CompiledImage(compiled.asm["cubin"], compiled.asm["ptx"], kernel_names, compiled.metadata.shared)
                )
    unmatched_names = tuple(name for name in configured_names if name not in kernels)
    return CompileResult(f"Triton {triton.__version__}", images, unmatched_names)


def _find_kernels(triton: Any, module: ModuleType) -> dict[str, Any]:
    """Return the kernels of `module` by variable name, or by qualified name if they are in a class or a container."""
    kernels = {name: value for name, value in vars(module).items() if isinstance(value, triton.KernelInterface)}
    all_kernels = [value for value in gc.get_objects() if triton.KernelInterface in type(value).__mro__]
    excluded_ids = {id(kernel) for kernel in kernels.values()} | {id(kernel.fn) for kernel in all_kernels}
    for kernel in all_kernels:
        function = _get_wrapper_chain(kernel)[-1].fn
        if id(kernel) not in excluded_ids and function.__module__ == module.__name__:
            kernels.setdefault(function.__qualname__.replace("<locals>.", ""), kernel)
    return kernels


def _require_signatures(triton: Any, module: ModuleType, kernels: dict[str, Any], request: TritonRequest) -> None:
    """Raise WorkerError for a kernel that `module` defines or launches and `request` neither configures nor ignores."""
    functions = {name: _get_wrapper_chain(kernel)[-1] for name, kernel in kernels.items()}
    gluon = import_dependency("triton.experimental.gluon", "triton")
    reject_deferred_kernels(module, [triton.jit, gluon.jit], [function.fn for function in functions.values()], request)
    callee_ids = {id(value) for function in functions.values() for value in _iter_referenced_values(function)}
    launched_ids = set(map(id, _iter_launched_kernels(module)))
    configured_ids = {id(functions[entry.name]) for entry in request.kernels if entry.name in functions}
    for name, function in functions.items():
        is_entry_point = function.fn.__module__ == module.__name__ and id(function) not in callee_ids
        is_launched = id(kernels[name]) in launched_ids and is_defined_in_tree(function.fn)
        if (is_entry_point or is_launched) and id(function) not in configured_ids and not request.is_ignored(name):
            raise WorkerError(_describe_missing_signature(module.__name__, name, kernels[name]))


def _iter_referenced_values(function: Any) -> Iterator[object]:
    namespace = function.get_capture_scope()
    nodes = ast.walk(function.parse())
    return (resolve_name(node, namespace) for node in nodes if isinstance(node, ast.Name | ast.Attribute))


def _iter_launched_kernels(module: ModuleType) -> Iterator[object]:
    """Yield the value of `kernel` for each expression `kernel[grid](...)` in `module`."""
    for node in ast.walk(parse_module(module)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript):
            yield resolve_name(node.func.value, vars(module))


def _get_wrapper_chain(kernel: Any) -> list[Any]:
    """Return the autotuner and heuristics wrappers of `kernel`, outermost first, followed by its JIT function."""
    return [kernel] if hasattr(kernel, "params") else [kernel, *_get_wrapper_chain(kernel.fn)]


def _get_autotune_configs(kernel: Any) -> list[dict[str, Any]]:
    """Return the keyword arguments of each autotune configuration of `kernel`, or `[{}]` if it has none."""
    return [
        config.all_kwargs() for wrapper in _get_wrapper_chain(kernel) for config in getattr(wrapper, "configs", [])
    ] or [{}]


def _compile_specializations(triton: Any, kernel: Any, entry: TritonEntry) -> list[tuple[dict[str, Any], Any]]:
    """Return each compiled specialization of `kernel` for `entry`, after the settings that distinguish it."""
    function, configs = _get_wrapper_chain(kernel)[-1], _get_autotune_configs(kernel)
    for name in {*entry.signature, *entry.constexprs, *entry.divisible_by_16} - set(function.arg_names):
        valid_names = ", ".join(function.arg_names)
        raise WorkerError(f"{entry.name} has no argument {name}; it has {valid_names}. Correct sassdiff.toml.")
    is_autotuned = configs != [{}]
    pruned_configs = _apply_early_pruning(kernel, build_sample_arguments(triton, function, entry, configs[0]))
    # The autotuner skips a configuration that raises one of these errors. If the result of pruning is unknown, a
    # configuration that raises any other error may be one that the autotuner never compiles.
    skipped_errors = (
        triton.OutOfResources,
        triton.compiler.errors.CompileTimeAssertionFailure,
        triton.runtime.errors.PTXASError,
    )
    tolerated_errors = () if not is_autotuned else Exception if pruned_configs is None else skipped_errors
    specializations, failures = [], []
    for config in pruned_configs or configs:
        arguments = build_sample_arguments(triton, function, entry, config)
        heuristic_values = _evaluate_heuristics(kernel, arguments, entry)
        try:
            specializations.append((config, _compile_kernel(triton, function, heuristic_values | arguments, entry)))
        except tolerated_errors as error:
            failures.append(error)
        # If `entry` overrides the heuristics, their values are compiled too, so that an edit to them is detected.
        if arguments | heuristic_values != heuristic_values | arguments:
            with suppress(triton.TritonError):
                specializations.append(
                    (
                        config | {"heuristics": "on"},
                        _compile_kernel(triton, function, arguments | heuristic_values, entry),
                    )
                )
    if len(failures) == len(pruned_configs or configs):
        raise failures[0]
    return specializations


class _ConstexprArguments(dict[str, Any]):
    """The constexpr arguments. `get` raises KeyError for any other argument, since its real value is unknown."""

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]


def _apply_early_pruning(kernel: Any, arguments: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the configurations that `early_config_prune` keeps, or None if that depends on run-time arguments."""
    autotuner = next(
        (wrapper for wrapper in _get_wrapper_chain(kernel) if getattr(wrapper, "early_config_prune", None)), None
    )
    if autotuner is None:
        return _get_autotune_configs(kernel)
    names = {parameter.name for parameter in _get_wrapper_chain(kernel)[-1].params if parameter.is_constexpr}
    constexprs = {name: arguments[name] for name in names & arguments.keys() - _get_autotune_configs(kernel)[0].keys()}
    try:
        configs = autotuner.early_config_prune(autotuner.configs, _ConstexprArguments(constexprs), **constexprs)
        return [config.all_kwargs() for config in configs] or None
    except Exception:
        return None


def _evaluate_heuristics(kernel: Any, arguments: dict[str, Any], entry: TritonEntry) -> dict[str, Any]:
    """Return the values that the `@triton.heuristics` of `kernel` compute from the sample `arguments`."""
    defaults = {param.name: param.default for param in _get_wrapper_chain(kernel)[-1].params if param.has_default}
    heuristic_values: dict[str, Any] = {}
    for wrapper in _get_wrapper_chain(kernel)[:-1]:
        for name, heuristic in getattr(wrapper, "values", {}).items():
            try:
                heuristic_values[name] = heuristic(defaults | arguments | heuristic_values)
            except Exception as error:
                if name not in arguments:
                    raise WorkerError(
                        f"The heuristic for {name} of {entry.name} needs real arguments ({error!r}). "
                        "Give its value in `constexprs` or `options`."
                    ) from error
    return heuristic_values


def _compile_kernel(triton: Any, function: Any, arguments: dict[str, Any], entry: TritonEntry) -> Any:
    required_names = (param.name for param in function.params if not param.has_default or param.name in entry.signature)
    if missing_names := [name for name in required_names if name not in arguments]:
        raise WorkerError(
            f"{entry.name} needs {', '.join(missing_names)}. Give a `tl.constexpr` a value in `constexprs`, "
            "and any other argument a type in `signature`."
        )
    backend = triton.compiler.make_backend(triton.runtime.driver.active.get_current_target())
    for name in arguments.keys() - {*function.arg_names, *vars(backend.parse_options({}))}:
        raise WorkerError(f"Triton has no launch option {name}. It has num_warps, num_stages, maxnreg and others.")
    return function.run(grid=(1,), warmup=True, **arguments)


def _describe_missing_signature(module_name: str, name: str, kernel: Any) -> str:
    params = [
        param for param in _get_wrapper_chain(kernel)[-1].params if param.name not in _get_autotune_configs(kernel)[0]
    ]
    signature = ", ".join(f'{param.name} = "*fp32"' for param in params if not param.is_constexpr)
    constexprs = ", ".join(f"{param.name} = 128" for param in params if param.is_constexpr and not param.has_default)
    return (
        f"The kernel {module_name}.{name} has no signature, so its code is unknown. Add to sassdiff.toml, with its "
        f'real types:\n[[target]]\nkind = "triton"\nmodule = "{module_name}"\n[[target.kernels]]\nname = "{name}"\n'
        f"signature = {{ {signature} }}\nconstexprs = {{ {constexprs} }}\n"
        f"To leave it out instead, add: ignore = [{json.dumps(name)}]"
    )
