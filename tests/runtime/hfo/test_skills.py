"""High-level features and actions, and the scripted teams that are built from them."""

import gymnasium
import numpy as np
import pytest

import matchfit.envs  # noqa: F401
from helpers import get_cli_error, run_cli, run_cli_json
from matchfit.envs.kernels.rng import make_rng_states
from matchfit.errors import MatchfitError
from matchfit.hfo import api as hfo
from matchfit.hfo import simulator
from matchfit.hfo.client import see_parser
from matchfit.hfo.game import world as w
from matchfit.hfo.game.landmarks import FLAGS
from matchfit.hfo.game.task import Task
from matchfit.hfo.game.visual_sensor import DETECTION
from matchfit.hfo.player import high_level_features as h
from matchfit.hfo.player.action_dispatch import NAMES, dispatch_action
from runtime.hfo.recordings import ROOT, find_recordings, parse_detections, read_cycles

RECORDED = pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/data/high-level").iterdir()), ids=lambda path: path.name
)


@RECORDED
def test_features_match_the_bindings(path):
    is_close = []
    for cycle in read_cycles(path)[1:]:
        if cycle.features is not None and cycle.status != "HFO_FINISHED":
            actual = np.zeros(len(cycle.features), np.float32)
            h.write_features(cycle.objects, cycle.player_index, actual)
            is_close.append(np.abs(actual - cycle.features) < 1e-3)
    assert len(is_close) > 300
    assert np.delete(is_close, -2, axis=1).all(axis=1).mean() >= 0.999
    assert np.mean(is_close, axis=0)[-2] > 0.95  # whether the skill had anything to do


@RECORDED
def test_skills_mostly_send_the_bindings_commands(path):
    pairs = np.array(
        [
            (cycle.actual_command, cycle.expected_command)
            for cycle in read_cycles(path)
            if cycle.actual_command and cycle.expected_command
        ]
    )
    assert (np.abs(pairs[:, 0] - pairs[:, 1]) < [0.5, 12, 15]).all(axis=1).mean() > 0.8


def test_the_see_parser_reads_recorded_messages():
    table, flags = np.zeros(100, DETECTION), list(FLAGS)
    for cycle in read_cycles(find_recordings("npcs", "--fullstate")[0])[:300]:
        rows = table[: see_parser.parse_see(cycle.view, b"base_left", table)]
        named = [(name, values) for name, values in parse_detections(cycle.view) if values[1:] and name not in "FG"]
        for row, (name, values) in zip(rows, named, strict=True):
            assert row["values"][: row["count"]] == pytest.approx(values[:5])
            assert (row["type"] == see_parser.OPPONENT) == ("base_right" in name)
            assert name == flags[row["identifier"]] if row["type"] == see_parser.FLAG else name not in FLAGS


class SkillRunner:
    """A match without noise in which one player repeats an action."""

    def __init__(self, positions, player_index=1, **line_up):
        task = Task(deterministic=True, **line_up)
        self.objects, self.player_index, self.rules = task.make_objects(), player_index, task.make_rules()
        self.trial, self.rng_state = np.zeros(1, w.TRIAL), make_rng_states([0])
        simulator.start_trial(self.objects, self.trial, self.rules, self.rng_state)
        self.objects["x"], self.objects["y"] = np.real(positions), np.imag(positions)

    def repeat_action(self, count, action, *params):
        for _ in range(count):
            command = dispatch_action(
                self.objects, self.player_index, action, *[*map(float, params), 0.0, 0.0, 0.0][:3]
            )
            match = self.objects, self.trial, self.rules, self.rng_state
            if outcome := simulator.play_cycle(*match, np.array([self.player_index]), np.array([command], float)):
                return outcome
        return w.IN_GAME

    def get_position(self, player_index):
        return complex(self.objects["x"][player_index], self.objects["y"][player_index])


@pytest.mark.parametrize("seed", range(20))
def test_kick_to_reaches_any_speed_in_any_direction_within_three_kicks(seed):
    rng = np.random.default_rng(seed)
    x, y, speed = rng.uniform([-1, 0.5, 1.5], [1, 1, 3])
    runner = SkillRunner([20 + rng.uniform(0.4, 1) * np.exp(7j * rng.random()), 20])
    velocities = []
    for _ in range(3):
        runner.repeat_action(1, hfo.KICK_TO, x, y, speed)
        velocities.append(complex(runner.objects["vx"][0], runner.objects["vy"][0]) / w.BALL_DECAY)
    direction = complex(26.25 + 31.5 * x, 37.4 * y) - runner.get_position(0)
    assert min(abs(velocity - speed * direction / abs(direction)) for velocity in velocities) < 0.04


