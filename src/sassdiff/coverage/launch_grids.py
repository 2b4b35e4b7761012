"""Reports the kernels that a script launches with a different grid on each side."""

from sassdiff.builder.plan import PlannedUnit
from sassdiff.model.errors import join_truncated

_MAX_LISTED_GRIDS = 3


def describe_grid_changes(units: list[PlannedUnit]) -> list[str]:
    """Return a sentence for each kernel whose set of grids differs between the sides of one of `units`."""
    notes: dict[str, str] = {}
    for unit in units:
        base, head = (job.get_python_kernels() if job else None for job in unit.jobs)
        for name in sorted(base.grids.keys() & head.grids.keys()) if base and head else ():
            if base and head and (base_grids := base.grids[name]) != (head_grids := head.grids[name]):
                removed, added = (
                    _format_grids(base_grids - head_grids or base_grids),
                    _format_grids(head_grids - base_grids or head_grids),
                )
                notes.setdefault(name, f"The grid of {name} changed from {removed} to {added} blocks.")
    return list(notes.values())


def _format_grids(grids: set[tuple[int, ...]]) -> str:
    texts = ["x".join(map(str, grid)).removesuffix("x1").removesuffix("x1") for grid in sorted(grids)]
    return join_truncated(texts, _MAX_LISTED_GRIDS)
