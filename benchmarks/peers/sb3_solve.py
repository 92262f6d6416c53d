"""Stable-Baselines3's time from process start to a solved task, with RL Baselines3 Zoo's settings: see zoo.py.

RecurrentPPO is sb3-contrib's.
"""

import importlib

import torch
import zoo
from solve_timer import SolveTimer

if __name__ == "__main__":
    timer = SolveTimer(__doc__, zoo.CONFIGS)
    torch.set_num_threads(1)  # a second only slows layers as small as these
    library = importlib.import_module("sb3_contrib" if timer.config_name == "RecurrentPPO" else "stable_baselines3")
    zoo.train(getattr(library, timer.config_name), timer)
