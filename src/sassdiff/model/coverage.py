"""The coverage of a comparison: which edited lines of device code are in no compared kernel."""

from typing import Literal

from msgspec import Struct

from sassdiff.model.units import Role

UncoveredReason = Literal["not-instantiated", "inactive-branch", "no-target", "host-launch"]
UnverifiedReason = Literal["compile-time", "no-line-information"]
LineStatus = Literal[
    "host-launch",
    "no-target",
    "inactive-conditional",
    "not-instantiated",
    "inactive-branch",
    "no-line-information",
    "compile-time",
    "covered",
]
"""In ascending order of how far a line got in compilation. Over several units, a line has its highest status."""


class EditedLine(Struct, frozen=True, array_like=True):
    """One added or deleted line that is not host code, or that configures a launch."""

    hunk_index: int
    side: Role  # `base` for a deleted line.
    path: str
    line: int
    function: str
    status: LineStatus
    is_required: bool = False  # If true, the gate fails unless the line is covered.
    hint: str = ""


class LineRange[Reason](Struct, frozen=True, kw_only=True):
    path: str
    first_line: int
    last_line: int
    function: str  # Empty outside functions.
    reason: Reason
    side: Role = "head"  # `base` for deleted lines, which have the base's path and line numbers.
    line_count: int  # The number of edited lines in the range, without comments and blank lines.
    is_required: bool = False  # If true, it fails the gate unless `uncovered` is allowed.
    hint: str = ""  # How to cover it.

    @property
    def lines(self) -> range:
        return range(self.first_line, self.last_line + 1)


class Coverage(Struct, frozen=True, kw_only=True):
    edited_line_count: int = 0  # The lines of device code: those that are covered and those that are not.
    covered_line_count: int = 0
    uncovered: tuple[LineRange[UncoveredReason], ...] = ()
    unverified: tuple[LineRange[UnverifiedReason], ...] = ()  # The compiler gives no evidence for or against these.
    fails_gate: bool = False

    @property
    def uncovered_line_count(self) -> int:
        return self.edited_line_count - self.covered_line_count
