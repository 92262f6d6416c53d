"""The sections of the preset files in `config/presets` that each group of algorithms reads.

Every algorithm reads the section `run` first. A later section overrides an earlier one.
"""

PPO = ("on_policy",)
FEED_FORWARD_PPO = (*PPO, "ppo")
A2C = (*PPO, "a2c")
HPPO = (*PPO, "hppo")
OFF_POLICY = ("off_policy",)
PDDPG = (*OFF_POLICY, "pddpg")
MPDQN = (*OFF_POLICY, "mpdqn")
SAC = (*OFF_POLICY, "sac")
