"""Finds the Python kernels that a change affects and whose launches no target covers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from sassdiff.builder.jobs import PythonKernels
from sassdiff.builder.kinds.jit.definition_graph import Definition, DefinitionGraph
from sassdiff.builder.kinds.jit.python_roles import qualify_function_name
from sassdiff.model.mangling import parse_unqualified_name
from sassdiff.runtime.graphs import find_reachable_nodes


def find_unlaunched_kernels(
    base: DefinitionGraph, head: DefinitionGraph, changed_paths: list[str], targets: list[PythonKernels]
) -> list[str]:
    """Return the kernels whose code or launcher changed, and that no script or configured specialization covers."""
    covered = find_compiled_definitions(head, targets, lambda kernel: bool(_find_host_changes(base, head, kernel)))
    qualified_names = set()
    for definition in _find_affected_definitions(base, head, changed_paths):
        names = find_uncovered_kernel_names(definition, definition in covered, targets)
        qualified_names |= {qualify_function_name(definition.path, name) for name in names}
    return sorted(qualified_names)


def find_compiled_definitions(
    graph: DefinitionGraph, targets: list[PythonKernels], is_stale: Callable[[Definition], bool] = lambda _: False
) -> set[Definition]:
    """Return the kernels that `targets` launch or configure, and all that those use.

    A kernel whose configured specializations `is_stale` is omitted, unless its target is fixed.
    """
    roots = []
    for target in targets:
        for path, line in target.launched:
            roots += [definition for definition in graph.get_definitions(path) if line in definition.lines]
        configured = _resolve_configured_kernels(graph, target)
        roots += [kernel for kernel in configured if target.is_fixed or not is_stale(kernel)]
        roots += [
            definition
            for definition in graph.get_definitions(target.module)
            if definition.is_kernel and definition not in configured
        ]
    return set(find_reachable_nodes(roots, graph.get_dependencies))


def find_uncovered_kernel_names(definition: Definition, is_covered: bool, targets: list[PythonKernels]) -> list[str]:
    """Return the kernels in `definition` that `targets` do not cover. `is_covered` is true if one uses it."""
    return [
        *_find_uncovered_inner_kernels(definition, is_covered, targets),
        *_find_uncovered_raw_kernels(definition, targets),
    ]


def _find_uncovered_inner_kernels(definition: Definition, is_covered: bool, targets: list[PythonKernels]) -> list[str]:
    """Return the names of the Python kernels in `definition` that `targets` do not cover.

    A launch of one kernel of a factory or a class covers only that kernel and the kernels that it uses.
    """
    kernels = definition.inner_kernels
    launched_lines = [line for target in targets for path, line in target.launched if path == definition.path]
    launched = [kernel for kernel in kernels if any(line in kernel.lines for line in launched_lines)]
    if is_covered and not launched:
        return []
    covered = find_reachable_nodes(
        launched, lambda caller: [kernel for kernel in kernels if kernel.name in caller.identifiers]
    )
    return [kernel.name for kernel in kernels if kernel not in covered]


def _find_uncovered_raw_kernels(definition: Definition, targets: list[PythonKernels]) -> set[str]:
    symbols = (symbol for target in targets if definition.path in target.files for symbol in target.symbols)
    return set(definition.raw_kernel_names) - {parse_unqualified_name(symbol).identifier for symbol in symbols}


def iter_changed_launchers(
    base: DefinitionGraph, head: DefinitionGraph, targets: list[PythonKernels]
) -> Iterator[tuple[str, str]]:
    """Yield the name of each configured kernel whose host code changed, with the location of one such change."""
    for target in (target for target in targets if not target.is_fixed):
        for kernel in _resolve_configured_kernels(head, target):
            if changes := _find_host_changes(base, head, kernel):
                yield kernel.names[0], changes[0]


def find_mock_dependent_edits(
    base: DefinitionGraph, head: DefinitionGraph, changed_paths: list[str], targets: list[PythonKernels]
) -> dict[str, str]:
    """Map each kernel whose launches depend on values that only a GPU computes to an edit of its host code."""

    def find_host_dependencies(definition: Definition) -> list[Definition]:
        return [] if definition.is_kernel else head.get_dependencies(definition)

    def find_kernel_names(roots: list[Definition]) -> list[str]:
        return [
            name
            for definition in find_reachable_nodes(roots, find_host_dependencies)
            for name in _get_kernel_names(definition)
        ]

    if not (
        edited := {
            definition for definition in _find_edited_definitions(base, head, changed_paths) if not definition.is_kernel
        }
    ):
        return {}
    edits: dict[str, str] = {}
    for path, first_line, last_line in sorted(
        {dependence for target in targets for dependence in target.mock_dependences}, key=repr
    ):
        dependencies = head.find_line_dependencies(path, first_line, last_line)
        enclosing = [
            definition
            for definition in head.get_definitions(path)
            if first_line in definition.lines and head.is_production_file(path)
        ]
        kernel_names = find_kernel_names(dependencies.callables)
        if last_line is not None and not kernel_names:  # The kernel may be an argument, or stored in an attribute.
            kernel_names = find_kernel_names(enclosing)
        host_code = find_reachable_nodes([*enclosing, *dependencies.definitions], find_host_dependencies)
        if edit := next((definition for definition in host_code if definition in edited), None):
            edits |= dict.fromkeys(kernel_names, _format_location(edit))
    return edits


def _get_kernel_names(definition: Definition) -> list[str]:
    names = [*(kernel.name for kernel in definition.inner_kernels), *definition.raw_kernel_names]
    return [qualify_function_name(definition.path, name) for name in names]


def _find_affected_definitions(
    base: DefinitionGraph, head: DefinitionGraph, changed_paths: list[str]
) -> set[Definition]:
    """Return the edited definitions, their transitive dependents, and what the host code among these uses directly."""
    dependents = find_reachable_nodes(_find_edited_definitions(base, head, changed_paths), head.get_dependents)
    return {
        *dependents,
        *(
            dependency
            for dependent in dependents
            if not dependent.is_kernel
            for dependency in head.get_dependencies(dependent)
        ),
    }


def _find_edited_definitions(
    base: DefinitionGraph, head: DefinitionGraph, changed_paths: list[str]
) -> list[Definition]:
    """Return the definitions of `head` that were added or edited, or whose meaning a deletion may have altered."""
    paths = [
        path
        for path in changed_paths
        if any(graph.has_file(path) and graph.is_production_file(path) for graph in (base, head))
    ]
    base_groups, head_groups = _group_by_name(base, paths), _group_by_name(head, paths)
    edited = []
    for key, group in head_groups.items():
        if key in base_groups and [definition.ast_dump for definition in group] != [
            definition.ast_dump for definition in base_groups[key]
        ]:
            edited += group
    added = [definition for key, group in head_groups.items() if key not in base_groups for definition in group]
    removed = [definition for key, group in base_groups.items() if key not in head_groups for definition in group]
    # A definition that moves to another file unchanged does not count as edited.
    moved_dumps = {definition.ast_dump for definition in added} & {definition.ast_dump for definition in removed}
    edited += [definition for definition in added if definition.ast_dump not in moved_dumps]
    for deleted in (definition for definition in removed if definition.ast_dump not in moved_dumps):
        # A statement that binds no name, such as a call, affects the definitions that it uses.
        affected = base.get_dependents(deleted) if deleted.names else base.get_dependencies(deleted)
        edited += [
            head_definition
            for base_definition in affected
            for name in base_definition.names
            for head_definition in head.resolve_name(base_definition.path, name)
        ]
    return edited


def _group_by_name(graph: DefinitionGraph, paths: list[str]) -> dict[tuple[str, str], list[Definition]]:
    """Group the definitions in `paths` by file and bound name, in order. One that binds no name is keyed by its AST."""
    groups = defaultdict(list)
    for definition in (definition for path in paths for definition in graph.get_definitions(path)):
        for name in definition.names or (definition.ast_dump,):
            groups[definition.path, name].append(definition)
    return groups


def _resolve_configured_kernels(graph: DefinitionGraph, target: PythonKernels) -> list[Definition]:
    components = dict.fromkeys(component for name in target.configured_names for component in name.split("."))
    return [definition for component in components for definition in graph.resolve_name(target.module, component)]


def _find_host_changes(base: DefinitionGraph, head: DefinitionGraph, kernel: Definition) -> list[str]:
    """Return the locations at which the host code of `kernel` changed. The list is empty for an added kernel."""
    base_kernels = base.resolve_name(kernel.path, kernel.names[0])
    base_code, head_code = (
        _collect_host_code(base, base_kernels),
        _collect_host_code(head, head.resolve_name(kernel.path, kernel.names[0])),
    )
    changed = [
        *(head_code[dump] for dump in head_code if dump not in base_code),
        *(base_code[dump] for dump in base_code if dump not in head_code),
    ]
    return [_format_location(definition) for definition in changed if base_kernels]


def _collect_host_code(graph: DefinitionGraph, kernels: list[Definition]) -> dict[str, Definition]:
    """Return the host code of `kernels`, by AST dump.

    It consists of their launchers, all that the launchers use, and the launchers' callers with their constants.
    """

    def select_host_code(definitions: Iterable[Definition]) -> list[Definition]:
        return [definition for definition in definitions if not definition.is_kernel and definition not in kernels]

    direct_callers = select_host_code(dependent for kernel in kernels for dependent in graph.get_dependents(kernel))
    callers = find_reachable_nodes(
        direct_callers, lambda definition: select_host_code(graph.get_dependents(definition))
    )
    launchers = [caller for caller in callers if caller in direct_callers or caller.has_launch]
    dependencies = find_reachable_nodes(
        launchers, lambda definition: select_host_code(graph.get_dependencies(definition))
    )
    constants = (
        dependency
        for caller in callers
        for dependency in graph.get_dependencies(caller)
        if dependency.ast_dump.startswith(("Assign", "Ann"))
    )
    return {definition.ast_dump: definition for definition in (*dependencies, *callers, *select_host_code(constants))}


def _format_location(definition: Definition) -> str:
    return f"{definition.names[0]} in {definition.path}" if definition.names else definition.path
