"""Renders results as SARIF 2.1.0, which code hosts display on the source lines of a pull request."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any
from urllib.parse import quote

from sassdiff.model.coverage import Coverage
from sassdiff.model.finding_kinds import CAUSE_RANKS
from sassdiff.model.inspection import InspectedUnit, Inspection
from sassdiff.model.result import Finding, Kernel, Log, Report, Unit
from sassdiff.report.views.coverage import REASON_LABELS, get_final_coverage
from sassdiff.report.views.impact import IMPACT_LABELS
from sassdiff.report.writers.json import render_json
from sassdiff.report.writers.rule_descriptions import get_rule_text
from sassdiff.runtime.cache import compute_key
from sassdiff.runtime.sanitization import escape_unprintable

type Json = dict[str, Any]
MAX_CAUSES_PER_KERNEL = 3
MAX_RESULTS = 5000  # GitHub displays at most this many results.
_VARIANT_SUFFIX = re.compile(r"( \[.*\])?( #\d+)?$")  # Stored results may have no `path`.
_LEVELS = ("error", "warning", "note")


def render_sarif(result: Report | Log | Inspection) -> str:
    reports = [entry.report for entry in result.commits] if isinstance(result, Log) else [result]
    sarif_results = [sarif_result for report in reports for sarif_result in _iter_report_results(report)]
    sarif_results.sort(key=lambda sarif_result: _LEVELS.index(sarif_result["level"]))
    notifications = [
        {"level": "error", "message": _build_message(error)} for report in reports for error in _collect_errors(report)
    ]
    if len(sarif_results) > MAX_RESULTS:
        notifications.append(
            {"level": "warning", "message": _build_message(f"Omitted: {len(sarif_results) - MAX_RESULTS:,} findings.")}
        )
    _assign_unique_fingerprints(sarif_results)
    rules = list(map(_describe_rule, sorted({sarif_result["ruleId"] for sarif_result in sarif_results})))
    run = {
        "tool": {"driver": {"name": "sassdiff", "rules": rules}},
        "invocations": [{"executionSuccessful": result.exit_code != 2, "toolExecutionNotifications": notifications}],
        "results": sarif_results[:MAX_RESULTS],
    }
    return render_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _describe_rule(code: str) -> Json:
    summary, hint = get_rule_text(code)
    return {
        "id": code,
        "name": code.title().replace("-", ""),
        "shortDescription": {"text": summary},
        "fullDescription": {"text": f"{summary} sassdiff found this in the GPU machine code (SASS)."},
        "help": {"text": hint},
        "defaultConfiguration": {"level": "warning"},
        "properties": {"tags": ["cuda", "performance"], "precision": "high", "problem.severity": "warning"},
    }


def _assign_unique_fingerprints(results: list[Json]) -> None:
    """Set a unique `primaryLocationLineHash` in each of `results`.

    GitHub code scanning reads only this fingerprint, and merges the results in a file that share its value.
    """
    counts: Counter[str] = Counter()
    for result in results:
        fingerprints = result["partialFingerprints"]
        digest = fingerprints["finding/v1"]
        counts[digest] += 1
        fingerprints["primaryLocationLineHash"] = f"{digest[:16]}:{counts[digest]}"


def _iter_report_results(report: Report | Inspection) -> Iterator[Json]:
    if isinstance(report, Report):
        kernel_results = (result for unit, kernel in report.kernels() for result in _iter_kernel_results(unit, kernel))
        return chain(kernel_results, _iter_coverage_results(get_final_coverage(report)))
    return (
        _build_result(unit, kernel.name, finding.code, "warning", f"{finding.detail}.", finding.source)
        for unit, kernel in report.kernels()
        for finding in kernel.findings[:MAX_CAUSES_PER_KERNEL]
    )


def _collect_errors(report: Report | Inspection) -> list[str]:
    return [*report.errors, *(f"{unit.target} on {unit.arch}: {unit.error}" for unit in report.units if unit.error)]


def _iter_kernel_results(unit: Unit, kernel: Kernel) -> Iterator[Json]:
    if kernel.passed and kernel.status in ("identical", "equivalent"):
        return
    causes = [finding for finding in kernel.findings if finding.rank in CAUSE_RANKS][:MAX_CAUSES_PER_KERNEL]
    impact = f" It is {IMPACT_LABELS[kernel.impact]} (an estimate)." if kernel.impact else ""
    reported_findings: list[Finding | None] = [*(causes or kernel.findings[:1])]
    level = "note" if kernel.passed else "error" if kernel.impact == "slower" else "warning"
    for finding in reported_findings or [None]:
        code, text = (
            (finding and finding.code) or kernel.status,
            f"{finding.detail if finding else kernel.status}.{impact}",
        )
        yield _build_result(unit, kernel.name, code, level, text, finding.source if finding else "")


def _iter_coverage_results(coverage: Coverage) -> Iterator[Json]:
    """Yield a result for each uncovered range of the head. Deleted lines have no location there."""
    for entry in (entry for entry in coverage.uncovered if entry.side == "head"):
        is_launch = entry.reason == "host-launch"
        text = (
            "A launch was edited."
            if is_launch
            else f"This edit is in no compared kernel: {REASON_LABELS[entry.reason]}."
        )
        location = _build_physical_location(entry.path, {"startLine": entry.first_line, "endLine": entry.last_line})
        yield {
            "ruleId": entry.reason if is_launch else "uncovered",
            "level": "error" if entry.is_required and coverage.fails_gate else "note" if is_launch else "warning",
            "message": _build_message(f"{text} {entry.hint}".rstrip()),
            "locations": [{"physicalLocation": location}],
            "partialFingerprints": {"finding/v1": compute_key(entry.path, entry.function, entry.reason)},
        }


def _build_physical_location(path: str, region: dict[str, int]) -> Json:
    return {"artifactLocation": {"uri": quote(escape_unprintable(path).lstrip("/"))}, "region": region}


def _build_result(
    unit: Unit | InspectedUnit, kernel_name: str, code: str, level: str, text: str, source_location: str
) -> Json:
    """Return a SARIF result at `source_location`, or at line 1 of the file of `unit` if `source_location` is empty."""
    path, _, line = (source_location or f"{unit.path or _VARIANT_SUFFIX.sub('', unit.target)}:1").rpartition(":")
    location = {
        "physicalLocation": _build_physical_location(
            path, {"startLine": int(line) if line.isdecimal() and int(line) else 1}
        ),
        "logicalLocations": [{"fullyQualifiedName": escape_unprintable(kernel_name), "kind": "function"}],
    }
    return {
        "ruleId": code,
        "level": level,
        "message": _build_message(f"{kernel_name} on {unit.arch}: {text}"),
        "locations": [location],
        "partialFingerprints": {"finding/v1": compute_key(unit.target, unit.arch, kernel_name, code)},
    }


def _build_message(text: str) -> Json:
    """Return `text` as a SARIF message. Brackets and braces are escaped, as they would form links and placeholders."""
    escaped = re.sub(r"([\\\[\]])", r"\\\1", escape_unprintable(text))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
