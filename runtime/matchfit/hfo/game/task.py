"""The task definition: the line-up and the rules. The settings have the names of upstream's flags."""

from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from matchfit.errors import MatchfitError, suggest_name
from matchfit.hfo.game.world import DEFENSE, OBJECT, OFFENSE, RULES, SHAPINGS

TEAM_NAMES = {OFFENSE: "base_left", DEFENSE: "base_right"}
_ATTACKER_NUMBERS = (11, 7, 8, 9, 10, 6, 3, 2, 4, 5)  # In the order in which upstream assigns them.
_DEFENDER_NUMBERS = (1, 2, 3, 4, 5, 6, 7, 8, 11, 9, 10)
INTERFACE_SETTINGS = ("features", "actions", "flat_actions")  # They concern only the agents, not the server.
LINE_UP_SETTINGS = ("offense_agents", "offense_npcs", "defense_agents", "defense_npcs", "agent_play_goalie")
TRAINING_SETTINGS = ("opponents", "starts", "shaping", "senses")  # Only the simulator has them.
FEATURE_SETS = ("low", "high", "unmirrored", "padded")
_CHOICES = {
    "opponents": ("base", "varied", "graded"),
    "starts": ("base", "varied"),
    "shaping": SHAPINGS,
    "senses": ("full", "sight", "mixed"),
    "features": FEATURE_SETS,
}
_BALL_LOWER_BOUNDS = {"x": 0, "y": -1}
_MAX_INTEGER = (1 << 31) - 1


