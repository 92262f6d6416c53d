from functools import partial

import numpy as np
import pytest
import torch

import matchfit
from helpers import make_random_views, start_policy_server
from learning import make_network
from matchfit.envs.adapters.missions import encode_mission
from matchfit.envs.spaces.observations import InputSpec
from matchfit.hfo.game import world as w
from matchfit_train.encoders.cells import CellEncoder, CellSettings
from matchfit_train.export.agent import ExportedAgent
from matchfit_train.networks.odometry import POSE_INPUT
from matchfit_train.tensors import zero_rows

FOUR_ROOMS = "matchfit/FourRooms-v1"
parametrize_variants = pytest.mark.parametrize("algorithm", ["arppo", "rppo", "appo", "ppo"])


def make_perturbed_network(algorithm, env=FOUR_ROOMS, preset="default"):
    """Add noise to the weights, because layers that are initialized to zero would hide errors."""
    network = make_network(algorithm, env, preset)
    for weight in network.parameters():
        weight += 0.05 * torch.randn_like(weight)
    return network


def compute_values(network, obs, is_first=None):
    is_first = torch.zeros(obs.shape[:2], dtype=torch.bool) if is_first is None else is_first
    flat = {"obs": torch.from_numpy(obs).flatten(0, 1)}
    flat[POSE_INPUT] = flat["obs"][:, 0, :4, 0].float()  # Arbitrary poses that differ between rows.
    return network(flat, network.make_initial_state(obs.shape[1]), is_first).value.view(obs.shape[:2])


@parametrize_variants
def test_stepwise_and_sequence_forward_passes_agree(algorithm):
    network, rng = make_perturbed_network(algorithm), np.random.default_rng(0)
    obs, is_first = torch.from_numpy(make_random_views(rng, 24, 5)), torch.from_numpy(rng.random((24, 5)) < 0.2)
    obs[12:] = obs[:12]  # Repeated views exercise the deduplicated embedding.
    state, step_outputs, prepared = network.make_initial_state(5), [], []
    for step in range(24):
        observation, state = network.prepare({"obs": obs[step]}, zero_rows(state, is_first[step]))
        prepared.append(observation)
        step_outputs.append(network(observation, state))
        state = step_outputs[-1].state
    sequence = {name: torch.cat([observation[name] for observation in prepared]) for name in prepared[0]}
    sequence_output = network(sequence, network.make_initial_state(5), is_first)
    assert_close = partial(torch.testing.assert_close, atol=1e-4, rtol=0)
    assert_close(
        torch.cat([output.distribution.log_probs for output in step_outputs]), sequence_output.distribution.log_probs
    )
    assert_close(torch.cat([output.value for output in step_outputs]), sequence_output.value)
    for name in network.core.state_shapes:
        assert_close(state[name], sequence_output.state[name])


@parametrize_variants
def test_no_row_affects_another(algorithm):
    network = make_perturbed_network(algorithm).eval()  # In training mode, large batches may use bfloat16.
    obs = make_random_views(np.random.default_rng(0), 10, 8)
    torch.testing.assert_close(
        compute_values(network, obs)[:, 3:4], compute_values(network, obs[:, 3:4]), atol=1e-4, rtol=0
    )


def test_attention_reaches_earlier_frames_of_its_window_and_episode_only():
    network, obs = make_perturbed_network("appo"), make_random_views(np.random.default_rng(0), 9, 1)
    other, is_first = obs.copy(), torch.arange(9)[:, None] == 4
    other[2] = obs[0]
    for episode_starts, expected_steps in ((None, [2, 3, 4, 5, 6]), (is_first, [2, 3])):
        changed = (
            compute_values(network, obs, episode_starts) - compute_values(network, other, episode_starts)
        ).abs() > 1e-6
        assert np.flatnonzero(changed).tolist() == expected_steps


def test_the_paper_presets_have_the_papers_layers():
    arppo, pddpg = (
        make_perturbed_network("arppo", preset="paper"),
        make_perturbed_network("pddpg", "matchfit/HFO-Keeper-v0", "paper"),
    )
    assert (arppo.encoder.parts[0].first.weight.shape, arppo.encoder.parts[0].second.weight.numel()) == (
        (32, 3, 4, 4),
        64 * 32 * 4 * 4,
    )
    assert (arppo.core.attention.head_size, arppo.core.attention.feed_forward[0].out_features) == (8, 2048)
    assert [layer.out_features for layer in list(pddpg.actor.layers)[::2]] == [1024, 512, 256, 128, 10]


