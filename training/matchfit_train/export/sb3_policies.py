"""One step of a Stable-Baselines3 policy, as a torch module that can be traced."""

from dataclasses import replace
from typing import Any

import torch
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import Tensor, nn

from matchfit.envs.spaces.actions import read_actions
from matchfit.envs.spaces.observations import OUTPUT_NAMES
from matchfit.policy.action_mask import ACTION_MASK
from matchfit_train.export.files import describe_spaces
from matchfit_train.export.sb3_wrappers import FrameStack, InputPipeline
from matchfit_train.tensors import TensorDict

LSTM_STATE = ("h", "c")  # Each is [layers, B, size], as in torch.


class PolicyStep(nn.Module):
    """`forward` maps the inputs, followed by the state, to the outputs, followed by the next state."""

    def __init__(self, policy: Any, pipelines: list[InputPipeline]) -> None:
        super().__init__()
        self.policy = policy
        self.pipelines = nn.ModuleList(pipelines)
        self.lstm = getattr(policy, "lstm_actor", None)
        is_masked = hasattr(getattr(policy, "action_dist", None), "apply_masking")
        self.actions = replace(read_actions(policy.action_space), is_masked=is_masked)
        stacks = [stage for pipeline in pipelines for stage in pipeline.stages if isinstance(stage, FrameStack)]
        self.state_names = {stack: f"frames{index}" for index, stack in enumerate(stacks)}
        reserved = [*OUTPUT_NAMES, *(f"{name}_{end}" for name in self.make_initial_state(1) for end in ("in", "out"))]
        self.pipelines_by_name = {
            f"{pipeline.key}_obs" if pipeline.key in reserved else pipeline.key or "obs": pipeline
            for pipeline in pipelines
        }
        self.input_names = list(dict.fromkeys([*self.pipelines_by_name, *[ACTION_MASK] * is_masked]))
        # SAC's and TQC's actors have a squashed Gaussian, unless they use state-dependent exploration.
        self._is_squashed = isinstance(
            getattr(getattr(policy, "actor", None), "action_dist", None), DiagGaussianDistribution
        )

    def describe(self) -> dict[str, Any]:
        """Return the metadata about the inputs and outputs."""
        paths = {name: [] if part.key is None else [part.key] for name, part in self.pipelines_by_name.items()}
        bounds = {"squashed_bounds": [self.actions.low, self.actions.high]} if self._is_squashed else {}
        return describe_spaces(paths, self.actions) | bounds

    def make_initial_state(self, batch_size: int) -> TensorDict:
        shapes = {name: (batch_size, *stack.state_shape) for stack, name in self.state_names.items()}
        if self.lstm:
            shapes |= dict.fromkeys(LSTM_STATE, (self.lstm.num_layers, batch_size, self.lstm.hidden_size))
        return {name: torch.zeros(shape) for name, shape in shapes.items()}

    def preprocess(self, inputs: TensorDict, state: TensorDict) -> tuple[Any, TensorDict]:
        """Return the observation that `predict` would receive, and the state with its frame stacks advanced."""
        obs, state = {}, dict(state)
        for name, pipeline in self.pipelines_by_name.items():
            values = inputs[name].reshape(-1, *pipeline.shape).float() if name == ACTION_MASK else inputs[name]
            for stage in pipeline.stages:
                if isinstance(stage, FrameStack):
                    values, state[self.state_names[stage]] = stage(values.float(), state[self.state_names[stage]])
                else:
                    values = stage(values)
            obs[pipeline.key] = values
        return obs.get(None, obs), state

    def run(self, inputs: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]:
        obs, state = self.preprocess(inputs, state)
        if self.lstm:
            episode_starts = torch.zeros_like(state["h"][0, :, 0])  # A new episode is marked by a state of zeros.
            distribution, lstm_state = self.policy.get_distribution(obs, (state["h"], state["c"]), episode_starts)
            return self._describe_distribution(distribution), state | dict(zip(LSTM_STATE, lstm_state, strict=True))
        if hasattr(self.policy, "get_distribution"):
            mask = [inputs[ACTION_MASK]] if self.actions.is_masked else []
            return self._describe_distribution(self.policy.get_distribution(obs, *mask)), state
        if self._is_squashed:
            mean, log_std, _ = self.policy.actor.get_action_dist_params(obs)
            return {"action": self._to_env(mean.tanh()), "action_mean": mean, "action_std": log_std.exp()}, state
        return {"action": self._to_env(self.policy(obs, deterministic=True))}, state

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.input_names, tensors, strict=False))
        outputs, state = self.run(inputs, dict(zip(self.make_initial_state(1), tensors[len(inputs) :], strict=True)))
        return *outputs.values(), *state.values()

    def _describe_distribution(self, distribution: Any) -> TensorDict:
        outputs = {"action": self._to_env(distribution.mode())}
        if self.actions.type == "discrete":
            outputs["logits"] = distribution.distribution.logits
        elif isinstance(distribution, DiagGaussianDistribution) and not self.policy.squash_output:
            outputs |= {"action_mean": distribution.distribution.loc, "action_std": distribution.distribution.scale}
        return outputs

    def _to_env(self, action: Tensor) -> Tensor:
        action = action.reshape(-1, *self.actions.shape)
        if self.actions.type != "continuous":
            return action.long()
        space = self.policy.action_space
        low, high = (torch.tensor(bound, dtype=action.dtype) for bound in (space.low, space.high))
        if self.policy.squash_output:
            action = low + 0.5 * (action + 1) * (high - low)
        return action.maximum(low).minimum(high)
