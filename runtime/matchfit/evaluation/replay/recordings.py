"""Recordings of one episode, as JSON for the replay page and as images. A step stores the state before its action."""

import base64
import io
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from matchfit.hfo.game import rendering
from matchfit.hfo.player.action_dispatch import PARAMETERS
from matchfit.policy.signature import Tensors

_MAX_CAPTION_VALUES = 32
_TARGET_LABELS = {"pass": "to team-mate", "mark_player": "on opponent"}  # These have one action id per player.


class EpisodeRecording(Protocol):
    def add_step(self, scene: Any, obs: Any, outputs: Tensors) -> None: ...

    def to_dict(self) -> dict[str, Any]: ...

    def render_frames(self, max_count: int) -> Iterator[Image.Image]: ...


class HFORecording:
    def __init__(self) -> None:
        self.poses: list[np.ndarray] = []
        self.action_ids: list[np.ndarray] = []
        self.params: list[np.ndarray] = []

    def add_step(self, scene: Any, obs: np.ndarray, outputs: Tensors) -> None:
        """`scene` is (bodies, the agents' indices in `bodies`, their action set)."""
        bodies, agent_indices, action_set = scene
        if not self.poses:
            self.sides = bodies["side"].tolist()
            self.numbers = bodies["number"].tolist()
            self.agent_indices = list(map(int, agent_indices))
            self.names = action_set.names
        try:
            action_ids, params = action_set.decode(action_set.from_outputs(outputs), len(agent_indices))
        except ValueError:  # The environment reports the invalid action in its next step.
            return
        self.poses.append(rendering.get_poses(bodies))
        self.action_ids.append(action_ids.copy())
        self.params.append(params.copy())

    def to_dict(self) -> dict[str, Any]:
        """`action_types` has each action's name, and the offset and count of its parameters."""
        action_types, offset = [], 0
        for i, name in enumerate(self.names):
            target_label = _TARGET_LABELS.get(name)
            label = f"{name} {target_label} {self.names[: i + 1].count(name)}, by distance" if target_label else name
            count = 0 if target_label else len(PARAMETERS[name])
            action_types.append({"name": label.replace("_", " "), "offset": offset, "count": count})
            offset += count
        line_up = {"sides": self.sides, "numbers": self.numbers, "agent_indices": self.agent_indices}
        steps = {
            "poses": np.round(self.poses, 2).tolist(),
            "actions": np.array(self.action_ids).tolist(),
            "params": np.array(self.params, float).round(2).tolist(),
        }
        return {"type": "hfo", "action_types": action_types, **line_up, **steps}

    def render_frames(self, max_count: int) -> Iterator[Image.Image]:
        return (
            rendering.draw_frame(self.sides, self.poses[: step + 1]) for step in range(min(max_count, len(self.poses)))
        )


class GridRecording:
    def __init__(self) -> None:
        self.maps: list[np.ndarray] = []  # A map is appended only when a door or an object has changed.
        self.steps: list[tuple[int, int, int, int, int]] = []  # (map index, x, y, heading, action)
        self.views: list[np.ndarray] = []
        self.logits: list[np.ndarray] = []

    def add_step(self, scene: Any, obs: np.ndarray, outputs: Tensors) -> None:
        """`scene` is the map's encoding and the agent's x, y and heading, and may end with the mission."""
        cells, x, y, heading, *mission = scene
        self.mission = "".join(mission)
        if not self.maps or self.maps[-1].tobytes() != cells.tobytes():
            self.maps.append(cells)
        self.steps.append((len(self.maps) - 1, x, y, heading, int(outputs["action"][0])))
        self.views.append(obs[0].copy())
        if "logits" in outputs:
            self.logits.append(outputs["logits"][0].copy())

    def to_dict(self) -> dict[str, Any]:
        weights = (
            np.exp(self.logits - np.max(self.logits, 1, keepdims=True)).astype(float)
            if self.logits
            else np.ones((0, 1))
        )
        return {
            "type": "grid",
            "mission": self.mission,
            "maps": [_pack_cells(cells) for cells in self.maps],
            "views": _pack_cells(np.array(self.views)),
            "steps": self.steps,
            "probabilities": np.round(weights / weights.sum(1, keepdims=True), 3).tolist(),
        }

    def render_frames(self, max_count: int) -> Iterator[Image.Image]:
        from minigrid.core.grid import Grid

        grids = [Grid.decode(cells)[0] for cells in self.maps]
        for (map_index, x, y, heading, _), view in zip(self.steps[:max_count], self.views, strict=False):
            grid, (dx, dy) = grids[map_index], ((1, 0), (0, 1), (-1, 0), (0, -1))[heading]
            columns, rows = np.nonzero(view[..., 0])
            lateral, ahead = columns - len(view) // 2, len(view) - 1 - rows
            xs, ys = x + ahead * dx - lateral * dy, y + ahead * dy + lateral * dx
            inside = (xs >= 0) & (xs < grid.width) & (ys >= 0) & (ys < grid.height)
            visible = np.zeros((grid.width, grid.height), bool)
            visible[xs[inside], ys[inside]] = True
            yield Image.fromarray(grid.render(16, (x, y), heading, visible))


