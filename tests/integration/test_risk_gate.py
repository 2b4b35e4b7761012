"""Tests `--fail-on risk`, `--deny`, budgets on impact and loops, and SARIF output on compiled kernels."""

import json
import tomllib

import pytest
from helpers import PROJECT_ROOT, Repo, apply_edits, assert_error_exit, expect_error, make_kernel
from minimal_runtime import MINIMAL_RUNTIME_FLAG

TIMED_CASES = tomllib.loads((PROJECT_ROOT / "tests/cases/timed/causes.toml").read_text())
EDITS_BY_KERNEL = {
    "series": ("series", "other-constant"),
    "total": ("total", "mean"),
    "transpose": ("transpose", "padding-dropped"),
    "relax": ("loop-spills-grow-stack-shrinks", "edit"),
    "wait_for": ("scope-widened-load", "edit"),
}
PERMISSIVE_BUDGET = '[[budget]]\ninstructions = "900%"\nregisters = 99\nstack_bytes = 999\n'


@pytest.fixture(scope="module")
def edited_repo(tmp_path_factory):
    """A repository whose last commit applies `EDITS_BY_KERNEL`. The file names need escaping in a URI."""
    base_files, head_files = {}, {}
    for kernel_name, (case_name, edit_name) in EDITS_BY_KERNEL.items():
        case = TIMED_CASES[case_name]
        file_name = f"{kernel_name} [1].cu"
        base_files[file_name] = case["source"]
        head_files[file_name] = apply_edits(case["source"], case["edits"][edit_name]["replace"])
    return Repo(tmp_path_factory.mktemp("risk") / "repo").commit_change(base_files, head_files)


def get_failing_kernel_names(report):
    return [kernel.name.partition("(")[0] for _, kernel in report.kernels() if not kernel.passed]


def parse_sarif_run(sarif_text):
    (run,) = json.loads(sarif_text)["runs"]
    return run


def get_physical_location(result):
    return result["locations"][0]["physicalLocation"]


@pytest.mark.parametrize(
    ("config", "expected_failures"),
    [
        ("", ["relax", "series", "total", "transpose", "wait_for"]),
        ('fail_on = "risk"', ["relax", "transpose", "wait_for"]),
        ('fail_on = "risk"\ndeny = "division"', ["relax", "total", "transpose", "wait_for"]),
        (
            'allow = ["instructions", "operands", "resources"]\ndeny = ["spill", "bank-conflicts"]',
            ["relax", "transpose"],
        ),
        ('deny = "spill"\nignore = "*"', []),
        (PERMISSIVE_BUDGET, ["relax", "transpose"]),
        (PERMISSIVE_BUDGET + "slower = true", []),
        (f'deny = "spill"\n{PERMISSIVE_BUDGET}slower = true', ["relax"]),
        (PERMISSIVE_BUDGET + "slower = true\nloop_spills = 30", ["relax"]),
        (PERMISSIVE_BUDGET + "slower = true\nloop_spills = 31", []),
        (PERMISSIVE_BUDGET + 'slower = true\nloop_cycles = "10%"', ["relax"]),
    ],
)
def test_config_determines_failing_kernels(edited_repo, tmp_path, config, expected_failures):
    (tmp_path / "config.toml").write_text(config)
    report = edited_repo.diff(config=tmp_path / "config.toml")
    assert get_failing_kernel_names(report) == expected_failures
    assert report.verdict == "changed"
    assert report.exit_code == (1 if expected_failures else 0)


def test_improvement_is_not_denied(edited_repo):
    report = edited_repo.diff("HEAD..HEAD~1", fail_on="risk", deny=["spill,bank-conflicts", "division"])
    assert get_failing_kernel_names(report) == ["wait_for"]


def test_risk_gate_fails_on_added_kernel_and_removed_sass(repo):
    repo.commit_change({"k.cu": make_kernel()}, {"k.cu": make_kernel() + make_kernel(name="added")})
    assert repo.diff(fail_on="risk", flags=MINIMAL_RUNTIME_FLAG).exit_code == 1
    config = '[[target]]\nflags = ["-gencode=arch=compute_90,code={}_90"]'
    repo.commit_change({"sassdiff.toml": config.format("sm")}, {"sassdiff.toml": config.format("compute")})
    assert repo.diff(fail_on="risk", flags=MINIMAL_RUNTIME_FLAG).exit_code == 1


