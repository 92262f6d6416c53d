"""SBX's time from process start to a solved task, with RL Baselines3 Zoo's settings: see zoo.py.

SBX's README recommends those settings. SBX has no recurrent policy.
"""

import sbx
import zoo
from solve_timer import SolveTimer

if __name__ == "__main__":
    timer = SolveTimer(__doc__, [(env, name) for env, name in zoo.CONFIGS if hasattr(sbx, name)])
    zoo.train(getattr(sbx, timer.config_name), timer)
