"""The timer and evaluation that every peer's script uses: `SCRIPT ENV TARGET SEED LIMIT CONFIG`.

The timer starts with the process, and pauses during evaluation. The policy is evaluated, on seeds that training does
not use, whenever the elapsed time has grown by 5%, or by 20% while its score is under half the target. A target in (0,
1] is a success rate over 1,000 episodes, and any other is a mean return over 100. The policy acts greedily. On a grid
map, where a greedy policy can loop, it may instead pass by sampling, unless `--greedy` is given. The last line of
output is the result, as JSON.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Collection

import psutil

CARTPOLE, PENDULUM, LANDER = "CartPole-v1", "Pendulum-v1", "LunarLander-v3"
DOOR_KEY, FOUR_ROOMS, MEMORY = "MiniGrid-DoorKey-8x8-v0", "matchfit/FourRooms-v1", "MiniGrid-MemoryS11-v0"
EMPTY_GOAL = "matchfit/HFO-EmptyGoal-v0"
MAPS = (DOOR_KEY, FOUR_ROOMS, MEMORY)

CHECK_SEED = 1_000_000
CHECK_INTERVAL, LOW_SCORE_INTERVAL = 1.05, 1.2
# Each round's episode count, and the fraction by which a score may miss the target and still reach the next round.
RATE_ROUNDS = ((20, 0.2), (100, 0.05), (1000, 0.0))
RETURN_ROUNDS = ((5, 0.2), (100, 0.0))

Scorer = Callable[[int, int, bool], float]  # Takes the episode count, the seed, and whether to act greedily.


class SolveTimer:
    def __init__(self, description: str | None, configs: Collection[tuple[str, str]]) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("env", choices=sorted({env for env, _ in configs}))
        parser.add_argument("target", type=float, help="the success rate or mean return that solves it")
        parser.add_argument("seed", type=int)
        parser.add_argument("limit", type=float, help="seconds, without checks")
        parser.add_argument("config_name", choices=sorted({config_name for _, config_name in configs}))
        parser.add_argument("--greedy", action="store_true", help="do not let a policy pass by sampling")
        arguments = parser.parse_args()
        if (arguments.env, arguments.config_name) not in configs:
            parser.error(f"there is no config {arguments.config_name} for {arguments.env}")
        self.env, self.config_name, self.seed = arguments.env, arguments.config_name, arguments.seed
        self.target, self.limit = arguments.target, arguments.limit
        self.may_sample = arguments.env in MAPS and not arguments.greedy
        self.start_time = psutil.Process().create_time()
        self.next_check = 0.0

    def check_progress(self, steps: int, scorer: Scorer, is_last: bool = False) -> None:
        """Call this after each update. It ends the process once the task is solved, or time or steps have run out."""
        pause_time = time.time()
        seconds = pause_time - self.start_time
        is_last = is_last or seconds >= self.limit
        if seconds < self.next_check and not is_last:
            return
        score, greedy = self.compute_score(scorer, CHECK_SEED + steps, greedy=True), True
        if score < self.target and self.may_sample:
            score, greedy = max((score, True), (self.compute_score(scorer, CHECK_SEED + steps, greedy=False), False))
        solved = score >= self.target
        result = {"solved": solved, "seconds": round(seconds, 1), "steps": steps, "score": score, "greedy": greedy}
        print(json.dumps(result), flush=True)
        if solved or is_last:
            os._exit(0)  # not every trainer can be stopped from a callback
        self.next_check = seconds * (
            LOW_SCORE_INTERVAL if score < self.target - abs(self.target) / 2 else CHECK_INTERVAL
        )
        self.start_time += time.time() - pause_time

    def compute_score(self, scorer: Scorer, seed: int, greedy: bool) -> float:
        for episodes, margin in RATE_ROUNDS if 0 < self.target <= 1 else RETURN_ROUNDS:
            score = scorer(episodes, seed, greedy)
            if score < self.target - margin * abs(self.target):
                break
            seed += episodes
        return score
