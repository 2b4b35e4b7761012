import hashlib
import json
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import sassdiff
from sassdiff.builder.kinds.nvcc.job import MIN_SHORTCUT_SOURCE_BYTES
from sassdiff.model.units import Image
from sassdiff.normalizer.cubin import read_cubin
from sassdiff.normalizer.disassembler import Disassembler
from sassdiff.runtime.session import open_session
from sassdiff.toolkit.discovery import find_bundled_root, find_disassemblers

PROJECT_ROOT = Path(__file__).parents[1]
BENCHMARK_TARGETS = PROJECT_ROOT / "benchmarks/targets"
STORED_DIRECTORY = PROJECT_ROOT / "tests/stored"
TOOLKIT = find_bundled_root()
NVCC = TOOLKIT / "bin/nvcc"
COMMAND = [sys.executable, "-P", "-m", "sassdiff"]
LARGE_HEADER = {"bulk.h": "#pragma once\n" + f"extern int {'n' * 1000};\n" * (MIN_SHORTCUT_SOURCE_BYTES // 1000)}
"""A header that makes a unit large enough for the shortcuts."""


def make_kernel(value="1", name="k", before=""):
    return f"{before}\n__global__ void {name}(int* x) {{ x[threadIdx.x] += {value}; }}\n"


def run_command(*command, cwd=None, **keywords):
    process = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, errors="replace", **keywords
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_cli(*arguments, cwd=None, env=None, **keywords):
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        **keywords,
    )
    assert "Traceback" not in process.stderr and "Internal error" not in process.stderr, process.stderr
    return process


def assert_error_exit(process, *expected_messages):
    assert process.returncode == 2, process.stdout + process.stderr
    for expected_message in expected_messages:
        assert expected_message in process.stderr, process.stderr


def expect_error(expected_message):
    return pytest.raises(sassdiff.SassdiffError, match=expected_message)


def compile_to(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".cu").write_text(source)
    run_command(NVCC, *flags, path.with_suffix(".cu").name, "-o", path.name, cwd=path.parent)
    path.with_suffix(".cu").unlink()
    return path


def read_listings(cubin):
    """Return the listings of `cubin`, by symbol."""
    entities = read_cubin(cubin.read_bytes(), Image("0" * 64)).entities
    with open_session(sassdiff.Options()) as session:
        disassembler = Disassembler(find_disassemblers([]), session.cache, session.scheduler, 60)
        return {entity.symbol: listing for entity, listing in disassembler.build_listings(entities).items()}


def apply_edits(source, replacements):
    for base_text, head_text in replacements:
        assert base_text in source, base_text
        source = source.replace(base_text, head_text)
    return source


def compare_sources(directory, base_text, head_text, *flags, arch="sm_90", **options):
    pair = [
        compile_to(directory / side / "k.cubin", text, "-cubin", f"-arch={arch}", *flags)
        for side, text in (("old", base_text), ("new", head_text))
    ]
    return sassdiff.compare(*pair, sassdiff.Options(**options))


class Symlink(str):
    """Passed as the content of a file, it makes that file a symbolic link to this path."""


def write_files(directory, files):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None or isinstance(content, Symlink) or path.is_symlink():
            path.unlink(missing_ok=content is not None)
        if isinstance(content, Symlink):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_script(path, body):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{body}\n"})
    path.chmod(0o755)
    return path


def make_toolkit(directory, **scripts):
    """Mirror the bundled toolkit in `directory`, with some tools replaced by `scripts`. `$REAL` is the real tool."""
    for part in ("bin", "nvvm/bin"):
        (directory / part).mkdir(parents=True, exist_ok=True)
        for real in (TOOLKIT / part).iterdir():
            link = directory / part / real.name
            link.unlink(missing_ok=True)
            if scripts.get(real.name):
                write_script(link, f"REAL={shlex.quote(str(real))}\n{scripts[real.name]}")
            elif real.name == "nvcc":  # nvcc finds its toolkit relative to its resolved path.
                link.write_bytes(real.read_bytes())
                link.chmod(0o755)
            elif real.name not in scripts:
                link.symlink_to(real)
    for part in ("include", "nvvm/libdevice"):
        if not (directory / part).exists():
            (directory / part).symlink_to(TOOLKIT / part)
    return directory


def get_kernel_statuses(report):
    return {kernel.name.partition("(")[0]: kernel.status for _, kernel in report.kernels()}


def get_unit_statuses(report):
    return {unit.target: unit.status for unit in report.units}


def fingerprint_directory(directory):
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return {str(path): (path.stat().st_mtime_ns, hashlib.sha256(path.read_bytes()).digest()) for path in files}


class Repo:
    def __init__(self, root, clone=None, *options):
        self.root = root
        if clone:
            run_command("git", "clone", "-q", *options, f"file://{clone.root}", root)
        else:
            root.mkdir(parents=True)
            self.run_git("init", "-q", "-b", "main")

    def run_git(self, *arguments):
        return run_command("git", *arguments, cwd=self.root).strip()

    def write(self, files):
        write_files(self.root, files)

    def commit(self, files=None, message="Edit"):
        self.write(files or {})
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def commit_change(self, base, head):
        self.commit(base)
        self.commit(head)
        return self

    def diff(self, revisions="HEAD~1..HEAD", **options):
        defaults = {"cwd": self.root, "archs": ["sm_90"], "lines": "none"}
        return sassdiff.diff(revisions, sassdiff.Options(**defaults | options))

    def run_cli(self, *arguments, **keywords):
        return run_cli(*arguments, cwd=self.root, **keywords)

    def run_json(self, *arguments, **keywords):
        return json.loads(self.run_cli(*arguments, "--format", "json", **keywords).stdout)


def check_random_edits(repo, choices, step_count, **options):
    """Commit `step_count` random edits from `choices`, and assert that cached and uncached comparisons agree."""
    generator = random.Random(7)
    state = {name: contents[0] for name, contents in choices.items()}
    repo.commit({name: content for name, content in state.items() if content is not None})
    verdicts = set()
    varied_names = [name for name in choices if len(choices[name]) > 1]
    rounds = max(2, -(-step_count // len(varied_names)))
    for name in generator.sample(rounds * varied_names, step_count):
        state[name] = generator.choice([content for content in choices[name] if content != state[name]])
        repo.write({name: state[name]})
        cached, fresh = (
            repo.diff("HEAD", no_cache=disable_cache, all=disable_cache, jobs=1 + disable_cache, **options)
            for disable_cache in (False, True)
        )
        assert fresh.verdict != "error", fresh.render("text")
        assert dict.fromkeys(get_kernel_statuses(fresh), "identical") | get_kernel_statuses(
            cached
        ) == get_kernel_statuses(fresh), name
        verdicts.add(cached.verdict)
        repo.commit()
    assert verdicts == {"identical", "changed"}
