"""Tests that a range cannot waive or exclude its own change, and that a failed run removes a stale report."""

import pytest
from helpers import assert_error_exit, get_unit_statuses, make_kernel
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff


def run_log(repo, revisions):
    return sassdiff.log(revisions, sassdiff.Options(cwd=repo.root, archs=["90"], lines="none"))


@pytest.mark.parametrize(
    "config",
    [
        'ignore = "*"',
        'allow = "operands"',
        'kernels = "other"',
        "[[budget]]",
        '[[target]]\nexclude = "k.cu"',
        '[[target]]\nsources = "other.cu"',
    ],
)
def test_added_config_does_not_apply_to_its_own_range(repo, config):
    repo.commit_change({"k.cu": make_kernel(1), "other.cu": make_kernel(name="other")}, {"sassdiff.toml": config})
    assert repo.diff().exit_code == 0
    repo.commit({"k.cu": make_kernel(2)})
    report = repo.diff("HEAD~2..HEAD")
    assert report.exit_code == 1
    assert "--config" in report.notes[0]
    assert run_log(repo, "HEAD~2..HEAD").exit_code == 1
    assert repo.diff().exit_code == 0
    assert repo.diff("HEAD~2..HEAD", config="sassdiff.toml").exit_code == 0


def test_added_config_cannot_exclude_changed_architecture(repo):
    repo.commit_change(
        {"k.cu": make_kernel("__CUDA_ARCH__ == 900 ? 1 : 7")},
        {"k.cu": make_kernel("__CUDA_ARCH__ == 900 ? 2 : 7"), "sassdiff.toml": "archs = 80"},
    )
    assert repo.diff(archs=[]).exit_code == 1


def test_added_config_may_exclude_file_that_fails_to_compile_in_base(repo):
    files = {"k.cu": make_kernel(1), "broken.cu": '#include "k.cu"\nbroken'}
    repo.commit_change(files, {"k.cu": make_kernel("1 + 0"), "sassdiff.toml": '[[target]]\nexclude = "broken.cu"'})
    report = repo.diff()
    assert (report.exit_code, get_unit_statuses(report)) == (0, {"k.cu": "compared"})


def test_log_uses_waivers_from_start_of_range(repo):
    repo.commit_change({"k.cu": make_kernel(1), "sassdiff.toml": ""}, {"sassdiff.toml": 'ignore = "k"'})
    repo.commit({"k.cu": make_kernel(2)})
    assert run_log(repo, "HEAD~2..HEAD").exit_code == 1


def test_failed_run_removes_stale_report(repo, tmp_path):
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel("1 + 0")})
    report_path = tmp_path / "report.json"
    arguments = ["HEAD~1..HEAD", "-a", "90", "-o", report_path]
    assert repo.run_cli(*arguments).returncode == 0
    assert repo.run_cli("report", report_path, "-o", report_path).returncode == 0
    passing_report = report_path.read_bytes()
    for invalid_option in ("--format=nonsense", "--no-such-option", "--config=missing.toml"):
        report_path.write_bytes(passing_report)
        assert_error_exit(repo.run_cli(*arguments, invalid_option))
        assert not report_path.exists(), invalid_option
