"""Matches of many line-ups as one vector environment, in which frozen policies control the opponents' rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from matchfit.hfo.game.task import Task
from matchfit.hfo.game.world import OFFENSE
from matchfit_train.cuda_graphs import StreamPool
from matchfit_train.envs import EnvStep, TensorEnv
from matchfit_train.league.line_ups import LEARNER, Shard
from matchfit_train.tensors import TensorDict, concatenate_tensors, copy_tensors, map_tensors, zero_rows

SCRIPTED = -2  # As a `Matchup`'s opponent.


class FrozenPolicy(Protocol):
    @property
    def is_static(self) -> bool:
        """Whether a CUDA graph can capture `step`."""

    def make_initial_state(self, batch_size: int) -> TensorDict: ...

    def step(self, observation: TensorDict, state: TensorDict) -> tuple[TensorDict, TensorDict]: ...


class Matchup(NamedTuple):
    opponent: int  # The index of a slot, LEARNER or SCRIPTED.
    side: int  # The learner's.
    line_up: str  # Such as "3v3", or "1+2v3" with scripted teammates. The attackers come first.


class MixedLineUpEnv(TensorEnv):
    """The learner's rows of all `shards`, shuffled so that the episode log's rows are a fair sample.

    Args:
        shards: The matches and their controllers.
        slots: The opposing policies. Their weights may be changed in place between rollouts.
        make_env: Returns the environment of a task with a number of rows.
    """

    def __init__(
        self, shards: Sequence[Shard], slots: Sequence[FrozenPolicy], make_env: Callable[[Task, int], TensorEnv]
    ) -> None:
        self._envs = [make_env(task, task.agents * len(controllers)) for task, controllers in shards]
        self.device = self._envs[0].device
        self.is_device_resident = self._envs[0].is_device_resident and all(slot.is_static for slot in slots)
        self._streams = StreamPool(self.device)
        row_controllers, row_matchups = _describe_rows(shards)
        learner_rows = np.random.default_rng(0).permutation(np.flatnonzero(row_controllers == LEARNER))
        self.num_envs = len(learner_rows)
        self._row_matchups = [row_matchups[row] for row in learner_rows]
        self.matchups = list(dict.fromkeys(filter(None, self._row_matchups)))
        indices = {matchup: index for index, matchup in enumerate([*self.matchups, None])}
        self._matchup_indices = torch.tensor([indices[matchup] for matchup in self._row_matchups], device=self.device)
        slot_rows = [np.flatnonzero(row_controllers == index) for index in range(len(slots))]
        self._slots = [slot for slot, rows in zip(slots, slot_rows, strict=True) if len(rows)]
        controller_rows = [learner_rows, *filter(len, slot_rows)]
        self._learner_rows, *self._slot_rows = (torch.from_numpy(rows).to(self.device) for rows in controller_rows)
        self._action_rows = torch.from_numpy(np.concatenate(controller_rows).argsort()).to(self.device)
        self._counts = torch.zeros(2, self.num_envs, device=self.device)  # Each row's wins and trials.

    def reset(self, seed: int) -> TensorDict:
        offsets = np.cumsum([0, *(env.num_envs for env in self._envs)]).tolist()
        observation = concatenate_tensors([env.reset(seed + offsets[index]) for index, env in enumerate(self._envs)])
        self._slot_observations = [_select_rows(observation, rows) for rows in self._slot_rows]
        self._slot_states = [
            slot.make_initial_state(len(rows)) for slot, rows in zip(self._slots, self._slot_rows, strict=True)
        ]
        return _select_rows(observation, self._learner_rows)

    def step(self, action: TensorDict) -> EnvStep:
        inputs = zip(self._slots, self._slot_observations, self._slot_states, strict=True)
        results = self._streams.run_concurrently([partial(slot.step, *arguments) for slot, *arguments in inputs])
        actions = [action, *({name: outputs[name] for name in action} for outputs, _ in results)]
        action = _select_rows(concatenate_tensors(actions), self._action_rows)
        parts = {name: tensor.split([env.num_envs for env in self._envs]) for name, tensor in action.items()}
        shard_actions = [dict(zip(parts, tensors, strict=True)) for tensors in zip(*parts.values(), strict=True)]
        calls = [partial(env.step, rows) for env, rows in zip(self._envs, shard_actions, strict=True)]
        step = concatenate_tensors(self._streams.run_concurrently(calls))
        done = step.done
        for index, (rows, (_, state)) in enumerate(zip(self._slot_rows, results, strict=True)):
            for name, tensor in self._slot_observations[index].items():
                torch.index_select(step.observation[name], 0, rows, out=tensor)
            copy_tensors(zero_rows(state, done[rows]), self._slot_states[index])
        step = _select_rows(step, self._learner_rows)
        done = step.done
        self._counts += torch.stack([done & (step.success == 1), done])
        return step

    def reset_where(self, mask: Tensor, observation: TensorDict) -> None:
        raise NotImplementedError("the agents of a match cannot be reset separately")

    def pop_results(self) -> dict[Matchup, tuple[int, int]]:
        """Return the learner's wins and trials since the last call."""
        totals = self._counts.new_zeros(2, len(self.matchups) + 1).index_add_(1, self._matchup_indices, self._counts)
        self._counts.zero_()
        return dict(zip(self.matchups, map(tuple, totals.long().T.tolist()), strict=False))

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"counts": self._counts}
        for index, env in enumerate(self._envs):
            state |= {f"shard {index} {name}": array for name, array in env.state_dict().items()}
        for index, tensors in enumerate((*self._slot_observations, *self._slot_states)):
            state |= {f"slot {index} {name}": tensor for name, tensor in tensors.items()}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._counts.copy_(state["counts"])
        for index, env in enumerate(self._envs):
            env.load_state_dict({name: state[f"shard {index} {name}"] for name in env.state_dict()})
        for index, tensors in enumerate((*self._slot_observations, *self._slot_states)):
            copy_tensors({name: state[f"slot {index} {name}"] for name in tensors}, tensors)


def _select_rows(tree: Any, rows: Tensor) -> Any:
    return map_tensors(lambda tensor: tensor.index_select(0, rows), tree)


def _describe_rows(shards: Sequence[Shard]) -> tuple[np.ndarray, list[Matchup | None]]:
    """Return each row's controller, and its matchup. Only a team's first row has one, so that a trial counts once."""
    controllers: list[int] = []
    matchups: list[Matchup | None] = []
    for task, pairings in shards:
        teams = (task.offense_agents, task.offense_npcs), (task.defense_agents, task.defense_npcs)
        line_up = "v".join("+".join(str(count) for count in team if count) or "0" for team in teams)
        for pairing in pairings:
            for position, (agent_count, _) in enumerate(teams):
                opponent = pairing[1 - position] if teams[1 - position][0] else SCRIPTED
                matchup = Matchup(opponent, -OFFENSE if position else OFFENSE, line_up)
                controllers += [pairing[position]] * agent_count
                matchups += [None if row else matchup for row in range(agent_count)]
    return np.array(controllers), matchups
