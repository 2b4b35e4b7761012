"""Compiles test kernels with a subset of cuda_runtime.h, which gives the same cubins in a quarter of the time.

A test module opts in by importing the `minimal_runtime` fixture.
"""

import shlex

import pytest
from helpers import STORED_DIRECTORY

MINIMAL_RUNTIME_FLAG = f"-I{STORED_DIRECTORY / 'minimal_runtime'}"


@pytest.fixture(scope="module", autouse=True)
def minimal_runtime():
    """Add `MINIMAL_RUNTIME_FLAG` to every nvcc command of the test module."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("NVCC_APPEND_FLAGS", shlex.quote(MINIMAL_RUNTIME_FLAG))
        yield


def use_full_runtime(monkeypatch):
    """Make the current test compile with the toolkit's cuda_runtime.h."""
    monkeypatch.delenv("NVCC_APPEND_FLAGS")
