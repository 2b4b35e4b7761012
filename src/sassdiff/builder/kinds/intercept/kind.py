"""Plans the jobs of the `build` target kind, by running the build and recording its nvcc commands.

The recorded commands are then compiled like those of any other target.
"""

import os
import sys
import time
from contextlib import suppress

from sassdiff.builder.jobs import Job
from sassdiff.builder.kinds.command import get_build_environment
from sassdiff.builder.kinds.compile_commands import DatabaseKind
from sassdiff.builder.kinds.intercept.interception import open_recording
from sassdiff.builder.kinds.intercept.planning import plan_recorded_jobs
from sassdiff.builder.kinds.intercept.unrecorded_code import needs_real_outputs, record_embedding_files
from sassdiff.builder.kinds.jit.interpreter import find_project_interpreter, resolve_requested_interpreter
from sassdiff.builder.sides import Side
from sassdiff.model.config import BuildSpec
from sassdiff.model.errors import BuildError
from sassdiff.vcs.source_trees import SourceTree, find_changed_files

_BUILD_OUTPUT_SUFFIXES = (".o", ".obj", ".a", ".so", ".cubin", ".fatbin", ".ptx")


class _RealOutputsRequiredError(Exception):
    def __init__(self, message: str, product_states: dict[str, str]) -> None:
        super().__init__(message)
        self.product_states = product_states


class BuildKind(DatabaseKind[BuildSpec]):
    @property
    def label(self) -> str:
        return self.spec.name or self.spec.run

    def prepare_trees(self, sides: list[Side]) -> BuildSpec:
        """Touch the files that differ between `sides`, so that make regenerates committed outputs.

        The edited files are then the newest, as they are in a user's checkout.
        """
        now_ns = time.time_ns()
        for path in find_changed_files(sides[0].tree, sides[-1].tree):
            for side in sides:
                with suppress(OSError):
                    os.utime(side.tree.root / path, ns=(now_ns, now_ns), follow_symlinks=False)
        return self.spec

    def plan_jobs(self, side: Side) -> list[Job]:
        side.session.progress.note(f"Recording in the {side.role}: {self.spec.run}")
        # Many setup.py scripts skip CUDA if they find no GPU, unless FORCE_CUDA is set.
        env = {"FORCE_CUDA": "1"} | get_build_environment(side, self.spec.env)
        env["SASSDIFF_ARCHS"] = " ".join(side.get_requested_archs(self.spec) or side.get_default_archs())
        if (python := resolve_requested_interpreter(None, side) or find_project_interpreter(side)) != sys.executable:
            toolkit_directory, _, remaining_path = env["PATH"].partition(os.pathsep)
            env["PATH"] = os.pathsep.join([toolkit_directory, os.path.dirname(python), remaining_path])
        try:
            return self._record_build_with_fallback(side, env)
        except BuildError as error:
            if side.config.target:
                raise
            raise BuildError(
                f"{error}\nWith no configuration, sassdiff runs `make`. Run `sassdiff init` and edit `run`, "
                "or name files with --target and --flags."
            ) from error

    def can_ignore_failure(self, side: Side) -> bool:
        return not side.config.target and side.has_user_flags

    def _record_build_with_fallback(self, side: Side, env: dict[str, str]) -> list[Job]:
        """Record the build with placeholders, and fall back on a full build if it needs real outputs."""
        try:
            return self._record_build(side, env)
        except _RealOutputsRequiredError as error:
            placeholder_run_states = error.product_states
            if "_get_cuda_arch_flags" in str(error) and "TORCH_CUDA_ARCH_LIST" not in env:
                # The variable is set only after a failure, so that the project's own list takes precedence.
                arch_numbers = [arch.removeprefix("sm_").rstrip("af") for arch in env["SASSDIFF_ARCHS"].split()]
                torch_arch_list = ";".join(f"{digits[:-1]}.{digits[-1]}" for digits in arch_numbers)
                return self._record_build_with_fallback(side, env | {"TORCH_CUDA_ARCH_LIST": torch_arch_list})
        side.session.progress.note(f"The {side.role}'s build needs real compiler outputs, so it is run in full.")
        return self._record_build(side, env, placeholder_run_states)

    def _record_build(
        self, side: Side, env: dict[str, str], placeholder_run_states: dict[str, str] | None = None
    ) -> list[Job]:
        """Run the build, and return its jobs.

        If `placeholder_run_states` is None, the build runs with placeholders. Otherwise it runs with real outputs,
        and `placeholder_run_states` has the state of each file that the run with placeholders produced.
        """
        use_placeholders = placeholder_run_states is None
        _backdate_committed_outputs(side.tree)
        with open_recording(side, env, use_placeholders) as build_recording:
            try:
                build_recording.run_command(side.tree.remap_paths(self.spec.run), side.tree.root)
                if build_recording.has_executed_placeholder or (
                    use_placeholders and needs_real_outputs(build_recording)
                ):
                    raise BuildError("The build used a placeholder as compiled code.")
            except BuildError as error:
                build_recording.reject_external_outputs()
                if not use_placeholders or not (build_recording.output_paths or "_get_cuda_arch_flags" in str(error)):
                    raise
                build_recording.find_compilations()  # This reports an unsupported call without a full build.
                build_recording.restore_tree()
                raise _RealOutputsRequiredError(str(error), build_recording.history.products) from error
            build_recording.reject_external_outputs()
            jobs = plan_recorded_jobs(self.spec, side, build_recording)
            record_embedding_files(side, build_recording, placeholder_run_states or {})
            for path in build_recording.history.get_created_paths():
                if path.endswith(_BUILD_OUTPUT_SUFFIXES):
                    os.unlink(path)
        return jobs


def _backdate_committed_outputs(tree: SourceTree) -> None:
    """Give the committed objects and programs in `tree` an old timestamp, or make would consider them up to date."""
    for path in tree.files:
        if path.endswith(_BUILD_OUTPUT_SUFFIXES) or (
            "." not in os.path.basename(path) and os.access(tree.root / path, os.X_OK)
        ):
            with suppress(OSError):
                os.utime(tree.root / path, (1, 1), follow_symlinks=False)
