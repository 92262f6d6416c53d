"""Storage for experience: rollouts, and the replay buffer."""
