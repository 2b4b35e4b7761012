import pytest
from helpers import write_files

from sassdiff.builder.kinds.cmake.project_detection import find_cuda_options


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('option(X_CUDA_GRAPHS "a" OFF)\noption(X_CUDA "Use \\"CUDA\\""\n  OFF)\nadd_backend(CUDA)', ["X_CUDA"]),
        ('option(X_CUDA "Use CUDA here" ON)', []),
        ('# option(X_CUDA "a" OFF)', []),
        ('option(X_DISABLE_CUDA "a" OFF)\nif(NOT X_DISABLE_CUDA)\nenable_language(CUDA)\nendif()', []),
        (
            'set(GPU OFF CACHE BOOL "")\noption(NV "")\nif(GPU)\nif(NV OR AMD)\nenable_language(CUDA)\nendif()\nendif()',
            ["GPU", "NV"],
        ),
        ('option(HIP "")\noption(NV "")\nif(HIP)\nelseif(NV)\nenable_language(CUDA)\nendif()', ["NV"]),
    ],
)
def test_options_that_enable_cuda_are_selected(tmp_path, script, expected):
    write_files(tmp_path, {"CMakeLists.txt": "add_subdirectory(core)", "core/CMakeLists.txt": script})
    assert find_cuda_options(tmp_path).selected == expected
