"""Matches the kernels that a script launched by launch site and inputs, and gives each pair a common name.

A specialization is in one pair for each of its matches, so a launch that switches to another is always detected.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.model.mangling import parse_unqualified_name
from sassdiff.model.units import Build, BuiltUnit, Image, LaunchSite


class _Launch(NamedTuple):
    record: LaunchSite
    image_index: int


class _ImagePair(NamedTuple):
    base: Image | None
    head: Image | None


_LAUNCH_KEYS: tuple[Callable[[LaunchSite], Hashable], ...] = (
    lambda record: (record.site, record.inputs),
    lambda record: record.site,
    lambda record: record.inputs,
)


def assign_specialization_names(unit: BuiltUnit) -> BuiltUnit:
    """Return `unit` with its specializations matched and named. Settings that differ within a pair become flags."""
    base_kernels, head_kernels = (_group_by_kernel(build) for build in (unit.base, unit.head))
    if not base_kernels and not head_kernels:
        return unit
    named_pairs: list[_ImagePair] = []
    flags: dict[str, list[str]] = {"base": [], "head": []}
    for kernel in sorted(base_kernels | head_kernels):
        pairs = _match_specializations(base_kernels.get(kernel, []), head_kernels.get(kernel, []))
        named_pairs += _assign_unique_names(kernel, pairs)
        for base, head in pairs:
            if base and head and not kernel.startswith("_Z"):
                flags["base"] += _format_differing_settings(kernel, base, head)
                flags["head"] += _format_differing_settings(kernel, head, base)
    named_pairs += _find_kernel_substitutions(base_kernels, head_kernels)
    return replace(
        unit,
        base=_replace_images(unit.base, [pair.base for pair in named_pairs], flags["base"]),
        head=_replace_images(unit.head, [pair.head for pair in named_pairs], flags["head"]),
    )


def _find_kernel_substitutions(
    base_kernels: dict[str, list[Image]], head_kernels: dict[str, list[Image]]
) -> Iterator[_ImagePair]:
    """Yield a pair for the launches that switched from one of `base_kernels` to a different one of `head_kernels`.

    If each of the two kernels exists on one side only, the change may be a rename, so no pair is yielded.
    """
    base_launches, head_launches = _group_by_site_and_inputs(base_kernels), _group_by_site_and_inputs(head_kernels)
    substitutions = {}
    for key in (key for key in base_launches if key in head_launches):
        removed = [kernel for kernel in base_launches[key] if kernel not in head_launches[key]]
        added = [kernel for kernel in head_launches[key] if kernel not in base_launches[key]]
        for base_name, head_name in zip(removed, added, strict=False):
            if base_name in head_kernels or head_name in base_kernels:
                substitutions[base_name, head_name] = _build_image_pair(
                    base_launches[key][base_name], head_launches[key][head_name]
                )
    for (base_name, head_name), pair in sorted(substitutions.items()):
        yield _rename_pair(pair, head_name, [f"in place of {parse_unqualified_name(base_name).identifier}"])


def _group_by_site_and_inputs(kernels: dict[str, list[Image]]) -> dict[tuple[str, str], dict[str, Image]]:
    groups: defaultdict[tuple[str, str], dict[str, Image]] = defaultdict(dict)
    for kernel, images in kernels.items():
        for record, index in _collect_launches(images):
            if images[index].block:
                groups[record.site, record.inputs][kernel] = images[index]
    return groups


def _group_by_kernel(build: Build | None) -> dict[str, list[Image]]:
    kernels = defaultdict(list)
    for image in build.images if build else ():
        if image.specialization:
            kernels[min(image.names.values())].append(image)
    return kernels


def _replace_images(build: Build | None, images: list[Image | None], extra_flags: list[str]) -> Build | None:
    return build and replace(
        build, images=tuple(filter(None, images)), flags=(*build.flags, *dict.fromkeys(extra_flags))
    )


def _get_settings(image: Image | None) -> dict[str, str]:
    if not image or not image.specialization:
        return {}
    if "num_warps" in image.specialization.settings or not image.block:
        return image.specialization.settings
    block_setting = {"block": "x".join(map(str, image.block)).removesuffix("x1").removesuffix("x1")}
    return image.specialization.settings | block_setting | {"shared": str(image.dynamic_shared_bytes)}


def _format_differing_settings(kernel: str, image: Image, counterpart: Image) -> list[str]:
    counterpart_settings = _get_settings(counterpart)
    differing = {
        name: value
        for name, value in _get_settings(image).items()
        if counterpart_settings and counterpart_settings.get(name) != value
    }
    return [f"{kernel.rpartition('.')[2]}: {name}={value}" for name, value in differing.items()]


def _match_specializations(bases: list[Image], heads: list[Image]) -> list[_ImagePair]:
    base_launches, head_launches = _collect_launches(bases), _collect_launches(heads)
    matches: dict[tuple[int, int], None] = {}

    def add_group_matches(base_group: list[_Launch], head_group: list[_Launch]) -> None:
        matches.update(dict.fromkeys(_match_launch_group(base_group, head_group, bases, heads)))

    for key in _LAUNCH_KEYS:
        base_groups, head_groups = _group_launches(base_launches, key), _group_launches(head_launches, key)
        for group_key in (group_key for group_key in base_groups if group_key in head_groups):
            add_group_matches(base_groups[group_key], head_groups[group_key])
        base_launches = [launch for launch in base_launches if key(launch.record) not in head_groups]
        head_launches = [launch for launch in head_launches if key(launch.record) not in base_groups]
    base_launches, head_launches = (
        _collect_unmatched_launches(bases, {base for base, _ in matches}),
        _collect_unmatched_launches(heads, {head for _, head in matches}),
    )
    matches.update(dict.fromkeys(_match_by_settings_then_order(base_launches, head_launches, bases, heads)))
    return [
        *(_build_image_pair(bases[base], heads[head]) for base, head in matches),
        *(_ImagePair(bases[index], None) for index in sorted(set(range(len(bases))) - {base for base, _ in matches})),
        *(_ImagePair(None, heads[index]) for index in sorted(set(range(len(heads))) - {head for _, head in matches})),
    ]


def _collect_launches(images: list[Image]) -> list[_Launch]:
    launches = (
        _Launch(record, index)
        for index, image in enumerate(images)
        if image.specialization
        for record in image.specialization.places
    )
    return sorted(launches, key=lambda launch: launch.record.order)


def _collect_unmatched_launches(images: list[Image], matched_indices: set[int]) -> list[_Launch]:
    return [launch for launch in _collect_launches(images) if launch.image_index not in matched_indices]


def _group_launches(launches: list[_Launch], key: Callable[[LaunchSite], Hashable]) -> dict[Hashable, list[_Launch]]:
    groups = defaultdict(list)
    for launch in launches:
        groups[key(launch.record)].append(launch)
    return groups


def _match_launch_group(
    base_launches: list[_Launch], head_launches: list[_Launch], bases: list[Image], heads: list[Image]
) -> Iterator[tuple[int, int]]:
    if len(base_launches) == len(head_launches):
        return ((base.image_index, head.image_index) for base, head in zip(base_launches, head_launches, strict=True))
    return _match_by_settings_then_order(base_launches, head_launches, bases, heads)


def _match_by_settings_then_order(
    base_launches: list[_Launch], head_launches: list[_Launch], bases: list[Image], heads: list[Image]
) -> Iterator[tuple[int, int]]:
    unmatched_heads = list(dict.fromkeys(launch.image_index for launch in head_launches))
    unmatched_bases = []
    for base in dict.fromkeys(launch.image_index for launch in base_launches):
        match = next(
            (head for head in unmatched_heads if _get_settings(heads[head]) == _get_settings(bases[base])), None
        )
        if match is None:
            unmatched_bases.append(base)
        else:
            unmatched_heads.remove(match)
            yield base, match
    yield from zip(unmatched_bases, unmatched_heads, strict=False)


def _build_image_pair(base: Image, head: Image) -> _ImagePair:
    """Pair `base` and `head`. A side that only compiled the kernel takes the other side's launch configuration."""
    if base.block and head.block:
        return _ImagePair(base, head)
    launched = base if base.block else head
    launch_config = {"block": launched.block, "dynamic_shared_bytes": launched.dynamic_shared_bytes}
    return _ImagePair(replace(base, **launch_config), replace(head, **launch_config))


