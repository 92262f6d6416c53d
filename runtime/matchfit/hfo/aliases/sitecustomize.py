"""Resolve `hfo` and `hfo_py` to the aliases in this directory, even if upstream's package is earlier on sys.path."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_DIRECTORY = str(Path(__file__).parent)


class AliasFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return PathFinder.find_spec(name, [_DIRECTORY]) if name in ("hfo", "hfo_py") else None


sys.meta_path.insert(0, AliasFinder())

# This module shadows the installation's own sitecustomize, so run that too.
_spec = PathFinder.find_spec("sitecustomize", sys.path[sys.path.index(_DIRECTORY) + 1 :])
if _spec and _spec.loader:
    _spec.loader.exec_module(module_from_spec(_spec))
