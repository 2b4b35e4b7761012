"""The result of inspecting one revision. Its JSON form is `schema` 1, and holds the data of every output format."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from sassdiff.model.result import Finding, LoopMeasures, Measures, Report, Source

if TYPE_CHECKING:
    import pandas


class Line(Struct, frozen=True, array_like=True):
    """One instruction of a listing."""

    text: str
    depth: int  # The loop nesting depth.
    live_registers: int
    cost: float  # Its estimated share of the kernel's work.
    schedule: str = ""  # Its stall count and scoreboards, if requested.
    source: str = ""


class InspectedLoop(Struct, frozen=True, kw_only=True):
    depth: int
    iterations: int | None  # None if the trip count is known only at run time.
    cost: float  # Its estimated share of the kernel's work, including nested loops.
    measures: LoopMeasures
    source: str = ""


class InspectedKernel(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["kernel", "function"]
    measures: Measures
    spills: int | None = None  # The number of spill loads and stores.
    findings: tuple[Finding, ...] = ()  # In descending order of cost.
    severity: float = 0  # The estimated share of its work that the first finding concerns.
    loops: tuple[InspectedLoop, ...] = ()
    obstacle: str | None = None  # Why its loops and addresses were not analysed.
    listing: tuple[Line, ...] = ()


class InspectedUnit(Struct, frozen=True, kw_only=True):
    target: str
    arch: str
    path: str = ""  # The repository file that represents it, if that is not `target`.
    error: str | None = None
    kernels: tuple[InspectedKernel, ...] = ()


class Inspection(Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    source: Source
    patterns: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()  # Errors that belong to no single unit.
    tools: tuple[str, ...] = ()
    source_text: dict[str, str] = {}  # Source lines, by `file:line`.
    units: tuple[InspectedUnit, ...] = ()

    @property
    def exit_code(self) -> int:
        return 2 if self.errors or any(unit.error for unit in self.units) else 0

    def kernels(self) -> Iterator[tuple[InspectedUnit, InspectedKernel]]:
        return ((unit, kernel) for unit in self.units for kernel in unit.kernels)

    def render(self, format: str = "markdown") -> str:
        """Return this result as `text`, `markdown`, `html`, `json`, `csv` or `sarif`."""
        from sassdiff.report.render import render_result

        return render_result(self, format)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a data frame with one row for each kernel and architecture."""
        from sassdiff.report.writers.dataframe import build_inspection_frame

        return build_inspection_frame(self)


class Save(Struct, frozen=True):
    """One round of `watch`. A comparison is None if there is no earlier state, or this one does not build."""

    inspection: Inspection
    since_previous: Report | None = None
    since_base: Report | None = None