def _assign_unique_names(kernel: str, pairs: list[_ImagePair]) -> Iterator[_ImagePair]:
    pair_settings = list(map(_merge_settings, pairs))
    setting_names = _select_distinguishing_settings(pair_settings)
    counts: Counter[str] = Counter()
    for pair, settings in zip(pairs, pair_settings, strict=True):
        qualifiers = [f"{name}={settings[name]}" for name in setting_names if name in settings]
        counts[repr(qualifiers)] += 1
        if counts[repr(qualifiers)] > 1:
            qualifiers.append(f"#{counts[repr(qualifiers)]}")
        yield _rename_pair(pair, kernel, qualifiers)


def _rename_pair(pair: _ImagePair, kernel: str, qualifiers: list[str]) -> _ImagePair:
    name = kernel
    if qualifiers:
        name += f" [{', '.join(qualifiers)}]" if kernel.startswith("_Z") else f"({', '.join(qualifiers)})"
    return _ImagePair(
        *(side and replace(side, names=dict.fromkeys(side.names, name), specialization=None) for side in pair)
    )


def _merge_settings(pair: _ImagePair) -> dict[str, str]:
    base_settings, head_settings = _get_settings(pair.base), _get_settings(pair.head)
    return base_settings | {
        name: value if base_settings.get(name, value) == value else f"{base_settings[name]}→{value}"
        for name, value in head_settings.items()
    }


def _select_distinguishing_settings(pair_settings: list[dict[str, str]]) -> list[str]:
    """Return the names of just enough settings to distinguish the specializations in `pair_settings`."""
    selected: list[str] = []
    distinct_count = 1
    for name in dict.fromkeys(name for settings in pair_settings for name in settings):
        count = len({tuple(settings.get(key) for key in (*selected, name)) for settings in pair_settings})
        if count > distinct_count:
            selected.append(name)
            distinct_count = count
    return selected
