"""Encoding of the other players as a set: one token per player, pooled by team (Zaheer et al., 2017)."""

import torch
from torch import Tensor, nn

from matchfit.hfo.game import world as w
from matchfit.hfo.player import features as f
from matchfit_train.encoders.geometry import Geometry

TOKEN_SIZE = 20
_POOLED_SIZE = 32  # The size of a team's pooled embedding.
_NEAREST_COUNT = 2  # The tokens of this many players per team are also passed on unpooled.
_PLAYER_SIZE = 8  # The low-speed_feature features of another player.
_GOALIE_FLAG = slice(TOKEN_SIZE - 1, TOKEN_SIZE)


class PlayerSetEncoder(nn.Module):
    """`prepare` returns the player's geometry and a token for each other player, and `forward` pools the tokens."""

    def __init__(self, teammate_count: int, opponent_count: int) -> None:
        super().__init__()
        self.player_count = teammate_count + opponent_count
        self.teams = [
            slice(first, first + count)
            for first, count in ((0, teammate_count), (teammate_count, opponent_count))
            if count
        ]
        self.geometry = Geometry(f.count_features(1))
        pooled = [team for team in self.teams if team.stop - team.start > 1]
        self.pooled_teams = pooled
        self.embed = nn.ModuleList(nn.Linear(TOKEN_SIZE, _POOLED_SIZE) for _ in pooled)
        unpooled = sum(min(team.stop - team.start, _NEAREST_COUNT) for team in self.teams) + bool(pooled)
        self.unpooled_size = self.geometry.size + TOKEN_SIZE * unpooled
        self.size = self.unpooled_size + _POOLED_SIZE * len(pooled)

    def prepare(self, obs: Tensor) -> list[Tensor]:
        """Return the unpooled features in parts, followed by any tokens to pool, [N, players × TOKEN_SIZE]."""
        tokens = self._compute_tokens(obs)
        unpooled = [tokens[:, team][:, :_NEAREST_COUNT].flatten(1) for team in self.teams]
        if not self.pooled_teams:
            return [self.geometry(obs), *unpooled]
        goalie = (tokens * tokens[..., _GOALIE_FLAG]).sum(1)  # The goalie's token has a fixed position.
        return [self.geometry(obs), *unpooled, goalie, tokens.flatten(1)]

    def forward(self, prepared: Tensor) -> Tensor:
        unpooled = prepared[:, : self.unpooled_size]
        if not self.pooled_teams:
            return unpooled
        tokens = prepared[:, self.unpooled_size : self.unpooled_size + self.player_count * TOKEN_SIZE].reshape(
            -1, self.player_count, TOKEN_SIZE
        )
        pairs = zip(self.embed, self.pooled_teams, strict=True)
        return torch.cat([unpooled, *(embed(tokens[:, team]).relu().mean(1) for embed, team in pairs)], 1)

    def _compute_tokens(self, obs: Tensor) -> Tensor:
        """Return [N, players, TOKEN_SIZE], with zeros for an unseen player. Transposed features are faster."""
        columns = obs.T.contiguous()
        numbers = f.PLAYERS + _PLAYER_SIZE * self.player_count
        number = columns[numbers : numbers + self.player_count]
        others = (columns[f.PLAYERS + index : numbers : _PLAYER_SIZE] for index in range(_PLAYER_SIZE))
        sin, cos, proximity, heading_sin, heading_cos, speed_feature, course_sin, course_cos = others
        body_sin, body_cos = columns[f.BODY_ANGLE], columns[f.BODY_ANGLE + 1]

        distance = (1 - proximity) * (f.MAX_DISTANCE / 2)
        ahead, right = distance * cos, distance * sin
        ball_distance = (1 - columns[f.BALL + 2]) * (f.MAX_DISTANCE / 2)
        ball_ahead, ball_right = ahead - ball_distance * columns[f.BALL + 1], right - ball_distance * columns[f.BALL]
        from_ball = (ball_ahead.square() + ball_right.square() + 1e-6).sqrt()
        ball_ahead, ball_right = ball_ahead / (from_ball + 1), ball_right / (from_ball + 1)
        speed = (speed_feature + 1) * f.PLAYER_MAX_SPEED

        def to_body(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            return x * body_cos + y * body_sin, y * body_cos - x * body_sin

        def to_field(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            return x * body_cos - y * body_sin, x * body_sin + y * body_cos

        east, north = to_field(ahead, right)
        x = (1 - columns[f.LINES]) * (f.LENGTH_SCALE / 2) + east
        y = (1 - columns[f.LINES + 2]) * (f.WIDTH_SCALE / 2) - w.HALF_WIDTH + north
        bearing = torch.atan(sin / (1.001 + cos)) * (4 / torch.pi)  # In units of 90°.
        token = [
            *(bearing, sin, cos, (distance + 0.5).log() - 2),
            *(x / 10 - 4, y / 8),
            *(ball_ahead, ball_right, *to_field(ball_ahead, ball_right), (from_ball + 0.5).log() - 2),
            (4 - from_ball).relu() / 2,
            *(heading_cos, heading_sin, *to_body(heading_cos, heading_sin)),
            *to_body(speed * course_cos, speed * course_sin),
            torch.ones_like(distance),
            (number < 0.015).float(),  # The goalie is number 1.
        ]
        return (torch.stack(token, 1) * (number > 0).unsqueeze(1)).permute(2, 0, 1).contiguous()
