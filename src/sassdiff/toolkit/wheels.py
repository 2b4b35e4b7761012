"""Installs a version of NVIDIA's toolkit wheels into the cache."""

import fcntl
import re
import sys
from contextlib import suppress
from pathlib import Path

from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.runtime.cache import compute_key, get_stat_signature
from sassdiff.runtime.files import remove_path
from sassdiff.runtime.processes import run_command
from sassdiff.runtime.session import Progress, Session
from sassdiff.toolkit.components import Component

# Unless each extra is named, pip can resolve to a mix of versions that cannot compile.
_COMPILER_EXTRAS = {"12": "nvcc,cccl,cudart,nvrtc", "13": "nvcc,cccl,crt,nvvm,cudart,nvrtc"}


def format_conda_hint(version: str) -> str:
    return (
        f"Install it with `micromamba create -p DIR -c conda-forge cuda-version={version} cuda-nvcc-impl "
        "cuda-nvrtc cuda-nvdisasm`, or with NVIDIA's installer, then pass that directory as the toolkit."
    )


def install_wheels(version: str, session: Session) -> Path:
    """Install the compiler wheels of CUDA `version` if necessary, and return the toolkit's root directory."""
    directory = session.cache.root / "toolkits" / version
    extras = _COMPILER_EXTRAS.get(version.partition(".")[0], _COMPILER_EXTRAS["13"])
    try:
        _install_requirement(directory, f"NVIDIA's CUDA {version} wheels", format_requirement(version, extras), session)
    except BuildError as error:
        raise SassdiffError(f"Cannot install CUDA {version}. {error}\n{format_conda_hint(version)}") from error
    return directory / "nvidia" if version.startswith("12") else directory / "nvidia" / f"cu{version.partition('.')[0]}"


def install_component(version: str, component: Component, session: Session) -> None:
    directory = session.cache.root / "toolkits" / f"{version}-{component.extra}"
    _install_requirement(
        directory, f"{component.display_name} of CUDA {version}", format_requirement(version, component.extra), session
    )


def list_installed_components(version: str, session: Session) -> list[Path]:
    """Return the root directory of each installed component of CUDA `version`."""
    return sorted((session.cache.root / "toolkits").glob(f"{version}-*/nvidia/cu[0-9][0-9]"))


def format_requirement(version: str, extras: str) -> str:
    return f"cuda-toolkit[{extras}]=={version}.*"


def _install_requirement(directory: Path, display_name: str, requirement: str, session: Session) -> None:
    """Install `requirement` into `directory` with an atomic rename, so an interrupted installation is never used."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (directory.parent / f"{directory.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_installation_complete(directory):
            return
        session.progress.note(f"Installing {display_name} into {directory}")
        staging_directory = directory.with_name(f"partial-{directory.name}")
        remove_path(staging_directory)
        remove_path(directory)
        pip = [sys.executable, "-I", "-u", "-m", "pip", "install", "--no-warn-conflicts", "--only-binary=:all:"]
        command = [
            *pip,
            "--progress-bar=raw",
            "--retries=1",
            "--no-compile",
            "--target",
            str(staging_directory),
            requirement,
        ]
        run_command(
            command,
            timeout=session.options.timeout,
            description="pip",
            on_line=_DownloadReporter(session.progress).handle_line,
        )
        (staging_directory / "size").write_text(size := _compute_installed_size(staging_directory))
        staging_directory.rename(directory)
        session.progress.note(f"Installed {display_name} ({int(size) / 1e6:,.0f} MB).")


class _DownloadReporter:
    """Reports the size of each large wheel in pip's output, and its download progress in steps of 25%."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._reported_quarters = 0

    def handle_line(self, line: str) -> None:
        if wheel_match := re.search(r"(?:Downloading|Using cached) (?:\S*/)?(\w+)-\S+\.whl \((.* [MG]B)\)", line):
            self._reported_quarters = 0
            self._progress.note(f"  {wheel_match[1]}: {wheel_match[2]}")
        elif progress_match := re.match(r"Progress (\d+) of ([1-9]\d{7,})", line):
            downloaded_bytes, total_bytes = map(int, progress_match.groups())
            if 4 * downloaded_bytes // total_bytes > self._reported_quarters:
                self._reported_quarters = 4 * downloaded_bytes // total_bytes
                self._progress.note(f"  {downloaded_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB")


def _is_installation_complete(directory: Path) -> bool:
    return (directory / "size").is_file() and (directory / "size").read_bytes() == _compute_installed_size(
        directory
    ).encode()


def _compute_installed_size(directory: Path) -> str:
    return str(sum(path.stat().st_size for path in (directory / "nvidia").rglob("*") if path.is_file()))


def create_installer_layout(root: Path, component_roots: list[Path], session: Session) -> Path:
    """Return a directory of symlinks that presents `root` and `component_roots` in the layout of NVIDIA's installer.

    The wheels lack the unversioned library names that linkers and nvlink look for.
    """
    key = compute_key(str(root), get_stat_signature(root / "lib"), list(map(str, component_roots)))[:12]
    directory = session.cache.root / "toolkits" / f"links-{key}"
    return session.memoize(directory, lambda: _create_symlinks(directory, root, component_roots))


def _create_symlinks(directory: Path, root: Path, component_roots: list[Path]) -> Path:
    symlinks = {f"bin/{path.name}": path for path in (root / "bin").iterdir()}
    symlinks |= {name: root / name for name in ("nvvm/bin", "nvvm/libdevice")}
    headers = {f"include/{path.name}": path for prefix in (*component_roots, root) for path in prefix.glob("include/*")}
    symlinks |= headers if component_roots else {"include": root / "include"}
    for library in (path for prefix in (*component_roots, root) for path in prefix.glob("lib/*")):
        names = {library.name, re.sub(r"\.so\..*", ".so", library.name)}
        symlinks |= {
            f"{subdirectory}/{name}": library for subdirectory in ("lib", "lib64", "nvvm/lib64") for name in names
        }
    for name, target in symlinks.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (directory / name).symlink_to(target)
    return directory
