"""The feature sets that a task's `features` setting selects."""

import numpy as np
from gymnasium import spaces

from matchfit.envs.kernels.jit import kernel
from matchfit.hfo.game.task import FEATURE_SETS, Task
from matchfit.hfo.player import features, high_level_features, padded_features

_MAX_NUMBER = 11
LOW, HIGH, UNMIRRORED, PADDED = range(len(FEATURE_SETS))


def count_features(high_level: bool, teammate_count: int, opponent_count: int) -> int:
    if high_level:
        return high_level_features.count_features(teammate_count, opponent_count)
    return features.count_features(1 + teammate_count + opponent_count)


def make_observation_space(task: Task) -> spaces.Box:
    """Return the space of the task's agents. `Task` rejects a line-up whose sides would have different spaces."""
    if task.features == "padded":
        bound = padded_features.MAX_MAGNITUDE
        return spaces.Box(-bound, bound, (padded_features.FEATURE_COUNT,), np.float32)
    team_size, opponent_count = (
        (task.attackers, task.defenders) if task.offense_agents else (task.defenders, task.attackers)
    )
    size = count_features(task.features == "high", team_size - 1, opponent_count)
    if task.features != "high":
        return spaces.Box(-1, 1, (size,), np.float32)
    high = np.ones(size, np.float32)
    high[high_level_features.TEAMMATES + 3 * (team_size - 1) + 2 : -2 : 3] = _MAX_NUMBER
    return spaces.Box(np.full(size, high_level_features.INVALID, np.float32), high)


@kernel
def write_features(objects: np.ndarray, player_index: int, feature_set: int, out: np.ndarray) -> None:
    """Upstream rotates the pitch by 180° for a defender, which hides most players from it. UNMIRRORED does not."""
    if feature_set == HIGH:
        high_level_features.write_features(objects, player_index, out)
    elif feature_set == PADDED:
        padded_features.write_features(objects, player_index, out)
    else:
        features.write_features(objects, player_index, objects[player_index].side if feature_set == LOW else 1, out)
