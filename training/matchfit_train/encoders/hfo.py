"""The encoders of HFO's low-level features, which also derive the legal commands."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from matchfit.envs.spaces.observations import InputSpec
from matchfit_train.config.settings import setting
from matchfit_train.encoders.base import ILLEGAL_LOGIT, InputEncoder

_CATCH_DISTANCE = 1.3  # Meters, along the diagonal of the goalie's catch area.


@dataclass(frozen=True)
class GeometrySettings:
    geometry: bool = setting(True, "Convert the features to vectors in the player's frame", defines_network=True)
    players: bool = setting(False, "Encode the other players as a set", requires="geometry", defines_network=True)


@dataclass(frozen=True)
class HFOSettings(GeometrySettings):
    kick_in_reach: bool = setting(True, "Mask the kick unless the ball is kickable", defines_network=True)
    tackle: bool = setting(False, "Allow the tackle", defines_network=True)
    tackle_in_reach: bool = setting(
        False, "Mask the tackle unless it can reach the ball", requires="tackle", defines_network=True
    )
    mirror: bool = setting(False, "Mirror the field so that the ball is always on one side", defines_network=True)


class GeometryEncoder(InputEncoder):
    """HFO's modules are imported lazily, because they load the simulator, which other tasks do not need."""

    Settings: ClassVar[type] = GeometrySettings

    def __init__(self, source: InputSpec, settings: GeometrySettings) -> None:
        from matchfit_train.encoders.geometry import Geometry
        from matchfit_train.encoders.players import PlayerSetEncoder

        super().__init__(source, settings)
        (feature_count,) = source.shape
        self.players = PlayerSetEncoder(*source.team_sizes) if settings.players and any(source.team_sizes) else None
        self.geometry = Geometry(feature_count) if settings.geometry and not self.players else None
        self.size = part.size if (part := self.players or self.geometry) else feature_count

    def prepare(self, obs: Tensor) -> Tensor:
        return torch.cat(self._compute_parts(obs.clamp(-1, 1)), 1)

    def forward(self, prepared: Tensor) -> Tensor:
        return self.players(prepared) if self.players else prepared[:, : self.size]

    def _compute_parts(self, obs: Tensor) -> list[Tensor]:
        if self.players:
            return self.players.prepare(obs)
        return [self.geometry(obs) if self.geometry else obs]


class HFOEncoder(GeometryEncoder):
    """For the low-level commands. A prepared row holds the features, any reflection sign, and the action mask."""

    Settings = HFOSettings
    command_count = 4

    def __init__(self, source: InputSpec, settings: HFOSettings) -> None:
        from matchfit_train.encoders.mirror import Mirror

        super().__init__(source, settings)
        self.settings = settings
        self.mirror = Mirror(*source.shape) if settings.mirror else None

    def get_action_mask(self, prepared: Tensor) -> Tensor:
        return prepared[:, -self.command_count :]

    def get_reflection(self, prepared: Tensor) -> Tensor | None:
        return prepared[:, -self.command_count - 1 : -self.command_count] if self.mirror else None

    def _compute_parts(self, obs: Tensor) -> list[Tensor]:
        obs, *reflection = self.mirror(obs) if self.mirror else (obs,)
        mask = torch.where(torch.stack(self._list_legal_commands(obs), 1), 0.0, ILLEGAL_LOGIT)
        return [*super()._compute_parts(obs), *reflection, mask]

    def _list_legal_commands(self, obs: Tensor) -> list[Tensor]:
        from matchfit.hfo.game import world as w
        from matchfit.hfo.player import features as f

        always = obs[:, 0] >= -1
        can_tackle = always if self.settings.tackle else ~always
        if self.settings.tackle_in_reach:
            can_tackle = (_get_ball_distance(obs) < w.TACKLE_LENGTH) & (obs[:, f.BALL + 1] > 0)
        return [always, always, can_tackle, obs[:, f.KICKABLE] > 0 if self.settings.kick_in_reach else always]


class GoalieEncoder(HFOEncoder):
    """Adds the catch, which is legal for the goalie when the ball is within its reach."""

    command_count = 5

    def _list_legal_commands(self, obs: Tensor) -> list[Tensor]:
        other_count = sum(self.source.team_sizes)
        is_goalie = (obs[:, -1 - other_count : -1] - 0.01).abs().amin(1) > 0.005  # No other player is number 1.
        return [*super()._list_legal_commands(obs), is_goalie & (_get_ball_distance(obs) < _CATCH_DISTANCE)]


def _get_ball_distance(obs: Tensor) -> Tensor:
    from matchfit.hfo.player import features as f

    return (1 - obs[:, f.BALL + 2]) * (f.MAX_DISTANCE / 2)
