"""An export acts on raw observations as `model.predict` does on the output of Stable-Baselines3's wrappers."""

import runpy
import shutil
import sys
from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize, VecTransposeImage

import matchfit
from helpers import ROOT
from matchfit_train import export_sb3
from structured_tasks import Masked

NUM_ENVS = 3
VECTOR = spaces.Box(-3, 3, (4,))
OFFSET_VECTOR = spaces.Box(1000, 1010, (4,), np.float64)
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
CHANNELS_FIRST = spaces.Box(0, 255, (4, 36, 40), np.uint8)
DISCRETE_ACTIONS = spaces.Discrete(5)
BOX_ACTIONS = spaces.Box(np.float32([-0.2, 0]), np.float32([0.3, 700]))


def make_dict_space(position=VECTOR):
    return spaces.Dict(camera=IMAGE, position=position, room=spaces.Discrete(4), action=VECTOR)


class NoiseEnv(gymnasium.Env):
    """Returns random observations in episodes of random length. `raw` is the latest observation."""

    def __init__(self, observation_space, action_space, seed):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space
        self.sampling_space = deepcopy(observation_space)
        self.sampling_space.seed(seed)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.raw = self.sampling_space.sample()
        return self.raw, {}

    def step(self, action):
        self.raw = self.sampling_space.sample()
        return self.raw, self.np_random.random(), self.np_random.random() < 0.15, False, {}


def train_model(algorithm, observation_space, action_space, wrap=lambda env: env, policy=None, **options):
    """Return a model and its environment. The action layer is randomized so that actions depend on the inputs."""
    env = wrap(
        DummyVecEnv(
            [
                lambda env_index=env_index: NoiseEnv(observation_space, action_space, env_index)
                for env_index in range(NUM_ENVS)
            ]
        )
    )
    policy = policy or ("MultiInput" if isinstance(observation_space, spaces.Dict) else "Mlp")
    lstm = "Lstm" if algorithm is RecurrentPPO else ""
    sizes = {} if algorithm is A2C else {"batch_size": 12, "n_epochs": 1}
    if lstm:
        options["policy_kwargs"] = {"lstm_hidden_size": 8} | options.get("policy_kwargs", {})
    model = algorithm(f"{policy}{lstm}Policy", env, n_steps=4, seed=0, device="cpu", **sizes, **options).learn(12)
    with torch.no_grad():
        model.policy.action_net.weight.normal_(0, 0.5)
        model.policy.action_net.bias.zero_()
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    return model, env


def assert_same_actions(model, env, path):
    players = matchfit.load(str(path)).start(NUM_ENVS)
    obs = env.reset()
    lstm_state, done, action_history = None, np.ones(NUM_ENVS, bool), []
    for _ in range(25):
        raw = env.get_attr("raw")
        inputs = {}
        for spec in players.signature.inputs:
            rows = [value[spec.name.removesuffix("_obs")] if isinstance(value, dict) else value for value in raw]
            inputs[spec.name] = np.array(rows).astype(spec.dtype, casting="same_kind")
            assert spec.dtype in ("float32", np.array(rows).dtype)
        expected, lstm_state = model.predict(obs, lstm_state, done, deterministic=True)
        players.reset(done)
        action_history.append(players.step(inputs)["action"])
        np.testing.assert_allclose(action_history[-1], expected, atol=2e-4, rtol=1e-3)
        obs, _, done, _ = env.step(expected)
    assert len(np.unique(action_history)) > 1
    return players.signature


def stack_and_normalize(env):
    return VecNormalize(VecFrameStack(VecMonitor(env), 3), clip_obs=1.5)


def stack_images(env):
    return VecFrameStack(VecTransposeImage(env), 2)


