"""Results that the tests of several formats share."""

import pytest
from helpers import STORED_DIRECTORY, compile_to
from msgspec.structs import replace

import sassdiff
from sassdiff.model.result import BuildFacts, Finding, Hunk, Row, Source, Unit

HOSTILE = "=1+1 | ``` `x` <script>alert(1)</script> @octocat #12 [a](http://x.y) **b** \x1b[31m\x9b \u202e ##[error]x\n::error::boom\n# Title"


@pytest.fixture(scope="session")
def stored():
    return sassdiff.load(STORED_DIRECTORY / "result-1.json")


@pytest.fixture(scope="session")
def hostile(stored):
    unit = stored.units[0]
    hunk = Hunk((Row("!", HOSTILE, HOSTILE + "x", 0, HOSTILE),), (HOSTILE,), HOSTILE)
    kernels = tuple(
        replace(k, name=HOSTILE + k.name, hunks=(hunk,), findings=(Finding("data", 1, HOSTILE, "changed", HOSTILE),))
        for k in unit.kernels
    )
    units = (
        replace(unit, target=HOSTILE, kernels=kernels, head=BuildFacts((HOSTILE,), HOSTILE, False)),
        Unit(target=HOSTILE + "2", arch="sm_90", status="error", error=f"{HOSTILE}\n{HOSTILE}"),
    )
    texts = (HOSTILE,)
    return replace(
        stored,
        units=units,
        base=Source(HOSTILE, "0" * 40, HOSTILE),
        notes=texts,
        errors=texts,
        unread_files=texts,
        config_changes=texts,
        command=HOSTILE,
        verdict="error",
    )


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """600 of 700 kernels change on each of three architectures."""
    directory = tmp_path_factory.mktemp("many")
    instances = "".join(
        f"template __global__ void step<{n}, {'Checked' if n < 600 else 'Plain'}>(float*, int);\n" for n in range(700)
    )
    for side, condition in (("old", "true"), ("new", "!P::checks || i < n")):
        source = f"""struct Checked {{ static constexpr bool checks = true; }}; struct Plain {{ static constexpr bool checks = false; }};
        template <int N, class P> __global__ void step(float* x, int n) {{ int i = threadIdx.x; float v = x[i]; if ({condition}) v += ((volatile float*)x)[i + N]; x[i] = v; }}\n"""
        compile_to(
            directory / side / "k.fatbin", source + instances, "-fatbin", "-arch=compute_80", "-code=sm_80,sm_90,sm_120"
        )
    return sassdiff.compare(directory / "old/k.fatbin", directory / "new/k.fatbin", sassdiff.Options(whole_diffs=True))
