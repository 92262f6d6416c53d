"""Checkpoint selection: when to evaluate, on how many episodes, and which of two policies is better."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matchfit.envs.adapters.base import SELECTION_SEEDS, EnvAdapter
from matchfit.evaluation.gym import GymEvalEnv
from matchfit.evaluation.loop import Episode, EvalEnv, play_episodes
from matchfit.evaluation.statistics import summarize_episodes
from matchfit.policy.base import Closeable, Policy
from matchfit_train.config.settings import setting

Result = dict[str, Any]  # From `summarize_episodes`.

_SCREENING_EPISODES = 32
_MAX_BATCH_SIZE = 256
# On a grid, an episode is assumed to loop after _LOOP_BASE_STEPS + _LOOP_RATIO × (expected episode length) steps.
_LOOP_BASE_STEPS, _LOOP_RATIO = 100, 3
# For evaluations that are scheduled by their cost:
_MIN_EPISODES, _MAX_EPISODES = 8, 1000
_COST_RATIO = 0.25  # Evaluation steps per training step.
_MIN_GAP_FRACTION = 0.1  # Of the training steps so far.
_NO_SUCCESS_DELAY = 4


@dataclass(frozen=True)
class SelectionSettings:
    eval_interval: int = setting(
        250_000, "The steps between checkpoint evaluations; 0 schedules them by their cost", key="eval_every"
    )
    min_eval_gap: int = setting(
        8000, "The minimum steps between evaluations scheduled by cost", key="eval_gap", minimum=1
    )
    eval_episodes: int = setting(1000, "The episodes for a checkpoint that may be the best; 0 chooses them by cost")
    checkpoint_interval: int = setting(
        0, "The steps between agents that are kept in checkpoints/STEPS; 0 keeps none", key="checkpoint_every"
    )


def rank_episodes(episodes: Sequence[Episode], ranks_by_speed: bool = False) -> tuple[int, int, float]:
    """Return a key that orders policies which played the same episodes: by successes, then by return.

    With `ranks_by_speed`, fewer steps to success rank above a higher return.
    """
    success_steps = [episode.steps for episode in episodes if episode.success]
    total_return = math.fsum(episode.total_reward for episode in episodes)
    return len(success_steps), -sum(success_steps) * ranks_by_speed, total_return


def compare_paired(candidate: Sequence[Episode], baseline: Sequence[Episode]) -> int:
    """Return 1 if `candidate` is significantly better on the same episodes, −1 if it is worse, and otherwise 0."""
    has_success = any(episode.success for episode in (*candidate, *baseline))
    scores = np.array(
        [
            [bool(episode.success) if has_success else episode.total_reward for episode in episodes]
            for episodes in (candidate, baseline)
        ],
        float,
    )
    differences = scores[0] - scores[1]
    margin = 1.96 * differences.std() / math.sqrt(len(differences))
    return int(np.sign(differences.mean())) if abs(differences.mean()) > margin else 0


class CheckpointSelector(Closeable):
    """Compares each checkpoint with the best one so far. Episode i has the same seed for every policy.

    `shared_eval_env` plays on the training environments, for a task of which no further instance may be opened.
    """

    def __init__(
        self,
        adapter: EnvAdapter,
        settings: SelectionSettings,
        between_episodes: Callable[[], None],
        shared_eval_env: EvalEnv | None = None,
    ) -> None:
        self.adapter = adapter
        self.settings = settings
        self.shared_eval_env = shared_eval_env
        self.best_policy: Policy | None = None
        self.evaluated_at = -1  # In training steps.
        self.due_at = settings.min_eval_gap
        self._best_episodes: list[Episode] = []
        self._reports_success = False
        self._between_episodes = between_episodes
        self._eval_envs: dict[int, EvalEnv] = {}  # By batch size.

    def is_due(self, steps: int, rarely_succeeds: bool = False) -> bool:
        """Return whether to evaluate now. Evaluations by cost are delayed while training `rarely_succeeds`."""
        if every := self.settings.eval_interval:
            return steps // every > max(self.evaluated_at, 0) // every
        return steps >= self.due_at * (_NO_SUCCESS_DELAY if rarely_succeeds else 1)

    def evaluate_checkpoint(
        self,
        policy: Policy,
        steps: int,
        episode_length: float,
        reports_success: bool = False,
        known_episodes: Sequence[Episode] = (),
    ) -> tuple[Result, bool]:
        """Score a checkpoint, and return its metrics and whether it is the best so far. A tie goes to the checkpoint.

        `episode_length` estimates the length of its episodes, and `reports_success` says that the task reports success.
        `known_episodes` are its first episodes, if they have been played elsewhere.
        """
        self._reports_success = reports_success
        screening_count = len(known_episodes) or min(_SCREENING_EPISODES, self._count_episodes(steps, episode_length))
        episodes = list(known_episodes) or self._play_episodes(policy, range(screening_count), episode_length)
        screening = summarize_episodes(episodes)
        order = 1
        if self.best_policy:
            order = compare_paired(episodes, self._get_best_episodes(screening_count, episode_length))
        full_count = self._count_episodes(steps, max(episode_length, screening["mean_steps"]))
        if (
            order >= 0
            and full_count > max(screening_count, _SCREENING_EPISODES)
            and self._deserves_full_evaluation(screening, is_decided=order > 0)
        ):
            episodes += self._play_episodes(policy, range(screening_count, full_count), episode_length)
        is_best = order > 0
        if order == 0:
            baseline = self._get_best_episodes(len(episodes), episode_length)
            ranks_by_speed = self.adapter.ranks_by_speed
            is_best = rank_episodes(episodes, ranks_by_speed) >= rank_episodes(baseline, ranks_by_speed)
        if is_best:
            self.best_policy, self._best_episodes = policy, episodes

        result = summarize_episodes(
            replace(episode, success=bool(episode.success)) if reports_success else episode for episode in episodes
        )
        self.evaluated_at = steps
        minimum_cost = _MIN_EPISODES * result["mean_steps"] / _COST_RATIO
        self.due_at = steps + int(max(self.settings.min_eval_gap, _MIN_GAP_FRACTION * steps, minimum_cost))
        return result, is_best

    def set_baseline(self, policy: Policy) -> None:
        """Make `policy` the baseline that checkpoints must beat. It is evaluated when it is first compared."""
        self.best_policy, self._best_episodes = policy, []

    def close(self) -> None:
        for eval_env in self._eval_envs.values():
            eval_env.close()

    def _count_episodes(self, steps: int, episode_length: float) -> int:
        """Return `eval_episodes`, or else what the cost allows, as a power of two so that the baseline's are reused."""
        affordable = _COST_RATIO * max(_MIN_GAP_FRACTION * steps, steps - self.evaluated_at) / episode_length
        return self.settings.eval_episodes or min(2 ** round(math.log2(max(affordable, _MIN_EPISODES))), _MAX_EPISODES)

    def _get_best_episodes(self, count: int, episode_length: float) -> list[Episode]:
        assert self.best_policy
        self._best_episodes += self._play_episodes(
            self.best_policy, range(len(self._best_episodes), count), episode_length
        )
        return self._best_episodes[:count]

    def _deserves_full_evaluation(self, screening: Result, is_decided: bool) -> bool:
        """On HFO and grids failures can be long, so weak checkpoints are compared on the screening episodes alone.

        If those episodes show that it is the best (`is_decided`), more only refine the score of a nearly solved task.
        """
        is_baseline_weak = len(self._best_episodes) <= _SCREENING_EPISODES
        if not (is_baseline_weak and (self.adapter.ranks_by_speed or self.adapter.may_loop)):
            return True
        fails_quickly = screening["mean_steps"] < 1.2 * (screening["mean_steps_to_success"] or 0)
        min_success_rate = 0.1 if fails_quickly else 0.9 if is_decided else 0.5
        return screening["success_rate"] is None or screening["success_rate"] >= min_success_rate

    def _play_episodes(self, policy: Policy, indices: range, episode_length: float) -> list[Episode]:
        if not indices:
            return []
        eval_env = self.shared_eval_env or self._get_eval_env(indices.stop)
        expected_length = max([episode_length, *(episode.steps for episode in self._best_episodes if episode.success)])
        episodes = []
        self._limit_loops(eval_env, expected_length)
        for episode in play_episodes(policy, eval_env, len(indices), SELECTION_SEEDS + indices.start):
            episodes.append(replace(episode, index=indices.start + episode.index))
            expected_length = max(expected_length, episode.steps * bool(episode.success))
            self._reports_success |= bool(episode.success)
            self._limit_loops(eval_env, expected_length)
            self._between_episodes()
        return sorted(episodes, key=lambda episode: episode.index)

    def _get_eval_env(self, episode_count: int) -> EvalEnv:
        is_screening = episode_count <= _SCREENING_EPISODES or not self.settings.eval_episodes
        batch_size = _SCREENING_EPISODES if is_screening else _MAX_BATCH_SIZE
        batch_size = min(batch_size, self.settings.eval_episodes or batch_size)
        if batch_size not in self._eval_envs:
            self._eval_envs[batch_size] = self.adapter.make_eval_env(batch_size)
        return self._eval_envs[batch_size]

    def _limit_loops(self, eval_env: EvalEnv, expected_length: float) -> None:
        """A map that does not report success is ranked by return, which needs complete episodes."""
        if self.adapter.may_loop and self._reports_success and isinstance(eval_env, GymEvalEnv):
            eval_env.max_steps = int(_LOOP_BASE_STEPS + _LOOP_RATIO * expected_length)
