"""Reads the targets of a configured project from CMake's file API."""

import json
import os
from pathlib import Path
from typing import Any

from sassdiff.builder.kinds.cmake.configure import read_file_api_replies


class CodeModel:
    def __init__(self, build_directory: Path) -> None:
        self.build_directory = build_directory
        (reply,) = read_file_api_replies(build_directory, "codemodel")
        self._source_directory = Path(reply["paths"]["source"])
        entries = reply["configurations"][0]["targets"]
        self._names_by_id = {entry["id"]: entry["name"] for entry in entries}
        self.targets: dict[str, dict[str, Any]] = {
            entry["name"]: json.loads((build_directory / ".cmake/api/v1/reply" / entry["jsonFile"]).read_bytes())
            for entry in entries
        }

    def get_sources(self, target: str) -> list[str]:
        return [
            os.path.normpath(self._source_directory / source["path"])
            for source in self.targets[target].get("sources", [])
        ]

    def get_cuda_sources(self, target: str) -> list[str]:
        groups = (group for group in self.targets[target].get("compileGroups", []) if group["language"] == "CUDA")
        sources = self.get_sources(target)
        return [sources[index] for index in sorted(index for group in groups for index in group["sourceIndexes"])]

    def get_dependencies(self, target: str) -> list[str]:
        """Return the names of the targets that are built before `target`."""
        identifiers = (entry["id"] for entry in self.targets[target].get("dependencies", []))
        return [self._names_by_id[identifier] for identifier in identifiers if identifier in self._names_by_id]