def test_move_to_and_dribble_to_arrive():
    runner = SkillRunner([10, 5 + 5j])
    runner.repeat_action(40, hfo.MOVE_TO, 0, -0.5)
    assert abs(runner.get_position(1) - (26.25 - 18.7j)) < 0.4
    runner.repeat_action(90, hfo.DRIBBLE_TO, 0.5, 0.25)
    assert abs(runner.get_position(0) - (42 + 9.35j)) < 2


@pytest.mark.parametrize(
    ("action", "params", "position"),
    [
        (hfo.MARK_PLAYER, [11], 39 - 9j),
        (hfo.DEFEND_GOAL, [], 47),
        (hfo.REDUCE_ANGLE_TO_GOAL, [], 32.25),
        (hfo.MOVE_TO, [-0.5, 0.25], 42 - 9.35j),  # in the defender's own frame
    ],
)
def test_a_defender_reaches_its_position(action, params, position):
    runner = SkillRunner([30, 30 + 0.01j - 0.5, 40 - 10j, 45 + 10j], player_index=3, offense_agents=2, defense_agents=1)
    runner.repeat_action(40, action, *params)
    assert abs(runner.get_position(3) - position) < 0.4


def test_a_pass_choice_goes_to_that_teammate():
    env = gymnasium.make_vec("matchfit/HFO-v0", 3, offense_agents=3, actions="pass,noop", deterministic=True)
    assert env.action_set.names == ["pass", "pass", "noop"]
    for action_index, sign in ((0, 1), (1, -1)):
        env.reset(seed=0)
        env.objects["x"], env.objects["y"] = [20.5, 20, 18, 18], [0, 0, -20, 10]
        for _ in range(8):
            env.step(np.array([action_index, 2, 2]))
        assert sign * env.objects["y"][0, 0] > 3


def test_every_action_is_safe_in_every_state():
    all_actions = ",".join(name for name in NAMES if name != "quit")
    line_up = {"offense_agents": 3, "defense_agents": 3, "offense_on_ball": 4, "ball_x_max": 1.0}
    env = gymnasium.make_vec("matchfit/HFO-v0", 240, features="high", actions=all_actions, **line_up)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(300):
        assert env.step(env.action_space.sample())[0] in env.observation_space
    assert np.isfinite(w.view_kinematics(env.objects.ravel())).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actions": "move,shot"}, "no action 'shot'.*shoot"),
        ({"actions": "pass"}, "selects no action"),
        ({"features": "mid"}, "low or high"),
        ({"features": "high", "offense_agents": 2, "defense_agents": 1}, "unequal size"),
    ],
)
def test_an_unusable_interface_is_rejected(settings, message):
    with pytest.raises(MatchfitError, match=message):
        gymnasium.make_vec("matchfit/HFO-v0", 6, **settings)


@pytest.mark.parametrize(
    ("attackers", "defenders", "goals", "frames"),  # of upstream's base teams
    [(1, 0, 0.993, 68.9), (1, 1, 0.833, 77.8), (2, 1, 0.82, 72.0), (2, 2, 0.64, 83.5), (3, 3, 0.433, 88.7)],
)
def test_scripted_teams_score_like_upstreams(attackers, defenders, goals, frames):
    task = Task(0, attackers, 0, defenders)
    match, goal_frames = (task.make_objects(), np.zeros(1, w.TRIAL), task.make_rules(), make_rng_states([11])), []
    for _ in range(600):
        simulator.start_trial(*match)
        while not (outcome := simulator.play_cycle(*match, np.zeros(0, int), np.zeros((0, 3)))):
            pass
        goal_frames.append(match[1]["steps"][0] + 1 if outcome == w.GOAL else np.nan)
    assert np.isfinite(goal_frames).mean() == pytest.approx(goals, abs=0.07)
    assert np.nanmean(goal_frames) == pytest.approx(frames, rel=0.1)


@pytest.mark.parametrize(("algorithm", "actions"), [("ppo", "high"), ("hppo", "move,shoot,dribble_to")])
@pytest.mark.long
def test_a_high_level_agent_trains_and_plays_a_match(tmp_path, algorithm, actions):
    settings = ["--set=env.features=high", f"--set=env.actions={actions}"]
    run_cli(
        "train", algorithm, "--env", "matchfit/HFO-EmptyGoal-v0", *settings, "--steps", 1, "--out", tmp_path / "run"
    )
    assert run_cli_json("play", tmp_path / "run", "--episodes", 2)["episodes"] == 2
    assert "trained with actions=" in get_cli_error("evaluate", tmp_path / "run", "--set=env.actions=low")
