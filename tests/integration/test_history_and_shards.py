"""Tests `sassdiff log`, and the merging of sharded runs."""

import json

import pytest
from helpers import Repo, assert_error_exit, expect_error, get_kernel_statuses, make_kernel
from minimal_runtime import minimal_runtime  # noqa: F401

import sassdiff

SHARD_COUNT = 4


def run_log(repo, revisions, first=False):
    return sassdiff.log(revisions, sassdiff.Options(cwd=repo.root, archs=["90"], lines="none"), first=first)


@pytest.fixture
def commits(repo):
    """The hashes of six commits in `repo` that follow the tag `start`. Two of them do not compile."""
    repo.commit({"k.cu": make_kernel(1)})
    repo.run_git("tag", "start")
    sources_by_subject = {
        "Comment": make_kernel(1) + "//",
        "Break": "broken",
        "Fix": make_kernel(1),
        "Break again": "broken",
        "Tune | `it`": make_kernel(2),
        "Document": make_kernel(2) + "//",
    }
    return [repo.commit({"k.cu": source}, subject) for subject, source in sources_by_subject.items()]


@pytest.mark.usefixtures("commits")
def test_log_compares_each_commit_with_its_parent(repo):
    log = run_log(repo, "start..HEAD")
    verdicts = [entry.report.verdict for entry in log.commits]
    assert verdicts == ["identical", "error", "error", "error", "error", "identical"]
    assert log.exit_code == 2
    repo.commit({"k.cu": make_kernel(3)}, "Three")
    process = repo.run_cli("log", "HEAD~2..HEAD", "-a", "90", "-o", "log.json", "-o", "log.csv", "-o", "log.html")
    assert process.returncode == 1
    assert process.stdout.startswith("Changed: 1 of 2 commits.")
    assert "Its operands changed" in process.stdout
    assert repo.run_cli("report", "log.json").stdout == process.stdout


def test_bisection_skips_commits_that_do_not_compile(repo, commits):
    log = run_log(repo, "start..HEAD", first=True)
    assert (log.first, log.untestable, log.exit_code) == (commits[4], (commits[3],), 1)
    assert "`` Tune \\| `it` ``" in log.render("markdown")
    assert run_log(repo, "start..HEAD~3", first=True).exit_code == 0


def test_log_continues_after_comparison_error(repo, monkeypatch):
    def raise_comparison_error(*args, **kwargs):
        raise sassdiff.SassdiffError("The comparison failed.")

    for increment in (1, 2, 3):
        repo.commit({"k.cu": make_kernel(increment)})
    monkeypatch.setattr("sassdiff.pipeline.diff_range.compare_units", raise_comparison_error)
    log = run_log(repo, "HEAD~2..HEAD")
    assert [entry.report.errors for entry in log.commits] == 2 * [("The comparison failed.",)]


@pytest.fixture(scope="module")
def sharded_repo(tmp_path_factory):
    """A repository whose last commit renames a kernel and moves it to a file of another shard."""
    base_files = {
        "a.cu": make_kernel(name="a") + make_kernel("*x * 3", "moved"),
        "b.cu": make_kernel(name="b"),
        "c.cu": make_kernel(name="c"),
    }
    head_files = {"a.cu": make_kernel(name="a"), "b.cu": make_kernel(name="b") + make_kernel("*x * 3", "relocated")}
    return Repo(tmp_path_factory.mktemp("shards") / "repo").commit_change(base_files, head_files)


def run_shard(repo, index, output_path, *options, revisions="HEAD~1..HEAD"):
    return repo.run_cli(revisions, "-a", "90", f"--shard={index}/{SHARD_COUNT}", "-o", output_path, *options)


@pytest.fixture(scope="module")
def shard_paths(sharded_repo):
    """The JSON report of each shard of `sharded_repo`. The two shards that see one side of the move fail."""
    paths = [sharded_repo.root.parent / f"{index}.json" for index in range(1, SHARD_COUNT + 1)]
    exit_codes = [run_shard(sharded_repo, index, path).returncode for index, path in enumerate(paths, 1)]
    assert exit_codes == [1, 1, 0, 0]
    return paths


def test_merged_shards_equal_unsharded_report(sharded_repo, shard_paths):
    shuffled_paths = [shard_paths[index] for index in (2, 0, 3, 1)]
    process = sharded_repo.run_cli("report", *shuffled_paths, "-f", "json")
    assert process.returncode == 0
    assert json.loads(process.stdout) == sharded_repo.run_json("HEAD~1..HEAD", "-a", "90")
    assert get_kernel_statuses(sassdiff.load(*shard_paths))["relocated"] == "equivalent"


def test_merge_rejects_missing_and_duplicate_shards(sharded_repo, shard_paths):
    first, second, third, fourth = shard_paths
    assert_error_exit(sharded_repo.run_cli("report", first, second, fourth), "Shard 3 of 4 is missing")
    with expect_error("Shard 1 is given twice"):
        sassdiff.load(first, first, second, third)


def test_merge_rejects_shard_of_different_run(sharded_repo, shard_paths, tmp_path):
    clone = Repo(tmp_path / "clone", sharded_repo)
    last_path = tmp_path / "4.json"
    run_shard(clone, 4, last_path, "--flags=-O2")
    with expect_error("other files, targets or options"):
        sassdiff.load(*shard_paths[:3], last_path)
    clone.commit()
    run_shard(clone, 4, last_path, revisions="HEAD~2..HEAD")
    with expect_error("other revisions"):
        sassdiff.load(*shard_paths[:3], last_path)