SQUASHED = {"use_sde": True, "policy_kwargs": {"squash_output": True}}
UNSCALED = {"policy_kwargs": {"normalize_images": False}}
CASES = {
    "vector": (VECTOR, DISCRETE_ACTIONS, {}),
    "clipped": (VECTOR, BOX_ACTIONS, {}),
    "squashed": (VECTOR, BOX_ACTIONS, SQUASHED),
    "discrete": (spaces.Discrete(7), spaces.MultiDiscrete([3, 4]), {}),
    "bits": (spaces.MultiBinary(5), spaces.Box(-1, 1, (2, 2)), {}),
    "image": (IMAGE, BOX_ACTIONS, {"policy": "Cnn"}),
    "channels first": (CHANNELS_FIRST, BOX_ACTIONS, {"policy": "Cnn"}),
    "dict": (make_dict_space(), BOX_ACTIONS, {}),
    "normalized": (OFFSET_VECTOR, BOX_ACTIONS, {"wrap": VecNormalize}),
    "rewards normalized": (VECTOR, BOX_ACTIONS, {"wrap": lambda env: VecNormalize(env, norm_obs=False)}),
    "keys normalized": (
        make_dict_space(OFFSET_VECTOR),
        BOX_ACTIONS,
        {"wrap": lambda env: VecNormalize(env, norm_obs_keys=["position"])},
    ),
    "image normalized": (CHANNELS_FIRST, BOX_ACTIONS, {"wrap": VecNormalize, "policy": "Cnn", **UNSCALED}),
    "dict's image normalized": (spaces.Dict(camera=CHANNELS_FIRST, v=VECTOR), BOX_ACTIONS, {"wrap": VecNormalize}),
    "stacked": (VECTOR, BOX_ACTIONS, {"wrap": stack_and_normalize}),
    "stacked images": (IMAGE, BOX_ACTIONS, {"wrap": stack_images, "policy": "Cnn"}),
    "stacked dict": (spaces.Dict(camera=IMAGE, v=VECTOR), BOX_ACTIONS, {"wrap": lambda env: VecFrameStack(env, 2)}),
    "separate extractors": (
        VECTOR,
        BOX_ACTIONS,
        {"policy_kwargs": {"share_features_extractor": False, "net_arch": []}},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
@pytest.mark.parametrize("case", CASES)
def test_export_returns_the_actions_of_predict(tmp_path, algorithm, case):
    observation_space, action_space, options = CASES[case]
    model, env = train_model(algorithm, observation_space, action_space, **options)
    assert_same_actions(model, env, export_sb3(model, tmp_path / "agent.onnx"))


def test_a_loaded_model_needs_no_environment(tmp_path):
    model, env = train_model(RecurrentPPO, make_dict_space(), DISCRETE_ACTIONS, policy_kwargs={"n_lstm_layers": 2})
    model.save(tmp_path / "model")
    export_sb3(RecurrentPPO.load(tmp_path / "model"), str(tmp_path / "new/agent.onnx"))
    signature = assert_same_actions(model, env, tmp_path / "new/agent.onnx")
    inputs = {"action_obs float32 [B, 4]", "camera uint8 [B, 36, 40, 3]", "position float32 [B, 4]", "room int64 [B]"}
    assert set(map(str, signature.inputs)) == inputs
    assert list(map(str, signature.outputs)) == ["action int64 [B]", "logits float32 [B, 5]"]
    assert list(map(str, signature.state)) == ["h_in float32 [B, 2, 8]", "c_in float32 [B, 2, 8]"]


def test_multi_discrete_observations_and_multi_binary_actions(tmp_path):
    model, env = train_model(PPO, spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(3))
    assert_same_actions(model, env, export_sb3(model, tmp_path / "agent.onnx"))


def test_unwrapped_environment_determines_the_image_layout(tmp_path):
    model, env = train_model(A2C, CHANNELS_FIRST, BOX_ACTIONS, policy="Cnn")
    assert_same_actions(
        model, env, export_sb3(model, tmp_path / "agent.onnx", NoiseEnv(CHANNELS_FIRST, BOX_ACTIONS, 0))
    )
    with pytest.raises(matchfit.MatchfitError, match="wrappers that it was trained under"):
        export_sb3(model, tmp_path / "agent.onnx", NoiseEnv(IMAGE, BOX_ACTIONS, 0))


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_the_example_refuses_a_normalized_model_without_its_statistics(tmp_path, monkeypatch, algorithm):
    def run_example(*arguments):
        monkeypatch.setattr(sys, "argv", ["export_sb3.py", *arguments])
        runpy.run_path(ROOT / "docs/examples/export_sb3.py")

    monkeypatch.chdir(tmp_path)
    model, env = train_model(algorithm, OFFSET_VECTOR, BOX_ACTIONS, VecNormalize)
    model.save("model")
    env.save("statistics.pkl")
    with pytest.raises(matchfit.MatchfitError, match="VecNormalize"):
        run_example("model.zip", "agent.onnx")
    run_example("model.zip", "agent.onnx", "statistics.pkl")
    assert_same_actions(model, env, "agent.onnx")


class BranchingExtractor(FlattenExtractor):
    def forward(self, obs):
        return obs if obs[0, 0] > 0 else -obs


class DoublingWrapper(VecMonitor):
    def reset(self):
        return 2 * super().reset()


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: "model.zip", "loaded model"),
        (lambda: train_model(PPO, VECTOR, BOX_ACTIONS, DoublingWrapper)[0], "Doubling"),
        (
            lambda: train_model(
                PPO, VECTOR, BOX_ACTIONS, policy_kwargs={"features_extractor_class": BranchingExtractor}
            )[0],
            "unlike",
        ),
    ],
)
def test_model_whose_export_would_act_differently_is_rejected(tmp_path, make_model, message):
    with pytest.raises(matchfit.MatchfitError, match=message):
        export_sb3(make_model(), tmp_path / "agent.onnx")
    assert not list(tmp_path.iterdir())


