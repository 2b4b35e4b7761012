"""Computes short kernel names, and describes what the names of a set of kernels have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from sassdiff.model.names import elide_nested_arguments, parse_name
from sassdiff.report.document import Text, join_items, style_code, truncate_text

PREFERRED_NAME_LENGTH, MAX_NAME_LENGTH = 48, 120
_QUALIFIER_PATTERN = re.compile(
    r"\(anonymous namespace\)::|(?<![\w>])(\w+::)+|<void>|(?<=\d)u?l{0,2}\b|\([\w:]+\)(?=-?\d)"
)
_MAX_TEMPLATE_DEPTH = 8
_COMMON_KEYWORDS = {"void", "const", "int", "unsigned", "long", "char", "bool", "true", "false"}


@lru_cache(maxsize=65536)
def _strip_qualifiers(text: str) -> str:
    """Return `text` without scope qualifiers, `<void>`, and the suffixes and casts of integer literals."""
    return _QUALIFIER_PATTERN.sub("", text)


@lru_cache(maxsize=65536)
def _simplify_argument(argument: str) -> str:
    """Return the template `argument` without qualifiers. A function pointer keeps only its name and arguments."""
    if argument.startswith("&(") and argument.endswith(")"):
        function = parse_name(argument[2:-1])
        argument = "&" + _format_template(function.qualified, list(function.arguments))
    return _strip_qualifiers(argument)


def compute_short_names(names: Iterable[str]) -> dict[str, str]:
    """Return a short name for each of `names`, with little more than what distinguishes it from the others."""
    names_by_unqualified = defaultdict(list)
    for name in sorted(set(names)):
        names_by_unqualified[parse_name(name).unqualified].append(name)
    short_names = {}
    for unqualified_name, full_names in names_by_unqualified.items():
        label_counts: Counter[str] = Counter()
        for name, label in zip(full_names, _build_labels(unqualified_name, full_names), strict=True):
            label_counts[label] += 1
            short_names[name] = label if label_counts[label] == 1 else f"{label} #{label_counts[label]}"
    return short_names


def _build_labels(unqualified_name: str, full_names: list[str]) -> list[str]:
    """Return a short label for each of `full_names`, which all have the same `unqualified_name`."""
    parsed_names = [parse_name(name) for name in full_names]
    labels = [
        _format_template(unqualified_name, list(map(_simplify_argument, name.arguments))) for name in parsed_names
    ]
    if max(map(len, labels)) > PREFERRED_NAME_LENGTH:
        labels = _elide_redundant_arguments(labels, _MAX_TEMPLATE_DEPTH)
    labels = _disambiguate_labels(labels, [_strip_qualifiers(name.suffix) for name in parsed_names])
    labels = _disambiguate_labels(labels, [f" in {name.qualified}" for name in parsed_names])
    labels = [truncate_text(elide_nested_arguments(label, MAX_NAME_LENGTH) or "?", MAX_NAME_LENGTH) for label in labels]
    indices_by_label = defaultdict(list)
    for index, label in enumerate(labels):
        indices_by_label[label].append(index)
    for label, indices in indices_by_label.items():
        for index, tokens in zip(
            indices, _find_distinguishing_tokens([full_names[index] for index in indices]), strict=True
        ):
            labels[index] = f"{label} [{truncate_text(', '.join(tokens), PREFERRED_NAME_LENGTH)}]" if tokens else label
    return labels


def _find_distinguishing_tokens(names: list[str]) -> list[list[str]]:
    """Return for each of `names` the tokens at which it diverges from the others, at any template nesting depth."""
    tokens = [re.findall(r"[\w$.-]+|[*&]", name) if len(names) > 1 else [] for name in names]
    distinguishing_tokens: list[list[str]] = [[] for _ in names]
    worklist = [(list(range(len(names))), 0)]
    while worklist:
        indices, position = worklist.pop()
        indices_by_token = defaultdict(list)
        for index in indices:
            indices_by_token["".join(tokens[index][position : position + 1])].append(index)
        for token, matching_indices in indices_by_token.items():
            for index in matching_indices if token and len(indices_by_token) > 1 else ():
                distinguishing_tokens[index].append(token)
            if token and len(matching_indices) > 1:
                worklist.append((matching_indices, position + 1))
    return distinguishing_tokens


def _disambiguate_labels(labels: list[str], suffixes: list[str]) -> list[str]:
    """Return `labels`, each with its entry of `suffixes` appended if that distinguishes it from an equal label."""
    pairs = list(zip(labels, suffixes, strict=True))
    label_counts, pair_counts = Counter(labels), Counter(pairs)
    return [label + suffix if pair_counts[label, suffix] < label_counts[label] else label for label, suffix in pairs]


def _format_template(name: str, arguments: list[str]) -> str:
    return re.sub("…(, …)+", "…", f"{name}<{', '.join(arguments)}>") if arguments else name


def _elide_redundant_arguments(names: list[str], max_depth: int) -> list[str]:
    """Return `names` with only the template arguments needed to distinguish them, preferring the shortest arguments.

    Nested template arguments are processed recursively, down to `max_depth` levels.
    """
    parsed_names = [parse_name(name) for name in names]
    indices_by_template = defaultdict(list)
    for index, name in enumerate(parsed_names):
        indices_by_template[name.qualified, len(name.arguments)].append(index)
    elided_names = list(names)
    for (template_name, argument_count), indices in indices_by_template.items():
        columns = [
            [parsed_names[index].arguments[position] for index in indices]
            for position in range(argument_count * bool(max_depth))
        ]
        kept_columns = [["…"] * len(indices) for _ in columns]
        distinct_count = 1
        for position in sorted(range(len(columns)), key=lambda position: max(map(len, columns[position]))):
            if (candidate_count := len(set(zip(*kept_columns, columns[position], strict=True)))) > distinct_count:
                kept_columns[position], distinct_count = (
                    _elide_redundant_arguments(columns[position], max_depth - 1),
                    candidate_count,
                )
        for index, arguments in zip(indices, zip(*kept_columns, strict=True), strict=False):
            elided_names[index] = _format_template(template_name, list(arguments)) + parsed_names[index].suffix
    return elided_names


def describe_name_pattern(names: set[str], unchanged_names: set[str]) -> tuple[Text, Text]:
    """Return two sentences, either of which may be empty, that distinguish `names` from `unchanged_names`.

    The first states the pattern that all of `names` match. The second states the template argument that distinguishes
    `names` from the unchanged kernels that also match the pattern.
    """
    parsed_names = [parse_name(name) for name in names]
    unqualified_names = sorted({name.unqualified for name in parsed_names})
    if len(unqualified_names) > 1:
        return _describe_shared_identifiers(names, unchanged_names) or _describe_name_list(unqualified_names), []
    if len({len(name.arguments) for name in parsed_names}) > 1:
        return ["All are ", style_code(unqualified_names[0]), "."], []
    changed_values = [
        set(map(_simplify_argument, column)) for column in zip(*(name.arguments for name in parsed_names), strict=True)
    ]
    arguments, unchanged_instances = _find_distinguishing_arguments(
        changed_values, _collect_instance_arguments(unqualified_names[0], len(changed_values), unchanged_names)
    )
    return [
        "All are ",
        style_code(_format_template(unqualified_names[0], arguments)),
        ".",
    ], _describe_disjoint_argument(unchanged_instances, changed_values)


def _describe_shared_identifiers(names: set[str], unchanged_names: set[str]) -> Text:
    shared = set.intersection(*(set(re.findall(r"[A-Za-z_]\w+", _strip_qualifiers(name))) for name in names))
    distinguishing = sorted(
        shared - {token for name in unchanged_names for token in re.findall(r"\w+", name)} - _COMMON_KEYWORDS
    )
    if distinguishing and len(unchanged_names) > 1:
        return [
            "All have ",
            *join_items(map(style_code, distinguishing[:3])),
            " in their names, and no unchanged kernel does.",
        ]
    return []


def _describe_name_list(names: list[str]) -> Text:
    return ["They are ", *join_items(map(style_code, names)), "."] if len(names) <= 4 else []


def _collect_instance_arguments(template_name: str, argument_count: int, names: set[str]) -> list[list[str]]:
    """Return the arguments of each of `names` that instantiates `template_name` with `argument_count` arguments."""
    instances = (
        name
        for name in map(parse_name, names)
        if name.unqualified == template_name and len(name.arguments) == argument_count
    )
    return [list(map(_simplify_argument, name.arguments)) for name in instances]


def _find_distinguishing_arguments(
    changed_values: list[set[str]], unchanged_instances: list[list[str]]
) -> tuple[list[str], list[list[str]]]:
    """Return an argument pattern for the changed kernels, and the `unchanged_instances` that still match it.

    `changed_values` holds the values that the changed kernels have at each argument position. The pattern keeps an
    argument if all changed kernels share it and it excludes some of `unchanged_instances`.
    """
    arguments = ["…"] * len(changed_values)
    for position, values in enumerate(changed_values):
        matches = [instance for instance in unchanged_instances if instance[position] in values]
        if len(values) == 1 and len(matches) < len(unchanged_instances):
            arguments[position], unchanged_instances = truncate_text(min(values), PREFERRED_NAME_LENGTH), matches
    return arguments, unchanged_instances


def _describe_disjoint_argument(unchanged_instances: list[list[str]], changed_values: list[set[str]]) -> Text:
    """Describe the first template argument for which `changed_values` and `unchanged_instances` share no value."""
    for position, values in enumerate(changed_values):
        unchanged_values = {instance[position] for instance in unchanged_instances}
        if (
            unchanged_values
            and values.isdisjoint(unchanged_values)
            and (description := _describe_argument_values(position, values, unchanged_values))
        ):
            return description
    return []


def _describe_argument_values(position: int, changed_values: set[str], unchanged_values: set[str]) -> Text:
    """Describe the template argument at `position` by the smaller of `changed_values` and `unchanged_values`."""
    is_negated = len(unchanged_values) <= len(changed_values)
    values = sorted(unchanged_values if is_negated else changed_values, key=lambda value: (len(value), value))
    prefix = f"Their template argument {position + 1} is {'never ' * is_negated}"
    return [prefix, *join_items((style_code(value, PREFERRED_NAME_LENGTH) for value in values), 4, "or"), "."]
