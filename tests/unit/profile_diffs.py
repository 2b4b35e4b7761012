"""Builds kernels from SASS text and simulates them, as inputs for the cause detectors and the impact classification."""

from string import Template

from listings import make_listing, split_instructions

from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.launch_config import LaunchConfig
from sassdiff.impact.causes.profile_diff import ProfileDiff
from sassdiff.impact.trip_count_normalization import normalize_trip_counts
from sassdiff.normalizer import attributes

KNOWN_LAUNCH = LaunchConfig(256, "configuration", (256, 1, 1))
ASSUMED_LAUNCH = LaunchConfig(256, "default")

# The parameters are `(float* x, int n, int mode)`.
_PARAMETERS_OFFSET = 0x210
_PARAMETER_LAYOUT = ((0, 8), (8, 4), (12, 4))
POINTER_X = "c[0x0][0x210]"
ARGUMENT_N = "c[0x0][0x218]"
ARGUMENT_MODE = "c[0x0][0x21c]"

# After the prologue, R0 is `threadIdx.x`, R1 is the global thread index, R2 is `&x[R1]`, R4 is `x[R1]`, R6 is `x` and
# R8 is 0.
_PROLOGUE = f"""
    S2R R0, SR_TID.X; S2R R1, SR_CTAID.X; IMAD R1, R1, 0x100, R0; LDC.64 R6, {POINTER_X};
    IMAD.WIDE R2, R1, 0x4, R6; LDG.E R4, desc[UR4][R2.64]; MOV R8, RZ;
"""
_EPILOGUE = "STG.E desc[UR4][R2.64], R4; EXIT"
FMA = "FFMA R4, R4, R4, 1;"


def make_kernel_text(body):
    """Return the SASS text of a kernel that loads `x[t]` into R4, executes `body` and stores R4.

    In `body`, `name:` defines a label and `$name` is its address.
    """
    instructions, addresses = [], {}
    for line in split_instructions(f"{_PROLOGUE}; {body}; {_EPILOGUE}"):
        *labels, instruction = line.split(":")
        for label in labels:
            addresses[label.strip()] = hex(16 * len(instructions))
        if instruction:
            instructions.append(instruction)
    return Template(";".join(instructions)).substitute(addresses)


def make_loop(body, bound=ARGUMENT_N, stride=1):
    """Return the SASS text of a loop around `body`, in which R8 advances by `stride` up to `bound`."""
    return f"loop: {body}; IADD3 R8, R8, {stride:#x}, RZ; ISETP.LT.AND P0, PT, R8, {bound}, PT; @P0 BRA $loop;"


def make_profile(body, launch=KNOWN_LAUNCH, registers=32, stack_bytes=0, has_spills=False, diagnostics=()):
    """Simulate the kernel with `body`. With `has_spills`, its local accesses are annotated as spills."""
    listing = make_listing(make_kernel_text(body))
    parameters, annotations = [], []
    for ordinal, (offset, size) in enumerate(_PARAMETER_LAYOUT):
        parameters += [0, offset << 16 | ordinal, size << 18]
    for index, instruction in enumerate(listing.instructions):
        if has_spills and instruction.opcode in ("LDL", "STL"):
            annotations += [1, 16 * index]
    listing.function.diagnostics = diagnostics
    listing.function.attributes |= {
        attributes.PARAMETER_BANK: (sum(_PARAMETER_LAYOUT[-1]) << 16 | _PARAMETERS_OFFSET,),
        attributes.PARAMETERS: tuple(parameters),
        attributes.REGISTERS: (registers,),
        attributes.FRAME: (stack_bytes,),
        attributes.ANNOTATIONS: tuple(annotations),
    }
    return ExecutionProfile(listing, launch, demangle=str)


def make_diff(base, head):
    """Return the diff of `base` and `head`, each of which is a profile or the body of a kernel."""
    profiles = [make_profile(side) if isinstance(side, str) else side for side in (base, head)]
    return normalize_trip_counts(ProfileDiff(*profiles))
