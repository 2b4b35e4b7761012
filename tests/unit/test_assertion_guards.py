import pytest

from sassdiff.jit_worker.assertion_suppression import compile_with_guards


@pytest.mark.parametrize(
    ("use", "is_guarded"), [("check(1)", True), ("cuda.jit(check)", False), ("cuda.jit()(check)", False)]
)
def test_only_host_assertion_is_guarded(use, is_guarded):
    module = compile_with_guards(f"def check(x):\n    assert x\n{use}".encode(), "script.py")
    (function,) = (constant for constant in module.co_consts if hasattr(constant, "co_names"))
    assert any("sassdiff" in name for name in function.co_names) == is_guarded
