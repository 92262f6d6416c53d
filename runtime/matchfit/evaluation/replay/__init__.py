"""Recording episodes, as a web page or an animation."""

from matchfit.evaluation.replay.recorder import Recorder

__all__ = ["Recorder"]
