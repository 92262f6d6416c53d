"""The server's trial statistics, in the format of upstream's launcher, which users' scripts parse."""

import math
from collections import Counter

from matchfit.hfo.game import world as w


class Score:
    def __init__(self) -> None:
        self.outcomes: Counter[int] = Counter()
        self.trials = 0
        self._last_end = -1
        self._frames = 0
        self._goal_frames = 0

    def add_trial(self, outcome: int, time: int, status: str) -> str:
        """Count a trial that ended with the referee's `status`, and return its line of output."""
        frames = time - self._last_end
        self._last_end = time
        self._frames += frames
        if outcome == w.GOAL:
            self._goal_frames += frames
        self.outcomes[outcome] += 1
        self.trials += 1
        return f"EndOfTrial: {self.outcomes[w.GOAL]} / {self.trials} {time} {status}"

    def get_summary(self) -> str:
        goals = self.outcomes[w.GOAL]
        rows = {
            "Trials": self.trials,
            "Goals": goals,
            "Defense Captured": self.outcomes[w.CAPTURED],
            "Balls Out of Bounds": self.outcomes[w.OUT_OF_BOUNDS],
            "Out of Time": self.outcomes[w.OUT_OF_TIME],
        }
        return (
            f"TotalFrames = {self._frames}, AvgFramesPerTrial = {self._frames / (self.trials or math.nan):.1f}, "
            f"AvgFramesPerGoal = {self._goal_frames / (goals or math.nan):.1f}\n"
        ) + "\n".join(f"{name:19}: {count}" for name, count in rows.items())
