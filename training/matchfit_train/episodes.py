"""Statistics of the training episodes."""

from collections import deque
from typing import Any

import numpy as np

from matchfit_train.buffers.rollout import Rollout

WINDOW_SIZE = 100
CONVERGED_SUCCESS_RATE = 0.95
_RARE_SUCCESS_RATE = 0.25
_SHORT_WINDOW_SIZE = 30
_MAX_LOGGED_ENVS = 1024  # Further environments add nothing to a window of 100 episodes, and stay on the device.
_MAX_PENDING_EPISODES = 100_000  # These wait behind an earlier episode, which may never end.
_SUCCESS, _LENGTH, _RETURN, _END_STEP = range(4)  # The entries of an episode's record.


class EpisodeLog:
    """Reports the last 100 episodes to end, as Stable-Baselines3 does, and detects convergence.

    Convergence counts episodes in the order in which they began, because quick successes would hide slow failures.
    """

    def __init__(self, num_envs: int) -> None:
        num_envs = min(num_envs, _MAX_LOGGED_ENVS)
        self.episode_ids = np.arange(num_envs)  # Episodes are numbered in the order in which they begin.
        self.lengths = np.zeros(num_envs, np.int64)
        self.returns = np.zeros(num_envs)
        self.started_count = num_envs
        self.finished_count = 0
        self.next_ordered_id = 0
        self.pending: dict[int, list[float]] = {}  # Episodes that have ended while an earlier one continues.
        self.by_start: deque[list[float]] = deque(maxlen=WINDOW_SIZE)
        self.by_end: deque[list[float]] = deque(maxlen=WINDOW_SIZE)
        self.success_count = 0.0  # In `by_start`.
        self.reports_success = False
        self.converged_at: int | None = None

    @property
    def rarely_succeeds(self) -> bool:
        """Whether the task reports success, and few of the last episodes to end had it."""
        success_count = sum(record[_SUCCESS] for record in self.by_end)
        return self.reports_success and success_count < _RARE_SUCCESS_RATE * len(self.by_end)

    @property
    def expected_length(self) -> float:
        """An estimate of the episode length, in steps, without a bias towards short episodes."""
        return float(np.array(self.by_start)[:, _LENGTH].mean() if self.by_start else max(1, self.lengths.max()))

    def add_rollout(self, rollout: Rollout, first_step: int, last_step: int) -> None:
        columns = rollout.task_reward, rollout.done, rollout.success, rollout.is_autoreset_step
        arrays = [column[:, : len(self.lengths)].cpu().numpy() for column in columns]
        for time, row in enumerate(zip(*arrays, strict=True), 1):
            self.add_step(*row, step=first_step + (last_step - first_step) * time // len(arrays[0]))  # type: ignore[misc]

    def add_step(
        self, reward: np.ndarray, done: np.ndarray, success: np.ndarray, is_autoreset_step: np.ndarray, step: int
    ) -> None:
        self.lengths += ~is_autoreset_step
        self.returns += reward
        indices = np.flatnonzero(done & ~is_autoreset_step)
        if not len(indices):
            return
        self.reports_success = self.reports_success or not np.isnan(success[indices]).all()
        columns = success[indices] == 1, self.lengths[indices], self.returns[indices], np.full(len(indices), step)
        records = np.array(columns).T.tolist()
        self.by_end.extend(records)
        self.finished_count += len(records)
        numbered = zip(self.episode_ids[indices].tolist(), records, strict=True)
        self.pending.update((number, record) for number, record in numbered if number >= self.next_ordered_id)
        self.episode_ids[indices] = self.started_count + np.arange(len(indices))
        self.started_count += len(indices)
        self.lengths[indices] = self.returns[indices] = 0
        while self.next_ordered_id in self.pending or len(self.pending) > _MAX_PENDING_EPISODES:
            if record := self.pending.pop(self.next_ordered_id, None):
                self._add_ordered(record)
            self.next_ordered_id += 1

    def discard_unfinished(self) -> None:
        """Discard the episodes in progress, and exclude those that began after them from convergence."""
        self.pending.clear()
        self.next_ordered_id = self.started_count
        self.episode_ids = self.started_count + np.arange(len(self.episode_ids))
        self.started_count += len(self.episode_ids)
        self.lengths[:] = self.returns[:] = 0

    def compute_metrics(self) -> dict[str, float]:
        if not self.by_end:
            return {}
        columns = np.array(self.by_end).T
        metrics = {
            "rollout/ep_len_mean": columns[_LENGTH].mean(),
            "rollout/ep_rew_mean": columns[_RETURN].mean(),
            "rollout/last30_len_mean": columns[_LENGTH, -_SHORT_WINDOW_SIZE:].mean(),
            "rollout/last30_len_std": columns[_LENGTH, -_SHORT_WINDOW_SIZE:].std(),
        }
        if self.reports_success:
            metrics["rollout/success_rate"] = columns[_SUCCESS].mean()
        if self.converged_at:
            metrics["rollout/converged_at"] = self.converged_at
        return metrics

    def state_dict(self) -> dict[str, Any]:
        pending = np.array([[number, *record] for number, record in self.pending.items()])
        return vars(self) | {"pending": pending, "by_start": np.array(self.by_start), "by_end": np.array(self.by_end)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in vars(self)})
        self.pending = {int(number): record for number, *record in state["pending"].tolist()}
        self.by_start, self.by_end = (deque(state[name].tolist(), WINDOW_SIZE) for name in ("by_start", "by_end"))
        if len(self.lengths) > _MAX_LOGGED_ENVS:  # Format 2 logged every environment.
            vars(self).update({name: state[name][:_MAX_LOGGED_ENVS] for name in ("episode_ids", "lengths", "returns")})
            self.pending.clear()
            self.next_ordered_id = self.started_count

    def _add_ordered(self, record: list[float]) -> None:
        is_full = len(self.by_start) == WINDOW_SIZE
        self.success_count += record[_SUCCESS] - (self.by_start[0][_SUCCESS] if is_full else 0)
        self.by_start.append(record)
        is_converged = len(self.by_start) == WINDOW_SIZE and self.success_count >= CONVERGED_SUCCESS_RATE * WINDOW_SIZE
        if self.converged_at is None and is_converged:
            self.converged_at = int(max(episode[_END_STEP] for episode in self.by_start))
