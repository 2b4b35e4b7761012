"""Reads stored JSON results and generates their JSON Schema."""

import codecs
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sassdiff.model import finding_kinds, limits
from sassdiff.model.errors import FormatError
from sassdiff.model.inspection import Inspection
from sassdiff.model.result import Finding, Log, Report, Unit
from sassdiff.model.units import Role

SCHEMA_VERSION = 1
_FAILED_SIDES_BY_ERROR_PREFIX: dict[str, tuple[Role, ...]] = {
    "The base": ("base",),
    "The head": ("head",),
    "Neither side": ("base", "head"),
}
# Only the finding kinds that affect the layout of a report are migrated.
_FINDING_KINDS_BY_PATTERN = {
    "^renamed$": finding_kinds.RENAMED,
    "^moved$": finding_kinds.MOVED,
    "^instruction mix changed$": finding_kinds.INSTRUCTION_MIX,
    "^stack": finding_kinds.STACK_USE,
}


class _ResultHeader(msgspec.Struct):
    """Holds the top-level fields that identify the schema version and the type of a result."""

    schema: int
    commits: msgspec.Raw = msgspec.Raw()
    source: msgspec.Raw = msgspec.Raw()


def read_result(path: Path | str) -> Report | Log | Inspection:
    path = Path(path)
    limits.validate_size(path.stat().st_size, limits.MAX_JSON_BYTES, str(path))
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)  # A str could take two bytes for each character.
        header = msgspec.json.decode(text, type=_ResultHeader)
        if header.schema != SCHEMA_VERSION:
            raise FormatError(
                f"{path} has schema {header.schema}; this release reads {SCHEMA_VERSION}. Upgrade sassdiff."
            )
        if header.source:
            return msgspec.json.decode(text, type=Inspection)
        if not header.commits:
            return _migrate_report(msgspec.json.decode(text, type=Report))
        log = msgspec.json.decode(text, type=Log)
        return replace(
            log, commits=tuple(replace(entry, report=_migrate_report(entry.report)) for entry in log.commits)
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(
            f"{path} is not a complete sassdiff result in UTF-8 ({error}). Write it with --output FILE.json."
        ) from error


def generate_json_schema() -> str:
    references, definitions = msgspec.json.schema_components([Report, Log, Inspection])
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "oneOf": references, "$defs": definitions}
    return msgspec.json.format(msgspec.json.encode(schema), indent=1).decode() + "\n"


def _migrate_report(report: Report) -> Report:
    """Return `report` with finding codes and failed sides, which release 0.1.0 did not write.

    The messages of that release are fixed, so both can be derived from them.
    """
    if any(unit.failed_sides or _has_finding_codes(unit) for unit in report.units):
        return report
    return replace(report, units=tuple(map(_migrate_unit, report.units)))


def _has_finding_codes(unit: Unit) -> bool:
    return any(finding.code for kernel in unit.kernels for finding in kernel.findings)


def _migrate_unit(unit: Unit) -> Unit:
    kernels = tuple(replace(kernel, findings=tuple(map(_migrate_finding, kernel.findings))) for kernel in unit.kernels)
    error_prefix = " ".join((unit.error or "").split()[:2])
    return replace(unit, kernels=kernels, failed_sides=_FAILED_SIDES_BY_ERROR_PREFIX.get(error_prefix, ()))


def _migrate_finding(finding: Finding) -> Finding:
    kind = next(
        (kind for pattern, kind in _FINDING_KINDS_BY_PATTERN.items() if re.search(pattern, finding.change)), None
    )
    opcodes: tuple[str, ...] = ()
    if kind is finding_kinds.STACK_USE:
        opcodes = ("STL", "LDL")
    elif finding.reason == "instructions" and finding.subject:
        opcodes = tuple(finding.subject.split(", "))
    return replace(finding, code=kind.code if kind else "", opcodes=opcodes)
