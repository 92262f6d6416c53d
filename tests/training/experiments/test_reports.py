import base64
import csv
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import save_file

from helpers import ROOT, get_cli_error, run_cli
from matchfit.errors import MatchfitError
from matchfit_train.experiments.reports.groups import find_runs, group_runs
from matchfit_train.experiments.reports.writer import write_report

RECORD = {"format": 1, "algorithm": "hppo", "env": "Task-v0", "env_settings": {}, "preset": "default"}
PARENT = RECORD | {"seed": 7, "steps": 900, "settings": {"gamma": 0.9}, "origin": None}


def make_run(directory, seed, *, steps=300, seconds=30, success=0.5, reward=1.0, converged_at=None, **record):
    """Write a run directory. `record` overrides entries of run.json."""
    directory.mkdir(parents=True)
    (directory / "run.json").write_text(json.dumps(RECORD | {"seed": seed, "settings": {"gamma": 0.9}} | record))
    with (directory / "metrics.csv").open("w") as file:
        writer = csv.writer(file)
        names = ["success_rate", "ep_rew_mean", "converged_at", "ep_len_mean"]
        writer.writerow(["step", "seconds", "eval/success_rate", *(f"rollout/{name}" for name in names)])
        for fraction in (0.25, 0.5, 1):
            writer.writerow(
                [fraction * steps, fraction * seconds, success, success, fraction * reward, converged_at, 9]
            )


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_summary(directory):
    assert write_report([directory], directory / "out") == []
    return read_csv_rows(directory / "out/summary.csv")


def get_group_sizes(directory):
    """Group the runs without writing a report, whose plots take most of its time."""
    runs, problems = find_runs([directory])
    assert problems == []
    return {group.label: len(group.runs) for group in group_runs(runs)}


def read_page_texts(directory):
    texts = []
    reader = HTMLParser()
    reader.handle_data = texts.append
    reader.feed((directory / "out/index.html").read_text())
    return texts


@pytest.mark.slow
def test_seeds_are_grouped_and_runs_that_never_converge_are_counted(tmp_path):
    for seed, converged_at in enumerate([100, 200, None]):
        make_run(tmp_path / f"runs/a{seed}", seed, converged_at=converged_at)
    make_run(tmp_path / "runs/b", 0, settings={"gamma": 0.5})
    (tmp_path / "runs/broken").mkdir()
    (tmp_path / "runs/broken/run.json").write_text("{")
    assert "Skipped" in run_cli("report", "runs", "runs/b", cwd=tmp_path).stderr
    keys = ("group", "runs", "converged", "frames_to_converge")
    large_group, small_group = ([row[key] for key in keys] for row in read_csv_rows(tmp_path / "report/summary.csv"))
    assert large_group == ["hppo gamma=0.9", "3", "2", "150.0"]
    assert small_group == ["hppo gamma=0.5", "1", "0", ""]
    (plot,) = (tmp_path / "report").glob("*.png")
    assert len(Image.open(plot).getcolors(1 << 20)) > 20


def make_budget_record(steps=None, minutes=None):
    return {"budget": {"steps": steps, "minutes": minutes}}


