"""Determines whether the edited lines of a C++ file are in a compared kernel, from the compiler's outputs."""

import re
from collections.abc import Iterator
from functools import cache
from typing import get_args

from sassdiff.builder.jobs import Job
from sassdiff.coverage.cpp_roles import CodeKind, CodeRole, RoleClassifier
from sassdiff.coverage.cpp_source import DEVICE_SPECIFIER, CppSource, Function
from sassdiff.coverage.directives import Branch
from sassdiff.coverage.edits import Edit, SourceFile
from sassdiff.coverage.macro_index import MacroIndex
from sassdiff.coverage.macro_masking import MACRO_NAME, MacroCall
from sassdiff.model.coverage import LineStatus
from sassdiff.model.cpp_lexer import tokenize

_EXPANDED_DEVICE_SPECIFIER = re.compile(rb"\(\((device|global|tile|tile_global)\)\)")
_DEVICE_MACRO_NAME = re.compile(
    r"(^|_)((HOST)?DEVICE|GLOBAL|KERNEL|GPU|HD|DINLINE|LAMBDA)(_(\w*INLINE|FUNC\w*|FN|API))?$|^KOKKOS_\w*FUNCTION$"
)
_PLATFORM_MACRO = re.compile(r"\b(_WIN32|_WIN64|_MSC_VER|__APPLE__|__linux__|__aarch64__|__x86_64__)\b")
_LOWERCASE_IDENTIFIER = re.compile(rb"(?!assert$)_*[a-z]\w*")
_TRANSLATION_UNIT_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx")
_MAX_CLASSIFYING_JOBS = 8  # The jobs whose preprocessed text is searched for a function's specifiers.


