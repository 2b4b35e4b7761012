"""Defines the limits at which a report is truncated."""

from dataclasses import dataclass

from sassdiff.report.grouping import MAX_DISPLAYED_GROUPS


@dataclass(frozen=True)
class ReportLimits:
    """Limits the length of each list in a report. The report counts the items that it omits."""

    max_groups: int = MAX_DISPLAYED_GROUPS
    max_rows: int = 16
    max_failures: int = 5
    max_line_length: int = 240

    def halve_values(self) -> "ReportLimits":
        """Return a copy in which each limit is halved, down to its minimum."""
        return ReportLimits(
            self.max_groups // 2,
            max(1, self.max_rows // 2),
            max(1, self.max_failures // 2),
            max(60, self.max_line_length // 2),
        )
