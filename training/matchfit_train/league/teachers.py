"""Labels for policy distillation (Rusu et al., 2016), from shipped agents and from the scripted attackers."""

from functools import cache

import numpy as np
import torch

from matchfit.evaluation.compatibility import get_trained_task
from matchfit.hfo import simulator
from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.player.padded_features import REFLECTION
from matchfit.policy.loader import shipped_agents
from matchfit.policy.local import OnnxPolicy
from matchfit_train.device_envs.hfo import HFOTensorEnv
from matchfit_train.spaces import AUXILIARY_TARGET
from matchfit_train.tensors import TensorDict

_TEACHER_NAMES = {
    w.OFFENSE: ("hppo-keeper", "hppo-2v1", "hppo-2v2", "hppo-3v3"),
    w.DEFENSE: ("hppo-goalie", "hppo-defence-2v2"),
}


@cache
def _load_teacher(name: str) -> tuple[OnnxPolicy, Task]:
    policy = OnnxPolicy.open(shipped_agents()[name], name)
    task = get_trained_task(policy)
    assert task
    return policy, task


def select_teacher(task: Task, side: int) -> tuple[OnnxPolicy, Task] | None:
    """Return the shipped agent whose line-up is nearest to the task's, or None if the scripted attackers play better.

    A shipped attacker fails without its teammates, or against two more defenders than it knows.
    """
    policy, line_up = min(
        map(_load_teacher, _TEACHER_NAMES[side]),
        key=lambda pair: abs(pair[1].attackers - task.attackers) + 2 * abs(pair[1].defenders - task.defenders),
    )
    is_unsuited = task.attackers < line_up.attackers or task.defenders > line_up.defenders + 1
    return None if side == w.OFFENSE and is_unsuited else (policy, line_up)


def select_objects(objects: np.ndarray, player_indices: np.ndarray, line_up: Task) -> np.ndarray:
    """Return [matches × players, objects]: the ball, the player, and as many others as `line_up` has.

    The goalie and the players nearest to the ball are kept. Any that the match lacks are marked as unknown.
    """
    rows = objects.repeat(len(player_indices), 0)
    own_indices = np.tile(player_indices, len(objects))[:, None]
    distances = np.hypot(rows["x"] - rows["x"][:, :1], rows["y"] - rows["y"][:, :1]) * ~rows["is_goalie"]
    np.put_along_axis(distances, own_indices, np.inf, 1)
    parts = [rows[:, :1], np.take_along_axis(rows, own_indices, 1)]
    for side, size in ((w.OFFENSE, line_up.attackers), (w.DEFENSE, line_up.defenders)):
        is_own_side = int(side == objects["side"][0, player_indices[0]])
        count = min(size, int((objects["side"][0] == side).sum())) - is_own_side
        nearest = np.where(rows["side"] == side, distances, np.inf).argsort(1)[:, :count]
        absent = np.zeros((len(rows), size - is_own_side - count), w.OBJECT)
        absent["side"], absent["is_unknown"], absent["x"] = side, True, -w.HALF_LENGTH
        parts += [np.take_along_axis(rows, nearest, 1), absent]
    return np.concatenate(parts, 1, dtype=w.OBJECT)


def query_agent(
    objects: np.ndarray, player_indices: np.ndarray, policy: OnnxPolicy, line_up: Task
) -> tuple[np.ndarray, np.ndarray]:
    """Return the action types and parameters of `policy`, with a row for each of these players in each match."""
    rows = select_objects(objects, player_indices, line_up)
    features = np.empty((len(rows), *policy.signature.inputs[0].shape), np.float32)
    simulator.observe_players(rows, np.arange(len(rows)), np.ones(1, np.int64), line_up.feature_set, features)
    outputs, _ = policy.run({"obs": features}, {})
    return np.where(outputs["action"] == w.CATCH, w.DASH, outputs["action"]), outputs["params"]


def query_scripted(objects: np.ndarray, player_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the action types and parameters that the base team's field players would choose for these players."""
    objects = objects.copy()
    objects["is_scripted"] = np.isin(np.arange(objects.shape[1]), player_indices)
    simulator.plan_scripted(objects, has_goalie=False, has_field_players=True)
    players = objects[:, player_indices].ravel()
    is_active = (players["planned_type"] <= w.KICK) & (players["frozen"] == 0)
    power, degrees = players["planned_power"], (players["planned_degrees"] + 180) % 360 - 180
    params = np.where(w.PARAMS_LOW < 0, (degrees * is_active)[:, None], power.clip(0, 100)[:, None])
    return np.where(is_active, players["planned_type"], w.TURN), params


class LabeledEnv(HFOTensorEnv):
    """Adds a teacher's action to each row's observation: its type, and its parameters scaled to ±1 and reflected."""

    is_device_resident = False

    def get_observation(self) -> TensorDict:
        observation, objects = super().get_observation(), self.get_objects()
        player_indices, sides = self.task.get_agent_indices(), np.array(self.task.get_agent_sides())
        labels = np.empty((len(objects), len(sides), 1 + len(w.PARAMS_LOW)), np.float32)
        for side in set(sides.tolist()):
            teacher, indices = select_teacher(self.task, side), player_indices[sides == side]
            action_types, params = (
                query_agent(objects, indices, *teacher) if teacher else query_scripted(objects, indices)
            )
            params = 2 * (params - w.PARAMS_LOW) / (w.PARAMS_HIGH - w.PARAMS_LOW) - 1
            labels[:, sides == side] = np.c_[action_types, params].reshape(len(objects), -1, labels.shape[2])
        target = torch.from_numpy(labels).flatten(0, 1).to(self.device)
        is_angle = torch.from_numpy(np.r_[False, w.PARAMS_LOW < 0]).to(self.device)
        reflected = torch.where(is_angle, target * observation["obs"][:, REFLECTION, None], target)
        return observation | {AUXILIARY_TARGET: reflected}
