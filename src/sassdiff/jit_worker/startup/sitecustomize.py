"""Records the launches of a script's child processes, which import this module from PYTHONPATH at startup."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

package = sys.modules["_sassdiff_workers"] = ModuleType("_sassdiff_workers")
package.__path__ = [str(Path(__file__).parents[1])]
importlib.import_module("_sassdiff_workers.script").prepare_child_process()
