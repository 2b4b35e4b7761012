"""The result of a comparison. Its JSON form is `schema` 1, and holds the data of every output format."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from sassdiff.model.config import Budget, FailOn, LaunchRule
from sassdiff.model.coverage import Coverage, EditedLine
from sassdiff.model.units import BuiltUnit, Digest, Role

if TYPE_CHECKING:
    import pandas

Reason = Literal[
    "name", "addresses", "assert-lines", "registers", "schedule", "operands", "instructions", "data", "resources"
]
Status = Literal["identical", "equivalent", "changed", "added", "removed"]
UnitStatus = Literal["compared", "unaffected", "added", "removed", "error"]
Verdict = Literal["identical", "equivalent", "changed", "error"]
Impact = Literal["slower", "unclear", "faster", "negligible"]
"""The values are in the order in which a report lists them."""
BlockSource = Literal["launch bounds", "launch", "configuration", "default"]
Mark = Literal[" ", "~", "!", "-", "+"]
EQUIVALENT_REASONS = frozenset({"name", "addresses", "assert-lines", "registers"})


def _get_exit_code(verdict: Verdict, passed: bool) -> int:
    return 2 if verdict == "error" else 0 if passed else 1


class MemoryAccesses(Struct, frozen=True):
    """One row of a memory profile."""

    opcode: str
    operation: Literal["load", "store", "atomic"]
    space: Literal["global", "shared", "local", "generic", "constant", "tensor", "texture", "surface"]
    bits: int
    policy: str
    predicated: bool
    count: int


class Measures(Struct, frozen=True, kw_only=True):
    """The metrics of one side of a kernel. Those that need a disassembly are null if there was none."""

    symbol: str
    name: str
    target: str
    instructions: int | None = None
    predicated_loads: int | None = None
    code_bytes: int | None = None
    registers: int | None = None
    stack_bytes: int | None = None
    shared_bytes: int | None = None
    local_loads: int | None = None
    local_stores: int | None = None
    branches: int | None = None
    loops: int | None = None
    barriers: int | None = None
    occupancy: float | None = None
    occupancy_limiter: str | None = None
    lacks_dynamic_shared: bool = False  # It uses dynamic shared memory of unknown size, so occupancy may be lower.
    block_size: int | None = None
    block_size_from: BlockSource | None = None
    predicated_loads_by_space: dict[str, int] | None = None
    memory: tuple[MemoryAccesses, ...] | None = None
    opcodes: dict[str, int] | None = None


class Finding(Struct, frozen=True):
    """One difference or problem. A report groups kernels whose worst findings share `subject` and `change`."""

    reason: Reason
    rank: int  # A lower rank is more severe.
    subject: str  # Code, such as `LDS` or a variable's name; may be empty.
    change: str  # Such as `became predicated`, with no numbers.
    detail: str  # The complete statement, with its numbers.
    code: str = ""  # A stable identifier, unlike the wording. docs/verdicts.md lists the codes.
    opcodes: tuple[str, ...] = ()  # The opcodes of the instructions concerned.
    worse: bool | None = None  # None if it is neither a regression nor an improvement.
    in_loop: bool = False
    position: int | None = None  # The index of the most representative instruction of the head.
    base_position: int | None = None  # The index in the base, only if the head has no such instruction.
    source: str = ""  # `file:line`, where it is known and in the repository.
    weakens_synchronization: bool = False  # A wait, fence or barrier was removed, relaxed or crossed by an access.


class LoopMeasures(Struct, frozen=True, kw_only=True):
    """One side of a loop. The counts are per warp and per source iteration, regardless of unrolling.

    They exclude inner loops with a run-time bound.
    """

    position: int  # The index of its backward branch.
    step: int | None  # The stride of its induction variable.
    unrolled: float  # The unroll factor: source iterations per compiled iteration.
    instructions: float
    loads: float
    stores: float
    spills: float
    mmas: float
    estimated_cycles: float  # In cycles of one SM.
    bound: str  # The bottleneck resource.


class Loop(Struct, frozen=True, kw_only=True):
    depth: int
    iterations: int | None  # None if the trip count is known only at run time.
    base: LoopMeasures | None
    head: LoopMeasures | None
    source: str = ""


class Estimate(Struct, frozen=True):
    """The estimate behind an impact, with its assumptions."""

    time_ratio: float | None = None  # The head's time divided by the base's.
    assumptions: tuple[str, ...] = ()
    doubt: str | None = None  # The reason why the impact is `unclear`.
    is_analysed: bool = True  # False if the simulation failed, so that loops and addresses are unknown.


class Row(Struct, frozen=True, array_like=True):
    """An aligned pair of instructions. The mark is `~` if only registers differ, `!` if more does."""

    mark: Mark
    base: str
    head: str
    position: int  # The index of the head's instruction at or after this row.
    source: str = ""


class Hunk(Struct, frozen=True):
    rows: tuple[Row, ...]
    sources: tuple[str, ...] = ()  # `file:line` locations: the most relevant first, then its inlining context.
    source_text: str = ""
    moved: tuple[int, ...] = ()  # The indices of added or removed rows that the other side has elsewhere.


class Kernel(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["kernel", "function", "data"]
    status: Status
    reasons: tuple[Reason, ...] = ()
    base: Measures | None
    head: Measures | None
    guessed: bool = False  # The names are unrelated, and the sides were matched by similarity of their code.
    passed: bool = True
    gate: str | None = None  # The waiver that applies, or the budget that it exceeds.
    impact: Impact | None = None
    estimate: Estimate | None = None
    findings: tuple[Finding, ...] = ()
    loops: tuple[Loop, ...] = ()
    hunks: tuple[Hunk, ...] = ()
    example: int = 0  # The index of the hunk that best illustrates the worst finding.
    rows_left_out: int = 0
    whole_diff: bytes = b""  # The full diff, as `pack_rows` encodes it.
    places: tuple[tuple[int, str], ...] = ()  # With `whole_diff`: the source location of each run of head instructions.

    @property
    def focus(self) -> tuple[str, ...]:
        """The opcodes that its worst finding about instructions names."""
        return next((finding.opcodes for finding in self.findings if finding.opcodes), ())


class BuildFacts(Struct, frozen=True):
    flags: tuple[str, ...]
    tools: str
    assembled_from_ptx: bool


class Unit(Struct, frozen=True, kw_only=True):
    target: str
    arch: str
    path: str = ""  # The repository file that represents it, if that is not `target`.
    status: UnitStatus
    error: str | None = None
    failed_sides: tuple[Role, ...] = ()
    base: BuildFacts | None = None
    head: BuildFacts | None = None
    kernels: tuple[Kernel, ...] = ()


class Source(Struct, frozen=True):
    """A revision, a file or a snapshot."""

    name: str
    commit: str | None = None
    subject: str = ""


class Policy(Struct, frozen=True, kw_only=True):
    """Which kernels are compared, and which differences pass the gate."""

    kernels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    strict: bool = False
    allow: tuple[str, ...] = ()
    budgets: tuple[Budget, ...] = ()
    fail_on: FailOn = "change"
    deny: tuple[str, ...] = ()
    require_coverage: bool = False
    launches: tuple[LaunchRule, ...] = ()
    block_size: int | None = None
    measure_all: bool = False
    check_waivers: bool = False  # In a run that sees every kernel, a waiver that matches none is an error.


class Shard(Struct, frozen=True):
    """One shard of a run. Kernels can move between targets, so unresolved units include their cubins."""

    index: int
    count: int
    plan: str  # A digest of what all shards of one run have in common.
    open_units: tuple[BuiltUnit, ...]
    cubins: dict[Digest, bytes]
    edited_lines: tuple[EditedLine, ...] = ()  # Their status in this shard's units.


class Report(Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    verdict: Verdict = "error"
    passed: bool = False
    base: Source
    head: Source
    errors: tuple[str, ...] = ()  # Errors that belong to no single unit.
    notes: tuple[str, ...] = ()
    unread_files: tuple[str, ...] = ()
    unlaunched_kernels: tuple[str, ...] = ()  # Affected Python kernels that no script launched.
    coverage: Coverage | None = None  # None unless two revisions were compared and every unit was built.
    config_changes: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()  # The tools other than each unit's compilers.
    command: str = ""
    policy: Policy = Policy()
    shard: Shard | None = None
    source_text: dict[str, str] = {}  # The lines around the kernels' source locations, by `file:line`.
    units: tuple[Unit, ...] = ()

    @property
    def exit_code(self) -> int:
        return _get_exit_code(self.verdict, self.passed)

    def kernels(self) -> Iterator[tuple[Unit, Kernel]]:
        return ((unit, kernel) for unit in self.units for kernel in unit.kernels)

    def render(self, format: str = "markdown") -> str:
        """Return this result as `text`, `markdown`, `html`, `json`, `csv` or `sarif`."""
        from sassdiff.report.render import render_result

        return render_result(self, format)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a data frame with one row for each kernel and architecture."""
        from sassdiff.report.writers.dataframe import build_comparison_frame

        return build_comparison_frame(self)


class LogEntry(Struct, frozen=True):
    commit: Source
    report: Report


class Log(Struct, frozen=True, kw_only=True):
    """Commits compared with their parents, or, when bisecting, with the start of the range."""

    schema: Literal[1] = 1
    verdict: Verdict
    passed: bool
    range: str
    bisected: bool
    first: str | None = None  # The first commit that fails the gate.
    untestable: tuple[str, ...] = ()  # Commits just before `first` that do not build, and may be the cause.
    commits: tuple[LogEntry, ...]

    @property
    def exit_code(self) -> int:
        return _get_exit_code(self.verdict, self.passed)

    def render(self, format: str = "markdown") -> str:
        """Return this result as `text`, `markdown`, `html`, `json`, `csv` or `sarif`."""
        from sassdiff.report.render import render_result

        return render_result(self, format)
