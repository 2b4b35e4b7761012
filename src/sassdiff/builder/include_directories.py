"""Suggests the `-I` directories that sources need, for `init` and for error messages. It never affects a verdict."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

MAX_FILE_COUNT = 5000


def suggest_include_directories(root: Path, files: Iterable[str], sources: list[str]) -> list[str]:
    """Follow the #include lines of `sources` through `files`, and return the needed directories, most used first."""
    paths_by_name: dict[str, list[str]] = {}
    for path in files:
        paths_by_name.setdefault(os.path.basename(path), []).append(path)
    use_counts: Counter[str] = Counter()
    queue, visited = list(sources), set(sources)
    for path in queue:
        text = (root / path).read_text(errors="replace") if (root / path).is_file() else ""
        for name in re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', text, re.MULTILINE):
            header, directory = _find_header(name, path, paths_by_name.get(os.path.basename(name), []))
            if directory:
                use_counts[directory] += 1
            if header and header not in visited and len(queue) < MAX_FILE_COUNT:
                visited.add(header)
                queue.append(header)
    return [directory for directory, _ in use_counts.most_common()]


def _find_header(name: str, includer: str, candidates: list[str]) -> tuple[str | None, str | None]:
    """Return which of `candidates` the file `includer` includes as `name`, and the include directory that it needs."""
    sibling = os.path.normpath(os.path.join(os.path.dirname(includer), name))
    if sibling in candidates:
        return sibling, None
    matches = [path for path in candidates if f"/{path}".endswith(f"/{name}") and path != includer]
    # A name such as `math.h` or `tuple` refers to the system header, even if the repository has such a file.
    if not matches or ("/" not in name and ("." not in name or Path("/usr/include", name).exists())):
        return None, None
    header = min(matches, key=len)
    return header, os.path.normpath(header[: -len(name)])