def test_export_overwrites_only_a_previous_export(tmp_path):
    model, _ = train_model(PPO, VECTOR, DISCRETE_ACTIONS)
    export_sb3(model, export_sb3(model, tmp_path / "agent.onnx"))
    shutil.copytree(ROOT / "tests/data/run-format-1", tmp_path / "run")
    (tmp_path / "existing.onnx").write_text("user data")
    for path in (tmp_path / "existing.onnx", tmp_path / "run/best.onnx"):
        before = path.read_bytes()
        with pytest.raises(matchfit.MatchfitError, match="another name"):
            export_sb3(model, path)
        assert path.read_bytes() == before


def test_a_float_entry_with_the_bounds_of_a_normalized_image_stays_float(tmp_path):
    observation_space = spaces.Dict(grid=spaces.Box(-10, 10, (2, 3, 4), np.float32), camera=IMAGE)
    env = VecNormalize(DummyVecEnv([lambda: NoiseEnv(observation_space, DISCRETE_ACTIONS, 0)]))
    model = PPO("MultiInputPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8)
    inputs = matchfit.load(export_sb3(model, tmp_path / "agent.onnx")).signature.inputs
    assert {spec.name: spec.dtype for spec in inputs} == {"grid": "float32", "camera": "uint8"}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [SAC, TD3, TQC, DQN, QRDQN])
def test_off_policy_export_returns_the_actions_of_predict(tmp_path, algorithm):
    action_space = DISCRETE_ACTIONS if algorithm in (DQN, QRDQN) else BOX_ACTIONS
    env = VecNormalize(DummyVecEnv([lambda: NoiseEnv(OFFSET_VECTOR, action_space, 0)] * NUM_ENVS))
    model = algorithm("MlpPolicy", env, buffer_size=100, seed=0, policy_kwargs={"net_arch": [16]}).learn(30)
    env.training = False
    assert_same_actions(model, env, export_sb3(model, tmp_path / "agent.onnx"))


@pytest.mark.parametrize(("form", "actions"), [("method", "multi_discrete"), ("observation", "multi_discrete")])
def test_maskable_export_obeys_the_mask(tmp_path, form, actions):
    env = Masked(form, actions)
    model = MaskablePPO("MlpPolicy" if form == "method" else "MultiInputPolicy", env, seed=0)
    players = matchfit.load(export_sb3(model, tmp_path / "agent.onnx")).start()
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        action = players.predict(obs, env.mask)
        assert action.tolist() == model.predict(obs, action_masks=env.mask, deterministic=True)[0].tolist()
        env.step(action)
