"""Builds sample arguments that Triton's JIT specializes as configured, unless the kernel's declaration overrides it."""

from types import SimpleNamespace
from typing import Any

from .protocol import TritonEntry

# The JIT infers an argument's type from its value, and specializes on the value 1 and on multiples of 16.
_MULTIPLES_OF_16 = {"i32": 1 << 12, "i64": 1 << 40, "u64": 1 << 63}
_UNALIGNED_OFFSET = 3
_SAMPLE_SCALARS = {"fp32": 1.5, "i1": True, "u1": True}


def build_sample_arguments(
    triton: Any, function: Any, entry: TritonEntry, autotune_config: dict[str, Any]
) -> dict[str, Any]:
    """Return the arguments and launch options of `function`, omitting any argument that `entry` does not describe."""
    constants = {
        name: _parse_toml_constant(triton, value) for name, value in entry.constexprs.items()
    } | autotune_config
    arguments = entry.options | autotune_config
    for parameter in function.params:
        name = parameter.name
        if name in constants:
            arguments[name] = _build_constant_argument(triton, parameter, constants[name])
        elif name in entry.signature and not parameter.is_constexpr:
            arguments[name] = _build_sample_value(
                triton, parameter, entry.signature[name], name in entry.divisible_by_16
            )
    return arguments


def _parse_toml_constant(triton: Any, value: Any) -> Any:
    if value == "None":
        return None
    return getattr(triton.language, value[3:]) if str(value).startswith("tl.") else value


def _build_constant_argument(triton: Any, parameter: Any, value: Any) -> Any:
    """Return the argument that passes the constant `value` to `parameter`.

    A number is passed as a launch would pass it, so that the removal of `: tl.constexpr` is detected.
    """
    return (
        value if parameter.is_constexpr or isinstance(value, int | float | None) else triton.language.constexpr(value)
    )


def _build_sample_value(triton: Any, parameter: Any, type_name: str, is_divisible_by_16: bool) -> Any:
    offset = 0 if is_divisible_by_16 else _UNALIGNED_OFFSET
    if type_name.startswith("*"):
        if type_name.startswith("*k"):
            parameter.is_const = True
        element_type = triton.language.str_to_ty(type_name, None).element_ty
        return SimpleNamespace(dtype=element_type, data_ptr=lambda: offset)
    if type_name in _MULTIPLES_OF_16:
        return _MULTIPLES_OF_16[type_name] + offset
    if type_name in _SAMPLE_SCALARS:
        return _SAMPLE_SCALARS[type_name]
    # No Python value has this type, so it is set as an annotation. An annotation in the kernel takes precedence.
    parameter.annotation_type = parameter.annotation_type or type_name
    return 1.5 if type_name.startswith(("fp", "bf")) else _MULTIPLES_OF_16["i32"] + offset
