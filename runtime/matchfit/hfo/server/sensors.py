"""The server's per-player state beyond the physics, and the `sense_body` and `fullstate` messages."""

import math
from itertools import product

import numpy as np

from matchfit.envs.kernels.jit import Record, device_function, kernel
from matchfit.hfo.game import world as w
from matchfit.hfo.game.visual_sensor import sense_motion
from matchfit.hfo.server.text import end_message, fill_template, make_template, make_templates, write_text

LETTERS = {w.OFFENSE: "l", w.DEFENSE: "r"}
WIDTHS, QUALITIES = ("narrow", "normal", "wide"), ("high", "low")
COUNTED_COMMANDS = (
    "kick", "dash", "turn", "catch", "move", "turn_neck", "change_view", "say", "tackle", "pointto", "attentionto",
)  # fmt: skip

# The neck's angle is in degrees, and `width` and `quality` are indices. Each counted command has a field of its name:
# upstream's clients check these to detect lost commands. All are floats, so that Python can view a row as an array.
FIELDS = ("neck", "width", "quality", "synch_see", "focus_side", "focus_number", *COUNTED_COMMANDS)
STATE = np.dtype([(name, "f8") for name in FIELDS])

_SENSE_BODY = make_template("(sense_body # (view_mode ")
_VIEW_MODES = make_templates(*(f"{quality} {width})" for quality in QUALITIES for width in WIDTHS))
_MOTION = make_template(" (stamina # # #) (speed # #) (head_angle #)")
_COUNTS = make_template(" (kick #) (dash #) (turn #) (say #) (turn_neck #) (catch #) (move #) (change_view #)")
_ARM = make_template(" (arm (movable 0) (expires 0) (target 0 0) (count #))")
_FOCUS = make_templates(" (focus (target r #)", " (focus (target none)", " (focus (target l #)")  # by side + 1
_TACKLE = make_template(" (count #)) (tackle (expires #) (count #)) (collision")
_COLLISIONS = make_templates(
    *("".join(hits) or " none" for hits in product(("", " (ball)"), ("", " (player)"), ("", " (post)")))
)
_FOUL = make_template(") (foul  (charged 0) (card none))")

_FULLSTATE = make_templates(*(f"(fullstate # (pmode {mode}) (vmode " for mode in ("before_kick_off", "play_on")))
_ALL_COUNTS = make_template(" (count # # # # # # # #)")
_BALL = make_template(" (score 0 0) ((b) # # # #)")
_LABELS = make_templates(" ((p l # 0)", " ((p r # 0)", " ((p r # g 0)")
_POSE = make_template(" # # # # # #")
_STAMINA = make_templates(" (stamina # # # #))", " (stamina # # # #) t)")  # t: frozen by a tackle


def make_states(object_count: int) -> np.ndarray:
    states = np.zeros(object_count, STATE)
    states["width"] = WIDTHS.index("normal")
    return states


@device_function
def _write_view_mode(out: np.ndarray, offset: int, state: Record) -> int:
    return write_text(out, offset, _VIEW_MODES[int(state.quality * len(WIDTHS) + state.width)])


@device_function
def _write_sense_body(out: np.ndarray, time: float, obj: Record, state: Record) -> int:
    speed, heading = sense_motion(obj, obj.angle + math.radians(state.neck))
    offset = fill_template(out, np.int64(0), _SENSE_BODY, (time,))  # type: ignore[arg-type]
    offset = _write_view_mode(out, offset, state)
    offset = fill_template(
        out, offset, _MOTION, (obj.stamina, obj.effort, obj.capacity, speed, heading, np.rint(state.neck))
    )
    counts = state.kick, state.dash, state.turn, state.say, state.turn_neck, state.catch, state.move, state.change_view
    offset = fill_template(out, offset, _COUNTS, counts)
    offset = fill_template(out, offset, _ARM, (state.pointto,))
    offset = fill_template(out, offset, _FOCUS[int(state.focus_side) + 1], (state.focus_number,))
    offset = fill_template(out, offset, _TACKLE, (state.attentionto, float(obj.frozen), state.tackle))
    offset = write_text(out, offset, _COLLISIONS[4 * obj.hit_ball + 2 * obj.hit_player + obj.hit_post])
    return end_message(out, write_text(out, offset, _FOUL))


@device_function
def _write_fullstate(
    out: np.ndarray, offset: int, time: float, objects: np.ndarray, states: np.ndarray, player_index: int
) -> int:
    state, ball = states[player_index], objects[0]
    offset = fill_template(out, offset, _FULLSTATE[int(time > 0)], (time,))
    offset = _write_view_mode(out, offset, state)
    counts = state.kick, state.dash, state.turn, state.catch, state.move, state.turn_neck, state.change_view, state.say
    offset = fill_template(out, offset, _ALL_COUNTS, counts)
    offset = fill_template(out, offset, _ARM, (state.pointto,))
    offset = fill_template(out, offset, _BALL, (ball.x, ball.y, ball.vx, ball.vy))
    for i in range(1, len(objects)):
        obj = objects[i]
        offset = fill_template(out, offset, _LABELS[int(obj.side == w.DEFENSE) + obj.is_goalie], (float(obj.number),))
        offset = fill_template(
            out, offset, _POSE, (obj.x, obj.y, obj.vx, obj.vy, math.degrees(obj.angle), states[i].neck)
        )
        offset = fill_template(
            out, offset, _STAMINA[int(obj.frozen > 0)], (obj.stamina, obj.effort, obj.recovery, obj.capacity)
        )
    return end_message(out, offset)


@kernel
def write_senses(
    out: np.ndarray, time: int, objects: np.ndarray, states: np.ndarray, player_index: int, has_fullstate: bool
) -> tuple[int, int]:
    """Write a player's `sense_body`, and then its `fullstate` if it has one. Return the end offset of each."""
    body_end = _write_sense_body(out, float(time), objects[player_index], states[player_index])
    end = _write_fullstate(out, body_end, float(time), objects, states, player_index) if has_fullstate else body_end
    return body_end, end
