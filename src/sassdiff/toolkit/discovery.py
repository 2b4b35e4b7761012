"""Finds the CUDA toolkit. All compiler tools come from a single root directory."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
from functools import cached_property
from pathlib import Path

from sassdiff.model.errors import BuildError, MissingComponentError, SassdiffError
from sassdiff.runtime.cache import ToolFile
from sassdiff.runtime.processes import decode_output, run_command
from sassdiff.runtime.session import Session
from sassdiff.runtime.tool_version import query_tool_version
from sassdiff.toolkit.components import Component
from sassdiff.toolkit.wheels import (
    create_installer_layout,
    format_conda_hint,
    format_requirement,
    install_component,
    install_wheels,
    list_installed_components,
)


class Toolkit:
    """A CUDA toolkit whose tools are looked up on first use.

    NVRTC targets do not need nvcc, and nvcc targets do not need NVRTC.
    """

    def __init__(self, origin: str, path_or_version: Path | str, session: Session, is_requested: bool = False) -> None:
        self.origin = origin
        self.is_requested = is_requested
        # The path of nvcc, a root directory, or a version whose wheels are installed on first use.
        self.path_or_version = path_or_version
        self._session = session
        self._component_roots: list[Path] | None = None

    @cached_property
    def root(self) -> Path:
        if isinstance(self.path_or_version, str):
            return install_wheels(self.path_or_version, self._session)
        if self.path_or_version.is_dir():
            return self.path_or_version
        if self.nvcc.with_name("nvcc.profile").exists():
            return self.nvcc.parents[1]
        dryrun_output = decode_output(
            run_command([self.nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], check=False).stderr
        )
        match = re.search(r"_HERE_=(.*)", dryrun_output)  # A wrapper script hides the directory of the real nvcc.
        return Path(match[1]).parent if match else self.nvcc.parents[1]

    @cached_property
    def nvcc(self) -> Path:
        if self._is_wheel_without_nvcc:
            raise SassdiffError(
                f"No wheel has nvcc for CUDA {self.path_or_version}. {format_conda_hint(str(self.path_or_version))}"
            )
        nvcc = (
            self.path_or_version
            if isinstance(self.path_or_version, Path) and self.path_or_version.is_file()
            else self.root / "bin/nvcc"
        )
        if not nvcc.is_file():
            raise SassdiffError(f"{nvcc} does not exist. Specify a complete toolkit, or use --toolkit bundled.")
        # nvcc looks for nvcc.profile next to the path that it is invoked by. A symlink to ccache must keep its name.
        return nvcc.resolve() if nvcc.resolve().name == "nvcc" else nvcc

    @property
    def _is_wheel_without_nvcc(self) -> bool:
        return isinstance(self.path_or_version, str) and self.path_or_version.startswith("12")

    @cached_property
    def version(self) -> str:
        return query_tool_version(self.nvcc)

    @cached_property
    def supported_archs(self) -> tuple[str, ...]:
        if self._is_wheel_without_nvcc:
            blackwell_archs = ("sm_100", "sm_120") if self.path_or_version in ("12.8", "12.9") else ()
            return ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", *blackwell_archs)
        return tuple(decode_output(run_command([self.nvcc, "--list-gpu-code"]).stdout).split())

    @cached_property
    def include_directories(self) -> list[Path]:
        # These are the layouts of NVIDIA's installer, of conda and of the CUDA 12 wheels.
        patterns = ("include", "targets/*/include", "cuda_*/include")
        candidates = [path for pattern in patterns for path in sorted(self.root.glob(pattern))]
        cuda_directories = [
            path for path in candidates if path.parent != self.root or (path / "cuda_runtime.h").exists()
        ]
        return list(
            dict.fromkeys(
                directory.resolve()
                for path in cuda_directories
                for directory in (path, path / "cccl")
                if directory.is_dir()
            )
        )

    def find_library(self, pattern: str) -> Path | None:
        directories = ("lib", "lib64", "targets/*/lib", "cuda_*/lib")
        return next(
            (path for directory in directories for path in sorted(self.root.glob(f"{directory}/{pattern}"))), None
        )

    @cached_property
    def _has_wheel_layout(self) -> bool:
        return (
            bool(self.find_library("libnvvm.so.*"))
            and not (self.root / "nvvm/lib64").exists()
            and (self.root / "lib").is_dir()
        )

    @property
    def _release(self) -> str:
        return self.path_or_version if isinstance(self.path_or_version, str) else ".".join(self.version.split(".")[:2])

    def get_component_directories(self, subdirectory: str = "") -> list[Path]:
        """Return `subdirectory` of each component that was added to a wheel-based toolkit. A run can add more."""
        if self._component_roots is None:
            self._component_roots = (
                list_installed_components(self._release, self._session) if self._has_wheel_layout else []
            )
        return [root / subdirectory for root in self._component_roots]

    def add_component(self, component: Component, build_error: BuildError) -> None:
        """Install `component`, or raise `build_error` if the toolkit already has it."""
        headers = (
            path
            for directory in self.include_directories
            for path in (*directory.glob("*"), *directory.glob("nvtx3/*"))
        )
        if any(re.search(f"/({component.header_pattern})$", str(path)) for path in headers):
            raise build_error
        message = f"The build needs {component.display_name}, which the toolkit in {self.root} lacks."
        if not self._has_wheel_layout:
            raise MissingComponentError(
                f"{message} Run `{self._format_install_command(component)}`, or use --toolkit bundled."
            )

        def try_install_component() -> str | None:
            """Return the last line of the error message, or None on success."""
            try:
                install_component(self._release, component, self._session)
            except BuildError as error:
                return str(error).splitlines()[-1]
            return None

        if reason := self._session.memoize(("part", self._release, component), try_install_component):
            pip = [sys.executable, "-m", "pip", "install", "--target", str(self.root.parents[1]), "--upgrade"]
            command = shlex.join(
                [
                    *(pip if isinstance(self.path_or_version, str) else pip[:4]),
                    format_requirement(self._release, component.extra),
                ]
            )
            raise MissingComponentError(
                f"{message} Installing it failed ({reason}). With network access, run `{command}`."
            )
        self._component_roots = None

    def _format_install_command(self, component: Component) -> str:
        if any((directory / "conda-meta").is_dir() for directory in (self.root, *self.root.parents[:2])):
            return f"conda install -c conda-forge cuda-version={self._release} {component.package}"
        return f"apt install {component.package}-{self._release.replace('.', '-')}"

    def get_environment(self) -> dict[str, str]:
        """Return the environment variables that make an external build use this toolkit."""
        root, nvcc = self.root, self.nvcc
        if self._has_wheel_layout:
            root = create_installer_layout(root, self.get_component_directories(), self._session)
            nvcc = root / "bin/nvcc"
        root_variables = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(root))
        search_path = os.pathsep.join([str(nvcc.parent), os.environ.get("PATH", os.defpath)])
        return root_variables | {"CUDACXX": str(nvcc), "PATH": search_path}


def find_toolkit(request: str | None, relative_to: Path, session: Session) -> Toolkit:
    return session.memoize(
        ("toolkit", request, relative_to), lambda: _find_toolkit_uncached(request, relative_to, session)
    )


def find_bundled_root() -> Path | None:
    # cuda.pathfinder is unsuitable: it looks up each tool separately, and so can mix versions.
    spec = importlib.util.find_spec("nvidia")
    directories = spec.submodule_search_locations or [] if spec else []
    return next((root for directory in directories if ((root := Path(directory, "cu13")) / "bin/nvcc").exists()), None)


def _resolve_wheel_version_mismatch(root: Path | None) -> Path | str | None:
    """Return `root` if its wheels are from one release, or else the release of nvcc, to be installed in full.

    Installing PyTorch afterwards downgrades some of the wheels to the release that PyTorch requires.
    """
    if not root:
        return None
    matches = (
        re.match(r"nvidia_(cuda_nvcc|cuda_crt|cuda_runtime|nvvm)-(\d+\.\d+)", name)
        for name in os.listdir(root.parents[1])
    )
    releases = {match[1]: match[2] for match in matches if match}
    return releases.get("cuda_nvcc", root) if len(set(releases.values())) > 1 else root


def find_disassemblers(toolkits: list[Toolkit]) -> list[ToolFile]:
    """Return every nvdisasm in the bundled toolkit, in those of `toolkits` that have a path, and on PATH."""
    roots = [
        find_bundled_root(),
        *(toolkit.root for toolkit in toolkits if not isinstance(toolkit.path_or_version, str)),
    ]
    paths = [*(root / "bin/nvdisasm" for root in roots if root), shutil.which("nvdisasm")]
    return list(
        dict.fromkeys(ToolFile.from_path(Path(path).resolve()) for path in paths if path and os.path.isfile(path))
    )


def _find_toolkit_uncached(request: str | None, relative_to: Path, session: Session) -> Toolkit:
    if request is None:
        for origin, nvcc in _find_compilers_in_environment():
            if nvcc and nvcc.is_file():
                return Toolkit(origin, nvcc.absolute(), session)
    if request is None or request == "bundled":
        # If no toolkit exists, the error is deferred until a tool is needed; `compare` needs none.
        return Toolkit(
            "bundled",
            _resolve_wheel_version_mismatch(find_bundled_root()) or Path("/usr/local/cuda"),
            session,
            bool(request),
        )
    return _find_requested_toolkit(request, relative_to, session)


def _find_requested_toolkit(request: str, relative_to: Path, session: Session) -> Toolkit:
    if re.fullmatch(r"1[2-9]\.\d+", request):
        if (bundled := find_bundled_root()) and query_tool_version(bundled / "bin/nvcc").startswith(request + "."):
            return Toolkit("bundled", _resolve_wheel_version_mismatch(bundled) or bundled, session, is_requested=True)
        return Toolkit("wheels", request, session, is_requested=True)
    path = (relative_to / os.path.expanduser(request)).absolute()
    if not path.exists():
        raise SassdiffError(
            f"The toolkit '{request}' does not exist. Specify a directory, a version such as 13.2, or 'bundled'."
        )
    return Toolkit("requested", path / "nvcc" if (path / "nvcc").is_file() else path, session, is_requested=True)


def _find_compilers_in_environment() -> list[tuple[str, Path | None]]:
    """Return the environment variable and the path of each nvcc candidate, in order of precedence."""
    candidates: list[tuple[str, str | None]] = []
    if "nvcc" in (cudacxx := os.environ.get("CUDACXX", "")):
        # CMake allows options after the compiler in CUDACXX.
        if not (nvcc := shutil.which(cudacxx) or shutil.which(cudacxx.split()[0])):
            raise SassdiffError(f"CUDACXX names {cudacxx}, which cannot be run. Correct it, or use --toolkit.")
        candidates.append(("CUDACXX", nvcc))
    candidates += [
        (name, os.environ[name] + "/bin/nvcc") for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)
    ]
    candidates.append(("PATH", shutil.which("nvcc")))
    return [(origin, Path(path) if path else None) for origin, path in candidates]
