"""Converts a result to a data frame or to CSV, with one row for each kernel and architecture."""

import re
from collections.abc import Iterator

import pandas

from sassdiff.analysis.metrics import METRICS
from sassdiff.model.finding_kinds import CAUSE_RANKS
from sassdiff.model.inspection import Inspection
from sassdiff.model.result import Log, Report, Unit
from sassdiff.runtime.sanitization import escape_ci_commands, escape_unprintable

_DESCRIPTION_COLUMNS = ("target", "arch", "name", "kind", "status", "reasons", "passed", "evidence")
_ESTIMATE_DTYPES = {"impact": "string", "estimated_time_ratio": "Float64", "causes": "string"}


def build_comparison_frame(report: Report) -> pandas.DataFrame:
    """Return `report` as a data frame. A unit without kernels, such as a failed unit, has one row with its status."""
    rows = [row for unit in report.units for row in _iter_unit_rows(unit)]
    dtypes = {
        f"{side}_{metric.name}": "Float64" if metric.is_fraction else "Int64"
        for metric in METRICS
        for side in ("base", "head")
    }
    frame = pandas.DataFrame(rows, columns=[*_DESCRIPTION_COLUMNS, *dtypes, *_ESTIMATE_DTYPES]).astype(
        dtypes | _ESTIMATE_DTYPES
    )
    for metric in METRICS:
        frame[f"delta_{metric.name}"] = frame[f"head_{metric.name}"] - frame[f"base_{metric.name}"]
    return frame[[*frame.columns.drop(list(_ESTIMATE_DTYPES)), *_ESTIMATE_DTYPES]]


def _iter_unit_rows(unit: Unit) -> Iterator[list[object]]:
    if not unit.kernels:
        nulls = [None] * (2 * len(METRICS) + len(_ESTIMATE_DTYPES))
        yield [unit.target, unit.arch, "", "unit", unit.status, "", not unit.error, unit.error or "", *nulls]
    for kernel in unit.kernels:
        description = (
            unit.target,
            unit.arch,
            kernel.name,
            kernel.kind,
            kernel.status,
            " ".join(kernel.reasons),
            kernel.passed,
        )
        evidence = "; ".join(finding.detail for finding in kernel.findings)
        metric_values = [metric.get_value(side) for metric in METRICS for side in (kernel.base, kernel.head)]
        causes = " ".join(dict.fromkeys(finding.code for finding in kernel.findings if finding.rank in CAUSE_RANKS))
        yield [
            *description,
            evidence,
            *metric_values,
            kernel.impact,
            kernel.estimate and kernel.estimate.time_ratio,
            causes or None,
        ]


def build_inspection_frame(inspection: Inspection) -> pandas.DataFrame:
    """Return `inspection` as a data frame. A failed unit has one row, with its error in the `evidence` column."""
    rows: list[dict[str, object]] = [
        {"target": unit.target, "arch": unit.arch, "name": kernel.name, "kind": kernel.kind}
        | {metric.name: metric.get_value(kernel.measures) for metric in METRICS}
        | {
            "spills": kernel.spills,
            "occupancy_limiter": kernel.measures.occupancy_limiter,
            "severity": kernel.severity,
            "findings": " ".join(finding.code for finding in kernel.findings),
            "evidence": "; ".join(finding.detail for finding in kernel.findings),
        }
        for unit, kernel in inspection.kernels()
    ]
    failed_units = (unit for unit in inspection.units if unit.error)
    rows += [
        {"target": unit.target, "arch": unit.arch, "name": "", "kind": "unit", "evidence": unit.error}
        for unit in failed_units
    ]
    dtypes = {metric.name: "Float64" if metric.is_fraction else "Int64" for metric in METRICS} | {"spills": "Int64"}
    columns = [*_DESCRIPTION_COLUMNS[:4], *dtypes, "occupancy_limiter", "severity", "findings", "evidence"]
    return pandas.DataFrame(rows, columns=columns).astype(dtypes)


def render_csv(result: Report | Log | Inspection) -> str:
    if isinstance(result, Inspection):
        frame = build_inspection_frame(result)
    elif isinstance(result, Log):
        frame = pandas.concat(
            build_comparison_frame(entry.report).assign(commit=entry.commit.commit, subject=entry.commit.subject)
            for entry in result.commits
        )
    else:
        frame = build_comparison_frame(result)
    for column in {"target", "arch", "name", "evidence", "commit", "subject"} & set(frame.columns):
        frame[column] = frame[column].map(_escape_cell)
    return frame.to_csv(index=False, lineterminator="\n")


def _escape_cell(cell: object) -> str:
    """Return `cell` as one printable line, with a leading quote if a spreadsheet would evaluate it as a formula."""
    text = escape_ci_commands(escape_unprintable(str(cell))).replace("\n", " ")
    return "'" + text if re.match(r"\s*[-+=@]", text) else text
