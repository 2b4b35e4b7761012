import pytest

from sassdiff.commands.redaction import redact_command_output, redact_value
from sassdiff.model.errors import SassdiffError
from sassdiff.model.result import Report, Source, Unit


@pytest.mark.parametrize("secret", ["hunter2hunter2", 'quote"and\\slash', "two\nlines-é", "unaffected"])
def test_secret_is_redacted_from_text_but_not_from_status(monkeypatch, secret):
    monkeypatch.setenv("MY_TOKEN", secret)
    unit = Unit(target="k.cu", arch="sm_90", status="unaffected", error=f"<{secret}>")
    report = redact_value(Report(base=Source(secret), head=Source("b"), notes=(secret,), units=(unit,)))
    assert isinstance(report, Report)
    assert (report.base.name, report.notes, report.units[0].error) == ("***", ("***",), "<***>")
    assert report.units[0].status == "unaffected"


def test_url_credentials_are_redacted_from_errors():
    @redact_command_output
    def fetch_remote():
        raise SassdiffError("Cannot fetch https://me:password@example.invalid/x")

    with pytest.raises(SassdiffError, match=r"https://\*\*\*@example"):
        fetch_remote()
