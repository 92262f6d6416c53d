"""Load, evaluate and serve reinforcement learning agents, including recurrent ones."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from matchfit.errors import MatchfitError

if TYPE_CHECKING:
    from matchfit.policy.loader import load
    from matchfit.scoring import evaluate

__version__ = "0.2.0"
__all__ = ["MatchfitError", "__version__", "evaluate", "load"]

# Imported on first use, so that `import matchfit` is fast.
_LAZY_IMPORTS = {"load": "matchfit.policy.loader", "evaluate": "matchfit.scoring"}

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # This must be set before ONNX Runtime is imported.


def __getattr__(name: str) -> Any:
    if name in _LAZY_IMPORTS:
        return getattr(importlib.import_module(_LAZY_IMPORTS[name]), name)
    raise AttributeError(f"module 'matchfit' has no attribute {name!r}")
