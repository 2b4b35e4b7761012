import pytest

from sassdiff.model.patterns import match_path

PATHS = ["a.cu", "src/a.cu", "src/deep/a.cu"]


@pytest.mark.parametrize(
    ("pattern", "expected_paths"),
    [
        ("*.cu", ["a.cu"]),
        ("src/*.cu", ["src/a.cu"]),
        ("**/*.cu", PATHS),
        ("./src/", ["src/a.cu", "src/deep/a.cu"]),
        ("src/**", ["src/a.cu", "src/deep/a.cu"]),
    ],
)
def test_glob_matches_paths(pattern, expected_paths):
    assert [path for path in PATHS if match_path(pattern, path)] == expected_paths
