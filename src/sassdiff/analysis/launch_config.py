"""Determines a kernel's launch configuration from its attributes, its JIT launch or the configuration file."""

import math
from typing import TYPE_CHECKING, NamedTuple

from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.model.config import MAX_BLOCK_SIZE, LaunchRule
from sassdiff.model.names import match_kernel_patterns
from sassdiff.model.result import BlockSource
from sassdiff.normalizer import attributes
from sassdiff.normalizer.entities import Entity

if TYPE_CHECKING:
    from sassdiff.normalizer.listing import Demangler, Listing

DEFAULT_BLOCK_SIZE = 256
type BlockShape = tuple[int, int, int]


class LaunchConfig(NamedTuple):
    thread_count: int
    source: BlockSource
    block_shape: BlockShape | None = None
    dynamic_shared_bytes: int | None = None

    def infer_block_shape(self, listing: "Listing") -> BlockShape:
        """Return `block_shape` if it is known. Otherwise a block is one warp wide if `listing` reads `threadIdx.y`."""
        if self.block_shape:
            return self.block_shape
        special_registers = {
            instruction.operand_text[-8:] for instruction in listing.instructions if instruction.opcode == "S2R"
        }
        warp_count = self.thread_count // WARP_SIZE
        if "SR_TID.Y" not in special_registers or self.thread_count % WARP_SIZE:
            return self.thread_count, 1, 1
        return (
            (WARP_SIZE, warp_count // 2, 2)
            if "SR_TID.Z" in special_registers and not warp_count % 2
            else (WARP_SIZE, warp_count, 1)
        )


class LaunchResolver(NamedTuple):
    rules: tuple[LaunchRule, ...]
    block_size: int | None
    demangle: "Demangler"

    def resolve_launch(self, kernel: Entity) -> LaunchConfig:
        rules = [
            rule
            for rule in self.rules
            if match_kernel_patterns(rule.kernels, kernel.symbol, self.demangle(kernel.name))
        ]
        configured_bytes = (rule.dynamic_shared_bytes for rule in rules if rule.dynamic_shared_bytes is not None)
        shared_bytes = kernel.get_attribute_value(attributes.DYNAMIC_SHARED) or next(configured_bytes, None)
        return self._resolve_block_size(kernel, [rule.block for rule in rules if rule.block])._replace(
            dynamic_shared_bytes=shared_bytes
        )

    def _resolve_block_size(self, kernel: Entity, configured_shapes: list[tuple[int, ...]]) -> LaunchConfig:
        required_shape = kernel.attributes.get(attributes.REQUIRED_THREADS, ())
        if 0 < math.prod(required_shape or (0,)) <= MAX_BLOCK_SIZE:
            return LaunchConfig(math.prod(required_shape), "launch bounds", _pad_block_shape(required_shape))
        if launched_shape := kernel.attributes.get(attributes.LAUNCH_BLOCK_DIMENSIONS):
            return LaunchConfig(math.prod(launched_shape), "launch", _pad_block_shape(launched_shape))
        if configured_shapes:
            return LaunchConfig(
                math.prod(configured_shapes[0]), "configuration", _pad_block_shape(configured_shapes[0])
            )
        if max_threads := math.prod(kernel.attributes.get(attributes.MAX_THREADS) or (0,)):
            return LaunchConfig(min(max_threads, MAX_BLOCK_SIZE), "launch bounds")
        return (
            LaunchConfig(self.block_size, "configuration")
            if self.block_size
            else LaunchConfig(DEFAULT_BLOCK_SIZE, "default")
        )


def _pad_block_shape(sizes: tuple[int, ...]) -> BlockShape:
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


def unify_block_sizes(base: LaunchConfig, head: LaunchConfig) -> tuple[LaunchConfig, LaunchConfig]:
    """Return `base` and `head` with the same block size, unless either has a known block shape.

    A launch bound is only an upper limit, and one launch has to be valid for both sides.
    """
    if base.block_shape or head.block_shape:
        return base, head
    bounded = [launch for launch in (base, head) if launch.source == "launch bounds"] or [head]
    thread_count, source, *_ = min(bounded)
    return base._replace(thread_count=thread_count, source=source), head._replace(
        thread_count=thread_count, source=source
    )
