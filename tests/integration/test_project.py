"""Tests the packaging, and that the manual is complete and its examples run."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import msgspec
import pytest
import yaml
from helpers import PROJECT_ROOT, Repo, make_kernel, run_cli, run_command, write_files, write_script

from sassdiff.analysis.metrics import METRICS
from sassdiff.cli.options import COMPARISON_OPTIONS, OUTPUT_OPTIONS, SHARD_OPTIONS
from sassdiff.model import config, finding_kinds
from sassdiff.model.result import Measures
from sassdiff.runtime.scheduler import compute_worker_count

MANUAL_PAGES = {
    path.name: path.read_text()
    for path in (PROJECT_ROOT / "README.md", PROJECT_ROOT / "CONTRIBUTING.md", *(PROJECT_ROOT / "docs").glob("*.md"))
}


def get_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL_PAGES[page], re.DOTALL)


def test_help_imports_no_large_dependency():
    import_log = run_cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "typer" in import_log and not re.search(r"\| +(numpy|pandas|cuda|rich|rapidfuzz)$", import_log, re.MULTILINE)


def test_worker_count_respects_container_limits(tmp_path):
    write_files(
        tmp_path,
        {
            "sys/fs/cgroup/cpu.max": "50000 100000",
            "sys/fs/cgroup/memory.max": "max",
            "proc/meminfo": "MemAvailable: 16000000 kB",
        },
    )
    assert (compute_worker_count(None, tmp_path), compute_worker_count(64, tmp_path)) == (1, 10)
    write_files(tmp_path, {"sys/fs/cgroup/memory.max": str(4 << 30)})
    assert compute_worker_count(64, tmp_path) == 2


def test_manual_documents_every_option_key_and_metric():
    for option in (COMPARISON_OPTIONS | SHARD_OPTIONS | OUTPUT_OPTIONS).values():
        assert f"`{option.flags[0]}" in MANUAL_PAGES["command-line.md"]
    for table in (config.Config, config.Budget, config.TritonKernel, *config.AnySpec.__args__):
        for field in msgspec.structs.fields(table):
            assert re.search(rf"`(\[\[)?{field.name}\b", MANUAL_PAGES["configuration.md"]), field.name
    for metric in METRICS:
        assert metric.name in Measures.__struct_fields__ and f"`{metric.name}`" in MANUAL_PAGES["verdicts.md"]


def test_manual_links_resolve():
    for page, text in MANUAL_PAGES.items():
        prose = re.sub(r"(?s)```.*?```", "", text)
        for link in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (PROJECT_ROOT / ("" if page[:-3].isupper() else "docs") / link).exists(), link


def test_documented_configurations_are_valid(tmp_path):
    blocks = [block for page in MANUAL_PAGES for block in get_code_blocks(page, "toml")]
    for block in blocks:
        write_files(tmp_path, {"sassdiff.toml": block})
        assert config.read_config(tmp_path / "sassdiff.toml") != config.Config()
    assert len(blocks) > 5


@pytest.fixture
def topic_repo(repo):
    repo.commit({"src/scan.cu": make_kernel(1, "scan"), "sassdiff.toml": "archs = [90]"})
    repo.run_git("checkout", "-qb", "topic")
    repo.commit({"src/scan.cu": make_kernel(2, "scan")})
    return repo


def test_documented_commands_run(topic_repo):
    lines = [line for block in get_code_blocks("command-line.md", "sh") for line in block.splitlines()]
    for line in lines:
        process = subprocess.run(line, shell=True, cwd=topic_repo.root, capture_output=True, text=True)
        assert process.returncode in (0, 1) and "Traceback" not in process.stderr, line + process.stderr
    assert len(lines) > 10


def test_documented_python_examples_run(topic_repo):
    output = run_command(sys.executable, "-c", "\n".join(get_code_blocks("python.md", "python")), cwd=topic_repo.root)
    assert "scan(int*) sm_90 negligible ['operands']" in output


def test_documented_hook_and_gitlab_job_run(topic_repo, tmp_path):
    remote = Repo(tmp_path / "remote.git", topic_repo, "--bare")
    topic_repo.run_git("remote", "add", "origin", remote.root)
    write_script(topic_repo.root / ".git/hooks/pre-push", get_code_blocks("ci.md", "sh")[0].partition("\n")[2])
    topic_repo.run_git("fetch", "-q", "origin")
    topic_repo.commit(message="Refactor\n\nSASS-Neutral: yes")
    push_process = subprocess.run(
        ["git", "push", "origin", "topic"], cwd=topic_repo.root, capture_output=True, text=True
    )
    assert push_process.returncode == 1 and "Changed: 1 of 1 kernel" in push_process.stdout + push_process.stderr
    job = yaml.safe_load(get_code_blocks("ci.md", "yaml")[-1])["sassdiff"]
    env = os.environ | {"CI_MERGE_REQUEST_DIFF_BASE_SHA": topic_repo.run_git("rev-parse", "main")}
    assert subprocess.run(job["script"][-1], shell=True, cwd=topic_repo.root, env=env).returncode == 1
    assert all((topic_repo.root / path).exists() for path in job["artifacts"]["paths"])


def test_example_configuration_builds_each_jit_kind(tmp_path):
    repo = Repo(tmp_path / "repo")
    shutil.copytree(PROJECT_ROOT / "benchmarks/targets", repo.root / "benchmarks/targets")
    repo.commit({"sassdiff.toml": (PROJECT_ROOT / "sassdiff.toml").read_text()})
    repo.commit()
    report = repo.diff(targets=["benchmarks/targets/jit"], all=True)
    assert (report.verdict, [len(unit.kernels) for unit in report.units]) == ("identical", [3, 2, 3])


def assert_distributions_are_complete(wheel, sdist):
    assert {
        "sassdiff/py.typed",
        "sassdiff/report/writers/page/main.js",
        "sassdiff/builder/kinds/cmake/architectures.cmake",
    } <= set(zipfile.ZipFile(wheel).namelist())
    with tarfile.open(sdist) as archive:
        sdist_paths = {name.partition("/")[2] for name in archive.getnames()}
    test_sources = "".join(path.read_text() for path in (PROJECT_ROOT / "tests").rglob("*.py"))
    required_paths = set(re.findall(r'PROJECT_ROOT / "(?!\.tools)([\w./-]+)"', test_sources))
    assert "action.yml" in required_paths
    assert [name for name in required_paths if not any(path.startswith(name) for path in sdist_paths)] == []


def assert_installed_executable_works(executable, repo):
    command = [executable, "HEAD~1..HEAD", "--toolkit=bundled", "-o", "r.html"]
    process = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
    assert process.returncode == 1, process.stderr
    assert process.stdout.startswith("Changed: 1 of 1 kernel on sm_75")


def test_wheel_and_git_installs_work_outside_checkout(topic_repo, tmp_path):
    """`build` makes the wheel from the sdist, so both are covered. The two installs share their dependencies."""
    run_command(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", PROJECT_ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    (sdist,) = (tmp_path / "dist").glob("*.tar.gz")
    assert_distributions_are_complete(wheel, sdist)

    source_repo = Repo(tmp_path / "source")
    shutil.copytree(PROJECT_ROOT / "src", source_repo.root / "src")
    root_files = ("pyproject.toml", "README.md", ".gitignore")
    source_repo.commit({name: (PROJECT_ROOT / name).read_text() for name in root_files})
    topic_repo.commit_change({"sassdiff.toml": None}, {"src/scan.cu": make_kernel(3, "scan")})

    environment = tmp_path / "env"
    run_command(sys.executable, "-m", "venv", "--without-pip", environment)
    pip_install = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "-q", "--no-compile"]
    run_command(*pip_install, "-c", PROJECT_ROOT / "constraints.txt", wheel)
    assert_installed_executable_works(environment / "bin/sassdiff", topic_repo)
    run_command(*pip_install, "--force-reinstall", "--no-deps", f"git+file://{source_repo.root}")
    assert_installed_executable_works(environment / "bin/sassdiff", topic_repo)
    shutil.rmtree(environment)


def get_interpreter(version):
    return PROJECT_ROOT / ".tools" / f"python-{version}/bin/python"


def install_into_new_environment(directory, version, *arguments):
    """Return the path of the `sassdiff` executable in a new virtual environment of Python `version`."""
    run_command(get_interpreter(version), "-m", "venv", "--without-pip", directory)
    run_command(sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", "-q", *arguments)
    return directory / "bin/sassdiff"


@pytest.mark.external
@pytest.mark.parametrize("version", ["3.12", "3.15"])
def test_installed_wheel_runs_demo(tmp_path, version):
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", PROJECT_ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    constraints = PROJECT_ROOT / "constraints.txt"
    executable = install_into_new_environment(tmp_path / "env", version, "-c", constraints, f"{wheel}[triton,dask]")
    output = run_command(executable, "demo", cwd=tmp_path)
    run_command(tmp_path / "env/bin/python", "-c", "import distributed, triton")
    shutil.rmtree(tmp_path / "env")
    assert "Identical" in output and "Changed: 16 of 40 kernels" in output


@pytest.mark.external
def test_oldest_python_works_with_oldest_dependencies(topic_repo, tmp_path):
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    lower_bounds = [re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", line).groups() for line in project["dependencies"]]
    pins = [f"{name}=={version}{'.*' if version.count('.') < 2 else ''}" for name, version in lower_bounds]
    pins = [pin.replace(".*", ".0.*") if re.search(r"==\d+\.\*", pin) else pin for pin in pins]
    write_files(tmp_path, {"pins": "\n".join(pins)})
    version = project["requires-python"].removeprefix(">=")
    executable = install_into_new_environment(
        tmp_path / "env", version, "--no-compile", "-c", tmp_path / "pins", PROJECT_ROOT
    )
    topic_repo.write(
        {"both.toml": 'archs = 90\n[[target]]\n[[target]]\nkind = "nvrtc"\nname = "rtc"\nsources = "src/*.cu"'}
    )
    outputs = [f"--output=r.{suffix}" for suffix in ("json", "csv", "html", "md")]
    for arguments, exit_code in (
        (["--help"], 0),
        (["cache"], 0),
        (["main..HEAD", "--toolkit=bundled", "--config=both.toml", "--lines=all", *outputs], 1),
    ):
        process = subprocess.run([executable, *arguments], cwd=topic_repo.root, capture_output=True, text=True)
        assert process.returncode == exit_code and "error" not in process.stderr.lower(), process.stderr
    shutil.rmtree(tmp_path / "env")
    assert process.stdout.startswith("Changed: 2 of 2 kernels")


@pytest.mark.external
def test_jit_worker_runs_on_python_3_10(repo, tmp_path):
    run_command(
        get_interpreter("3.10"),
        "-m",
        "compileall",
        "-q",
        PROJECT_ROOT / "src/sassdiff/jit_worker",
        env=os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")},
    )
    repo.commit_change({"s.py": "import sys\nassert sys.version_info[:2] == (3, 10)"}, {"README": ""})
    report = repo.diff(run=["s.py"], python=str(get_interpreter("3.10")))
    assert "launched no kernel" in report.units[0].error


def test_manual_lists_every_finding_code():
    codes = [kind.code for kind in vars(finding_kinds).values() if isinstance(kind, finding_kinds.FindingKind)]
    assert len(set(codes)) == len(codes) > 20
    assert [code for code in codes if f"`{code}`" not in MANUAL_PAGES["verdicts.md"] + MANUAL_PAGES["causes.md"]] == []


def test_error_messages_cite_no_file_missing_from_wheel():
    for path in (PROJECT_ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            assert not (isinstance(node, ast.Raise) and "docs/" in ast.unparse(node)), path