@pytest.mark.parametrize(
    ("base_record", "other_record", "labels"),
    [
        ({}, {"steps": 3000}, ("steps=300", "steps=3000")),
        (make_budget_record(300), make_budget_record(200), ("steps=300", "steps=200")),
        (make_budget_record(300), make_budget_record(300) | {"steps": 100}, ("", "stopped_at=100")),
        (
            make_budget_record(minutes=0.5),
            make_budget_record(minutes=0.25) | {"seconds": 15},
            ("minutes=0.5", "minutes=0.25"),
        ),
        (make_budget_record(300, 0.5), make_budget_record(300, 0.5) | {"steps": 100}, ("", "stopped_by=minutes")),
        ({"origin": None}, {"origin": PARENT}, ("origin=none", "origin=hppo-seed7-step900-.+")),
        ({"origin": PARENT}, {"origin": PARENT | {"settings": {}}}, ("origin=.+", "origin=.+")),
        ({"servers": []}, {"servers": ["upstream"]}, ("servers=none", "servers=.*upstream.*")),
        ({"encoder": None}, {"encoder": "Custom"}, ("encoder=none", "encoder=Custom")),
        ({"versions": {"minigrid": "3"}}, {"versions": {"minigrid": "4"}}, (".*minigrid=3", ".*minigrid=4")),
        ({}, {"env_settings": {"max_steps": None}}, ("", "env.max_steps=None")),
    ],
)
def test_any_difference_but_the_seed_creates_a_labeled_group(tmp_path, base_record, other_record, labels):
    for seed, record in enumerate([base_record, base_record, other_record]):
        make_run(tmp_path / str(seed), seed, **record)
    groups = get_group_sizes(tmp_path)
    assert list(groups.values()) == [2, 1]
    for label, pattern in zip(groups, labels, strict=True):
        assert re.fullmatch(f"hppo {pattern}".strip(), label)


def test_runs_with_the_same_time_limit_are_grouped_despite_different_step_counts(tmp_path):
    for seed in range(2):
        make_run(
            tmp_path / str(seed), seed, steps=300 + 50 * seed, seconds=30 + seed, **make_budget_record(minutes=0.5)
        )
    assert get_group_sizes(tmp_path) == {"hppo": 2}


def test_origin_of_a_format_1_run_is_read_from_its_checkpoint(tmp_path):
    for seed, origin in enumerate([None, None, PARENT]):
        make_run(tmp_path / str(seed), seed)
        header = {"matchfit": json.dumps({"format": 1, "origin": origin})}
        save_file({}, tmp_path / f"{seed}/best.safetensors", header)
    assert list(get_group_sizes(tmp_path).values()) == [2, 1]


def test_origin_is_read_from_the_onnx_file_if_there_is_no_checkpoint(tmp_path):
    for seed, origin in enumerate([None, None, PARENT]):
        make_run(tmp_path / str(seed), seed)
        agent = onnx.load(ROOT / "tests/data/agent-format-1.onnx")
        onnx.helper.set_model_props(agent, {"matchfit": json.dumps({"format": 1, "origin": origin})})
        onnx.save(agent, tmp_path / f"{seed}/best.onnx")
    assert list(get_group_sizes(tmp_path).values()) == [2, 1]


def test_a_copy_of_a_run_is_not_another_seed(tmp_path):
    for name in ("run", "backup"):
        shutil.copytree(ROOT / "tests/data/run-format-1", tmp_path / name)
    assert get_group_sizes(tmp_path) == {"arppo": 1, "arppo repeat=2": 1}


def test_small_group_lists_each_seed_without_a_confidence_interval(tmp_path):
    for seed, success in enumerate([0.0, 1.0]):
        make_run(tmp_path / str(seed), seed, success=success)
    (row,) = write_summary(tmp_path)
    assert "0.0%; 100.0%" in read_page_texts(tmp_path)
    assert [row["greedy_success" + suffix] for suffix in ("", "_low", "_high")] == ["0.5", "", ""]
    pixels = np.asarray(Image.open(tmp_path / "out/1-Task-v0.png").convert("RGB"), int)
    assert (pixels[..., 2] > pixels[..., 0] + 10).mean() < 0.03  # The plot has no confidence band.


@pytest.mark.parametrize(
    ("successes", "low", "high"), [([0.3, 0.4, 0.5, 0.6, 0.7], 0.3037, 0.6963), ([0, 1, 1, 1, 1], 0.2447, 1)]
)
def test_confidence_interval_is_clipped_to_the_valid_range(tmp_path, successes, low, high):
    for seed, success in enumerate(successes):
        make_run(tmp_path / str(seed), seed, success=success, reward=500 * success)
    (row,) = write_summary(tmp_path)
    assert f"{low:.1%} to {high:.1%}" in read_page_texts(tmp_path)
    for metric, scale in (("greedy_success", 1), ("training_return", 500)):
        bounds = [float(row[f"{metric}_{suffix}"]) / scale for suffix in ("low", "high")]
        assert bounds == pytest.approx([low, high], abs=1e-4)


