"""The timing and the text of `see` messages."""

import math

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.game import visual_sensor as s
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import FLAGS, LINES
from matchfit.hfo.server.text import end_message, fill_template, make_template, make_templates, write_text

# By whether the player has sent (synch_see), and then by width. A tick is 37.5 ms, or a cycle after (synch_see).
VIEW_DEGREES = np.array([(45.0, 90.0, 180.0), (60.0, 120.0, 180.0)])
VIEW_TICKS = ((2, 4, 8), (1, 2, 3))
TICKS = ((0, 40, 80), (20, 50, 90), (30, 70))  # in milliseconds into each of three cycles in turn

_FLAGS_SEEN = make_templates(*(f" (({name})" for name in FLAGS))
_FLAGS_SENSED = make_templates(*(f" (({name[0].upper()})" for name in FLAGS))
_LINES_SEEN = make_templates(*(f" (({name})" for name in LINES))
_OBJECTS_SEEN = make_templates(" ((b)", " ((p)")
_OBJECTS_SENSED = make_templates(" ((B)", " ((P)")
_NUMBERS = make_templates(" #)", " # goalie)")
_SEE, _ONE, _TWO, _TACKLING, _END = map(make_template, ("(see #", " #", " # #", " t", ")"))


def make_team_templates(team_names: dict[int, str]) -> np.ndarray:
    """Return the text that starts a player's entry in a `see`, for the offense and for the defense."""
    return make_templates(*(f' ((p "{team_names[side]}"' for side in (w.OFFENSE, w.DEFENSE)))


@device_function
def _write_name(
    out: np.ndarray, offset: int, detection: Record, objects: np.ndarray, team_templates: np.ndarray
) -> int:
    if detection.type == s.LINE:
        return write_text(out, offset, _LINES_SEEN[detection.identifier])
    if detection.type in (s.FLAG, s.SENSED_FLAG):
        i = detection.identifier
        return write_text(out, offset, _FLAGS_SEEN[i] if detection.type == s.FLAG else _FLAGS_SENSED[i])
    if detection.type in (s.BALL, s.PLAYER):
        is_player = int(detection.type == s.PLAYER)
        return write_text(out, offset, _OBJECTS_SEEN[is_player] if detection.in_view else _OBJECTS_SENSED[is_player])
    other = objects[detection.player_index]
    offset = write_text(out, offset, team_templates[int(other.side == w.DEFENSE)])
    return fill_template(
        out, offset, _NUMBERS[int(other.is_goalie)] if detection.identifier else _END, (float(other.number),)
    )


@kernel
def write_see(
    out: np.ndarray, time: int, objects: np.ndarray, states: np.ndarray, player_index: int, detections: np.ndarray,
    rng_state: np.ndarray, team_templates: np.ndarray,
) -> int:  # fmt: skip
    """Write a player's `see`, and return its end offset. `detections` is scratch."""
    state = states[player_index]
    face = objects[player_index].angle + math.radians(state.neck)
    half_angle = math.radians(VIEW_DEGREES[int(state.synch_see), int(state.width)] / 2)
    offset = fill_template(out, np.int64(0), _SEE, (float(time),))  # type: ignore[arg-type]
    for i in range(s.detect_all(detections, objects, player_index, face, half_angle, rng_state[0])):
        values = detections[i].values
        offset = _write_name(out, offset, detections[i], objects, team_templates)
        if state.quality:  # A low-quality view has only directions.
            offset = write_text(out, fill_template(out, offset, _ONE, (values[s.DIRECTION],)), _END)
            continue
        offset = fill_template(out, offset, _TWO, (values[s.DISTANCE], values[s.DIRECTION]))
        if detections[i].count > s.DIRECTION_CHANGE:
            offset = fill_template(out, offset, _TWO, (values[s.DISTANCE_CHANGE], values[s.DIRECTION_CHANGE]))
        if detections[i].count > s.BODY_DIRECTION:
            head = objects[detections[i].player_index].angle + math.radians(states[detections[i].player_index].neck)
            offset = fill_template(out, offset, _TWO, (values[s.BODY_DIRECTION], s.round_to_degrees(head - face)))
            offset = write_text(out, offset, _TACKLING) if detections[i].is_tackling else offset
        offset = write_text(out, offset, _END)
    return end_message(out, offset)
