"""The stages of a step for one map. A GPU runs each in one thread per map, and a CPU in a loop.

No stage needs the host: an episode starts with a layout that the engine generates, or with one from a pool.
"""

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.envs.kernels.rng import integer
from matchfit.grid import layouts, rules
from matchfit.grid.observation import write_observation


@device_function
def _replace_observation(cells: np.ndarray, agent: Record, view: np.ndarray) -> None:
    for column in range(len(view)):
        for row in range(len(view)):
            view[column, row, 0] = view[column, row, 1] = view[column, row, 2] = 0
    write_observation(cells, agent, view)


@kernel
def step_env(
    index: int,
    cells: np.ndarray,
    agents: np.ndarray,
    objects: np.ndarray,
    clauses: np.ndarray,
    rng_states: np.ndarray,
    obs: np.ndarray,
    plans: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    """Step map `index`, without starting a new episode."""
    agent = agents[index]
    terminated[index], rewards[index] = rules.step(
        cells[index], agent, objects[index], clauses[index], rng_states[index], plans[0].task_rule, actions[index]
    )
    truncated[index] = agent.step_count >= agent.max_steps and not terminated[index]
    _replace_observation(cells[index], agent, obs[index])


@kernel
def generate_episode(
    index: int,
    cells: np.ndarray,
    agents: np.ndarray,
    rng_states: np.ndarray,
    obs: np.ndarray,
    plans: np.ndarray,
    reset_mask: np.ndarray,
) -> None:
    """If `reset_mask[index]` is true, start an episode with a layout from the engine's generator."""
    if reset_mask[index]:
        layouts.generate_layout(cells[index], agents[index], plans[0], rng_states[index])
        _replace_observation(cells[index], agents[index], obs[index])


@kernel
def sample_episode(
    index: int,
    cells: np.ndarray,
    agents: np.ndarray,
    objects: np.ndarray,
    clauses: np.ndarray,
    missions: np.ndarray,
    pool_cells: np.ndarray,
    pool_agents: np.ndarray,
    pool_objects: np.ndarray,
    pool_clauses: np.ndarray,
    pool_missions: np.ndarray,
    pool_size: np.ndarray,
    rng_states: np.ndarray,
    obs: np.ndarray,
    reset_mask: np.ndarray,
    sample_counts: np.ndarray,
) -> None:
    """If `reset_mask[index]` is true, start an episode with one of the pool's first `pool_size[0]` layouts."""
    if not reset_mask[index]:
        return
    source = integer(rng_states[index], 0, pool_size[0])
    sample_counts[index] += 1
    agents[index] = pool_agents[source]
    for x in range(cells.shape[1]):
        for y in range(cells.shape[2]):
            cells[index, x, y] = pool_cells[source, x, y]
    for object_id in range(1, agents[index].object_count + 1):
        objects[index, object_id] = pool_objects[source, object_id]
    for i in range(clauses.shape[1]):
        clauses[index, i] = pool_clauses[source, i]
    for i in range(missions.shape[1]):
        if not (missions[index, i] or pool_missions[source, i]):  # Only padding remains in both.
            break
        missions[index, i] = pool_missions[source, i]
    _replace_observation(cells[index], agents[index], obs[index])


@kernel
def _step_envs(env_count: int, arguments: tuple) -> None:
    for index in range(env_count):
        step_env(index, *arguments)


@kernel
def _generate_episodes(env_count: int, arguments: tuple) -> None:
    for index in range(env_count):
        generate_episode(index, *arguments)


@kernel
def _sample_episodes(env_count: int, arguments: tuple) -> None:
    for index in range(env_count):
        sample_episode(index, *arguments)


CPU_LAUNCHERS = {step_env: _step_envs, generate_episode: _generate_episodes, sample_episode: _sample_episodes}
