"""Runs the steps of action.yml on a shallow clone, against a local mock of GitHub's issue-comment API."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from helpers import PROJECT_ROOT, Repo, make_kernel, run_command, write_files, write_script

ACTION = yaml.safe_load((PROJECT_ROOT / "action.yml").read_text())
SCRIPT_STEPS = {step["id"]: step for step in ACTION["runs"]["steps"] if "run" in step}
BOT_USER = {"login": "github-actions[bot]", "type": "Bot"}
EXISTING_COMMENT_COUNT = 120  # They span two pages of the API.


class MockGitHubHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        url, comments = urlsplit(self.path), self.server.comments
        token = self.headers["Authorization"].removeprefix("Bearer ")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if url.path == "/user" or (self.command != "GET" and token != "writer-token"):
            return self.send_json(403, {"message": "Resource not accessible by integration"})
        if len(body.get("body", "")) > 65536:
            return self.send_json(422, {"message": "Validation Failed"})
        if (self.command, url.path) == ("GET", "/repos/o/r/issues/7/comments"):
            page_size, page = (int(parse_qs(url.query)[name][0]) for name in ("per_page", "page"))
            return self.send_json(200, comments[(page - 1) * page_size : page * page_size])
        if (self.command, url.path) == ("POST", "/repos/o/r/issues/7/comments"):
            comments.append({"id": len(comments), "user": BOT_USER} | body)
            return self.send_json(201, comments[-1])
        if self.command == "PATCH" and (match := re.fullmatch(r"/repos/o/r/issues/comments/(\d+)", url.path)):
            comments[int(match[1])] |= body
            return self.send_json(200, comments[int(match[1])])
        return self.send_json(404, {"message": "Not Found"})

    do_GET = do_POST = do_PATCH = handle_request

    def send_json(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def github():
    """A mock server whose existing comments have sassdiff's marker, but belong to another user."""
    with HTTPServer(("127.0.0.1", 0), MockGitHubHandler) as server:
        comment = {"user": {"login": "someone", "type": "User"}, "body": "<!-- sassdiff:sassdiff -->"}
        server.comments = [{"id": index} | comment for index in range(EXISTING_COMMENT_COUNT)]
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def template_repo(tmp_path_factory):
    """The branch `topic` changes b.cu. `main` has 40 commits after the merge base, which change a.cu."""
    repo = Repo(tmp_path_factory.mktemp("template") / "repo")
    repo.commit(
        {"a.cu": make_kernel(name="a"), "b.cu": make_kernel(name="b"), "json.py": "raise SystemExit('imported')"}
    )
    repo.run_git("branch", "topic")
    for index in range(40):
        repo.commit({"a.cu": make_kernel(index + 2, "a")})
    repo.run_git("checkout", "-q", "topic")
    repo.commit({"b.cu": make_kernel(2, "b")})
    repo.run_git("config", "uploadpack.allowAnySHA1InWant", "true")
    return repo


@pytest.fixture
def repo(tmp_path, template_repo):
    repo = Repo(tmp_path / "repo")
    shutil.copytree(template_repo.root, repo.root, dirs_exist_ok=True)
    return repo


class JobResult(NamedTuple):
    exit_code: int
    context: dict[str, str]  # The values of the expressions `inputs.*`, `runner.temp` and `steps.*.outputs.*`.
    summary: str

    @property
    def outputs(self):
        return {name: expand_expressions(spec["value"], self.context) for name, spec in ACTION["outputs"].items()}


def expand_expressions(text, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context[match[1]], text)


def format_pull_request_event(repo, labels):
    pull_request = {
        "number": 7,
        "base": {"sha": repo.run_git("rev-parse", "main")},
        "head": {"sha": repo.run_git("rev-parse", "topic")},
        "labels": [{"name": name} for name in labels],
    }
    return json.dumps({"pull_request": pull_request})


@pytest.fixture
def run_job(repo, tmp_path, github):
    """A function that runs the steps `step_ids` for a pull request from `topic` to `main`, in a new shallow clone."""
    runner_directory = tmp_path / "runner"
    write_script(runner_directory / "sassdiff-venv/bin/python", f'exec {sys.executable} "$@"')
    # All jobs share one cache, as they do through actions/cache.
    (runner_directory / "sassdiff-cache").symlink_to(os.environ["SASSDIFF_CACHE_DIR"])
    runner_env = {
        "RUNNER_TEMP": str(runner_directory),
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
        "GITHUB_TOKEN": "workflow-token",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "no_proxy": "127.0.0.1",
    }
    default_inputs = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
    default_inputs |= {"token": "writer-token", "args": "--arch 90 --lines none"}
    default_step_ids = [step_id for step_id in SCRIPT_STEPS if step_id != "install"]

    def run_steps(step_ids=default_step_ids, labels=(), env=None, **inputs):
        shutil.rmtree(tmp_path / "clone", ignore_errors=True)
        clone = Repo(tmp_path / "clone", repo, "--depth=1")
        write_files(tmp_path, {"event.json": format_pull_request_event(repo, labels), "summary": ""})
        context = {f"inputs.{name}": value for name, value in (default_inputs | inputs).items()}
        context["runner.temp"] = str(runner_directory)
        for step_id in step_ids:
            step = SCRIPT_STEPS[step_id]
            write_files(tmp_path, {"output": ""})
            step_env = {name: expand_expressions(value, context) for name, value in step["env"].items()}
            process = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]],
                cwd=clone.root,
                env=os.environ | runner_env | step_env | (env or {}),
                capture_output=True,
                text=True,
            )
            assert process.returncode == 0 or step_id == "gate", process.stderr
            for line in (tmp_path / "output").read_text().splitlines():
                name, _, value = line.partition("=")
                context[f"steps.{step_id}.outputs.{name}"] = value
        return JobResult(process.returncode, context, (tmp_path / "summary").read_text())

    return run_steps


