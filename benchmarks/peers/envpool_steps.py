"""EnvPool's steps per CPU second with one worker thread: `SCRIPT ENV NUM_ENVS STEP_COUNT`."""

import sys
import time

import envpool
import numpy as np

num_envs, step_count = map(int, sys.argv[2:])
env = envpool.make(sys.argv[1], env_type="gymnasium", num_envs=num_envs, num_threads=1)
actions = np.random.default_rng(0).integers(env.action_space.n, size=(step_count, num_envs))
env.reset()
start_time = time.process_time()
for step_actions in actions:
    env.step(step_actions)
print(actions.size / (time.process_time() - start_time))
