"""A MiniGrid mission as an input: its UTF-8 bytes, padded with zeros."""

from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np

from matchfit.envs.spaces.observations import InputSpec
from matchfit.envs.vector.base import VectorStep
from matchfit.envs.vector.native import NativeVectorEnv
from matchfit.policy.prediction import encode_text
from matchfit.policy.signature import Tensors, select_rows

MISSION = InputSpec("mission", "text", "uint8", (256,), ("mission",))


@lru_cache(maxsize=4096)
def encode_mission(text: str) -> np.ndarray:
    return encode_text(text, *MISSION.shape)


class MissionBytes(gymnasium.ObservationWrapper):
    def observation(self, observation: Any) -> Any:
        return observation | {"mission": encode_mission(observation["mission"])}


class MissionVectorEnv(NativeVectorEnv):
    """Adds the missions to the observations of the batched engine, which provides them as an attribute."""

    _cached_texts: list[str] | None = None
    _cached_bytes: np.ndarray

    def _convert_batch(self, batch: Any) -> Tensors:
        return super()._convert_batch(batch) | {MISSION.name: self._encode_missions().copy()}

    def _step_all(self, outputs: Tensors) -> VectorStep:
        previous_missions = {MISSION.name: self._encode_missions()}
        step = super()._step_all(outputs)
        return step._replace(final_obs=step.final_obs | select_rows(previous_missions, step.truncated))

    def _encode_missions(self) -> np.ndarray:
        if self.env.missions is not self._cached_texts:
            self._cached_texts = self.env.missions
            self._cached_bytes = np.array([encode_mission(text) for text in self.env.missions])
        return self._cached_bytes