def test_a_task_without_success_is_reported_by_its_return(tmp_path):
    for seed, reward in enumerate([-0.002, -0.004]):
        make_run(tmp_path / str(seed), seed, success=None, reward=reward)
    (row,) = write_summary(tmp_path)
    assert [row[key] for key in ("training_return", "greedy_success", "converged")] == ["-0.003", "", ""]
    assert {"-0.003", "-0.002; -0.004"} <= set(read_page_texts(tmp_path))
    assert not {"greedy success", "converged"} & set(read_page_texts(tmp_path))


def test_incomplete_record_is_skipped_and_run_without_metrics_is_listed(tmp_path):
    make_run(tmp_path / "new", 0)
    (tmp_path / "new/metrics.csv").unlink()
    make_run(tmp_path / "broken", 1, settings=None)
    (problem,) = write_report([tmp_path], tmp_path / "out")
    assert "broken/run.json is damaged" in problem
    assert [row["seed"] for row in read_csv_rows(tmp_path / "out/runs.csv")] == ["0"]


def test_run_name_is_escaped_in_csv_and_html(tmp_path):
    name = "=1+1,\"a\" <b>'c'<script>"
    make_run(tmp_path / name, 0, encoder="$\\x$ <b>")
    make_run(tmp_path / "other", 1)
    write_report([tmp_path / name, tmp_path / "other"], tmp_path / "out")
    assert read_csv_rows(tmp_path / "out/runs.csv")[0]["run"] == "'" + name
    assert {name, "hppo encoder=$\\x$ <b>"} <= set(read_page_texts(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["index.html", "runs.csv", "summary.csv", "1-Task-v0.png"])
def test_report_overwrites_only_files_of_a_previous_report(tmp_path, name):
    make_run(tmp_path / "a", 0)
    write_summary(tmp_path)
    (tmp_path / "out" / name).write_text("user data")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    make_run(tmp_path / "b", 1, success=1)
    with pytest.raises(MatchfitError, match=name):
        write_summary(tmp_path)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
    (tmp_path / "out" / name).unlink()
    assert [row["runs"] for row in write_summary(tmp_path)] == ["2"]


@pytest.mark.slow
def test_previous_plot_without_a_marker_is_recognized_from_the_html_page(tmp_path):
    make_run(tmp_path / "a", 0)
    write_summary(tmp_path)
    plot = tmp_path / "out/1-Task-v0.png"
    Image.new("RGB", (4, 4)).save(plot)
    with (tmp_path / "out/index.html").open("ab") as page:
        page.write(b'<img src="data:image/png;base64,%b">' % base64.b64encode(plot.read_bytes()))
    write_summary(tmp_path)
    assert Image.open(plot).width > 4


@pytest.mark.slow
def test_report_never_overwrites_a_file_of_a_run(tmp_path):
    make_run(tmp_path / "run", 0)
    assert "file of the run" in get_cli_error("report", tmp_path, "-o", tmp_path / "run/best.onnx")
    assert not (tmp_path / "run/best.onnx").exists()


@pytest.mark.slow
def test_the_plot_shows_evaluation_as_well_as_training(tmp_path):
    plots = []
    for greedy_return in (160, 469):
        make_run(directory := tmp_path / str(greedy_return), 0)
        (directory / "metrics.csv").write_text(
            f"step,seconds,rollout/ep_rew_mean,eval/mean_reward\n9,1,42,{greedy_return}\n"
        )
        write_report([directory], directory / "out")
        plots += [path.read_bytes() for path in directory.glob("out/*.png")]
    assert plots[0] != plots[1]
