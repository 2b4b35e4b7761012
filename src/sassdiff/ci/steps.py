"""The Action's steps. Inputs arrive in `SASSDIFF_*` variables, never in a script's text."""

import json
import os
import re
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import Any

from sassdiff.builder.arguments import split_flags
from sassdiff.ci.comments import CommentClient
from sassdiff.ci.history import fetch_merge_base
from sassdiff.model.errors import SassdiffError, format_suggestion
from sassdiff.model.result import Report, Source
from sassdiff.report.json_reader import read_result
from sassdiff.runtime.sanitization import is_secret_variable, redact_secrets
from sassdiff.vcs.git import Repository, find_repository

_SUFFIX_BY_FORMAT = {"json": "json", "markdown": "md", "html": "html", "sarif": "sarif"}
_GATE_MODES = ("always", "claimed", "never")
# With these files a build could set later steps' variables and outputs.
_RUNNER_FILES = ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")


def resolve_range() -> int:
    """Resolve the base and head commits, and determine whether this run is gated."""
    _mark_checkout_safe()
    event = _read_event()
    if (gate := _get_input("GATE")) not in _GATE_MODES:
        raise SassdiffError(f"The Action's `gate` input is '{gate}'. {format_suggestion(gate, _GATE_MODES)}")
    base, head, error_message, is_claimed = "", "", "", _is_labelled(event)
    try:
        base, head = _get_range_ends(event)
        repository = find_repository(Path.cwd())
        try:
            base, head = fetch_merge_base(repository, base, head, _get_input("TOKEN"))
        finally:
            is_claimed = is_claimed or _has_trailer(repository, base, head)
    except SassdiffError as error:
        # `compare_range` reports it, and `apply_gate` decides whether it fails the job.
        error_message = redact_secrets(str(error))
    is_gated = gate == "always" or (gate == "claimed" and is_claimed)
    _write_outputs(base=base, head=head, gated=json.dumps(is_gated), error=error_message and json.dumps(error_message))
    return 0


def _get_range_ends(event: Any) -> tuple[str, str]:
    head = _get_input("HEAD") or _get_event_commit(event, "head") or "HEAD"
    before = event.get("before", "").strip("0") and event["before"]  # All zeros for a new branch.
    base = (
        _get_input("BASE")
        or _get_event_commit(event, "base")
        or before
        or event.get("repository", {}).get("default_branch")
    )
    if not base:
        raise SassdiffError("This event names no base to compare with. Set the Action's `base` input.")
    return base, head


def _get_event_commit(event: Any, role: str) -> Any:
    request, queue = event.get("pull_request") or {}, event.get("merge_group") or {}
    return request.get(role, {}).get("sha") or queue.get(f"{role}_sha")


def _is_labelled(event: Any) -> bool:
    labels = (event.get("pull_request") or {}).get("labels", [])
    return any(label["name"].lower() == _get_input("LABEL").lower() for label in labels)


def _has_trailer(repository: Repository, base: str, head: str) -> bool:
    claims = repository.query_git(
        "log",
        f"--format=%(trailers:key={_get_input('TRAILER')},valueonly)",
        "--end-of-options",
        f"{base}..{head}",
        "--",
    )
    return bool(set(claims.lower().split()) - {"no", "false"})


def compare_range() -> int:
    """Compare the commits and write the reports. This step builds untrusted code, so it gets no token.

    Only `apply_gate` fails the job.
    """
    _mark_checkout_safe()
    reports_directory = Path(_get_input("REPORTS"))
    files = {format: reports_directory / f"sassdiff.{suffix}" for format, suffix in _SUFFIX_BY_FORMAT.items()}
    reports_directory.mkdir(parents=True, exist_ok=True)
    for file in files.values():
        file.unlink(missing_ok=True)
    base, head, options = _get_input("BASE"), _get_input("HEAD"), split_flags(_get_input("ARGS"))
    if error_message := _get_input("ERROR"):
        report = Report(base=Source(base), head=Source(head), errors=(json.loads(error_message),))
        _write_reports(report, files)
    elif base == head and not any(option.startswith(("--base-", "--head-")) for option in options):
        # This occurs for a tag, and for a new branch without commits.
        report = Report(verdict="identical", passed=True, base=Source(base, base), head=Source(head, head))
        _write_reports(report, files)
    else:
        report = _run_sassdiff(base, head, options, files)
    with open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as summary:
        summary.write(files["markdown"].read_bytes())
    changed_targets = sorted(
        {unit.target for unit, kernel in report.kernels() if kernel.status not in ("identical", "equivalent")}
    )
    risky_targets = sorted({unit.target for unit, kernel in report.kernels() if kernel.impact in ("slower", "unclear")})
    targets = {"changed-targets": json.dumps(changed_targets), "benchmark-targets": json.dumps(risky_targets)}
    counts = {"uncovered-line-count": str(report.coverage.uncovered_line_count) if report.coverage else ""}
    _write_outputs(
        verdict=report.verdict, passed=json.dumps(report.passed), sarif=str(files["sarif"]), **targets, **counts
    )
    return 0


