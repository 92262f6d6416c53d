"""Numba kernels that reset and step a batch of maps."""

import numpy as np

from matchfit.envs.kernels.jit import kernel
from matchfit.grid import layouts, rules
from matchfit.grid import state as s
from matchfit.grid.observation import write_observation

INVALID_ACTION = -1


@kernel
def reset_envs(
    cells: np.ndarray,
    agents: np.ndarray,
    plans: np.ndarray,
    rng_states: np.ndarray,
    env_indices: np.ndarray,
    obs: np.ndarray,
) -> None:
    """Write the first observations of `env_indices`, after generating their layouts if the engine does that."""
    for i in env_indices:
        if plans[0].layout != layouts.REFERENCE:
            layouts.generate_layout(cells[i], agents[i], plans[0], rng_states[i])
        obs[i] = 0
        write_observation(cells[i], agents[i], obs[i])


@kernel
def step_envs(
    cells: np.ndarray,
    agents: np.ndarray,
    objects: np.ndarray,
    clauses: np.ndarray,
    plans: np.ndarray,
    rng_states: np.ndarray,
    actions: np.ndarray,
    action_count: int,
    same_step: bool,
    obs: np.ndarray,
    final_obs: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> int:
    """Step every map, and reset those whose episodes have ended. The output arrays must be zeroed.

    Return the number of environments that the reference implementation still has to step or reset. If an action is out
    of range, change nothing and return INVALID_ACTION.
    """
    plan = plans[0]
    for action in actions:
        if not 0 <= action < action_count:
            return INVALID_ACTION
    pending_count = 0
    for i in range(len(agents)):
        agent = agents[i]
        if agent.status == s.ON_ENGINE:
            terminated[i], rewards[i] = rules.step(
                cells[i], agent, objects[i], clauses[i], rng_states[i], plan.task_rule, actions[i]
            )
            truncated[i] = agent.step_count >= agent.max_steps
            done = terminated[i] or truncated[i]
            write_observation(cells[i], agent, final_obs[i] if done and same_step else obs[i])
            if done:
                agent.status = s.AWAITING_RESET
            if not (done and same_step):
                continue
        if plan.layout == layouts.REFERENCE:
            pending_count += 1
        else:
            layouts.generate_layout(cells[i], agent, plan, rng_states[i])
            write_observation(cells[i], agent, obs[i])
    return pending_count
