import tomllib

import pytest

from helpers import ROOT, get_cli_error, run_cli
from learning import make_config
from matchfit import MatchfitError
from matchfit.cli.options import Assignment
from matchfit.envs.adapters import make_adapter
from matchfit_train.algorithms import ALGORITHMS
from matchfit_train.config.run_config import get_run_fields, read_overrides
from matchfit_train.spaces import Spaces

CONFIG = "gamma = 0.9\nhidden = [32, 16]  # café\n\n[env]\nframes_per_trial = 200\n"


@pytest.mark.parametrize("text", [CONFIG, "\ufeff" + CONFIG, CONFIG.replace("\n", "\r\n"), CONFIG.rstrip()])
def test_config_file_accepts_bom_crlf_and_no_final_newline(text, tmp_path):
    (path := tmp_path / "réglages 1.toml").write_bytes(text.encode())
    config = make_config("hppo", "matchfit/HFO-v0", **read_overrides(path, [("gamma", 0.8)]))
    assert (config.settings["gamma"], config.settings["hidden"]) == (0.8, [32, 16])
    assert config.env_settings == {"frames_per_trial": 200}


def test_non_utf8_config_file_is_rejected(tmp_path):
    (path := tmp_path / "a.toml").write_text(CONFIG, encoding="utf-16")
    with pytest.raises(MatchfitError, match="save it as UTF-8"):
        read_overrides(path, [])


@pytest.mark.parametrize(
    ("algorithm", "env", "overrides", "message"),
    [
        ("arpo", "matchfit/FourRooms-v1", {}, "did you mean 'arppo'"),
        ("arppo", "matchfit/FourRoom-v1", {}, "did you mean 'matchfit/FourRooms-v1'"),
        ("arppo", "matchfit/FourRooms-v1", {"gama": 0.9}, "did you mean 'gamma'"),
        ("arppo", "matchfit/FourRooms-v1", {"gamma": 1.5}, "from 0 to 1"),
        ("arppo", "matchfit/FourRooms-v1", {"rate": float("nan")}, "rate cannot be nan"),
        ("arppo", "matchfit/FourRooms-v1", {"envs": 2.5}, "whole number"),
        ("arppo", "matchfit/FourRooms-v1", {"rollout": 7}, "must divide"),
        ("arppo", "matchfit/HFO-v0", {}, "choose from hppo, pddpg, mpdqn"),
        ("hppo", "CartPole-v1", {}, "whose actions are discrete; choose from ppo"),
        ("hppo", "matchfit/HFO-v0", {"salience": 2}, "hppo on matchfit/HFO-v0 has no setting 'salience'"),
        ("arppo", "matchfit/FourRooms-v1", {"tackle": True}, "no setting 'tackle'"),
        ("arppo", "matchfit/FourRooms-v1", {"initial_std": 1}, "no setting 'initial_std'"),
        ("ppo", "matchfit/FourRooms-v1", {"lstm_size": 8}, "no effect .* without lstm"),
        ("a2c", "matchfit/FourRooms-v1", {"clip": 0.1}, "no effect .* without objective=ppo"),
        ("mpdqn", "matchfit/Goal-v0", {"temperature": 1}, "no setting 'temperature'"),
        ("ppo", "CartPole-v1", {"env.gravity": 1}, "cannot make CartPole-v1"),
        ("pddpg", "matchfit/HFO-v0", {"bounding": "inverted"}, "did you mean 'invert'"),
        ("pddpg", "matchfit/HFO-v0", {"env.defence_npcs": 1}, "did you mean 'defense_npcs'"),
    ],
)
def test_invalid_configuration_is_rejected_with_its_cause(algorithm, env, overrides, message):
    with pytest.raises(MatchfitError, match=message):
        make_config(algorithm, env, **overrides)


@pytest.mark.slow
def test_missing_gpu_is_rejected_before_the_run_directory_is_created(tmp_path):
    train = "train", "hppo", "--env", "matchfit/HFO-v0", "--out", tmp_path / "run", "--device", "cuda"
    assert "cannot train on cuda" in get_cli_error(*train, env={"CUDA_VISIBLE_DEVICES": ""})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [("shaping=2015", "2015"), ("gamma=.5", 0.5), ("hidden=32,16", [32, 16]), ("hidden=32", [32]), ("lstm=True", True)],
)
def test_command_line_value_is_converted_to_the_setting_type(assignment, expected):
    name, value = Assignment(parses_value=True).convert(assignment, None, None)
    assert make_config("hppo", "matchfit/HFO-v0", **{name: value}).settings[name] == expected


def test_stable_baselines3_hyperparameter_names_are_accepted():
    sb3_settings = {
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 64,
        "n_epochs": 20,
        "learning_rate": 1e-3,
        "ent_coef": 0.0,
    }
    sb3_settings |= {"clip_range": 0.2, "n_timesteps": 1e5, "policy_kwargs": {"net_arch": {"pi": [32], "vf": [32]}}}
    native = {"envs": 8, "rollout": 32, "batch": 64, "epochs": 20, "rate": 1e-3, "entropy": 0.0, "clip": 0.2}
    expected = make_config("ppo", "CartPole-v1", **native, schedule_steps=100_000, hidden=[32])
    assert make_config("ppo", "CartPole-v1", **sb3_settings) == expected
    settings = make_config("pddpg", "matchfit/Platform-v0", learning_rate=0.1, n_steps=2, buffer_size=1000).settings
    assert [settings[key] for key in ("actor_rate", "critic_rate", "n_step", "replay")] == [0.1, 0.1, 2, 1000]
    with pytest.raises(MatchfitError, match="n_steps = 32 and rollout = 16 both set rollout"):
        make_config("ppo", "CartPole-v1", n_steps=32, rollout=16)


@pytest.mark.slow
def test_list_settings_shows_common_settings_first_with_their_origins():
    lines = run_cli("list", "settings", "arppo", "--env", "matchfit/FourRooms-v1").stdout.splitlines()[2:]
    rows = {line.split()[0]: line for line in lines}
    assert {"envs", "rate", "gamma", "hidden"} <= set(list(rows)[:12])
    assert "minigrid.toml [on_policy]" in rows["rollout"] and "SB3: n_steps" in rows["rollout"]
    assert "built-in" in rows["gamma"] and " arppo " in rows["lstm"]


def test_every_key_of_a_preset_is_a_setting():
    tasks = ["matchfit/FourRooms-v1", "Pendulum-v1", "matchfit/HFO-v0", "structured_tasks:Drift"]
    known_keys = set()
    for task in tasks:
        spaces = Spaces.from_adapter(make_adapter(task))
        for algorithm in ALGORITHMS.values():
            known_keys |= set(
                get_run_fields(algorithm, spaces) if spaces.actions.type in algorithm.action_types else ()
            )
    for path in (ROOT / "training/matchfit_train/config/presets").iterdir():
        sections = [section for section in tomllib.loads(path.read_text()).values() if isinstance(section, dict)]
        assert {key for section in sections for key in section} <= known_keys, path
