"""Defines the calling convention for calls that leave a function's section."""

from sassdiff.sass.operands import Location

ASSERT_FAIL, PRINTF = "__assertfail", "vprintf"
ASSERT_LINE_REGISTERS: tuple[Location, ...] = (8,)
# These hold the pointers to the condition text, the file name and the function name.
ASSERT_STRING_REGISTERS: tuple[Location, ...] = (4, 5, 6, 7, 10, 11)

FIRST_ARGUMENT_REGISTER = 4
RESULT_REGISTERS = range(FIRST_ARGUMENT_REGISTER, 16)
_GENERAL_REGISTER_COUNT = 255
STACK_POINTER, _RETURN_ADDRESS_REGISTERS = 1, (20, 21)
_SCRATCH_REGISTERS = (0, 3)  # Only these registers carry no value into or out of a call.
_DRIVER_ARGUMENT_COUNTS = {ASSERT_FAIL: 10, PRINTF: 4, "malloc": 2, "free": 2}  # The counts are in registers.


def get_argument_registers(callee: str | None) -> range:
    """Return the registers that may hold arguments of `callee`. None means any callee, or the caller at a return."""
    return range(
        FIRST_ARGUMENT_REGISTER,
        FIRST_ARGUMENT_REGISTER
        + _DRIVER_ARGUMENT_COUNTS.get(callee or "", _GENERAL_REGISTER_COUNT - FIRST_ARGUMENT_REGISTER),
    )


def is_driver_function(callee: str | None) -> bool:
    return callee in _DRIVER_ARGUMENT_COUNTS


def get_passed_registers(callee: str | None) -> tuple[Location, ...]:
    """Return all registers that `callee` may read after a call, or that the caller may read after a return."""
    if is_driver_function(callee):
        return (STACK_POINTER, *_RETURN_ADDRESS_REGISTERS, *get_argument_registers(callee))
    return tuple(register for register in range(_GENERAL_REGISTER_COUNT) if register not in _SCRATCH_REGISTERS)
