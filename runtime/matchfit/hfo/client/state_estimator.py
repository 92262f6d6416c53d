"""A player's state estimation on a server that sends no full state."""

import cmath
import math

import numpy as np

from matchfit.envs.kernels.rng import make_rng_states
from matchfit.hfo.client import neck_control, say_codec, say_protocol, tracking
from matchfit.hfo.client.messages import Belief, parse_numbers
from matchfit.hfo.client.see_parser import parse_see
from matchfit.hfo.client.validity import FeatureValidity
from matchfit.hfo.game.visual_sensor import DETECTION, MAX_DETECTIONS
from matchfit.hfo.player.actions import Command

_VIEW_WIDTHS = ("narrow", "normal", "wide")  # a view comes every 1, 2 or 3 cycles
_NARROW, _NORMAL, _WIDE = range(3)
_REAR_SCAN_CYCLES, _REAR_SCAN_INTERVAL = 3, 8
_BALL_SCAN_AGE, _TEAMMATE_SCAN_AGE = 3, 15  # the cycles without a sighting that start a rear scan


class StateEstimator:
    def __init__(self, belief: Belief, team: str) -> None:
        self.belief = belief
        self._team = team.encode()
        self._trackers = np.zeros(1, tracking.TRACKER)
        self._ages = self._trackers["ages"][0]
        self._detections = np.zeros(MAX_DETECTIONS, DETECTION)
        self._rng_state = make_rng_states([0])
        self._view_width = _NARROW
        self._cycles_since_rear_scan, self._rear_scan_degrees = _REAR_SCAN_INTERVAL, 0.0
        self.validity: FeatureValidity | None = None
        self.keeps_stale_ball = False  # Whether the estimate starts at the previous trial's, as upstream's does.
        self.reset()

    @property
    def ball_age(self) -> int:
        return int(self._ages[0])

    def enable_scanning(self) -> None:
        """Also search for the other players, and mark those that have not been seen recently as unknown."""
        self._trackers["is_scanning"] = len(self.belief.objects) > 2
        self.validity = FeatureValidity(self.belief)

    def reset(self) -> None:
        tracking.reset_belief(self.belief.objects, self._trackers, self.keeps_stale_ball)

    def predict(self) -> None:
        """Advance the belief by one cycle, with the last command that was sent."""
        tracking.predict_belief(self.belief.objects, self.belief.player_index, self._trackers, self._rng_state)

    def correct_belief(self, senses: bytes, view: bytes) -> None:
        stamina, effort, capacity, speed, direction, neck = parse_numbers(senses)
        detections = self._detections[: parse_see(view, self._team, self._detections)]
        body_state = stamina, effort, capacity, speed, direction, neck
        tracking.correct_belief(self.belief.objects, self.belief.player_index, self._trackers, body_state, detections)
        if self.validity:
            self.validity.update_ages(self._ages[: len(self.belief.objects)] == 0, detections)

    def hear_positions(self, message: str) -> None:
        """Take the positions that a scripted teammate reports, for players that were not seen in the last cycle."""
        if not self.validity:
            return
        side = int(self.belief.player["side"])
        for (team, number), position in say_codec.decode_positions(message).items():
            index = self.belief.indices.get((side * team, number))
            if index and index != self.belief.player_index:
                self.validity.record_heard_position(index, side * position)
                if self._ages[index]:
                    self.belief.kinematics[index, :2] = side * position.real, side * position.imag
                    self._ages[index] = min(self._ages[index], 1)

    def encode_belief(self) -> str:
        """Return the message for teammates. Call it after this cycle's command has been selected."""
        objects, trackers = self.belief.objects.copy(), self._trackers.copy()
        tracking.predict_belief(objects, self.belief.player_index, trackers, self._rng_state)
        return say_protocol.encode_message(objects, self.belief.player_index, trackers)

    def update_attention(self) -> str:
        """Return the `attentionto` command if the best teammate to listen to has changed, and otherwise ""."""
        index = say_protocol.select_speaker(self.belief.objects, self.belief.player_index)
        if index == self._trackers["attention_index"][0]:
            return ""
        self._trackers["attention_index"] = index
        return f"(attentionto our {self.belief.objects['number'][index]})"

    def hear(self, text: str) -> None:
        say_protocol.merge_message(text, self.belief.objects, self.belief.player_index, self._trackers)

    def control_neck(self, command: Command, may_search: bool) -> tuple[Command, float]:
        """Return the body command and the degrees to turn the neck. `may_search` prioritizes a lost ball."""
        return neck_control.control_neck(
            self.belief.objects, self.belief.player_index, self._trackers, command, may_search
        )

    def adjust_view(self, neck_turn: float, may_search: bool) -> tuple[float, str]:
        """Return the degrees to turn the neck, in place of `neck_turn`, and any `change_view` command that is due.

        A narrow view reaches 120° from the body. A rear scan, one wide view with the neck at ±90°, reaches 180°.
        """
        if not self.validity:
            return neck_turn, ""
        is_ball_lost = self.ball_age >= tracking.BALL_TIMEOUT
        self._cycles_since_rear_scan += 1
        if self._cycles_since_rear_scan >= _REAR_SCAN_INTERVAL and not (is_ball_lost and may_search):
            self._start_rear_scan_if_due()
        width = _NORMAL if is_ball_lost else _NARROW
        if self._cycles_since_rear_scan < _REAR_SCAN_CYCLES:
            width, neck_turn = _WIDE, self._rear_scan_degrees - math.degrees(self._trackers["neck"][0])
        if width == self._view_width:
            return neck_turn, ""
        self._trackers["view_width"] = self._view_width = width
        return neck_turn, f"(change_view {_VIEW_WIDTHS[width]} high)"

    def _start_rear_scan_if_due(self) -> None:
        """Scan the side where the missing object was last known to be, or the other side if that has just failed."""
        objects, player = self.belief.objects, self.belief.player
        ages = self._ages[: len(objects)] * (objects["side"] == player["side"])
        index = 0 if self.ball_age >= _BALL_SCAN_AGE else int(ages.argmax())
        if self._ages[index] < (_TEAMMATE_SCAN_AGE if index else _BALL_SCAN_AGE):
            return
        if self._cycles_since_rear_scan == _REAR_SCAN_INTERVAL and self._rear_scan_degrees:
            self._rear_scan_degrees *= -1
        else:
            offset = complex(objects[index]["x"] - player["x"], objects[index]["y"] - player["y"])
            self._rear_scan_degrees = math.copysign(90, math.sin(cmath.phase(offset) - player["angle"]))
        self._cycles_since_rear_scan = 0
