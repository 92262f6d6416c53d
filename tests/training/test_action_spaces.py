"""Action masks and nested actions, from training to a served agent."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import matchfit
from helpers import start_policy_server
from matchfit.envs.spaces.actions import read_actions
from matchfit.policy.prediction import select_action, to_env_actions
from matchfit_train import train
from structured_tasks import Masked, Nested

MASKED = "structured_tasks:Masked"
ON_POLICY = {"envs": 4, "rollout": 16, "batch": 32, "epochs": 1, "overlap": False, "eval_episodes": 8}
OFF_POLICY = {"envs": 4, "batch": 16, "learning_starts": 100, "eval_episodes": 8}


def play_episodes(policy, env, count=10):
    """Return the actions of `predict`. The environment checks that they are legal."""
    players, actions = policy.start(), []
    for seed in range(count):
        players.reset()
        obs, info = env.reset(seed=seed)
        done = False
        while not done:
            mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
            actions.append(players.predict(obs, mask))
            obs, _, terminated, truncated, info = env.step(actions[-1])
            done = terminated or truncated
    return actions


@pytest.mark.parametrize(
    ("algorithm", "form", "actions", "overrides"),
    [
        ("ppo", "info", "discrete", ON_POLICY),
        ("arppo", "observation", "multi_discrete", ON_POLICY),
        ("ra2c", "method", "composite", ON_POLICY),
        ("hppo", "method", "parameterized", ON_POLICY),
        ("pddpg", "observation", "parameterized", OFF_POLICY),
        ("mpdqn", "info", "parameterized", OFF_POLICY),
        ("sac", "info", "parameterized", OFF_POLICY),
        ("sac", "method", "discrete", OFF_POLICY | {"lstm": True}),
    ],
)
def test_no_illegal_action_in_training_or_after_export(tmp_path, algorithm, form, actions, overrides):
    train(algorithm, MASKED, tmp_path, steps=200, settings=overrides | {"env": {"form": form, "actions": actions}})
    policy = matchfit.load(tmp_path)
    assert ("action_mask", "bool", (4,)) in [(spec.name, spec.dtype, spec.shape) for spec in policy.signature.inputs]
    assert len(play_episodes(policy, Masked(form, actions))) == 50
    assert matchfit.evaluate(policy, MASKED, 10, sample=actions == "discrete")["mean_steps"] == 5


@pytest.mark.parametrize(
    ("function", "env_settings"),
    [
        ("make_masked_vector", {"form": "info"}),
        ("make_masked_vector", {"form": "method", "mode": "SameStep"}),
        ("make_masked_vector", {"form": "observation", "mode": "SameStep"}),
        ("make_fixed_vector", {}),
    ],
)
def test_masks_of_a_vector_environment_are_obeyed(tmp_path, function, env_settings):
    train("ppo", f"structured_tasks:{function}", tmp_path, steps=1, settings={"env": env_settings, "eval_episodes": 8})
    assert len(play_episodes(matchfit.load(tmp_path), Masked(env_settings.get("form", "info")))) == 50


def test_mask_without_a_legal_action_is_an_error(tmp_path):
    with pytest.raises(matchfit.MatchfitError, match="no legal action"):
        train("ppo", MASKED, tmp_path, steps=200, settings={"env.dead_end_step": 3})


@pytest.mark.slow
def test_served_agent_obeys_masks_and_returns_nested_actions(tmp_path):
    train("rppo", MASKED, tmp_path / "agent", steps=200, settings=ON_POLICY | {"env.actions": "composite"})
    env = Masked(actions="composite")
    with (
        start_policy_server(tmp_path / "agent") as server,
        matchfit.load(f"{server.url}/agent") as remote,
    ):
        np.testing.assert_equal(play_episodes(remote, env), play_episodes(matchfit.load(tmp_path / "agent"), env))
        with pytest.raises(matchfit.MatchfitError, match="no legal action"):
            remote.start().predict(np.zeros(1), [1, 1, 0, 0])
        with pytest.raises(matchfit.MatchfitError, match="needs the legal actions"):
            remote.start().predict(np.zeros(1))


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "has_choices", "steps"), [("ppo", True, 8000), ("sac", False, 1500)])
def test_nested_actions_are_learned(tmp_path, algorithm, has_choices, steps):
    train(algorithm, "structured_tasks:Nested", tmp_path, steps=steps, settings={"env.has_choices": has_choices})
    env, players = Nested(has_choices), matchfit.load(tmp_path).start()
    assert all(env.step(players.predict(env.reset(seed=seed)[0]))[4]["is_success"] for seed in range(10))


LEAVES = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 4]]),
        spaces.MultiBinary(2),
        spaces.Box(-0.1, 0.7, (2, 1), np.float64),
        spaces.Box(0, 9, (), np.int32),
        spaces.Box(0, np.inf, (2,)),
    ]
)
NESTED_SPACES = st.recursive(
    LEAVES,
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), children, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(NESTED_SPACES)
def test_outputs_convert_to_a_member_of_any_nested_space(space):
    spec = read_actions(space)
    outputs = spec.sample_uniform(np.random.default_rng(0))
    assert [(name, array.shape[1:]) for name, array in outputs.items()] == [
        (out.name, out.shape) for out in spec.outputs
    ]
    assert space.contains(select_action(to_env_actions(spec.layout, outputs), 0))


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_continuous_actions_are_sampled_reproducibly(tmp_path, algorithm):
    train(algorithm, "Pendulum-v1", tmp_path, steps=1, settings={"eval_episodes": 1})
    greedy, sampled, batched = (
        matchfit.evaluate(tmp_path, episodes=3, sample=sample, batch=batch)["mean_return"]
        for sample, batch in ((False, 3), (True, 1), (True, 3))
    )
    assert sampled == pytest.approx(batched, rel=1e-3) and sampled != pytest.approx(greedy, rel=1e-3)
    env = gymnasium.make("Pendulum-v1")
    assert env.action_space.contains(matchfit.load(tmp_path).start().predict(env.reset(seed=0)[0]))
