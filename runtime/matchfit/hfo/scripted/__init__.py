"""The built-in attackers, defenders and goalie."""
