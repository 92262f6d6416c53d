"""The server's messages about itself and the match, in protocol version 14."""

import numpy as np

from matchfit.hfo.game import world as w
from matchfit.hfo.game.task import Task
from matchfit.hfo.server.sensors import LETTERS

_PLAYER_PARAMETERS = {
    "player_speed_max": w.PLAYER_MAX_SPEED, "stamina_inc_max": w.STAMINA_GAIN, "player_decay": w.PLAYER_DECAY,
    "inertia_moment": w.INERTIA, "dash_power_rate": w.DASH_RATE, "player_size": w.PLAYER_SIZE,
    "kickable_margin": w.KICK_MARGIN, "kick_rand": w.KICK_NOISE, "extra_stamina": w.STAMINA_EXTRA, "effort_min": 0.6,
    "kick_power_rate": w.KICK_RATE, "foul_detect_probability": 0.5,
}  # fmt: skip
_SERVER_PARAMETERS = {
    "back_dash_rate": w.BACK_DASH_RATE, "side_dash_rate": w.SIDE_DASH_RATE, "dash_angle_step": w.DASH_STEP,
    "min_dash_angle": -180, "max_dash_angle": 180, "min_dash_power": -100, "max_dash_power": 100,
    "player_accel_max": w.PLAYER_MAX_ACCELERATION, "player_speed_max_min": 0.75, "player_rand": w.PLAYER_NOISE,
    "ball_accel_max": w.BALL_MAX_ACCELERATION, "ball_speed_max": w.BALL_MAX_SPEED, "ball_decay": w.BALL_DECAY,
    "ball_size": w.BALL_SIZE, "ball_rand": w.BALL_NOISE, "goal_width": 2 * w.GOAL_HALF_WIDTH,
    "catch_ban_cycle": w.CATCH_BAN, "catchable_area_l": w.CATCH_LENGTH, "catchable_area_w": w.CATCH_WIDTH,
    "tackle_dist": w.TACKLE_LENGTH, "tackle_width": w.TACKLE_WIDTH, "tackle_exponent": w.TACKLE_EXPONENT,
    "tackle_cycles": w.TACKLE_CYCLES, "tackle_back_dist": 0, "tackle_power_rate": w.KICK_RATE, "tackle_rand_factor": 2,
    "max_tackle_power": 100, "max_back_tackle_power": 0, "stamina_max": w.STAMINA_MAX,
    "stamina_capacity": w.STAMINA_CAPACITY, "simulator_step": 100, "send_step": 150, "synch_offset": 60,
    "synch_see_offset": 0, "visible_angle": 90, "visible_distance": 3, "quantize_step": 0.1, "quantize_step_l": 0.01,
}  # fmt: skip


def _format_parameters(name: str, values: dict[str, float]) -> str:
    return f"({name} {''.join(f'({key} {value:.10g})' for key, value in values.items())})"


def make_parameter_messages(task: Task, sync: bool, fullstate: bool, message_size: int) -> list[str]:
    """Return the match's constants, which each player receives on joining, and which start a game log."""
    zero_noise = dict.fromkeys(("player_rand", "ball_rand", "kick_rand") if task.deterministic else (), 0)
    match = {"synch_mode": sync, "fullstate_l": fullstate, "fullstate_r": fullstate, "say_msg_size": message_size}
    return [
        _format_parameters("server_param", _SERVER_PARAMETERS | _PLAYER_PARAMETERS | zero_noise | match),
        _format_parameters("player_param", {"player_types": 1, "allow_mult_default_type": 1}),
        _format_parameters(
            "player_type", {"id": 0, **_PLAYER_PARAMETERS, "effort_max": 1, "catchable_area_l_stretch": 1}
        ),
    ]


def make_setup_message(objects: np.ndarray, team_names: dict[int, str]) -> str:
    offense, defense = (objects["number"][objects["side"] == side] for side in LETTERS)
    return (
        f'(hear 0 coach "HFO_SETUP offense_name {team_names[w.OFFENSE]} defense_name {team_names[w.DEFENSE]} '
        f"num_offense {len(offense)} num_defense {len(defense)} "
        f'offense_nums {" ".join(map(str, offense))} defense_nums {" ".join(map(str, defense))}")'
    )


def format_status(outcome: int, holder: np.void) -> str:
    """Return the referee's status. `holder` is the last player to have had the ball, or the ball for nobody."""
    number = holder["number"] or -1
    if outcome == w.IN_GAME:
        return f"IN_GAME-{'ULR'[holder['side']]}{number}"
    return f"{w.OUTCOME_NAMES[outcome]}-{number}" if outcome in (w.GOAL, w.CAPTURED) else w.OUTCOME_NAMES[outcome]
