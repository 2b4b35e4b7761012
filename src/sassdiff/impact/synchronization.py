"""Compares the waits, fences and barriers of two functions. These are static facts, which need no simulation."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.analysis.latency_model import get_pending_group_count
from sassdiff.model import finding_kinds
from sassdiff.model.finding_kinds import FindingKind, Rank
from sassdiff.model.result import Finding
from sassdiff.normalizer.listing import Listing
from sassdiff.sass.encoding import WAIT_MASK, WRITE_BARRIER
from sassdiff.sass.instructions import Instruction
from sassdiff.sass.memory import get_memory_access

_MAX_ACCESS_COUNT_RATIO = 1.2  # Unrolling or duplicating a loop body changes the number of accesses by more.
_FENCE_SCOPES = ("SYS", "GPU", "CLUSTER", "CTA")  # From the strongest to the weakest.
_COMMIT_OPCODES = "LDGDEPBAR|UTMACMDFLUSH"
_RACE_WARNING = ", which may cause a race"


class _Primitive(NamedTuple):
    """A kind of synchronizing instruction."""

    noun: str
    kind: FindingKind
    mnemonic_pattern: str
    get_slack: Callable[[Instruction], int] = lambda _: 0  # A higher value is a weaker guarantee.
    ordered_opcodes: tuple[str, ...] = ()  # The accesses that the compiler may not move across it.


def _get_fence_slack(fence: Instruction) -> int:
    return next((index for index, scope in enumerate(_FENCE_SCOPES) if scope in fence.modifiers), 0)


_COPY_WAIT = _Primitive("asynchronous copy wait", finding_kinds.ASYNC_WAIT, "DEPBAR", get_pending_group_count)
_PRIMITIVES = (
    _Primitive("barrier", finding_kinds.BARRIERS, "BAR.SYNC|BAR.RED|UCGABAR_WAIT", ordered_opcodes=("LDS", "STS")),
    _Primitive("memory fence", finding_kinds.MEMORY_ORDER, "MEMBAR", _get_fence_slack),
    _Primitive("proxy fence", finding_kinds.MEMORY_ORDER, "FENCE"),
    _Primitive("dependent-launch wait", finding_kinds.ASYNC_WAIT, "ACQBULK", ordered_opcodes=("LDG", "STG")),
    _Primitive("wgmma wait", finding_kinds.ASYNC_WAIT, "WARPGROUP.DEPBAR", get_pending_group_count),
    _Primitive("mbarrier wait", finding_kinds.ASYNC_WAIT, "SYNCS.PHASECHK"),
    _COPY_WAIT,
)


def find_synchronization_changes(base: Listing, head: Listing) -> Iterator[Finding]:
    """Yield a finding for each kind of wait, fence or barrier that was added, removed, relaxed or crossed."""
    for primitive in _PRIMITIVES:
        # ptxas also emits DEPBAR for its own dependences, and a wait is not needed once the copies are gone.
        if primitive is _COPY_WAIT and not all(side.find_indices(_COMMIT_OPCODES) for side in (base, head)):
            continue
        base_indices, head_indices = (side.find_indices(primitive.mnemonic_pattern) for side in (base, head))
        if len(base_indices) != len(head_indices):
            yield from _compare_counts(primitive, base, head, base_indices, head_indices)
        elif base_indices:
            yield from _compare_slack(primitive, base, head, base_indices, head_indices)
            yield from _compare_access_order(primitive, base, head, base_indices, head_indices)
    base_loads, head_loads = _find_unawaited_tensor_loads(base), _find_unawaited_tensor_loads(head)
    if len(head_loads) > len(base_loads) and base.find_indices("LDTM"):
        summary = "a tensor memory load (tcgen05.ld) is no longer awaited before an arrive"
        yield _make_finding(finding_kinds.ASYNC_WAIT, summary, summary, head, head_loads[0], is_weaker=True)


def _compare_counts(
    primitive: _Primitive, base: Listing, head: Listing, base_indices: list[int], head_indices: list[int]
) -> Iterator[Finding]:
    """Yield a finding for the differing counts, unless a change of unrolling may explain them."""
    fewer_accesses, more_accesses = sorted(map(_count_accesses, (base, head)))
    is_restructured = more_accesses > _MAX_ACCESS_COUNT_RATIO * fewer_accesses + 1
    if is_restructured and base_indices and head_indices:
        return
    is_removed = len(head_indices) < len(base_indices)
    article = "an" if primitive.noun.startswith(("a", "mb")) else "a"
    summary = f"{article} {primitive.noun} was {'removed' if is_removed else 'added'}"
    detail = f"{summary} ({len(base_indices)} → {len(head_indices)} in the code)"
    side, indices = (base, base_indices) if is_removed else (head, head_indices)
    finding = _make_finding(primitive.kind, summary, detail, side, indices[0], is_weaker=is_removed)
    # The counts tell which instruction it is only if there is no other.
    position = indices[0] if not (base_indices and head_indices) else None
    yield replace(finding, position=None, base_position=position) if is_removed else replace(finding, position=position)


def _compare_slack(
    primitive: _Primitive, base: Listing, head: Listing, base_indices: list[int], head_indices: list[int]
) -> Iterator[Finding]:
    base_slacks = [primitive.get_slack(base.instructions[index]) for index in base_indices]
    head_slacks = [primitive.get_slack(head.instructions[index]) for index in head_indices]
    if sorted(base_slacks) == sorted(head_slacks):
        return
    # The pair with the largest increase is reported, so that a relaxed wait is not hidden by a stricter one.
    pairs = [
        (*slacks, index)
        for *slacks, index in zip(base_slacks, head_slacks, head_indices, strict=True)
        if len(set(slacks)) > 1
    ]
    base_slack, head_slack, index = max(pairs, key=lambda pair: pair[1] - pair[0])
    is_weaker = head_slack > base_slack
    if primitive.kind is finding_kinds.MEMORY_ORDER:
        summary = f"a memory fence has a {'narrower' if is_weaker else 'wider'} scope"
        detail = f"{summary} ({_FENCE_SCOPES[base_slack]} → {_FENCE_SCOPES[head_slack]})"
    else:
        summary = f"the {primitive.noun} leaves {'more' if is_weaker else 'fewer'} groups in flight"
        detail = f"{summary} ({base_slack} → {head_slack})"
    yield _make_finding(primitive.kind, summary, detail, head, index, is_weaker)


def _compare_access_order(
    primitive: _Primitive, base: Listing, head: Listing, base_indices: list[int], head_indices: list[int]
) -> Iterator[Finding]:
    """Yield a finding if the same accesses are divided differently among the synchronizing instructions.

    The order of the code is the order of execution only as far as the branches are the same, so they must be.
    """
    if _list_control_flow(base, base_indices) != _list_control_flow(head, head_indices):
        return
    for opcode in primitive.ordered_opcodes:
        base_counts, head_counts = (
            list(
                accumulate(
                    instruction.opcode == opcode and not instruction.form.never_executes
                    for instruction in side.instructions
                )
            )
            for side in (base, head)
        )
        if base_counts[-1] != head_counts[-1]:
            continue
        for base_index, head_index in zip(base_indices, head_indices, strict=True):
            if difference := head_counts[head_index] - base_counts[base_index]:
                summary = f"an {opcode} moved {'above' if difference > 0 else 'below'} a {primitive.noun}"
                # Only accesses after a dependent-launch wait may see the previous kernel's results.
                is_weaker = difference > 0 or primitive.kind is finding_kinds.BARRIERS
                yield _make_finding(primitive.kind, summary, summary, head, head_index, is_weaker)
                return


def _list_control_flow(listing: Listing, synchronization_indices: list[int]) -> list[str]:
    indices = sorted({*listing.flow.transfer_indices, *synchronization_indices})
    return [listing.instructions[index].opcode for index in indices]


def _count_accesses(listing: Listing) -> int:
    return sum(count for form, count in listing.form_counts.items() if get_memory_access(form))


def _find_unawaited_tensor_loads(listing: Listing) -> list[int]:
    """Return each LDTM that an arrive or a barrier follows before any instruction waits for its scoreboard.

    `tcgen05.wait::ld` has no opcode: it is only that scoreboard's bit in the wait mask of a later instruction.
    """
    unawaited = []
    for load_index in listing.find_indices("LDTM"):
        scoreboard = WRITE_BARRIER.extract_value(listing.get_instruction_word(load_index))
        for index in range(load_index + 1, len(listing.instructions) if scoreboard < WAIT_MASK.width else 0):
            if WAIT_MASK.extract_value(listing.get_instruction_word(index)) >> scoreboard & 1:
                break
            if listing.instructions[index].mnemonic.startswith(("SYNCS.ARRIVE", "BAR")):
                unawaited.append(load_index)
                break
    return unawaited


def _make_finding(
    kind: FindingKind, summary: str, detail: str, listing: Listing, index: int, is_weaker: bool
) -> Finding:
    finding = kind.make_finding(
        "",
        summary,
        detail + _RACE_WARNING if is_weaker else detail,
        Rank.WEAKENED_SYNCHRONIZATION if is_weaker else None,
        (listing.instructions[index].opcode,),
    )
    worse = is_weaker if kind is finding_kinds.ASYNC_WAIT else None
    return replace(finding, position=index, worse=worse or None, weakens_synchronization=is_weaker)
