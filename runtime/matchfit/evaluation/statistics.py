"""Summary statistics of evaluation episodes."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from matchfit.evaluation.loop import Episode


def compute_wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a success rate, which is valid near 0 and 1."""
    z = 1.959964
    center = successes + z * z / 2
    half_width = z * math.sqrt(successes * (trials - successes) / max(trials, 1) + z * z / 4)
    return max(0.0, (center - half_width) / (trials + z * z)), min(1.0, (center + half_width) / (trials + z * z))


def summarize_episodes(episodes: Iterable[Episode]) -> dict[str, Any]:
    """Return the metrics of `episodes`. A metric without data is None.

    If any episode reports success or failure, episodes that report neither count as failures.
    """
    ordered = sorted(episodes, key=lambda episode: episode.index)
    steps = [episode.steps for episode in ordered]
    success_steps = [episode.steps for episode in ordered if episode.success]
    returns = [episode.total_reward for episode in ordered if not math.isnan(episode.total_reward)]
    reports_success = any(episode.success is not None for episode in ordered)
    return {
        "episodes": len(ordered),
        "success_rate": len(success_steps) / len(ordered) if reports_success else None,
        "success_interval": list(compute_wilson_interval(len(success_steps), len(steps))) if reports_success else None,
        "mean_steps_to_success": float(np.mean(success_steps)) if success_steps else None,
        "mean_steps": float(np.mean(steps)) if ordered else None,
        "std_steps": float(np.std(steps)) if ordered else None,
        "mean_return": float(np.mean(returns)) if returns else None,
        "std_return": float(np.std(returns)) if returns else None,
        "outcomes": dict(Counter(episode.outcome for episode in ordered).most_common()),
    }
