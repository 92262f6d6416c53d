"""Importing this module registers matchfit's environments with Gymnasium."""

import gymnasium

_HFO_SETTINGS: dict[str, dict] = {
    "": {},
    "EmptyGoal-": {},
    "Keeper-": {"defense_npcs": 1},
    "Offense-": {"defense_npcs": 1, "features": "padded"},
    "Defense-": {"offense_agents": 0, "offense_npcs": 1, "defense_agents": 1, "features": "padded"},
}

for _name, _settings in _HFO_SETTINGS.items():
    gymnasium.register(
        f"matchfit/HFO-{_name}v0",
        entry_point="matchfit.hfo.envs.env:HFOEnv",
        vector_entry_point="matchfit.hfo.envs.env:HFOVectorEnv",
        kwargs=_settings,
    )

for _name, _map in {"Empty-16x16-v1": "TwoRooms", "FourRooms-v1": "CornerFourRooms"}.items():
    gymnasium.register(
        f"matchfit/{_name}",
        entry_point=f"matchfit.grid.maps:{_map}Env",
        vector_entry_point=f"matchfit.grid.vector:{_map}VectorEnv",
    )

for _name in ("Platform", "Goal"):
    gymnasium.register(
        f"matchfit/{_name}-v0",
        entry_point=f"matchfit.envs.tasks.{_name.lower()}:{_name}Env",
        vector_entry_point=f"matchfit.envs.tasks.{_name.lower()}:{_name}VectorEnv",
    )
