"""Training on many line-ups at once, and the league of snapshots."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import matchfit
import matchfit_train
from learning import make_network
from matchfit.errors import MatchfitError
from matchfit.hfo.game.task import Task
from matchfit.hfo.game.world import DEFENSE, OFFENSE
from matchfit.hfo.player import padded_features as f
from matchfit_train.device_envs.hfo import HFOTensorEnv
from matchfit_train.envs import EnvStep
from matchfit_train.league.env import SCRIPTED, Matchup, MixedLineUpEnv
from matchfit_train.league.line_ups import LEARNER, Shard, plan_shards
from matchfit_train.league.pool import compute_priorities
from matchfit_train.league.teachers import LabeledEnv, select_objects
from matchfit_train.spaces import AUXILIARY_TARGET
from matchfit_train.tensors import to_tensors
from matchfit_train.trainer import CPU

OFFENSE_ENV, DEFENSE_ENV = "matchfit/HFO-Offense-v0", "matchfit/HFO-Defense-v0"
ITERATION_STEPS = 96 * 32
SETTINGS = {
    "envs": 96, "batch": 1024, "hidden": [32], "mixed_senses": False, "threads": 1, "eval_episodes": 4,
    "schedule_steps": 64 * 2 * ITERATION_STEPS,
}  # fmt: skip


def count_rows(shards, controller):
    sizes = [((task.offense_agents, task.defense_agents), pairing) for task, pairings in shards for pairing in pairings]
    return sum(size for pair in sizes for size, actual in zip(*pair, strict=True) if actual == controller)


def test_the_learner_gets_exactly_its_rows_and_a_slot_plays_only_its_side():
    rng = np.random.default_rng(0)
    for _ in range(100):
        num_envs, is_league = int(2 ** rng.uniform(0, 12)), rng.random() < 0.5
        slot_sides = [DEFENSE, OFFENSE] * 2 if is_league else [DEFENSE] * rng.integers(3)
        shards = plan_shards(Task(defense_npcs=1), num_envs, slot_sides, rng.choice([0, 0.3, 1]), is_league)
        assert count_rows(shards, LEARNER) == num_envs
        for task, pairings in shards:
            assert is_league or task.offense_agents
            for attack, defense in pairings:
                assert attack == LEARNER or slot_sides[attack] == OFFENSE
                assert defense == LEARNER or slot_sides[defense] == DEFENSE


class EchoEnv:
    """Each row observes its own number and is rewarded with its action. The attackers win at every step."""

    device, is_device_resident = torch.device("cpu"), False

    def __init__(self, task, num_envs):
        self.num_envs = num_envs
        self.success = (torch.tensor(task.get_agent_sides()) == OFFENSE).float().repeat(num_envs // task.agents)
        self.received = []

    def reset(self, seed):
        self.observation = {"obs": seed + torch.arange(self.num_envs)}
        return self.observation

    def step(self, action):
        self.received.append(action["action"])
        reward, done = action["action"].float(), torch.ones(self.num_envs, dtype=torch.bool)
        return EnvStep(self.observation, self.observation, reward, reward, done, ~done, self.success, ~done)


class OffsetPolicy:
    is_static = True

    def __init__(self, offset):
        self.offset = offset

    def make_initial_state(self, batch_size):
        return {"count": torch.zeros(batch_size, dtype=torch.int64)}

    def step(self, observation, state):
        return {"action": observation["obs"] + self.offset + state["count"]}, {"count": state["count"] + 1}


def test_each_row_is_played_by_its_controller_and_each_trial_counts_once():
    shards = [
        Shard(Task(2, 0, 1), [(LEARNER, 0), (1, LEARNER), (LEARNER, LEARNER)]),
        Shard(Task(1, 2, 0, 3), [(LEARNER, LEARNER)]),
    ]
    envs = []
    env = MixedLineUpEnv(
        shards, [OffsetPolicy(100), OffsetPolicy(200)], lambda *arguments: envs.append(EchoEnv(*arguments)) or envs[-1]
    )
    rows = env.reset(0)["obs"]
    for _ in range(2):
        assert env.step({"action": rows}).reward.tolist() == rows.tolist()
        assert torch.cat([shard.received[-1] for shard in envs]).tolist() == [0, 1, 102, 203, 204, 5, 6, 7, 8, 9]
    assert env.pop_results() == {
        Matchup(0, OFFENSE, "2v1"): (2, 2),
        Matchup(1, DEFENSE, "2v1"): (0, 2),
        Matchup(LEARNER, OFFENSE, "2v1"): (2, 2),
        Matchup(LEARNER, DEFENSE, "2v1"): (0, 2),
        Matchup(SCRIPTED, OFFENSE, "1+2v3"): (2, 2),
    }
    assert set(env.pop_results().values()) == {(0, 0)}


def test_a_snapshot_that_wins_more_often_is_sampled_more_often():
    probabilities = compute_priorities(wins=np.array([98.0, 49, 0, 0]), trials=np.array([98.0, 98, 98, 0]))
    np.testing.assert_allclose(probabilities / probabilities[1], [0.02**2, 1, 1.98**2, 1])


def test_attention_ignores_the_order_of_tokens_and_the_contents_of_absent_ones():
    (encoder,) = make_network("hppo", OFFENSE_ENV).encoder.parts
    own, tokens = torch.randn(5, f.OWN_SIZE), torch.randn(5, f.TOKEN_COUNT, f.TOKEN_SIZE)
    tokens[..., 0] = torch.arange(f.TOKEN_COUNT) % 2

    def attend(tokens):
        return encoder(torch.cat([own, tokens.flatten(1)], 1))[:, len(encoder.unpooled_columns) :]

    torch.testing.assert_close(attend(tokens.flip(1)), attend(tokens))
    torch.testing.assert_close(attend(tokens * tokens[..., :1]), attend(tokens))
    assert not attend(0 * tokens).any()
    assert attend(tokens).any()


def train_league(directory, iterations):
    steps = iterations * ITERATION_STEPS
    return matchfit_train.train(
        "hppo", OFFENSE_ENV, directory, steps=steps, settings=SETTINGS, against="league", resume=True
    )


@pytest.fixture(scope="module")
def league(tmp_path_factory):
    return train_league(tmp_path_factory.mktemp("league") / "run", 11)


@pytest.mark.slow
def test_a_league_resumes_exactly(league, tmp_path):
    train_league(tmp_path, 7)
    train_league(tmp_path, 11)
    assert (tmp_path / "league.jsonl").read_text() == (league / "league.jsonl").read_text()
    actual, expected = ({path.name: load_file(path) for path in run.glob("pool/*")} for run in (tmp_path, league))
    assert len(expected) >= 5
    np.testing.assert_equal(actual, expected)
    lines = [json.loads(line) for line in (league / "league.jsonl").read_text().splitlines()]
    results = [result for line in lines for result in line["results"]]
    assert {result["side"] for result in results} == {"offense", "defense"}
    assert len({result["opponent"] for result in results}) >= 3


@pytest.mark.slow
def test_an_exploiter_trains_against_an_exported_agent_and_plays_other_line_ups(league, tmp_path):
    matchfit_train.train(
        "hppo", DEFENSE_ENV, tmp_path, steps=5 * ITERATION_STEPS, settings=SETTINGS, against=league, init_from=league
    )
    assert f'"opponent": "{league.name}", "side": "defense"' in (tmp_path / "league.jsonl").read_text()
    line_up = {"offense_agents": 9, "defense_npcs": 5}
    assert matchfit.evaluate(league, episodes=2, settings=line_up, against=tmp_path)["episodes"] == 2


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("matchfit/HFO-Keeper-v0", {"settings": {"mixed_line_ups": True}}, "needs features=padded"),
        (OFFENSE_ENV, {"against": "hppo-goalie"}, "hppo-goalie cannot play mixed line-ups"),
        (OFFENSE_ENV, {"servers": 1}, "a server has one line-up"),
    ],
)
def test_what_cannot_play_mixed_line_ups_is_rejected(env, arguments, message, tmp_path):
    with pytest.raises(MatchfitError, match=message):
        matchfit_train.train("hppo", env, tmp_path / "run", steps=1, **arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_labels_are_the_teachers_actions_in_the_reflected_frame():
    task = Task(offense_agents=2, defense_npcs=2, features="padded")
    env, reference = LabeledEnv(task, 40, CPU), HFOTensorEnv(replace(task, features="low"), 40, CPU)
    observation = env.reset(0)
    with matchfit.load("hppo-2v2").start(40) as players:
        expected = players.step(reference.reset(0)["obs"].numpy())
    network, labels = make_network("hppo", OFFENSE_ENV), observation[AUXILIARY_TARGET]
    actual = network.undo_reflection(network.head.to_outputs(labels), observation)
    assert len(observation["obs"][:, f.REFLECTION].unique()) == 2
    torch.testing.assert_close(actual, to_tensors(expected), atol=0.05, rtol=0)


def test_a_teacher_sees_the_goalie_and_the_players_nearest_to_the_ball():
    objects = Task(offense_agents=1, defense_npcs=4).make_objects()[None]
    objects["x"] = [10, 0, 52, 40, 12, 20]
    (selected,) = select_objects(objects, np.array([1]), Task(offense_agents=2, defense_npcs=3))
    assert selected["is_unknown"].tolist() == [False, False, True, False, False, False]
    assert selected["x"][~selected["is_unknown"]].tolist() == [10, 0, 52, 12, 20]
