"""Lockstep comparison of the engine with the reference implementation, and scripted policies for any map."""

from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial

import gymnasium
import numpy as np
from minigrid.core.actions import Actions
from minigrid.utils.baby_ai_bot import BabyAIBot

from matchfit.grid.state import DIRECTION_VECTORS, ON_REFERENCE
from matchfit.grid.vector import GridVectorEnv


@dataclass
class ComparisonResult:
    outcomes: Counter = field(default_factory=Counter)
    reference_steps: int = 0  # The steps that the engine delegated.
    successes: list = field(default_factory=list)  # None where success is unknown.


def make_constructor(env_id, **settings):
    return partial(gymnasium.make, env_id, disable_env_checker=True, **settings)


def sample_random_actions(env, rng):
    while True:
        yield rng.choice(7, p=[0.13, 0.13, 0.42, 0.12, 0.04, 0.14, 0.02])


def interact_with_objects(env, rng):
    """Repeatedly walk to a random reachable object and interact with it."""
    while True:
        routes, queue = {(*map(int, env.agent_pos), int(env.agent_dir)): []}, deque()
        queue.extend(routes)
        targets = []
        while queue and len(routes) < 200:
            x, y, heading = pose = queue.popleft()
            ahead = x + DIRECTION_VECTORS[heading][0], y + DIRECTION_VECTORS[heading][1]
            cell = env.grid.get(*ahead)
            targets += [(routes[pose], cell)] if cell and cell.type != "wall" else []
            moves = [(x, y, (heading - 1) % 4), (x, y, (heading + 1) % 4)]
            moves += [(*ahead, heading)] if not cell or (cell.can_overlap() and cell.type in ("door", "floor")) else []
            for action, next_pose in enumerate(moves):
                if next_pose not in routes:
                    routes[next_pose] = [*routes[pose], action]
                    queue.append(next_pose)
        if targets:
            route, cell = targets[rng.integers(len(targets))]
            yield from route
            default_action = (
                Actions.pickup if cell.can_pickup() else Actions.toggle if cell.type == "door" else Actions.forward
            )
            yield default_action if rng.random() < 0.7 else rng.choice([Actions.toggle, Actions.done])
        yield from rng.choice([0, 1, 2, 2, 4, 4], rng.integers(not targets, 3))


def follow_babyai_bot(env, rng):
    """Follow BabyAI's solver, with 10% random actions."""
    try:
        bot, action = BabyAIBot(env), None
        while True:
            bot_action = bot.replan(action)
            action = bot_action if rng.random() < 0.9 else Actions(rng.integers(6))
            yield action
    except Exception:  # The solver cannot recover from some random actions.
        yield from interact_with_objects(env, rng)


def compare_with_reference(make_env, num_envs, step_count, policy=interact_with_objects, reset_interval=0, seed=70):
    """Assert that observations, rewards, terminations, missions and maps are equal at every step."""
    engine, reference_envs = (
        GridVectorEnv(make_env(), num_envs, "SameStep"),
        [make_env().unwrapped for _ in range(num_envs)],
    )
    rng, comparison = np.random.default_rng(seed), ComparisonResult()
    obs, reference_obs = (
        engine.reset(seed=seed)[0],
        [env.reset(seed=seed + i)[0] for i, env in enumerate(reference_envs)],
    )
    action_iterators = [policy(env, rng) for env in reference_envs]
    for step in range(1, step_count + 1):
        assert np.array_equal(obs, [observation["image"] for observation in reference_obs])
        assert engine.missions == [observation["mission"] for observation in reference_obs]
        comparison.reference_steps += np.count_nonzero(engine.agents["status"] == ON_REFERENCE)
        actions = [int(next(iterator)) for iterator in action_iterators]
        obs, reward, terminated, truncated, info = engine.step(actions)
        reset_mask = (rng.random(num_envs) < 0.8) & bool(reset_interval and step % reset_interval == 0)
        for i, env in enumerate(reference_envs):
            reference_obs[i], *result, _ = env.step(actions[i])
            assert result == [reward[i], terminated[i], truncated[i]]
            if terminated[i] or truncated[i]:
                assert np.array_equal(info["final_obs"][i], reference_obs[i]["image"])
                comparison.outcomes["success" if reward[i] > 0 else "failure" if terminated[i] else "timeout"] += 1
                comparison.successes.append(info["is_success"][i] if info["final_info"]["_is_success"][i] else None)
            for _ in range(int(terminated[i] or truncated[i]) + int(reset_mask[i])):
                reference_obs[i], action_iterators[i] = env.reset()[0], policy(env, rng)
        if reset_mask.any():
            obs = engine.reset(options={"reset_mask": reset_mask})[0]
        if step % 10 == 0:
            for i, env in enumerate(reference_envs):
                np.testing.assert_equal(engine.scene(i), (env.grid.encode(), *env.agent_pos, env.agent_dir))
    return comparison