def test_range_cannot_relax_its_own_gate(repo):
    repo.commit_change({"k.cu": make_kernel(1)}, {"k.cu": make_kernel(2), "sassdiff.toml": 'fail_on = "risk"'})
    assert repo.diff(flags=MINIMAL_RUNTIME_FLAG).exit_code == 1
    assert repo.diff(fail_on="risk", flags=MINIMAL_RUNTIME_FLAG).exit_code == 0


def test_invalid_gate_options_are_rejected(edited_repo, tmp_path):
    assert_error_exit(edited_repo.run_cli("HEAD~1..HEAD", "--deny", "spills"), "Cannot deny 'spills'", "'spill'")
    assert_error_exit(edited_repo.run_cli("HEAD~1..HEAD", "--fail-on", "slow"), "risk")
    with expect_error("risk"):
        edited_repo.diff(fail_on="slow")
    for setting, expected_message in (
        ("block = [64, 64]", "at most 1024 threads"),
        ("block = [0]", "block"),
        ("shared = 1", "dynamic_shared"),
    ):
        (tmp_path / "config.toml").write_text(f"[[launch]]\n{setting}")
        with expect_error(expected_message):
            edited_repo.diff(config=tmp_path / "config.toml")


def test_sarif_results_have_source_locations(edited_repo):
    process = edited_repo.run_cli("HEAD~1..HEAD", "--arch", "90", "--format", "sarif", "--fail-on", "risk")
    run = parse_sarif_run(process.stdout)
    results = set()
    for result in run["results"]:
        location = get_physical_location(result)
        uri, line_number = location["artifactLocation"]["uri"], location["region"]["startLine"]
        results.add((result["ruleId"], result["level"], uri, line_number))
    assert ("bank-conflicts", "error", "transpose%20%5B1%5D.cu", 6) in results
    assert ("division", "note", "total%20%5B1%5D.cu", 5) in results
    assert {rule["id"] for rule in run["tool"]["driver"]["rules"]} == {result["ruleId"] for result in run["results"]}
    assert process.returncode == 1
    assert run["invocations"][0]["executionSuccessful"]


def test_sarif_reports_build_error_with_escaped_brackets_and_braces(repo):
    repo.commit_change({"k.cu": make_kernel()}, {"k.cu": "no [code](x) {0}"})
    run = parse_sarif_run(repo.diff(flags=MINIMAL_RUNTIME_FLAG).render("sarif"))
    (invocation,) = run["invocations"]
    assert not invocation["executionSuccessful"]
    assert "no \\[code\\](x) {{0}}" in invocation["toolExecutionNotifications"][0]["message"]["text"]


def test_sarif_has_fields_required_by_code_scanning(repo):
    config = '[[target]]\nname = "fast"\n[[target]]\nname = "exact"'
    repo.commit_change(
        {"k.cu": make_kernel(), "sassdiff.toml": config}, {"k.cu": make_kernel() + make_kernel(name="added")}
    )
    run = parse_sarif_run(repo.diff(flags=MINIMAL_RUNTIME_FLAG).render("sarif"))
    results = run["results"]
    assert [get_physical_location(result)["artifactLocation"]["uri"] for result in results] == ["k.cu", "k.cu"]
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in results}) == 2
    for rule in run["tool"]["driver"]["rules"]:
        assert rule["fullDescription"]["text"]
        assert rule["help"]["text"]


RACES_SOURCE = """__global__ void tensor_load(unsigned* out, unsigned address, unsigned barrier) {
  unsigned value;
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];" : "=r"(value) : "r"(address) : "memory");
  asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(barrier) : "memory");
  out[threadIdx.x] = value;
}
__global__ void exchange(float* x) {
  __shared__ float tile[256];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[threadIdx.x ^ 33];
}
"""


def test_weakened_synchronization_fails_risk_gate_and_leads_headline(repo):
    lines = [line for line in RACES_SOURCE.splitlines() if "wait::ld" not in line and "__syncthreads" not in line]
    repo.commit_change({"k.cu": RACES_SOURCE}, {"k.cu": "\n".join(lines)})
    report = repo.diff(archs=["sm_100a"], fail_on="risk")
    assert sorted(get_failing_kernel_names(report)) == ["exchange", "tensor_load"]
    assert all(kernel.findings[0].weakens_synchronization for _, kernel in report.kernels())
    assert "which may cause a race" in report.render("markdown").partition("\n")[0]
