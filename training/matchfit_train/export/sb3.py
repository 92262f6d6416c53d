"""Export of a Stable-Baselines3 model as an agent that contains its preprocessing and its recurrent state."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from matchfit.errors import MatchfitError
from matchfit.policy.action_mask import ACTION_MASK
from matchfit.policy.local import OnnxPolicy
from matchfit.policy.signature import Tensors, select_rows
from matchfit_train.export.files import trace_module, write_agent
from matchfit_train.export.sb3_policies import LSTM_STATE, PolicyStep
from matchfit_train.export.sb3_wrappers import make_input_pipelines
from matchfit_train.tensors import to_tensors


def export_sb3(model: Any, path: str | os.PathLike[str], env: Any = None) -> Path:
    """Write a model as an ONNX file whose `action` is that of `predict(deterministic=True)`, and return its path.

    The file takes observations as the environment returns them. It contains `VecNormalize`, `VecFrameStack` and the
    transposition of images. A MaskablePPO model also takes the input `action_mask`.

    Args:
        model: A PPO, A2C, SAC, TD3, DDPG, DQN, RecurrentPPO, MaskablePPO, TQC or QRDQN model.
        path: The .onnx file to write.
        env: The vector environment with the wrappers of training. The default is the model's own.
    """
    if not isinstance(policy := getattr(model, "policy", None), BasePolicy):
        raise MatchfitError(f"cannot export a {type(model).__name__}; give a loaded model, such as PPO, SAC or DQN")
    was_training, device = policy.training, policy.device
    step = PolicyStep(policy, make_input_pipelines(model, model.get_env() if env is None else env))
    try:
        metadata = {"algorithm": f"sb3-{type(model).__name__}", "steps": model.num_timesteps} | step.describe()
        content = _trace_step(step.cpu().eval(), metadata).SerializeToString()
        _verify_actions(model, step, OnnxPolicy(content, "the export"))
    finally:
        policy.to(device).train(was_training)
    path = Path(path).expanduser()
    write_agent(path, content)
    return path


@torch.no_grad()
def _trace_step(step: PolicyStep, metadata: dict[str, Any]) -> onnx.ModelProto:
    inputs, state = to_tensors(_make_example(step, 2, np.random.default_rng(0))), step.make_initial_state(2)
    output_names = [*step.run(inputs, state)[0], *(f"{name}_out" for name in state)]
    batch_axes = {f"{name}_{suffix}": 1 for name in LSTM_STATE for suffix in ("in", "out") if name in state}
    inputs |= {f"{name}_in": tensor for name, tensor in state.items()}
    return trace_module(step, inputs, output_names, metadata, batch_axes)


def _make_example(step: PolicyStep, batch_size: int, rng: np.random.Generator) -> Tensors:
    """Return random inputs. Numbers are small, because bounds may be infinite and bytes may be indices."""
    example = {}
    for name, pipeline in step.pipelines_by_name.items():
        space, shape = pipeline.space, (batch_size, *pipeline.shape)
        if isinstance(space, spaces.Box):
            center = np.zeros(pipeline.shape).clip(space.low, space.high)
            values = (center + rng.uniform(0 if pipeline.dtype.kind == "u" else -3, 3, shape)).clip(
                space.low, space.high
            )
        else:
            sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n
            values = rng.integers(2 if isinstance(space, spaces.MultiBinary) else sizes, size=shape)
        example[name] = values.astype(pipeline.dtype)
    return example | ({ACTION_MASK: step.actions.sample_mask(rng, batch_size)} if step.actions.is_masked else {})


@torch.no_grad()
def _verify_actions(model: Any, step: PolicyStep, agent: OnnxPolicy) -> None:
    """Compare the file with `predict` on one row at a time. A trace follows only one path through a policy's code."""
    rng, batch_size = np.random.default_rng(1), 8
    used_names = {spec.name for spec in agent.signature.inputs}  # An input that the policy ignores is not exported.
    players = agent.start(batch_size)
    frames = [step.make_initial_state(1) for _ in range(batch_size)]
    lstm_states = [None] * batch_size
    matches = []
    for _ in range(5):
        example = _make_example(step, batch_size, rng)
        actions = players.step({name: example[name] for name in used_names})["action"]
        for row, action in enumerate(actions):
            inputs = select_rows(example, np.array([row]))
            obs, frames[row] = step.preprocess(to_tensors(inputs), frames[row])
            obs = {key: part.numpy() for key, part in obs.items()} if isinstance(obs, dict) else obs.numpy()
            mask = {"action_masks": inputs[ACTION_MASK]} if step.actions.is_masked else {}
            expected, lstm_states[row] = model.predict(obs, state=lstm_states[row], deterministic=True, **mask)
            matches.append(bool((np.abs(action - expected[0]) <= 1e-3 * (1 + np.abs(expected).max())).all()))
    if matches.count(False) > 1:  # A near tie may resolve either way.
        raise MatchfitError(
            f"the export acts unlike predict on {matches.count(False)} of {len(matches)} observations; "
            "a custom policy must act through get_distribution, and must not branch on its input's values"
        )