def _run_sassdiff(base: str, head: str, options: list[str], files: dict[str, Path]) -> Report:
    command = [sys.executable, "-I", "-m", "sassdiff", "diff", f"{base}..{head}", *options]
    command += [f"--output={file}" for file in files.values()]
    env = {
        name: value for name, value in os.environ.items() if not is_secret_variable(name) and name not in _RUNNER_FILES
    }
    stderr_tail: deque[str] = deque(maxlen=20)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, encoding="utf-8", errors="replace") as child:
        for line in child.stderr or ():
            stderr_tail.append(line)
            sys.stderr.write(line)
    report = read_result(files["json"]) if all(file.exists() for file in files.values()) else None
    if isinstance(report, Report) and (child.returncode in (0, 1) or report.exit_code == 2):
        return report
    cause = (
        redact_secrets("".join(stderr_tail).rpartition("sassdiff: ")[2].strip())
        or f"sassdiff ended with {child.returncode}."
    )
    report = Report(
        base=Source(base, base), head=Source(head, head), errors=(cause,), command=f"sassdiff {base}..{head}"
    )
    _write_reports(report, files)
    return report


def _write_reports(report: Report, files: dict[str, Path]) -> None:
    for format, file in files.items():
        file.write_text(report.render(format), encoding="utf-8")


def _mark_checkout_safe() -> None:
    """Set git's `safe.directory`, since another user owns the checkout in a `container:` job.

    The job builds that checkout, so it trusts it already. Some versions of git read this setting only from a global
    configuration, so a new one is written that includes the user's.
    """
    home = Path.home()
    default_configs = [Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git/config"), home / ".gitconfig"]
    user_configs = [Path(os.environ["GIT_CONFIG_GLOBAL"])] if "GIT_CONFIG_GLOBAL" in os.environ else default_configs
    includes = "".join(
        f"path = {json.dumps(str(path), ensure_ascii=False)}\n" for path in user_configs if path.is_file()
    )
    config_path = Path(os.environ["RUNNER_TEMP"], "sassdiff-gitconfig")
    config_path.write_text(f"[include]\n{includes}[safe]\ndirectory = *\n", encoding="utf-8")
    os.environ["GIT_CONFIG_GLOBAL"] = str(config_path)


def post_comment() -> int:
    """Post the report on the pull request. For a fork the token is read-only, and only the job summary has it."""
    if request := _read_event().get("pull_request"):
        comments = CommentClient(os.environ["GITHUB_API_URL"], os.environ["GITHUB_REPOSITORY"], _get_input("TOKEN"))
        marker = "<!-- sassdiff:{} -->".format(re.sub(r"[^\w.]+", "_", _get_input("NAME"))[:100])
        try:
            comments.create_or_update_comment(
                request["number"], marker, Path(_get_input("REPORTS"), "sassdiff.md").read_text(encoding="utf-8")
            )
        except OSError as error:
            print(f"::notice::sassdiff could not comment ({error}). The report is in the job summary.")
    return 0


def apply_gate() -> int:
    if _get_input("PASSED") == "true":
        return 0
    failed = _get_input("VERDICT") != "changed"
    message = "sassdiff could not complete the comparison." if failed else "The GPU machine code changed."
    gated = _get_input("GATED") != "false"
    print(f"::{'error' if gated else 'warning' if failed else 'notice'}::{message} See the job summary.")
    return (2 if failed else 1) if gated else 0


def _get_input(name: str) -> str:
    return os.environ.get(f"SASSDIFF_{name}", "").strip()


def _read_event() -> Any:
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def _write_outputs(**values: str) -> None:
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in values.items())
