"""Compiles one preprocessed source to PTX, in stages that can be shared with the other side's source."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from sassdiff.binaries.bitcode import BITCODE_MAGIC, enable_line_info
from sassdiff.builder.compiled_lines import LinesByPath, find_lowered_lines
from sassdiff.builder.kinds.nvcc.token_comparison import get_common_prefix_length
from sassdiff.builder.ptx_declarations import find_const_symbols
from sassdiff.builder.stages import Stage, StageResult, run_forked_stage, run_stage
from sassdiff.model.errors import BuildError
from sassdiff.runtime.cache import compute_key
from sassdiff.runtime.session import Session

MIN_FORK_PREFIX_BYTES = 2_000_000
"""The minimum common prefix of two sources for which cicc is forked.

The CUDA headers at the start of every source are shorter, and are parsed quickly.
"""


class _StageOutput(Struct, frozen=True):
    digest: str
    # Only the front end reports these two.
    const_symbols: tuple[str, ...] = ()
    device_source_digest: str = ""


class _LoweredLinesInputs(Struct, frozen=True):
    device_source_digest: str


@dataclass(frozen=True)
class PtxCompilation:
    """The cicc stages for one preprocessed source. If `back_end` is None, `first_stage` is the unsplit cicc command."""

    session: Session
    first_stage: Stage
    back_end: Stage | None
    source_digest: str
    read_source: Callable[[], bytes]
    timing_key: str

    def compile_to_bitcode(self) -> str | None:
        """Return the digest of the front end's bitcode, or None if cicc is not split."""
        return (self.find_cached_bitcode() or self._get_first_stage_output().digest) if self.back_end else None

    def find_cached_bitcode(self) -> str | None:
        """Return the digest of the front end's bitcode if the cache has a record of it, without compiling."""
        output = self.session.cache.get_record(self._first_stage_key, _StageOutput) if self.back_end else None
        return output.digest if output else None

    def get_const_symbols(self) -> tuple[str, ...]:
        return (
            self.session.cache.get_record(self._first_stage_key, _StageOutput) or self._get_first_stage_output()
        ).const_symbols

    def find_lowered_lines(self) -> LinesByPath | None:
        """Return the source lines of the kernels, or None if cicc wrote no lowered C. This may run the first stage."""
        cache = self.session.cache
        output = cache.get_record(self._first_stage_key, _StageOutput) or self._get_first_stage_output()
        if not output.device_source_digest:
            return None

        def compute_lines(inputs: _LoweredLinesInputs) -> LinesByPath:
            device_source = cache.find_blob(inputs.device_source_digest)
            return find_lowered_lines(
                device_source or run_stage(self.session, self.first_stage, self.read_source()).device_source
            )

        inputs = _LoweredLinesInputs(output.device_source_digest)
        return cache.get_or_compute(compute_lines, inputs, dict[bytes, list[int]], description="finding compiled lines")

    def compile_to_ptx(self) -> str:
        """Return the digest of the PTX."""
        return self._get_ptx_output().digest

    def cache_ptx(self) -> None:
        """Cache the PTX. Call this only after ptxas has accepted it, so that corrupt PTX cannot stay in the cache."""
        self.session.cache.put_record(self._ptx_key, self._get_ptx_output())

    def share_first_stage(self, peer: "PtxCompilation") -> None:
        """Run the first stages of this compilation and of `peer` in one forked cicc process.

        If that fails, each stage runs separately later and reports its own errors.
        """
        if self.first_stage.key == peer.first_stage.key and self.source_digest != peer.source_digest:
            # Every unit that assembles the same PTX makes this call.
            self.session.memoize(
                (self._first_stage_key, peer._first_stage_key), partial(self._run_first_stage_forked, peer)
            )

    def derive_line_info_bitcode(self, plain: "PtxCompilation") -> None:
        """Skip this compilation's front end if `plain`, which lacks only `-lineinfo`, has cached bitcode."""
        if not (self.back_end and plain.back_end) or self._find_cached_output(self._first_stage_key):
            return
        cache, plain_output = self.session.cache, plain._find_cached_output(plain._first_stage_key)
        if plain_output and (bitcode := enable_line_info(cache.get_blob(plain_output.digest))):
            cache.put_record(self._first_stage_key, replace(plain_output, digest=cache.put_blob(bitcode)))

    @property
    def _first_stage_key(self) -> str:
        return compute_key("compiler output", self.first_stage.key, self.source_digest)

    @property
    def _ptx_key(self) -> str:
        return (
            compute_key("compiler output", self.back_end.key, self.compile_to_bitcode())
            if self.back_end
            else self._first_stage_key
        )

    def _find_cached_output(self, key: str) -> _StageOutput | None:
        output = self.session.cache.get_record(key, _StageOutput)
        return output if output and self.session.cache.find_blob(output.digest) is not None else None

    def _get_first_stage_output(self) -> _StageOutput:
        def run_first_stage() -> _StageOutput:
            return self._store_first_stage_result(run_stage(self.session, self.first_stage, self.read_source()))

        return self.session.memoize(
            self._first_stage_key, lambda: self._find_cached_output(self._first_stage_key) or run_first_stage()
        )

    def _get_ptx_output(self) -> _StageOutput:
        if not self.back_end:
            return self._get_first_stage_output()
        session, cache, back_end = self.session, self.session.cache, self.back_end

        def run_back_end() -> _StageOutput:
            return _StageOutput(
                cache.put_blob(
                    run_stage(session, back_end, cache.get_blob(self._get_first_stage_output().digest)).output
                )
            )

        return session.memoize(self._ptx_key, lambda: self._find_cached_output(self._ptx_key) or run_back_end())

    def _run_first_stage_forked(self, peer: "PtxCompilation") -> None:
        if self._find_cached_output(self._first_stage_key) or peer._find_cached_output(peer._first_stage_key):
            return
        sources = self.read_source(), peer.read_source()
        # Each suffix must be nonempty, so that it can be verified that each forked process has read its suffix.
        prefix_length = get_common_prefix_length(*sources) - 1
        if prefix_length < MIN_FORK_PREFIX_BYTES:
            return
        with suppress(BuildError):
            results = run_forked_stage(
                self.session,
                self.first_stage,
                sources[0][:prefix_length],
                [source[prefix_length:] for source in sources],
            )
            for compilation, result in zip((self, peer), results, strict=True):
                self.session.memoize(
                    compilation._first_stage_key, partial(compilation._store_first_stage_result, result)
                )

    def _store_first_stage_result(self, result: StageResult) -> _StageOutput:
        cache = self.session.cache
        if self.back_end and not result.output.startswith(BITCODE_MAGIC):
            raise BuildError("cicc wrote corrupt bitcode. Run `sassdiff doctor`.")
        device_source_digest = cache.put_blob(result.device_source) if result.device_source else ""
        output = _StageOutput(
            cache.put_blob(result.output), find_const_symbols(result.device_source), device_source_digest
        )
        cache.put_record(self.timing_key, result.seconds)
        if self.back_end:
            cache.put_record(self._first_stage_key, output)
        return output
