"""Which features are invalid without full state, by the rules of upstream's binding."""

import numpy as np

from matchfit.hfo.client.messages import Belief
from matchfit.hfo.client.tracking import PLAYER_TIMEOUT
from matchfit.hfo.game import visual_sensor as s
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import PROXIMITY_RADIUS
from matchfit.hfo.player import feature_sets, features

# A quantity is invalid when it is this many cycles old. A player's position uses FORGOTTEN_AFTER.
_BALL_POSITION_TIMEOUT, _BALL_VELOCITY_TIMEOUT, _PLAYER_VELOCITY_TIMEOUT = 5, 10, 5
# Two sightings give a velocity if they are at most this many cycles apart, and within this many meters.
_MAX_DIFFERENCE_CYCLES, _MAX_DIFFERENCE_DISTANCE = 2, 40.0


class FeatureValidity:
    """Counts the cycles since each player was identified. The counts continue across trials."""

    def __init__(self, belief: Belief) -> None:
        self._belief = belief
        self.position_ages = np.full(len(belief.objects), PLAYER_TIMEOUT)
        self._velocity_ages = np.full(len(belief.objects), _PLAYER_VELOCITY_TIMEOUT)
        self._ball_velocity_age = _BALL_VELOCITY_TIMEOUT
        self._last_positions = np.zeros(len(belief.objects), complex)

    def record_heard_position(self, index: int, position: complex) -> None:
        self.position_ages[index], self._last_positions[index] = 0, position

    def update_ages(self, is_seen: np.ndarray, detections: np.ndarray) -> None:
        """Advance by one cycle. A sighting identifies a goalie, and others by their number or their last position."""
        belief, ages = self._belief, self.position_ages
        objects, side = belief.objects, int(belief.player["side"])
        ages += 1
        self._velocity_ages += 1
        self._ball_velocity_age += 1
        positions = objects["x"] + 1j * objects["y"]
        distances = abs(positions - positions[belief.player_index])
        match_radii = w.PLAYER_MAX_SPEED * ages + 2 * s.MOVING_STEP * distances + 2
        is_identified = is_seen & (ages < PLAYER_TIMEOUT) & (abs(positions - self._last_positions) < match_radii)
        is_identified |= is_seen & objects["is_goalie"]
        has_velocity = (ages <= _MAX_DIFFERENCE_CYCLES) & (distances < _MAX_DIFFERENCE_DISTANCE)
        self._velocity_ages[is_identified] = np.where(has_velocity, ages, _PLAYER_VELOCITY_TIMEOUT)[is_identified]
        for object_type, number in zip(detections["type"].tolist(), detections["identifier"].tolist(), strict=True):
            if object_type in (s.TEAMMATE, s.OPPONENT) and (
                index := belief.indices.get((side if object_type == s.TEAMMATE else -side, number))
            ):
                is_identified[index], self._velocity_ages[index] = True, 0
        has_ball_velocity = (detections["count"][detections["type"] == s.BALL] > s.DIRECTION_CHANGE).any()
        if has_ball_velocity or (is_seen[0] and distances[0] < PROXIMITY_RADIUS):
            self._ball_velocity_age = 0
        ages[is_identified] = 0
        self._last_positions[is_identified] = positions[is_identified]
        objects["is_unknown"] &= ages >= PLAYER_TIMEOUT

    def observe(self, out: np.ndarray, high_level: bool, ball_age: int) -> None:
        """Fill `out` with the features, with upstream's placeholder values for those that are invalid."""
        objects, index = self._belief.objects.copy(), self._belief.player_index
        is_invalid = self.position_ages >= PLAYER_TIMEOUT
        is_opponent = objects["side"] == -objects["side"][index]
        if not high_level:
            objects["is_unknown"] = is_invalid
            feature_sets.write_features(objects, index, feature_sets.LOW, out)
            self._mask_low_level(out, int(is_opponent.sum()), ball_age)
            return
        # An opponent whose number is unknown counts in distances and open angles, but is not listed.
        objects["is_unknown"] |= is_invalid & ~is_opponent
        feature_sets.write_features(objects, index, feature_sets.HIGH, out)
        if (is_invalid & is_opponent).any():
            objects["is_unknown"] = is_invalid
            identified_only, opponent_list = np.empty_like(out), slice(-2 - 3 * is_opponent.sum(), -2)
            feature_sets.write_features(objects, index, feature_sets.HIGH, identified_only)
            out[opponent_list] = identified_only[opponent_list]

    def _mask_low_level(self, out: np.ndarray, opponent_count: int, ball_age: int) -> None:
        if ball_age >= _BALL_POSITION_TIMEOUT:
            out[features.BALL - 1 : features.BALL + 3] = -1, 0, 0, 0
        if self._ball_velocity_age >= _BALL_VELOCITY_TIMEOUT:
            out[features.BALL_VELOCITY - 1 : features.PLAYERS] = -1, 0, 0, 0
        player_count, side = len(self._belief.objects) - 2, int(self._belief.player["side"])
        for rank, scaled_number in enumerate(out[features.PLAYERS + 8 * player_count : -1].tolist()):
            key = side if rank < player_count - opponent_count else -side, round(100 * scaled_number)
            if (index := self._belief.indices.get(key)) and self._velocity_ages[index] >= _PLAYER_VELOCITY_TIMEOUT:
                out[features.PLAYERS + 8 * rank :][5:8] = 0
