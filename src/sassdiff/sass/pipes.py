"""Maps an instruction to the arithmetic pipe that it occupies and to its operation count per thread."""

from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from sassdiff.sass.instructions import InstructionForm
from sassdiff.sass.opcodes import WidthRule, get_opcode_info
from sassdiff.sass.operand_widths import parse_matrix_size


class Pipe(Enum):
    """An arithmetic pipe. Each value is the pipe's name in reports."""

    FP32 = "float arithmetic"
    FP64 = "double arithmetic"
    HALF = "half arithmetic"
    MULTIPLY = "integer multiplies"
    INTEGER = "integer and logic"
    SPECIAL = "special functions"
    TENSOR = "tensor cores"


class PipeUsage(NamedTuple):
    pipe: Pipe
    operation_count: float  # Per thread.


_PIPE_TABLE = {
    "FADD FMUL FFMA FADD32I FMUL32I FFMA32I FADD2 FMUL2 FFMA2 FHADD FHFMA FSWZADD": Pipe.FP32,
    "DADD DMUL DFMA DSETP": Pipe.FP64,
    "HADD2 HMUL2 HFMA2 HADD2_32I HMUL2_32I HFMA2_32I HSET2 HSETP2": Pipe.HALF,
    "IMAD IMUL IMUL32I IDP IDP4A": Pipe.MULTIPLY,
    "IADD IADD3 IADD32I LEA LOP LOP3 LOP32I PLOP3 SHF SHL SHR PRMT SEL ISETP IABS SGXT BMSK P2R R2P": Pipe.INTEGER,
    "IMNMX VIMNMX VIMNMX3 VIADDMNMX VABSDIFF VABSDIFF4 I2I I2IP I2FP F2IP F2FP": Pipe.INTEGER,
    "FSEL FSET FSETP FMNMX FMNMX3 HMNMX2 VHMNMX": Pipe.INTEGER,
    "MUFU FCHK F2F F2I I2F FRND POPC FLO BREV": Pipe.SPECIAL,
}
_PIPES_BY_OPCODE = {opcode: pipe for opcodes, pipe in _PIPE_TABLE.items() for opcode in opcodes.split()}
_THREADS_PER_WARP, _THREADS_PER_WARPGROUP = 32, 128
_FP16_BITS = 16


@lru_cache(maxsize=1 << 14)
def get_pipe_usage(form: InstructionForm) -> PipeUsage | None:
    """Return the pipe usage of `form`, or None if it needs only an issue slot or, like a move, uses any free pipe."""
    info = get_opcode_info(form.opcode)
    if form.never_executes:
        return None
    if info.width_rule is WidthRule.MATRIX:
        return _get_matrix_pipe_usage(form)
    if not (pipe := _PIPES_BY_OPCODE.get(form.opcode)):
        return None
    is_half_rate = info.width_rule is WidthRule.PACKED or (pipe is Pipe.MULTIPLY and {"WIDE", "HI"} & {*form.modifiers})
    return PipeUsage(pipe, 2 if is_half_rate else 1)


def is_double_precision(form: InstructionForm) -> bool:
    return _PIPES_BY_OPCODE.get(form.opcode) is Pipe.FP64 or (
        form.opcode.startswith(("F2", "I2")) and "F64" in form.modifiers
    )


def is_matrix_multiply(form: InstructionForm) -> bool:
    return form.opcode.endswith("MMA")


def _get_matrix_pipe_usage(form: InstructionForm) -> PipeUsage | None:
    """Return the pipe usage of the MMA instruction `form`.

    Tensor core usage is counted in FP16 multiply-adds. Other input types take time in proportion to their width.
    """
    if not (size := parse_matrix_size(form)):
        return None
    thread_count = _THREADS_PER_WARPGROUP if form.opcode.endswith("GMMA") else _THREADS_PER_WARP
    operation_count = size.m * size.n * size.k / thread_count / (2 if "SP" in form.modifiers else 1)
    if form.opcode == "DMMA":
        return PipeUsage(Pipe.FP64, operation_count / 2)
    return PipeUsage(Pipe.TENSOR, operation_count * (size.input_bits or 1) / _FP16_BITS)
