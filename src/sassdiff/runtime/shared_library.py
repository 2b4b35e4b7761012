"""Compiles the small C libraries that must be loaded into another program."""

from pathlib import Path

from sassdiff.runtime.processes import run_command
from sassdiff.runtime.session import Session


def build_shared_library(source: Path, name: str, session: Session) -> Path:
    """Compile `source` into the shared library `name`, and return its path.

    Each session compiles it again, because nothing in the cache is executed.
    """

    def compile_library() -> Path:
        library = session.scratch_directory / name
        run_command(
            ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", source, "-o", library], cwd=session.scratch_directory
        )
        return library

    return session.memoize(("library", name), compile_library)
