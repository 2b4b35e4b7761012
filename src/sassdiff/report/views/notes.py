"""Builds the notes of a report, which describe how the base and the head were built."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sassdiff.model.arch import ANY_ARCH, get_arch_number, is_ptx_arch
from sassdiff.model.result import Kernel, Report, Unit
from sassdiff.report.document import Styled, Text, format_count, join_items, strip_styles, style_code, truncate_text
from sassdiff.report.grouping import collect_archs
from sassdiff.report.truncation import ReportLimits
from sassdiff.report.views.coverage import get_final_coverage, iter_coverage_notes


def iter_notes(report: Report, limits: ReportLimits) -> Iterator[Text]:
    yield from _iter_tool_change_notes(report)
    yield from _iter_flag_change_notes(report, limits)
    if report.config_changes:
        changes = join_items(map(style_code, report.config_changes), limits.max_failures)
        yield [Styled("The configuration differs:", "strong"), " ", *changes, "."]
    yield from _iter_assembled_ptx_notes(report)
    yield from iter_missing_disassembler_notes(
        collect_archs(unit for unit, kernel in report.kernels() if _lacks_disassembly(kernel))
    )
    if report.unlaunched_kernels:
        kernels = join_items(map(style_code, report.unlaunched_kernels), limits.max_rows // 2 + 1)
        yield [Styled("Affected by the change, but never launched:", "strong"), " ", *kernels, "."]
    listed_paths = {entry.path for entry in get_final_coverage(report).uncovered if entry.reason == "no-target"}
    unread_files = [path for path in report.unread_files if path not in listed_paths]
    if unread_files and not report.shard:  # Another shard may read these files.
        files = join_items(map(style_code, unread_files), limits.max_rows // 2 + 1)
        yield ["Changed, but read by no target: ", *files, "."]
    yield from iter_coverage_notes(get_final_coverage(report), report.verdict == "changed", limits)
    for note in report.notes[: limits.max_rows]:
        yield [truncate_text(note, 2 * limits.max_line_length)]


def iter_missing_disassembler_notes(archs: list[str]) -> Iterator[Text]:
    if supported_archs := [arch for arch in archs if get_arch_number(arch) >= 70]:
        version = "cuda-version=12.9 " if get_arch_number(supported_archs[0]) < 75 else ""
        yield [
            f"No available disassembler supports {strip_styles(join_items(supported_archs))}, "
            "so there are no counts or listings. ",
            "Put one on PATH: ",
            style_code(f"conda install -c conda-forge {version}cuda-nvdisasm"),
        ]


def _lacks_disassembly(kernel: Kernel) -> bool:
    sides = filter(None, (kernel.base, kernel.head))
    return kernel.status == "changed" and kernel.kind != "data" and any(side.instructions is None for side in sides)


def _iter_tool_change_notes(report: Report) -> Iterator[Text]:
    pairs = {(unit.base.tools, unit.head.tools) for unit in report.units if unit.base and unit.head}
    for base_tools, head_tools in sorted((base, head) for base, head in pairs if base and head and base != head)[:3]:
        yield [Styled("The tools differ:", "strong"), " ", style_code(base_tools), " → ", style_code(head_tools), "."]


def _iter_flag_change_notes(report: Report, limits: ReportLimits) -> Iterator[Text]:
    targets_by_change = defaultdict(set)
    for unit in report.units:
        if unit.base and unit.head and unit.base.flags != unit.head.flags and unit.arch != ANY_ARCH:
            base_flags, head_flags = Counter(unit.base.flags), Counter(unit.head.flags)
            targets_by_change[tuple(base_flags - head_flags), tuple(head_flags - base_flags)].add(unit.target)
    for (removed_flags, added_flags), targets in list(targets_by_change.items())[: limits.max_failures]:
        targets_text = style_code(min(targets)) if len(targets) == 1 else format_count(len(targets), "target")
        yield [
            Styled("The flags differ", "strong"),
            " for ",
            targets_text,
            *_describe_flag_change(removed_flags, added_flags, limits),
            ".",
        ]
    if len(targets_by_change) > limits.max_failures:
        yield [f"Omitted: {len(targets_by_change) - limits.max_failures} more flag differences."]


def _describe_flag_change(removed_flags: tuple[str, ...], added_flags: tuple[str, ...], limits: ReportLimits) -> Text:
    text: list[str | Styled] = []
    for role, flags in (("base", removed_flags), ("head", added_flags)):
        if flags:
            text += [f"; only the {role} has ", *join_items(map(style_code, flags), limits.max_rows // 2 + 1)]
    return text or [" in their order"]


def _iter_assembled_ptx_notes(report: Report) -> Iterator[Text]:
    archs = collect_archs([unit for unit in report.units if _is_assembled_from_ptx(unit)])
    if real_archs := [arch for arch in archs if not is_ptx_arch(arch)]:
        yield [
            f"For {strip_styles(join_items(real_archs))} there was only PTX, which sassdiff assembled. "
            "A driver may compile it differently."
        ]
    if virtual_archs := list(filter(is_ptx_arch, archs)):
        yield [f"The PTX that later GPUs would run ({', '.join(virtual_archs)}) was assembled for one of them."]


def _is_assembled_from_ptx(unit: Unit) -> bool:
    return any(side and side.assembled_from_ptx for side in (unit.base, unit.head))
