"""Half Field Offense: the simulator, the wire protocol, a player and a server."""
