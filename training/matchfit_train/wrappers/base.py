"""The interface of a wrapper."""

from typing import Any, ClassVar

from matchfit_train.buffers.rollout import Rollout
from matchfit_train.config.settings import NoSettings, SettingValues, read_settings
from matchfit_train.envs import EnvStep, TensorEnv
from matchfit_train.schedules import Progress
from matchfit_train.spaces import Spaces
from matchfit_train.tensors import TensorDict


class Wrapper:
    """A set of hooks that the collector calls. Each does nothing by default."""

    Settings: ClassVar[type] = NoSettings

    def __init__(self, env: TensorEnv, spaces: Spaces, settings: SettingValues) -> None:
        self.env = env
        self.settings: Any = read_settings(self.Settings, settings)

    @staticmethod
    def supports_spaces(spaces: Spaces) -> bool:
        return True

    def start_episodes(self, observation: TensorDict) -> TensorDict:
        """Handle a reset of every environment, and return the observation that the policy should receive."""
        return observation

    def set_progress(self, progress: Progress) -> None:
        """Update any schedule before a rollout."""

    def transform_step(self, step: EnvStep, action: TensorDict) -> EnvStep:
        """Change a step inside the collector's loop. It must update its state in place and not branch on tensors."""
        return step

    def transform_rollout(self, rollout: Rollout, progress: Progress) -> Rollout:
        """Change a finished rollout. This is faster than `transform_step` for changes that the policy does not see."""
        return rollout

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`, which is empty if the checkpoint predates this wrapper."""
