"""Tests revision ranges, and the states that a git repository can be in."""

import hashlib
import os

import pytest
from helpers import (
    Repo,
    assert_error_exit,
    expect_error,
    fingerprint_directory,
    get_kernel_statuses,
    get_unit_statuses,
    make_kernel,
    run_cli,
    run_command,
    write_script,
)
from minimal_runtime import minimal_runtime  # noqa: F401

KERNEL_WITH_HEADER = make_kernel("VALUE", before='#include "value.h"')


def make_header(value):
    return f"#define VALUE {value}\n"


@pytest.fixture
def diverged_repo(repo):
    """A repository on the branch `topic`. Since the merge base, `main` changed `a` and `topic` changed `b`."""
    repo.commit({"a.cu": make_kernel(name="a"), "sub/b.cu": make_kernel(name="b")})
    repo.run_git("branch", "topic")
    repo.commit({"a.cu": make_kernel(2, "a")})
    repo.run_git("checkout", "-q", "topic")
    repo.commit({"sub/b.cu": make_kernel(3, "b")})
    return repo


def test_two_dot_range_compares_tips_and_suggests_three_dot_range(diverged_repo):
    report = diverged_repo.diff("main..HEAD")
    assert get_kernel_statuses(report) == {"a": "changed", "b": "changed"}
    assert "main...HEAD" in report.notes[0]


def test_three_dot_range_compares_with_merge_base(diverged_repo):
    assert get_unit_statuses(diverged_repo.diff("main...HEAD")) == {"a.cu": "unaffected", "sub/b.cu": "compared"}


def test_single_or_omitted_revision_compares_with_working_tree(diverged_repo):
    diverged_repo.write(
        {
            "a.cu": make_kernel(2, "a"),
            "new.cu": make_kernel("*x * 9", "added"),
            "ignored.cu": "broken",
            ".gitignore": "ignored.cu",
        }
    )
    assert get_kernel_statuses(diverged_repo.diff("main")) == {"b": "changed", "added": "added"}
    assert get_kernel_statuses(diverged_repo.diff(None)) == {"a": "changed", "added": "added"}
    assert "Uncommitted edits were left out" in diverged_repo.diff("main...HEAD").notes[0]
    diverged_repo.write({"a.cu": None, "new.cu": None})
    # b.cu is built too, because it might define a duplicate of the removed kernel.
    assert get_kernel_statuses(diverged_repo.diff(None)) == {"a": "removed", "b": "identical"}


def test_targets_resolve_from_subdirectory_of_detached_worktree(diverged_repo, tmp_path):
    diverged_repo.run_git("worktree", "add", "-q", "--detach", tmp_path / "linked", "topic")
    for target in ("b.cu", "sub/b.cu"):
        report = diverged_repo.diff("main..HEAD", cwd=tmp_path / "linked/sub", targets=[target])
        assert get_kernel_statuses(report) == {"b": "changed"}, target


def test_diff_does_not_modify_repository_or_run_hooks(diverged_repo, tmp_path):
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        write_script(diverged_repo.root / ".git/hooks" / hook, f"touch {tmp_path}/hook-ran")
    diverged_repo.write({"a.cu": make_kernel(7, "a")})
    original_fingerprint = fingerprint_directory(diverged_repo.root)
    assert [diverged_repo.diff(revisions).exit_code for revisions in ("main..HEAD", "main")] == [1, 1]
    assert fingerprint_directory(diverged_repo.root) == original_fingerprint
    assert not (tmp_path / "hook-ran").exists()


def test_export_ignored_file_is_checked_out(repo):
    repo.commit_change(
        {"k.cu": KERNEL_WITH_HEADER, "value.h": make_header(1), ".gitattributes": "value.h export-ignore"},
        {"value.h": make_header(2)},
    )
    assert repo.diff().verdict == "changed"


def test_edit_to_assume_unchanged_file_is_detected(repo):
    repo.commit({"k.cu": make_kernel(1)})
    repo.run_git("update-index", "--assume-unchanged", "k.cu")
    repo.write({"k.cu": make_kernel(2)})
    assert repo.diff(None).verdict == "changed"


