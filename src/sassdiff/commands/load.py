"""Loads JSON results, and merges shards."""

from pathlib import Path

from msgspec.structs import replace

from sassdiff.gate.policy import finalize_verdict
from sassdiff.model.errors import SassdiffError
from sassdiff.model.inspection import Inspection
from sassdiff.model.options import Options
from sassdiff.model.result import Log, Report
from sassdiff.pipeline import shards
from sassdiff.pipeline.compare_units import compare_units
from sassdiff.report.json_reader import read_result
from sassdiff.runtime.session import open_session
from sassdiff.toolkit.discovery import find_disassemblers


def load(path: Path | str, *more: Path | str) -> Report | Log | Inspection:
    """Return the JSON result in `path`, or one merged report if `path` and `more` are all the shards of a run."""
    results = [read_result(result_path) for result_path in (path, *more)]
    reports = [result for result in results if isinstance(result, Report)]
    if not more and not (reports and reports[0].shard):
        return results[0]
    if len(reports) < len(results):
        raise SassdiffError("Results of `log` and `inspect` cannot be merged. Give `report` one at a time.")
    with open_session(Options(no_cache=True)) as session:
        partial_report, open_units = shards.merge_shards(reports, session.cache)
        merged_report = finalize_verdict(compare_units(session, partial_report, open_units, find_disassemblers([])))
    return _restore_source_locations(merged_report, reports)


def _restore_source_locations(merged_report: Report, shard_reports: list[Report]) -> Report:
    """Return `merged_report` with the unit paths and source lines of `shard_reports`.

    A kernel keeps the source lines from its shard only if its findings are unchanged.
    """
    shard_kernels = {
        (unit.target, unit.arch, kernel.name, kernel.findings): kernel
        for report in shard_reports
        for unit, kernel in report.kernels()
        if kernel.hunks or kernel.whole_diff
    }
    paths = {(unit.target, unit.arch): unit.path for report in shard_reports for unit in report.units}
    units = [
        replace(
            unit,
            path=paths.get((unit.target, unit.arch), ""),
            kernels=tuple(
                shard_kernels.get((unit.target, unit.arch, kernel.name, kernel.findings), kernel)
                for kernel in unit.kernels
            ),
        )
        for unit in merged_report.units
    ]
    return replace(merged_report, units=tuple(units))
