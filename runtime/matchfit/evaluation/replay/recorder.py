"""Records evaluation episodes, and writes them as an HTML page or a GIF."""

import base64
import json
import logging
import zlib
from collections import defaultdict
from importlib import resources
from pathlib import Path

import numpy as np

from matchfit.errors import MatchfitError
from matchfit.evaluation.loop import Episode, EvalEnv, Observations
from matchfit.evaluation.replay.recordings import EpisodeRecording, FrameRecording, GridRecording, HFORecording
from matchfit.policy.runs import validate_outside_runs
from matchfit.policy.signature import Tensors, select_rows
from matchfit.system.files import replace_atomically, validate_replaceable, write_atomically

log = logging.getLogger(__name__)

PAGE_EPISODES, GIF_EPISODES, GIF_FRAMES = 5000, 3, 600
_RECORDING_CLASSES: dict[str, type[EpisodeRecording]] = {
    "pitch": HFORecording,
    "grid": GridRecording,
    "frames": FrameRecording,
}
_GIF_COMMENT = b"Recorded by matchfit"
_FILE_MARKERS = {".gif": _GIF_COMMENT, ".html": b'"episodes": [{"index": '}  # These identify a previous replay.


def _compress_recording(recording: EpisodeRecording) -> str:
    return base64.b64encode(zlib.compress(json.dumps(recording.to_dict()).encode())).decode()


class Recorder:
    """Records the first PAGE_EPISODES episodes for an .html `path`, or the first GIF_EPISODES for a .gif."""

    def __init__(self, path: Path, title: str) -> None:
        if path.suffix.lower() not in (".html", ".gif"):
            raise MatchfitError(f"cannot write a replay to {path}; give an .html or .gif file")
        validate_outside_runs(path)
        validate_replaceable(path, "a replay", lambda content: _FILE_MARKERS[path.suffix.lower()] in content)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.title, self.is_gif = path, title, path.suffix.lower() == ".gif"
        self.max_episodes = GIF_EPISODES if self.is_gif else PAGE_EPISODES
        self._recordings: defaultdict[int, EpisodeRecording] = defaultdict()

    def record_step(
        self, eval_env: EvalEnv, first_episode: int, env_indices: np.ndarray, obs: Observations, outputs: Tensors
    ) -> None:
        self._recordings.default_factory = _RECORDING_CLASSES[eval_env.scene_type]
        if eval_env.scene_type == "frames":
            self.max_episodes = min(self.max_episodes, FrameRecording.MAX_EPISODES)
        primary_obs = obs.get("obs", next(iter(obs.values()))) if isinstance(obs, dict) else obs
        for i, env_index in enumerate(env_indices[env_indices < self.max_episodes - first_episode].tolist()):
            rows = slice(i * eval_env.agent_count, (i + 1) * eval_env.agent_count)
            self._recordings[first_episode + env_index].add_step(
                eval_env.get_scene(env_index), primary_obs[rows], select_rows(outputs, rows)
            )

    def write_replay(self, episodes: list[Episode]) -> None:
        recorded = sorted(
            (episode for episode in episodes if episode.index in self._recordings), key=lambda episode: episode.index
        )
        if len(recorded) < len(episodes):
            log.info("%s shows the first %d episodes", self.path, len(recorded))
        if recorded:
            (self._write_gif if self.is_gif else self._write_page)(recorded)

    def _write_gif(self, episodes: list[Episode]) -> None:
        frames, durations = [], []
        for episode in episodes:
            episode_frames = list(self._recordings[episode.index].render_frames(GIF_FRAMES // len(episodes)))
            frames += episode_frames
            durations += [70] * (len(episode_frames) - 1) + [700]
        palette = frames[len(frames) // 2].quantize(64)  # A shared palette keeps frame differences small.
        first, *rest = (frame.quantize(palette=palette, dither=0) for frame in frames)  # type: ignore[arg-type]
        with replace_atomically(self.path) as temporary_path:
            first.save(
                temporary_path,
                "GIF",
                save_all=True,
                append_images=rest,
                duration=durations,
                loop=0,
                comment=_GIF_COMMENT,
            )

    def _write_page(self, episodes: list[Episode]) -> None:
        """Write the page. Episodes are compressed separately, so it decompresses only the selected one."""
        entries = [
            {"index": episode.index, "outcome": episode.outcome, "success": episode.success, "steps": episode.steps}
            | {"recording": _compress_recording(self._recordings[episode.index])}
            for episode in episodes
        ]
        content = json.dumps({"title": self.title, "episodes": entries}).replace("<", "\\u003c")
        page = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        write_atomically(self.path, page.replace("REPLAY_JSON", content))
