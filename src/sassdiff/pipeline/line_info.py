"""Finds source lines through a second build with line information, for the functions whose code it reproduces."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from sassdiff.binaries.elf import Elf
from sassdiff.differ.hunks.source_attribution import SourceFiles, add_source_locations
from sassdiff.differ.matching.jit_specializations import assign_specialization_names
from sassdiff.model.errors import BuildError
from sassdiff.model.mangling import parse_unqualified_name
from sassdiff.model.result import Report, Unit
from sassdiff.model.units import Build, BuiltUnit, Image
from sassdiff.normalizer.demangle import build_demangler
from sassdiff.normalizer.entities import Entity
from sassdiff.normalizer.source_lines import LineTables, make_line_table_key
from sassdiff.report.grouping import select_units_for_line_info
from sassdiff.runtime.cache import ToolFile
from sassdiff.runtime.session import Session

_MAX_EXCERPT_LINES = 20  # The lines of an uncovered range that the HTML report shows.


class LineInfoRequest(Struct, frozen=True):
    images: tuple[Image, ...]
    images_with_line_info: tuple[Image, ...]
    symbols: list[str]
    disassemblers: list[ToolFile]


def add_line_info(
    session: Session,
    report: Report,
    built_units: list[BuiltUnit],
    build_with_line_info: Callable[[BuiltUnit], Build],
    sources: SourceFiles,
    disassemblers: list[ToolFile],
) -> Report:
    built_units_by_key = {(unit.target, unit.arch): unit for unit in built_units}

    def annotate_unit(unit: Unit) -> Unit:
        built_unit = built_units_by_key[unit.target, unit.arch]
        if not built_unit.head:
            return unit
        try:
            line_info_build = build_with_line_info(built_unit)
        except BuildError:
            return unit
        finally:
            session.progress.advance("")
        symbols = sorted(
            {kernel.head.symbol for kernel in unit.kernels if kernel.head and (kernel.hunks or kernel.whole_diff)}
        )
        head_build = assign_specialization_names(built_unit).head or built_unit.head
        request = LineInfoRequest(head_build.images, line_info_build.images, symbols, disassemblers)
        lines = get_source_lines(session, request)
        return replace(unit, kernels=tuple(add_source_locations(kernel, lines, sources) for kernel in unit.kernels))

    selected_keys = select_units_for_line_info(report, session.options.lines)
    selected_units = [unit for unit in report.units if (unit.target, unit.arch) in selected_keys]
    session.progress.begin("Finding source lines", len(selected_units))
    annotated_units = {(unit.target, unit.arch): unit for unit in session.scheduler.map(annotate_unit, selected_units)}
    units = tuple(annotated_units.get((unit.target, unit.arch), unit) for unit in report.units)
    source_locations = {
        location for unit in annotated_units.values() for kernel in unit.kernels for _, location in kernel.places
    }
    for entry in report.coverage.uncovered if report.coverage and session.options.whole_diffs else ():
        if entry.side == "head":
            source_locations.update(f"{entry.path}:{line}" for line in entry.lines[:_MAX_EXCERPT_LINES])
    return replace(report, units=units, source_text=sources.get_context_lines(source_locations))


def prebuild_line_info(
    session: Session, built_units: list[BuiltUnit], build_with_line_info: Callable[[BuiltUnit], Build]
) -> None:
    """Run the builds that `add_line_info` is likely to need, if few of `built_units` changed.

    The comparison uses one core, so these builds use the others.
    """
    worker_count = session.scheduler.worker_count
    differing_units = [unit for unit in built_units if unit.base and unit.head and unit.base.images != unit.head.images]
    if session.options.lines == "none" or len(differing_units) > worker_count:
        return
    sizes = [(_count_resized_code_bytes(session, unit), unit) for unit in differing_units]
    changed_units = [unit for size, unit in sorted(sizes, key=lambda item: item[0], reverse=True) if size]
    with suppress(BuildError):
        session.scheduler.map(build_with_line_info, changed_units[: worker_count - 1])


def _count_resized_code_bytes(session: Session, unit: BuiltUnit) -> int:
    """Return the total size of the code sections that only the head of `unit` has.

    The result is 0 unless they replace code of a different size. Such a replacement is rarely proven equivalent.
    """
    base_sections, head_sections = _read_code_sections(session, unit.base), _read_code_sections(session, unit.head)
    removed_sizes, added_sizes = (
        sorted(map(len, base_sections - head_sections)),
        sorted(map(len, head_sections - base_sections)),
    )
    return sum(added_sizes) if removed_sizes and removed_sizes != added_sizes else 0


def _read_code_sections(session: Session, build: Build | None) -> set[bytes]:
    cubins = [Elf(memoryview(session.cache.get_blob(image.digest))) for image in (build or Build()).images]
    return {bytes(section.data) for cubin in cubins for section in cubin.sections if section.name.startswith(".text.")}


def get_source_lines(session: Session, request: LineInfoRequest) -> LineTables:
    return session.cache.get_or_compute(
        partial(_compute_source_lines, session), request, LineTables, description="source lines"
    )


def _get_match_key(entity: Entity, image: Image) -> tuple[object, bytes]:
    """Return the key that identifies `entity` in both builds.

    Line information can change the symbols of a JIT and the settings in its names, so those names are unqualified.
    """
    return parse_unqualified_name(entity.name) if image.names else entity.name, entity.content


def _compute_source_lines(session: Session, request: LineInfoRequest) -> LineTables:
    # These imports are deferred so that a run with a cache hit never loads numpy.
    from sassdiff.normalizer.cubin import read_cubin
    from sassdiff.normalizer.disassembler import Disassembler

    cache = session.cache
    disassembler = Disassembler(request.disassemblers, cache, session.scheduler, session.options.timeout)
    line_info_images = [
        image for image in request.images_with_line_info if b".debug_line" in cache.get_blob(image.digest)
    ]
    symbols = set(request.symbols)
    requested_entities = defaultdict(list)
    for image in request.images if line_info_images else ():
        for entity in read_cubin(cache.get_blob(image.digest), image).entities:
            if entity.symbol in symbols and (entity.is_root or not image.names):
                requested_entities[_get_match_key(entity, image)].append(entity)
    demangle = build_demangler(entity.name for entities in requested_entities.values() for entity in entities)
    lines: LineTables = {}
    for image in line_info_images:
        module = read_cubin(cache.get_blob(image.digest), image)
        matches = {entity: requested_entities.pop(_get_match_key(entity, image), []) for entity in module.entities}
        if functions := [entity for entity, originals in matches.items() if originals]:
            for function, source_locations in disassembler.read_source_lines(module, functions):
                for key in {
                    make_line_table_key(original.symbol, demangle(original.name)) for original in matches[function]
                }:
                    lines[key] = [] if key in lines else source_locations  # A repeated name is ambiguous.
    return lines
