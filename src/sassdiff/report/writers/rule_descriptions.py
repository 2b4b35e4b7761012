"""Holds the summary and the hint of each finding code, for the formats that describe their rules."""

_REVIEW_HINT = "Check that the change is intended. `sassdiff show --kernel NAME` prints the full diff."
_EQUIVALENT_HINT = "This was proven equivalent, and fails only with --strict."
_RULE_TEXTS = {
    "spill": ("Registers spill to local memory.", "Raise the register limit, unroll less, or keep fewer values live."),
    "local-array": ("An array is in local memory.", "Make its indices compile-time constants, as by unrolling."),
    "access-width": ("The width of loads or stores changed.", "Restore the alignment, or use a vector type."),
    "coalescing": ("Sectors per global memory request.", "Give consecutive lanes consecutive addresses."),
    "bank-conflicts": ("Shared memory bank conflicts.", "Pad the rows, or swizzle the index."),
    "constant-reads": ("Lanes read different constant addresses.", "Put the table in shared or global memory."),
    "address-space": (
        "Generic addressing of global or shared memory.",
        "Keep a pointer's space known at compile time.",
    ),
    "read-only": ("Loads stopped or started using the read-only path.", "Use `const T* __restrict__`, or `__ldg`."),
    "memory-traffic": ("The number of loads or stores changed.", "Keep reused values in local variables."),
    "predication": ("Memory accesses gained or lost a predicate.", _REVIEW_HINT),
    "atomics": ("Atomic operations.", "Reduce within the warp or block first, and use a type with a native atomic."),
    "memory-order": ("Memory scope, ordering or fences.", "Use the narrowest scope and weakest order that is correct."),
    "async-wait": ("A wait for asynchronous work changed.", "Check that no access can run before that work is done."),
    "register-reallocation": ("`setmaxnreg` changed.", "Give the kernel launch bounds, or ptxas ignores it."),
    "uniformity": ("Uniform instructions run in a per-thread loop.", "Select the issuing thread with `elect.sync`."),
    "conversion": ("A narrow conversion moved between hardware and software.", "Use the conversion intrinsics."),
    "fp64": ("Double-precision arithmetic.", "Write literals as `0.5f`, and call the single-precision functions."),
    "division": ("Division, remainder or square root.", "Make the divisor a constant, or multiply by a reciprocal."),
    "math-function": ("A math library function.", "Use an intrinsic such as `__expf` where its error is acceptable."),
    "fma": ("Multiplies and adds were split or fused.", "Use `fmaf`, and check `-fmad`."),
    "unrolling": ("A loop's unroll factor changed.", "Use `#pragma unroll`, or a constant trip count."),
    "call": ("A function is called, not inlined.", "Use `__forceinline__`, or define it in the same file."),
    "assert": ("A device-side assert.", "Compile with `-DNDEBUG`, or move it out of the loop."),
    "printf": ("A device-side printf.", "Remove it, or move it out of the loop."),
    "barriers": ("The number of barriers changed.", "Check that every shared memory exchange is still synchronized."),
    "divergence": ("Warp divergence.", "Branch on values that are uniform across the warp."),
    "tensor-core": ("Tensor core instructions changed.", "Do not touch accumulators before the wait."),
    "async-copy": ("Asynchronous copies changed.", "Restore the alignment, or the number of stages."),
    "occupancy": ("Theoretical occupancy.", "Use fewer registers or less shared memory."),
    "loop-work": ("The number of instructions per iteration changed.", "Move invariant work out of the loop."),
    "compiler-warning": ("ptxas printed a performance warning.", "Follow the hint in the warning."),
    "other-work": ("Instructions that the cost model does not cover changed.", "Benchmark the kernel."),
    "added": ("A kernel was added.", "Pass `--allow added` if new kernels are acceptable."),
    "removed": ("A kernel was removed.", "Pass `--allow removed` if that is acceptable."),
    "operands": ("Instructions have different operands.", _REVIEW_HINT),
    "contents": ("The size or initializer of device data changed.", _REVIEW_HINT),
    "relinked": ("The link selects different device code.", _REVIEW_HINT),
    "uncovered": ("Edited device code is in no compared kernel.", "Add a target or a probe that compiles it."),
    "host-launch": ("A kernel launch was edited.", "The same code can perform differently, so benchmark it."),
    "renamed": ("A kernel, callee or variable was renamed.", _EQUIVALENT_HINT),
    "moved": ("A kernel moved to another target.", _EQUIVALENT_HINT),
    "registers-reassigned": ("Registers were reassigned.", _EQUIVALENT_HINT),
}


def get_rule_text(code: str) -> tuple[str, str]:
    """Return the summary and the hint for `code`, which is a finding code or a kernel status."""
    return _RULE_TEXTS.get(code, (f"The machine code differs: {code.replace('-', ' ')}.", _REVIEW_HINT))