@pytest.fixture
def superproject(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit_change({"value.h": make_header(1)}, {"value.h": make_header(2)})
    repo.run_git("submodule", "add", "-q", library.root, "lib")
    run_command("git", "checkout", "-q", "HEAD~1", cwd=repo.root / "lib")
    repo.commit({"k.cu": make_kernel("VALUE", before='#include "lib/value.h"')})
    run_command("git", "checkout", "-q", "main", cwd=repo.root / "lib")
    repo.commit()
    return repo


def test_each_side_uses_its_own_submodule_commit(superproject, tmp_path):
    assert superproject.diff().verdict == "changed"
    superproject.run_git("worktree", "add", "-q", "--detach", tmp_path / "linked")
    assert superproject.diff(cwd=tmp_path / "linked").verdict == "changed"
    superproject.write({"lib/value.h": make_header(1)})
    assert superproject.diff("HEAD~1").verdict == "identical"


def test_missing_submodule_is_reported(superproject, tmp_path):
    clone = Repo(tmp_path / "clone", superproject)
    with expect_error("submodule lib is not available"):
        clone.diff()
    clone.commit({"k.cu": make_kernel("VALUE + 1", before='#include "lib/value.h"')})
    assert "git submodule update" in clone.diff().units[0].error


def test_shallow_clone_is_compared_or_reports_missing_history(diverged_repo, tmp_path):
    clone = Repo(tmp_path / "clone", diverged_repo, "--depth=1", "--no-single-branch")
    assert clone.diff("origin/main..HEAD").verdict == "changed"
    for revisions in ("HEAD~1..HEAD", "origin/main...HEAD"):
        with expect_error("git fetch --unshallow"):
            clone.diff(revisions)


@pytest.mark.parametrize("filter_spec", ["blob:none", "tree:0"])
def test_partial_clone_is_compared_without_modification(diverged_repo, tmp_path, filter_spec):
    diverged_repo.run_git("config", "uploadpack.allowFilter", "true")
    clone = Repo(tmp_path / "clone", diverged_repo, f"--filter={filter_spec}")
    original_fingerprint = fingerprint_directory(clone.root)
    assert get_kernel_statuses(clone.diff("origin/main..HEAD")) == {"a": "changed", "b": "changed"}
    assert fingerprint_directory(clone.root) == original_fingerprint


def test_bare_repository_supports_only_commit_ranges(diverged_repo, tmp_path):
    bare_repo = Repo(tmp_path / "bare.git", diverged_repo, "--bare")
    assert bare_repo.diff("main..topic").verdict == "changed"
    with expect_error("no working tree"):
        bare_repo.diff("main")


def test_invalid_repository_or_range_is_rejected(repo, tmp_path):
    assert_error_exit(run_cli(cwd=tmp_path), "not in a git repository")
    with expect_error("no commits yet"):
        repo.diff(None)
    repo.commit({"k.cu": make_kernel()})
    assert_error_exit(repo.run_cli("mian..HEAD"), "Unknown revision 'mian'", "Did you mean 'main'")
    assert_error_exit(repo.run_cli(), "Nothing to compare")
    with expect_error("Nothing to compare"):
        repo.diff("HEAD..HEAD")
    repo.run_git("checkout", "-q", "--orphan", "other")
    repo.commit(message="Unrelated")
    with expect_error("no common ancestor"):
        repo.diff("main...other")


def compute_lfs_oid(content):
    return hashlib.sha256(content.encode()).hexdigest()


def make_lfs_pointer(content):
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{compute_lfs_oid(content)}\nsize {len(content)}\n"


def test_lfs_pointers_resolve_to_fetched_objects(repo):
    base_header, head_header = make_header(1), make_header(2)
    repo.commit_change(
        {"k.cu": KERNEL_WITH_HEADER, "value.h": make_lfs_pointer(base_header)},
        {"value.h": make_lfs_pointer(head_header)},
    )
    assert "Git LFS pointer" in repo.diff().units[0].error
    for header in (base_header, head_header):
        oid = compute_lfs_oid(header)
        repo.write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": header})
    assert repo.diff().verdict == "changed"


def test_files_outside_sparse_checkout_are_compared_and_not_reported_as_removed(diverged_repo):
    diverged_repo.run_git("sparse-checkout", "set", "elsewhere")
    assert not (diverged_repo.root / "sub").exists()
    assert get_kernel_statuses(diverged_repo.diff("HEAD~1")) == {"b": "changed"}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_symlinks_resolve_within_tree_of_each_side(repo, is_absolute):
    (repo.root / "value.h").symlink_to(repo.root / "one.h" if is_absolute else "one.h")
    repo.commit_change(
        {"k.cu": KERNEL_WITH_HEADER, "one.h": make_header(1), "two.h": make_header(3)}, {"one.h": make_header(2)}
    )
    assert repo.diff().verdict == "changed"
    (repo.root / "value.h").unlink()
    (repo.root / "value.h").symlink_to("two.h")
    assert repo.diff(None).verdict == "changed"


def test_conflicted_merge_affects_only_working_tree_side(diverged_repo):
    diverged_repo.commit({"a.cu": make_kernel(5, "a")})
    with pytest.raises(AssertionError):
        diverged_repo.run_git("merge", "main")
    original_fingerprint = fingerprint_directory(diverged_repo.root)
    assert diverged_repo.diff("main..HEAD").verdict == "changed"
    assert "The head does not compile" in diverged_repo.diff(None).units[0].error
    assert fingerprint_directory(diverged_repo.root) == original_fingerprint


def test_git_hook_environment_does_not_expose_repository_to_build(diverged_repo):
    diverged_repo.write(
        {
            "sassdiff.toml": '[[target]]\nkind = "command"\nrun = "git read-tree --empty && nvcc -cubin -arch=sm_90 a.cu"\nartifacts = "a.cubin"'
        }
    )
    original_fingerprint = fingerprint_directory(diverged_repo.root)
    environment = {
        "GIT_DIR": str(diverged_repo.root / ".git"),
        "GIT_INDEX_FILE": str(diverged_repo.root / ".git/index"),
    }
    assert run_cli("main..HEAD", "-a", "90", cwd=diverged_repo.root / "sub", env=environment).returncode == 1
    assert fingerprint_directory(diverged_repo.root) == original_fingerprint


def test_revisions_named_like_commands_or_options_are_disambiguated(diverged_repo):
    diverged_repo.run_git("branch", "doctor", "main")
    diverged_repo.run_git("update-ref", "refs/heads/-odd", "main")
    assert_error_exit(diverged_repo.run_cli("doctor"), "both a command and a revision")
    assert diverged_repo.run_cli("diff", "doctor", "-a", "90").returncode == 1
    assert diverged_repo.run_cli("doctor..HEAD", "-a", "90").returncode == 1
    assert diverged_repo.run_cli("-a", "90", "--", "-odd..HEAD").returncode == 1
    assert_error_exit(diverged_repo.run_cli("-a", "90", "--", "--output=unexpected..HEAD"), "Unknown revision")
    assert diverged_repo.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("name", ["with space", 'it\'s "quoted"', "$HOME `x`", "größe 核", "-dash#,[x]"])
def test_paths_with_special_characters_are_supported(tmp_path, monkeypatch, name):
    monkeypatch.setenv("SASSDIFF_CACHE_DIR", str(tmp_path / name / "cache"))
    repo = Repo(tmp_path / name / "repo")
    source = (
        "#include <cassert>\n"
        + KERNEL_WITH_HEADER
        + "namespace { __global__ void c(int n) { assert(n); } }\nvoid f() { c<<<1, 1>>>(1); }"
    )
    repo.commit_change(
        {f"{name}/{name}.cu": source, f"{name}/value.h": make_header(1)}, {f"{name}/value.h": make_header(2)}
    )
    report = repo.diff(lines="all")
    assert sorted(kernel.status for _, kernel in report.kernels()) == ["changed", "identical"], report.render("text")
    assert repo.diff(targets=[f"./{name}/{name}.cu"]).verdict == "changed"


def test_non_utf8_file_name_is_supported(repo):
    name = os.fsdecode(b"caf\xe9")
    repo.commit_change(
        {f"{name}.cu": make_kernel(1), f"{name}.h": ""}, {f"{name}.cu": make_kernel(2), f"{name}.h": "//"}
    )
    assert repo.run_json("HEAD~1", "-a", "90")["verdict"] == "changed"


def test_directory_replaced_by_symlink_is_not_written_through(repo, tmp_path):
    repo.commit(
        {
            "k.cu": make_kernel("VALUE", before='#include "inc/value.h"'),
            "inc/value.h": make_header(1),
            "1": "An unrelated file.",
        }
    )
    (repo.root / "inc").rename(tmp_path / "external")
    (repo.root / "inc").symlink_to(tmp_path / "external")
    repo.write({"inc/value.h": make_header(2)})
    original_fingerprint = fingerprint_directory(tmp_path / "external")
    assert repo.diff(None).verdict == "changed"
    assert fingerprint_directory(tmp_path / "external") == original_fingerprint


def test_smudge_filter_of_repository_is_applied(repo):
    repo.run_git("config", "filter.tile.smudge", "sed s/TILE=0/TILE=32/")
    repo.run_git("config", "filter.tile.clean", "sed s/TILE=32/TILE=0/")
    source = make_kernel("TILE", before='#include "tile.h"')
    repo.commit({".gitattributes": "tile.h filter=tile", "tile.h": "enum { TILE=32 };", "k.cu": source})
    original_fingerprint = fingerprint_directory(repo.root)
    assert repo.diff(None, head_flags="-DX").verdict == "identical"
    assert fingerprint_directory(repo.root) == original_fingerprint
    repo.write({"tile.h": "enum { TILE=0 };"})
    assert repo.diff(None).exit_code == 1


def test_staged_change_outside_sparse_checkout_is_detected(repo):
    repo.commit({"k.cu": make_kernel("N", before='#include "inc/n.h"'), "inc/n.h": "#define N 1"})
    repo.commit({"inc/n.h": "#define N 2"})
    repo.run_git("sparse-checkout", "set", "nothing")
    repo.run_git("reset", "--soft", "HEAD~1")
    assert not (repo.root / "inc").exists()
    assert repo.diff(None).exit_code == 1
