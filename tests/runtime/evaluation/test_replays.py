"""Replays, with the page in a real browser."""

import base64
import http.client
import json
import re
import shutil
import time
import zlib
from collections import Counter
from importlib import resources

import numpy as np
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from helpers import BackgroundCommand, get_cli_error, run_cli_json, start_hfo_server, wait_until
from matchfit.evaluation.replay.recordings import FrameRecording
from matchfit.policy.loader import shipped_agents
from models import save_graph


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "blob:", "http://127.0.0.1:")) or problems.append(request.url)
            ),
        )
        yield page
    assert not problems


def read_canvas(page):
    return page.evaluate("document.getElementById('scene').toDataURL()")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [("evaluate", "arppo-four-rooms"), ("evaluate", "pddpg-keeper"), ("play", "hppo-keeper")]
)
def test_the_page_plays_pauses_scrubs_and_lists_the_outcomes(page, command, tmp_path):
    result = run_cli_json(*command, "--episodes", 30, "--replay", path := tmp_path / "mon replay é.html")
    page.goto(path.as_uri())
    clock, labels = page.locator("#clock"), page.locator("#episodes option").all_text_contents()
    assert Counter(line.split(": ")[1].split(",")[0].replace(" ", "_") for line in labels) == result["outcomes"]
    page.select_option("#episodes", "3")
    steps = int(labels[3].split()[-2])
    expect(clock).to_have_text(f"1 / {steps}")
    first = read_canvas(page)
    page.select_option("#speed", "0.5")
    page.click("#play")
    expect(clock).not_to_have_text(f"1 / {steps}")
    page.click("#play")
    paused = clock.text_content()
    page.wait_for_timeout(400)
    assert clock.text_content() == paused
    page.fill("#scrub", "9")
    assert clock.text_content() == f"10 / {steps}" and read_canvas(page) != first
    assert any(move in page.text_content("#action") for move in ("dash", "turn", "kick", "left", "right", "forward"))
    if "arppo" in command[1]:
        assert sum(page.eval_on_selector_all("meter", "all => all.map(m => m.value)")) == pytest.approx(1, abs=0.01)
    page.select_option("#speed", "16")
    page.click("#play")
    expect(clock).to_have_text(f"{steps} / {steps}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "action_id", "caption"), [("evaluate", 1, "shoot"), ("play", 3, "pass to team-mate 1")]
)
def test_high_level_actions_are_named(page, command, action_id, caption, tmp_path):
    graph = f"""constant (float[B, 18] obs) => (int64[B] action) <int64 choice = {{{action_id}}}, int64 zero = {{0}}> {{
        best = ArgMax<axis = 1, keepdims = 0>(obs)
        zeros = Mul(best, zero)
        action = Add(zeros, choice)
    }}"""
    settings = ("features=high", "actions=high", "offense_npcs=1", "defense_npcs=0")
    flags = ["--env=matchfit/HFO-v0"] * (command == "evaluate") + [f"--set={setting}" for setting in settings]
    run_cli_json(
        command, save_graph(tmp_path / "a.onnx", graph), *flags, "--episodes", 1, "--replay", tmp_path / "a.html"
    )
    page.goto((tmp_path / "a.html").as_uri())
    expect(page.locator("#action")).to_contain_text(f"Number 11: {caption}")


@pytest.mark.slow
def test_agent_name_is_escaped_in_a_page_of_1000_episodes(page, tmp_path):
    name = "=\"'<!--<script><img src=x onerror=alert(1)>"
    agent = shutil.copy(shipped_agents()["arppo-empty-16x16"], tmp_path / f"{name}.onnx")
    run_cli_json("evaluate", agent, "--replay", tmp_path / "many.html")
    page.goto((tmp_path / "many.html").as_uri())
    expect(page.locator("#episodes option")).to_have_count(1000)
    assert (page.text_content("h1"), page.locator("img").count()) == (name, 0)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["arppo-memory", "hppo-keeper"])
def test_an_animation_has_a_frame_for_each_step(agent, tmp_path):
    steps = run_cli_json("evaluate", agent, "--episodes", 1, "--replay", tmp_path / "a.gif")["mean_steps"]
    assert 0.8 * steps <= Image.open(tmp_path / "a.gif").n_frames <= steps


