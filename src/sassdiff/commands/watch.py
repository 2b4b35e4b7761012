"""Repeats an inspection after each file save, and compares the code with the previous save and with a base."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.commands.inspect import (
    InspectionInput,
    build_inspection,
    call_with_inspection_input,
    convert_source_to_target,
    is_built_file,
)
from sassdiff.commands.redaction import redact_value
from sassdiff.model.errors import SassdiffError
from sassdiff.model.inspection import Inspection, Save
from sassdiff.model.options import Options
from sassdiff.model.result import Report, Source
from sassdiff.model.units import Build, Builds, BuiltUnit
from sassdiff.pipeline.compare_units import compare_units
from sassdiff.pipeline.line_info import add_line_info
from sassdiff.runtime.session import Progress, Session, open_session
from sassdiff.vcs.git import Repository, find_repository
from sassdiff.vcs.revisions import resolve_single_revision

_DEBOUNCE_MS = 50  # An editor saves a file in several steps.
_WATCH_TIMEOUT_MS = 50
_MAX_CHECK_IGNORE_PATHS = 1000
_NON_SOURCE_PATTERN = re.compile(r"/\.git(/|$)|/[.#][^/]*$|~$|/\d+$")


class _Baseline(NamedTuple):
    """An earlier state of the code. It holds a copy of its cubins, because each update has a separate session."""

    source: Source
    builds: Builds
    cubins: list[bytes]


def watch(
    what: Path | str | None = None,
    options: Options | None = None,
    stalls: bool = False,
    progress: Progress | None = None,
    outputs: Iterable[Path] = (),
) -> Iterator[Save]:
    """Yield a result immediately, and then one after each file save.

    `what` is the base revision, by default HEAD, or a built file to watch. `outputs` are the files that the caller
    writes. Changes to them are ignored.
    """
    revision_or_path, options = convert_source_to_target(what, options or Options())
    cwd = Path(options.cwd).resolve()
    built_file = revision_or_path if is_built_file(cwd, revision_or_path) else None
    state = _WatchState(built_file, options, stalls, progress)
    if built_file:
        save_events = _iter_save_events([cwd / os.path.expanduser(built_file)], None, outputs)
    else:
        repository = find_repository(cwd)
        base = resolve_single_revision(repository, revision_or_path or "HEAD")
        save_events = _iter_save_events(_find_option_files(cwd, options), repository, outputs)
        state.base_name, state.base_commit = base.name, base.commit
    for _ in save_events:
        yield redact_value(state.process_save())


class _WatchState:
    def __init__(
        self, built_file: str | None, options: Options, include_stalls: bool, progress: Progress | None
    ) -> None:
        self._built_file, self._options, self._include_stalls, self._progress = (
            built_file,
            options,
            include_stalls,
            progress,
        )
        self.base_name, self.base_commit = "the start", ""
        self._base: _Baseline | None = None
        self._previous: _Baseline | None = None

    def process_save(self) -> Save:
        """Return the result for the current files. An error is reported in the result, so that watching continues."""
        try:
            if self.base_commit and not self._base:
                self._base = self._build_base()
            with open_session(self._options, self._progress) as session:
                return call_with_inspection_input(session, self._built_file, self._inspect_and_compare)
        except SassdiffError as error:
            return Save(Inspection(source=Source(self._built_file or "working tree"), errors=(str(error),)))

    def _build_base(self) -> _Baseline:
        """Return the baseline of `base_commit`. If that has nothing to build, it is empty and all kernels are added."""
        source = Source(self.base_name, self.base_commit)
        try:
            with open_session(self._options, self._progress) as session:
                return call_with_inspection_input(
                    session,
                    self.base_commit,
                    lambda input_session, inputs: _capture_baseline(input_session, inputs, source),
                )
        except SassdiffError:
            return _Baseline(source, {}, [])

    def _inspect_and_compare(self, session: Session, inputs: InspectionInput) -> Save:
        inspection = build_inspection(session, inputs, self._include_stalls)
        if inspection.exit_code:
            return Save(inspection)
        previous, self._previous = self._previous, _capture_baseline(session, inputs, Source("the previous save"))
        base, self._base = self._base, self._base or self._previous._replace(source=Source(self.base_name))
        return Save(
            inspection,
            *(baseline and _compare_with_baseline(session, baseline, inputs) for baseline in (previous, base)),
        )


def _capture_baseline(session: Session, inputs: InspectionInput, source: Source) -> _Baseline:
    digests = {image.digest for build in inputs.builds.values() for image in build.images}
    return _Baseline(source, inputs.builds, list(map(session.cache.get_blob, digests)))


def _compare_with_baseline(session: Session, baseline: _Baseline, current: InspectionInput) -> Report:
    for cubin in baseline.cubins:
        session.cache.put_blob(cubin)
    built_units = [
        BuiltUnit(*key, baseline.builds.get(key), current.builds.get(key)) for key in baseline.builds | current.builds
    ]
    policy = replace(current.policy, check_waivers=False)
    report = compare_units(
        session, Report(base=baseline.source, head=current.source, policy=policy), built_units, current.disassemblers
    )
    return add_line_info(
        session, report, built_units, lambda unit: unit.head or Build(), current.sources, current.disassemblers
    )


def _find_option_files(cwd: Path, options: Options) -> list[Path]:
    """Return the files that --target, --run and --config name. They may be outside the repository or ignored by git."""
    arguments = (
        argument
        for raw_value in (*options.targets, *options.run, str(options.config or ""))
        for argument in (raw_value, *raw_value.split())
    )
    return [path for argument in arguments if (path := cwd / os.path.expanduser(argument)).is_file()]


def _iter_save_events(files: list[Path], repository: Repository | None, outputs: Iterable[Path]) -> Iterator[None]:
    """Yield after each change to one of `files` or to a source file of `repository`, except those in `outputs`.

    The first item is yielded as soon as the watcher is running, so that no save is missed.
    """
    import watchfiles

    watched_paths = {os.path.abspath(file) for file in files}
    output_paths = {str(path.resolve()) for path in outputs}
    directories = {os.path.dirname(file) for file in watched_paths} | ({str(repository.root)} if repository else set())
    events = watchfiles.watch(
        *directories,
        watch_filter=None,
        recursive=repository is not None,
        step=_DEBOUNCE_MS,
        rust_timeout=_WATCH_TIMEOUT_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    next(events)
    yield
    for changes in events:
        paths = {os.path.abspath(path) for _, path in changes} - output_paths
        if not watched_paths.isdisjoint(paths) or (repository and _has_source_file(paths, repository)):
            yield


def _has_source_file(paths: set[str], repository: Repository) -> bool:
    """Return whether `paths` has a file of `repository` that is neither git-ignored nor an editor's temporary file."""
    candidates = [
        path for path in paths if path.startswith(f"{repository.root}/") and not _NON_SOURCE_PATTERN.search(path)
    ]
    if not candidates:
        return False
    return len(
        repository.run_git("check-ignore", "--", *candidates[:_MAX_CHECK_IGNORE_PATHS], check=False).stdout.splitlines()
    ) < len(candidates)
