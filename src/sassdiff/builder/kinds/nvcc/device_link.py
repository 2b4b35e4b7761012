"""Parses the nvcc command of a device link."""

from sassdiff.builder.arguments import NVLINK_OPTIONS, get_option_values
from sassdiff.builder.kinds.nvcc.gencodes import parse_architectures
from sassdiff.builder.sides import OpaqueInput, Side


def read_device_link(side: Side, arguments: list[str]) -> tuple[str, ...]:
    """Return the architectures that the device link with `arguments` keeps.

    sassdiff does not run nvlink, so the nvlink options are recorded as opaque inputs of `side`.
    """
    for options in map(side.tree.format_for_display, get_option_values(arguments, NVLINK_OPTIONS)):
        message = (
            f"Only one side passes '{options}' to nvlink, which sassdiff does not run. "
            'Compare the linked file in a target of kind "command".'
        )
        side.opaque_inputs.add(OpaqueInput(message, options))
    gencodes = parse_architectures(arguments, lambda: side.toolkit.supported_archs).gencodes
    return tuple(gencode.real_arch for gencode in gencodes)
