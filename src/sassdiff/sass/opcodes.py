"""Lists the opcodes from Turing to Blackwell. To add one, put its name in the table row that describes it."""

from enum import Enum, auto
from typing import Literal, NamedTuple

type MemoryOperation = Literal["load", "store", "atomic"]
type MemorySpace = Literal["global", "shared", "local", "generic", "constant", "tensor", "texture", "surface"]


class ResultKind(Enum):
    """Which operands an instruction writes. Result operands always come first."""

    REGISTER = auto()  # One register, and any predicates directly before and after it.
    PREDICATES = auto()  # Up to two predicates.
    NONE = auto()
    UNKNOWN = auto()  # Any operand may be read and written, and may have any width.


class WidthRule(Enum):
    """The rule in `operand_widths.py` that computes how many registers each operand spans."""

    SINGLE = auto()
    DOUBLE = auto()
    BY_SIZE = auto()  # With a 64-bit modifier, all operands span two registers.
    MULTIPLY = auto()
    CONVERSION = auto()
    PACKED = auto()
    MEMORY = auto()
    MATRIX = auto()
    TEXTURE = auto()
    SPECIAL_REGISTER = auto()
    MATCH = auto()


class Ordering(Enum):
    """What an instruction's result depends on besides its operands, and so what it cannot be reordered with."""

    PURE = auto()
    CONVERGENT = auto()  # It depends on which threads of the warp execute it together.
    MEMORY = auto()  # It depends on the stores that may alias it.
    SERIALIZING = auto()  # It depends on every instruction that is not pure.
    NO_EFFECT = auto()  # It has no result and affects no other result.


class ControlTransfer(Enum):
    BRANCH = auto()
    CALL = auto()
    RETURN = auto()
    EXIT = auto()


class OpcodeInfo(NamedTuple):
    result_kind: ResultKind = ResultKind.REGISTER
    width_rule: WidthRule = WidthRule.SINGLE
    ordering: Ordering = Ordering.PURE
    operation: MemoryOperation | None = None
    space: MemorySpace | None = None
    transfer: ControlTransfer | None = None
    # Compilers freely substitute common opcodes for each other, so adding or removing one is not notable.
    is_common: bool = False


def _define_load(space: MemorySpace, ordering: Ordering = Ordering.MEMORY) -> OpcodeInfo:
    return OpcodeInfo(ResultKind.REGISTER, WidthRule.MEMORY, ordering, "load", space)


def _define_store(
    space: MemorySpace, operation: MemoryOperation = "store", ordering: Ordering = Ordering.MEMORY
) -> OpcodeInfo:
    return OpcodeInfo(ResultKind.NONE, WidthRule.MEMORY, ordering, operation, space)


def _define_atomic(space: MemorySpace) -> OpcodeInfo:
    return OpcodeInfo(ResultKind.REGISTER, WidthRule.MEMORY, Ordering.SERIALIZING, "atomic", space)


def _define_opaque(operation: MemoryOperation | None = None, space: MemorySpace | None = None) -> OpcodeInfo:
    return OpcodeInfo(ResultKind.UNKNOWN, ordering=Ordering.SERIALIZING, operation=operation, space=space)


def _define_side_effect(operation: MemoryOperation | None = None, space: MemorySpace | None = None) -> OpcodeInfo:
    return OpcodeInfo(ResultKind.NONE, ordering=Ordering.SERIALIZING, operation=operation, space=space)


def _define_transfer(transfer: ControlTransfer) -> OpcodeInfo:
    return OpcodeInfo(ResultKind.NONE, WidthRule.DOUBLE, Ordering.SERIALIZING, transfer=transfer)


