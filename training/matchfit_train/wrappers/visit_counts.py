"""Per-episode records of what an agent has visited and seen on a grid.

Positions come from dead reckoning, so the records use only the agent's observations and actions and work on any map.
No operation branches on a tensor's value.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from matchfit_train import gridworld as grid

_EPISODE_HASH_BITS, _RUN_HASH_BITS, _CELL_HASH_BITS = 14, 20, 13  # A collision only loses one bonus.
_OBJECT_CODE_BITS = 10
RECALL_TARGET_SIZE = grid.HEADING_COUNT * len(grid.OBJECT_TYPES)


def _get_top_bits(hashes: Tensor, bit_count: int) -> Tensor:
    """Return the highest `bit_count` bits of each hash's low 32 bits."""
    return (hashes >> (32 - bit_count)) & ((1 << bit_count) - 1)


class EpisodeSet:
    """For each environment, a set of integers below `2 ** key_bits` that is emptied at the start of an episode.

    An entry holds the number of the last episode that added it, so emptying a set takes constant time.
    """

    def __init__(self, num_envs: int, key_bits: int, device: torch.device) -> None:
        self.stamps = torch.zeros(num_envs, 1 << key_bits, dtype=torch.int32, device=device)
        self.episode_numbers = torch.ones(num_envs, 1, dtype=torch.int32, device=device)

    def add_keys(self, keys: Tensor) -> Tensor:
        """Add `keys` [B, n], and return [B, n] booleans that mark those which were absent."""
        is_new = self.stamps.gather(1, keys) != self.episode_numbers
        self.stamps.scatter_(1, keys, self.episode_numbers.expand_as(keys))
        return is_new

    def clear_where(self, mask: Tensor) -> None:
        self.episode_numbers += mask[:, None]

    def to_bits(self) -> np.ndarray:
        return np.packbits((self.stamps == self.episode_numbers).cpu().numpy(), 1)

    def load_bits(self, bits: np.ndarray) -> None:
        self.stamps.copy_(torch.from_numpy(np.unpackbits(bits, 1)))
        self.episode_numbers.fill_(1)


