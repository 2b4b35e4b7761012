import pytest

from sassdiff.builder.ptx_declarations import find_const_symbols, read_declarations


@pytest.mark.parametrize(
    ("declarator", "is_const"),
    [
        ("const int v[4]", True),
        ("const struct S v[2][3]", True),
        ("const float v[4] __attribute__((__aligned__(16)))", True),
        ("const int *const v", True),
        ("int v[4]", False),
        ("const int *v", False),
        ("const int (*v)[4]", False),
        ("const int *const *v", False),
        ("const volatile int v[2]", False),
    ],
)
def test_const_declarator_is_detected(declarator, is_const):
    source = f"\nstatic  __device__  __var_used__ {declarator};\n".encode()
    assert find_const_symbols(source) == (("v",) if is_const else ())


def test_variable_without_device_reference_is_unused():
    ptx = b"\n.global .align 4 .u32 used = 1;\n.global .align 4 .u32 spare = 2;\n.entry k() {\nld.global.u32 %r1, [used];\n}"
    declarations = read_declarations(ptx, ["used"])
    assert (declarations.read_only, declarations.unused) == (("used",), ("spare",))
