"""The shipped agents, on seeds that neither training nor selection used."""

import gymnasium
import numpy as np
import onnxruntime
import pytest

import matchfit.envs
from matchfit.policy.loader import shipped_agents

# The minimum success rate, and the maximum mean steps to success.
TARGETS = {
    "pddpg-empty-goal": (0.99, 75),
    "hppo-empty-goal": (0.998, 62),
    "pddpg-keeper": (0.99, 110),
    "hppo-keeper": (0.99, 79),
    "hppo-2v1": (0.98, 120),
    "hppo-2v2": (0.92, 130),
    "hppo-3v3": (0.8, 140),
    "hppo-goalie": (0.75, 120),
    "hppo-defence-2v2": (0.75, 120),
    "hppo-offense": (0.95, 120),
    "hppo-defense": (0.7, 150),
    "arppo-empty-16x16": (0.99, 33),
    "arppo-four-rooms": (0.99, 48),
    "arppo-memory": (0.95, 40),
}


def test_shipped_agents_are_small_and_contain_no_local_paths():
    assert set(shipped_agents()) == set(TARGETS)
    for path in shipped_agents().values():
        assert path.stat().st_size < 3e6
        assert b"site-packages" not in path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("agent", TARGETS)
def test_agent_meets_its_target(agent):
    min_success_rate, max_steps = TARGETS[agent]
    result = matchfit.evaluate(agent, episodes=1000, seed=500_000)
    assert result["success_rate"] >= min_success_rate
    assert result["mean_steps_to_success"] <= max_steps


@pytest.mark.slow
@pytest.mark.parametrize("resets_state", [False, True])
@pytest.mark.long
def test_the_memory_task_needs_the_state_in_bare_onnx_runtime(resets_state):
    session = onnxruntime.InferenceSession(shipped_agents()["arppo-memory"], providers=["CPUExecutionProvider"])
    output_names, env, success_count = (
        [tensor_info.name for tensor_info in session.get_outputs()],
        gymnasium.make("MiniGrid-MemoryS13-v0"),
        0,
    )
    initial_state = {
        tensor_info.name: np.zeros([1, *tensor_info.shape[1:]], np.float32) for tensor_info in session.get_inputs()[1:]
    }
    for seed in range(100):
        obs, state = env.reset(seed=seed)[0], initial_state
        for _ in range(100):
            outputs = dict(zip(output_names, session.run(None, {"obs": obs["image"][None], **state}), strict=True))
            state = (
                initial_state
                if resets_state
                else {name: outputs[name.replace("_in", "_out")] for name in initial_state}
            )
            obs, reward, terminated, *_ = env.step(outputs["action"][0])
            if terminated:
                success_count += reward > 0
                break
    assert success_count <= 65 if resets_state else success_count >= 95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "line_up", "min_success_rate"),
    [
        ("hppo-offense", {"defense_npcs": 0}, 0.9),
        ("hppo-offense", {"offense_agents": 3, "defense_npcs": 3}, 0.7),
        ("hppo-offense", {"offense_agents": 2, "defense_npcs": 2, "senses": "sight"}, 0.8),
        ("hppo-offense", {"offense_agents": 4, "defense_npcs": 5}, 0.4),
        ("hppo-defense", {"offense_npcs": 3, "defense_agents": 3}, 0.8),
    ],
    ids=str,
)
def test_one_agent_plays_other_line_ups(agent, line_up, min_success_rate):
    assert matchfit.evaluate(agent, episodes=100, seed=500_000, settings=line_up)["success_rate"] >= min_success_rate