class _Frame(NamedTuple):
    step: int
    webp: bytes
    caption: str


class FrameRecording:
    """The downscaled and compressed `rgb_array` frames of any Gymnasium environment.

    Whenever an episode exceeds MAX_BYTES, the stride between stored frames doubles. The last frame is always kept.
    """

    MAX_EPISODES = 20  # Per replay page.
    MAX_BYTES = 1_000_000
    MAX_SIDE_PIXELS = 400

    def __init__(self) -> None:
        self.frames: list[_Frame] = []
        self._step_count = 0
        self._stride = 1
        self._byte_count = 0

    def add_step(self, scene: Any, obs: Any, outputs: Tensors) -> None:
        """`scene` is uint8 [H, W, 3]. The observation is not shown."""
        if self.frames and self.frames[-1].step % self._stride:  # That frame was kept only as the latest.
            self._byte_count -= _count_bytes(self.frames.pop())
        image = Image.fromarray(np.asarray(scene, np.uint8))
        image.thumbnail((self.MAX_SIDE_PIXELS, self.MAX_SIDE_PIXELS), Image.Resampling.BOX)
        image.save(webp := io.BytesIO(), "WEBP", quality=80, method=0)
        self.frames.append(_Frame(self._step_count, webp.getvalue(), _format_caption(outputs)))
        self._step_count += 1
        self._byte_count += _count_bytes(self.frames[-1])
        while self._byte_count > self.MAX_BYTES and len(self.frames) > 2:
            self._stride *= 2
            *earlier, last = self.frames
            self.frames = [frame for frame in earlier if frame.step % self._stride == 0] + [last]
            self._byte_count = sum(map(_count_bytes, self.frames))

    def to_dict(self) -> dict[str, Any]:
        return {
            "type": "frames",
            "steps": [frame.step for frame in self.frames],
            "frames": [base64.b64encode(frame.webp).decode() for frame in self.frames],
            "captions": [frame.caption for frame in self.frames],
        }

    def render_frames(self, max_count: int) -> Iterator[Image.Image]:
        """Return at most `max_count` frames, evenly spaced over the episode."""
        indices = np.linspace(0, len(self.frames) - 1, min(max_count, len(self.frames))).round().astype(int)
        return (Image.open(io.BytesIO(self.frames[i].webp)).convert("RGB") for i in indices)


def _count_bytes(frame: _Frame) -> int:
    return len(frame.webp) + len(frame.caption)


def _format_caption(outputs: Tensors) -> str:
    """Format the first agent's action and parameters."""
    lines = []
    for name, heading in (("action", "Action"), ("params", "Parameters")):
        if name in outputs:
            values = np.ravel(outputs[name][0]).tolist()
            formatted = [
                f"{value:.3g}" if isinstance(value, float) else str(value) for value in values[:_MAX_CAPTION_VALUES]
            ]
            lines.append(f"{heading}: {', '.join(formatted)}{', …' * (len(values) > _MAX_CAPTION_VALUES)}")
    return "\n".join(lines)


def _pack_cells(cells: np.ndarray) -> list:
    """Encode each cell as type + 16 × color + 256 × state."""
    return (cells @ np.array([1, 16, 256])).tolist()