class VisitTracker:
    """Tracks visited states. A state is a view together with the position, because two rooms can look alike."""

    _SAVED_TENSORS = ("episode_counts", "idle_steps", "heading", "position_hash", "can_advance")

    def __init__(self, num_envs: int, view_shape: tuple[int, ...], device: torch.device) -> None:
        self.visited = EpisodeSet(num_envs, _EPISODE_HASH_BITS, device)
        self.episode_counts = torch.zeros(1 << _RUN_HASH_BITS, device=device)  # The episodes that visited each state.
        self.idle_steps = torch.zeros(num_envs, dtype=torch.int64, device=device)  # Since the last new state.
        self.heading = torch.zeros_like(self.idle_steps)  # In right turns since the start.
        self.position_hash = torch.zeros_like(self.idle_steps)
        self.can_advance = torch.zeros(num_envs, dtype=torch.bool, device=device)
        rng = np.random.default_rng(0)
        multipliers = rng.integers(1 << 32, size=math.prod(view_shape), dtype=np.uint32)
        self._multipliers = torch.tensor(multipliers.astype(float), device=device)  # float64 holds the sums exactly.
        self.strides = torch.tensor(np.outer([1, -1], rng.integers(1 << 32, size=2)).ravel(), device=device)
        self._walkable = torch.isin(torch.arange(256), torch.tensor(grid.WALKABLE_TYPES)).to(device)

    def move_agents(self, actions: Tensor) -> None:
        self.position_hash += self.strides[self.heading] * ((actions == grid.FORWARD) & self.can_advance)
        self.heading.add_(actions == grid.RIGHT).add_(actions == grid.LEFT, alpha=-1).remainder_(grid.HEADING_COUNT)

    def reset_where(self, mask: Tensor) -> None:
        self.visited.clear_where(mask)
        for tensor in (self.idle_steps, self.heading, self.position_hash):
            tensor.masked_fill_(mask, 0)

    def visit_views(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Record the current states. Returns [B] booleans that mark those new to their episode, and their hashes."""
        self.can_advance.copy_(grid.is_walkable_ahead(views, self._walkable) & grid.is_egocentric(views))
        hashes = (views.flatten(1).double() @ self._multipliers).long() + self.position_hash
        is_new = self.visited.add_keys(_get_top_bits(hashes, _EPISODE_HASH_BITS)[:, None])[:, 0]
        self.idle_steps.add_(1).masked_fill_(is_new, 0)
        return is_new, hashes

    def count_episodes(self, hashes: Tensor, is_new: Tensor) -> Tensor:
        """Count the visits that `is_new` marks, and return how many episodes have visited each state, at least 1."""
        keys = _get_top_bits(hashes, _RUN_HASH_BITS)
        return self.episode_counts.index_add_(0, keys, is_new.float())[keys].clamp(min=1)

    def state_dict(self) -> dict[str, Any]:
        return {"visited": self.visited.to_bits()} | {name: getattr(self, name) for name in self._SAVED_TENSORS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.visited.load_bits(state["visited"])
        for name in self._SAVED_TENSORS:
            getattr(self, name).copy_(torch.as_tensor(state[name]))


class DiscoveryTracker:
    """Tracks the map cells that have been in view, and the objects that have been seen or carried.

    An episode has finitely many of each, whereas moving an object produces ever new states.
    """

    def __init__(self, visits: VisitTracker, view_shape: tuple[int, ...]) -> None:
        num_envs, device = len(visits.heading), visits.heading.device
        self.cells = EpisodeSet(num_envs, _CELL_HASH_BITS, device)
        self.objects = EpisodeSet(num_envs, _OBJECT_CODE_BITS, device)
        self._visits = visits
        width, depth, _ = view_shape
        columns, rows = torch.cartesian_prod(torch.arange(width), torch.arange(depth)).to(device).T
        ahead, right = depth - 1 - rows, columns - width // 2
        self._cell_indices = torch.arange(width * depth, device=device).expand(num_envs, -1)
        self._is_carried = (ahead == 0) & (right == 0)  # The agent's own cell shows what it carries.
        self._offsets = torch.outer(visits.strides, ahead) + torch.outer(visits.strides.roll(-1), right)  # By heading.
        self._is_object = torch.isin(torch.arange(256), torch.tensor(grid.OBJECT_TYPES)).to(device)
        self._representatives = torch.zeros(num_envs, 1 << _OBJECT_CODE_BITS, dtype=torch.int64, device=device)

    def reset_where(self, mask: Tensor) -> None:
        self.cells.clear_where(mask)
        self.objects.clear_where(mask)

    def visit_views(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Record the views, and return the number of new cells [B] and of new objects [B]. Key 0 means "none"."""
        types, colors, states = views.flatten(1, 2).long().unbind(2)
        positions = self._visits.position_hash[:, None] + self._offsets[self._visits.heading]
        is_visible = types != grid.UNSEEN
        cell_keys = (_get_top_bits(positions, _CELL_HASH_BITS).clamp_(min=1)).mul_(is_visible)
        is_object = self._is_object[types]
        codes = (types << 6 | (colors & 7) << 3 | (states & 3) << 1 | self._is_carried).mul_(is_object)
        self._representatives.scatter_(1, codes, self._cell_indices)  # Identical objects in one view count once.
        is_counted = is_object & (self._representatives.gather(1, codes) == self._cell_indices)
        return (self.cells.add_keys(cell_keys) & is_visible).sum(1), (self.objects.add_keys(codes) & is_counted).sum(1)


class RecallTracker:
    """Tracks which object types have been in view at each heading. These are the labels of the recall loss."""

    def __init__(self, visits: VisitTracker) -> None:
        device = visits.heading.device
        self.seen = torch.zeros(len(visits.heading), grid.HEADING_COUNT, len(grid.OBJECT_TYPES), device=device)
        self._visits = visits
        self._object_types = torch.tensor(grid.OBJECT_TYPES, device=device)
        self._headings = torch.arange(grid.HEADING_COUNT, device=device)

    def reset_where(self, mask: Tensor) -> None:
        self.seen.masked_fill_(mask[:, None, None], 0)

    def visit_views(self, views: Tensor) -> Tensor:
        """Record the views, and return the labels [B, RECALL_TARGET_SIZE]."""
        is_in_view = (views[..., grid.OBJECT_TYPE].flatten(1)[..., None] == self._object_types).any(1)
        is_heading = self._visits.heading[:, None] == self._headings
        return self.seen.masked_fill_(is_heading[:, :, None] & is_in_view[:, None], 1).flatten(1).clone()
