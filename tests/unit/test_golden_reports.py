"""Compares reports of stored results with golden files. After a layout change, run `make generated` and review the diff."""

import os

import pytest
from helpers import PROJECT_ROOT, STORED_DIRECTORY

import sassdiff

GOLDEN_DIRECTORY = PROJECT_ROOT / "tests/golden"
RESULTS = {"release-0.1.0": STORED_DIRECTORY / "result-1.json"} | {
    path.stem: path for path in sorted(GOLDEN_DIRECTORY.glob("*.json"))
}


@pytest.mark.parametrize(("format", "suffix"), [("markdown", "md"), ("text", "txt")])
@pytest.mark.parametrize("name", RESULTS)
def test_report_equals_golden_file(name, format, suffix):
    text = sassdiff.load(RESULTS[name]).render(format)
    if os.environ.get("UPDATE_GOLDEN"):
        (GOLDEN_DIRECTORY / f"{name}.{suffix}").write_text(text)
    assert text == (GOLDEN_DIRECTORY / f"{name}.{suffix}").read_text()


@pytest.mark.parametrize("name", RESULTS)
def test_finding_wording_does_not_affect_layout(name, tmp_path):
    report = sassdiff.load(RESULTS[name])
    stored = report.render("json")
    (tmp_path / "reworded.json").write_text(stored.replace('"change":"renamed"', '"change":"now called"'))
    reworded = sassdiff.load(tmp_path / "reworded.json").render("markdown")
    assert reworded.replace("now called", "renamed") == report.render("markdown")