def test_bfloat16_training_is_consistent_across_batch_sizes_and_close_to_float32(monkeypatch):
    network, obs = make_perturbed_network("arppo", preset="paper"), make_random_views(np.random.default_rng(0), 8, 32)
    monkeypatch.setattr("matchfit_train.devices.has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr("matchfit_train.devices._MIN_BFLOAT16_MULTIPLICATIONS", 1)
    full_batch_values, sub_batch_values = compute_values(network, obs), compute_values(network, obs[:, :3])
    float32_values = compute_values(network.eval(), obs)
    assert (full_batch_values[:, :3] - sub_batch_values).abs().mean() < 1e-3
    assert 0 < (full_batch_values - float32_values).abs().max() < 0.02


@pytest.mark.parametrize("one_hot", [False, True])
def test_cell_normalization_amplifies_a_rare_object(one_hot):
    floor = torch.tensor([1, 0, 0], dtype=torch.uint8).repeat(200, 7, 7, 1)
    floor[0, 3, 5] = torch.tensor([4, 4, 1])
    settings = CellSettings(one_hot=one_hot, normalize_cells=True)
    encoder = CellEncoder(InputSpec("obs", "cells", "uint8", (7, 7, 3)), settings)
    encoder.update_statistics(floor)
    door, plain = encoder(floor[:2]).norm(dim=1)
    assert door > 50 * plain
    torch.testing.assert_close(encoder.eval()(floor[:2]), encoder.train()(floor)[:2])


def test_paper_preset_export_includes_the_cell_statistics(tmp_path):
    network, obs = make_perturbed_network("arppo", preset="paper"), make_random_views(np.random.default_rng(0), 1, 32)
    uncalibrated_values = compute_values(network, obs)
    network.encoder.update_statistics({"obs": torch.from_numpy(obs[0])})
    (path := tmp_path / "agent.onnx").write_bytes(ExportedAgent(network, {}).model)
    exported = matchfit.load(path).start(32).step({"obs": obs[0]})["value"]
    np.testing.assert_allclose(exported, compute_values(network, obs)[0], atol=1e-4)
    assert np.abs(exported - uncalibrated_values[0].numpy()).max() > 0.01


@pytest.mark.parametrize("shape", [(7, 7, 3), (7, 7, 4), (4, 9, 3), (3, 3, 3)])
def test_cell_lookup_matches_the_convolution_and_its_gradients(shape):
    torch.manual_seed(0)
    encoder = CellEncoder(InputSpec("obs", "cells", "uint8", shape), CellSettings(object_gain=8.0))
    torch.nn.init.normal_(encoder.first.bias)
    cells = torch.from_numpy(encoder.make_example(100, np.random.default_rng(0)))
    cells[0, 0, 0], cells[1, 2, 1, 0] = 255, 11  # Values outside MiniGrid's encoding.
    results = []
    for is_training in (True, False):
        features = encoder.train(is_training)(cells)
        results.append([features, *torch.autograd.grad(features.square().mean(), list(encoder.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["arppo", "hppo", "pddpg", "mpdqn"])
def test_torch_onnx_and_grpc_agree_over_200_steps_with_resets(algorithm, tmp_path):
    is_minigrid = algorithm == "arppo"
    network, rng = (
        make_perturbed_network(algorithm, FOUR_ROOMS if is_minigrid else "matchfit/HFO-Keeper-v0"),
        np.random.default_rng(0),
    )
    (path := tmp_path / "agent.onnx").write_bytes(ExportedAgent(network, {}).model)
    with start_policy_server(path) as server, matchfit.load(f"{server.url}/agent") as remote:
        local = matchfit.load(path)
        for batch_size in (1, 2, 7, 64):
            state, batched_players, single_player = (
                network.make_initial_state(batch_size),
                [local.start(batch_size), remote.start(batch_size)],
                local.start(),
            )
            for _ in range(200):
                obs = (
                    make_random_views(rng, batch_size)
                    if is_minigrid
                    else rng.uniform(-1, 1, (batch_size, 68)).astype(np.float32)
                )
                expected, state = network.step({"obs": torch.from_numpy(obs)}, state)
                local_outputs, remote_outputs, last_row_outputs = (
                    *(players.step(obs) for players in batched_players),
                    single_player.step(obs[-1:]),
                )
                for name in list(expected)[1:]:
                    tolerance = (
                        1e-4 if is_minigrid else 0.5
                    )  # degrees; a bearing is ill-conditioned right behind the player
                    np.testing.assert_allclose(local_outputs[name], expected[name], atol=tolerance)
                    np.testing.assert_allclose(last_row_outputs[name], local_outputs[name][-1:], atol=tolerance)
                assert all(np.array_equal(local_outputs[name], remote_outputs[name]) for name in local_outputs)
                assert (local_outputs["action"] != expected["action"].numpy()).sum() <= (
                    batch_size > 7
                )  # Allow one near tie.
                done = rng.random(batch_size) < 0.03
                for tensor in state.values():
                    tensor[done] = 0
                for players, mask in zip([*batched_players, single_player], [done, done, done[-1:]], strict=True):
                    players.reset(mask)
    if not is_minigrid:
        params = local.start(300).step(rng.choice([-3e38, -1, 0, 1, 3e38], (300, 68)).astype(np.float32))["params"]
        assert ((params >= w.PARAMS_LOW) & (params <= w.PARAMS_HIGH)).all()


def test_a_mission_marks_the_objects_that_it_names():
    encoder = make_perturbed_network("ppo", "BabyAI-GoToLocal-v0").encoder
    view = torch.zeros(1, 7, 7, 3, dtype=torch.uint8)
    view[0, 0, :5, :2] = torch.tensor([[6, 0], [6, 2], [5, 0], [5, 2], [2, 0]])  # balls, keys and a wall; red or blue
    missions = torch.tensor(np.array([encode_mission(text) for text in ("go to the red ball", "Get a BLUE key.")]))
    cells = encoder.prepare({"obs": view.expand(2, -1, -1, -1), "mission": missions})["cells"]
    assert cells[:, 0, :5, 3].tolist() == [[3, 2, 1, 0, 0], [0, 1, 2, 3, 0]]
