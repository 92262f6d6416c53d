"""A player's observations, actions and rewards. The simulator and the client share them."""
