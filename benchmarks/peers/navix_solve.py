"""NAVIX 4's time from process start to a solved task, with its own agents, trained and scored on its own maps.

The agent sees MiniGrid's 7 × 7 view. NAVIX's DoorKey always starts the agent in the corner, which MiniGrid's does not.
Its FourRooms has a random start and goal, which are moved here to the corners, as matchfit's has them.

- `ppo` and `pqn` have the agents' defaults, which its baselines use on every map.
- `tuned` is PPO with the settings that were searched for each map, in Rejax's configs/navix at d751095. NAVIX's paper
  takes its baselines from Rejax.
- The Memory map has NAVIX's encoder for history, a transformer, with a window that reaches back to the cue.
"""

from functools import partial
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import navix
from navix import agents
from navix.entities import Entities
from navix.environments import Environment, FourRooms, Timestep
from solve_timer import DOOR_KEY, FOUR_ROOMS, MEMORY, SolveTimer

TUNED = {"num_envs": 128, "num_steps": 32, "num_epochs": 2, "lr": 3e-4, "anneal_lr": False, "budget": 10**9}
# The discount, and what differs from the agent's defaults.
CONFIGS = {
    **{(env, config_name): (0.99, {}) for env in (DOOR_KEY, FOUR_ROOMS, MEMORY) for config_name in ("ppo", "pqn")},
    (DOOR_KEY, "tuned"): (0.95, TUNED | {"num_minibatches": 32, "max_grad_norm": 10.0, "gae_lambda": 0.9}),
    (FOUR_ROOMS, "tuned"): (0.99, TUNED | {"num_minibatches": 8, "max_grad_norm": 5.0, "gae_lambda": 0.99}),
}
CONTEXT_LENGTH = 12
CODE_MEAN, CODE_STD = 1.5, 2.0  # Approximate statistics of an observation, which NAVIX does not normalize.


class StandardDiscountPPO(agents.PPO):
    """NAVIX's PPO discounts step t by γ to the power of t. Rejax's settings are for the usual γ at each step."""

    def evaluate_experience(self, state: Any, experience: Any, last_value: jax.Array) -> Any:
        return super().evaluate_experience(state, experience.replace(t=jnp.ones_like(experience.t)), last_value)


class CornerFourRooms(FourRooms):
    def reset(self, key: jax.Array, cache: Any = None) -> Timestep:
        timestep = super().reset(key, cache)
        entities = dict(timestep.state.entities)
        for name, corner in {Entities.PLAYER: 1, Entities.GOAL: self.width - 2}.items():
            entities[name] = entities[name].replace(position=jnp.full_like(entities[name].position, corner))
        state = timestep.state.replace(entities=entities)
        return timestep.replace(state=state, observation=self.observation_fn(state))


def make_env(name: str, gamma: float) -> Environment:
    view = navix.observations.symbolic_first_person
    if name == FOUR_ROOMS:
        goal = {"reward_fn": navix.rewards.on_goal_reached, "termination_fn": navix.terminations.on_goal_reached}
        env = CornerFourRooms.create(19, 19, observation_fn=view, gamma=gamma, **goal)
    else:
        steps = {DOOR_KEY: 640, MEMORY: 605}[name]  # MiniGrid's limits
        env = navix.make(name.replace("MiniGrid", "Navix"), observation_fn=view, gamma=gamma, max_steps=steps)
    space = navix.spaces.Continuous.create((7 * 7 * 3,), jnp.asarray(-1.0), jnp.asarray(5.0))
    return env.replace(
        observation_fn=lambda state: (view(state).ravel() - CODE_MEAN) / CODE_STD, observation_space=space
    )


def make_agent(env_name: str, config_name: str) -> agents.PPO | agents.PQN:
    gamma, overrides = CONFIGS[env_name, config_name]
    env = make_env(env_name, gamma)
    encoder = agents.QMLPEncoder if config_name == "pqn" else agents.MLPEncoder

    def make_encoder() -> agents.Encoder:
        return agents.TransformerEncoder(encoder(), context=CONTEXT_LENGTH) if env_name == MEMORY else encoder()

    if config_name == "pqn":
        network = agents.QNetwork(len(env.action_set), make_encoder())
        return agents.PQN(hparams=agents.PQNHparams(**overrides), network=network, env=env)
    network = agents.ActorCritic(len(env.action_set), make_encoder(), make_encoder())
    ppo = StandardDiscountPPO if config_name == "tuned" else agents.PPO
    return ppo(hparams=agents.PPOHparams(**overrides), network=network, env=env)


def make_initial_state(agent: Any, seed: int) -> Any:
    """Run only the setup of `train`, which has no callback, so that the caller can run `update` itself."""

    class NoUpdateAgent(type(agent)):
        def update(self, state: Any, _: None) -> tuple[Any, None]:
            return state, None

    setup_agent = NoUpdateAgent(hparams=agent.hparams, network=agent.network, env=agent.env)
    return jax.jit(setup_agent.train)(jax.random.PRNGKey(seed))[0]


def compute_success_rate(agent: Any, params: Any, episodes: int, seed: int, greedy: bool) -> jax.Array:
    env, network = agent.env.replace(disable_autoreset=True), agent.network

    def step(carry: tuple) -> tuple:
        timestep, recurrent_state, key = carry
        key, action_key = jax.random.split(key)
        recurrent_state, outputs = network.apply(params, recurrent_state, timestep.observation, timestep.is_start())
        if isinstance(agent, agents.PQN):
            policy = distrax.EpsilonGreedy(outputs, agent.hparams.end_e)
        else:
            policy, _ = outputs
        action = jnp.where(greedy, policy.mode(), policy.sample(seed=action_key))
        return env.step(timestep, action), recurrent_state, key

    def run_episode(key: jax.Array) -> jax.Array:
        reset_key, key = jax.random.split(key)
        timestep = env.reset(reset_key)
        recurrent_state = network.initial_carry(timestep.observation.shape, timestep.observation.dtype)
        timestep, _, _ = jax.lax.while_loop(lambda carry: ~carry[0].is_done(), step, (timestep, recurrent_state, key))
        return timestep.is_termination() & (timestep.reward > 0)

    return jax.vmap(run_episode)(jax.random.split(jax.random.PRNGKey(seed), episodes)).mean()


def main() -> None:
    timer = SolveTimer(__doc__, CONFIGS)
    agent = make_agent(timer.env, timer.config_name)
    state = make_initial_state(agent, timer.seed)
    update = jax.jit(lambda state: agent.update(state, None)[0]).lower(state).compile()
    compiled_success_rate = jax.jit(partial(compute_success_rate, agent), static_argnums=1)

    def compute_score(episodes: int, seed: int, greedy: bool) -> float:
        return round(float(compiled_success_rate(state.params, episodes, seed, greedy)), 3)

    while True:
        state = jax.block_until_ready(update(state))
        timer.check_progress(int(state.frames), compute_score, is_last=int(state.frames) >= agent.hparams.budget)


if __name__ == "__main__":
    main()