@dataclass(frozen=True)
class Task:
    """The settings of an HFO environment or server. docs/hfo.md describes each of them."""

    offense_agents: int = 1
    offense_npcs: int = 0
    defense_agents: int = 0
    defense_npcs: int = 0
    agent_play_goalie: bool = False
    frames_per_trial: int = 500
    untouched_time: int = 100
    offense_on_ball: int = 0
    ball_x_min: float = 0.0
    ball_x_max: float = 0.2
    ball_y_min: float = -0.8
    ball_y_max: float = 0.8
    deterministic: bool = False
    opponents: str = "base"
    starts: str = "base"
    shaping: str = "own"
    senses: str = "full"
    features: str = "low"
    actions: str = "low"
    flat_actions: bool = False

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Return the task with these settings, after checking their names and types."""
        if settings.get("shaping") == 2015:  # The command line parses this name as an integer.
            settings = settings | {"shaping": "2015"}
        setting_types = {field.name: type(field.default) for field in fields(cls)}
        for name, value in settings.items():
            if name not in setting_types:
                raise MatchfitError(f"HFO has no setting {name!r}; {suggest_name(name, setting_types)}")
            allowed_type = {int: Integral, float: Real}.get(setting_types[name], setting_types[name])
            if not isinstance(value, allowed_type) or (isinstance(value, bool) and allowed_type is not bool):
                raise MatchfitError(
                    f"the HFO setting {name} must be of type {setting_types[name].__name__}, not {value!r}"
                )
        return cls(**settings)

    def __post_init__(self) -> None:
        if min(self.offense_agents, self.offense_npcs, self.defense_agents, self.defense_npcs) < 0:
            raise MatchfitError("the numbers of agents and NPCs must be 0 or more")
        if not 1 <= self.attackers <= 10:
            raise MatchfitError(f"the offense has {self.attackers} players; give it 1 to 10 agents and NPCs in all")
        if self.defenders > 11:
            raise MatchfitError(f"the defense has {self.defenders} players; give it at most 11 agents and NPCs in all")
        if self.agent_play_goalie and not self.defense_agents:
            raise MatchfitError("agent_play_goalie requires defense_agents of 1 or more")
        for name in ("frames_per_trial", "untouched_time", "offense_on_ball"):
            if abs(getattr(self, name)) > _MAX_INTEGER:
                raise MatchfitError(f"{name} is {getattr(self, name)}; give a number within ±{_MAX_INTEGER}")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise MatchfitError(f"{name} is {getattr(self, name)!r}; give {' or '.join(choices)}")
        if self.features == "high" and self.offense_agents and self.defense_agents and self.attackers != self.defenders:
            raise MatchfitError(
                f"with features=high, teams of unequal size ({self.attackers} and {self.defenders}) have different "
                "feature counts; put agents on one side only, or use teams of equal size"
            )
        for axis in _BALL_LOWER_BOUNDS:
            self._validate_ball_range(axis)

    def _validate_ball_range(self, axis: str) -> None:
        names, lower_bound = (f"ball_{axis}_min", f"ball_{axis}_max"), _BALL_LOWER_BOUNDS[axis]
        for name in names:
            if not lower_bound <= getattr(self, name) <= 1:
                raise MatchfitError(
                    f"{name} is {getattr(self, name):g}, but it is a fraction of the half pitch, not meters; "
                    f"give a number from {lower_bound} to 1"
                )
        low, high = (getattr(self, name) for name in names)
        if low > high:
            raise MatchfitError(
                f"{names[0]} is {low:g}, which is above {names[1]}, {high:g}; "
                f"set both, with {lower_bound} ≤ {names[0]} ≤ {names[1]} ≤ 1"
            )

    @property
    def attackers(self) -> int:
        return self.offense_agents + self.offense_npcs

    @property
    def defenders(self) -> int:
        return self.defense_agents + self.defense_npcs

    @property
    def agents(self) -> int:
        return self.offense_agents + self.defense_agents

    @property
    def feature_set(self) -> int:
        return FEATURE_SETS.index(self.features)

    @property
    def has_agent_goalie(self) -> bool:
        return bool(self.defense_agents and (self.agent_play_goalie or not self.defense_npcs))

    @property
    def has_opponents(self) -> bool:
        """Whether the agents are all on one side, and have opponents."""
        return bool(self.defenders) and not (self.offense_agents and self.defense_agents)

    def swap_sides(self) -> Self:
        """Return the same match with agents in place of this task's opponents, and NPCs in place of its agents."""
        attacking = bool(self.defense_agents)
        return replace(
            self,
            offense_agents=self.attackers * attacking,
            offense_npcs=self.attackers * (not attacking),
            defense_agents=self.defenders * (not attacking),
            defense_npcs=self.defenders * attacking,
            agent_play_goalie=not attacking,
            **{field.name: field.default for field in fields(self) if field.name in INTERFACE_SETTINGS},  # type: ignore[arg-type]
        )

    def get_standard_settings(self) -> dict[str, Any]:
        """Return the settings of the standard task that has this line-up, features and actions."""
        return vars(type(self)()) | {name: getattr(self, name) for name in LINE_UP_SETTINGS + INTERFACE_SETTINGS}

    def make_objects(self) -> np.ndarray:
        defenders = sorted(_DEFENDER_NUMBERS[: self.defenders])
        objects = make_objects(sorted(_ATTACKER_NUMBERS[: self.attackers]), defenders)
        attacking, defending = objects[objects["side"] == OFFENSE], np.flatnonzero(objects["side"] == DEFENSE)
        objects["is_scripted"][1 : 1 + self.attackers] = ~np.isin(
            attacking["number"], _ATTACKER_NUMBERS[: self.offense_agents]
        )
        npcs = defending[self.defense_agents :] if self.agent_play_goalie else defending[: self.defense_npcs]
        objects["is_scripted"][npcs] = True
        objects["shaping"] = SHAPINGS.index(self.shaping)
        if self.opponents != "base":
            objects["is_randomized"] = objects["is_scripted"] & (
                objects["side"] == (DEFENSE if self.offense_agents else OFFENSE)
            )
        return objects

    def get_agent_indices(self) -> np.ndarray:
        """Return the agents' indices in the match's objects."""
        return np.flatnonzero(~self.make_objects()["is_scripted"])[1:]

    def get_agent_sides(self) -> list[int]:
        """Return each agent's side."""
        return [OFFENSE] * self.offense_agents + [DEFENSE] * self.defense_agents

    def make_rules(self) -> np.ndarray:
        rules = np.zeros(1, RULES)
        for name in ("frames_per_trial", "untouched_time", "offense_on_ball"):
            rules[name] = getattr(self, name)
        for name in ("ball_x_min", "ball_x_max", "ball_y_min", "ball_y_max"):
            rules[name] = getattr(self, name)
        rules["varied_starts"] = self.starts == "varied"
        rules["is_graded"] = self.opponents == "graded"
        rules["is_partially_observed"] = self.senses != "full"
        rules["noise"] = not self.deterministic
        return rules

    def to_server_flags(self) -> list[str]:
        """Return the command-line flags that make an HFO server run this task with its own scripted players."""
        names = [field.name for field in fields(self) if field.name not in INTERFACE_SETTINGS + TRAINING_SETTINGS]
        values = {"--" + name.replace("_", "-"): getattr(self, name) for name in names}
        return [flag if value is True else f"{flag}={value}" for flag, value in values.items() if value is not False]


def make_objects(attackers: list[int], defenders: list[int]) -> np.ndarray:
    """Return the objects of a match: the ball, and players with these uniform numbers."""
    objects = np.zeros(1 + len(attackers) + len(defenders), OBJECT)
    objects["side"][1:] = [OFFENSE] * len(attackers) + [DEFENSE] * len(defenders)
    objects["number"][1:] = attackers + defenders
    objects["is_goalie"] = (objects["side"] == DEFENSE) & (objects["number"] == 1)
    return objects