def test_pull_request_comment_is_created_then_updated(run_job, repo, github, tmp_path):
    result = run_job(args="--arch 90")
    outputs = result.outputs
    assert json.loads(Path(outputs.pop("sarif")).read_text())["runs"][0]["results"]
    expected = {"verdict": "changed", "passed": "false", "changed-targets": '["b.cu"]', "benchmark-targets": "[]"}
    assert (result.exit_code, outputs) == (1, expected | {"uncovered-line-count": "0"})
    assert result.summary.startswith("**Changed: 1 of 1 kernel")
    assert github.comments[EXISTING_COMMENT_COUNT]["body"].endswith(result.summary)
    assert len(list((tmp_path / "runner/sassdiff-reports").iterdir())) == 4

    repo.commit({"b.cu": make_kernel(name="b") + "//"})
    assert run_job().exit_code == 0
    assert len(github.comments) == EXISTING_COMMENT_COUNT + 1
    assert "**Identical" in github.comments[EXISTING_COMMENT_COUNT]["body"]


def test_fork_needs_no_write_token(run_job, github):
    result = run_job(token="reader-token")
    assert (result.exit_code, len(github.comments)) == (1, EXISTING_COMMENT_COUNT)
    assert "Changed" in result.summary


def test_claimed_gate_applies_only_with_label_or_trailer(run_job, repo):
    assert run_job(gate="claimed").exit_code == 0
    assert run_job(labels=["sass-neutral"], gate="claimed").exit_code == 1
    repo.commit(message="Refactor\n\nSASS-Neutral: yes")
    assert run_job(["resolve"], gate="claimed").context["steps.resolve.outputs.gated"] == "true"


def test_build_receives_no_token_and_errors_fail_job(run_job, repo, tmp_path):
    config = f'[[target]]\nkind = "command"\nrun = "env > {tmp_path}/environment; false"\nartifacts = "a.o"'
    repo.commit({"sassdiff.toml": config})
    assert run_job().exit_code == 2
    assert not re.search("writer-token|workflow-token|GITHUB_OUTPUT", (tmp_path / "environment").read_text())
    result = run_job(args="--allow invalid")
    assert (result.exit_code, result.outputs["verdict"]) == (2, "error")
    assert "Cannot allow" in result.summary


def test_checkout_owned_by_another_user_is_compared(run_job, repo, tmp_path):
    write_files(tmp_path, {"gitconfig": f"[safe]\ndirectory = {repo.root}/.git"})
    env = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    assert run_job(env=env).exit_code == 1


def test_base_equal_to_head_passes(run_job):
    result = run_job(base="HEAD", head="HEAD")
    assert (result.exit_code, result.outputs["verdict"]) == (0, "identical")
    assert "the same commit" in result.summary


@pytest.mark.parametrize(("gate", "exit_code"), [("never", 0), ("claimed", 0), ("always", 2)])
def test_gate_determines_exit_code_without_merge_base(run_job, repo, gate, exit_code):
    repo.run_git("checkout", "-q", "--orphan", "orphan")
    repo.commit()
    repo.run_git("branch", "-f", "topic")
    result = run_job(gate=gate)
    assert (result.exit_code, result.outputs["verdict"]) == (exit_code, "error")
    assert "no common ancestor" in result.summary


def test_benchmark_targets_include_slower_kernel(run_job, repo):
    repo.commit({"b.cu": make_kernel(name="b").replace("threadIdx.x", "threadIdx.x * 32")})
    assert run_job(["resolve", "compare"]).outputs["benchmark-targets"] == '["b.cu"]'


def test_failure_of_optional_step_cannot_skip_gate():
    optional_steps = [step for step in ACTION["runs"]["steps"][1:] if "uses" in step]
    assert [step.get("continue-on-error") for step in optional_steps] == [True, True, True]


def test_installed_interpreter_has_library_path(tmp_path):
    python = Path(sys._base_executable)
    env = os.environ | {
        "PYTHON": str(python),
        "EXTRAS": "",
        "RUNNER_TEMP": str(tmp_path / "a b"),
        "GITHUB_ACTION_PATH": str(PROJECT_ROOT),
    }
    install_script = SCRIPT_STEPS["install"]["run"].replace("pip install", "pip install --no-deps --no-compile")
    run_command("bash", "-eo", "pipefail", "-c", install_script, env=env)
    program = "import os, sassdiff; print(os.environ['LD_LIBRARY_PATH'].split(':')[0])"
    assert run_command(tmp_path / "a b/sassdiff-venv/bin/python", "-I", "-c", program) == f"{python.parents[1]}/lib\n"


@pytest.mark.external
def test_actionlint_accepts_workflows(tmp_path):
    """actionlint reads only workflows, so it gets those of the manual, and one that consists of the Action's steps."""
    yaml_blocks = re.findall(r"```yaml\n(.*?)```", (PROJECT_ROOT / "docs/ci.md").read_text(), re.DOTALL)
    documented_workflows = [block for block in yaml_blocks if "runs-on" in block]
    assert documented_workflows
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: spec["value"] for name, spec in ACTION["outputs"].items()}
    action_workflow = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"steps": {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}},
    }
    repo = Repo(tmp_path / "repo")
    repo.write({"action.yml": (PROJECT_ROOT / "action.yml").read_text()})
    for index, workflow in enumerate([*documented_workflows, yaml.dump(action_workflow)]):
        repo.write({f".github/workflows/{index}.yml": workflow.replace("OWNER/sassdiff@main", "./")})
    assert run_command("actionlint", cwd=repo.root) == ""
