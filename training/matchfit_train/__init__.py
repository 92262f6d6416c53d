"""Training for matchfit: networks, learners, run directories, export, sweeps and reports."""

import gc
from importlib import import_module
from typing import Any

# Each public function is imported from its module on first use, because torch takes seconds to load.
_MODULES = {
    "train": "matchfit_train.api",
    "export_sb3": "matchfit_train.export.sb3",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'matchfit_train' has no attribute {name!r}")
    was_gc_enabled = gc.isenabled()
    gc.disable()  # Importing torch creates no garbage, and collections would take an eighth of the import's time.
    try:
        return getattr(import_module(_MODULES[name]), name)
    finally:
        if was_gc_enabled:
            gc.enable()
