"""The rules of the game: the pitch, the physics, the referee and the task definition."""