_OPCODE_TABLE: dict[str, OpcodeInfo] = {
    # Arithmetic and logic.
    "MOV UMOV SEL USEL IADD IADD3 UIADD3 VIADD IMNMX UIMNMX VIMNMX VIMNMX3": OpcodeInfo(
        width_rule=WidthRule.BY_SIZE, is_common=True
    ),
    "IMAD UIMAD": OpcodeInfo(width_rule=WidthRule.MULTIPLY, is_common=True),
    "LEA ULEA LOP3 ULOP3 SHF USHF FSEL UFSEL PRMT UPRMT "
    "VIADDMNMX IABS UIABS SGXT USGXT HFMA2 UVIADD UVIMNMX": OpcodeInfo(is_common=True),
    "ISETP UISETP": OpcodeInfo(ResultKind.PREDICATES, WidthRule.BY_SIZE, is_common=True),
    "FSETP UFSETP PLOP3 UPLOP3": OpcodeInfo(ResultKind.PREDICATES, is_common=True),
    "HSETP2 FCHK PSETP UPSETP": OpcodeInfo(ResultKind.PREDICATES),
    "FADD FMUL FFMA FMNMX FMNMX3 FSET MUFU FHADD FHFMA UFADD UFMUL UFFMA UFMNMX UFSET": OpcodeInfo(),
    "FADD32I FMUL32I FFMA32I HADD2_32I HMUL2_32I HFMA2_32I "
    "IADD32I IMUL32I ISCADD32I LOP32I ULOP32I MOV32I": OpcodeInfo(),
    "HADD2 HMUL2 HMNMX2 HSET2 VHMNMX": OpcodeInfo(),
    "BMSK UBMSK BREV UBREV FLO UFLO POPC UPOPC IDP IDP4A ISCADD": OpcodeInfo(),
    "LOP ULOP SHL USHL SHR USHR VABSDIFF VABSDIFF4": OpcodeInfo(),
    "IMUL": OpcodeInfo(width_rule=WidthRule.MULTIPLY),
    "DADD DMUL DFMA": OpcodeInfo(width_rule=WidthRule.DOUBLE),
    "DSETP": OpcodeInfo(ResultKind.PREDICATES, WidthRule.DOUBLE),
    "FADD2 FMUL2 FFMA2": OpcodeInfo(width_rule=WidthRule.PACKED),
    "F2F UF2F F2I UF2I I2F UI2F FRND UFRND": OpcodeInfo(width_rule=WidthRule.CONVERSION),
    "I2I UI2I I2IP UI2IP I2FP UI2FP F2FP UF2FP F2IP UF2IP": OpcodeInfo(),
    # Moves between register files.
    "P2R": OpcodeInfo(is_common=True),
    "UP2UR": OpcodeInfo(),
    "R2P": OpcodeInfo(ResultKind.NONE, is_common=True),
    "UR2UP": OpcodeInfo(ResultKind.NONE),
    "S2R S2UR": OpcodeInfo(is_common=True),
    "CS2R CS2UR": OpcodeInfo(width_rule=WidthRule.SPECIAL_REGISTER, is_common=True),
    "LEPC ULEPC": OpcodeInfo(width_rule=WidthRule.DOUBLE),
    # Warp-wide operations.
    "R2UR VOTEU": OpcodeInfo(ordering=Ordering.CONVERGENT, is_common=True),
    "SHFL VOTE REDUX CREDUX MOVM FSWZADD ELECT": OpcodeInfo(ordering=Ordering.CONVERGENT),
    "MATCH": OpcodeInfo(width_rule=WidthRule.MATCH, ordering=Ordering.CONVERGENT),
    "HMMA IMMA BMMA DMMA QMMA OMMA": OpcodeInfo(width_rule=WidthRule.MATRIX, ordering=Ordering.CONVERGENT),
    "HGMMA IGMMA BGMMA QGMMA": OpcodeInfo(width_rule=WidthRule.MATRIX, ordering=Ordering.SERIALIZING),
    # Memory accesses.
    "LDC ULDC LDCU": _define_load("constant", Ordering.PURE)._replace(is_common=True),
    "LDG": _define_load("global"),
    "LDS LDSM": _define_load("shared"),
    "LDL": _define_load("local"),
    "LD": _define_load("generic"),
    "STG": _define_store("global"),
    "STS STSM": _define_store("shared"),
    "STL": _define_store("local"),
    "ST": _define_store("generic"),
    "ATOMG": _define_atomic("global"),
    "ATOMS": _define_atomic("shared"),
    "ATOM": _define_atomic("generic"),
    "REDG": _define_store("global", "atomic", Ordering.SERIALIZING),
    "RED": _define_store("generic", "atomic", Ordering.SERIALIZING),
    "STAS": _define_store("shared", ordering=Ordering.SERIALIZING),
    "REDAS": _define_store("shared", "atomic", Ordering.SERIALIZING),
    "LDGSTS": _define_store("global", "load", Ordering.SERIALIZING),
    "LDGMC": _define_opaque("load", "global"),
    "USTGR": _define_opaque("store", "global"),
    "UREDGR": _define_opaque("atomic", "global"),
    "UMEMSETS": _define_opaque("store", "shared"),
    "UTMALDG": _define_side_effect("load", "global"),
    "UTMASTG UBLKCP": _define_side_effect("store", "global"),
    "UTMAREDG UBLKRED": _define_side_effect("atomic", "global"),
    "LDT LDTM": _define_load("tensor", Ordering.SERIALIZING),
    "STT STTM": _define_store("tensor", ordering=Ordering.SERIALIZING),
    "UTCCP": _define_opaque("store", "tensor"),
    "TEX TLD TLD4 TXD": OpcodeInfo(
        width_rule=WidthRule.TEXTURE, ordering=Ordering.MEMORY, operation="load", space="texture"
    ),
    "SULD": _define_opaque("load", "surface"),
    "SUST": _define_opaque("store", "surface"),
    "SUATOM SURED": _define_opaque("atomic", "surface"),
    "TMML TXQ QSPC UCLEA SYNCS UTCATOMSWS UTCHMMA UTCIMMA UTCOMMA UTCQMMA UTCBAR UTCSHIFT": _define_opaque(),
    "UBLKPF UTMAPF UTMACCTL UTMACMDFLUSH CCTL CCTLL CCTLT ARRIVES": _define_side_effect(),
    # Synchronization and control flow.
    "BAR MEMBAR FENCE ERRBAR CGAERRBAR DEPBAR LDGDEPBAR": _define_side_effect(),
    "UCGABAR_ARV UCGABAR_WAIT WARPGROUP WARPGROUPSET": _define_side_effect(),
    "NANOSLEEP ACQBULK ACQSHMINIT PREEXIT PMTRIG BPT KILL RTT R2B USETSHMSZ": _define_side_effect(),
    "BSYNC BREAK WARPSYNC ENDCOLLECTIVE": _define_side_effect()._replace(is_common=True),
    "BSSY YIELD": OpcodeInfo(ResultKind.NONE, ordering=Ordering.NO_EFFECT, is_common=True),
    # A NOP may be all that remains of a __syncwarp or a fence.
    "NOP": OpcodeInfo(ResultKind.NONE, ordering=Ordering.SERIALIZING, is_common=True),
    "BMOV": _define_opaque()._replace(is_common=True),
    "B2R RPCMOV GETLMEMBASE SETLMEMBASE SETCTAID USETMAXREG UGETNEXTWORKID UVIRTCOUNT": _define_opaque(),
    "BRA": _define_transfer(ControlTransfer.BRANCH)._replace(width_rule=WidthRule.SINGLE, is_common=True),
    "BRX BRXU JMP JMX JMXU": _define_transfer(ControlTransfer.BRANCH),
    "CALL": _define_transfer(ControlTransfer.CALL),
    "RET": _define_transfer(ControlTransfer.RETURN),
    "EXIT": _define_transfer(ControlTransfer.EXIT),
}
OPCODES = {opcode: info for opcodes, info in _OPCODE_TABLE.items() for opcode in opcodes.split()}
UNLISTED_OPCODE_INFO = _define_opaque()
UNDECODED_OPCODE = "UNKNOWN"
"""The placeholder opcode of an instruction word that nvdisasm rejects."""


def get_opcode_info(opcode: str) -> OpcodeInfo:
    return OPCODES.get(opcode, UNLISTED_OPCODE_INFO)
