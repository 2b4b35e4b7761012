"""Defines the kernel metrics.

To add a metric, add a field to `Measures` and an entry to `METRICS`. The gate and every output format then use it.
"""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from sassdiff.analysis.launch_config import LaunchConfig
from sassdiff.analysis.memory_profile import count_predicated_loads
from sassdiff.analysis.occupancy import Occupancy, compute_occupancy
from sassdiff.model.arch import get_arch_number
from sassdiff.model.result import Measures, MemoryAccesses
from sassdiff.normalizer import attributes
from sassdiff.normalizer.entities import KERNEL, Entity
from sassdiff.normalizer.function_properties import get_stack_bytes, get_static_shared_bytes
from sassdiff.sass.opcodes import ControlTransfer, get_opcode_info

if TYPE_CHECKING:
    from sassdiff.normalizer.listing import Listing


class CodeSummary(NamedTuple):
    """The input of a metric that needs disassembly."""

    listing: "Listing"
    opcode_counts: Counter[str]
    memory_profile: tuple[MemoryAccesses, ...]


class Metric(NamedTuple):
    name: str
    title: str
    measure_entity: Callable[[Entity, LaunchConfig], float | None] | None = None
    measure_code: Callable[[CodeSummary], int] | None = None
    higher_is_better: bool = False
    is_fraction: bool = False

    def get_value(self, measures: Measures | None) -> Any:
        return getattr(measures, self.name, None)

    def format_value(self, value: float | None) -> str:
        if value is None:
            return "?"
        return f"{value:.0%}" if self.is_fraction else f"{value:,}"


def compute_kernel_occupancy(function: Entity, launch: LaunchConfig) -> Occupancy | None:
    if function.kind != KERNEL:
        return None
    registers, barriers = (
        function.get_attribute_value(attributes.REGISTERS),
        function.get_attribute_value(attributes.BARRIERS),
    )
    return compute_occupancy(
        get_arch_number(function.module.arch),
        launch.thread_count,
        registers,
        _get_total_shared_bytes(function, launch),
        barriers,
    )


def _get_total_shared_bytes(function: Entity, launch: LaunchConfig) -> int:
    return get_static_shared_bytes(function) + (launch.dynamic_shared_bytes or 0)


def _compute_occupancy_fraction(function: Entity, launch: LaunchConfig) -> float | None:
    result = compute_kernel_occupancy(function, launch)
    return result.fraction if result else None


def _count_loops(code: CodeSummary) -> int:
    flow = code.listing.flow
    jumps = (flow.instructions[index].jump_offset for index in flow.transfer_indices)
    if not flow.indirect_transfer_indices and all(jump is None or jump > 0 for jump in jumps):
        return 0
    return len(code.listing.subroutine_blocks.loops)


def _make_opcode_counter(*opcodes: str) -> Callable[[CodeSummary], int]:
    return lambda code: sum(code.opcode_counts[opcode] for opcode in opcodes)


def _count_branches(code: CodeSummary) -> int:
    return sum(
        count
        for opcode, count in code.opcode_counts.items()
        if get_opcode_info(opcode).transfer is ControlTransfer.BRANCH
    )


METRICS = (
    Metric("instructions", "instructions", measure_code=lambda code: len(code.listing.instructions)),
    Metric(
        "predicated_loads",
        "predicated loads",
        measure_code=lambda code: sum(count_predicated_loads(code.memory_profile).values()),
    ),
    Metric("registers", "registers", lambda function, _: function.get_attribute_value(attributes.REGISTERS)),
    Metric("stack_bytes", "stack bytes", lambda function, _: get_stack_bytes(function)),
    Metric("shared_bytes", "shared bytes", _get_total_shared_bytes),
    Metric("occupancy", "occupancy", _compute_occupancy_fraction, higher_is_better=True, is_fraction=True),
    Metric("local_loads", "local loads", measure_code=_make_opcode_counter("LDL")),
    Metric("local_stores", "local stores", measure_code=_make_opcode_counter("STL")),
    Metric("loops", "loops", measure_code=_count_loops),
    Metric("branches", "branches", measure_code=_count_branches),
    Metric("barriers", "barriers", measure_code=_make_opcode_counter("BAR")),
    Metric("code_bytes", "code bytes", lambda function, _: function.size),
)
