"""The observation preprocessing of Stable-Baselines3's vector wrappers, as torch modules that can be exported."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import vec_env
from stable_baselines3.common.preprocessing import is_image_space
from torch import Tensor, nn

from matchfit.errors import MatchfitError

Key = str | None  # The key in a Dict observation, or None for any other space.
_TRANSFORMING_WRAPPERS = (vec_env.VecNormalize, vec_env.VecFrameStack, vec_env.VecTransposeImage)
_PASS_THROUGH_WRAPPERS = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


class Normalize(nn.Module):
    """VecNormalize, which computes in float64."""

    mean: Tensor
    std: Tensor

    def __init__(self, wrapper: vec_env.VecNormalize, key: Key) -> None:
        super().__init__()
        moments: Any = wrapper.obs_rms
        if key is not None:
            moments = moments[key]
        self.register_buffer("mean", torch.tensor(moments.mean))
        self.register_buffer("std", torch.tensor(np.sqrt(moments.var + wrapper.epsilon)))
        self.clip = float(wrapper.clip_obs)

    def forward(self, obs: Tensor) -> Tensor:
        return ((obs.double() - self.mean) / self.std).float().clamp(-self.clip, self.clip)


class ChannelsFirst(nn.Module):
    """VecTransposeImage."""

    def forward(self, obs: Tensor) -> Tensor:
        return obs.permute(0, 3, 1, 2)


class FrameStack(nn.Module):
    """VecFrameStack. The previous frames are state, which is zero at the start of an episode."""

    def __init__(self, frame: tuple[int, ...], stack: tuple[int, ...]) -> None:
        super().__init__()
        self.axis = 1 if frame[0] != stack[0] else len(frame)  # Counting the batch axis.
        self.width = frame[self.axis - 1]
        self.state_shape = tuple(total - size or total for size, total in zip(frame, stack, strict=True))

    def forward(self, obs: Tensor, previous_frames: Tensor) -> tuple[Tensor, Tensor]:
        stack = torch.cat([previous_frames, obs], self.axis)
        return stack, stack.narrow(self.axis, self.width, self.state_shape[self.axis - 1])


class InputPipeline(nn.Module):
    """One tensor of an observation: its space in the environment, and the stages between there and the policy."""

    def __init__(self, key: Key, space: Any) -> None:
        super().__init__()
        self.key = key
        self.space = space
        self.shape: tuple[int, ...] = space.shape
        self.dtype = np.dtype(np.float32 if space.dtype.kind == "f" else space.dtype)
        self.stages = nn.ModuleList()


def make_input_pipelines(model: Any, env: Any) -> list[InputPipeline]:
    """Return one pipeline per tensor. `env` has the vector wrappers of training, or is a plain environment or None."""
    wrappers, source = _unwrap_env(env)
    policy_spaces = _split_space(model.policy.observation_space)
    if source is None:
        env_spaces = {key: _guess_env_space(space) for key, space in policy_spaces.items()}
    else:
        env_spaces = _split_space(source.observation_space)
    if set(env_spaces) != set(policy_spaces):
        raise _make_mismatch_error(model, source)
    pipelines = [_make_pipeline(key, env_spaces[key], policy_spaces[key], wrappers) for key in policy_spaces]
    if any(pipeline is None for pipeline in pipelines):
        raise _make_mismatch_error(model, source)
    if not any(isinstance(wrapper, vec_env.VecNormalize) for wrapper in wrappers) and _was_normalized(model):
        raise MatchfitError(
            "this model was trained under VecNormalize, whose statistics are not in its file; "
            "pass env=VecNormalize.load(path, venv), with the file that VecNormalize.save wrote"
        )
    return [pipeline for pipeline in pipelines if pipeline is not None]


def _make_pipeline(key: Key, env_space: Any, policy_space: Any, wrappers: list[Any]) -> InputPipeline | None:
    """Return None if the wrappers do not map `env_space` to `policy_space`."""
    pipeline = InputPipeline(key, env_space)
    shape = pipeline.shape
    for wrapper in wrappers:
        next_shape = _split_space(wrapper.observation_space)[key].shape
        if isinstance(wrapper, vec_env.VecNormalize):
            if wrapper.norm_obs and (key is None or key in (wrapper.norm_obs_keys or ())):
                pipeline.stages.append(Normalize(wrapper, key))
                if key is not None and _has_received_bytes(wrapper, key):
                    pipeline.dtype = np.dtype(np.uint8)
        elif isinstance(wrapper, vec_env.VecFrameStack) and next_shape != shape:
            pipeline.stages.append(FrameStack(shape, next_shape))
        elif isinstance(wrapper, vec_env.VecTransposeImage) and next_shape != shape:
            pipeline.stages.append(ChannelsFirst())
        shape = next_shape
    if is_image_space(policy_space) and shape != policy_space.shape and len(shape) == 3:  # `predict` transposes too.
        pipeline.stages.append(ChannelsFirst())
        shape = (shape[2], *shape[:2])
    return pipeline if shape == policy_space.shape else None


def _has_received_bytes(wrapper: vec_env.VecNormalize, key: str) -> bool:
    """VecNormalize overwrites the space of a Dict's image with a float one, so its last raw observation decides."""
    raw_obs = getattr(wrapper, "old_obs", None)
    return isinstance(raw_obs, dict) and raw_obs[key].dtype == np.uint8


def _unwrap_env(env: Any) -> tuple[list[Any], Any]:
    """Return the vector wrappers, innermost first, and the environment that they wrap."""
    wrappers: list[Any] = []
    while isinstance(env, vec_env.VecEnvWrapper):
        if type(env) not in _TRANSFORMING_WRAPPERS + _PASS_THROUGH_WRAPPERS:
            raise MatchfitError(
                f"cannot export the wrapper {type(env).__name__}; if it does not change observations, "
                "pass an env without it, and otherwise make it a Gymnasium wrapper"
            )
        wrappers.insert(0, env)
        if env.venv is None:  # An unpickled VecNormalize has none.
            break
        env = env.venv
    return wrappers, env


def _split_space(space: spaces.Space) -> dict[Key, Any]:
    return dict(space.items()) if isinstance(space, spaces.Dict) else {None: space}


def _guess_env_space(space: Any) -> spaces.Space:
    """A saved model does not say whether its images were transposed. Most environments give channels last."""
    if not is_image_space(space):
        return space
    channels_last = spaces.Box(0, 255, (*space.shape[1:], space.shape[0]), np.uint8)
    return space if np.argmin(channels_last.shape) == 0 else channels_last


def _was_normalized(model: Any) -> bool:
    """The last raw observation is the only trace that VecNormalize leaves in a model's file."""
    boxes = [space for space in _split_space(model.observation_space).values() if isinstance(space, spaces.Box)]
    return getattr(model, "_last_original_obs", None) is not None and not all(map(is_image_space, boxes))


def _make_mismatch_error(model: Any, source: Any) -> MatchfitError:
    return MatchfitError(
        f"the model takes {model.observation_space} and env gives {source.observation_space}; "
        "pass an env with the wrappers that it was trained under"
    )
