"""Training against policies and in a league, and the encoders and optimizer that HFO teams use."""

import csv
import json

import gymnasium
import numpy as np
import pytest
import torch

import matchfit
import matchfit_train
from learning import make_config
from matchfit.errors import MatchfitError
from matchfit.hfo import simulator
from matchfit.hfo.game import world as w
from matchfit_train.encoders.mirror import Mirror
from matchfit_train.encoders.players import TOKEN_SIZE, PlayerSetEncoder
from matchfit_train.experiments.reports.writer import write_report
from matchfit_train.learners.optimizers import orthogonalize_matrices

GOALIE_ENV = "matchfit/HFO-Keeper-v0"
SMALL_SETTINGS = {"envs": 32, "rollout": 8, "batch": 128, "hidden": [32], "eval_every": 1024, "eval_episodes": 8}


def make_env_after_random_steps(**line_up):
    env = gymnasium.make_vec("matchfit/HFO-v0", 60, starts="varied", **line_up)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(5):
        env.step(env.action_space.sample())
    return env


def get_observations(env):
    obs = np.empty_like(env.obs)
    simulator.observe_players(env.objects, np.arange(len(env.objects)), env.player_indices, 0, obs)
    return torch.from_numpy(obs)


def test_the_mirror_gives_the_features_of_the_reflected_match():
    env = make_env_after_random_steps(offense_agents=2, defense_npcs=2)
    env.objects["vx"] += 0.01  # A zero velocity has no direction to reflect.
    mirrored, sign = Mirror(env.obs.shape[1])(get_observations(env))
    has_negative_y = env.objects["y"][:, 0] < 0
    for field in ("y", "vy", "angle"):
        env.objects[field][has_negative_y] *= -1
    np.testing.assert_array_equal(sign[:, 0] < 0, has_negative_y.repeat(2))
    assert 0.2 < has_negative_y.mean() < 0.8
    torch.testing.assert_close(mirrored, get_observations(env), atol=1e-5, rtol=0)


def test_player_token_contains_the_position_and_goalie_flag():
    env = make_env_after_random_steps(offense_agents=1, defense_npcs=3)
    tokens = PlayerSetEncoder(0, 3).prepare(get_observations(env))[-1].view(-1, 3, TOKEN_SIZE).numpy()
    goalie_tokens = tokens[tokens[..., -1] == 1]
    is_in_attacking_half = env.objects["x"][:, 1] > 0  # Elsewhere the features do not determine x.
    np.testing.assert_allclose(
        10 * (goalie_tokens[is_in_attacking_half, 4] + 4), env.objects["x"][is_in_attacking_half, 2], atol=0.01
    )
    np.testing.assert_allclose(8 * goalie_tokens[:, 5], env.objects["y"][:, 2], atol=0.01)


def test_muons_direction_has_singular_values_near_one_and_the_gradients_vectors():
    torch.manual_seed(0)
    for shape in ((2, 20, 50), (1, 200, 70)):
        matrices = torch.randn(shape) * (0.3 + torch.rand(shape[2]))
        direction, (left, _, right) = orthogonalize_matrices(matrices), torch.linalg.svd(matrices, full_matrices=False)
        in_singular_basis = left.mT @ direction @ right.mT
        assert (in_singular_basis - torch.eye(min(shape[1:]))).abs().max() < 0.35


@pytest.mark.parametrize("algorithm", ["hppo", "pddpg"])
def test_opponents_are_randomized_and_num_envs_is_a_multiple_of_the_team_size(algorithm):
    settings = make_config(algorithm, "matchfit/HFO-v0", env={"offense_agents": 3, "defense_npcs": 3}).settings
    assert settings["varied_opponents"]
    assert settings["envs"] % 3 == 0


@pytest.fixture(scope="module")
def league(tmp_path_factory):
    directory = tmp_path_factory.mktemp("league") / "run"
    return matchfit_train.train("hppo", GOALIE_ENV, directory, steps=3072, settings=SMALL_SETTINGS, against="league")


@pytest.mark.slow
def test_league_trains_a_goalie_that_records_its_feature_set(league):
    goalie = matchfit.load(league / "rival")
    assert goalie.metadata["env_settings"].items() >= {"features": "unmirrored", "actions": "low catch"}.items()
    assert matchfit.load(league).metadata["env_settings"] == {}
    for pool, side in ((league / "pool", 1), (league / "rival/pool", 0)):
        snapshots = [matchfit.load(path).metadata for path in pool.iterdir()]
        assert snapshots
        assert {metadata["env_settings"].get("defense_agents", 0) for metadata in snapshots} == {side}


@pytest.mark.slow
def test_a_league_resumes_with_both_sides(league):
    snapshot_version = matchfit.load(league / "rival/pool/0.onnx").version
    matchfit_train.train("hppo", GOALIE_ENV, league, steps=5120, resume=True)
    with (league / "metrics.csv").open() as file:
        assert int(list(csv.DictReader(file))[-1]["step"]) == 5120
    assert matchfit.load(league / "rival/pool/0.onnx").version == snapshot_version


@pytest.mark.slow
def test_a_report_plays_every_agent_against_every_other(league, tmp_path):
    assert write_report([league], tmp_path, ["hppo-keeper", "hppo-goalie"]) == []
    with (tmp_path / "matches.csv").open() as file:
        goal_rates = {(row["attack"], row["defence"]): float(row["goal_rate"]) for row in csv.DictReader(file)}
    assert len(goal_rates) == 4 * 4 - 1
    assert goal_rates["hppo-keeper", "run/rival"] > 0.7 > 0.1 > goal_rates["run", "hppo-goalie"]
    assert goal_rates["scripted", "hppo-goalie"] < goal_rates["scripted", "run/rival"]
    assert "Goals at 1 against 1" in (tmp_path / "index.html").read_text()


def test_a_run_records_its_opponents_and_resumes_only_with_them(tmp_path):
    run = matchfit_train.train(
        "hppo", GOALIE_ENV, tmp_path, steps=512, settings=SMALL_SETTINGS, against=["hppo-goalie"]
    )
    assert json.loads((run / "run.json").read_text())["against"][0].startswith("hppo-goalie@")
    with pytest.raises(MatchfitError, match="against"):
        matchfit_train.train("hppo", GOALIE_ENV, tmp_path, steps=1024, resume=True)


@pytest.mark.parametrize(("env", "against"), [("matchfit/HFO-v0", "league"), (GOALIE_ENV, "hppo-2v1")])
def test_incompatible_opponent_is_rejected_before_the_run_directory_is_created(env, against, tmp_path):
    with pytest.raises(MatchfitError):
        matchfit_train.train("hppo", env, tmp_path / "run", steps=512, settings=SMALL_SETTINGS, against=against)
    assert not (tmp_path / "run").exists()


def test_shipped_goalie_catches_only_within_reach():
    goalie = matchfit.load("hppo-goalie")
    env = gymnasium.make_vec("matchfit/HFO-v0", 256, **goalie.metadata["env_settings"])
    obs, catch_distances = env.reset(seed=0)[0], []
    with goalie.start(256) as players:
        for _ in range(200):
            outputs = players.step(obs)
            ball, player = env.objects[:, 0], env.objects[:, 2]
            catch_distances += np.hypot(ball["x"] - player["x"], ball["y"] - player["y"])[
                outputs["action"] == w.CATCH
            ].tolist()
            obs = env.step(env.action_set.from_outputs(outputs))[0]
    assert catch_distances
    assert np.median(catch_distances) < 1.31
