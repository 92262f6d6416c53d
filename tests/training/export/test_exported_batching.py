"""Every exported network passes the proof of row independence, unless it is dynamically quantized."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import matchfit
from learning import make_network
from matchfit_train import export_sb3
from matchfit_train.export.agent import ExportedAgent
from toy_tasks import OBSERVATIONS, ActionSpaceEnv, ObservationSpaceEnv

FOUR_ROOMS, GOALIE_ENV = "matchfit/FourRooms-v1", "matchfit/HFO-Keeper-v0"
CASES = {
    **{
        f"observes {space_name}": ("ppo", partial(ObservationSpaceEnv, space_name), "default")
        for space_name in OBSERVATIONS
    },
    "multi-discrete": ("ppo", partial(ActionSpaceEnv, "multi", 1), "default"),
    "continuous, recurrent": ("arppo", partial(ActionSpaceEnv, "box", 1), "default"),
    "parameterized": ("hppo", partial(ActionSpaceEnv, "nested", 1), "default"),
    "odometry": ("arppo", FOUR_ROOMS, "default"),
    "arppo paper": ("arppo", FOUR_ROOMS, "paper"),
    "mission": ("rppo", "BabyAI-GoToLocal-v0", "default"),
    "hppo": ("hppo", GOALIE_ENV, "default"),
    "mpdqn": ("mpdqn", GOALIE_ENV, "default"),
    "pddpg paper": ("pddpg", GOALIE_ENV, "paper"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_exported_network_is_batched(case):
    algorithm, env, preset = CASES[case]
    network = make_network(algorithm, env, preset)
    assert ExportedAgent(network, {}).policy.batching == "batched: every node keeps the rows apart"


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO])
def test_an_exported_sb3_model_is_batched(tmp_path, algorithm):
    env = VecNormalize(VecFrameStack(DummyVecEnv([partial(gymnasium.make, "Pendulum-v1")]), 2))
    model = algorithm("MlpPolicy" if algorithm is PPO else "MlpLstmPolicy", env, device="cpu")
    policy = matchfit.load(export_sb3(model, tmp_path / "agent.onnx"))
    assert policy.batching == "batched: every node keeps the rows apart"


@pytest.mark.filterwarnings("ignore")
def test_rows_of_a_dynamically_quantized_export_do_not_affect_each_other(tmp_path):
    exported = export_sb3(PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu"), tmp_path / "agent.onnx")
    quantize_dynamic(exported, tmp_path / "quantized.onnx")
    policy = matchfit.load(tmp_path / "quantized.onnx")
    obs = np.random.default_rng(0).uniform(-1, 1, (8, 4)).astype(np.float32)
    expected = policy.start(8).step(obs)["logits"][0]
    obs[1:] *= 100
    assert policy.metadata and np.array_equal(policy.start(8).step(obs)["logits"][0], expected)
