"""Parses the table of `nvdisasm -lrm narrow`, which has the registers that each instruction reads and writes."""

import re
from typing import NamedTuple

INSTRUCTION_BYTES = 16
_FAMILIES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
_ADDRESS = re.compile(r"\s*/\*([0-9a-f]{4,})\*/")


class Access(NamedTuple):
    reads: frozenset[str]
    writes: frozenset[str]


def parse_accesses(output: str) -> list[Access] | None:
    """Return the accesses of each instruction in `output`, or None if its table has an unexpected format.

    The accesses include the implicit registers of wide operands.
    """
    header: list[str] = []
    columns: dict[int, str] = {}
    accesses: list[Access] = []
    for line in output.splitlines():
        table = line.rpartition("// |")[2]
        if not line.partition("//")[0].strip() and "// |" in line and not accesses:
            header.append(table)
        elif address := _ADDRESS.match(line):
            columns = columns or _parse_columns(header)
            marks = [(columns.get(mark.start()), mark[0]) for mark in re.finditer(r"[v^x]", table)]
            if int(address[1], 16) != len(accesses) * INSTRUCTION_BYTES or any(name is None for name, _ in marks):
                return None
            reads, writes = (frozenset(name for name, mark in marks if name and mark != excluded) for excluded in "^v")
            accesses.append(Access(reads, writes))
    return accesses if columns else None


def _parse_columns(header: list[str]) -> dict[int, str]:
    """Return the register name of each column of `header`, in which numbers are printed vertically."""
    last_digit_line = next((i for i, line in enumerate(header) if "#" in line), 0)
    columns = {}
    for cell in re.finditer(r"[^|]+", header[0] if header else ""):
        for position in range(*cell.span()):
            digits = "".join(line[position : position + 1] for line in header[1 : last_digit_line + 1]).strip()
            if digits.isdigit() and (family := _FAMILIES.get(cell[0].strip())):
                columns[position] = f"{family}{int(digits)}"
    return columns
