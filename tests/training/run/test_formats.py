"""Run directories and agents of every released format load, export and resume without loss."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import matchfit
from helpers import ROOT, make_random_views, run_cli
from matchfit.policy import runs
from matchfit_train import train
from matchfit_train.export.agent import export_run
from matchfit_train.run.metrics import read_metrics

DATA = ROOT / "tests/data"


@pytest.fixture(autouse=True)
def disable_periodic_saves(monkeypatch):
    monkeypatch.setattr("matchfit_train.run.training_run.SAVE_INTERVAL_SECONDS", 1e9)


@pytest.mark.slow
def test_format_1_agent_returns_its_recorded_logits(tmp_path):
    expected = json.loads((DATA / "format-1-logits.json").read_text())
    run_cli("export", DATA / "run-format-1", "-o", tmp_path / "exported.onnx")
    for policy in (DATA / "agent-format-1.onnx", DATA / "run-format-1", tmp_path / "exported.onnx"):
        player = matchfit.load(policy).start()
        logits = [player.step(obs)["logits"][0] for obs in make_random_views(np.random.default_rng(0), 6, 1)]
        np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["hppo", "pddpg", "pddpg-paper"])
def test_format_1_hfo_run_exports_an_equivalent_agent(name, tmp_path):
    export_run(directory := DATA / f"run-format-1-{name}", tmp_path / "exported.onnx")
    obs = np.random.default_rng(0).uniform(-1, 1, (50, 59)).astype(np.float32)
    original_outputs, exported_outputs = (
        matchfit.load(path).start(50).step(obs) for path in (directory, tmp_path / "exported.onnx")
    )
    np.testing.assert_array_equal(exported_outputs["action"], original_outputs["action"])
    np.testing.assert_allclose(exported_outputs["params"], original_outputs["params"], atol=1e-2)


@pytest.mark.parametrize("name", ["", "-hppo", "-pddpg", "-pddpg-paper"])
def test_format_1_run_resumes_with_all_of_its_state(name, tmp_path):
    directory = shutil.copytree(DATA / f"run-format-1{name}", tmp_path / "run")
    old_record, rows = runs.read_run(directory), read_metrics(directory)
    steps = runs.read_checkpoint_header(directory / "last.safetensors")["steps"]
    episode_state_pattern = r"env\.|obs|state\.|starts|replay.truncated|episodes\.(?!recent)|views\.(?!episodes)"
    tensors = safetensors.numpy.load_file(directory / "last.safetensors")
    persistent_tensors = {key: tensor for key, tensor in tensors.items() if not re.match(episode_state_pattern, key)}

    def check_first_save(_):
        """The first save precedes any step, so it holds every persistent tensor under some name."""
        saved_tensors = safetensors.numpy.load_file(directory / "last.safetensors")
        # Format 3 appends the mask of the four action types to each stored observation.
        if (replayed := saved_tensors.pop("replay.observations.obs", None)) is not None:
            saved_tensors["replayed"], is_masked = replayed[..., :-4], replayed[..., -4:] < 0
            out_of_reach = saved_tensors["replayed"][..., -1] <= 0 if old_record["settings"]["kick_in_reach"] else False
            assert (
                not is_masked[..., :2].any() and is_masked[..., 2].all() and (is_masked[..., 3] == out_of_reach).all()
            )
        saved = {tensor.tobytes() for tensor in saved_tensors.values()}
        assert [key for key, tensor in persistent_tensors.items() if tensor.tobytes() not in saved] == []
        checks.append(True)

    checks = []
    train(
        old_record["algorithm"], old_record["env"], directory, resume=True, steps=steps + 1, callback=check_first_save
    )
    new_record = runs.read_run(directory)
    assert checks and new_record["format"] == 3 and read_metrics(directory)[: len(rows)] == rows
    assert read_metrics(directory)[-1]["step"] > steps
    changed = {key for key, value in old_record["settings"].items() if new_record["settings"].get(key, value) != value}
    assert changed <= {"hidden", "lstm", "attention"}  # Format 1 stored these for learners that ignored them.


FORMAT_2_RUNS = ["arppo", "hppo", "league", "league/rival", "mpdqn", "pddpg", "rppo"]


@pytest.mark.parametrize("name", FORMAT_2_RUNS)
def test_format_2_run_exports_an_equivalent_agent(name, tmp_path):
    export_run(directory := DATA / f"run-format-2-{name}", tmp_path / "exported.onnx")
    original, exported = (matchfit.load(path) for path in (directory, tmp_path / "exported.onnx"))
    outputs = exported.signature.outputs[: len(original.signature.outputs)]
    assert replace(exported.signature, outputs=outputs) == original.signature
    players, rng = [policy.start(5) for policy in (original, exported)], np.random.default_rng(0)
    for _ in range(10):
        inputs = {
            spec.name: rng.uniform(0, 3, (5, *spec.shape)).astype(spec.dtype) for spec in original.signature.inputs
        }
        expected, actual = (batch.step(inputs) for batch in players)
        for output_name, values in expected.items():
            np.testing.assert_allclose(actual[output_name], values, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FORMAT_2_RUNS if "/" not in name])
def test_format_2_run_resumes_with_all_of_its_state(name, tmp_path):
    directory = shutil.copytree(DATA / f"run-format-2-{name}", tmp_path / "run")
    record, rows = runs.read_run(directory), read_metrics(directory)
    steps = runs.read_checkpoint_header(directory / "last.safetensors")["steps"]
    not_copied = r"unlearnt\.steps\.sharpness|sampler\.aids\.Novelty\.objects$"
    if name == "rppo":  # Pendulum cannot be saved, so its episodes restart.
        not_copied += r"|state\.|starts|sampler\.returns|sampler\.episodes\.(?!recent)"
    tensors = safetensors.numpy.load_file(directory / "last.safetensors")
    missing_keys = []

    def check_first_save(_):
        """The first save precedes any step, so it holds every stored tensor under some name."""
        saved = {tensor.tobytes() for tensor in safetensors.numpy.load_file(directory / "last.safetensors").values()}
        missing_keys.append([key for key, tensor in tensors.items() if tensor.tobytes() not in saved])

    train(record["algorithm"], record["env"], directory, resume=True, steps=steps + 1, callback=check_first_save)
    assert [key for key in missing_keys[0] if not re.match(not_copied, key)] == []
    assert read_metrics(directory)[: len(rows)] == rows
    train(record["algorithm"], record["env"], directory, resume=True, steps=2 * steps)
    assert read_metrics(directory)[-1]["step"] >= 2 * steps
    assert runs.read_run(directory)["settings"].items() >= record["settings"].items()