class CppCoverage:
    def __init__(self, file: SourceFile, source: CppSource, jobs: list[Job], macros: MacroIndex) -> None:
        """`jobs` are those that read `file`."""
        self._file, self._source, self._jobs, self._macros = file, source, jobs, macros
        self._classifier = RoleClassifier(source, self._has_device_specifier)
        self._get_preprocessed_lines = cache(lambda job: job.read_preprocessed_lines(file.path))
        self._is_inactive = cache(self._is_branch_inactive)
        self._get_compiled_lines = cache(lambda job: job.find_compiled_lines(file.path))

    def find_status(self, edit: Edit) -> tuple[str, LineStatus] | None:
        """Return the function that holds `edit` and the status of its line, or None if it is host code."""
        offsets = {edit.token_offsets[0], edit.token_offsets[len(edit.token_offsets) // 2], edit.token_offsets[-1]}
        role = max(map(self._classifier.classify_token, sorted(offsets)), key=lambda role: role.kind)
        if role.kind is CodeKind.HOST:
            return None
        if role.kind is CodeKind.LAUNCH:
            return role.function_name, "host-launch"
        if role.kind is CodeKind.COMPILE_TIME and not self._jobs and not self._is_device_header():
            return None
        if role.kind is CodeKind.KERNEL_STRING:
            return role.function_name, "no-target"
        return role.function_name, max(self._iter_statuses(edit.line, role), key=get_args(LineStatus).index)

    def _iter_statuses(self, line: int, role: CodeRole) -> Iterator[LineStatus]:
        """Yield the status of `line` in each job, until no other job can improve on it."""
        yield "no-target"
        for job in self._jobs:
            yield (status := self._find_status_in_job(job, line, role))
            if status == "covered" or (status == "compile-time" and role.kind is CodeKind.COMPILE_TIME):
                return

    def _find_status_in_job(self, job: Job, line: int, role: CodeRole) -> LineStatus:
        directives = self._source.directives
        if any(self._is_inactive(job, branch) for branch in directives.find_enclosing_branches(line)):
            is_for_host_platform = any(map(_PLATFORM_MACRO.search, directives.find_conditions(line)))
            return (
                "compile-time"
                if role.kind is CodeKind.COMPILE_TIME and is_for_host_platform
                else "inactive-conditional"
            )
        if role.kind is not CodeKind.DEVICE:
            return "covered" if role.kind is CodeKind.DEVICE_VARIABLE else "compile-time"
        if (compiled := self._get_compiled_lines(job)) is None or self._source.directives.renumbers_lines:
            return "no-line-information"
        if compiled.lines.isdisjoint(role.function_lines):
            return "compile-time" if role.is_constexpr else "not-instantiated"
        if role.branch_lines and compiled.lines.isdisjoint(role.branch_lines):
            if compiled.is_optimized:
                return "no-line-information"
            return "compile-time" if role.is_constexpr or role.is_compile_time_branch else "inactive-branch"
        if role.macro_call and self._is_discarded(job, line, role.macro_call):
            return "inactive-conditional"
        return "covered"

    def _is_branch_inactive(self, job: Job, branch: Branch) -> bool:
        """Return whether `branch` has code, and the preprocessor of `job` wrote none of it."""
        preprocessed_lines = self._get_preprocessed_lines(job)
        is_absent = preprocessed_lines is not None and preprocessed_lines.keys().isdisjoint(branch.lines)
        return is_absent and any(map(self._source.has_code, branch.lines))

    def _is_discarded(self, job: Job, line: int, call: MacroCall) -> bool:
        """Return whether the expansion of `call` lacks an identifier that its arguments have on `line`.

        The preprocessor writes an expansion on one line, so locations cannot tell which arguments it kept.
        """
        if not (preprocessed_lines := self._get_preprocessed_lines(job)):
            return False
        source = self._source
        expansion = b" ".join(
            preprocessed_lines.get(line, b"") for line in source.get_line_numbers(call.start, call.end)
        )
        offsets = source.get_line_offsets(line)
        arguments = source.text[max(offsets.start, call.arguments[0].start) : min(offsets.stop, call.end)]
        return any(token not in expansion for token in tokenize(arguments) if _LOWERCASE_IDENTIFIER.fullmatch(token))

    def _has_device_specifier(self, function: Function) -> bool:
        if DEVICE_SPECIFIER.search(function.header):
            return True
        for job in self._jobs[:_MAX_CLASSIFYING_JOBS]:
            preprocessed_lines = self._get_preprocessed_lines(job) or {}
            if header := b" ".join(preprocessed_lines.get(line, b"") for line in function.header_lines).strip():
                return bool(_EXPANDED_DEVICE_SPECIFIER.search(header))
        tokens = tokenize(function.header if function.is_lambda else function.specifiers)
        defined_names = self._source.directives.defined_names
        names = [
            name
            for token in tokens
            if (name := token.decode(errors="replace")) in defined_names or MACRO_NAME.fullmatch(token)
        ]
        return any(map(self._is_device_macro, names))

    def _is_device_macro(self, name: str) -> bool:
        """Return whether the macro `name` marks device code, by its definitions in the tree or else by its name.

        A macro that can also mean `__host__` alone, as `CUB_RUNTIME_FUNCTION` does, marks host code that launches.
        """
        if not self._macros.find_definitions(name):
            return bool(_DEVICE_MACRO_NAME.search(name))
        expansions = [
            " ".join(self._macros.expand_texts([text])).encode() for text in self._macros.resolve_aliases(name)
        ]
        host_expansions = [text for text in expansions if not DEVICE_SPECIFIER.search(text)]
        return host_expansions != expansions and not any(b"__host__" in text for text in host_expansions)

    def _is_device_header(self) -> bool:
        """Return whether the types and constants of this file, which no target reads, may be meant for device code."""
        path, text = self._file.path, self._file.text
        has_device_code = DEVICE_SPECIFIER.search(text) or re.search(rb"_DEVICE\b|_CCCL_", text)
        return path.endswith(".cuh") or (not path.endswith(_TRANSLATION_UNIT_SUFFIXES) and bool(has_device_code))