@pytest.mark.slow
def test_unsupported_file_extension_is_rejected(tmp_path):
    assert ".html or .gif" in get_cli_error("evaluate", "arppo-memory", "--replay", tmp_path / "a.mp4")


@pytest.mark.slow
def test_frames_of_any_environment_are_shown_with_their_actions(page, tmp_path):
    recording = FrameRecording()
    for step in range(5):
        frame = np.full((600, 900, 3), (50 * step, 0, 200), np.uint8)
        recording.add_step(
            frame, {"any": None}, {"action": np.array([step]), "params": np.array([[0.5, -step]], np.float32)}
        )
    packed = base64.b64encode(zlib.compress(json.dumps(recording.to_dict()).encode())).decode()
    episode = {"index": 0, "outcome": "ended", "success": None, "steps": 5, "recording": packed}
    template = resources.files("matchfit.evaluation.replay").joinpath("page.html").read_text(encoding="utf-8")
    content = template.replace("REPLAY_JSON", json.dumps({"title": "frames", "episodes": [episode]}))
    (tmp_path / "frames.html").write_text(content, encoding="utf-8")
    page.goto((tmp_path / "frames.html").as_uri())
    expect(page.locator("#action")).to_contain_text("Action: 0")
    page.fill("#scrub", "3")
    expect(page.locator("#action")).to_have_text("Action: 3 Parameters: 0.5, -3")
    color = page.evaluate("[...document.getElementById('scene').getContext('2d').getImageData(99, 99, 1, 1).data]")
    assert color == pytest.approx([150, 0, 200, 255], abs=6)
    assert page.text_content("#summary") == "1 episodes"


def test_long_frame_recording_is_subsampled_evenly_to_its_size_limit():
    recording, rng = FrameRecording(), np.random.default_rng(0)
    for _ in range(150):
        recording.add_step(rng.integers(256, size=(200, 200, 3), dtype=np.uint8), None, {"action": np.zeros((1, 500))})
        assert sum(len(frame.webp) + len(frame.caption) for frame in recording.frames) <= FrameRecording.MAX_BYTES
    *strided, last = recording.to_dict()["steps"]
    assert (strided, last) == (list(range(0, 149, strided[1])), 149)
    assert 1 < strided[1] <= 16
    assert [image.size for image in recording.render_frames(3)] == [(200, 200)] * 3


def read_cycle(page):
    return int(page.text_content("#clock").split()[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "play hppo-keeper --episodes 25",
        "hfo-server --port 0 --no-logging --offense-npcs 2 --defense-npcs 2 --trials 25",
    ],
)
def test_a_match_is_watched_live_in_real_time_and_then_at_full_speed(page, command):
    with BackgroundCommand(*command.split(), "--watch", env={"MATCHFIT_LISTEN": "127.0.0.2"}) as match:
        page.goto(match.wait_for_output(r"Watch at (\S+)")[1])
        listening = [
            connection for connection in psutil.Process(match.pid).net_connections() if connection.status == "LISTEN"
        ]
        assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]
        expect(page.locator("#clock")).to_contain_text("Cycle", timeout=120_000)
        start_time, first, first_canvas = time.monotonic(), read_cycle(page), read_canvas(page)
        wait_until(lambda: read_cycle(page) >= first + 15)
        assert time.monotonic() - start_time > 0.8
        assert read_canvas(page) != first_canvas
        page.select_option("#speed", "inf")
        assert match.wait_for_exit(60) == 0
    expect(page.locator("#summary")).to_contain_text("The match is over. Trials 25")
    assert (
        re.search(r"goal (\d+)", page.text_content("#summary"))[1]
        == re.search(r"(?:goal|Goals +:) (\d+)", match.text)[1]
    )


@pytest.mark.slow
def test_live_view_rejects_foreign_hosts_and_a_port_in_use():
    def get_status(method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request(method, path, body, headers)
        return connection.getresponse().status

    with start_hfo_server("--offense-agents 1 --watch") as server:
        port = int(server.wait_for_output(r"Watch at .*:(\d+)")[1])
        assert (get_status("GET", "/"), get_status("GET", "/x")) == (200, 404)
        assert get_status("GET", "/", Host="example.org") == 403
        assert [get_status("PUT", "/speed", speed) for speed in ("2", "0", "nan")] == [200, 400, 400]
        assert "another --watch-port" in get_cli_error("play", "hppo-keeper", "--watch-port", port)
