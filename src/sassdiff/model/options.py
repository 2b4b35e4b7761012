"""Defines the options that the command line and the API share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from sassdiff.model.errors import SassdiffError
from sassdiff.model.limits import DEFAULT_TIMEOUT_SECONDS


class Options(Struct, frozen=True, kw_only=True):
    """docs/command-line.md explains each field, as the option of the same name."""

    cwd: Path | str = "."
    targets: Sequence[str] = ()
    archs: Sequence[str] = ()
    flags: str = ""
    base_flags: str = ""
    head_flags: str = ""
    run: Sequence[str] = ()
    python: str | None = None
    like: str | None = None
    preset: str | None = None
    toolkit: str | None = None
    base_toolkit: str | None = None
    head_toolkit: str | None = None
    config: Path | str | None = None
    kernels: Sequence[str] = ()
    ignore: Sequence[str] = ()
    strict: bool = False
    allow: Sequence[str] = ()
    fail_on: Literal["change", "risk"] | None = None
    deny: Sequence[str] = ()
    require_coverage: bool = False
    block_size: int | None = None
    all: bool = False
    lines: Literal["examples", "all", "none"] = "examples"
    whole_diffs: bool = False
    jobs: int | None = None
    shard: str | None = None
    scheduler: str | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    no_cache: bool = False

    def __post_init__(self) -> None:
        for name in ("targets", "run", "archs", "kernels", "ignore", "allow", "deny"):
            if isinstance(value := getattr(self, name), str):  # It would be read as a sequence of characters.
                raise SassdiffError(f"Options.{name} takes a list. Write {name}=[{value!r}].")
        if self.fail_on not in (None, "change", "risk"):
            raise SassdiffError(f"Options.fail_on is {self.fail_on!r}. Write 'change' or 'risk'.")
