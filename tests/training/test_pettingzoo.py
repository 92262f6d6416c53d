import pytest

import matchfit
from learning import collect_batch, make_trainer
from matchfit_train import train
from matchfit_train.spaces import GLOBAL_STATE

AGREEMENT, NIM = "structured_tasks:Agreement", "structured_tasks:Nim"


def test_absent_agents_are_not_learned_from_and_the_critic_reads_the_state():
    batch = collect_batch(make_trainer("ppo", AGREEMENT, envs=2, rollout=6, batch=4))
    assert batch.fields["weight"].view(6, 2).T.tolist() == [[1] * 6, [1, 0, 0] * 2]
    assert (batch.observations[GLOBAL_STATE].view(6, 2, 2)[:, 0] == 1000 * batch.observations["obs"].view(6, 2)).all()


@pytest.mark.slow
def test_parallel_agents_learn_one_policy(tmp_path):
    train("ppo", AGREEMENT, tmp_path, steps=8000)
    players = matchfit.load(tmp_path).start()
    assert [players.predict(cue) for cue in (0, 1)] == [0, 1]
    assert matchfit.evaluate(tmp_path, AGREEMENT, 20)["mean_return"] == 2  # The mean of 3 and 1.


@pytest.mark.slow
@pytest.mark.long
def test_league_finds_the_winning_strategy_and_resumes(tmp_path):
    train("ppo", NIM, tmp_path, steps=10_000, against="league", settings={"eval_gap": 2000})
    train(env=NIM, out=tmp_path, resume=True, steps=20_000)
    assert len(list((tmp_path / "pool").glob("*.onnx"))) > 1
    players = matchfit.load(tmp_path).start()
    taken = [1 + players.predict({"observation": stones, "action_mask": [1, 1]}) for stones in (2, 4, 5, 7, 8)]
    assert taken == [2, 1, 2, 1, 2]
    assert matchfit.evaluate(tmp_path, NIM, 200)["success_rate"] > 0.85
    assert 0.3 < matchfit.evaluate(tmp_path, NIM, 200, against=tmp_path)["success_rate"] < 0.7


@pytest.mark.slow
@pytest.mark.long
def test_simple_spread_trains_and_evaluates(tmp_path):
    env = "mpe2.simple_spread_v4:parallel_env"
    train("rppo", env, tmp_path, steps=1, settings={"envs": 6, "rollout": 32, "eval_episodes": 2})
    assert matchfit.evaluate(tmp_path, env, 3)["mean_steps"] == 25


def test_agents_with_different_spaces_are_refused(tmp_path):
    with pytest.raises(matchfit.MatchfitError, match="share one policy"):
        train("ppo", "mpe2.simple_adversary_v3:parallel_env", tmp_path / "run")
    assert not (tmp_path / "run").exists()
