"""Checks a changed kernel against a budget."""

from collections.abc import Iterator

from sassdiff.analysis.metrics import METRICS
from sassdiff.model.config import Budget
from sassdiff.model.result import Kernel

# Each budget key maps to a field of `LoopMeasures` and its title.
_LOOP_METRICS = {"loop_cycles": ("estimated_cycles", "estimated cycles"), "loop_spills": ("spills", "spills")}


def check_budget(kernel: Kernel, budget: Budget) -> tuple[bool, str]:
    """Return whether `kernel` is within `budget`, and the note for the report."""
    violations = [*_iter_metric_violations(kernel, budget), *_iter_loop_violations(kernel, budget)]
    if kernel.impact == "slower" and not budget.slower:
        violations.append("it is likely slower (`slower = true` accepts that)")
    return (False, "over budget: " + "; ".join(violations)) if violations else (True, "within budget")


def _exceeds_limit(base_value: float, regression: float, limit: float | str) -> bool:
    """Return whether `regression` exceeds `limit`. A string `limit` is a percentage of `base_value`."""
    allowed = base_value * float(limit.rstrip("% ")) / 100 if isinstance(limit, str) else limit
    return regression > allowed + 1e-9


def _iter_metric_violations(kernel: Kernel, budget: Budget) -> Iterator[str]:
    for metric in METRICS:
        limit, base_value, head_value = (
            getattr(budget, metric.name, None),
            metric.get_value(kernel.base),
            metric.get_value(kernel.head),
        )
        if limit is None or (metric.is_fraction and kernel.kind != "kernel"):
            continue
        scaled_limit = limit / 100 if metric.is_fraction and not isinstance(limit, str) else limit
        if base_value is None or head_value is None:
            yield f"{metric.title} could not be measured"
        elif _exceeds_limit(
            base_value, base_value - head_value if metric.higher_is_better else head_value - base_value, scaled_limit
        ):
            yield (
                f"{metric.title} {metric.format_value(base_value)} → {metric.format_value(head_value)} "
                f"(allowed regression: {limit})"
            )


def _iter_loop_violations(kernel: Kernel, budget: Budget) -> Iterator[str]:
    """Yield a message for each loop metric that exceeds `budget`. A loop that the base lacks has a base value of 0."""
    for key, (field, title) in _LOOP_METRICS.items():
        if (limit := getattr(budget, key)) is None:
            continue
        if kernel.estimate and not kernel.estimate.is_analysed:
            yield f"its loops' {title} could not be measured"
        for loop in kernel.loops:
            base_value, head_value = (getattr(measures, field, 0) for measures in (loop.base, loop.head))
            if _exceeds_limit(base_value, head_value - base_value, limit):
                yield f"a loop's {title} {base_value:g} → {head_value:g} per iteration (allowed regression: {limit})"
