"""matchfit's time from process start to a solved task: `ENV TARGET SEED LIMIT ALGO [KEY=VALUE ...]`.

The time includes checkpoint selection. As for the peers, it excludes the final verification on new seeds.
"""

import json
import sys
import tempfile
import time
import tomllib
from typing import Any

import psutil

import matchfit
import matchfit_train

CHECK_SEED = 1_000_000


def time_training(
    algorithm: str, env: str, target: float, seed: int, limit: float, settings: dict[str, Any], device: str = "cpu"
) -> dict[str, Any]:
    """Train until `target` is reached. A target in (0, 1] is a success rate, and any other is a mean return."""
    has_opponents = "defense_npcs" in settings.get("env", {})  # Checkpoint selection then plays harder ones.
    is_rate = 0 < target <= 1
    result: dict[str, Any] = {"solved": False}
    start_time = psutil.Process().create_time()

    def is_unsolved(row: dict[str, Any]) -> bool:
        nonlocal start_time
        pause_time = time.time()
        result.update(seconds=round(pause_time - start_time, 1), steps=row["step"])
        result["score"] = row["eval/success_rate" if is_rate else "eval/mean_reward"]
        if result["score"] >= target or has_opponents:
            scores = matchfit.evaluate(run_directory, env, 1000 if is_rate else 100, CHECK_SEED + row["step"])
            result["score"] = scores["success_rate" if is_rate else "mean_return"]
            result["solved"] = result["score"] >= target
        start_time += time.time() - pause_time
        return not result["solved"]

    with tempfile.TemporaryDirectory() as run_directory:
        matchfit_train.train(
            algorithm,
            env,
            run_directory,
            seed=seed,
            minutes=limit / 60,
            settings=settings,
            callback=is_unsolved,
            device=device,
        )
    return result


if __name__ == "__main__":
    env, target, seed, limit, algorithm, *settings = sys.argv[1:]
    overrides = tomllib.loads("\n".join(settings))
    device = overrides.pop("device", "cpu")
    print(json.dumps(time_training(algorithm, env, float(target), int(seed), float(limit), overrides, device)))
