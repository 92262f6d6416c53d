"""Domain randomization: how training matches differ from evaluation matches, and new layouts for maps."""

from dataclasses import dataclass
from typing import Literal

from matchfit_train.config.settings import SettingValues, read_settings, setting
from matchfit_train.schedules import Progress
from matchfit_train.wrappers.base import Wrapper


@dataclass(frozen=True)
class RandomizationSettings:
    varied_opponents: bool = setting(
        False, "Randomize the scripted opponents' behavior in each trial, and handicap them while they win"
    )
    varied_starts: bool = setting(False, "Start half of the trials in mid-attack, anywhere in the half field")
    mixed_senses: bool = setting(False, "Play every second match without full state")
    mixed_line_ups: bool = setting(False, "Train on many line-ups at once, which needs env.features=padded")
    shaping: Literal["own", "team", "2015"] = setting(
        "own", "Reward the player's own progress, the team's progress, or use the paper's reward"
    )


@dataclass(frozen=True)
class OpponentSettings:
    scripted_fraction: float = setting(
        0.5,
        "With --against, the fraction of episodes against scripted players, or random ones in a PettingZoo game",
        key="scripted_share",
        maximum=1,
    )


class LayoutRefresh(Wrapper):
    """Before each rollout, lets an environment that samples its layouts from a pool replace them."""

    def set_progress(self, progress: Progress) -> None:
        self.env.refresh_layouts()


def get_randomized_env_settings(settings: SettingValues) -> dict[str, str]:
    """Return the HFO environment's settings that implement the run's `RandomizationSettings`."""
    randomization = read_settings(RandomizationSettings, settings)
    return {
        "opponents": "graded" if randomization.varied_opponents else "base",
        "starts": "varied" if randomization.varied_starts else "base",
        "senses": "mixed" if randomization.mixed_senses else "full",
        "shaping": randomization.shaping,
    }
